"""Lowers a stage to a C++ function that works through one box of cells, on one thread.

The innermost loop reads plain rows. A row beyond an end is another row, or is built in scratch
memory. Along the row, the few cells near each end are a span of their own, which reads from padded
copies. So the loop body exists once, and holds no boundary test.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..analysis.boxes import WHOLE, spans_of
from ..analysis.plan import KernelPlan
from ..analysis.stages import Group, Ring, Stage
from ..analysis.terms import Buffer, Coordinate, Output, Read, Ref
from ..analysis.tiling import lanes
from ..builder.dtypes import INT64, DType
from ..builder.graph import Offset
from ..builder.operations import identity
from . import loops as ir
from .arithmetic import operation
from .cells import Cells
from .memory import (
    STATE,
    Memory,
    bound,
    cells,
    contains,
    extent,
    index,
    loaded,
    only_moves,
    position,
    stays_inside,
    validity,
)
from .names import Globals, Locals
from .printer import c_type, stored_type

BOX, WORKER, SCRATCH = ir.Name("box"), ir.Name("worker"), ir.Name("scratch")
_ROW, _SPAN, _FRONT = ir.Name("row"), ir.Name("span"), ir.Name("front")
_NEAR = 32  # offsets along a row that lie this close share one padded copy


class Scratch(NamedTuple):
    """An array in a thread's own memory."""

    type: str
    name: str
    shape: tuple[int, ...]


def _tile(axis: int) -> ir.Name:
    return ir.Name(f"tile{axis}")


def _lo(range_: ir.Expr) -> ir.Expr:
    return ir.Member(range_, "lo")


def _hi(range_: ir.Expr) -> ir.Expr:
    return ir.Member(range_, "hi")


def _simd(axis: int, range_: ir.Expr, body: Sequence[ir.Statement]) -> ir.Statement:
    return ir.For(index(axis), _lo(range_), _hi(range_), body, pragma="omp simd")


