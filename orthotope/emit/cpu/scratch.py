"""What the loops of one CPU stage share: names, the tile, rings and other scratch memory."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ...analysis.boxes import hull
from ...analysis.cpu.loops import LoopPlan
from ...analysis.cpu.scratch import RingShape
from ...analysis.cpu.vectorise import lanes
from ...analysis.hardware import LINE
from ...analysis.ir.exprs import Read
from ...analysis.ir.plan import KernelPlan
from ...analysis.ir.stages import Stage
from ...builder.ir.dtypes import DType
from ...builder.ir.graph import Offset
from ..common.addressing import Memory, index
from ..common.body import Cells
from ..syntax import cxx
from ..syntax.names import Globals, Locals
from ..syntax.printer import stored_type
from .strides import EVERY, LoopStride

BOX, WORKER, SCRATCH = cxx.Name("box"), cxx.Name("worker"), cxx.Name("scratch")
RUN = cxx.Name("run")  # neighbouring rows that all lie away from the ends, or a single one
ONE_ROW = RingShape(1, ())


class Scratch(NamedTuple):
    """An array in a thread's own memory."""

    type: str
    name: str
    shape: tuple[int, ...]
    size: int  # in bytes


def tile(axis: int) -> cxx.Name:
    return cxx.Name(f"tile{axis}")


def lo(range_: cxx.Expr) -> cxx.Expr:
    return cxx.Member(range_, "lo")


def hi(range_: cxx.Expr) -> cxx.Expr:
    return cxx.Member(range_, "hi")


def grown(range_: cxx.Expr, by: tuple[int, int]) -> cxx.Expr:
    return range_ if by == (0, 0) else cxx.call(cxx.Member(range_, "grown"), *by)


