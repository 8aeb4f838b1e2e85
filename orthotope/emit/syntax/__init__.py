"""C++ as a tree, and as text."""
