"""Renumbers the axes in the order of the loops. All later passes then nest them as they come."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from ..ir.buffers import Buffer
from ..ir.effects import Output, PointDomain, RegionUpdate
from ..ir.exprs import (
    Coordinate,
    Expr,
    Extent,
    Gather,
    Op,
    Pad,
    Previous,
    Read,
    Recurrence,
    Reduction,
    Ref,
    Sampled,
    Saved,
    ScatterIndex,
    ScatterRead,
    Solved,
    Sweep,
    exprs_under,
)
from ..ir.lowered import LoweredKernel
from ..semantics.grid import Grid

T = TypeVar("T")


def interchanged(lowered: LoweredKernel, grid: Grid) -> LoweredKernel:
    """`lowered` for `grid.in_loop_order`."""
    return lowered if grid.in_loop_order is grid else _Interchange(grid.order).lowered(lowered)


class _Interchange:
    def __init__(self, order: tuple[int, ...]) -> None:
        self.order, self.place = order, {axis: k for k, axis in enumerate(order)}
        self.exprs: dict[Expr, Expr] = {}
        self.recurrences: dict[Recurrence, Recurrence] = {}

    def lowered(self, lowered: LoweredKernel) -> LoweredKernel:
        region_updates = [update.output for each in lowered.region_updates for update in each]
        rows = lowered.records + lowered.updates
        outputs = [
            *lowered.writes,
            *region_updates,
            *lowered.scalars,
            *(x for _, x in (*rows, *lowered.guards)),
        ]
        roots = [ref for o in outputs for ref in (*o.needs, *(u.value for u in o.updates))]
        for expr in exprs_under([*roots, *(ref for entries, _ in rows for ref in entries.cell)]):
            self.exprs[expr] = self.expr(expr)
        return LoweredKernel(
            [(entries, self.output(output)) for entries, output in lowered.guards],
            [*map(self.output, lowered.writes)],
            {self.buffer(array): self.buffer(source) for array, source in lowered.renames.items()},
            [[*map(self.update, each)] for each in lowered.region_updates],
            [*map(self.output, lowered.scalars)],
            [(self.entries(entries), self.output(output)) for entries, output in lowered.records],
            [(self.entries(entries), self.output(output)) for entries, output in lowered.updates],
            {self.exprs[expr]: keep for expr, keep in lowered.hints.items() if expr in self.exprs},
        )

    def each(self, by_axis: Sequence[T]) -> tuple[T, ...]:
        return tuple(by_axis[axis] for axis in self.order) if by_axis else ()

    def buffer(self, buffer: Buffer) -> Buffer:
        return buffer.in_order(self.order)

    def ref(self, ref: Ref) -> Ref:
        return Ref(self.exprs[ref.expr], self.each(ref.offset))

    def expr(self, expr: Expr) -> Expr:
        args, ndim = tuple(map(self.ref, expr.args)), len(self.order)
        if isinstance(expr.op, Sampled):
            args = (args[0], *self.each(args[1:]))
        if isinstance(expr.op, ScatterIndex):
            corners = (args[first : first + ndim + 2] for first in range(0, len(args), ndim + 2))
            args = tuple(ref for each in corners for ref in (*each[:2], *self.each(each[2:])))
        axes = frozenset(self.place[axis] for axis in expr.axes)
        return replace(expr, op=self.op(expr.op), args=args, axes=axes)

    def op(self, op: Op) -> Op:
        match op:
            case Read() | Pad():
                if isinstance(op, Read):
                    op = replace(op, buffer=self.buffer(op.buffer))
                amounts = tuple(map(self.buffer, op.amounts))
                padding = tuple(self.place[axis] for axis in range(len(self.order)))
                return replace(op, rules=self.each(op.rules), amounts=amounts, padding=padding)
            case Coordinate() | Extent() | Solved():
                return replace(op, axis=self.place[op.axis])
            case Reduction():
                return replace(op, counted=self.each(op.counted))
            case Saved():
                return replace(op, box=self.each(op.box))
            case Gather():
                return Gather(self.buffer(op.table))
            case ScatterRead():
                return ScatterRead(frozenset(self.place[axis] for axis in op.cyclic))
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

    def update(self, update: RegionUpdate) -> RegionUpdate:
        return RegionUpdate(
            self.each(update.box), self.each(update.strides), self.output(update.output)
        )

    def entries(self, entries: PointDomain) -> PointDomain:
        return entries._replace(cell=self.each([*map(self.ref, entries.cell)]))
