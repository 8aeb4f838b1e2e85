"""The grids of a multigrid hierarchy. Each keeps every other plane of the last, along one axis.

Which axis is decided in the run: the one along which cells are most strongly coupled. All but the
finest grid lie one after another in tables.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...builder import geometry
from ...builder.functions import cast, maximum, minimum, where
from ...builder.ir.graph import CoarseGrid, Comb, Lattice, Store
from ...builder.ir.program import Kernel
from ...builder.tables import indexed
from ...builder.values import Value
from ..derivatives.entries import Entry, any_of
from ..derivatives.shapes import Shape, spread
from .workshop import Variable, Workshop

_NEVER = 2**20  # beyond any priority


class Levels:
    def __init__(self, shop: Workshop, arrays: Iterable[Variable]) -> None:
        self._shop, self._axes, grid = shop, shop.axes, shop.cells.grid
        self._margins = grid.margins
        sizes = _largest_levels([grid.extents[axis] for axis in self._axes])
        self.most = 64 * len(self._axes)  # whatever the size, so that another needs no other code
        for axis in self._axes:
            shop.cells.limits(axis)
        tables = {x.static: shop.table(x.static, sum(sizes[1:]) + 1) for x in arrays}
        self._tables = tables
        self._strengths, self._halvings, self._extents = (
            {axis: shop.scalar(f"{name}{axis}", int) for axis in self._axes}
            for name in ("strength", "halvings", "extent")
        )
        # The axis to halve next or else -1, and where this level and the next lie in the tables.
        self.axis, self._start, self._next, self._count = (
            shop.scalar(name, int) for name in ("axis", "start", "next_start", "next_count")
        )
        self._depth, self.is_top, self.is_bottom = (
            shop.scalar("depth", int),
            shop.scalar("is_top", bool),
            shop.scalar("is_bottom", bool),
        )
        extents = {axis: extent.static for axis, extent in self._extents.items()}
        self.coarse = CoarseGrid(extents, self._start.static, tables)
        self.top = shop.kernel("to_top", *self._at(0, dict.fromkeys(self._axes, 0), None))
        self.down, self.up = self._down(), self._up()

    # Moving between them

    def weigh(self, strengths: Mapping[int, Value]) -> list[Store]:
        """Stores how strongly the finest cells are coupled along each axis, in octaves."""
        most = reduce(maximum, strengths.values())
        octaves = {a: np.rint(np.log2(np.fmax(x / most, 1e-300))) for a, x in strengths.items()}
        return [self._strengths[axis].gets(cast(x, int)) for axis, x in octaves.items()]

    def _priority(self, axis: int, halvings: Any) -> Any:
        """Each halving leaves a quarter. The outer axis wins a tie, so that rows stay long."""
        return (self._strengths[axis] - 2 * halvings) * len(self._margins) - axis

    def _sizes(self, halvings: Mapping[int, Any]) -> dict[int, Any]:
        owner = self._shop.cells.owner
        whole = {a: geometry.size(owner, a) + sum(self._margins[a]) for a in self._axes}
        return {axis: ((size - 1) >> halvings[axis]) + 1 for axis, size in whole.items()}

    def _at(self, depth: Any, halvings: Mapping[int, Any], start: Any) -> list[Store]:
        sizes = self._sizes(halvings)
        axis = _best({a: (self._priority(a, halvings[a]), sizes[a] > 1) for a in self._axes})
        following = self._sizes({a: n + cast(axis == a, int) for a, n in halvings.items()})
        count = math.prod(sizes.values())
        start = -count if start is None else start
        return [
            *(self._halvings[a].gets(n) for a, n in halvings.items()),
            *(self._extents[a].gets(n) for a, n in sizes.items()),
            self.axis.gets(axis),
            self._start.gets(start),
            self._next.gets(start + count),
            self._count.gets(math.prod(following.values())),
            self._depth.gets(depth),
            self.is_top.gets(depth == 0),
            self.is_bottom.gets(axis < 0),
        ]

    def _down(self) -> Kernel:
        halvings = {a: n + self._is_halved(a) for a, n in self._halvings.items()}
        return self._shop.kernel("to_coarser", *self._at(self._depth + 1, halvings, self._next))

    def _up(self) -> Kernel:
        last = _best({a: (-self._priority(a, n - 1), n > 0) for a, n in self._halvings.items()})
        halvings = {a: n - cast(last == a, int) for a, n in self._halvings.items()}
        start = self._start - math.prod(self._sizes(halvings).values())
        return self._shop.kernel("to_finer", *self._at(self._depth - 1, halvings, start))

    # In a kernel

    def _is_halved(self, axis: int) -> Any:
        return cast(self.axis == axis, int)

    def _position(self, axis: int) -> Any:
        return geometry.index(self._shop.cells.owner, axis) + self._margins[axis][0]

    def is_black(self) -> Any:
        """On a chessboard."""
        return reduce(lambda x, y: x ^ y, ((self._position(a) & 1) != 0 for a in self._axes))

    def is_odd(self) -> Any:
        """Whether the next level lacks this cell."""
        return any_of([(self._position(a) & self._is_halved(a)) != 0 for a in self._axes])

    def next_extent(self, axis: int) -> Any:
        return ((self._extents[axis] - 1) >> self._is_halved(axis)) + 1

    def _stride(self, axis: int) -> Any:
        return math.prod(self.next_extent(later) for later in self._axes if later > axis)

    def below(self, arrays: Sequence[Variable]) -> list[Entry]:
        """What the next level has in them, for this cell or else for the one before it."""
        place = self._next
        for axis in self._axes:
            inside = minimum(maximum(self._position(axis), 0), self._extents[axis] - 1)
            place += (inside >> self._is_halved(axis)) * self._stride(axis)
        return [where(self.axis >= 0, indexed(self._tables[x.static], [place]), 0) for x in arrays]

    def pass_down(self, pairs: Iterable[tuple[Variable, Entry]]) -> list[Store]:
        """Stores on the next level what its cells have on this one."""
        combs = tuple(
            Comb(0, self._extents.get(axis, 1), self._is_halved(axis), self._stride(axis))
            for axis in range(len(self._margins))
        )
        index = tuple(cast(x, int)._node for x in Lattice(self._next, combs).spelled)
        found, shape = [], Shape(frozenset(self._axes))
        for array, value in pairs:
            table, node = self._tables[array.static], spread(array.gets(value).values[0], shape)
            found.append(Store(table, (node,), None, table.at, index, fills=self._count.static))
        return found


def _best(options: Mapping[int, tuple[Any, Any]]) -> Any:
    """The axis with the highest priority among those that are open, or else -1."""
    found, highest = -1, -_NEVER
    for axis, (priority, is_open) in options.items():
        is_better = is_open & (priority > highest)
        found, highest = where(is_better, axis, found), where(is_better, priority, highest)
    return found


def _largest_levels(extents: Sequence[int]) -> list[int]:
    """The most cells that each level can have, with one more level after the last."""
    found = [1]
    for extent in extents:
        sizes = [((extent - 1) >> k) + 1 for k in range((extent - 1).bit_length() + 1)]
        found = [
            max(n * found[level - k] for k, n in enumerate(sizes) if 0 <= level - k < len(found))
            for level in range(len(found) + len(sizes) - 1)
        ]
    return [*found, 1]
