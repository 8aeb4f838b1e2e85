"""Composes several calls into one, so that the states between them never reach memory.

Between two calls there is a whole store and a load: invalid cells become zero, and a read past a
filled end chooses, by its position, what the rule makes of a cell nearby. The first call
reads memory in that way too. Rules on its loads would also mend the corners, which nothing needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...builder.ir.boundaries import Clamp, Ghost, Sides, ghost_of, only_moves
from ...builder.ir.graph import Offset, Origin, operands_first
from ...builder.ir.statics import Static
from ..boxes import WHOLE, Bound, Reach, here, hull, moved, spans_of
from ..ir.bounds import expr_reaches
from ..ir.buffers import Buffer, Part
from ..ir.effects import Effect, Output, PointDomain, Turn
from ..ir.exprs import (
    Expr,
    Gather,
    Indexable,
    Pad,
    Read,
    Recurrence,
    Reduction,
    Ref,
    RowTotal,
    Sampled,
    Solved,
)
from ..ir.lowered import LoweredKernel
from ..lowering.context import Context
from ..lowering.simplify import ExprBuilder
from ..semantics.grid import Grid

_WITHIN = ("greater_equal", "less")
FARTHEST = 8  # cells past a filled end at which a call can read the one before


class Unfusable(Exception):
    """Its arguments are what keeps the calls apart, and the user's line."""


def fuse_calls(calls: Sequence[LoweredKernel], context: Context) -> tuple[LoweredKernel, Offset]:
    """One call that does the work of all, and the least extents for which it is right."""
    fusion = _Fusion(context.grid, context.new_exprs())
    for call in calls:
        fusion.append(call)
    effects = [*fusion.at_points, *fusion.state.values()]
    return LoweredKernel.of(effects, fusion.hints), tuple(fusion.least)


