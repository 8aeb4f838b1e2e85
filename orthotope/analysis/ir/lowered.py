"""A kernel as expressions, with what becomes of each result."""

from __future__ import annotations

from dataclasses import dataclass, field

from .buffers import Buffer
from .effects import Output, PointDomain, RegionUpdate
from .exprs import Expr


@dataclass
class LoweredKernel:
    """All that a kernel does, in the order in which it takes effect."""

    # Alarms on scalars and rows, which stop the kernel before it changes anything.
    guards: list[tuple[PointDomain | None, Output]] = field(default_factory=list)
    writes: list[Output] = field(default_factory=list)  # the next states of whole arrays
    renames: dict[Buffer, Buffer] = field(default_factory=dict)  # arrays that take another's data
    # Then small regions are written in place: in rounds, where a static has several.
    region_updates: list[list[RegionUpdate]] = field(default_factory=list)
    scalars: list[Output] = field(default_factory=list)
    # A table that the kernel does not read, and writes once, is written whenever it suits.
    records: list[tuple[PointDomain, Output]] = field(default_factory=list)
    updates: list[tuple[PointDomain, Output]] = field(default_factory=list)  # others last, in turn
    hints: dict[Expr, bool] = field(default_factory=dict)
