"""Checkpoints and snapshots in NetCDF-4 or Zarr. docs/reference/files.md describes the format."""
