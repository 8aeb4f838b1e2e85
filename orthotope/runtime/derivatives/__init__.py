"""Runs the programs of analysis/derivatives beside a simulation."""
