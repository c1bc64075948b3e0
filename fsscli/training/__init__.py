"""One loop over any batches, from any starting weights."""
