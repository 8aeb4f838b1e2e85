"""The axes along which a value varies.

An axis of the grid is a number, and `build` gives its extent. Any other has an extent of its own.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from .statics import Static


@dataclass(frozen=True)
class ComponentAxis:
    """The components of a vector. Lowering unrolls it, or cuts it into batches."""

    extent: int


@dataclass(frozen=True)
class TableAxis:
    """One dimension of a table. A value that varies along it is a row."""

    table: Static
    dimension: int


OwnAxis: TypeAlias = ComponentAxis | TableAxis
Axis: TypeAlias = int | OwnAxis
