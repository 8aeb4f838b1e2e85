"""Renumbers the axes in the order of the loops. All later passes then nest them as they come."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from ...builder.ir.graph import Lattice
from ..ir.buffers import Buffer
from ..ir.effects import Effect
from ..ir.exprs import (
    Coordinate,
    Expr,
    Extent,
    Fetch,
    Gather,
    Indexable,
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
)
from ..ir.lowered import LoweredKernel
from .context import Context

T = TypeVar("T")


def interchange(lowered: LoweredKernel, context: Context) -> LoweredKernel:
    grid = context.grid
    return lowered if grid.in_loop_order is grid else _Interchange(grid.order).kernel(lowered)


class _Interchange:
    def __init__(self, order: tuple[int, ...]) -> None:
        self.order, self.place = order, {axis: k for k, axis in enumerate(order)}
        self.exprs: dict[Expr, Expr] = {}
        self.recurrences: dict[Recurrence, Recurrence] = {}

    def kernel(self, lowered: LoweredKernel) -> LoweredKernel:
        for expr in lowered.exprs:
            self.exprs[expr] = self.expr(expr)
        return replace(
            lowered.with_exprs(self.exprs),
            effects=tuple(map(self.effect, lowered.effects)),
            renames={self.buffer(a): self.buffer(b) for a, b in lowered.renames.items()},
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
            case Indexable():
                return Indexable(frozenset(self.place[axis] for axis in op.axes))
            case Fetch():
                return Fetch(tuple(self.place[axis] for axis in op.axes))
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

    def effect(self, effect: Effect) -> Effect:
        _, output, _, entries, *_ = effect.rewritten(self.ref)
        updates = tuple(each._replace(region=self.each(each.region)) for each in output.updates)
        buffer, valid = self.buffer(output.buffer), self.each(output.valid)
        output = replace(output, buffer=buffer, valid=valid, updates=updates)
        if output.index and output.buffer.rank and not entries:
            start, combs = Lattice.of(output.index)
            output = replace(output, index=Lattice(start, self.each(combs)).spelled)
        entries = entries and entries._replace(cell=self.each(entries.cell))
        domain, strides = self.each(effect.domain), self.each(effect.strides)
        return effect._replace(output=output, domain=domain, entries=entries, strides=strides)
