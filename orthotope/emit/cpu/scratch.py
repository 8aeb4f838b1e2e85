"""What the loops of one CPU stage share: names, the tile, rings and other scratch memory."""

from __future__ import annotations

import math
from typing import NamedTuple

from ...analysis.cpu.loops import LoopPlan
from ...analysis.hardware import LINE
from ...analysis.ir.plan import KernelPlan
from ...analysis.ir.stages import Ring, Stage
from ...builder.ir.dtypes import DType
from ...builder.ir.graph import Offset
from ..common.addressing import Memory, index
from ..common.body import Cells
from ..syntax import cxx
from ..syntax.names import Globals, Locals
from ..syntax.printer import stored_type
from .strides import LoopStride

BOX, WORKER, SCRATCH = cxx.Name("box"), cxx.Name("worker"), cxx.Name("scratch")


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


class Workspace:
    def __init__(self, stage: Stage, loops: LoopPlan, kernel: KernelPlan, names: Globals) -> None:
        self.stage, self.loops, self.kernel, self.inner = stage, loops, kernel, stage.axes[-1]
        self.locals, self.local = Locals(), kernel.local
        self.memory = Memory(kernel, names, self.locals)
        self.cells = Cells(self.memory, self.locals)
        self.loop_stride = LoopStride.of(stage, loops.step)
        self.has_packs = False
        self.scratch: list[Scratch] = []
        self.per_tile: list[cxx.Statement] = []
        vectors = [(nest, loops.vectors[nest]) for nest in stage.nests]
        self._vector = max(each.lanes for _, each in vectors)
        self._starts = {ring: each.first for nest, each in vectors for ring in nest.rings}
        self._rings = {ring: self._allocate_ring(ring) for ring in stage.rings}

    def allocate(self, label: str, dtype: DType, *shape: int) -> cxx.Expr:
        """Scratch memory whose rows hold a whole number of cache lines."""
        name, row = self.locals.fresh(label).text, _in_lines(shape[-1], dtype)
        size = math.prod(shape[:-1]) * row * dtype.itemsize
        self.scratch.append(Scratch(stored_type(dtype), name, (*shape[:-1], row), size))
        return cxx.Member(SCRATCH, name)

    def row_capacity(self, reach: tuple[int, int]) -> int:
        """The cells in a row that is grown by `reach`, and by what rounding to vectors adds."""
        return self.loops.tile[self.inner] + reach[1] - reach[0] + 4 * self._vector

    def pitch(self, ring: Ring) -> int:
        """The distance from one of a ring's rows to the next."""
        return _in_lines(self.row_capacity(ring.reach[self.inner]), ring.expr.dtype)

    def _allocate_ring(self, ring: Ring) -> cxx.Expr:
        label = ring.expr.origin.name or "kept"
        return self.allocate(
            f"{label}_ring", ring.expr.dtype, self.loops.rings[ring].rows, self.pitch(ring)
        )

    def ring_row(self, ring: Ring, offset: Offset) -> cxx.Expr:
        """A pointer to a row of a ring, indexed like a row of the grid."""
        rows, strides = self.loops.rings[ring]
        number: cxx.Expr = 0
        for axis, stride in strides.items():
            ahead = cxx.plus(
                cxx.minus(index(axis), lo(tile(axis))), offset[axis] - ring.reach[axis][0]
            )
            number = cxx.plus(number, cxx.times(ahead, stride))
        slot = cxx.call(f"om::slot<{rows}>", number) if rows > 1 else 0
        row = cxx.Subscript(self._rings[ring], slot)
        # A reader that starts on a whole vector may look up to one further back than it needs.
        start = self._starts[ring]
        first = start + ((ring.reach[self.inner][0] - start) // self._vector - 1) * self._vector
        return cxx.call("om::from", row, cxx.plus(lo(tile(self.inner)), first))
