"""Turns the work on tables and at points into terms. Every index is made safe here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ..builder.dtypes import BOOL, INT64
from ..builder.graph import Offset, Origin
from ..builder.statics import Static
from .boxes import WHOLE, Span, whole
from .grid import Grid
from .simplify import Terms
from .terms import (
    Buffer,
    Entries,
    Held,
    Listed,
    Lookup,
    Ordinal,
    Output,
    Ref,
    Sampled,
    Scattered,
    terms_under,
)


@dataclass(frozen=True)
class Points:
    terms: Terms
    grid: Grid
    origin: Origin

    def take(self, table: Static, indices: Sequence[Ref]) -> Ref:
        sizes, zero = self.grid.tables[table], self._number(0)
        inside = [
            index
            if index.term.op == Ordinal(size)
            else self.terms.clamped(index, zero, self._number(size - 1), self._nameless)
            for index, size in zip(indices, sizes, strict=True)
        ]
        lookup = Lookup(Buffer.on(self.grid, table))
        return self.terms.make(lookup, [self._flat(inside, sizes)], table.dtype, self.origin)

    def sample(self, value: Ref, point: Sequence[Ref], entries: int) -> Ref:
        cell = []
        for axis, coordinate in enumerate(point):
            lower, upper = self.grid.interior(axis)
            first, last = (
                self.terms.bound(end, axis, self._nameless) for end in (lower, upper.moved(-1))
            )
            near = self.terms.clamped(
                coordinate, self._number(0), self._apply("subtract", last, first), self._nameless
            )
            cell.append(self._apply("add", near, first))
        return self.terms.make(Sampled(entries), [value, *cell], value.term.dtype, self.origin)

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
                    extent = self.terms.bound(WHOLE.upper, axis, self._nameless)
                    cell[axis] = self._apply("remainder", cell[axis], extent)
                else:
                    tests.append(self._within(cell[axis], WHOLE, axis))
            operands += [self._all(tests), amount, *cell]
        dtype = amount.term.dtype
        listed = self.terms.make(Listed(entries, len(amounts)), operands, dtype, self._nameless)
        return self.terms.make(Scattered(cyclic), [listed], dtype, self.origin, range(grid.ndim))

    def store(
        self, table: Static, value: Ref, index: Sequence[Ref], held: bool
    ) -> tuple[Entries, Output]:
        """What is `held` is worked out first, and can be written after everything else."""
        sizes, nowhere = self.grid.tables[table], whole((), self.grid.ndim)
        length = sizes[-1] if len(index) < len(sizes) else 1
        tests = [
            self._apply(relation, x, self._number(end))
            for x, size in zip(index, sizes, strict=False)
            for relation, end in [("greater_equal", 0), ("less", size)]
        ]
        inside, start = self._all(tests), self._flat([*index, self._number(0)], sizes)
        if held:
            value, inside, start = (
                self.terms.make(Held(nowhere, entries), [ref], ref.term.dtype, self._nameless)
                for ref, entries in [(value, length), (inside, 0), (start, 0)]
            )
        place = self._apply(
            "add", start, self.terms.make(Ordinal(length), (), INT64, self._nameless)
        )
        output = Output(
            Buffer.on(self.grid, table), None, value, nowhere, self.origin, mask=inside, at=(place,)
        )
        return Entries(length, () if held else sampled_cell([value], length)), output

    @property
    def _nameless(self) -> Origin:
        return Origin(self.origin.at)

    def _number(self, number: int) -> Ref:
        return self.terms.constant(number, INT64, self._nameless)

    def _apply(self, name: str, *args: Ref) -> Ref:
        return self.terms.apply(name, args, self._nameless)

    def _all(self, tests: Sequence[Ref]) -> Ref:
        if not tests:
            return self.terms.constant(True, BOOL, self._nameless)
        return reduce(lambda a, b: self._apply("bitwise_and", a, b), tests)

    def _within(self, x: Ref, span: Span, axis: int) -> Ref:
        lower, upper = (self.terms.bound(end, axis, self._nameless) for end in span)
        return self._all([self._apply("greater_equal", x, lower), self._apply("less", x, upper)])

    def _flat(self, indices: Sequence[Ref], sizes: Sequence[int]) -> Ref:
        flat = indices[0]
        for index, size in zip(indices[1:], sizes[1:], strict=False):
            flat = self._apply("add", self._apply("multiply", flat, self._number(size)), index)
        return flat


def sampled_cell(rows: Sequence[Ref], entries: int) -> tuple[Ref, ...]:
    """Where the last of these rows' samples is taken. A stage there needs no memory for it."""
    samples = (term for term in reversed(terms_under(rows)) if term.op == Sampled(entries))
    return next((term.args[1:] for term in samples), ())
