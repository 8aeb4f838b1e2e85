"""Writes each solver out as ordinary kernels and loops."""
