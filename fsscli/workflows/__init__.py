"""One loop for each job, shared by all architectures."""
