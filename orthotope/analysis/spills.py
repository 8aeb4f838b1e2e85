"""Gives a term a buffer, and a stage that fills it before its readers run."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias

from ..builder.dtypes import INT64, DType
from ..builder.rules import Boundary, Clamp, Sides
from .boxes import WHOLE, Box, Span, here, spans_of, whole
from .grid import Grid
from .places import Demand, Loop, Place, Placement, loop_for
from .terms import (
    Buffer,
    Entries,
    Form,
    Held,
    Lane,
    Listed,
    Output,
    Padded,
    Read,
    Recurrence,
    Ref,
    Sampled,
    Solved,
    Term,
    Total,
)

Demands: TypeAlias = dict[Place, Demand]


class Spills:
    """`demands` gathers what the stages so far need from each term that is not yet placed."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.placement = grid, Placement()
        self.demands: dict[Term, Demands] = defaultdict(lambda: defaultdict(set))
        self.zero, self.nowhere = (0,) * grid.ndim, whole((), grid.ndim)
        self.own_cell = {(Loop(0, here(grid.ndim)), self.zero)}  # the demand of an output
        self._numbers, self._solving = itertools.count(), dict[Place, int]()

    def add(self, place: Place, output: Output) -> None:
        self.placement.outputs[place].append(output)
        self._demand(place, [*output.needs, *(place.entries.cell if place.entries else ())])

    def _demand(self, place: Place, refs: Iterable[Ref]) -> None:
        for term, offset in refs:
            self.demands[term][place].add((Loop(0, here(self.grid.ndim)), offset))

    def at_entries(self, generation: int, entries: Entries) -> Place:
        axes = range(self.grid.ndim if entries.cell else 0)
        return Place(generation, whole(axes, self.grid.ndim), entries=entries)

    def may_solve(self, place: Place, axis: int) -> bool:
        """A stage can use cyclic reduction along one axis only: the first that asks."""
        return self._solving.setdefault(place, axis) == axis

    def spill(self, term: Term, value: Ref, demands: Demands) -> Place:
        """Keeps `value` for the readers of `term`."""
        op, box, rules = term.op, self._box_for(term, demands), self._rules(term)
        place = Place(max(each.generation for each in demands), box, batches=term.batches)
        valid, combine = self.nowhere, None
        if isinstance(op, Total):
            combine, valid = op.combine, op.counted
            domain = tuple(_covering(along) or span for along, span in zip(valid, box, strict=True))
            reduced = frozenset(spans_of(valid) if term.axes else ())
            place = place._replace(domain=domain, reduced=reduced)

        # A stage that needs the term only in the cell where it works can make it on the way.
        readers = {each: d for each, d in demands.items() if each.generation == place.generation}
        is_ordinary = value.term is term and not isinstance(op, Solved)
        if not is_ordinary or readers != {place: self.own_cell} or place.generation < 0:
            place = place._replace(generation=_before(demands))
        while isinstance(op, Solved) and not self.may_solve(place, op.axis):
            place = place._replace(generation=place.generation + 1)

        name = value.term.origin.name
        name = term.origin.name or (f"{name}_total" if name and combine else name)
        name = name or ("total" if combine else "kept")
        read = self._kept(name, term.dtype, box, term.batches, rules)
        if isinstance(op, Padded):
            read = replace(read, amounts=op.amounts, padding=op.padding)
        self.placement.spilled[term] = place, read
        self.add(place, Output(read.buffer, read.part, value, valid, term.origin, combine))
        return place

    def sweep(self, term: Term, op: Recurrence, demands: Demands) -> list[Read]:
        """Keeps each value of a recurrence, which its own stage reads a level back."""
        box, rules = self._box_for(term, demands), self._rules(term)
        place = Place(_before(demands), box, batches=term.batches, sweep=op.sweep)
        values = zip(op.names, term.args, strict=False)
        reads = [self._kept(name, v.term.dtype, box, term.batches, rules) for name, v in values]
        for read, value in zip(reads, term.args, strict=False):
            self.add(place, Output(read.buffer, read.part, value, self.nowhere, term.origin))
        if op.failure:
            interior = tuple(span and self.grid.interior(axis) for axis, span in enumerate(box))
            self.add(place, Output.alarm(op.failure, term.args[-1], interior))
        return reads

    def spill_row(self, term: Term, op: Sampled | Held, demands: Demands) -> None:
        value, *cell = term.args
        place = self.at_entries(_before(demands), Entries(op.entries, tuple(cell)))
        form, part = Form(term.dtype, self.nowhere, op.entries), Lane(0, 1, op.entries)
        buffer = Buffer(term.origin.name or "row", form, "kept", next(self._numbers))
        self.placement.spilled[term] = place, Read(buffer, part, ())
        self.add(place, Output(buffer, part, value, self.nowhere, term.origin))

    def spill_listing(self, term: Term, op: Listed, demands: Demands) -> None:
        ndim, place = self.grid.ndim, self.at_entries(_before(demands), Entries(op.entries))
        form = Form(INT64, self.nowhere, op.listing(ndim).words)
        buffer = Buffer("points", form, "kept", next(self._numbers))
        self.placement.spilled[term] = place, Read(buffer, None, ())
        for first in range(0, len(term.args), ndim + 2):
            counts, amount, *cell = term.args[first : first + ndim + 2]
            output = Output(buffer, None, amount, self.nowhere, term.origin)
            self.add(place, replace(output, mask=counts, at=tuple(cell)))

    def _kept(self, name: str, dtype: DType, box: Box, batches: int, rules: Boundary) -> Read:
        form = Form(dtype, box, batches if batches > 1 else None)
        buffer = Buffer(name, form, "kept", next(self._numbers))
        return Read(buffer, Lane(0, 1, batches) if batches > 1 else None, rules)

    def _rules(self, term: Term) -> Boundary:
        """A kept value repeats past the ends of a column. Elsewhere its box suffices."""
        if isinstance(term.op, Padded):
            return term.op.rules
        repeats, column = Sides(Clamp(), Clamp()), _column_axis(term)
        return tuple(
            "cyclic" if rule == "cyclic" else repeats if axis == column else "open"
            for axis, rule in enumerate(self.grid.boundary)
        )

    def _box_for(self, term: Term, demands: Demands) -> Box:
        """The grid, and the cells beyond it that are read and that no rule supplies."""
        if isinstance(term.op, Held):
            return term.op.box
        supplied = self.grid.axes("cyclic")
        if isinstance(term.op, Padded):
            supplied |= self.grid.axes("filled")
        box = list(whole(term.axes, self.grid.ndim))
        for axis in term.axes - supplied - {_column_axis(term)}:
            before = after = 0
            for place, demand in demands.items():
                lower, upper = spans_of(place.domain)[axis].overhang
                low, high = loop_for(demand).reach[axis]
                before, after = max(before, lower - low), max(after, upper + high)
            box[axis] = Span.inset(-before, -after)
        return tuple(box)


def _before(demands: Demands) -> int:
    """The last generation that precedes all of these, and that sees the old state."""
    return max(0, 1 + max(place.generation for place in demands))


def _covering(counted: Span | None) -> Span | None:
    """Reductions that count nearly all of an axis share a stage on the whole of it."""
    return WHOLE if counted and counted.lower.from_end != counted.upper.from_end else counted


def _column_axis(term: Term) -> int | None:
    if isinstance(term.op, Recurrence):
        return term.op.sweep.axis
    return term.op.axis if isinstance(term.op, Solved) else None
