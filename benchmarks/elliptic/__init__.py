"""Poisson's equation, and those who solve it for benchmarks/solvers.py."""
