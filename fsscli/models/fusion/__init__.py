"""fusion: a small class-agnostic head on frozen CLIP and DINOv2."""
