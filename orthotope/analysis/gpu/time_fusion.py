"""Composes several calls into one, so that the states between them never reach memory.

Between two calls lie a whole store and load: invalid cells become zero, and a read past a filled
end chooses, by its position, what the rule makes of a cell nearby.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...builder.ir.boundaries import Clamp, Dirichlet, Fixed, Mirror, Rule, Sides
from ...builder.ir.graph import Apply, Cast, Offset, Origin
from ...builder.ir.statics import Static
from ..boxes import WHOLE, Bound, Reach, here, hull, moved, spans_of
from ..ir.buffers import Buffer, Part
from ..ir.effects import Output, PointDomain
from ..ir.exprs import (
    Expr,
    Gather,
    Pad,
    Read,
    Recurrence,
    Reduction,
    Ref,
    Sampled,
    ScatterRead,
    exprs_under,
)
from ..ir.lowered import LoweredKernel
from ..lowering.renames import with_renames
from ..lowering.simplify import ExprBuilder
from ..semantics.grid import Grid

_WITHIN = ("greater_equal", "less")
FARTHEST = 8  # cells past a filled end at which a step boundary can be read


class Unfusable(Exception):
    """A call needs a whole result of the one before, or reads it too far past an end."""


def fuse(
    calls: Sequence[LoweredKernel], grid: Grid, exprs: ExprBuilder
) -> tuple[LoweredKernel, tuple[int, ...]]:
    """One call that does the work of all, and the least extents for which it is right."""
    fusion = _Fusion(grid, exprs)
    for call in calls:
        fusion.append(call)
    outputs = fusion.state.values()
    lowered = LoweredKernel(
        guards=fusion.guards,
        writes=[output for output in outputs if output.buffer.axes],
        scalars=[output for output in outputs if not output.buffer.axes],
        records=fusion.records,
        hints=fusion.hints,
    )
    return with_renames(lowered), tuple(fusion.least)


class _Fusion:
    def __init__(self, grid: Grid, exprs: ExprBuilder) -> None:
        self.grid, self.exprs, self.zero = grid, exprs, (0,) * grid.ndim
        self.state: dict[tuple[Buffer, Part], Output] = {}
        self.hints: dict[Expr, bool] = {}
        self.guards: list[tuple[PointDomain | None, Output]] = []
        self.records: list[tuple[PointDomain, Output]] = []
        self.tables_read: set[Buffer] = set()
        self.least = [1] * grid.ndim

    def append(self, call: LoweredKernel) -> None:
        outputs = call.writes + call.scalars
        results = [output.value for output in outputs]
        results += [
            ref for entries, output in call.records for ref in (*output.needs, *entries.cell)
        ]
        results += [ref for _, output in call.guards for ref in output.needs]
        order, zero = exprs_under(results), here(self.grid.ndim)
        reaches, copies = _reaches(results, order), dict[Expr, Ref]()

        def operand(ref: Ref, reach: Reach) -> Ref:
            op = ref.expr.op
            if isinstance(op, Read) and (op.buffer, op.part) in self.state:
                return self._read(op, ref.offset, moved(reach, ref.offset), op.buffer.axes)
            return copies[ref.expr].moved(ref.offset)

        for expr in order:
            reach = zero if isinstance(expr.op, Sampled) else reaches[expr]
            copies[expr] = self._copy(expr, [operand(arg, reach) for arg in expr.args])
            if expr in call.hints:
                self.hints[copies[expr].expr] = call.hints[expr]
        for row, output in call.guards:
            value, *at = (operand(ref, zero) for ref in output.needs)
            self.guards.append((row, replace(output, value=value, at=tuple(at))))
        for entries, output in call.records:
            assert output.mask
            entries = entries._replace(cell=tuple(operand(ref, zero) for ref in entries.cell))
            value, mask, *at = (operand(ref, zero) for ref in output.needs)
            self.records.append((entries, replace(output, value=value, mask=mask, at=tuple(at))))
        # One thread must make all the writes to an entry of a table, and no one may read them.
        places = {(output.buffer, entries) for entries, output in self.records}
        tables = {table for table, _ in places}
        if call.updates or len(places) > len(tables) or tables & self.tables_read:
            raise Unfusable
        written = {(replace(o.buffer, role="state"), o.part): o for o in outputs}
        for buffer, part in written:
            if self._has(buffer) and (buffer, part) not in self.state:
                raise Unfusable
        self.state |= {
            key: replace(output, value=operand(output.value, zero), updates=())
            for key, output in written.items()
        }

    def _copy(self, expr: Expr, args: list[Ref]) -> Ref:
        match expr.op:
            case Apply(name):
                return self.exprs.apply(name, args, expr.origin)
            case Cast():
                return self.exprs.cast(args[0], expr.dtype, expr.origin)
            case Reduction() | Pad() | Recurrence():
                raise Unfusable
            case Read() as read if any((amount, None) in self.state for amount in read.amounts):
                raise Unfusable
            case Read(buffer, part) if (buffer, part) not in self.state and self._has(buffer):
                raise Unfusable  # one call has lanes where the other has single components
            case Gather(table):
                self.tables_read.add(table)
        if not args:
            return Ref(expr, self.zero)
        axes = sorted(expr.axes) if isinstance(expr.op, ScatterRead) else []
        return self.exprs.make(expr.op, args, expr.dtype, expr.origin, axes)

    def _has(self, buffer: Buffer) -> bool:
        return any(buffer == written for written, _ in self.state)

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
        output = self.state[read.buffer, read.part]
        if not axes:
            return self._stored(output).moved(offset)
        *others, axis = axes
        value, sides = self._read(read, offset, reach, others), read.rules[axis]
        if not isinstance(sides, Sides):
            return value
        before, after = max(-reach[axis][0], 0), max(reach[axis][1], 0)
        if max(before, after) > FARTHEST:
            raise Unfusable
        self.least[axis] = max(self.least[axis], 1 + before, 1 + after)
        origin = Origin(output.origin.at)
        for rule, depth, inwards in [(sides.lower, before, 1), (sides.upper, after, -1)]:
            layers = [value]
            for d in range(1, depth + 1):
                source = list(offset)
                source[axis] += inwards * _distance_to_image(rule, d)
                image = self._read(read, tuple(source), reach, others)
                layers.append(self._ghost(rule, d, image, offset, origin))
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

    def _ghost(self, rule: Rule, d: int, image: Ref, at: Offset, origin: Origin) -> Ref:
        """What a rule puts in the cell that lies d places outside."""
        exprs, dtype = self.exprs, image.expr.dtype
        if isinstance(rule, Clamp | Mirror):
            flips = isinstance(rule, Mirror) and rule.sign < 0
            return exprs.apply("negative", [image], origin) if flips else image
        if isinstance(rule.amount, Static):
            amount = exprs.cast(self._profile(rule.amount, origin).moved(at), dtype, origin)
        else:
            amount = exprs.constant(rule.amount, dtype, origin)
        if isinstance(rule, Fixed):
            return amount
        factor = exprs.constant(2 if isinstance(rule, Dirichlet) else 2 * d - 1, dtype, origin)
        scaled = exprs.apply("multiply", [factor, amount], origin)
        if isinstance(rule, Dirichlet):
            return exprs.apply("subtract", [scaled, image], origin)
        return exprs.apply("add", [image, scaled], origin)

    def _profile(self, static: Static, origin: Origin) -> Ref:
        clamped = Sides(Clamp(), Clamp())
        rules = tuple(rule if rule == "cyclic" else clamped for rule in self.grid.boundary)
        read = Read(Buffer.on(self.grid, static), None, rules)
        return self.exprs.make(read, (), static.dtype, origin, static.axes)


def _distance_to_image(rule: Rule, d: int) -> int:
    if isinstance(rule, Fixed | Clamp):
        return d
    return 2 * d - (not isinstance(rule, Mirror) or rule.about == "face")


def _reaches(results: Sequence[Ref], order: Sequence[Expr]) -> dict[Expr, Reach]:
    """The offsets from a stored cell at which each expression is needed."""
    reaches: dict[Expr, Reach] = {}

    def need(ref: Ref, reach: Reach) -> None:
        reach = moved(reach, ref.offset)
        reaches[ref.expr] = hull([reach, reaches.get(ref.expr, reach)])

    for ref in results:
        need(ref, here(len(ref.offset)))
    for expr in reversed(order):
        for arg in expr.args:
            need(arg, here(len(arg.offset)) if isinstance(expr.op, Sampled) else reaches[expr])
    return reaches
