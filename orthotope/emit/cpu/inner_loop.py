"""Lowers the work of one nest on one row, for the CPU. A loop's body holds no boundary test."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...analysis.boxes import WHOLE, Span, spans_of
from ...analysis.cpu.loops import RowLoop
from ...analysis.ir.effects import Output
from ...analysis.ir.exprs import Coordinate, Ref, ScatterRead
from ...analysis.ir.stages import Nest, Ring
from ...builder.ir.graph import Lattice, Offset
from ..common.addressing import cells, extent, index, on_lattice, validity
from ..common.body import AT
from ..syntax import cxx
from ..syntax.printer import stored_type
from .row_pointers import Rows
from .scratch import BOX, ONE_ROW, WORKER, Slot, Workspace, hi, lo, tile
from .totals import combined, nothing, own_total


def lower_row(work: Workspace, nest: Nest, part: cxx.Expr | None = None) -> list[cxx.Statement]:
    """For the cells of `part`, or else for all that the tile needs."""
    loops, body = work.loops.rows[nest], list[cxx.Statement]()
    last_reader = {ref: loop for loop in loops for ref in loop.nest.steps if ref in loop.nest.given}
    handed_on: dict[Ref, Slot] = {}
    reused: set[Ref] = set()
    for loop in loops:
        is_hoisted = loop.is_hoisted and not work.loop_stride.has_phases
        for ref in loop.nest.wanted:
            dtype, free = ref.expr.dtype, [] if is_hoisted else work.free[ref.expr.dtype]
            slot = Slot(dtype, ONE_ROW, free.pop(), loop.first) if free else None
            handed_on[ref] = slot or work.slot(dtype, loop.first)
        reused.update(() if is_hoisted else loop.nest.wanted)
        statements = _Loop(work, loop, handed_on, None if is_hoisted else part).lower()
        (work.hoisted[BOX] if is_hoisted else body).extend(statements)
        for ref in (ref for ref in handed_on if ref in reused and last_reader[ref] is loop):
            work.free[ref.expr.dtype].append(handed_on[ref].member)
    return body


def _simd(axis: int, range_: cxx.Expr, body: Sequence[cxx.Statement]) -> cxx.Statement:
    return cxx.For(index(axis), lo(range_), hi(range_), body, pragma="omp simd")


def _at(method: str, *args: cxx.Expr) -> cxx.Statement:
    return cxx.Do(cxx.call(cxx.Member(AT, method), *args))


class _Loop:
    def __init__(
        self, work: Workspace, loop: RowLoop, handed_on: Mapping[Ref, Slot], part: cxx.Expr | None
    ) -> None:
        self.work, self.loop, self.nest, self.handed_on = work, loop, loop.nest, handed_on
        self.stage, self.inner, self.memory = work.stage, work.inner, work.memory
        self.rows = Rows(work, loop, part)
        self.written: list[cxx.Name] = []  # packs follow the first, which may start anywhere
        self.after: list[cxx.Statement] = []

    def lower(self) -> list[cxx.Statement]:
        nest, rows, zero = self.nest, self.rows, (0,) * len(self.nest.reach)
        per_row, body, values = self.work.cells.lower(
            nest, self._fetch, self.inner, self.loop.is_packed
        )
        kept = [(Ref(ring.expr, zero), self.work.slots[ring]) for ring in nest.rings]
        stores = [
            self._store(rows.in_bank(slot, ref.expr.origin.name, writes=True), values[ref])
            for ref, slot in kept + [(ref, self.handed_on[ref]) for ref in nest.wanted]
        ]
        outputs = [
            self._output(output, values[output.value.moved(point)], point)
            for point in nest.points or [zero]
            for output in nest.outputs
            if not output.index
        ]
        outputs += [self._placed(output, values) for output in nest.outputs if output.index]
        if self.work.loops.overwrites:
            body = cxx.hoisted(body, stores) + outputs
        else:
            body = cxx.hoisted(body, stores + outputs)
        loop = self._around([*rows.inside.values(), *body])
        return [*rows.statements, *per_row, loop, *self.after]

    def _around(self, body: list[cxx.Statement]) -> cxx.Statement:
        rows, widest = self.rows, stored_type(self.loop.vector)
        if not self.loop.is_packed:
            return _simd(self.inner, rows.cells, body)
        ahead = filter(None, map(rows.prefetched, self.loop.fetches))
        body = [*(_at("prefetch", *row) for row in ahead), *body]
        if rows.is_whole:
            return cxx.Visit(cxx.Symbol(f"om::in_whole_packs<{widest}>"), AT, rows.cells, body)
        shape, ranges = [widest], [rows.cells]
        if rows.past_ends:
            lower, upper = spans_of(self.stage.domain)[self.inner]
            low, high = self.nest.reach[self.inner]
            ends = low + lower.offset * (not lower.from_end), high + upper.offset * upper.from_end
            shape += map(str, (min(rows.past_ends), max(rows.past_ends), *ends))
            ranges.append(cells(WHOLE, self.inner))
        cover = self.work.once("auto", "cover", cxx.call(f"om::Cover<{', '.join(shape)}>", *ranges))
        return cxx.Visit(cover, AT, rows.outside(self.written[0]), body)

    def _store(self, row: cxx.Name, value: cxx.Expr) -> cxx.Statement:
        self.written.append(row)
        if self.loop.is_packed:
            # Packs may overlap, and the second may read what the first has overwritten.
            overwrites = self.work.loops.overwrites and self.nest.outputs
            return _at("update" if overwrites else "store", row, value)
        return cxx.Assign(cxx.Subscript(row, index(self.inner)), value)

    def _fetch(self, ref: Ref) -> cxx.Expr:
        source, op, rows = self.nest.inputs.get(ref.expr), ref.expr.op, self.rows
        at = rows.position(ref.offset)
        if ref in self.nest.given:
            return self._cell_of(rows.in_bank(self.handed_on[ref], ref.expr.origin.name), 0)
        if source is None and isinstance(op, ScatterRead):
            return self._cell_of(*rows.scattered(ref, op))
        if source is None:
            assert isinstance(op, Coordinate)
            is_moved = ref.offset[op.axis] or self.nest.reach[op.axis] != (0, 0)
            wraps = op.wraps and is_moved
            return cxx.call("om::wrap", at[op.axis], extent(op.axis)) if wraps else at[op.axis]
        if self.inner in ref.expr.axes:
            numbers = ref.offset[self.inner] // rows.stride.step
            return self._cell_of(rows.reads[source, ref.offset], numbers)
        if isinstance(source, Ring):  # whose row then has one value, in all the cells it must have
            first = cxx.plus(lo(tile(self.inner)), source.reach[self.inner][0])
            return cxx.Subscript(rows.outside(rows.reads[source, ref.offset]), first)
        if rows.leaves(source.buffer, ref.offset):
            return self.memory.padded(source, at)
        return self.memory.cell(source.buffer, source.part, at)

    def _cell_of(self, row: cxx.Name, offset: int) -> cxx.Expr:
        if not self.loop.is_packed:
            return cxx.Subscript(row, cxx.plus(index(self.inner), offset))
        return cxx.call(AT, row, offset) if offset else cxx.call(AT, row)

    def _output(self, output: Output, value: cxx.Expr, point: Offset) -> cxx.Statement:
        if output.failure or output.combine:
            return self._store(self._folded(output), value)
        rows, buffer, span = self.rows, output.buffer, output.valid[self.inner] or WHOLE
        row, tests = (
            rows.written(buffer, output.part, point),
            validity(output.valid, self.stage.axes[:-1]),
        )
        if tests or span != WHOLE:
            valid = rows.stride.within(span)
            valid = cxx.Choice(cxx.all_of(tests), valid, cxx.braces("Range")) if tests else valid
            self.after.append(cxx.Do(cxx.call("om::zero_outside", row, rows.cells, valid)))
        if not rows.is_direct(buffer):
            address = cxx.Prefix("&", rows.element(buffer, output.part, rows.position(), {}))
            target = cxx.Lambda((index(self.inner),), address)
            self.after.append(cxx.Do(cxx.call("om::spread", row, rows.cells, target)))
        is_plain = rows.is_direct(buffer) and buffer not in self.work.local and span == WHOLE
        is_cached = self.work.loops.overwrites or self.work.loops.fetches_early
        is_cached |= bool(self.stage.gathered)  # whose loads may collide with any store
        if not (self.loop.is_packed and is_plain) or is_cached:
            return self._store(row, value)
        self.written.append(row)
        tests += (cxx.Prefix("!", cxx.call("om::collides", row, x)) for x in rows.trailing[:1])
        wanted = cxx.all_of([cxx.Member(WORKER, "bypass"), *tests])
        lines = cxx.Choice(
            wanted, cxx.call("om::whole_lines", row, rows.cells), cxx.braces("Range")
        )
        past = self.work.locals.fresh("past_caches")
        rows.statements.append(cxx.Let("const Range", past, lines))
        return _at("store", row, value, past)

    def _placed(self, output: Output, values: Mapping[Ref, cxx.Expr]) -> cxx.Statement:
        """A row, whose cells go to a table once it is full."""
        rows, lattice = self.rows, Lattice.of([values[ref] for ref in output.index])
        row = rows.in_scratch("values", output.buffer.type.dtype)
        tests, entry = on_lattice(lattice, rows.position(), self.stage.axes[:-1])
        table = cxx.Prefix("&", self.memory.element(output.buffer, None, [entry]))
        comb = cxx.braces("om::Comb", *lattice.combs[self.inner])
        self.after += cxx.guarded(
            tests, [cxx.Do(cxx.call("om::put", table, comb, row, rows.cells))]
        )
        return self._store(row, values[output.value])

    def _within(self, span: Span) -> cxx.Expr:
        all_ = self.rows.cells
        return all_ if span == WHOLE else cxx.Infix("&", all_, self.rows.stride.within(span))

    def _folded(self, output: Output) -> cxx.Name:
        """A row for terms or alarms, which is folded once it is full: a branch would cost more."""
        buffer, inner, dtype = output.buffer, self.inner, output.buffer.type.dtype
        row = self.rows.in_scratch("alarms" if output.failure else "terms", dtype)
        tests, counted = validity(output.valid, self.stage.axes[:-1]), output.valid[inner]
        if output.failure:
            tests.append(cxx.call("om::any", row, self._within(counted or WHOLE)))
            action = self.memory.fail(output.failure)
        elif counted is None:
            totals = self.rows.written(buffer, output.part, (0,) * len(output.valid))
            total, term = (cxx.Subscript(each, index(inner)) for each in (totals, row))
            action = _simd(inner, self.rows.cells, [combined(output, total, term)])
        else:
            operands = cxx.Name("a"), cxx.Name("b")
            combine = cxx.Lambda(operands, cxx.call(f"om::{output.combine}", *operands), "auto")
            value = cxx.call("om::reduce", combine, nothing(output), row, self._within(counted))
            own = own_total(output, self.memory.name(buffer))
            cell = self.memory.cell(buffer, None, self.rows.position())
            action = combined(output, cell if buffer.axes else own, value)
        self.after += cxx.guarded(tests, [action])
        return row
