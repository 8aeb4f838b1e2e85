"""Rewrites a kernel as terms: components unrolled, boundaries attached, stores merged."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import reduce

from ..builder import graph as ops
from ..builder.dtypes import BOOL, INT64
from ..builder.graph import Graph, Node, Origin, Store
from ..builder.rules import Boundary
from ..builder.statics import Static
from .boxes import WHOLE, Bound, Box, Span, shape_of, whole
from .checks import reached_axes
from .grid import Grid, Stride
from .regions import losses, needs
from .simplify import Terms
from .terms import (
    Buffer,
    Coordinate,
    Extent,
    Held,
    Output,
    Padded,
    Read,
    Ref,
    Term,
    Total,
    terms_under,
)


@dataclass
class Flat:
    """All that a kernel does, in the order in which it takes effect."""

    writes: list[Output] = field(default_factory=list)  # the next states of whole arrays
    renames: dict[Buffer, Buffer] = field(default_factory=dict)  # arrays that take another's data
    # Then small regions are written in place: in rounds, where a static has several.
    strips: list[list[tuple[Box, Output]]] = field(default_factory=list)
    scalars: list[Output] = field(default_factory=list)
    hints: dict[Term, bool] = field(default_factory=dict)


def flatten(graph: Graph, grid: Grid, terms: Terms) -> Flat:
    return with_renames(_Flattener(graph, grid, terms, strips=True).flat)


def flatten_whole(graph: Graph, grid: Grid, terms: Terms) -> Flat:
    """With no strip or rename: each static that changes gets a value in every cell."""
    return _Flattener(graph, grid, terms, strips=False).flat


class _Flattener:
    def __init__(self, graph: Graph, grid: Grid, terms: Terms, strips: bool) -> None:
        self.grid, self.terms, self.strips, self.flat = grid, terms, strips, Flat()
        self.lost = losses(graph, grid.axes("open"))
        self.reached: dict[Static | Node, set[int]] = defaultdict(set)
        if filled := grid.axes("filled"):
            for node, reach in needs(graph, filled, frozenset()).items():
                key = node.op.static if isinstance(node.op, ops.Load) else node
                self.reached[key] |= reached_axes(reach)
        self.refs: dict[tuple[Node, int | None], Ref] = {}
        # `x = om.buffered(...)` names the hint, but it is the operand that is kept.
        hints = (node for node in graph.nodes if isinstance(node.op, ops.Hint) and node.origin.name)
        self.origins = {hint.args[0]: hint.origin for hint in hints}
        for node in graph.nodes:
            for part in node.parts:
                self.refs[node, part] = self._translate(node, part)
        stores = defaultdict(list)
        for store in graph.stores:
            stores[store.static].append(store)
        self.written = {Buffer.of(static) for static in stores if static.axes}
        for static, its_stores in stores.items():
            self._add_stores(static, its_stores)

    def _translate(self, node: Node, part: int | None) -> Ref:
        terms, origin, grid = self.terms, self.origins.get(node, node.origin), self.grid
        chosen = node.op.number if isinstance(node.op, ops.Component) else part
        args = [self.refs[arg, chosen if arg.width else None] for arg in node.args]
        match node.op:
            case ops.Const(value):
                return terms.constant(value, node.dtype, origin)
            case ops.Load(static):
                return self._load(static, part, origin)
            case ops.Index(axis):
                position = self._coordinate(axis, origin)
                return self._with(position, "subtract", grid.margins[axis][0])
            case ops.Size(axis):
                return self._bound(Bound(-sum(grid.margins[axis]), from_end=True), axis, origin)
            case ops.Apply(name):
                return terms.apply(name, args, origin)
            case ops.Cast():
                return terms.cast(args[0], node.dtype, origin)
            case ops.Shift() as shift:
                return args[0].moved(tuple(-n for n in shift.offset(grid.ndim)))
            case ops.Component():
                return args[0]
            case ops.Hint(keep):
                self.flat.hints[args[0].term] = keep
                return args[0]
            case ops.Reduce(combine, _, interior) as op:
                counted = tuple(
                    grid.interior(axis) if span and interior else span
                    for axis, span in enumerate(self._valid(node.args[0], op.along(grid.ndim)))
                )
                return terms.make(Total(combine, counted), args, node.dtype, origin)
            case ops.Fill():
                return self._fill(node, part, args[0])

    def _load(self, static: Static, part: int | None, origin: Origin) -> Ref:
        rules = self._used(self.grid.rules_of(static, part), self.reached[static])
        read = Read(Buffer.of(static), part, rules)
        return self.terms.make(read, (), static.dtype, origin, static.axes)

    def _fill(self, node: Node, part: int | None, value: Ref) -> Ref:
        if not self.reached[node]:
            return value
        rules = self._used(self.grid.rules_at(node, part), self.reached[node])
        op, axes = value.term.op, sorted(node.axes)
        if isinstance(op, Read) and not any(value.offset) and value.term.axes == node.axes:
            return self.terms.make(replace(op, rules=rules), (), node.dtype, node.origin, axes)
        return self.terms.make(Padded(rules), [value], node.dtype, node.origin, axes)

    def _used(self, rules: Boundary, reached: set[int]) -> Boundary:
        """Without the rules that nothing reaches, which need not even fit."""
        return tuple(
            rule if rule == "cyclic" or axis in reached else "open"
            for axis, rule in enumerate(rules)
        )

    def _valid(self, node: Node, axes: frozenset[int] | tuple[int, ...]) -> Box:
        return tuple(
            Span.inset(*(loss or (0, 0))) if axis in axes else None
            for axis, loss in enumerate(self.lost[node])
        )

    def _add_stores(self, static: Static, stores: list[Store]) -> None:
        large = [n for n, store in enumerate(stores) if not self._is_strip(store)]
        count = large[-1] + 1 if large else 0
        if count:
            outputs = [self._merged(static, part, stores[:count]) for part in static.parts]
            (self.flat.writes if static.axes else self.flat.scalars).extend(outputs)
        for round_, store in enumerate(stores[count:]):
            if round_ == len(self.flat.strips):
                self.flat.strips.append([])
            self.flat.strips[round_] += [self._strip(store, part) for part in static.parts]

    def _region_box(self, store: Store) -> Box:
        strides = self.grid.strides(store)
        return tuple(strides[a].span if a in strides else None for a in range(self.grid.ndim))

    def _is_strip(self, store: Store) -> bool:
        """Whether writing the region on its own is cheaper than a pass over the whole array."""
        if store.region is None or not self.strips:
            return False
        cells = math.prod(shape_of(self._region_box(store), self.grid.extents))
        return 2 * cells <= math.prod(self.grid.shape[axis] for axis in store.static.axes)

    def _merged(self, static: Static, part: int | None, stores: list[Store]) -> Output:
        origin = Origin(stores[-1].at)
        value, valid = self._load(static, part, origin), whole(static.axes, self.grid.ndim)
        for store in stores:
            node, source = store.value(part)
            if store.region is None:
                value, valid = self.refs[node, source], self._valid(node, static.axes)
            else:
                mask = self._mask(store, bounds=True) or self.terms.constant(True, BOOL, origin)
                value = self.terms.apply("where", [mask, self.refs[node, source], value], origin)
        buffer = Buffer.of(static, "next" if static.axes else "state")
        return Output(buffer, part, value, valid, origin)

    def _strip(self, store: Store, part: int | None) -> tuple[Box, Output]:
        box, origin, value = self._region_box(store), Origin(store.at), self.refs[store.value(part)]
        reads = [t.op for t in terms_under([value]) if isinstance(t.op, Read)]
        if any(not self.written.isdisjoint([read.buffer, *read.amounts]) for read in reads):
            value = self.terms.make(Held(box), [value], value.term.dtype, origin, store.static.axes)
        valid, mask = whole(store.static.axes, self.grid.ndim), self._mask(store, bounds=False)
        return box, Output(Buffer.of(store.static), part, value, valid, origin, mask=mask)

    def _mask(self, store: Store, bounds: bool) -> Ref | None:
        origin = Origin(store.at, "region")
        tests = [
            test
            for axis, stride in self.grid.strides(store).items()
            for test in self._tests(axis, stride, bounds, origin)
        ]
        if not tests:
            return None
        return reduce(lambda a, b: self.terms.apply("bitwise_and", [a, b], origin), tests)

    def _tests(self, axis: int, stride: Stride, bounds: bool, origin: Origin) -> list[Ref]:
        position = self._coordinate(axis, origin)

        def against(name: str, bound: Bound) -> Ref:
            return self.terms.apply(name, [position, self._bound(bound, axis, origin)], origin)

        ends = zip(("greater_equal", "less"), stride.span, WHOLE, strict=True)
        tests = [against(name, bound) for name, bound, end in ends if bounds and bound != end]
        if (step := stride.step) > 1:
            distance = against("subtract", stride.anchor)
            phase = (
                self._with(distance, "remainder", step)
                if step & (step - 1)
                else self._with(distance, "bitwise_and", step - 1)
            )
            tests.append(self._with(phase, "equal", 0))
        return tests

    def _coordinate(self, axis: int, origin: Origin) -> Ref:
        wraps = axis in self.grid.axes("cyclic")
        return self.terms.make(Coordinate(axis, wraps), (), INT64, origin, [axis])

    def _bound(self, bound: Bound, axis: int, origin: Origin) -> Ref:
        if not bound.from_end:
            return self.terms.constant(bound.offset, INT64, origin)
        extent = self.terms.make(Extent(axis), (), INT64, origin)
        return self._with(extent, "subtract", -bound.offset)

    def _with(self, left: Ref, name: str, right: int) -> Ref:
        origin = Origin(left.term.origin.at)
        return self.terms.apply(name, [left, self.terms.constant(right, INT64, origin)], origin)


def with_renames(flat: Flat) -> Flat:
    """A bare load needs no copy where its own array is being replaced, and can give it up."""
    by_array = defaultdict(list)
    for output in flat.writes:
        by_array[replace(output.buffer, role="state")].append(output)
    found = {array: set(map(_bare_source, outputs)) for array, outputs in by_array.items()}
    sources = {array: each.pop() if len(each) == 1 else None for array, each in found.items()}
    replaced = {array for array, source in sources.items() if source != array}
    renames: dict[Buffer, Buffer] = {}
    for array, source in sources.items():
        if source in replaced and source not in renames.values():
            renames[array] = source
    computed = replaced.difference(renames)
    writes = [output for array in by_array if array in computed for output in by_array[array]]
    return replace(flat, writes=writes, renames=renames)


def _bare_source(output: Output) -> Buffer | None:
    """The buffer whose same component this output merely copies."""
    op, form = output.value.term.op, output.buffer.form
    if not isinstance(op, Read) or any(output.value.offset) or output.valid != form.box:
        return None
    return op.buffer if (op.part, op.buffer.form) == (output.part, form) else None