def _in_lines(cells: int, dtype: DType) -> int:
    per_line = LINE // dtype.itemsize
    return -(-cells // per_line) * per_line


class Slot(NamedTuple):
    """The place of a row among those that share a bank, so that one pointer serves them all."""

    dtype: DType
    shape: RingShape
    member: int
    first: int  # the cell at which a vector starts, counted from the start of the tile


class Workspace:
    def __init__(self, stage: Stage, loops: LoopPlan, kernel: KernelPlan, names: Globals) -> None:
        self.stage, self.loops, self.kernel, self.inner = stage, loops, kernel, stage.axes[-1]
        self.locals, self.local = Locals(), kernel.local
        self.memory = Memory(kernel, names, self.locals)
        self.cells = Cells(self.memory, self.locals)
        self.loop_stride = LoopStride.of(stage, loops.step)
        # The variables of the loops around a row, from the outermost, and what runs once in each.
        *outer, last = [BOX, *map(index, stage.axes[:-1])]
        counters = [*outer, *[RUN] * bool(outer), last, *[EVERY] * self.loop_stride.has_phases]
        self.hoisted: dict[cxx.Name, list[cxx.Statement]] = {name: [] for name in counters}
        self._depths = {name: depth for depth, name in enumerate(counters)}
        self.run_offsets: list[int] = []  # at which rows are found for a run at a time
        self._names: dict[cxx.Expr, cxx.Name] = {}
        self._arrays: list[Scratch] = []
        self._banks: dict[tuple[DType, RingShape], str] = {}
        self._members = Counter[tuple[DType, RingShape]]()
        parts = (loop.nest for row in loops.rows.values() for loop in row)
        self._vector = max(lanes(stage, nest) for nest in parts)
        self._reach = hull(nest.reach for nest in stage.nests)
        self.free: dict[DType, list[int]] = defaultdict(list)  # members that hold no value now
        self.slots = {
            ring: self.slot(ring.expr.dtype, loops.rows[nest][0].first, loops.rings[ring])
            for nest in stage.nests
            for ring in nest.rings
        }

    def once(self, type: str, label: str, value: cxx.Expr) -> cxx.Name:
        """A variable that is set outside all the loops on which its value does not depend."""
        if value not in self._names:
            self._names[value] = name = self.locals.fresh(label)
            self._depths[name] = max([0, *(self._depths.get(x, 0) for x in cxx.names_in(value))])
            [*self.hoisted.values()][self._depths[name]].append(cxx.Let(type, name, value))
        return self._names[value]

    def end_of_row(
        self, lower: Callable[[cxx.Name], list[cxx.Statement]]
    ) -> tuple[cxx.Name, list[cxx.Statement]]:
        """The variable and the body of a loop over the ends of a row, inside all the others."""
        end = self.locals.fresh("end")
        self._depths[end], self.hoisted[end] = len(self.hoisted), []
        body = lower(end)
        return end, self.hoisted.pop(end) + body

    def source_row(self, read: Read, axis: int, offset: int) -> cxx.Expr:
        """The index of the row that a rule copies. In a run of rows, it only counts up."""
        in_runs = (
            axis == self.stage.axes[-2] and axis != self.stage.sweep and not self.stage.strides
        )
        start = lo(RUN) if in_runs else index(axis)
        source = self.memory.source_index(read, axis, cxx.plus(start, offset))
        if not in_runs:
            return self.once("const Index", index(axis).text, source)
        self.run_offsets.append(offset)
        return cxx.plus(index(axis), self.once("const Index", "shift", cxx.minus(source, start)))

    def allocate(self, label: str, dtype: DType, width: int = 0) -> cxx.Expr:
        """Scratch memory for one row, and `width` more cells."""
        name, cells = self.locals.fresh(label).text, _in_lines(self.pitch(dtype) + width, dtype)
        self._arrays.append(Scratch(stored_type(dtype), name, (cells,), cells * dtype.itemsize))
        return cxx.Member(SCRATCH, name)

    def pitch(self, dtype: DType) -> int:
        """The cells in a row, with what rings and rounding add: an odd number of lines."""
        low, high = self._reach[self.inner]
        line = LINE // dtype.itemsize
        return _in_lines(self.loops.tile[self.inner] + high - low + 5 * self._vector, dtype) | line

    def slot(self, dtype: DType, first: int, shape: RingShape = ONE_ROW) -> Slot:
        key = dtype, shape
        if key not in self._banks:
            self._banks[key] = self.locals.fresh("bank").text
        self._members[key] += 1
        return Slot(dtype, shape, self._members[key] - 1, first)

    def row_of(self, slot: Slot, at: Offset) -> cxx.Expr:
        """A pointer to a bank's row at an offset from the results, indexed like the grid's."""
        (count, strides), age = slot.shape, 0
        newest: cxx.Expr = 0
        for axis, stride in strides:
            low, high = self._reach[axis]
            ahead = cxx.minus(cxx.plus(index(axis), high - low), lo(tile(axis)))
            newest, age = (
                cxx.plus(newest, cxx.times(ahead, stride)),
                age + (high - at[axis]) * stride,
            )
        turn: cxx.Expr = 0
        if count > 1:
            turn = self.once("const Index", "turn", cxx.call(f"om::slot<{count}>", newest))
            turn = cxx.call(f"om::earlier<{count}>", turn, age % count) if age % count else turn
        bank = cxx.Subscript(cxx.Member(SCRATCH, self._banks[slot[:2]]), turn)
        # A reader that starts on a whole vector may look up to one further back than it needs.
        start = (self._reach[self.inner][0] // self._vector - 1) * self._vector
        first = lo(self.loop_stride.numbers(tile(self.inner)))
        rows = cxx.call("om::base", bank, cxx.plus(first, start))
        place = slot.member * self.pitch(slot.dtype) + -slot.first % self._vector
        return cxx.plus(self.once("auto", "rows", rows), place)

    @property
    def scratch(self) -> list[Scratch]:
        banks = []
        for (dtype, shape), name in self._banks.items():
            sizes = shape.rows, self._members[dtype, shape] * self.pitch(dtype)
            banks.append(
                Scratch(stored_type(dtype), name, sizes, math.prod(sizes) * dtype.itemsize)
            )
        return banks + self._arrays
