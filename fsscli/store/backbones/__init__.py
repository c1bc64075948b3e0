"""The frozen encoders that a recipe names, built from pretrained weights. Only safetensors files are read."""
