"""CUDA for a GPU."""
