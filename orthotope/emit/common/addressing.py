"""How a stage finds a cell of a buffer, inside its ends or beyond them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ...analysis.boxes import WHOLE, Bound, Box, Span, spans_of
from ...analysis.ir.buffers import Batched, Buffer, Part
from ...analysis.ir.exprs import Expr, HashTable, Read, Ref, ScatterIndex, ScatterRead
from ...analysis.ir.plan import KernelPlan
from ...analysis.ir.stages import Nest
from ...builder.ir.boundaries import Clamp, Rule, Sides, ghost_of, only_moves
from ...builder.ir.dtypes import DType, is_bool, rounded
from ...builder.ir.failures import Failure
from ...builder.ir.graph import Lattice
from ...builder.ir.statics import Static
from ..syntax import cxx
from ..syntax.names import Globals, Locals
from ..syntax.printer import c_type
from .arithmetic import conversion

STATE, STRETCH, BATCH = cxx.Name("s"), cxx.Name("stretch"), cxx.Name("batch")
RECORD = cxx.Member(STATE, "failure")
HAS_FAILED = cxx.Subscript(RECORD, 0)

Position = Sequence[cxx.Expr]  # one coordinate for each axis of the machine


def index(axis: int) -> cxx.Name:
    return cxx.Name(f"i{axis}")


def extent(axis: int) -> cxx.Name:
    return cxx.Name(f"n{axis}")


def position(offset: Sequence[int]) -> list[cxx.Expr]:
    return [cxx.plus(index(axis), n) for axis, n in enumerate(offset)]


def bound(where: Bound, axis: int) -> cxx.Expr:
    return cxx.plus(extent(axis), where.offset) if where.from_end else where.offset


def length(span: Span, axis: int) -> cxx.Expr:
    if span.lower.from_end == span.upper.from_end:
        return span.upper.offset - span.lower.offset
    return cxx.minus(bound(span.upper, axis), bound(span.lower, axis))


def sizes(buffer: Buffer, extents: Sequence[int] | None = None) -> list[cxx.Expr]:
    """The shape of its memory, as in `Buffer.shape`. `extents` may renumber the lengths."""
    (_, _, count, layout, _), spans = buffer.type, spans_of(buffer.type.box)
    planes: list[cxx.Expr] = [count or 0] * buffer.has_planes
    if not buffer.axes:
        return planes
    *outer, row = (length(spans[a], extents[a] if extents else a) for a in buffer.stored_axes)
    if (together := layout.stride * (layout.width or 1)) > 1:
        row = cxx.Infix("/", cxx.plus(row, together - 1), together)
    row = cxx.times(row, layout.row_length(1, count or 1))
    return [*planes, *outer, *[layout.stride] * (layout.stride > 1), row]


def cells(span: Span, axis: int) -> cxx.Expr:
    return cxx.braces("Range", bound(span.lower, axis), bound(span.upper, axis))


def contains(span: Span, axis: int, coordinate: cxx.Expr) -> cxx.Expr:
    return cxx.call(cxx.Member(cells(span, axis), "contains"), coordinate)


def validity(valid: Box, axes: Sequence[int]) -> list[cxx.Expr]:
    """The tests that the present cell lies in `valid`, along these axes."""
    spans = spans_of(valid)
    return [contains(spans[a], a, index(a)) for a in axes if spans.get(a, WHOLE) != WHOLE]


def _image(rule: Rule, sign: int = 1) -> cxx.Expr:
    """The rule that takes the same cell, and adds nothing to it."""
    about = ghost_of(rule).about
    return cxx.braces("om::Clamp" if about == "edge" else f"om::Mirror<om::About::{about}, {sign}>")


class Memory:
    """The buffers of one stage. `accessors` gathers the functions that its boundaries need."""

    def __init__(self, kernel: KernelPlan, names: Globals, locals: Locals) -> None:
        self._kernel, self._names, self._locals = kernel, names, locals
        self._functions: dict[tuple[Read, str], cxx.Name] = {}
        self._listings: dict[Buffer, cxx.Name] = {}
        self.accessors: list[cxx.Statement] = []

    def name(self, buffer: Buffer) -> str:
        return self._names[self._kernel.home(buffer)]

    def code(self, failure: Failure) -> int:
        return self._names.codes[failure]

    def fail(self, failure: Failure, *numbers: cxx.Expr) -> cxx.Statement:
        return cxx.Do(cxx.call("om::fail", RECORD, self.code(failure), *numbers))

    def cell(self, buffer: Buffer, part: Part, at: Position) -> cxx.Expr:
        """The element at a position that is known to be inside."""
        if not buffer.rank:
            return cxx.Member(STATE, self.name(buffer))
        spans = spans_of(buffer.type.box)
        return self.element(
            buffer, part, [cxx.minus(at[a], bound(spans[a].lower, a)) for a in spans]
        )

    def element(self, buffer: Buffer, part: Part, indices: Sequence[cxx.Expr]) -> cxx.Expr:
        """For an index along each axis: the layout's map, which `IndexMap` describes."""
        (_, width, stride), component = buffer.type.layout, _component(part)
        if not buffer.axes:
            return cxx.call(cxx.Name(self.name(buffer)), *component, *indices)
        *outer, last = (indices[buffer.axes.index(axis)] for axis in buffer.stored_axes)
        if stride > 1:
            outer.append(cxx.call(f"om::slot<{stride}>", last))
            last = cxx.call(f"om::quotient<{stride}>", last)
        if width:
            last = cxx.call(f"om::tiled<{width}, {buffer.type.components}>", component.pop(), last)
        return cxx.call(cxx.Name(self.name(buffer)), *component, *outer, last)

    def row(self, buffer: Buffer, part: Part, outer: Sequence[cxx.Expr]) -> cxx.Expr:
        """The row at these indices, as a pointer for positions in the grid. It must be plain."""
        axis = buffer.axes[-1]
        assert buffer.row_step(axis) == 1
        first = cxx.Prefix("&", self.element(buffer, part, [*outer, 0]))
        start = bound(spans_of(buffer.type.box)[axis].lower, axis)
        return first if start == 0 else cxx.call("om::from", first, start)

    def listing(self, nest: Nest, expr: Expr) -> cxx.Expr:
        """The points of a `ScatterRead` expression."""
        listed = expr.args[0].expr
        source = nest.inputs[listed]
        assert isinstance(listed.op, ScatterIndex) and isinstance(source, Read)
        return self.points(source.buffer, listed.op.hash_table(len(nest.reach)), listed.dtype)

    def points(self, buffer: Buffer, listing: HashTable, dtype: DType) -> cxx.Expr:
        type = f"om::Points<{c_type(dtype)}, {listing.ndim}, {listing.buckets}>"
        start: cxx.Expr = 0
        if listing.copies > 1:
            copy = cxx.call(f"om::copy_number<{listing.copies}>", STATE)
            start = cxx.times(copy, listing.words // listing.copies)
        if buffer not in self._listings:
            self._listings[buffer] = name = self._locals.fresh("points")
            extents = cxx.braces("", *map(extent, range(listing.ndim)))
            found = cxx.braces(type, cxx.Prefix("&", self.element(buffer, None, [start])), extents)
            self.accessors.append(cxx.Let("const auto", name, found))
        return self._listings[buffer]

    def scattered(self, nest: Nest, ref: Ref, at: Position) -> cxx.Expr:
        return cxx.call(cxx.Member(self.listing(nest, ref.expr), "at"), listed_cell(ref.expr, at))

    def padded(self, read: Read, at: Position) -> cxx.Expr:
        """The element at any position."""
        axes = read.buffer.axes
        if (read, "cell") not in self._functions:
            body = self._pad(read, axes, partial(self.element, read.buffer, read.part), {})
            self._define((read, "cell"), "at", cxx.Lambda(tuple(map(index, axes)), body))
        return cxx.call(self._functions[read, "cell"], *(at[axis] for axis in axes))

    def padded_stretch(self, read: Read, at: Position) -> cxx.Expr:
        """STRETCH of the row through any position. No profile may vary along that row."""
        outer = read.buffer.axes[:-1]

        def inside(indices: Sequence[cxx.Expr]) -> cxx.Expr:
            return cxx.call(cxx.Member(STRETCH, "of"), self.row(read.buffer, read.part, indices))

        if (read, "row") not in self._functions:
            parameters, body = (*map(index, outer), STRETCH), self._pad(read, outer, inside, {})
            self._define((read, "row"), "row_at", cxx.Lambda(parameters, body, "auto"))
        return cxx.call(self._functions[read, "row"], *(at[axis] for axis in outer), STRETCH)

    def _define(self, key: tuple[Read, str], label: str, function: cxx.Lambda) -> None:
        self._functions[key] = name = self._locals.fresh(f"{key[0].buffer.name}_{label}")
        self.accessors.append(cxx.Let("const auto", name, function))

    def source_index(
        self, read: Read, axis: int, coordinate: cxx.Expr, once: bool = False
    ) -> cxx.Expr:
        """The index of the cell from which the rules of an axis make the one at `coordinate`.

        If one reflection or wrap is enough for all cells that matter, `once` saves the branches.
        """
        rule, span = read.rules[axis], spans_of(read.buffer.type.box)[axis]
        local, size = cxx.minus(coordinate, bound(span.lower, axis)), length(span, axis)
        if rule in ("cyclic", "open", Sides(Clamp(), Clamp())):
            return cxx.call(
                "om::wrap" + "_once" * once if rule == "cyclic" else "om::clamp", local, size
            )
        assert isinstance(rule, Sides)
        return cxx.call("om::fold" + "_once" * once, local, size, *map(_image, rule.rules))

    def ruled(
        self,
        read: Read,
        value: cxx.Expr,
        at: Position,
        sources: dict[int, cxx.Expr],
        axes: dict[int, bool],
    ) -> cxx.Expr:
        """What the rules of `axes` make of the element at `sources`, for the position `at`.

        Each axis says whether it is longer than the reach.
        """
        for axis in filter(axes.__contains__, read.padding_order):
            if not only_moves(rule := read.rules[axis]):
                assert isinstance(rule, Sides)
                later = _padded_after(read, axis, sources)
                sides = [self._rule(r, read, _on_profile(read, at, later)) for r in rule.rules]
                function = "om::ruled" if axes[axis] else "om::ruled_far"
                value = cxx.call(function, value, at[axis], extent(axis), *sides)
        return value

    def row_rules(self, read: Read, at: Position, sources: dict[int, cxx.Expr]) -> list[cxx.Expr]:
        """The rules at the two ends of the row through `at`: none if it is cyclic."""
        axis = read.buffer.axes[-1]
        if isinstance(rule := read.rules[axis], Sides):
            on_profile = _on_profile(read, at, _padded_after(read, axis, sources))
            return [self._rule(side, read, on_profile) for side in rule.rules]
        return [] if rule == "cyclic" else [cxx.braces("om::Clamp")] * 2

    def _pad(
        self,
        read: Read,
        axes: Sequence[int],
        fetch: Callable[[Sequence[cxx.Expr]], cxx.Expr],
        inside: dict[int, cxx.Expr],
    ) -> cxx.Expr:
        """The axis that was padded last is undone first. `inside` has those done."""
        if len(inside) == len(axes):
            return fetch([inside[axis] for axis in axes])
        axis = [each for each in read.padding_order if each in axes][-1 - len(inside)]
        rule, inner = read.rules[axis], cxx.Name(f"j{axis}")
        if only_moves(rule):
            source = self.source_index(read, axis, index(axis))
            return self._pad(read, axes, fetch, inside | {axis: source})
        assert isinstance(rule, Sides)
        rest = cxx.Lambda((inner,), self._pad(read, axes, fetch, inside | {axis: inner}))
        at = _on_profile(read, position((0,) * len(read.rules)), inside)
        sides = [self._rule(side, read, at) for side in rule.rules]
        return cxx.call("om::pad", index(axis), extent(axis), *sides, rest)

    def _rule(self, rule: Rule, read: Read, on_profile: Position = ()) -> cxx.Expr:
        dtype, ghost = read.buffer.type.dtype, ghost_of(rule)
        if ghost.amount is None:
            return _image(rule, ghost.sign)
        if isinstance(ghost.amount, Static):
            profile = next(each for each in read.amounts if each.name == ghost.amount.name)
            found = loaded(self.cell(profile, None, on_profile), ghost.amount.dtype)
            amount = conversion(found, ghost.amount.dtype, dtype)
        else:
            amount = cxx.Constant(rounded(ghost.amount, dtype), dtype)
        return cxx.braces(f"om::{type(rule).__name__}<{c_type(dtype)}>", amount)


def on_lattice(
    lattice: Lattice[cxx.Expr], at: Position, axes: Sequence[int]
) -> tuple[list[cxx.Expr], cxx.Expr]:
    """The tests that a cell lies on it along these axes, and the entry that they give it."""
    tests, entry = [], lattice.start
    for axis in axes:
        comb = cxx.braces("om::Comb", *lattice.combs[axis])
        tests.append(cxx.call(cxx.Member(comb, "contains"), at[axis]))
        entry = cxx.plus(entry, cxx.call(cxx.Member(comb, "entry"), at[axis]))
    return [*tests], entry


def listed_cell(expr: Expr, at: Position) -> cxx.Expr:
    """A position as a scatter index has it. Past an end that is not cyclic, it matches none."""
    assert isinstance(expr.op, ScatterRead)
    cyclic = expr.op.cyclic
    return cxx.braces(
        "", *(cxx.call("om::wrap", x, extent(a)) if a in cyclic else x for a, x in enumerate(at))
    )


def _component(part: Part) -> list[cxx.Expr]:
    if not isinstance(part, Batched):
        return [] if part is None else [part]
    number = cxx.plus(cxx.times(BATCH, part.step), part.first)
    may_pass_the_end = (part.batches - 1) * part.step + part.first >= part.width
    return [cxx.call("om::clamp", number, part.width) if may_pass_the_end else number]


def _padded_after(read: Read, axis: int, sources: dict[int, cxx.Expr]) -> dict[int, cxx.Expr]:
    order = read.padding_order
    return {other: sources[other] for other in order[order.index(axis) + 1 :] if other in sources}


def _on_profile(read: Read, at: Position, inside: dict[int, cxx.Expr]) -> Position:
    """Where a rule reads its profile. The axes of `inside` have been brought in already."""
    return [
        inside[axis]
        if axis in inside and rule != "open"
        else cxx.call("om::wrap" if rule == "cyclic" else "om::clamp", at[axis], extent(axis))
        for axis, rule in enumerate(read.rules)
    ]


def loaded(element: cxx.Expr, dtype: DType) -> cxx.Expr:
    """The value of an element, which for a bool is stored as a byte."""
    return cxx.Infix("!=", element, 0) if is_bool(dtype) else element


def stays_inside(buffer: Buffer, domain: Box, axis: int, reach: tuple[int, int]) -> bool:
    """Whether reads at these offsets from the cells of `domain` need no boundary."""
    span = spans_of(domain)[axis]
    return reach == (0, 0) and (span.overhang == (0, 0) or span == buffer.type.box[axis])
