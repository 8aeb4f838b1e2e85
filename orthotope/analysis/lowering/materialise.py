"""Gives an expression a buffer, and a stage that fills it before its readers run."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias

from ...builder.ir.boundaries import Boundary, Clamp, Sides
from ...builder.ir.dtypes import INT64, DType
from ..boxes import WHOLE, Box, Span, here, spans_of, whole
from ..ir.buffers import Batched, Buffer, BufferType
from ..ir.effects import Output, PointDomain
from ..ir.exprs import (
    Expr,
    Indexable,
    Pad,
    Read,
    Recurrence,
    Reduction,
    Ref,
    RowTotal,
    Sampled,
    Saved,
    ScatterIndex,
    Solved,
)
from ..semantics.grid import Grid
from .compute_levels import ComputeLevel, Placement, StageKey, Uses, level_for

UsesByStage: TypeAlias = dict[StageKey, Uses]


class Materialiser:
    """`by_stage` gathers what the stages so far need from each expression not yet placed."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.placement = grid, Placement()
        self.by_stage: dict[Expr, UsesByStage] = defaultdict(lambda: defaultdict(set))
        self.zero, self.nowhere = (0,) * grid.ndim, whole((), grid.ndim)
        self.own_cell = {(ComputeLevel(0, here(grid.ndim)), self.zero)}  # the use of an output
        self._numbers, self._solving = itertools.count(), dict[StageKey, int]()

    def add(self, key: StageKey, output: Output) -> None:
        self.placement.outputs[key].append(output)
        self._add_uses(key, [*output.needs, *(key.entries.cell if key.entries else ())])

    def _add_uses(self, key: StageKey, refs: Iterable[Ref]) -> None:
        for expr, offset in refs:
            self.by_stage[expr][key].add((ComputeLevel(0, here(self.grid.ndim)), offset))

    def at_entries(self, generation: int, entries: PointDomain) -> StageKey:
        return StageKey(generation, entries.box(self.grid.ndim), entries=entries)

    def may_solve(self, key: StageKey, axis: int) -> bool:
        """A stage can use cyclic reduction along one axis only: the first that asks."""
        return self._solving.setdefault(key, axis) == axis

    def materialise(self, expr: Expr, value: Ref, by_stage: UsesByStage) -> StageKey:
        """Keeps `value` for the readers of `expr`."""
        op, box, rules = expr.op, self._box_for(expr, by_stage), self._rules(expr)
        key = StageKey(max(each.generation for each in by_stage), box, batches=expr.batches)
        valid, combine = self.nowhere, None
        if isinstance(op, Reduction):
            combine, valid = op.combine, op.counted
            domain = tuple(_covering(along) or span for along, span in zip(valid, box, strict=True))
            reduced = frozenset(spans_of(valid) if expr.axes else ())
            key = key._replace(domain=domain, reduced=reduced)

        # A stage that needs the expression only in the cell where it works can make it on the way.
        readers = {each: d for each, d in by_stage.items() if each.generation == key.generation}
        is_ordinary = value.expr is expr and not isinstance(op, Solved)
        if not is_ordinary or readers != {key: self.own_cell} or key.generation < 0:
            key = key._replace(generation=_before(by_stage))
        while isinstance(op, Solved) and not self.may_solve(key, op.axis):
            key = key._replace(generation=key.generation + 1)

        name = value.expr.origin.name
        name = expr.origin.name or (f"{name}_total" if name and combine else name)
        name = name or ("total" if combine else "kept")
        read = self._kept(name, expr.dtype, box, expr.batches, rules)
        if isinstance(op, Pad):
            read = replace(read, amounts=op.amounts, padding=op.padding)
        self.placement.materialised[expr] = key, read
        self.add(key, Output(read.buffer, read.part, value, valid, expr.origin, combine))
        return key

    def sweep(self, expr: Expr, op: Recurrence, by_stage: UsesByStage) -> list[Read]:
        """Keeps each value of a recurrence, which its own stage reads a level back."""
        box, rules = self._box_for(expr, by_stage), self._rules(expr)
        key = StageKey(_before(by_stage), box, batches=expr.batches, sweep=op.sweep)
        values = zip(op.names, expr.args, strict=False)
        reads = [self._kept(name, v.expr.dtype, box, expr.batches, rules) for name, v in values]
        for read, value in zip(reads, expr.args, strict=False):
            self.add(key, Output(read.buffer, read.part, value, self.nowhere, expr.origin))
        if op.failure:
            interior = tuple(span and self.grid.interior(axis) for axis, span in enumerate(box))
            self.add(key, Output.alarm(op.failure, expr.args[-1], interior))
        return reads

    def materialise_row(self, expr: Expr, op: Sampled | Saved, by_stage: UsesByStage) -> None:
        value, *cell = expr.args
        key = self.at_entries(_before(by_stage), PointDomain(op.entries, tuple(cell)))
        buffer_type, part = (
            BufferType(expr.dtype, self.nowhere, op.entries),
            Batched(0, 1, op.entries),
        )
        buffer = Buffer(expr.origin.name or "row", buffer_type, "kept", next(self._numbers))
        self.placement.materialised[expr] = key, Read(buffer, part, ())
        self.add(key, Output(buffer, part, value, self.nowhere, expr.origin))

    def materialise_total(self, expr: Expr, op: RowTotal, by_stage: UsesByStage) -> None:
        key = self.at_entries(_before(by_stage), PointDomain(op.entries))
        read = self._kept(expr.origin.name or "total", expr.dtype, self.nowhere, 1, ())
        self.placement.materialised[expr] = None, read
        self.add(
            key,
            Output(read.buffer, None, expr.args[0], self.nowhere, expr.origin, folds=op.combine),
        )

    def materialise_index(self, expr: Expr, op: ScatterIndex, by_stage: UsesByStage) -> None:
        ndim, key = self.grid.ndim, self.at_entries(_before(by_stage), PointDomain(op.entries))
        buffer_type = BufferType(INT64, self.nowhere, op.hash_table(ndim).words)
        buffer = Buffer("points", buffer_type, "kept", next(self._numbers))
        self.placement.materialised[expr] = key, Read(buffer, None, ())
        for first in range(0, len(expr.args), ndim + 2):
            counts, amount, *cell = expr.args[first : first + ndim + 2]
            output = Output(buffer, None, amount, self.nowhere, expr.origin)
            self.add(key, replace(output, mask=counts, index=tuple(cell)))

    def _kept(self, name: str, dtype: DType, box: Box, batches: int, rules: Boundary) -> Read:
        buffer_type = BufferType(dtype, box, batches if batches > 1 else None)
        buffer = Buffer(name, buffer_type, "kept", next(self._numbers))
        return Read(buffer, Batched(0, 1, batches) if batches > 1 else None, rules)

    def _rules(self, expr: Expr) -> Boundary:
        """A kept value repeats past the ends of a column. Elsewhere its box suffices."""
        if isinstance(expr.op, Pad):
            return expr.op.rules
        repeats, column = Sides(Clamp(), Clamp()), _column_axis(expr)
        return tuple(
            "cyclic" if rule == "cyclic" else repeats if axis == column else "open"
            for axis, rule in enumerate(self.grid.boundary)
        )

    def _box_for(self, expr: Expr, by_stage: UsesByStage) -> Box:
        """The grid, and the cells beyond it that are read and that no rule supplies."""
        if isinstance(expr.op, Saved):
            return expr.op.box
        if isinstance(expr.op, Indexable):
            return whole(expr.op.axes, self.grid.ndim)
        supplied = self.grid.axes("cyclic")
        if isinstance(expr.op, Pad):
            supplied |= self.grid.axes("filled")
        box = list(whole(expr.axes, self.grid.ndim))
        for axis in expr.axes - supplied - {_column_axis(expr)}:
            before = after = 0
            for key, uses in by_stage.items():
                lower, upper = spans_of(key.domain)[axis].overhang
                low, high = level_for(uses).reach[axis]
                before, after = max(before, lower - low), max(after, upper + high)
            box[axis] = Span.inset(-before, -after)
        return tuple(box)


def _before(by_stage: UsesByStage) -> int:
    """The last generation that precedes all of these, and that sees the old state."""
    return max(0, 1 + max(key.generation for key in by_stage))


def _covering(counted: Span | None) -> Span | None:
    """Reductions that count nearly all of an axis share a stage on the whole of it."""
    return WHOLE if counted and counted.lower.from_end != counted.upper.from_end else counted


def _column_axis(expr: Expr) -> int | None:
    if isinstance(expr.op, Recurrence):
        return expr.op.sweep.axis
    return expr.op.axis if isinstance(expr.op, Solved) else None
