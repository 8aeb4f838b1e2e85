"""Chooses how many stages share a time tile on the CPU, and in what tiles."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from ...builder.ir.program import Routine, loops_in
from ..hardware import Cpu
from ..ir.barriers import barrier
from ..ir.exprs import DEEPEST
from ..ir.plan import Plan
from ..ir.stages import Stage
from .cost_model import Roofline

_GRAIN = 200_000  # the operations that repay waking a thread
_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_SIDES = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 128, 256, 1024, 4096)
_ROWS = (128, 256, 512, 1024, 2048, 4096, 16384)


class Tiling(NamedTuple):
    """How one routine runs. The generated code reads it at run time, so it never recompiles."""

    threads: int
    grain: int  # the least work worth giving to a thread
    steps: int  # calls that share a time tile
    depth: int  # stages that share a time tile
    align: int  # rows are cut at multiples of this
    bypass: bool  # whether a time tile of one stage writes past the caches
    tile: tuple[int, ...]

    def __str__(self) -> str:
        return (
            f"{self.steps} step(s) per pass, tiles of {' × '.join(map(str, self.tile))}, "
            f"up to {self.threads} thread(s)" + ", may store past the caches" * self.bypass
        )


def choose_tilings(plan: Plan, cpu: Cpu, routine: Routine) -> tuple[Tiling, Tiling]:
    """The fastest that the schedule allows: for a single call, and for a run of many."""
    schedule, extents = plan.schedule.of_routine(routine), plan.grid.extents
    stages = [(kernel, stage) for kernel, stage in plan.stages_of(routine) if stage.on_grid]
    model, count = Roofline(stages, extents, cpu), max(len(stages), 1)
    cached = model.state_bytes <= cpu.private_cache // 2
    candidates = [schedule.tile or extents] if schedule.tile or cached else [*_tiles(model)]
    tiles = np.array([*dict.fromkeys(tuple(map(min, tile, extents)) for tile in candidates)])

    @cache
    def fastest(depth: int) -> tuple[float, Tiling]:
        times = np.zeros(1) if cached else model.cycles(depth, tiles)
        tiling = Tiling(
            cpu.threads,
            1 if schedule.tile else _GRAIN,
            max(depth // count, 1),
            depth,
            math.gcd(model.lanes, schedule.tile[-1] if schedule.tile else 0),
            model.bypasses(depth),
            tuple(map(int, tiles[times.argmin()])),
        )
        # The model is not exact, so a deeper time tile must be clearly better.
        return times.min() * (1 + 0.04 * (depth > 1) + 0.002 * math.log2(depth)), tiling

    def choose(many_steps: bool) -> Tiling:
        depths = _depths([stage for _, stage in stages], schedule.steps_per_pass, many_steps)
        return min(map(fastest, depths), key=lambda choice: choice[0])[1]

    return choose(any(loop.until is None for loop in loops_in(routine))), choose(True)


def _depths(stages: list[Stage], asked: int | None, many_steps: bool) -> list[int]:
    """How many stages a time tile may hold."""
    runs = [0]
    for stage in stages:
        runs[-1] += stage.is_tileable
        if barrier(stage):
            runs.append(0)
    longest, repeats = max(*runs, 1), many_steps and len(runs) == 1
    if asked is not None:
        return [longest * (min(asked, max(DEEPEST // longest, 1)) if repeats else 1)]
    whole = [longest * steps for steps in (_STEPS if repeats else [1])]
    return [n for n in (*(n for n in _STEPS if n < longest), *whole) if n <= DEEPEST]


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
