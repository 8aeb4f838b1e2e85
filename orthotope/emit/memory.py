"""How a stage finds a cell of a buffer, inside its ends or beyond them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ..analysis.boxes import WHOLE, Bound, Box, Span, spans_of
from ..analysis.plan import KernelPlan
from ..analysis.stages import Group
from ..analysis.terms import Buffer, Lane, Listed, Listing, Part, Read, Ref, Scattered, Term
from ..builder.dtypes import DType, kind, rounded
from ..builder.failures import Failure
from ..builder.rules import AxisRule, Clamp, Fixed, Mirror, Rule, Sides
from ..builder.statics import Static
from . import loops as ir
from .arithmetic import conversion
from .names import Globals, Locals
from .printer import c_type

STATE, STRETCH, BATCH = ir.Name("s"), ir.Name("stretch"), ir.Name("batch")
RECORD = ir.Member(STATE, "failure")
HAS_FAILED = ir.Subscript(RECORD, 0)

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


def sizes(buffer: Buffer, extents: Sequence[int] | None = None) -> list[ir.Expr]:
    """The shape of its memory, as in `Buffer.shape`. `extents` may renumber the lengths."""
    (_, _, count, layout), spans = buffer.form, spans_of(buffer.form.box)
    planes: list[ir.Expr] = [count or 0] * buffer.has_planes
    if not buffer.axes:
        return planes
    *outer, row = (length(spans[a], extents[a] if extents else a) for a in buffer.stored_axes)
    if (together := layout.stride * (layout.width or 1)) > 1:
        row = ir.Infix("/", ir.plus(row, together - 1), together)
    row = ir.times(row, layout.row_length(1, count or 1))
    return [*planes, *outer, *[layout.stride] * (layout.stride > 1), row]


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


def _mover(rule: Rule) -> Rule:
    """The rule that takes the same cell, and leaves its value alone."""
    if isinstance(rule, Clamp | Fixed):
        return Clamp()
    return Mirror(rule.about if isinstance(rule, Mirror) else "face")


class Memory:
    """The buffers of one stage. `accessors` gathers the functions that its boundaries need."""

    def __init__(self, kernel: KernelPlan, names: Globals, locals: Locals) -> None:
        self._kernel, self._names, self._locals = kernel, names, locals
        self._functions: dict[tuple[Read, str], ir.Name] = {}
        self._listings: dict[Buffer, ir.Name] = {}
        self.accessors: list[ir.Statement] = []

    def name(self, buffer: Buffer) -> str:
        return self._names[self._kernel.home(buffer)]

    def code(self, failure: Failure) -> int:
        return self._names.codes[failure]

    def fail(self, failure: Failure, *numbers: ir.Expr) -> ir.Statement:
        return ir.Do(ir.call("om::fail", RECORD, self.code(failure), *numbers))

    def cell(self, buffer: Buffer, part: Part, at: Position) -> ir.Expr:
        """The element at a position that is known to be inside."""
        if not buffer.rank:
            return ir.Member(STATE, self.name(buffer))
        spans = spans_of(buffer.form.box)
        return self.element(
            buffer, part, [ir.minus(at[a], bound(spans[a].lower, a)) for a in spans]
        )

    def element(self, buffer: Buffer, part: Part, indices: Sequence[ir.Expr]) -> ir.Expr:
        """For an index along each axis: the layout's map, which `IndexMap` describes."""
        (_, width, stride), component = buffer.form.layout, _component(part)
        if not buffer.axes:
            return ir.call(ir.Name(self.name(buffer)), *component, *indices)
        *outer, last = (indices[buffer.axes.index(axis)] for axis in buffer.stored_axes)
        if stride > 1:
            outer.append(ir.call(f"om::slot<{stride}>", last))
            last = ir.call(f"om::quotient<{stride}>", last)
        if width:
            last = ir.call(f"om::tiled<{width}, {buffer.form.components}>", component.pop(), last)
        return ir.call(ir.Name(self.name(buffer)), *component, *outer, last)

    def row(self, buffer: Buffer, part: Part, outer: Sequence[ir.Expr]) -> ir.Expr:
        """The row at these indices, as a pointer for positions in the grid. It must be plain."""
        axis = buffer.axes[-1]
        assert buffer.row_step(axis) == 1
        first = ir.Prefix("&", self.element(buffer, part, [*outer, 0]))
        start = bound(spans_of(buffer.form.box)[axis].lower, axis)
        return first if start == 0 else ir.call("om::from", first, start)

    def listing(self, group: Group, term: Term) -> ir.Expr:
        """The points of a `Scattered` term."""
        listed = term.args[0].term
        source = group.inputs[listed]
        assert isinstance(listed.op, Listed) and isinstance(source, Read)
        return self.points(source.buffer, listed.op.listing(len(group.reach)), listed.dtype)

    def points(self, buffer: Buffer, listing: Listing, dtype: DType) -> ir.Expr:
        type = f"om::Points<{c_type(dtype)}, {listing.ndim}, {listing.cells}, {listing.buckets}>"
        start: ir.Expr = 0
        if listing.copies > 1:
            copy = ir.call(f"om::copy_number<{listing.copies}>", STATE)
            start = ir.times(copy, listing.words // listing.copies)
        if buffer not in self._listings:
            self._listings[buffer] = name = self._locals.fresh("points")
            found = ir.braces(type, ir.Prefix("&", self.element(buffer, None, [start])))
            self.accessors.append(ir.Let("const auto", name, found))
        return self._listings[buffer]

    def scattered(self, group: Group, ref: Ref, at: Position) -> ir.Expr:
        return ir.call(ir.Member(self.listing(group, ref.term), "at"), listed_cell(ref.term, at))

    def padded(self, read: Read, at: Position) -> ir.Expr:
        """The element at any position."""
        axes = read.buffer.axes
        if (read, "cell") not in self._functions:
            body = self._pad(read, axes, partial(self.element, read.buffer, read.part), {})
            self._define((read, "cell"), "at", ir.Lambda(tuple(map(index, axes)), body))
        return ir.call(self._functions[read, "cell"], *(at[axis] for axis in axes))

    def padded_stretch(self, read: Read, at: Position) -> ir.Expr:
        """STRETCH of the row through any position. No profile may vary along that row."""
        outer = read.buffer.axes[:-1]

        def inside(indices: Sequence[ir.Expr]) -> ir.Expr:
            return ir.call(ir.Member(STRETCH, "of"), self.row(read.buffer, read.part, indices))

        if (read, "row") not in self._functions:
            parameters, body = (*map(index, outer), STRETCH), self._pad(read, outer, inside, {})
            self._define((read, "row"), "row_at", ir.Lambda(parameters, body, "auto"))
        return ir.call(self._functions[read, "row"], *(at[axis] for axis in outer), STRETCH)

    def _define(self, key: tuple[Read, str], label: str, function: ir.Lambda) -> None:
        self._functions[key] = name = self._locals.fresh(f"{key[0].buffer.name}_{label}")
        self.accessors.append(ir.Let("const auto", name, function))

    def source_index(self, read: Read, axis: int, coordinate: ir.Expr) -> ir.Expr:
        """The index of the cell from which the rules of an axis make the one at `coordinate`."""
        rule, span = read.rules[axis], spans_of(read.buffer.form.box)[axis]
        local, size = ir.minus(coordinate, bound(span.lower, axis)), length(span, axis)
        if rule in ("cyclic", "open", Sides(Clamp(), Clamp())):
            return ir.call("om::wrap" if rule == "cyclic" else "om::clamp", local, size)
        assert isinstance(rule, Sides)
        return ir.call("om::fold", local, size, *(self._rule(_mover(r), read) for r in rule.rules))

    def ruled(
        self,
        read: Read,
        value: ir.Expr,
        at: Position,
        sources: dict[int, ir.Expr],
        axes: dict[int, bool],
    ) -> ir.Expr:
        """What the rules of `axes` make of the element at `sources`, for the position `at`.

        Each axis says whether it is longer than the reach.
        """
        for axis in filter(axes.__contains__, read.padding_order):
            if not only_moves(rule := read.rules[axis]):
                assert isinstance(rule, Sides)
                later = _padded_after(read, axis, sources)
                sides = [self._rule(r, read, _on_profile(read, at, later)) for r in rule.rules]
                function = "om::ruled" if axes[axis] else "om::ruled_far"
                value = ir.call(function, value, at[axis], extent(axis), *sides)
        return value

    def row_rules(self, read: Read, at: Position, sources: dict[int, ir.Expr]) -> list[ir.Expr]:
        """The rules at the two ends of the row through `at`: none if it is cyclic."""
        axis = read.buffer.axes[-1]
        if isinstance(rule := read.rules[axis], Sides):
            on_profile = _on_profile(read, at, _padded_after(read, axis, sources))
            return [self._rule(side, read, on_profile) for side in rule.rules]
        return [] if rule == "cyclic" else [ir.braces("om::Clamp")] * 2

    def _pad(
        self,
        read: Read,
        axes: Sequence[int],
        fetch: Callable[[Sequence[ir.Expr]], ir.Expr],
        inside: dict[int, ir.Expr],
    ) -> ir.Expr:
        """The axis that was padded last is undone first. `inside` has those done."""
        if len(inside) == len(axes):
            return fetch([inside[axis] for axis in axes])
        axis = [each for each in read.padding_order if each in axes][-1 - len(inside)]
        rule, inner = read.rules[axis], ir.Name(f"j{axis}")
        if only_moves(rule):
            source = self.source_index(read, axis, index(axis))
            return self._pad(read, axes, fetch, inside | {axis: source})
        assert isinstance(rule, Sides)
        rest = ir.Lambda((inner,), self._pad(read, axes, fetch, inside | {axis: inner}))
        at = _on_profile(read, position((0,) * len(read.rules)), inside)
        sides = [self._rule(side, read, at) for side in rule.rules]
        return ir.call("om::pad", index(axis), extent(axis), *sides, rest)

    def _rule(self, rule: Rule, read: Read, on_profile: Position = ()) -> ir.Expr:
        dtype = read.buffer.form.dtype
        if isinstance(rule, Clamp):
            return ir.braces("om::Clamp")
        if isinstance(rule, Mirror):
            return ir.braces(f"om::Mirror<om::About::{rule.about}, {rule.sign}>")
        if isinstance(rule.amount, Static):
            profile = next(each for each in read.amounts if each.name == rule.amount.name)
            found = loaded(self.cell(profile, None, on_profile), rule.amount.dtype)
            amount = conversion(found, rule.amount.dtype, dtype)
        else:
            amount = ir.Constant(rounded(rule.amount, dtype), dtype)
        return ir.braces(f"om::{type(rule).__name__}<{c_type(dtype)}>", amount)


def listed_cell(term: Term, at: Position) -> ir.Expr:
    """A position as a listing has it. Outside an end that is not cyclic, it matches no point."""
    assert isinstance(term.op, Scattered)
    cyclic = term.op.cyclic
    return ir.braces(
        "", *(ir.call("om::wrap", x, extent(a)) if a in cyclic else x for a, x in enumerate(at))
    )


def _component(part: Part) -> list[ir.Expr]:
    if not isinstance(part, Lane):
        return [] if part is None else [part]
    number = ir.plus(ir.times(BATCH, part.step), part.first)
    may_pass_the_end = (part.batches - 1) * part.step + part.first >= part.width
    return [ir.call("om::clamp", number, part.width) if may_pass_the_end else number]


def _padded_after(read: Read, axis: int, sources: dict[int, ir.Expr]) -> dict[int, ir.Expr]:
    order = read.padding_order
    return {other: sources[other] for other in order[order.index(axis) + 1 :] if other in sources}


def _on_profile(read: Read, at: Position, inside: dict[int, ir.Expr]) -> Position:
    """Where a rule reads its profile. The axes of `inside` have been brought in already."""
    return [
        inside[axis]
        if axis in inside and rule != "open"
        else ir.call("om::wrap" if rule == "cyclic" else "om::clamp", at[axis], extent(axis))
        for axis, rule in enumerate(read.rules)
    ]


def loaded(element: ir.Expr, dtype: DType) -> ir.Expr:
    """The value of an element, which for a bool is stored as a byte."""
    return ir.Infix("!=", element, 0) if kind(dtype) == 0 else element


def stays_inside(buffer: Buffer, domain: Box, axis: int, reach: tuple[int, int]) -> bool:
    """Whether reads at these offsets from the cells of `domain` need no boundary."""
    span = spans_of(domain)[axis]
    return reach == (0, 0) and (span.overhang == (0, 0) or span == buffer.form.box[axis])
