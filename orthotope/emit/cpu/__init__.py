"""C++ for a CPU."""
