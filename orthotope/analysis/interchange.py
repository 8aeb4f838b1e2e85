"""Renumbers the axes in the order of the loops. All later passes then nest them as they come."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from .flat import Flat, Strip
from .grid import Grid
from .terms import (
    Buffer,
    Coordinate,
    Entries,
    Extent,
    Held,
    Listed,
    Lookup,
    Op,
    Output,
    Padded,
    Previous,
    Read,
    Recurrence,
    Ref,
    Sampled,
    Scattered,
    Solved,
    Sweep,
    Term,
    Total,
    terms_under,
)

T = TypeVar("T")


def interchanged(flat: Flat, grid: Grid) -> Flat:
    """`flat` for `grid.in_loop_order`."""
    return flat if grid.in_loop_order is grid else _Interchange(grid.order).flat(flat)


class _Interchange:
    def __init__(self, order: tuple[int, ...]) -> None:
        self.order, self.place = order, {axis: k for k, axis in enumerate(order)}
        self.terms: dict[Term, Term] = {}
        self.recurrences: dict[Recurrence, Recurrence] = {}

    def flat(self, flat: Flat) -> Flat:
        strips = [strip.output for each in flat.strips for strip in each]
        rows = flat.records + flat.updates
        outputs = [*flat.writes, *strips, *flat.scalars, *(x for _, x in (*rows, *flat.guards))]
        roots = [ref for o in outputs for ref in (*o.needs, *(u.value for u in o.updates))]
        for term in terms_under([*roots, *(ref for entries, _ in rows for ref in entries.cell)]):
            self.terms[term] = self.term(term)
        return Flat(
            [(entries, self.output(output)) for entries, output in flat.guards],
            [*map(self.output, flat.writes)],
            {self.buffer(array): self.buffer(source) for array, source in flat.renames.items()},
            [[*map(self.strip, each)] for each in flat.strips],
            [*map(self.output, flat.scalars)],
            [(self.entries(entries), self.output(output)) for entries, output in flat.records],
            [(self.entries(entries), self.output(output)) for entries, output in flat.updates],
            {self.terms[term]: keep for term, keep in flat.hints.items() if term in self.terms},
        )

    def each(self, by_axis: Sequence[T]) -> tuple[T, ...]:
        return tuple(by_axis[axis] for axis in self.order) if by_axis else ()

    def buffer(self, buffer: Buffer) -> Buffer:
        return buffer.in_order(self.order)

    def ref(self, ref: Ref) -> Ref:
        return Ref(self.terms[ref.term], self.each(ref.offset))

    def term(self, term: Term) -> Term:
        args, ndim = tuple(map(self.ref, term.args)), len(self.order)
        if isinstance(term.op, Sampled):
            args = (args[0], *self.each(args[1:]))
        if isinstance(term.op, Listed):
            corners = (args[first : first + ndim + 2] for first in range(0, len(args), ndim + 2))
            args = tuple(ref for each in corners for ref in (*each[:2], *self.each(each[2:])))
        axes = frozenset(self.place[axis] for axis in term.axes)
        return replace(term, op=self.op(term.op), args=args, axes=axes)

    def op(self, op: Op) -> Op:
        match op:
            case Read() | Padded():
                if isinstance(op, Read):
                    op = replace(op, buffer=self.buffer(op.buffer))
                amounts = tuple(map(self.buffer, op.amounts))
                padding = tuple(self.place[axis] for axis in range(len(self.order)))
                return replace(op, rules=self.each(op.rules), amounts=amounts, padding=padding)
            case Coordinate() | Extent() | Solved():
                return replace(op, axis=self.place[op.axis])
            case Total():
                return replace(op, counted=self.each(op.counted))
            case Held():
                return replace(op, box=self.each(op.box))
            case Lookup():
                return Lookup(self.buffer(op.table))
            case Scattered():
                return Scattered(frozenset(self.place[axis] for axis in op.cyclic))
            case Recurrence():
                return self.recurrence(op)
            case Previous():
                return replace(op, recurrence=self.recurrence(op.recurrence))
        return op

    def recurrence(self, op: Recurrence) -> Recurrence:
        sweep = Sweep(self.place[op.sweep.axis], op.sweep.reverse)
        return self.recurrences.setdefault(op, replace(op, sweep=sweep))

    def output(self, output: Output) -> Output:
        return replace(
            output,
            buffer=self.buffer(output.buffer),
            value=self.ref(output.value),
            valid=self.each(output.valid),
            mask=output.mask and self.ref(output.mask),
            at=tuple(map(self.ref, output.at)),
            updates=tuple(
                each._replace(region=self.each(each.region), value=self.ref(each.value))
                for each in output.updates
            ),
        )

    def strip(self, strip: Strip) -> Strip:
        return Strip(self.each(strip.box), self.each(strip.lattice), self.output(strip.output))

    def entries(self, entries: Entries) -> Entries:
        return entries._replace(cell=self.each([*map(self.ref, entries.cell)]))
