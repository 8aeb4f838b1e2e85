"""Standalone libraries: the same kernels, inside a C++ class with C and Fortran around it."""
