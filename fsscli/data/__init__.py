"""Data sets, folds, episodes and views."""
