"""How a stage finds a cell of a buffer, inside its ends or beyond them."""

from __future__ import annotations

from collections.abc import Sequence

from ..analysis.boxes import WHOLE, Bound, Box, Span, spans_of
from ..analysis.plan import KernelPlan
from ..analysis.terms import Buffer, Read
from ..builder.dtypes import DType, kind, rounded
from ..builder.rules import AxisRule, Clamp, Mirror, Rule, Sides
from ..builder.statics import Static
from . import loops as ir
from .arithmetic import conversion
from .names import Globals, Locals
from .printer import c_type

STATE = ir.Name("s")

Position = Sequence[ir.Expr]  # one coordinate for each axis of the machine


def index(axis: int) -> ir.Name:
    return ir.Name(f"i{axis}")


def extent(axis: int) -> ir.Name:
    return ir.Name(f"n{axis}")


def position(offset: Sequence[int]) -> list[ir.Expr]:
    return [ir.plus(index(axis), n) for axis, n in enumerate(offset)]


def bound(where: Bound, axis: int) -> ir.Expr:
    return ir.plus(extent(axis), where.offset) if where.from_end else where.offset


def length(span: Span, axis: int) -> ir.Expr:
    if span.lower.from_end == span.upper.from_end:
        return span.upper.offset - span.lower.offset
    return ir.minus(bound(span.upper, axis), bound(span.lower, axis))


def cells(span: Span, axis: int) -> ir.Expr:
    return ir.braces("Range", bound(span.lower, axis), bound(span.upper, axis))


def contains(span: Span, axis: int, coordinate: ir.Expr) -> ir.Expr:
    return ir.call(ir.Member(cells(span, axis), "contains"), coordinate)


def validity(valid: Box, axes: Sequence[int]) -> list[ir.Expr]:
    """The tests that the present cell lies in `valid`, along these axes."""
    spans = spans_of(valid)
    return [contains(spans[a], a, index(a)) for a in axes if spans.get(a, WHOLE) != WHOLE]


def only_moves(rule: AxisRule) -> bool:
    """Whether each cell outside is a plain copy of one inside."""
    return not isinstance(rule, Sides) or all(
        isinstance(side, Clamp) or (isinstance(side, Mirror) and side.sign > 0)
        for side in rule.rules
    )


class Memory:
    """The buffers of one stage. `accessors` gathers the functions that its boundaries need."""

    def __init__(self, kernel: KernelPlan, names: Globals, locals: Locals) -> None:
        self._kernel, self._names, self._locals = kernel, names, locals
        self._functions: dict[Read, ir.Name] = {}
        self.accessors: list[ir.Statement] = []

    def name(self, buffer: Buffer) -> str:
        return self._names[self._kernel.home(buffer)]

    def cell(self, buffer: Buffer, part: int | None, at: Position) -> ir.Expr:
        """The element at a position that is known to be inside: the buffer's one index map."""
        if not buffer.axes:
            return ir.Member(STATE, self.name(buffer))
        spans = spans_of(buffer.form.box)
        return self.element(
            buffer, part, [ir.minus(at[a], bound(spans[a].lower, a)) for a in spans]
        )

    def element(self, buffer: Buffer, part: int | None, indices: Sequence[ir.Expr]) -> ir.Expr:
        return ir.call(ir.Name(self.name(buffer)), *([] if part is None else [part]), *indices)

    def padded(self, read: Read, at: Position) -> ir.Expr:
        """The element at any position."""
        axes = read.buffer.axes
        if read not in self._functions:
            self._functions[read] = name = self._locals.fresh(f"{read.buffer.name}_at")
            function = ir.Lambda(tuple(map(index, axes)), self._pad(read, {}))
            self.accessors.append(ir.Let("const auto", name, function))
        return ir.call(self._functions[read], *(at[axis] for axis in axes))

    def source_index(self, read: Read, axis: int, coordinate: ir.Expr) -> ir.Expr:
        """The index of the cell that an axis which `only_moves` copies to `coordinate`."""
        rule, span = read.rules[axis], spans_of(read.buffer.form.box)[axis]
        local, size = ir.minus(coordinate, bound(span.lower, axis)), length(span, axis)
        if rule in ("cyclic", "open", Sides(Clamp(), Clamp())):
            return ir.call("om::wrap" if rule == "cyclic" else "om::clamp", local, size)
        assert isinstance(rule, Sides)
        return ir.call("om::fold", local, size, *(self._rule(r, read, {}) for r in rule.rules))

    def _pad(self, read: Read, inside: dict[int, ir.Expr]) -> ir.Expr:
        """Axis 0 is padded first, so the last axis is undone first. `inside` has those done."""
        axes = read.buffer.axes
        if len(inside) == len(axes):
            return self.element(read.buffer, read.part, [inside[axis] for axis in axes])
        axis = axes[-1 - len(inside)]
        rule, inner = read.rules[axis], ir.Name(f"j{axis}")
        if only_moves(rule):
            return self._pad(read, inside | {axis: self.source_index(read, axis, index(axis))})
        assert isinstance(rule, Sides)
        rest = ir.Lambda((inner,), self._pad(read, inside | {axis: inner}))
        sides = [self._rule(side, read, inside) for side in rule.rules]
        return ir.call("om::pad", index(axis), extent(axis), *sides, rest)

    def _rule(self, rule: Rule, read: Read, inside: dict[int, ir.Expr]) -> ir.Expr:
        dtype = read.buffer.form.dtype
        if isinstance(rule, Clamp):
            return ir.braces("om::Clamp")
        if isinstance(rule, Mirror):
            return ir.braces(f"om::Mirror<om::About::{rule.about}, {rule.sign}>")
        if isinstance(rule.amount, Static):
            profile = Buffer.of(rule.amount)
            at = [self._on_profile(read, axis, inside) for axis in range(len(read.rules))]
            found = loaded(self.cell(profile, None, at), rule.amount.dtype)
            amount = conversion(found, rule.amount.dtype, dtype)
        else:
            amount = ir.Constant(rounded(rule.amount, dtype), dtype)
        return ir.braces(f"om::{type(rule).__name__}<{c_type(dtype)}>", amount)

    def _on_profile(self, read: Read, axis: int, inside: dict[int, ir.Expr]) -> ir.Expr:
        if axis in inside and read.rules[axis] != "open":
            return inside[axis]
        function = "om::wrap" if read.rules[axis] == "cyclic" else "om::clamp"
        return ir.call(function, index(axis), extent(axis))


def loaded(element: ir.Expr, dtype: DType) -> ir.Expr:
    """The value of an element, which for a bool is stored as a byte."""
    return ir.Infix("!=", element, 0) if kind(dtype) == 0 else element


def stays_inside(buffer: Buffer, domain: Box, axis: int, reach: tuple[int, int]) -> bool:
    """Whether reads at these offsets from the cells of `domain` need no boundary."""
    span = spans_of(domain)[axis]
    return reach == (0, 0) and (span.overhang == (0, 0) or span == buffer.form.box[axis])
