"""What is kept on disk: indexes, weights, prompt banks, feature caches, runs and results."""
