"""Checkpoints and snapshots in NetCDF-4. docs/files.md describes the format."""
