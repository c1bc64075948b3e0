"""A folder of masks: names, state, corrections, exports and the review sheet."""
