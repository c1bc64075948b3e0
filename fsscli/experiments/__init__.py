"""Folds and runs: cache, train, evaluate, ablate, report and bench."""