class _Fusion:
    def __init__(self, grid: Grid, exprs: ExprBuilder) -> None:
        self.grid, self.exprs = grid, exprs
        self.state: dict[tuple[Buffer, Part], Effect] = {}  # the latest store to each static
        self.at_points: list[Effect] = []
        self.hints: dict[Expr, bool] = {}
        self.tables_read: set[Buffer] = set()
        self.least = [1] * grid.ndim
        self.totals: dict[Expr, set[Expr]] = {}  # the reductions that each value is made from

    def append(self, call: LoweredKernel) -> None:
        reaches = expr_reaches(ref for effect in call.effects for ref in effect.roots)
        copies, zero = dict[Expr, Ref](), here(self.grid.ndim)

        def operand(ref: Ref, reach: Reach = zero) -> Ref:
            reach = moved(reach, ref.offset)
            if isinstance(op := ref.expr.op, Read) and self._is_replaced(op, reach):
                return self._read(op, ref.offset, reach, op.buffer.axes, ref.expr.origin)
            return copies[ref.expr].moved(ref.offset)

        for expr in reversed(reaches):
            reach = zero if isinstance(expr.op, Sampled) else hull(reaches[expr])
            copies[expr] = self._copy(expr, [operand(arg, reach) for arg in expr.args])
            self._check_totals(copies[expr].expr)
            if expr in call.hints:
                self.hints[copies[expr].expr] = call.hints[expr]
        written = {}
        for effect in call.effects:
            effect = effect._replace(output=replace(effect.output, updates=())).rewritten(operand)
            if effect.turn in (Turn.ARRAYS, Turn.SCALARS):
                written[replace(effect.output.buffer, role="state"), effect.output.part] = effect
            else:
                self.at_points.append(effect)
        self._check_tables()
        for (buffer, part), effect in written.items():
            self._check_parts(buffer, part, effect.output.origin)
        self.state |= written

    def _is_replaced(self, read: Read, reach: Reach) -> bool:
        is_stale = any((amount, None) in self.state for amount in read.amounts)
        is_near = all(max(-low, high) <= FARTHEST for low, high in reach)
        is_ruled = not all(only_moves(read.rules[axis]) for axis in read.buffer.axes)
        return (read.buffer, read.part) in self.state or is_stale or (is_near and is_ruled)

    def _check_totals(self, root: Expr) -> None:
        """A time tile goes on through a reduction, unless the cells that it counts wait for it."""

        def unseen(expr: Expr) -> list[Expr]:
            return [arg.expr for arg in expr.args if arg.expr not in self.totals]

        for expr in operands_first([root], unseen):
            found = self.totals[expr] = set().union(*(self.totals[x] for x, _ in expr.args))
            if waited := [total.origin.at for total in found if expr.axes - total.axes]:
                raise Unfusable("a reduction", min(waited))
            found.update([expr] * isinstance(expr.op, Reduction))

    def _check_tables(self) -> None:
        """One thread must make all the writes to an entry of a table, and no one may read them."""
        domains: dict[Buffer, PointDomain | None] = {}
        for turn, output, _, entries, *_ in (x for x in self.at_points if x.turn != Turn.GUARDS):
            is_moved = domains.setdefault(output.buffer, entries) != entries
            if turn == Turn.TABLES or is_moved or output.buffer in self.tables_read:
                raise Unfusable("a table that is written, and used again", output.origin.at)

    def _check_parts(self, buffer: Buffer, part: Part, origin: Origin) -> None:
        if (buffer, part) not in self.state and any(buffer == each for each, _ in self.state):
            raise Unfusable("a vector that is taken both in batches and singly", origin.at)

    def _copy(self, expr: Expr, args: list[Ref]) -> Ref:
        match expr.op:
            case Recurrence() | Solved():
                raise Unfusable("a scan or a solve", expr.origin.at)
            case Indexable():
                raise Unfusable("a gather", expr.origin.at)
            case RowTotal():
                raise Unfusable("a reduction", expr.origin.at)
            case Pad():
                raise Unfusable("a value that is needed on the whole grid", expr.origin.at)
            case Read(buffer, part):
                self._check_parts(buffer, part, expr.origin)
            case Gather(table):
                self.tables_read.add(table)
        return self.exprs.like(expr, args)

    def _stored(self, output: Output) -> Ref:
        value, origin = output.value, Origin(output.origin.at)
        for axis, span in spans_of(output.valid).items():
            zero = self.exprs.constant(0, value.expr.dtype, origin)
            for relation, bound, end in zip(_WITHIN, span, WHOLE, strict=True):
                if bound != end:
                    value = self._choose(
                        self.exprs.lies(axis, relation, bound, origin), value, zero
                    )
        self.hints[value.expr] = True
        return value

    def _read(self, read: Read, at: Offset, reach: Reach, axes: Sequence[int], by: Origin) -> Ref:
        """The latest value at an offset, padded along `axes`. The last of them is undone first."""
        if not axes:
            if stored := self.state.get((read.buffer, read.part)):
                return self._stored(stored.output).moved(at)
            rules = tuple("open" if isinstance(rule, Sides) else rule for rule in read.rules)
            bare, buffer = Read(read.buffer, read.part, rules), read.buffer
            return self.exprs.make(bare, (), buffer.type.dtype, by, buffer.axes).moved(at)
        *others, axis = axes
        value, sides = self._read(read, at, reach, others, by), read.rules[axis]
        if not isinstance(sides, Sides):
            return value
        before, after = max(-reach[axis][0], 0), max(reach[axis][1], 0)
        if max(before, after) > FARTHEST:
            raise Unfusable("a read far past a wall", by.at)
        self.least[axis] = max(self.least[axis], 1 + before, 1 + after)
        origin = Origin(by.at)
        for rule, depth, inwards in [(sides.lower, before, 1), (sides.upper, after, -1)]:
            ghost, layers = ghost_of(rule), [value]
            for d in range(1, depth + 1):
                source = list(at)
                source[axis] += inwards * (d + ghost.image(d))
                image = self._read(read, tuple(source), reach, others, by)
                layers.append(self._ghost(ghost, d, image, at, reach))
            value = layers.pop()
            for d, layer in reversed(list(enumerate(layers))):
                bound = Bound(-inwards * d, from_end=inwards < 0)
                test = self.exprs.lies(axis, _WITHIN[inwards < 0], bound, origin)
                value = self._choose(test.moved(at), layer, value)
        return value

    def _choose(self, test: Ref, inner: Ref, outer: Ref) -> Ref:
        chosen = self.exprs.apply("where", [test, inner, outer], Origin(test.expr.origin.at))
        self.hints.setdefault(chosen.expr, False)  # most cells take it for nothing
        return chosen

    def _ghost(self, ghost: Ghost, d: int, image: Ref, at: Offset, reach: Reach) -> Ref:
        """What a rule puts in the cell that lies d places outside."""
        exprs, dtype, origin = self.exprs, image.expr.dtype, Origin(image.expr.origin.at)
        if ghost.amount is None:
            return exprs.apply("negative", [image], origin) if ghost.sign < 0 else image
        if isinstance(ghost.amount, Static):
            part = exprs.cast(self._amount(ghost.amount, at, reach, origin), dtype, origin)
        else:
            part = exprs.constant(ghost.amount, dtype, origin)
        weight = exprs.constant(ghost.weight(d), dtype, origin)
        part = exprs.apply("multiply", [weight, part], origin)
        if ghost.sign < 0:
            return exprs.apply("subtract", [part, image], origin)
        return exprs.apply("add", [image, part], origin) if ghost.sign else part

    def _amount(self, static: Static, at: Offset, reach: Reach, origin: Origin) -> Ref:
        """A wall's scalar or profile, as the calls so far have left it."""
        clamped = Sides(Clamp(), Clamp())
        rules = tuple(rule if rule == "cyclic" else clamped for rule in self.grid.boundary)
        read = Read(Buffer.on(self.grid, static), None, rules)
        if self._is_replaced(read, reach):
            return self._read(read, at, reach, read.buffer.axes, origin)
        return self.exprs.make(read, (), static.dtype, origin, static.axes).moved(at)
