"""Compilers, their cache, and the hardware that they compile for."""
