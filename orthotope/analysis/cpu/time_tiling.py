"""Chooses how many stages share a time tile on the CPU, and in what tiles."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ...builder.ir.program import Routine, loops_in
from ..hardware import Cpu
from ..ir.exprs import DEEPEST
from ..ir.plan import Plan
from ..ir.stages import Stage
from .cost_model import Roofline
from .deferral import Deferral
from .loops import LoopPlan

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
    uncut: int  # a bit for each axis that a time tile of several stages spans
    tile: tuple[int, ...]

    def __str__(self) -> str:
        return (
            f"{self.steps} step(s) per pass, tiles of {' × '.join(map(str, self.tile))}, "
            f"up to {self.threads} thread(s)" + ", may store past the caches" * self.bypass
        )


def bits(numbers: Iterable[int]) -> int:
    return sum(1 << number for number in set(numbers))


def uncut_axes(stage: Stage) -> frozenset[int]:
    """Those that a time tile must span to hold it."""
    return stage.uncut.union(stage.axes[-1:] * _sums_rows(stage))


def _sums_rows(stage: Stage) -> bool:
    """The sums of whole rows are added exactly, so that no time tile shows in the total."""
    return any(total.is_float_sum for total in stage.scalar_totals)


def runs_alone(stage: Stage, uncut: int) -> bool:
    """One that may fail does, so that no later stage goes on from there."""
    return bool(bits(uncut_axes(stage)) & ~uncut) or any(output.failure for output in stage.outputs)


def choose_tilings(
    plan: Plan, cpu: Cpu, loops: Mapping[Stage, LoopPlan], deferral: Deferral, routine: Routine
) -> tuple[Tiling, Tiling]:
    """The fastest that the schedule allows: for a single call, and for a run of many."""
    schedule, extents = plan.schedule.of_routine(routine), plan.grid.extents
    stages, waiting = plan.stages_of(routine), dict(deferral.waits(plan.stages_of(routine)))
    on_grid = [(kernel, stage) for kernel, stage in stages if stage.on_grid]
    model, count = Roofline(on_grid, loops, extents, cpu), max(len(on_grid), 1)
    cached = model.state_bytes <= cpu.private_cache // 2
    candidates = [schedule.tile or extents] if schedule.tile or cached else [*_tiles(model)]
    rows = {x.axes[-1] for _, x in on_grid if len(x.axes) > 1 and _sums_rows(x)}

    @cache
    def fastest(depth: int, uncut: frozenset[int]) -> tuple[float, Tiling]:
        tiles = np.minimum(candidates, extents)
        tiles[:, sorted(uncut | rows)] = np.array(extents)[sorted(uncut | rows)]
        times = np.zeros(1) if cached else model.cycles(depth, tiles, uncut)
        steps = max(depth // count, 1)
        tiling = Tiling(
            cpu.threads,
            1 if schedule.tile else _GRAIN,
            steps,
            depth,
            math.gcd(model.lanes, schedule.tile[-1] if schedule.tile else 0),
            model.bypasses(depth),
            bits(uncut),
            tuple(map(int, tiles[times.argmin()])),
        )
        # The model is not exact, so a deeper time tile must be clearly better.
        return times.min() * (1 + 0.02 * (depth > 1) + 0.002 * math.log2(depth)), tiling

    def choose(many_steps: bool) -> Tiling:
        asked, spanned = schedule.steps_per_pass, [frozenset[int]()]
        if 0 < len(odd := frozenset().union(*(uncut_axes(x) for _, x in on_grid))) < len(extents):
            spanned = [odd] if (asked or 0) > 1 else [*spanned, odd]
        choices = (
            fastest(depth, uncut)
            for uncut in spanned
            for depth in _depths(_runs([x for _, x in stages], waiting, uncut), asked, many_steps)
            if depth > 1 or uncut == spanned[0]
        )
        return min(choices, key=lambda choice: choice[0])[1]

    return choose(any(loop.until is None for loop in loops_in(routine))), choose(True)


def _runs(stages: Sequence[Stage], waiting: Collection[Stage], uncut: Iterable[int]) -> list[int]:
    """The numbers of stages between one barrier and the next."""
    runs = [0]
    for stage in stages:
        is_alone = stage.on_grid and runs_alone(stage, bits(uncut))
        runs += [0] * (is_alone or stage in waiting)
        runs[-1] += stage.on_grid and not is_alone
    return runs


def _depths(runs: Sequence[int], asked: int | None, many_steps: bool) -> list[int]:
    """How many stages a time tile may hold."""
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
