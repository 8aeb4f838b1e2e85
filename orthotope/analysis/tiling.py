"""Chooses how many stages share a pass through memory on the CPU, and in what tiles."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..builder.kernels import Routine
from .plan import Plan
from .roofline import Roofline
from .stages import Stage
from .targets import Cpu
from .vectors import lanes

_ROW_LINES = 256  # the most cache lines of a row that scratch memory holds
_SHORTEST_ROW = 256  # that a tile with rings should have
_RIMS = 4  # how many times wider than its rim that tile should be
_MOST_SCRATCH = 2**23
_GRAIN = 200_000  # the operations that repay waking a thread
_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_DEEPEST = 128  # stages in a pass, as in pipeline.hpp
_SIDES = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 128, 256, 1024, 4096)
_ROWS = (128, 256, 512, 1024, 2048, 4096, 16384)


class Tiling(NamedTuple):
    """How one routine runs. The generated code reads it at run time, so it never recompiles."""

    threads: int
    grain: int  # the least work worth giving to a thread
    steps: int  # calls that share a pass
    depth: int  # stages that share a pass
    align: int  # rows are cut at multiples of this
    bypass: bool  # whether a pass of one stage writes past the caches
    tile: tuple[int, ...]

    def __str__(self) -> str:
        return (
            f"{self.steps} step(s) per pass, tiles of {' × '.join(map(str, self.tile))}, "
            f"up to {self.threads} thread(s)" + ", may store past the caches" * self.bypass
        )


def choose_tiling(plan: Plan, routine: Routine, many_steps: bool) -> Tiling:
    """The fastest that the schedule allows, for a run of many steps or for a single call."""
    cpu, schedule, extents = plan.target, plan.schedule, plan.grid.extents
    assert isinstance(cpu, Cpu)
    stages = [(kernel, stage) for kernel, stage in plan.stages_of(routine) if stage.axes]
    model, count = Roofline(stages, extents, cpu), max(len(stages), 1)
    depths = _depths([stage for _, stage in stages], schedule.steps_per_pass, many_steps)
    if model.state_bytes <= cpu.private_cache // 2:
        depth, tile = depths[0], schedule.tile or extents
    else:
        tiles = np.array(
            [[*map(min, schedule.tile, extents)]]
            if schedule.tile
            else [*dict.fromkeys(_tiles(model))]
        )
        times = np.array([model.cycles(depth, np.minimum(tiles, extents)) for depth in depths])
        # The model is not exact, so a deeper pass must be clearly better.
        times *= np.array([1 + 0.04 * (n > 1) + 0.002 * math.log2(n) for n in depths])[:, None]
        row, column = np.unravel_index(times.argmin(), times.shape)
        depth, tile = depths[row], tuple(map(int, tiles[column]))
    tile = tuple(map(min, tile, extents))
    return Tiling(
        cpu.threads,
        1 if schedule.tile else _GRAIN,
        max(depth // count, 1),
        depth,
        math.gcd(model.lanes, schedule.tile[-1] if schedule.tile else 0),
        model.bypasses(depth),
        tile,
    )


def _depths(stages: list[Stage], asked: int | None, many_steps: bool) -> list[int]:
    """How many stages a pass may hold. It ends wherever a result of the whole grid is needed."""
    runs = [0]
    for stage in stages:
        runs[-1] += stage.shares_passes
        if not stage.shares_passes or any(output.combine for output in stage.outputs):
            runs.append(0)
    longest, repeats = max(*runs, 1), many_steps and len(runs) == 1
    if asked is not None:
        return [longest * (min(asked, max(_DEEPEST // longest, 1)) if repeats else 1)]
    whole = [longest * steps for steps in (_STEPS if repeats else [1])]
    return [n for n in (*(n for n in _STEPS if n < longest), *whole) if n <= _DEEPEST]


def _tiles(model: Roofline) -> Iterator[tuple[int, ...]]:
    """Larger ones first, which win a tie. The axes between the stream and the row share a size."""
    *outer, length = model.extents
    longest = max(outer, default=1)
    sides = [longest, *(side for side in reversed(_SIDES) if side < longest)]
    rows = [length, *(row for row in reversed(_ROWS) if row < length)]
    for row, planes, side, thin in itertools.product(rows, sides, sides, (False, True)):
        # Along an axis with no shifts, a tile loses nothing by being one cell thick.
        sizes = (
            planes if axis == model.stream else 1 if thin and not model.radius[axis] else side
            for axis in range(len(outer))
        )
        yield (*sizes, row)


def scratch_tile(stage: Stage, cpu: Cpu) -> dict[int, int]:
    """The most cells that a stage takes at once along the axes that its scratch memory spans."""
    inner, stream = stage.axes[-1], stage.stream
    across = [] if stream is None else [axis for axis in stage.axes[:-1] if axis > stream]
    longest = _ROW_LINES * max(lanes(stage, group) for group in stage.groups)
    column = max(sum(ring.term.dtype.itemsize * n for ring, n in stage.planes.items()), 1)
    cells = cpu.private_cache // 2 // column
    if not across:
        return {inner: _power_of_two(min(longest, max(cells, 64)))}
    row = max(cells // 16 ** len(across), 64)
    if len(across) == 1:  # each tile computes its rim again, which costs more than a slower cache
        side = _RIMS * max(high - low for low, high in (g.reach[across[0]] for g in stage.groups))
        room = min(cpu.shared_cache, _MOST_SCRATCH) // column
        cells = max(cells, min(_SHORTEST_ROW * side, room))
        row = max(cells // max(side, 16), _SHORTEST_ROW)
    row = _power_of_two(min(longest, row))
    return dict.fromkeys(across, max(4, int((cells / row) ** (1 / len(across))))) | {inner: row}


def _power_of_two(most: int) -> int:
    return 1 << most.bit_length() - 1
