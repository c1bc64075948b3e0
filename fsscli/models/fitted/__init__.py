"""What is fitted to a user's examples. Maps are [L, H, W] for L labels, with the background first."""
