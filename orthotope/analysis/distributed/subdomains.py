"""The cells that a rank holds: its share, and a halo.

A subdomain is a grid of its own, with the same rules. Where it was cut from a neighbour those rules
give wrong numbers, but the halo is too deep for them to reach the share between two exchanges.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from ...builder.ir.graph import Scatter
from ...builder.ir.program import Program
from ..boxes import here, hull
from ..semantics.bounds import valid_regions
from ..semantics.grid import Grid
from .decomposition import Coordinates, Decomposition
from .halos import Halo
from .messages import Piece


@dataclass(frozen=True)
class Subdomain:
    cut: Decomposition
    place: Coordinates
    cells: tuple[range, ...]  # on a cyclic axis they may pass an end, but none comes twice

    @classmethod
    def of(
        cls, program: Program, cut: Decomposition, place: Coordinates, halos: Iterable[Halo]
    ) -> Subdomain:
        grid, cells = cut.grid, []
        reach = hull([here(grid.ndim), *(halo.reach for halo in halos)])
        graphs = [kernel.graph for kernel in program.kernels]
        lost = [
            each for graph in graphs for each in valid_regions(graph, grid.axes("open")).values()
        ]
        # A point in the next cell can spread into this one.
        spread = any(isinstance(node.op, Scatter) for graph in graphs for node in graph.nodes)
        for axis, own in enumerate(cut.own(place)):
            invalid = [grid.margins[axis], *filter(None, (each[axis] for each in lost))]
            # A wall also changes the last entry, where that lies on it or is spare.
            extra = spread + (axis in grid.widened)
            lower, upper = (max(side) + extra for side in zip(*invalid, strict=True))
            start, stop = own.start + reach[axis][0] - lower, own.stop + reach[axis][1] + upper
            if not own:
                start, stop = 0, 1 + sum(grid.margins[axis])
            elif grid.boundary[axis] != "cyclic":
                start, stop = max(start, 0), min(stop, grid.extents[axis])
            elif stop - start >= grid.extents[axis]:
                start, stop = 0, grid.extents[axis]
            cells.append(range(start, stop))
        return cls(cut, place, tuple(cells))

    @property
    def grid(self) -> Grid:
        pairs = zip(self.cells, self.cut.grid.margins, strict=True)
        shape = tuple(len(cells) - sum(margin) for cells, margin in pairs)
        return replace(self.cut.grid, shape=shape, has_halos=bool(self.cut.axes))

    @property
    def own(self) -> tuple[range, ...]:
        return self.cut.own(self.place)

    def local(self, axis: int, cells: range) -> slice:
        """Where the subdomain has these cells of one rank's share."""
        start = (cells.start - self.cells[axis].start) % self.cut.grid.extents[axis] if cells else 0
        return slice(start, start + len(cells))

    def index(self, piece: Piece) -> tuple[Any, ...]:
        """The same along each of an array's axes, as a key to its storage."""
        parts = [] if piece.part is None else [slice(piece.part, piece.part + 1)]
        return (..., *parts, *(self.local(axis, piece.cells[axis]) for axis in piece.static.axes))
