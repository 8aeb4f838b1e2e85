"""How the loops of a stage run on a CPU: their tiles, their rings and their vectors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from ...builder.ir.graph import Offset
from ..boxes import Reach, Span
from ..hardware import Cpu
from ..ir.exprs import Read
from ..ir.loop_partition import away_from_ends
from ..ir.stages import Nest, Ring, Stage
from ..ir.windows import stream_axes
from ..legality.checks import parallel_violation
from ..schedule import Schedule
from ..semantics.grid import Grid
from .scratch import RingShape, ring_shapes, scratch_tile
from .vectorise import Vectors, leading_reads, vectorise


class LoopPlan(NamedTuple):
    tile: Mapping[int, int]  # the most cells at once, along the axes that scratch memory limits
    stream_axes: tuple[int, ...]  # the axes along which its nests advance together
    rings: Mapping[Ring, RingShape]
    leading: set[tuple[Reach, Read | Ring, Offset]]  # the reads that it prefetches
    step: int  # between the cells of a row that it takes in turn
    is_across: bool  # whether a recurrence runs along the rows, so that vectors must cross them
    vectors: Mapping[Nest, Vectors]
    # For a sweep, its nest without the tests on the level, and the levels where that is right.
    interior: tuple[Nest, Span] | None


def plan_loops(stage: Stage, grid: Grid, cpu: Cpu, schedule: Schedule) -> LoopPlan:
    """For a stage on the grid, or one phase of a sweep."""
    inner, tile, interior = stage.axes[-1], scratch_tile(stage, cpu), None
    if stage.sweep is not None:
        nest, spans = away_from_ends(stage.nests[0], [stage.sweep])
        interior = (nest, spans[stage.sweep]) if spans else None
    nests = (*stage.nests, interior[0]) if interior else stage.nests
    return LoopPlan(
        tile,
        stream_axes(stage),
        ring_shapes(stage, tile),
        leading_reads(stage),
        _row_step(stage),
        stage.sweep == inner and bool(parallel_violation(stage, inner, grid)),
        {nest: vectorise(stage, nest, schedule.explicit_vectors) for nest in nests},
        interior,
    )


def _row_step(stage: Stage) -> int:
    """That of its region. Or else that of its arrays, at which it goes over a row in turns."""
    inner = stage.axes[-1]
    if stage.strides and (stride := stage.strides[inner]):
        return stride.step
    steps = Counter({1: 0})
    steps.update(filter(None, (buffer.row_step(inner) for buffer in (*stage.reads, *stage.writes))))
    return 1 if stage.rings or stage.undivided else steps.most_common(1)[0][0]