class CpuStage:
    def __init__(
        self, stage: Stage, kernel: KernelPlan, names: Globals, tile: dict[int, int]
    ) -> None:
        self.stage, self.tile, self.inner = stage, tile, stage.axes[-1]
        self.locals = Locals()
        self.memory = Memory(kernel, names, self.locals)
        self.cells = Cells(self.memory, self.locals)
        self.scratch: list[Scratch] = []
        self.per_tile: list[ir.Statement] = []
        self._widest_vector = max(lanes(stage, group) for group in stage.groups)
        self._rings = {ring: self._allocate_ring(ring) for ring in stage.rings}

    def lower(self) -> list[ir.Statement]:
        stage, stream = self.stage, self.stage.stream
        body = [statement for group in stage.groups for statement in self._group(group)]
        if stream is not None:
            warm_up = max(high - low for low, high in (g.reach[stream] for g in stage.groups))
            body = [ir.For(_FRONT, ir.plus(_lo(_tile(stream)), -warm_up), _hi(_tile(stream)), body)]
        for axis in reversed([a for a in stage.axes[:-1] if stream is None or a < stream]):
            body = [ir.For(index(axis), _lo(_tile(axis)), _hi(_tile(axis)), body)]
        body = self.per_tile + body
        for axis in reversed(stage.axes):
            if axis in self.tile:
                tiles = ir.call("om::Tiles", ir.Subscript(BOX, axis), self.tile[axis])
                body = [ir.Each("const Range", _tile(axis), tiles, body)]
            else:
                body = [ir.Let("const Range", _tile(axis), ir.Subscript(BOX, axis)), *body]
        arrays = {self.memory.name(b): None for b in (*stage.reads, *stage.writes) if b.axes}
        return [
            *extents(len(stage.domain)),
            *(ir.Let("const auto", ir.Name(name), ir.Member(STATE, name)) for name in arrays),
            *self.cells.scalars,
            *self.memory.accessors,
            *body,
        ]

    def allocate(self, label: str, dtype: DType, *shape: int) -> ir.Expr:
        """Scratch memory whose rows hold a whole number of cache lines."""
        per_line = 64 // dtype.itemsize
        name, row = self.locals.fresh(label).text, -(-shape[-1] // per_line) * per_line
        self.scratch.append(Scratch(stored_type(dtype), name, (*shape[:-1], row)))
        return ir.Member(SCRATCH, name)

    def row_capacity(self, reach: tuple[int, int]) -> int:
        """The cells in a row that is grown by `reach`, and by what rounding up to vectors adds."""
        return self.tile[self.inner] + reach[1] - reach[0] + self._widest_vector

    def _plane_axes(self) -> list[int]:
        stream = self.stage.stream
        return [] if stream is None else [a for a in self.stage.axes[:-1] if a > stream]

    def _allocate_ring(self, ring: Ring) -> ir.Expr:
        sizes = [self.tile[a] + ring.reach[a][1] - ring.reach[a][0] for a in self._plane_axes()]
        row = self.row_capacity(ring.reach[self.inner])
        label = ring.term.origin.name or "kept"
        return self.allocate(f"{label}_ring", ring.term.dtype, self.stage.planes[ring], *sizes, row)

    def ring_row(self, ring: Ring, offset: Offset) -> ir.Expr:
        """A pointer to a row of a ring, indexed like a row of the grid."""

        def start(axis: int) -> ir.Expr:
            return ir.plus(_lo(_tile(axis)), ring.reach[axis][0])

        at, stream, planes = position(offset), self.stage.stream, self.stage.planes[ring]
        slot = 0 if stream is None or planes == 1 else ir.call(f"om::slot<{planes}>", at[stream])
        row: ir.Expr = ir.Subscript(self._rings[ring], slot)
        for axis in self._plane_axes():
            row = ir.Subscript(row, ir.minus(at[axis], start(axis)))
        return ir.call("om::from", row, start(self.inner))

    def _group(self, group: Group) -> list[ir.Statement]:
        body = _Row(self, group).lower()
        for axis in reversed(self._plane_axes()):
            low, high = group.reach[axis]
            start, stop = ir.plus(_lo(_tile(axis)), low), ir.plus(_hi(_tile(axis)), high)
            body = [ir.For(index(axis), start, stop, body)]
        if len(self.stage.groups) == 1:
            return body
        origins = [ring.term.origin for ring in group.rings] or [o.origin for o in group.outputs]
        comment = ir.Comment(
            f"{'Keep' if group.rings else 'Results:'} "
            + ", ".join(dict.fromkeys(f"{each.name or 'a value'} ({each.at})" for each in origins))
        )
        if (stream := self.stage.stream) is None:
            return [comment, ir.Block(body)]
        low, high = group.reach[stream]
        begun = ir.Infix(">=", _FRONT, ir.plus(_lo(_tile(stream)), low - high))
        return [
            comment,
            ir.If(begun, [ir.Let("const Index", index(stream), ir.plus(_FRONT, high)), *body]),
        ]


def extents(ndim: int) -> list[ir.Statement]:
    sizes = ir.Member(STATE, "extent")
    return [ir.Let("const Index", extent(a), ir.Subscript(sizes, a)) for a in range(ndim)]


@dataclass
class _Row:
    """The work of one group on one row."""

    owner: CpuStage
    group: Group
    before: list[ir.Statement] = field(default_factory=list)
    per_span: list[ir.Statement] = field(default_factory=list)
    after: list[ir.Statement] = field(default_factory=list)
    direct: list[ir.Expr] = field(default_factory=list)  # where each read needs no padded copy
    pointers: dict[tuple[Read | Ring, Offset], ir.Name] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.stage, self.inner, self.memory = self.owner.stage, self.owner.inner, self.owner.memory
        self.lanes = lanes(self.stage, self.group)

    def lower(self) -> list[ir.Statement]:
        group, inner = self.group, self.inner
        self._find_rows()
        zero = (0,) * len(group.reach)
        results = [Ref(ring.term, zero) for ring in group.rings]
        results += [ref for output in group.outputs for ref in output.needs]
        per_row, body, values = self.owner.cells.lower(group, results, self._fetch, inner)
        value_of = dict(zip(results, values, strict=True))
        for ring in group.rings:
            row = self._pointer("kept", ring.term.dtype, self.owner.ring_row(ring, zero), True)
            body.append(ir.Assign(ir.Subscript(row, index(inner)), value_of[Ref(ring.term, zero)]))
        for output in group.outputs:
            row = self._total_row(output) if output.combine else self._output_row(output)
            store = ir.Assign(ir.Subscript(row, index(inner)), value_of[output.value])
            body += ir.guarded([value_of[output.mask]] if output.mask else [], [store])

        whole_row: ir.Expr = _tile(inner)
        if group.rings:  # rings have room to spare, so their rows end on a whole vector
            grown = ir.call(ir.Member(whole_row, "grown"), *group.reach[inner])
            whole_row = ir.call(f"om::in_vectors<{self.lanes}>", grown)
        cells = _SPAN if self.direct else _ROW
        loop = _simd(inner, cells, body)
        if self.direct:
            safe = self.direct[0]
            for other in self.direct[1:]:
                safe = ir.Infix("&", safe, other)
            spans = ir.call(f"om::Spans<{self.lanes}>", _ROW, safe)
            loop = ir.Each("const Range", _SPAN, spans, [*self.per_span, loop])
        return [ir.Let("const Range", _ROW, whole_row), *self.before, *per_row, loop, *self.after]

    def _pointer(self, label: str, dtype: DType, address: ir.Expr, writes: bool = False) -> ir.Name:
        name = self.owner.locals.fresh(label)
        self.before.append(ir.Let(f"{'const ' * (not writes)}{stored_type(dtype)}*", name, address))
        return name

    def _find_rows(self) -> None:
        """Gives each row that the group reads one pointer, for all its nearby offsets."""
        inner = self.inner
        rows: dict[tuple[Read | Ring, Offset], list[Offset]] = defaultdict(list)
        for source, offset in self.group.accesses():
            if isinstance(source, Ring) or inner in source.buffer.axes:
                rows[source, (*offset[:inner], 0, *offset[inner + 1 :])].append(offset)
        for (source, row), offsets in rows.items():
            while offsets:
                first = min(offset[inner] for offset in offsets)
                near = [offset for offset in offsets if offset[inner] <= first + _NEAR]
                offsets = [offset for offset in offsets if offset not in near]
                if isinstance(source, Ring):
                    label = f"{source.term.origin.name or 'kept'}_row"
                    name = self._pointer(label, source.term.dtype, self.owner.ring_row(source, row))
                else:
                    name = self._read_row(source, row, (first, max(o[inner] for o in near)))
                self.pointers.update({(source, offset): name for offset in near})

    def _leaves(self, buffer: Buffer, offset: Offset) -> list[int]:
        """The axes, other than the row's own, along which a read may fall outside."""
        return [
            axis
            for axis, (low, high) in enumerate(self.group.reach)
            if axis in buffer.axes
            and axis != self.inner
            and not stays_inside(
                buffer, self.stage.domain, axis, (low + offset[axis], high + offset[axis])
            )
        ]

    def _read_row(self, read: Read, offset: Offset, along: tuple[int, int]) -> ir.Name:
        buffer, inner, memory, at = read.buffer, self.inner, self.memory, position(offset)
        dtype, spans, label = buffer.form.dtype, spans_of(buffer.form.box), buffer.name
        leaves = self._leaves(buffer, offset)
        moves = [axis for axis in leaves if only_moves(read.rules[axis])]
        indices = [
            memory.source_index(read, axis, at[axis])
            if axis in moves
            else ir.minus(at[axis], bound(span.lower, axis))
            for axis, span in spans.items()
            if axis != inner
        ]
        address = self._row_address(buffer, memory.element(buffer, read.part, [*indices, 0]))

        def anywhere() -> ir.Expr:
            return ir.Lambda((index(inner),), memory.padded(read, at))

        if tests := [contains(spans[a], a, at[a]) for a in leaves if a not in moves]:
            size = self.owner.row_capacity(self.group.reach[inner]) + along[1] - along[0]
            ghosts = self.owner.allocate(f"{label}_ghosts", dtype, size)
            built = ir.call("om::gather", ghosts, _grown(_ROW, along), anywhere())
            address = ir.Choice(ir.all_of(tests), address, built)
        row = self._pointer(f"{label}_row", dtype, address)
        if not self.group.rings and stays_inside(buffer, self.stage.domain, inner, along):
            return row

        inside = cells(spans[inner], inner)
        if (direct := _grown(inside, (-along[0], -along[1]))) not in self.direct:
            self.direct.append(direct)
        copy = self.owner.allocate(f"{label}_edge", dtype, self.lanes + along[1] - along[0])
        window = ir.call("om::window", row, inside, _grown(_SPAN, along), copy, anywhere())
        name = self.owner.locals.fresh(f"{label}_span")
        self.per_span.append(ir.Let(f"const {stored_type(dtype)}*", name, window))
        return name

    def _row_address(self, buffer: Buffer, first: ir.Expr) -> ir.Expr:
        start = bound(spans_of(buffer.form.box)[self.inner].lower, self.inner)
        return (
            ir.Prefix("&", first)
            if start == 0
            else ir.call("om::from", ir.Prefix("&", first), start)
        )

    def _fetch(self, ref: Ref) -> ir.Expr:
        source, at = self.group.inputs.get(ref.term), position(ref.offset)
        if source is None:
            assert isinstance(ref.term.op, Coordinate)
            return self._coordinate(ref.term.op, ref.offset[ref.term.op.axis])
        if isinstance(source, Ring):
            # A term that does not vary along the row is the same in all its cells.
            cell = at[self.inner] if self.inner in ref.term.axes else _lo(_ROW)
            return ir.Subscript(self.pointers[source, ref.offset], cell)
        if self.inner in source.buffer.axes:
            return ir.Subscript(self.pointers[source, ref.offset], at[self.inner])
        if self._leaves(source.buffer, ref.offset):
            return self.memory.padded(source, at)
        return self.memory.cell(source.buffer, source.part, at)

    def _coordinate(self, op: Coordinate, offset: int) -> ir.Expr:
        axis, (low, high) = op.axis, self.group.reach[op.axis]
        here = ir.plus(index(axis), offset)
        if not op.wraps or (low + offset, high + offset) == (0, 0):
            return here
        wrapped = ir.call("om::wrap", here, extent(axis))
        if axis != self.inner:
            return wrapped
        table = self.owner.allocate("wrapped", INT64, self.owner.row_capacity((low, high)))
        needed = _grown(_tile(axis), (low, high + self.lanes))
        name = self.owner.locals.fresh("index")
        filled = ir.call("om::gather", table, needed, ir.Lambda((index(axis),), wrapped))
        self.owner.per_tile.append(ir.Let("const Index*", name, filled))
        return ir.Subscript(name, index(axis))

    def _target_row(self, output: Output) -> ir.Name:
        buffer, inner = output.buffer, self.inner
        at = position((0,) * len(self.group.reach))
        spans = spans_of(buffer.form.box)
        indices = [ir.minus(at[a], bound(spans[a].lower, a)) for a in spans if a != inner]
        first = self.memory.element(buffer, output.part, [*indices, 0])
        label = f"{buffer.name}_out"
        return self._pointer(label, buffer.form.dtype, self._row_address(buffer, first), True)

    def _output_row(self, output: Output) -> ir.Name:
        row, span = self._target_row(output), output.valid[self.inner] or WHOLE
        tests = validity(output.valid, self.stage.axes[:-1])
        if tests or span != WHOLE:
            valid = cells(span, self.inner)
            valid = ir.Choice(ir.all_of(tests), valid, ir.braces("Range")) if tests else valid
            self.after.append(ir.Do(ir.call("om::zero_outside", row, _ROW, valid)))
        return row

    def _total_row(self, output: Output) -> ir.Name:
        """A row of scratch memory for the terms of a reduction, which is folded once it is full."""
        assert output.combine is not None
        buffer, inner, dtype = output.buffer, self.inner, output.buffer.form.dtype
        memory = self.owner.allocate("terms", dtype, self.owner.row_capacity((0, 0)))
        terms = self._pointer("terms", dtype, ir.call("om::from", memory, _lo(_ROW)), True)
        if (counted := output.valid[inner]) is None:
            total: ir.Expr = ir.Subscript(self._target_row(output), index(inner))
            operands = [loaded(each, dtype) for each in (total, ir.Subscript(terms, index(inner)))]
            update = ir.Assign(total, operation(output.combine, dtype, operands))
            action = _simd(inner, _ROW, [update])
        else:
            total = self.memory.cell(buffer, None, position((0,) * len(output.valid)))
            total = total if buffer.axes else ir.Member(WORKER, self.memory.name(buffer))
            span = _ROW if counted == WHOLE else ir.Infix("&", _ROW, cells(counted, inner))
            nothing = ir.Constant(identity(output.combine, dtype), dtype)
            reduce = f"om::reduce<om::{output.combine}<{c_type(dtype)}>>"
            action = ir.Do(ir.call(reduce, total, nothing, terms, span))
        self.after += ir.guarded(validity(output.valid, self.stage.axes[:-1]), [action])
        return terms


def _grown(range_: ir.Expr, by: tuple[int, int]) -> ir.Expr:
    return range_ if by == (0, 0) else ir.call(ir.Member(range_, "grown"), *by)
