"""The `orthotope` command. Of its code, only `read_rle` is public."""

from .rle import read_rle

__all__ = ["read_rle"]
