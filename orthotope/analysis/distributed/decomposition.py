"""Which cells each rank owns. Coordinates count from the start of the whole allocation."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ...builder.ir.graph import Gather, Graph, Node, Reduce, Scan, Solve, Store
from ...builder.ir.program import Program
from ...errors import Location, WrongValueError
from ..semantics.bounds import access, reach_of, required_regions, valid_regions
from ..semantics.grid import Grid

Coordinates: TypeAlias = tuple[int, ...]  # a rank's number along each axis


@dataclass(frozen=True)
class Decomposition:
    grid: Grid
    counts: tuple[int, ...]  # of ranks along each axis

    @cached_property
    def axes(self) -> frozenset[int]:
        """Those that are cut."""
        return frozenset(axis for axis, count in enumerate(self.counts) if count > 1)

    @cached_property
    def shares(self) -> tuple[list[range], ...]:
        """Along each axis. The outermost have the margins; where ranks are too many, none."""
        found = []
        for axis, count in enumerate(self.counts):
            each, extra = divmod(self.grid.shape[axis], count)
            lower, extent = self.grid.margins[axis][0], self.grid.extents[axis]
            cuts = [lower + each * k + min(k, extra) for k in range(1, self.busy(axis))]
            cuts = [0, *cuts, *[extent] * (count - len(cuts))]
            found.append([*map(range, cuts, cuts[1:])])
        return tuple(found)

    def busy(self, axis: int) -> int:
        return min(self.counts[axis], self.grid.shape[axis])

    def least_share(self, axis: int) -> int:
        return self.grid.shape[axis] // self.busy(axis)

    def own(self, place: Coordinates) -> tuple[range, ...]:
        return tuple(shares[k] for shares, k in zip(self.shares, place, strict=True))

    def place(self, rank: int) -> Coordinates:
        return tuple(map(int, np.unravel_index(rank, self.counts)))

    def rank(self, place: Coordinates) -> int:
        return int(np.ravel_multi_index(place, self.counts))

    def across(self, node: Node) -> frozenset[int]:
        """The cut axes along which ranks must combine what each finds for a node."""
        if not isinstance(node.op, Reduce | Gather) or reach_of(node):
            return frozenset()
        return (node.args[0].axes if node.row else access(node.op, self.grid.ndim)[1]) & self.axes

    def filling(self, store: Store) -> frozenset[int]:
        """The same, for a store from the grid to a table."""
        return store.values[0].axes & self.axes if store.fills else frozenset()


def decompose(
    program: Program, grid: Grid, ranks: int, counts: tuple[int, ...] | None = None
) -> Decomposition:
    """With the given counts, or else with the fewest idle ranks and then the least surface."""
    whole = {
        axis: (why, at)
        for kernel in program.kernels
        for axis, why, at in _whole_axes(kernel.graph, grid)
    }
    if counts is None:
        free = tuple(axis not in whole for axis in range(grid.ndim))
        cuts = _factorings(ranks if any(free) else 1, free)
        return Decomposition(grid, min(cuts, key=lambda each: _cost(grid, each)))
    if len(counts) != grid.ndim:
        raise WrongValueError(
            f"the Cartesian communicator has {len(counts)} dimension(s), and the grid {grid.ndim}.",
            "give Create_cart a number of ranks for each axis.",
        )
    for axis in (axis for axis in whole if counts[axis] > 1):
        why, at = whole[axis]
        raise WrongValueError(
            f"axis {axis} cannot be cut, because it carries {why}.", "give it one rank.", at
        )
    return Decomposition(grid, counts)


def _whole_axes(graph: Graph, grid: Grid) -> Iterator[tuple[int, str, Location]]:
    open_axes = grid.axes("open")
    needed, lost = (
        required_regions(graph, grid.axes("filled"), open_axes),
        valid_regions(graph, open_axes),
    )
    for node in graph.nodes:
        if isinstance(node.op, Scan | Solve):
            yield node.op.axis % grid.ndim, "a scan or a solve", node.origin.at
        elif reach := reach_of(node):
            anywhere = (axis for axis, far in reach.items() if far is None or axis not in node.axes)
            yield from ((axis, "a gather with no reach", node.origin.at) for axis in anywhere)
        elif isinstance(node.op, Reduce | Gather) and not node.row:
            # Ranks combine their totals in an array, which must be as good as the value.
            ends = frozenset() if graph.is_total else node.axes & open_axes
            as_array = [(0, 0) if axis in ends else None for axis in range(grid.ndim)]
            if any(map(any, needed[node])) or list(lost[node]) != as_array:
                for axis in access(node.op, grid.ndim)[1]:
                    yield axis, "a reduction that reaches past another axis's end", node.origin.at


def _factorings(ranks: int, free: tuple[bool, ...]) -> Iterator[tuple[int, ...]]:
    """Those that cut the first axes most come first, since they keep rows long."""
    if not free:
        yield from [()] * (ranks == 1)
        return
    for count in (n for n in range(ranks if free[0] else 1, 0, -1) if ranks % n == 0):
        yield from ((count, *rest) for rest in _factorings(ranks // count, free[1:]))


def _cost(grid: Grid, counts: tuple[int, ...]) -> tuple[int, int]:
    busy, cyclic = [*map(min, counts, grid.shape)], grid.axes("cyclic")
    cuts = [n - 1 + (n > 1 and axis in cyclic) for axis, n in enumerate(busy)]
    faces = (math.prod(grid.shape) // size for size in grid.shape)
    return -math.prod(busy), sum(n * face for n, face in zip(cuts, faces, strict=True))
