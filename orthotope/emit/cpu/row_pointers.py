"""Finds the rows that one loop reads and writes.

A row beyond an end of an outer axis is another row, or is built in scratch memory. Along the row,
the loop either reads an `om::Row`, which knows its ends, or a padded copy.
"""

from __future__ import annotations

from collections import defaultdict

from ...analysis.boxes import WHOLE, spans_of
from ...analysis.cpu.loops import RowLoop
from ...analysis.cpu.prefetch import Fetch
from ...analysis.ir.buffers import Buffer, Part
from ...analysis.ir.exprs import Gather, Read, Ref, ScatterRead
from ...analysis.ir.stages import Ring
from ...builder.ir.boundaries import only_moves
from ...builder.ir.dtypes import DType
from ...builder.ir.graph import Offset
from ..common.addressing import (
    STRETCH,
    Position,
    bound,
    cells,
    contains,
    extent,
    index,
    listed_cell,
    position,
    stays_inside,
)
from ..syntax import cxx
from ..syntax.printer import stored_type
from .scratch import Slot, Workspace, grown, hi, lo, tile

_NEAR = 32  # offsets along a row that lie this close share one pointer


class Rows:
    def __init__(self, work: Workspace, loop: RowLoop, part: cxx.Expr | None) -> None:
        self.work, self.loop, self.nest = work, loop, loop.nest
        self.inner, self.memory, self.stride = work.inner, work.memory, work.loop_stride
        self.statements: list[cxx.Statement] = []
        self.inside: dict[cxx.Name, cxx.Let] = {}
        self.past_ends: list[int] = []  # the offsets at which it reads an `om::Row`
        self.trailing: list[cxx.Name] = []  # the loop's own rows, where it reads behind itself
        self.reads: dict[tuple[Read | Ring, Offset], cxx.Name] = {}
        found = self._by_row()
        arrays = ((x, along) for x, _, along, _ in found if isinstance(x, Read))
        # Scratch memory has room to spare, so a loop that touches nothing else takes whole vectors.
        # What lies there may be any number, and so must not be an index into a table.
        gathers = any(isinstance(expr.op, Gather) for expr, _ in self.nest.steps)
        is_private = not (self.nest.outputs or gathers or part)
        self.is_whole = is_private and all(self._is_copied(*each) for each in arrays)
        self.cells: cxx.Expr = self.stride.numbers(tile(self.inner))
        origin = cxx.plus(lo(self.cells), loop.first)
        self.cells = grown(self.cells, self.nest.reach[self.inner])
        if self.is_whole:
            rounded = f"om::in_vectors<{stored_type(loop.vector)}>"
            self.cells = cxx.call(rounded, self.cells, origin)
        self.cells = part or work.once("const Range", "cells", self.cells)
        for source, row, along, offsets in found:
            if isinstance(source, Ring):
                name = self.in_bank(work.slots[source], source.expr.origin.name, row)
            else:
                is_plain = self.stride.step == 1 and self.is_direct(source.buffer)
                name = (self._plain if is_plain else self._collected)(source, row, along)
            self.reads |= {(source, offset): name for offset in offsets}

    def _by_row(self) -> list[tuple[Read | Ring, Offset, tuple[int, int], list[Offset]]]:
        """Each row that it reads, with the range of the offsets along that, and those offsets."""
        inner, found = self.inner, []
        rows: dict[tuple[Read | Ring, Offset], list[Offset]] = defaultdict(list)
        for source, offset in self.nest.accesses():
            if isinstance(source, Ring) or inner in source.buffer.axes:
                phase = offset[inner] % self.stride.step
                rows[source, (*offset[:inner], phase, *offset[inner + 1 :])].append(offset)
        for (source, row), offsets in rows.items():
            while offsets:
                first = min(offset[inner] for offset in offsets)
                near = [offset for offset in offsets if offset[inner] <= first + _NEAR]
                offsets = [offset for offset in offsets if offset[inner] > first + _NEAR]
                found.append((source, row, (first, max(x[inner] for x in near)), near))
        return found

    def position(self, offset: Offset = (), number: cxx.Expr | None = None) -> Position:
        """That of a read, when the loop has come to `number` along the row."""
        at, number = position(self._ahead(offset)), index(self.inner) if number is None else number
        at[self.inner] = self.stride.cell(number, offset[self.inner] if offset else 0)
        return at

    def _ahead(self, offset: Offset) -> Offset:
        """A ring's loop is ahead of the results."""
        return tuple(
            high + (offset[a] if offset else 0) for a, (_, high) in enumerate(self.nest.reach)
        )

    def pointer(
        self, label: str, dtype: DType, address: cxx.Expr, writes: bool = False
    ) -> cxx.Name:
        name = self.work.locals.fresh(label)
        type = f"{'const ' * (not writes)}{stored_type(dtype)}*"
        self.statements.append(cxx.Let(type, name, address))
        return name

    def in_bank(
        self, slot: Slot, name: str | None, offset: Offset = (), writes: bool = False
    ) -> cxx.Name:
        """A name that holds inside the loop, where a compiler sees that rows share a pointer."""
        row = self.work.locals.fresh(f"{name or 'kept'}_{'out' if writes else 'row'}")
        type = f"{'const ' * (not writes)}{stored_type(slot.dtype)}*"
        self.inside[row] = cxx.Let(type, row, self.work.row_of(slot, self._ahead(offset)))
        return row

    def outside(self, row: cxx.Name) -> cxx.Expr:
        return self.inside[row].value if row in self.inside else row

    def in_scratch(self, label: str, dtype: DType) -> cxx.Name:
        address = cxx.call("om::from", self.work.allocate(label, dtype), lo(self.cells))
        return self.pointer(label, dtype, address, writes=True)

    def written(self, buffer: Buffer, part: Part, point: Offset) -> cxx.Name:
        """The row itself, or if it is not direct, one that must be spread over it."""
        if not self.is_direct(buffer):
            return self.in_scratch(f"{buffer.name}_made", buffer.type.dtype)
        address = self._address(buffer, part, point, {})
        if any(point):  # of the rows that are made at once, the last may lie past the tile
            axis, room = self.work.stage.axes[-2], self.work.allocate("unused", buffer.type.dtype)
            is_due = cxx.Infix("<", self.position(point)[axis], hi(tile(axis)))
            address = cxx.Choice(is_due, address, cxx.call("om::from", room, lo(self.cells)))
        return self.pointer(f"{buffer.name}_out", buffer.type.dtype, address, writes=True)

    def is_direct(self, buffer: Buffer) -> bool:
        """Whether the cells that the loop visits in turn are neighbours in memory."""
        return buffer.row_step(self.inner) == self.stride.step

    def leaves(self, buffer: Buffer, offset: Offset) -> list[int]:
        """The axes, other than the row's own, along which a read may fall outside."""
        outer = (axis for axis in buffer.axes if axis != self.inner)
        return [axis for axis in outer if self._may_leave(buffer, axis, (offset[axis],) * 2)]

    def _may_leave(self, buffer: Buffer, axis: int, along: tuple[int, int]) -> bool:
        low, high = self.nest.reach[axis]
        reach = low + along[0], high + along[1]
        # A buffer on any other span was given all the cells that are read.
        is_whole = buffer.type.box[axis] == WHOLE
        return is_whole and not stays_inside(buffer, self.work.stage.domain, axis, reach)

    def _is_copied(self, read: Read, along: tuple[int, int]) -> bool:
        if self.stride.step > 1 or not self.is_direct(read.buffer):
            return False  # or only at times
        is_near = all(offset in self.loop.in_place for offset in along)
        return self._may_leave(read.buffer, self.inner, along) and not is_near

    def _outer_rules(
        self, read: Read, offset: Offset
    ) -> tuple[dict[int, cxx.Expr], list[cxx.Expr]]:
        """The indices of the row that is read instead, and the tests that no rule changes it."""
        at, leaves = self.position(offset), self.leaves(read.buffer, offset)
        moves = {
            axis: self.work.source_row(read, axis, offset[axis] + self.nest.reach[axis][1])
            for axis in leaves
            if only_moves(read.rules[axis])
        }
        return moves, [contains(WHOLE, a, at[a]) for a in leaves if a not in moves]

    def element(
        self, buffer: Buffer, part: Part, at: Position, moved: dict[int, cxx.Expr]
    ) -> cxx.Expr:
        return self.memory.element(buffer, part, _indices(buffer, at, moved))

    def _address(
        self, buffer: Buffer, part: Part, offset: Offset, moved: dict[int, cxx.Expr]
    ) -> cxx.Expr:
        """A direct row, as a pointer for the loop's numbers."""
        if self.stride.step == 1:
            outer = _indices(buffer, self.position(offset), moved)[:-1]
            return self.memory.row(buffer, part, outer)
        first = lo(self._numbers_in(buffer, offset))
        start = self.element(buffer, part, self.position(offset, first), moved)
        return cxx.call("om::from", cxx.Prefix("&", start), first)

    def _numbers_in(self, buffer: Buffer, offset: Offset) -> cxx.Expr:
        """Those of the loop at which a read finds a cell of the buffer's row."""
        span = spans_of(buffer.type.box)[self.inner]
        return self.work.once("const Range", "inside", self.stride.within(span, offset[self.inner]))

    def _plain(self, read: Read, offset: Offset, along: tuple[int, int]) -> cxx.Name:
        buffer, at, width = read.buffer, self.position(offset), along[1] - along[0]
        dtype, label, needed = buffer.type.dtype, buffer.name, grown(self.cells, along)
        moves, real = self._outer_rules(read, offset)
        address = self._address(buffer, read.part, offset, moves)
        if real:
            room = self.work.allocate(f"{label}_ghosts", dtype, width)
            address = cxx.Choice(cxx.all_of(real), address, self._ghosts(read, at, needed, room))
        if not self._may_leave(buffer, self.inner, along):
            return self.pointer(f"{label}_row", dtype, address)
        # A row of ghosts is built with its ends.
        is_padded = cxx.Prefix("!", cxx.all_of(real)) if real else cxx.Symbol("false")
        rules = self.memory.row_rules(read, at, moves)
        row = cxx.call("om::row", address, extent(self.inner), is_padded, *rules)
        if self._is_copied(read, along):
            room = self.work.allocate(f"{label}_copy", dtype, width)
            return self.pointer(f"{label}_row", dtype, cxx.call("om::window", row, needed, room))
        self.past_ends += along
        name = self.work.locals.fresh(f"{label}_row")
        self.trailing += [name] * (along[0] < 0 and not any(offset))
        self.statements.append(cxx.Let("auto", name, row))
        return name

    def _ghosts(self, read: Read, at: Position, needed: cxx.Expr, room: cxx.Expr) -> cxx.Expr:
        """Builds a row that lies beyond an end whose rule changes values."""
        singly = cxx.Lambda((index(self.inner),), self.memory.padded(read, at))
        if any(self.inner in profile.axes for profile in read.amounts):
            return cxx.call("om::gather", room, needed, singly)
        together = cxx.Lambda((STRETCH,), self.memory.padded_stretch(read, at), "auto")
        has = cells(spans_of(read.buffer.type.box)[self.inner], self.inner)
        return cxx.call("om::gather", room, needed, has, together, singly)

    def _collected(self, read: Read, offset: Offset, reach: tuple[int, int]) -> cxx.Name:
        """A row that is not plain, or that the loop takes at a stride. It may need a copy."""
        buffer, step, dtype = read.buffer, self.stride.step, read.buffer.type.dtype
        along, at = (reach[0] // step, reach[1] // step), self.position(offset)
        (moves, real), has = self._outer_rules(read, offset), self._numbers_in(buffer, offset)
        needed = grown(self.cells, along)
        room = self.work.allocate(f"{buffer.name}_copy", dtype, along[1] - along[0])
        cell = self.element(buffer, read.part, at, moves), self.memory.padded(read, at)
        sources = (cxx.Lambda((index(self.inner),), each) for each in cell)
        inside = cxx.Choice(cxx.all_of(real), has, cxx.braces("Range")) if real else has
        address: cxx.Expr = cxx.call("om::collect", room, needed, inside, *sources)
        if self.is_direct(buffer):
            if self._may_leave(buffer, self.inner, reach):
                real.append(cxx.call(cxx.Member(has, "contains"), needed))
            direct = self._address(buffer, read.part, offset, moves)
            address = cxx.Choice(cxx.all_of(real), direct, address) if real else direct
        return self.pointer(f"{buffer.name}_row", dtype, address)

    def prefetched(self, fetch: Fetch) -> tuple[cxx.Expr, ...] | None:
        """A row, and how far ahead to look if not along it. Its address need not be valid."""
        (buffer, part, offset), stage = fetch, self.work.stage
        if buffer in self.work.local or not self.is_direct(buffer):
            return None
        is_early, step = self.work.loops.fetches_early, -1 if self.nest.reverse else 1
        axis = stage.axes[-2] if is_early else None if stage.sweep == self.inner else stage.sweep
        leads = self._ahead(())
        offset = tuple(n - leads[a] + step * (a == axis) for a, n in enumerate(offset))
        if axis is None:  # the loop has this pointer already
            for (source, its), name in self.reads.items():
                is_same = isinstance(source, Read) and (source.buffer, source.part) == fetch[:2]
                if is_same and its[: self.inner] == offset[: self.inner]:
                    return (name,)
        offset = (*offset[: self.inner], *(0 for _ in offset[self.inner :]))
        address = self._address(buffer, part, offset, {})
        return self.pointer(f"{buffer.name}_next", buffer.type.dtype, address), 0

    def scattered(self, ref: Ref, op: ScatterRead) -> tuple[cxx.Name, int]:
        """The row of scattered amounts, and the offset at which to read it."""
        inner, dtype, at = self.inner, ref.expr.dtype, self.position(ref.offset)
        room, offset = self.work.allocate("scattered", dtype), ref.offset[inner]
        if self.stride.step > 1:
            amount = cxx.Lambda((index(inner),), self.memory.scattered(self.nest, ref, at))
            found, offset = cxx.call("om::gather", room, self.cells, amount), 0
        else:
            row = cxx.Member(self.memory.listing(self.nest, ref.expr), "row")
            needed, period = grown(self.cells, (offset, offset)), extent(inner)
            cell = listed_cell(ref.expr, at[:inner])
            found = cxx.call(row, cell, needed, period if inner in op.cyclic else 0, room)
        return self.pointer("scattered", dtype, found), offset


def _indices(buffer: Buffer, at: Position, moved: dict[int, cxx.Expr]) -> list[cxx.Expr]:
    spans = spans_of(buffer.type.box).items()
    return [moved.get(a, cxx.minus(at[a], bound(span.lower, a))) for a, span in spans]
