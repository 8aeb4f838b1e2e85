"""Turns the work on tables and at points into expressions. Users' indices are made safe here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from ...builder.ir.dtypes import BOOL, INT64
from ...builder.ir.graph import Offset, Origin
from ...builder.ir.statics import Static
from ..boxes import WHOLE, Span, whole
from ..ir.buffers import Buffer
from ..ir.effects import Output, PointDomain
from ..ir.exprs import (
    Fetch,
    Gather,
    Indexable,
    Iota,
    Ref,
    Sampled,
    Saved,
    ScatterIndex,
    ScatterRead,
    exprs_under,
)
from ..semantics.grid import Grid
from .simplify import ExprBuilder


@dataclass(frozen=True)
class Points:
    exprs: ExprBuilder
    grid: Grid
    origin: Origin

    def take(self, table: Static, indices: Sequence[Ref]) -> Ref:
        sizes, zero = self.grid.tables[table], self._number(0)
        inside = [
            index
            if index.expr.op == Iota(size) or table.is_scratch
            else self.exprs.clamped(index, zero, self._number(size - 1), self._nameless)
            for index, size in zip(indices, sizes, strict=True)
        ]
        lookup = Gather(Buffer.on(self.grid, table))
        return self.exprs.make(lookup, [self._flat(inside, sizes)], table.dtype, self.origin)

    def sample(self, value: Ref, point: Sequence[Ref], entries: int) -> Ref:
        cell = []
        for axis, coordinate in enumerate(point):
            lower, upper = self.grid.interior(axis)
            first, last = (
                self.exprs.bound(end, axis, self._nameless) for end in (lower, upper.moved(-1))
            )
            near = self.exprs.clamped(
                coordinate, self._number(0), self._apply("subtract", last, first), self._nameless
            )
            cell.append(self._apply("add", near, first))
        return self.exprs.make(Sampled(entries), [value, *cell], value.expr.dtype, self.origin)

    def fetch(self, value: Ref, point: Mapping[int, Ref]) -> Ref:
        exprs, dtype, cell = self.exprs, value.expr.dtype, {}
        for axis in sorted(value.expr.axes):
            last = exprs.bound(WHOLE.upper.moved(-1), axis, self._nameless)
            index = self._apply("add", point[axis], self._number(self.grid.margins[axis][0]))
            cell[axis] = exprs.clamped(index, self._number(0), last, self._nameless)
        if not cell:
            return value
        source = exprs.make(Indexable(value.expr.axes), [value], dtype, value.expr.origin)
        found = exprs.make(Fetch(tuple(cell)), [source, *cell.values()], dtype, self.origin)
        if found.expr.axes:
            return found
        # Scalars are stored after the arrays have changed.
        return exprs.make(Saved(whole((), self.grid.ndim)), [found], dtype, self._nameless)

    def scatter(self, point: Sequence[Ref], amounts: dict[Offset, Ref], entries: int) -> Ref:
        grid, cyclic = self.grid, self.grid.axes("cyclic")
        own = [
            self._apply("add", x, self._number(lower))
            for x, (lower, _) in zip(point, grid.margins, strict=True)
        ]
        counts = [self._within(x, grid.interior(axis), axis) for axis, x in enumerate(own)]
        operands = []
        for offset, amount in amounts.items():
            cell, tests = list(own), list(counts)
            for axis in (axis for axis, n in enumerate(offset) if n):
                cell[axis] = self._apply("add", own[axis], self._number(offset[axis]))
                if axis in cyclic:
                    extent = self.exprs.bound(WHOLE.upper, axis, self._nameless)
                    cell[axis] = self._apply("remainder", cell[axis], extent)
                else:
                    tests.append(self._within(cell[axis], WHOLE, axis))
            operands += [self._all(tests), amount, *cell]
        dtype = amount.expr.dtype
        listed = self.exprs.make(
            ScatterIndex(entries, len(amounts)), operands, dtype, self._nameless
        )
        return self.exprs.make(ScatterRead(cyclic), [listed], dtype, self.origin, range(grid.ndim))

    def store(
        self, table: Static, value: Ref, index: Sequence[Ref], column: int | None, held: bool
    ) -> tuple[PointDomain, Output]:
        """What is `held` is worked out first, and can be written after everything else."""
        sizes, nowhere = self.grid.tables[table], whole((), self.grid.ndim)
        length = sizes[len(index)] if len(index) < len(sizes) else 1
        first = [self._number(0), *[self._number(column or 0)] * (column is not None)]
        tests = [
            self._apply(relation, x, self._number(end))
            for x, size in zip(index, sizes, strict=False)
            for relation, end in [("greater_equal", 0), ("less", size)]
        ]
        inside, start = self._all(tests), self._flat([*index, *first], sizes)
        if held:
            value, inside, start = self._saved(value, length), *map(self._saved, [inside, start])
        entry = self.exprs.make(Iota(length), (), INT64, self._nameless)
        apart = self._number(1 if column is None else sizes[-1])
        place = self._apply("add", start, self._apply("multiply", entry, apart))
        output = Output(
            Buffer.on(self.grid, table),
            None,
            value,
            nowhere,
            self.origin,
            mask=inside,
            index=(place,),
        )
        return PointDomain(length, () if held else sampled_cell([value], length)), output

    def scatter_to(
        self, table: Static, value: Ref, index: Sequence[Ref], length: int, adds: bool, held: bool
    ) -> tuple[PointDomain, Output]:
        """Each of so many entries has its own place, which lies inside."""
        place, nowhere = self._flat(index, self.grid.tables[table]), whole((), self.grid.ndim)
        if held:
            value, place = self._saved(value, length), self._saved(place, length)
        buffer, cell = Buffer.on(self.grid, table), () if held else sampled_cell([value], length)
        may_collide = adds and all(each.expr.op != Iota(length) for each in index)
        output = Output(buffer, None, value, nowhere, self.origin, index=(place,), adds=adds)
        return PointDomain(length, cell, may_collide), output

    def _saved(self, ref: Ref, entries: int = 0) -> Ref:
        saved = Saved(whole((), self.grid.ndim), entries)
        return self.exprs.make(saved, [ref], ref.expr.dtype, self._nameless)

    @property
    def _nameless(self) -> Origin:
        return Origin(self.origin.at)

    def _number(self, number: int) -> Ref:
        return self.exprs.constant(number, INT64, self._nameless)

    def _apply(self, name: str, *args: Ref) -> Ref:
        return self.exprs.apply(name, args, self._nameless)

    def _all(self, tests: Sequence[Ref]) -> Ref:
        if not tests:
            return self.exprs.constant(True, BOOL, self._nameless)
        return reduce(lambda a, b: self._apply("bitwise_and", a, b), tests)

    def _within(self, x: Ref, span: Span, axis: int) -> Ref:
        lower, upper = (self.exprs.bound(end, axis, self._nameless) for end in span)
        return self._all([self._apply("greater_equal", x, lower), self._apply("less", x, upper)])

    def _flat(self, indices: Sequence[Ref], sizes: Sequence[int]) -> Ref:
        lowered = indices[0]
        for index, size in zip(indices[1:], sizes[1:], strict=False):
            lowered = self._apply(
                "add", self._apply("multiply", lowered, self._number(size)), index
            )
        return lowered


def sampled_cell(rows: Sequence[Ref], entries: int) -> tuple[Ref, ...]:
    """Where the last of these rows' samples is taken. A stage there needs no memory for it."""
    samples = (expr for expr in reversed(exprs_under(rows)) if expr.op == Sampled(entries))
    return next((expr.args[1:] for expr in samples), ())
