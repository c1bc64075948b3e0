"""Tensors in, tensors out. Shapes: B episodes, K shots, n descriptions, an h x w grid of N cells."""
