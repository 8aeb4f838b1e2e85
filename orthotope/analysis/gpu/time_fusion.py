"""Composes several calls into one, so that the states between them never reach memory.

Between two calls there is a whole store and a load: invalid cells become zero, and a read past a
filled end chooses, by its position, what the rule makes of a cell nearby.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...builder.ir.boundaries import Clamp, Ghost, Sides, ghost_of
from ...builder.ir.graph import Offset, Origin
from ...builder.ir.statics import Static
from ..boxes import WHOLE, Bound, Reach, here, hull, moved, spans_of
from ..ir.bounds import expr_reaches
from ..ir.buffers import Buffer, Part
from ..ir.effects import Effect, Output, PointDomain, Turn
from ..ir.exprs import (
    Expr,
    Gather,
    Pad,
    Read,
    Recurrence,
    Reduction,
    Ref,
    Sampled,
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

    def append(self, call: LoweredKernel) -> None:
        reaches = expr_reaches(ref for effect in call.effects for ref in effect.roots)
        copies, zero = dict[Expr, Ref](), here(self.grid.ndim)

        def operand(ref: Ref, reach: Reach = zero) -> Ref:
            op = ref.expr.op
            if isinstance(op, Read) and (op.buffer, op.part) in self.state:
                return self._read(op, ref.offset, moved(reach, ref.offset), op.buffer.axes)
            return copies[ref.expr].moved(ref.offset)

        for expr in reversed(reaches):
            reach = zero if isinstance(expr.op, Sampled) else hull(reaches[expr])
            copies[expr] = self._copy(expr, [operand(arg, reach) for arg in expr.args])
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
            case Reduction() | Pad() | Recurrence():
                raise Unfusable("a value that is needed on the whole grid", expr.origin.at)
            case Read() as read if any((amount, None) in self.state for amount in read.amounts):
                raise Unfusable("a wall whose value changes", expr.origin.at)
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

    def _read(self, read: Read, offset: Offset, reach: Reach, axes: Sequence[int]) -> Ref:
        """A stored value at `offset`, padded along `axes`. The last of them is undone first."""
        output = self.state[read.buffer, read.part].output
        if not axes:
            return self._stored(output).moved(offset)
        *others, axis = axes
        value, sides = self._read(read, offset, reach, others), read.rules[axis]
        if not isinstance(sides, Sides):
            return value
        before, after = max(-reach[axis][0], 0), max(reach[axis][1], 0)
        if max(before, after) > FARTHEST:
            raise Unfusable("a read far past a wall", output.origin.at)
        self.least[axis] = max(self.least[axis], 1 + before, 1 + after)
        origin = Origin(output.origin.at)
        for rule, depth, inwards in [(sides.lower, before, 1), (sides.upper, after, -1)]:
            ghost, layers = ghost_of(rule), [value]
            for d in range(1, depth + 1):
                source = list(offset)
                source[axis] += inwards * (d + ghost.image(d))
                image = self._read(read, tuple(source), reach, others)
                layers.append(self._ghost(ghost, d, image, offset, origin))
            value = layers.pop()
            for d, layer in reversed(list(enumerate(layers))):
                bound = Bound(-inwards * d, from_end=inwards < 0)
                test = self.exprs.lies(axis, _WITHIN[inwards < 0], bound, origin)
                value = self._choose(test.moved(offset), layer, value)
        return value

    def _choose(self, test: Ref, inner: Ref, outer: Ref) -> Ref:
        chosen = self.exprs.apply("where", [test, inner, outer], Origin(test.expr.origin.at))
        self.hints.setdefault(chosen.expr, False)  # most cells take it for nothing
        return chosen

    def _ghost(self, ghost: Ghost, d: int, image: Ref, at: Offset, origin: Origin) -> Ref:
        """What a rule puts in the cell that lies d places outside."""
        exprs, dtype = self.exprs, image.expr.dtype
        if ghost.amount is None:
            return exprs.apply("negative", [image], origin) if ghost.sign < 0 else image
        if isinstance(ghost.amount, Static):
            part = exprs.cast(self._profile(ghost.amount, origin).moved(at), dtype, origin)
        else:
            part = exprs.constant(ghost.amount, dtype, origin)
        part = exprs.apply(
            "multiply", [exprs.constant(ghost.weight(d), dtype, origin), part], origin
        )
        if ghost.sign < 0:
            return exprs.apply("subtract", [part, image], origin)
        return exprs.apply("add", [image, part], origin) if ghost.sign else part

    def _profile(self, static: Static, origin: Origin) -> Ref:
        clamped = Sides(Clamp(), Clamp())
        rules = tuple(rule if rule == "cyclic" else clamped for rule in self.grid.boundary)
        read = Read(Buffer.on(self.grid, static), None, rules)
        return self.exprs.make(read, (), static.dtype, origin, static.axes)
