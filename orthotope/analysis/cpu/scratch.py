"""Sizes a CPU thread's own memory: the tile that a stage takes at once, and its rings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ...builder.ir.graph import Offset
from ..hardware import Cpu
from ..ir.stages import Ring, Stage
from ..ir.windows import ring_reads, ring_windows, stream_axes
from .vectorise import lanes

_ROW_LINES = 256  # the most cache lines of a row that scratch memory holds
_SHORTEST_ROW = 384  # that a tile with rings should have
_OVERLAPS = 4  # how many times wider than its overlap that tile should be
_MOST_SCRATCH = 2**23


class RingShape(NamedTuple):
    """Rows are numbered in the order in which they are made, and the newest `rows` are held."""

    rows: int
    strides: tuple[tuple[int, int], ...]  # an axis, and what a step along it adds to that number


def scratch_tile(stage: Stage, cpu: Cpu) -> dict[int, int]:
    """The most cells that a stage takes at once along the axes that its scratch memory spans."""
    inner, across = stage.axes[-1], stream_axes(stage)[1:]
    longest = _ROW_LINES * max(lanes(stage, nest) for nest in stage.nests)
    # Of its newest plane, a ring holds only the last few rows.
    windows = ring_windows(stage).items()
    held = (ring.expr.dtype.itemsize * (each.depth - bool(across)) for ring, each in windows)
    column = max(sum(held), 1)
    cells = cpu.private_cache // 2 // column
    if not across:
        return {inner: _power_of_two(min(longest, max(cells, 64)))}
    row = max(cells // 16 ** len(across), 64)
    if len(across) == 1:  # computing the overlap again costs more than a slower cache
        side = _OVERLAPS * warm_up(stage, across[0])
        room = min(cpu.shared_cache, _MOST_SCRATCH) // column
        cells = max(cells, min(_SHORTEST_ROW * side, room))
        row = max(cells // max(side, 32), _SHORTEST_ROW)
    row = min(longest, row) // 64 * 64
    return dict.fromkeys(across, max(4, int((cells / row) ** (1 / len(across))))) | {inner: row}


def ring_shapes(stage: Stage, tile: Mapping[int, int]) -> dict[Ring, RingShape]:
    lengths = {axis: tile.get(axis, 0) + warm_up(stage, axis) for axis in stream_axes(stage)}
    return {ring: _shape(ring, reads, lengths) for ring, reads in ring_reads(stage).items()}


def warm_up(stage: Stage, axis: int) -> int:
    """The steps that rings take before the first results."""
    return max(high - low for low, high in (nest.reach[axis] for nest in stage.nests))


def _shape(ring: Ring, reads: set[Offset], lengths: Mapping[int, int]) -> RingShape:
    ages = [[made - n for (_, made), n in zip(ring.reach, each, strict=True)] for each in reads]
    strides, stride = {}, 1
    for axis in reversed([*lengths]):
        if not any(age[a] for age in ages for a in lengths if a <= axis):
            break  # no read looks back along this axis, or along an outer one
        strides[axis] = stride
        stride *= lengths[axis]
    oldest = max(sum(age[axis] * n for axis, n in strides.items()) for age in ages)
    return RingShape(oldest + 1, tuple(sorted(strides.items())))


def _power_of_two(most: int) -> int:
    return 1 << most.bit_length() - 1
