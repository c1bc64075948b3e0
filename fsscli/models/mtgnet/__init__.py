"""MTGNet: Multi-Text Guided Few-Shot Semantic Segmentation."""
