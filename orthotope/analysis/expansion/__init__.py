"""Expands what a program says of its grid into the few instructions that back ends know."""
