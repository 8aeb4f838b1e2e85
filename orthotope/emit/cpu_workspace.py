"""What the loops of one CPU stage share: names, the tile, rings and other scratch memory."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..analysis.plan import KernelPlan
from ..analysis.stages import Ring, Stage
from ..analysis.targets import Cpu
from ..analysis.tiling import scratch_tile
from ..analysis.vectors import LINE, lanes, leading_reads
from ..builder.dtypes import DType
from ..builder.graph import Offset
from . import loops as ir
from .cells import Cells
from .memory import Memory, position
from .names import Globals, Locals
from .printer import stored_type

WORKER, SCRATCH = ir.Name("worker"), ir.Name("scratch")


class Scratch(NamedTuple):
    """An array in a thread's own memory."""

    type: str
    name: str
    shape: tuple[int, ...]
    size: int  # in bytes


def tile(axis: int) -> ir.Name:
    return ir.Name(f"tile{axis}")


def lo(range_: ir.Expr) -> ir.Expr:
    return ir.Member(range_, "lo")


def hi(range_: ir.Expr) -> ir.Expr:
    return ir.Member(range_, "hi")


def grown(range_: ir.Expr, by: tuple[int, int]) -> ir.Expr:
    return range_ if by == (0, 0) else ir.call(ir.Member(range_, "grown"), *by)


class Workspace:
    def __init__(self, stage: Stage, kernel: KernelPlan, names: Globals, cpu: Cpu) -> None:
        self.stage, self.kernel, self.inner = stage, kernel, stage.axes[-1]
        self.limits, self.leading = scratch_tile(stage, cpu), leading_reads(stage)
        self.plane_axes = sorted(self.limits)[:-1]  # between the stream and the row
        self.locals = Locals()
        self.memory = Memory(kernel, names, self.locals)
        self.cells = Cells(self.memory, self.locals)
        self.scratch: list[Scratch] = []
        self.per_tile: list[ir.Statement] = []
        self._vector = max(lanes(stage, group) for group in stage.groups)
        self._rings = {ring: self._allocate_ring(ring) for ring in stage.rings}

    def allocate(self, label: str, dtype: DType, *shape: int) -> ir.Expr:
        """Scratch memory whose rows hold a whole number of cache lines."""
        per_line = LINE // dtype.itemsize
        name, row = self.locals.fresh(label).text, -(-shape[-1] // per_line) * per_line
        size = math.prod(shape[:-1]) * row * dtype.itemsize
        self.scratch.append(Scratch(stored_type(dtype), name, (*shape[:-1], row), size))
        return ir.Member(SCRATCH, name)

    def row_capacity(self, reach: tuple[int, int]) -> int:
        """The cells in a row that is grown by `reach`, and by what rounding to vectors adds."""
        return self.limits[self.inner] + reach[1] - reach[0] + 4 * self._vector

    def _allocate_ring(self, ring: Ring) -> ir.Expr:
        sizes = [self.limits[a] + ring.reach[a][1] - ring.reach[a][0] for a in self.plane_axes]
        row = self.row_capacity(ring.reach[self.inner])
        label = ring.term.origin.name or "kept"
        return self.allocate(f"{label}_ring", ring.term.dtype, self.stage.planes[ring], *sizes, row)

    def ring_row(self, ring: Ring, offset: Offset) -> ir.Expr:
        """A pointer to a row of a ring, indexed like a row of the grid."""
        at, stream, planes = position(offset), self.stage.stream, self.stage.planes[ring]
        slot = 0 if stream is None or planes == 1 else ir.call(f"om::slot<{planes}>", at[stream])
        row: ir.Expr = ir.Subscript(self._rings[ring], slot)
        for axis in self.plane_axes:
            start = ir.plus(lo(tile(axis)), ring.reach[axis][0])
            row = ir.Subscript(row, ir.minus(at[axis], start))
        # A reader that starts on a whole vector may look up to one further back than it needs.
        first = (ring.reach[self.inner][0] // self._vector - 1) * self._vector
        return ir.call("om::from", row, ir.plus(lo(tile(self.inner)), first))
