"""Checkpoints and snapshots in NetCDF-4. docs/reference/files.md describes the format."""
