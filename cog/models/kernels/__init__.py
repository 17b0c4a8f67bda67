"""Attention and matrix products, for a CPU and for a GPU."""
