"""MFGNet: the Multilevel Features-Guided Network for Few-Shot Segmentation."""
