"""Code that a CPU and a GPU have in common."""
