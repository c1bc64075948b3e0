"""Data sets: readers, folds, episodes and views."""
