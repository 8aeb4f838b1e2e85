"""How the loops of a stage run on a CPU: their tiles, their rings and their vectors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...builder.ir.dtypes import DType
from ..boxes import Span, spans_of
from ..hardware import Cpu
from ..ir.counts import nest_operations
from ..ir.exprs import Coordinate
from ..ir.loop_partition import away_from_ends
from ..ir.plan import KernelPlan
from ..ir.stages import Nest, Ring, Stage
from ..ir.windows import stream_axes
from ..legality.checks import parallel_violation
from ..schedule import Schedule
from ..semantics.grid import Grid
from .fission import hoisted, split
from .prefetch import Fetch, prefetches
from .register_tiles import jammed
from .scratch import RingShape, ring_shapes, scratch_tile
from .vectorise import can_pack, first_vector, types

_MOST_REPEATED = 600  # operations that the packs at the ends of a row may add to the code
_MOST_AT_END = 4  # packs
_LONG = 5000  # operations in a stage, beside which a copy of a row costs nothing


class RowLoop(NamedTuple):
    """One loop along a row, for all of a nest's work or a part."""

    nest: Nest
    vector: DType  # as many cells are in a vector as of this type
    is_packed: bool  # whether its vectors are explicit
    is_hoisted: bool  # whether it runs once for all the rows of a tile
    # How far along the row it may read arrays in place. Other reads past an end need a copy.
    in_place: range
    first: int  # where a vector starts, counted from the start of the tile
    fetches: Sequence[Fetch] = ()

    @property
    def height(self) -> int:
        """The rows that it makes at once."""
        return len(self.nest.points) or 1


class LoopPlan(NamedTuple):
    tile: Mapping[int, int]  # the most cells at once, along the axes that scratch memory limits
    stream_axes: tuple[int, ...]  # the axes along which its nests advance together
    rings: Mapping[Ring, RingShape]
    fetches_early: bool  # whether its loops fetch the next rows, results included
    step: int  # between the cells of a row that it takes in turn
    is_across: bool  # whether a recurrence runs along the rows, so that vectors must cross them
    overwrites: bool  # whether its outputs replace what it reads
    rows: Mapping[Nest, Sequence[RowLoop]]
    # For a sweep, its nest without the tests on the level, and the levels where that is right.
    interior: tuple[Nest, Span] | None
    # Likewise for any other nest that makes choices near walls, with a span along each such axis.
    unwalled: Mapping[Nest, tuple[Nest, Mapping[int, Span]]]

    def usual(self, nest: Nest) -> Nest:
        """What most cells take of a nest."""
        return self.unwalled[nest][0] if nest in self.unwalled else nest

    @property
    def height(self) -> int:
        return max(loop.height for row in self.rows.values() for loop in row)


def plan_loops(
    stage: Stage, kernel: KernelPlan, grid: Grid, cpu: Cpu, schedule: Schedule
) -> LoopPlan:
    """For a stage on the grid, or one phase of a sweep."""
    inner, tile, interior = stage.axes[-1], scratch_tile(stage, cpu), None
    if stage.sweep is not None:
        nest, spans = away_from_ends(stage.nests[0], [stage.sweep])
        interior = (nest, spans[stage.sweep]) if spans else None
    is_across = stage.sweep == inner and bool(parallel_violation(stage, inner, grid))
    unwalled = dict(_unwalled(stage)) if stage.sweep is None and _row_step(stage) == 1 else {}
    usual = [unwalled[nest][0] if nest in unwalled else nest for nest in stage.nests]
    nests = dict.fromkeys([*stage.nests, *usual, *(interior[:1] if interior else ())])
    overwrites = not {*map(kernel.home, stage.reads)}.isdisjoint(map(kernel.home, stage.writes))
    is_short = sum(map(nest_operations, nests)) < _LONG

    def is_packed(nest: Nest) -> bool:
        return schedule.explicit_vectors and can_pack(nest, inner)

    def row_loops(nest: Nest) -> Iterator[RowLoop]:
        (once, rest), first = hoisted(nest, inner), first_vector(nest, inner)
        # Each pack that may read past an end has code of its own, so long code gets few or none.
        packs = min(_MOST_REPEATED // (2 * nest_operations(nest)), _MOST_AT_END) * is_short
        parts = [once] * bool(once.steps) + split(rest, inner, overwrites)
        if len(nests) == len(parts) == 1 and not overwrites and is_packed(rest):
            parts = [jammed(stage, rest, cpu)]
        for part in parts:
            packed = is_packed(part)
            vector = types(part, inner)[-1 if packed else 0]
            in_place = _in_place(stage, nest, packed * packs * cpu.vector_bytes // vector.itemsize)
            yield RowLoop(part, vector, packed, part is once, in_place, first)

    rows = {nest: list(row_loops(nest)) for nest in nests}
    for together in [usual, *([interior[:1]] if interior else [])]:
        places = [(x, k) for x in together for k, loop in enumerate(rows[x]) if not loop.is_hoisted]
        fetches, fetches_early = prefetches(stage, [rows[nest][k].nest for nest, k in places])
        for (nest, k), each in zip(places, fetches, strict=True):
            rows[nest][k] = rows[nest][k]._replace(fetches=each)
    return LoopPlan(
        tile,
        stream_axes(stage),
        ring_shapes(stage, tile),
        fetches_early,
        _row_step(stage),
        is_across,
        overwrites,
        rows,
        interior,
        unwalled,
    )


def _unwalled(stage: Stage) -> Iterator[tuple[Nest, tuple[Nest, dict[int, Span]]]]:
    for nest in stage.nests:
        ops = (expr.op for expr, _ in nest.steps if expr not in nest.inputs)
        axes = {op.axis for op in ops if isinstance(op, Coordinate) and op.finds_walls}
        if axes and (found := away_from_ends(nest, axes))[1]:
            yield nest, found


def _in_place(stage: Stage, nest: Nest, most: int) -> range:
    """The offsets at which it reads at most so many cells past an end."""
    inner = stage.axes[-1]
    (low, high), (before, after) = nest.reach[inner], spans_of(stage.domain)[inner].overhang
    return range(before - low - most, most - high - after + 1) if most else range(0)


def _row_step(stage: Stage) -> int:
    """That of its region. Or else that of its arrays, at which it goes over a row in turns."""
    inner = stage.axes[-1]
    if stage.strides and (stride := stage.strides[inner]):
        return stride.step
    steps = Counter({1: 0})
    steps.update(filter(None, (buffer.row_step(inner) for buffer in (*stage.reads, *stage.writes))))
    return 1 if stage.rings or stage.undivided else steps.most_common(1)[0][0]
