"""Tests on a cell's position, and rows that have an entry for each cell."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_
from typing import Any

from ... import limits
from ...builder import geometry, nodes
from ...builder.functions import maximum, minimum, shift
from ...builder.ir import graph as ops
from ...builder.ir.axes import TableAxis
from ...builder.ir.dtypes import INT64, Type
from ...builder.ir.graph import Node, Offset, Store
from ...builder.ir.program import Program
from ...builder.ir.statics import Components, Static
from ...builder.values import Value
from ...errors import user_line
from ..boxes import Bound, Reach
from ..semantics.grid import Grid
from .shapes import Shape, index_along, shifted, spread


class Cells:
    """It gathers the statics that derived kernels add, and what those ask of the grid."""

    def __init__(self, program: Program, grid: Grid) -> None:
        self.owner, self._given = program.owner, grid
        self.filled, self.open = grid.axes("filled"), grid.axes("open")
        self.ended = self.filled | self.open
        self._tables, self._sizes = dict(grid.tables), dict(grid.sizes)
        self._names = {x.name for x in (*program.statics, *program.all_statics, *program.routines)}
        self._clamped: dict[tuple[Node, Bound, Bound, int], Node] = {}

    @property
    def grid(self) -> Grid:
        return replace(self._given, tables=self._tables, sizes=self._sizes)

    def unused(self, name: str) -> str:
        numbered = (f"{name}_{n}" for n in itertools.count(2))
        found = next(x for x in itertools.chain([name], numbered) if x not in self._names)
        self._names.add(found)
        return found

    def like(self, static: Static, suffix: str, **changes: Any) -> Static:
        """A new one of zeros, with the same shape and type."""
        name = self.unused(f"{static.name}_{suffix}")
        fields: dict[str, Any] = {
            "type": Type(static.dtype),
            "initial": 0,
            "attrs": (),
            "whole": None,
        }
        new = replace(static, name=name, **fields | changes)
        if static.table:
            self._tables[new] = self._tables[static]
        return new

    def table(self, name: str, type: Type, length: int, **fields: Any) -> Static:
        new = Static(
            self.owner, self.unused(name), type, (), user_line(), table=(length,), **fields
        )
        self._tables[new] = (length,)
        return new

    def array(self, name: str, like: Node, is_taped: bool) -> Static:
        parts, axes = Components(like.width) if like.width else None, tuple(sorted(like.axes))
        at = like.origin.at
        return Static(self.owner, self.unused(name), like.type, axes, at, parts, is_taped=is_taped)

    def needs(self, axis: int, least: int | None = None) -> None:
        """An export must have so many cells along the axis, or else as many as it has now."""
        size, known = self._given.shape[axis], self._sizes.get(axis, range(limits.CELLS))
        size -= axis in self._given.widened
        is_fixed = least is None or least > size
        start = size if least is None or is_fixed else max(known.start, least)
        self._sizes[axis] = range(start, size + 1 if is_fixed else known.stop)

    def limits(self, axis: int) -> None:
        """An export may have no more cells along the axis than it has now."""
        size = self._given.shape[axis] - (axis in self._given.widened)
        self._sizes[axis] = range(self._sizes.get(axis, range(size)).start, size + 1)

    # Positions

    def _position(self, axis: int, bound: Bound) -> Any:
        """The index at a bound of the allocation."""
        lower, upper = self._given.margins[axis]
        if bound.from_end:
            return geometry.size(self.owner, axis) + (upper + bound.offset)
        return bound.offset - lower

    def between(self, spans: Iterable[tuple[int, Sequence[Bound]]]) -> Node:
        tests = []
        for axis, (lower, upper) in spans:
            index = geometry.index(self.owner, axis)
            tests += [index >= self._position(axis, lower), index < self._position(axis, upper)]
        return _all(tests)

    def inside(self, axes: Iterable[int], interior: bool) -> Node:
        """Whether a cell lies in the interior along these axes, or else in the allocation."""
        tests = []
        for axis in sorted(self.ended.intersection(axes)):
            lower, upper = (0, 0) if interior else self._given.margins[axis]
            index, size = self._counters(axis)
            tests += [index >= -lower, index < size + upper]
        return _all(tests)

    def is_at(self, axis: int, is_upper: bool, cell: int) -> Node:
        """Whether it lies so many cells inside an end of the interior.

        The test looks past the end, so that over MPI a cut is never taken for a wall.
        """
        index, size = self._counters(axis)
        outside = shift(index, -1 - cell if is_upper else 1 + cell, axis=axis)
        found: Value = outside == (size if is_upper else -1)
        return found._node

    def _counters(self, axis: int) -> tuple[Any, Any]:
        """Loops away from the walls do without the tests on local ones."""
        is_local = axis in self.filled
        return geometry.index(self.owner, axis, is_local), geometry.size(self.owner, axis, is_local)

    def in_region(self, store: Store) -> Node:
        strides = self._given.strides(store)
        tests = [Value(self.between((axis, each.span) for axis, each in strides.items()))]
        for axis, (_, anchor, step) in strides.items():
            distance = geometry.index(self.owner, axis) - self._position(axis, anchor)
            tests += [distance % step == 0] * (step > 1)
        return _all(tests)

    def clamped(self, coordinate: Node, axis: int, interior: bool) -> Node:
        """Each only once, so that scatters from the same points can be told."""
        lower, upper = self._given.interior(axis) if interior else (Bound(0), Bound(0, True))
        if (key := (coordinate, lower, upper, axis)) not in self._clamped:
            first, last = self._position(axis, lower), self._position(axis, upper.moved(-1))
            self._clamped[key] = as_index(minimum(maximum(Value(coordinate), first), last))
        return self._clamped[key]

    # Rows

    def unravelled(self, shape: Sequence[int]) -> tuple[Node, list[Node]]:
        """A row that counts the entries of an array of that shape, and their indices."""
        counter = index_along(TableAxis(self.table("entries", Type(INT64), math.prod(shape)), 0))
        if len(shape) == 1:
            return counter, [counter]
        apart = (math.prod(shape[k + 1 :]) for k in range(len(shape)))
        pairs = zip(apart, shape, strict=True)
        return counter, [as_index(Value(counter) // step % size) for step, size in pairs]

    def rows(
        self, values: Sequence[Node], axes: frozenset[int], reach: Reach
    ) -> Iterator[list[Node]]:
        """The values as rows, which between them have an entry for each cell within `reach`."""
        grid = self._given
        sizes = [n if axis in axes else 1 for axis, n in enumerate(grid.shape)]
        _, cell = self.unravelled(sizes)
        for corner in self.tiles(axes, reach):
            yield [sample(shifted(x, tuple(-n for n in corner)), cell) for x in values]

    def tiles(self, axes: frozenset[int], reach: Reach) -> Iterator[Offset]:
        """Where copies of the interior start, which cover the allocation and `reach` around it."""
        starts: list[Sequence[int]] = [[0]] * self._given.ndim
        for axis in axes:
            self.needs(axis)
            (lower, upper), size = self._given.margins[axis], self._given.shape[axis]
            starts[axis] = range(reach[axis][0] - lower, size + upper + reach[axis][1], size)
        return itertools.product(*starts)


def as_index(value: Value) -> Node:
    return nodes.converted(value._node, Type(INT64))


def sample(node: Node, cell: Sequence[Node]) -> Node:
    axes = tuple(range(len(cell)))
    return nodes.derived(ops.Gather(axes), [node, *cell], drop=axes)


def scatter(cell: Sequence[Node], amounts: dict[Offset, Node]) -> Node:
    row = Shape(frozenset(), next(x.row for x in (*cell, *amounts.values()) if x.row))
    operands = [*(spread(x, row) for x in cell), *amounts.values()]
    node = nodes.derived(ops.Scatter(tuple(amounts)), operands, Type(operands[-1].dtype))
    return replace(node, axes=frozenset(range(len(cell))))


def _all(tests: Sequence[Any]) -> Node:
    found: Value = reduce(and_, tests) if tests else Value(nodes.constant(True))
    return found._node
