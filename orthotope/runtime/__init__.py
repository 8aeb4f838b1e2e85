"""Compiles, caches, holds the state and runs."""
