"""Lowers the work of one nest on one row, for the CPU.

The innermost loop reads plain rows. A row beyond an end is another row, or is built in scratch
memory. Along the row, the few cells near each end are a span of their own, which reads from padded
copies. So the loop body exists once, and holds no boundary test.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce

from ...analysis.boxes import WHOLE, Reach, Span, hull, spans_of
from ...analysis.hardware import LINE
from ...analysis.ir.buffers import Buffer, Part
from ...analysis.ir.effects import Output
from ...analysis.ir.exprs import Coordinate, Read, Ref, ScatterRead
from ...analysis.ir.stages import Nest, Ring
from ...builder.ir.dtypes import INT64, DType
from ...builder.ir.failures import Failure
from ...builder.ir.graph import Offset
from ...builder.ir.operations import identity
from ..common.addressing import (
    STRETCH,
    Position,
    bound,
    cells,
    contains,
    extent,
    index,
    listed_cell,
    loaded,
    only_moves,
    position,
    stays_inside,
    validity,
)
from ..common.arithmetic import operation
from ..common.body import AT
from ..syntax import cxx
from ..syntax.printer import c_type, stored_type
from .scratch import WORKER, Workspace, grown, hi, lo, tile

_ROW, _SPAN = cxx.Name("row"), cxx.Name("span")
_NEAR = 32  # offsets along a row that lie this close share one padded copy


def lower_row(work: Workspace, nest: Nest) -> list[cxx.Statement]:
    return _Row(work, nest).lower()


def _simd(axis: int, range_: cxx.Expr, body: Sequence[cxx.Statement]) -> cxx.Statement:
    return cxx.For(index(axis), lo(range_), hi(range_), body, pragma="omp simd")


def _at(method: str, *args: cxx.Expr) -> cxx.Statement:
    return cxx.Do(cxx.call(cxx.Member(AT, method), *args))


def _indices(buffer: Buffer, at: Position, moved: dict[int, cxx.Expr]) -> list[cxx.Expr]:
    spans = spans_of(buffer.type.box).items()
    return [moved.get(a, cxx.minus(at[a], bound(span.lower, a))) for a, span in spans]


class _Row:
    def __init__(self, work: Workspace, nest: Nest) -> None:
        self.work, self.nest = work, nest
        self.lanes, self.pack, self.first_vector = work.loops.vectors[nest]
        work.has_packs |= self.pack is not None
        self.stage, self.inner, self.memory = work.stage, work.inner, work.memory
        self.loop_stride = work.loop_stride
        self.zero = (0,) * len(nest.reach)
        inputs = set(map(work.kernel.home, work.stage.reads))
        homes = {work.kernel.home(output.buffer) for output in nest.outputs}
        self.overwrites = not homes.isdisjoint(inputs)
        # The caller's arrays may start anywhere. With no scratch rows, vectors follow this one.
        self.aligned: cxx.Name | None = None
        self.before: list[cxx.Statement] = []
        self.per_span: list[cxx.Statement] = []
        self.after: list[cxx.Statement] = []
        self.names: dict[cxx.Expr, cxx.Name] = {}
        self.pointers: dict[tuple[Read | Ring, Offset], cxx.Name] = {}
        self.fresh_rows: list[
            tuple[cxx.Expr, ...]
        ] = []  # not yet in the cache, and how far to look
        # The reads that may leave their row, by the range that the row has.
        self.overhanging: dict[cxx.Expr, list[Reach]] = defaultdict(list)

    def lower(self) -> list[cxx.Statement]:
        nest = self.nest
        self._find_rows()
        packed, stores = self.pack is not None, []
        per_row, body, value_of = self.work.cells.lower(nest, self._fetch, self.inner, packed)
        for ring in nest.rings:
            row = self._pointer("kept", ring.expr.dtype, self.work.ring_row(ring, self.zero), True)
            stores.append(self._store(row, value_of[Ref(ring.expr, self.zero)]))
        for output in nest.outputs:
            if output.failure:
                store = self._store(self._alarm_row(output, output.failure), value_of[output.value])
            elif output.combine:
                store = self._store(self._total_row(output), value_of[output.value])
            else:
                store = self._store(self._output_row(output), value_of[output.value], output)
            stores.append(store)
        body = cxx.hoisted(body, stores) if nest.rings else body + stores

        whole_row = self.loop_stride.numbers(tile(self.inner))
        if nest.rings:  # rings have room to spare, so their rows are whole vectors
            needed = grown(whole_row, nest.reach[self.inner])
            origin = cxx.plus(lo(whole_row), self.first_vector)
            whole_row = cxx.call(f"om::in_vectors<{self.lanes}>", needed, origin)
        is_cut = bool(self.overhanging or self.aligned)
        loop = self._loop(_SPAN if is_cut else _ROW, body)
        if is_cut:
            loop = cxx.Each("const Range", _SPAN, self._spans(), [*self.per_span, loop])
        return [cxx.Let("const Range", _ROW, whole_row), *self.before, *per_row, loop, *self.after]

    def _spans(self) -> cxx.Expr:
        direct = [
            grown(has, (-low, -high))
            for has, reaches in self.overhanging.items()
            for low, high in hull(reaches)
        ]
        start = cxx.call("om::line_start", self.aligned) if self.aligned else lo(_ROW)
        common = reduce(partial(cxx.Infix, "&"), direct or [_ROW])
        return cxx.call(f"om::Spans<{self.lanes}>", _ROW, common, start)

    def _loop(self, range_: cxx.Expr, body: list[cxx.Statement]) -> cxx.Statement:
        if self.pack is None:
            return _simd(self.inner, range_, body)
        visit = "in_whole_packs" if self.nest.rings else "in_packs"
        body = [*(_at("prefetch", *row) for row in self.fresh_rows), *body]
        return cxx.Visit(f"om::{visit}<{c_type(self.pack)}>", AT, range_, body)

    def _store(self, row: cxx.Name, value: cxx.Expr, output: Output | None = None) -> cxx.Statement:
        """To the row of an output's array, or else to scratch memory."""
        if self.pack is None:
            return cxx.Assign(cxx.Subscript(row, index(self.inner)), value)
        output = output if output and self._is_direct(output.buffer) else None
        if output and not self.stage.rings and self.stage.sweep is None:
            self.aligned = self.aligned or row
        if self.overwrites:
            return _at("update", row, value)
        if (
            output is None
            or output.buffer in self.work.local
            or (output.valid[self.inner] or WHOLE) != WHOLE
        ):
            return _at("store", row, value)
        range_, scope = (_SPAN, self.per_span) if self.aligned else (_ROW, self.before)
        tests = [
            cxx.call("om::fills_lines", row, range_),
            *validity(output.valid, self.stage.axes[:-1]),
        ]
        bypass = self.work.locals.fresh("bypass")
        choice = cxx.braces("", cxx.Member(WORKER, "bypass"), cxx.all_of(tests), extent(self.inner))
        scope.append(cxx.Let("const om::Bypass", bypass, choice))
        return _at("stream", row, value, bypass)

    def _pointer(
        self, label: str, dtype: DType, address: cxx.Expr, writes: bool = False
    ) -> cxx.Name:
        name = self.work.locals.fresh(label)
        self.before.append(
            cxx.Let(f"{'const ' * (not writes)}{stored_type(dtype)}*", name, address)
        )
        return name

    def _find_rows(self) -> None:
        """Gives each row that the nest reads one pointer, for all its nearby offsets."""
        inner = self.inner
        rows: dict[tuple[Read | Ring, Offset], list[Offset]] = defaultdict(list)
        for source, offset in self.nest.accesses():
            if isinstance(source, Ring) or inner in source.buffer.axes:
                phase = offset[inner] % self.loop_stride.step
                rows[source, (*offset[:inner], phase, *offset[inner + 1 :])].append(offset)
        for (source, row), offsets in rows.items():
            while offsets:
                first = min(offset[inner] for offset in offsets)
                near = [offset for offset in offsets if offset[inner] <= first + _NEAR]
                offsets = [offset for offset in offsets if offset[inner] > first + _NEAR]
                if isinstance(source, Ring):
                    label = f"{source.expr.origin.name or 'kept'}_row"
                    name = self._pointer(label, source.expr.dtype, self.work.ring_row(source, row))
                    if any(
                        (self.nest.reach, source, each) in self.work.loops.leading for each in near
                    ):
                        self.fresh_rows.append((name, self.work.pitch(source)))
                else:
                    fresh = any(
                        (self.nest.reach, source, each) in self.work.loops.leading for each in near
                    )
                    along = first, max(offset[inner] for offset in near)
                    is_plain = self.loop_stride.step == 1 and self._is_direct(source.buffer)
                    reader = self._read_row if is_plain else self._collect_row
                    name = reader(source, row, along, fresh)
                self.pointers.update({(source, offset): name for offset in near})

    def _leaves(self, buffer: Buffer, offset: Offset) -> list[int]:
        """The axes, other than the row's own, along which a read may fall outside."""
        return [
            axis
            for axis, (low, high) in enumerate(self.nest.reach)
            if axis in buffer.axes
            and axis != self.inner
            and not stays_inside(
                buffer, self.stage.domain, axis, (low + offset[axis], high + offset[axis])
            )
        ]

    def _outer_rules(
        self, read: Read, offset: Offset
    ) -> tuple[dict[int, cxx.Expr], list[cxx.Expr]]:
        """The indices of the row that is read instead, and the tests that no rule changes it."""
        at, spans = position(offset), spans_of(read.buffer.type.box)
        leaves = self._leaves(read.buffer, offset)
        moved = (axis for axis in leaves if only_moves(read.rules[axis]))
        moves = {axis: self.memory.source_index(read, axis, at[axis]) for axis in moved}
        return moves, [contains(spans[a], a, at[a]) for a in leaves if a not in moves]

    def _is_direct(self, buffer: Buffer) -> bool:
        """Whether the cells that the loop visits in turn are neighbours in memory."""
        return buffer.row_step(self.inner) == self.loop_stride.step

    def _element(
        self, buffer: Buffer, part: Part, at: Position, moved: dict[int, cxx.Expr]
    ) -> cxx.Expr:
        return self.memory.element(buffer, part, _indices(buffer, at, moved))

    def _in_row(self, offset: Offset, number: cxx.Expr) -> Position:
        at = position(offset)
        at[self.inner] = self.loop_stride.cell(number, offset[self.inner])
        return at

    def _numbered_row(
        self, buffer: Buffer, part: Part, offset: Offset, moved: dict[int, cxx.Expr]
    ) -> cxx.Expr:
        """A direct row, as a pointer for the loop's numbers."""
        first, at = lo(self._numbers_in(buffer, offset)), position(offset)
        at[self.inner] = self._named(
            "Index", "first", self.loop_stride.cell(first, offset[self.inner])
        )
        return cxx.call("om::from", cxx.Prefix("&", self._element(buffer, part, at, moved)), first)

    def _numbers_in(self, buffer: Buffer, offset: Offset) -> cxx.Expr:
        """Those of the loop at which a read finds a cell of the buffer's row."""
        span = spans_of(buffer.type.box)[self.inner]
        return self._named("Range", "inside", self.loop_stride.within(span, offset[self.inner]))

    def _named(self, type: str, label: str, value: cxx.Expr) -> cxx.Name:
        if value not in self.names:
            self.names[value] = self.work.locals.fresh(label)
            self.before.append(cxx.Let(f"const {type}", self.names[value], value))
        return self.names[value]

    def _collect_row(
        self, read: Read, offset: Offset, reach: tuple[int, int], fresh: bool
    ) -> cxx.Name:
        """A row that is not plain, or that the loop takes at a stride. It may need a copy."""
        buffer, inner, step = read.buffer, self.inner, self.loop_stride.step
        dtype, along = buffer.type.dtype, (reach[0] // step, reach[1] // step)
        (moves, real), at = self._outer_rules(read, offset), self._in_row(offset, index(inner))
        has = self._numbers_in(buffer, offset)
        nothing = cxx.braces("Range")

        def copy(range_: cxx.Expr, inside: cxx.Expr) -> cxx.Expr:
            size = self.work.row_capacity(self.nest.reach[inner]) + along[1] - along[0]
            room = self.work.allocate(f"{buffer.name}_copy", dtype, size)
            cell = self._element(buffer, read.part, at, moves), self.memory.padded(read, at)
            sources = (cxx.Lambda((index(inner),), each) for each in cell)
            return cxx.call("om::collect", room, grown(range_, along), inside, *sources)

        if not self._is_direct(buffer):
            inside = cxx.Choice(cxx.all_of(real), has, nothing) if real else has
            return self._pointer(f"{buffer.name}_row", dtype, copy(_ROW, inside))
        address = self._numbered_row(buffer, read.part, offset, moves)
        if real:
            address = cxx.Choice(cxx.all_of(real), address, copy(_ROW, nothing))
        row = self._pointer(f"{buffer.name}_row", dtype, address)
        self.fresh_rows += [(row,)] * fresh
        if stays_inside(buffer, self.stage.domain, inner, reach):
            return row
        self.overhanging[has].append((along,))
        leaves = cxx.Prefix("!", cxx.call(cxx.Member(has, "contains"), grown(_SPAN, along)))
        name = self.work.locals.fresh(f"{buffer.name}_span")
        choice = cxx.Choice(cxx.all_of([*real, leaves]), copy(_SPAN, has), row)
        self.per_span.append(cxx.Let(f"const {stored_type(dtype)}*", name, choice))
        return name

    def _read_row(
        self, read: Read, offset: Offset, along: tuple[int, int], fresh: bool
    ) -> cxx.Name:
        buffer, inner, memory, at = read.buffer, self.inner, self.memory, position(offset)
        dtype, spans, label = buffer.type.dtype, spans_of(buffer.type.box), buffer.name
        size = self.work.row_capacity(self.nest.reach[inner]) + along[1] - along[0]
        moves, real = self._outer_rules(read, offset)
        address = self._row_address(buffer, read.part, at, moves)
        if real:
            ghosts = self._ghosts(
                read, at, along, self.work.allocate(f"{label}_ghosts", dtype, size)
            )
            address = cxx.Choice(cxx.all_of(real), address, ghosts)
        row = self._pointer(f"{label}_row", dtype, address)
        self.fresh_rows += (
            [(row, *self._next_level(buffer))] if fresh and buffer not in self.work.local else []
        )
        if not self.nest.rings and stays_inside(buffer, self.stage.domain, inner, along):
            return row

        copy = self.work.allocate(f"{label}_edge", dtype, size + LINE // dtype.itemsize)
        has, rules = cells(spans[inner], inner), memory.row_rules(read, at, moves)
        self.overhanging[has].append((along,))
        window: cxx.Expr = cxx.call("om::window", row, has, grown(_SPAN, along), copy, *rules)
        if real:  # a row of ghosts is built with its ends
            window = cxx.Choice(cxx.all_of(real), window, row)
        name = self.work.locals.fresh(f"{label}_span")
        self.per_span.append(cxx.Let(f"const {stored_type(dtype)}*", name, window))
        return name

    def _next_level(self, buffer: Buffer) -> list[cxx.Expr]:
        """In a sweep, the distance to the row that is read next."""
        if self.stage.sweep in (None, self.inner):
            return []
        strides = cxx.Member(cxx.Name(self.memory.name(buffer)), "stride")
        stride = cxx.Subscript(
            strides, buffer.has_planes + buffer.stored_axes.index(self.stage.sweep)
        )
        return [cxx.Prefix("-", stride) if self.nest.reverse else stride]

    def _ghosts(self, read: Read, at: Position, along: tuple[int, int], room: cxx.Expr) -> cxx.Expr:
        """Builds a row that lies beyond an end whose rule changes values."""
        inner, needed = self.inner, grown(_ROW, along)
        singly = cxx.Lambda((index(inner),), self.memory.padded(read, at))
        if any(inner in profile.axes for profile in read.amounts):
            return cxx.call("om::gather", room, needed, singly)
        together = cxx.Lambda((STRETCH,), self.memory.padded_stretch(read, at), "auto")
        has = cells(spans_of(read.buffer.type.box)[inner], inner)
        return cxx.call("om::gather", room, needed, has, together, singly)

    def _row_address(
        self, buffer: Buffer, part: Part, at: Position, moved: dict[int, cxx.Expr]
    ) -> cxx.Expr:
        """The row through `at`, or with the indices in `moved`, as a pointer for grid positions."""
        return self.memory.row(buffer, part, _indices(buffer, at, moved)[:-1])

    def _fetch(self, ref: Ref) -> cxx.Expr:
        source, at = self.nest.inputs.get(ref.expr), position(ref.offset)
        if source is None and isinstance(ref.expr.op, ScatterRead):
            if self.loop_stride.step > 1:
                return self._cell_of(self._scattered_singly(ref), 0)
            return self._cell_of(self._scattered(ref, ref.expr.op), ref.offset[self.inner])
        if source is None:
            assert isinstance(ref.expr.op, Coordinate)
            return self._coordinate(ref.expr.op, ref.offset[ref.expr.op.axis])
        if self.inner in ref.expr.axes:
            numbers = ref.offset[self.inner] // self.loop_stride.step
            return self._cell_of(self.pointers[source, ref.offset], numbers)
        if isinstance(source, Ring):  # whose row then has one value, in all the cells it must have
            first = cxx.plus(lo(tile(self.inner)), source.reach[self.inner][0])
            return cxx.Subscript(self.pointers[source, ref.offset], first)
        if self._leaves(source.buffer, ref.offset):
            return self.memory.padded(source, at)
        return self.memory.cell(source.buffer, source.part, at)

    def _cell_of(self, row: cxx.Name, offset: int) -> cxx.Expr:
        if self.pack is None:
            return cxx.Subscript(row, cxx.plus(index(self.inner), offset))
        return cxx.call(AT, row, offset) if offset else cxx.call(AT, row)

    def _scattered(self, ref: Ref, op: ScatterRead) -> cxx.Name:
        inner, dtype, offset = self.inner, ref.expr.dtype, ref.offset[self.inner]
        size = self.work.row_capacity(self.nest.reach[inner]) + LINE // dtype.itemsize
        cell = listed_cell(ref.expr, position(ref.offset)[:inner])
        arguments = cell, grown(_ROW, (offset, offset)), extent(inner) if inner in op.cyclic else 0
        row = cxx.Member(self.memory.listing(self.nest, ref.expr), "row")
        found = cxx.call(row, *arguments, self.work.allocate("scattered", dtype, size))
        return self._pointer("scattered", dtype, found)

    def _scattered_singly(self, ref: Ref) -> cxx.Name:
        inner, dtype = self.inner, ref.expr.dtype
        amount = self.memory.scattered(self.nest, ref, self._in_row(ref.offset, index(inner)))
        room = self.work.allocate("scattered", dtype, self.work.row_capacity((0, 0)))
        found = cxx.call("om::gather", room, _ROW, cxx.Lambda((index(inner),), amount))
        return self._pointer("scattered", dtype, found)

    def _coordinate(self, op: Coordinate, offset: int) -> cxx.Expr:
        axis, (low, high) = op.axis, self.nest.reach[op.axis]
        here = cxx.plus(self._in_row(self.zero, index(self.inner))[axis], offset)
        if not op.wraps or (low + offset, high + offset) == (0, 0):
            return here
        wrapped = cxx.call("om::wrap", here, extent(axis))
        if axis != self.inner or self.loop_stride.step > 1:
            return wrapped
        table = self.work.allocate("wrapped", INT64, self.work.row_capacity((low, high)))
        needed = grown(tile(axis), (low - self.lanes, high + self.lanes))
        name = self.work.locals.fresh("index")
        filled = cxx.call("om::gather", table, needed, cxx.Lambda((index(axis),), wrapped))
        self.work.per_tile.append(cxx.Let("const Index*", name, filled))
        return cxx.Subscript(name, index(axis))

    def _target_row(self, output: Output) -> cxx.Name:
        buffer = output.buffer
        if not self._is_direct(output.buffer):
            size = self.work.row_capacity((0, 0))
            room = self.work.allocate(f"{buffer.name}_made", buffer.type.dtype, size)
            address: cxx.Expr = cxx.call("om::from", room, lo(_ROW))
        elif self.loop_stride.step > 1:
            address = self._numbered_row(buffer, output.part, self.zero, {})
        else:
            address = self._row_address(buffer, output.part, position(self.zero), {})
        return self._pointer(f"{buffer.name}_out", buffer.type.dtype, address, True)

    def _output_row(self, output: Output) -> cxx.Name:
        row, span = self._target_row(output), output.valid[self.inner] or WHOLE
        tests = validity(output.valid, self.stage.axes[:-1])
        if tests or span != WHOLE:
            valid = self.loop_stride.within(span)
            valid = cxx.Choice(cxx.all_of(tests), valid, cxx.braces("Range")) if tests else valid
            self.after.append(cxx.Do(cxx.call("om::zero_outside", row, _ROW, valid)))
        if not self._is_direct(output.buffer):
            at = self._in_row(self.zero, index(self.inner))
            address = cxx.Prefix("&", self._element(output.buffer, output.part, at, {}))
            target = cxx.Lambda((index(self.inner),), address)
            self.after.append(cxx.Do(cxx.call("om::spread", row, _ROW, target)))
        return row

    def _scratch_row(self, label: str, dtype: DType) -> cxx.Name:
        memory = self.work.allocate(label, dtype, self.work.row_capacity((0, 0)))
        return self._pointer(label, dtype, cxx.call("om::from", memory, lo(_ROW)), True)

    def _within(self, span: Span) -> cxx.Expr:
        return _ROW if span == WHOLE else cxx.Infix("&", _ROW, self.loop_stride.within(span))

    def _alarm_row(self, output: Output, failure: Failure) -> cxx.Name:
        """The loop only notes its alarms, since a branch would cost it its vectors."""
        alarms = self._scratch_row("alarms", output.buffer.type.dtype)
        rang = cxx.call("om::any", alarms, self._within(output.valid[self.inner] or WHOLE))
        tests = [*validity(output.valid, self.stage.axes[:-1]), rang]
        self.after += cxx.guarded(tests, [self.memory.fail(failure)])
        return alarms

    def _total_row(self, output: Output) -> cxx.Name:
        """A row of scratch memory for the terms of a reduction, which is folded once it is full."""
        assert output.combine is not None
        buffer, inner, dtype = output.buffer, self.inner, output.buffer.type.dtype
        terms = self._scratch_row("terms", dtype)
        if (counted := output.valid[inner]) is None:
            total: cxx.Expr = cxx.Subscript(self._target_row(output), index(inner))
            operands = [loaded(each, dtype) for each in (total, cxx.Subscript(terms, index(inner)))]
            update = cxx.Assign(total, operation(output.combine, dtype, operands))
            action = _simd(inner, _ROW, [update])
        else:
            total = self.memory.cell(buffer, None, position(self.zero))
            total = total if buffer.axes else cxx.Member(WORKER, self.memory.name(buffer))
            nothing = cxx.Constant(identity(output.combine, dtype), dtype)
            fold = f"om::reduce<om::{output.combine}<{c_type(dtype)}>>"
            action = cxx.Do(cxx.call(fold, total, nothing, terms, self._within(counted)))
        self.after += cxx.guarded(validity(output.valid, self.stage.axes[:-1]), [action])
        return terms
