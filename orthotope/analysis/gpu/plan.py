"""Plans for a GPU: tries ways to keep values, to share out cells and to fuse calls."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...builder.ir.program import Kernel, Program, Routine, kernel_calls, loops_in
from ..hardware import Gpu
from ..ir.buffers import Buffer
from ..ir.exprs import Coordinate, Read, exprs_under
from ..ir.lowered import LoweredKernel
from ..ir.plan import KernelPlan, Plan
from ..ir.stages import Stage
from ..lowering.fuse_scans import stages_of
from ..lowering.interchange import interchanged
from ..lowering.lower import lower, lower_whole
from ..lowering.placement import KeepPolicy
from ..lowering.simplify import ExprBuilder
from ..lowering.storage import Spares, with_storage
from ..schedule import Schedule
from ..semantics.grid import Grid
from .cost_model import LAUNCH
from .launch_config import MOST_BLOCKS, WARP, LaunchConfig, column_bytes
from .search import ConfigSearch
from .time_fusion import Unfusable, fuse

_MOST_STEPS = 4  # in a pass, unless the schedule asks for more
_MOST_FUSED = 1500  # expressions in a pass; as many again, if the schedule asks for them
_COSTLY = 60  # operations that repay keeping a value in device memory
_HOST_LAUNCH = 2e-5  # seconds of work behind which a launch hides
_LONGEST_REDUCED = 512  # levels
_SHORT = 2**29  # indices below this leave room for sums in 32 bits


class TimeTile(NamedTuple):
    """Several calls of a routine, as one."""

    steps: int
    kernel: KernelPlan
    least: tuple[int, ...]  # the smallest extents for which it is right


@dataclass(frozen=True)
class GpuPlan(Plan):
    configs: Mapping[Stage, LaunchConfig]
    time_tiles: Mapping[Routine, TimeTile]
    seconds: Mapping[Routine, float]  # that a call should take
    short_indices: bool

    @property
    def sweeps(self) -> list[tuple[Stage, LaunchConfig, int]]:
        """Each stage that needs memory for columns, and the axis along which they lie."""
        found = self.configs.items()
        return [(s, b, s.sweep) for s, b in found if s.sweep is not None and column_bytes(s)]

    @property
    def column_words(self) -> int:
        extents = self.grid.extents
        sizes = (
            b.blocks(s, extents) * b.words_per_level(s) * extents[a] for s, b, a in self.sweeps
        )
        return max(sizes, default=0)

    def is_short(self, routine: Routine) -> bool:
        """Whether the device would wait for the host to launch its kernels."""
        return self.seconds[routine] < _HOST_LAUNCH * len(self.stages_of(routine))


class _Draft(NamedTuple):
    seconds: float
    lowered: LoweredKernel
    before: list[Stage]
    after: list[Stage]
    configs: dict[Stage, LaunchConfig]


def make_gpu_plan(program: Program, grid: Grid, gpu: Gpu, schedule: Schedule, math: str) -> GpuPlan:
    schedule, loops = schedule.in_order(grid.order), grid.in_loop_order
    spares, configs = Spares(), dict[Stage, LaunchConfig]()
    planners = {r: _Planner(grid, gpu, schedule.of_routine(r), math) for r in program.routines}

    def accept(draft: _Draft, routine: Routine) -> KernelPlan:
        configs.update(draft.configs)
        own = planners[routine].schedule
        return with_storage(draft.before, draft.after, draft.lowered, spares, loops, own)

    drafts = {kernel: planners[kernel].single(kernel) for kernel in program.kernels}
    kernels = {kernel: accept(draft, kernel) for kernel, draft in drafts.items()}
    time_tiles, seconds = {}, {}
    for routine, planner in planners.items():
        calls = kernel_calls(routine)
        seconds[routine] = sum(drafts[kernel].seconds for kernel in calls)
        if not loops_in(routine) and (found := planner.best_time_tile(calls, seconds[routine])):
            steps, draft, least = found
            in_order = tuple(least[axis] for axis in grid.order)
            time_tiles[routine] = TimeTile(steps, accept(draft, routine), in_order)
            seconds[routine] = draft.seconds / steps
    buffers = (*(Buffer.on(loops, static) for static in program.statics), *spares.all())
    short = _fits_short_indices(buffers, [*configs], loops.extents)
    if not short:
        configs = {s: b._replace(most=min(b.most, MOST_BLOCKS - 1)) for s, b in configs.items()}
    return GpuPlan(
        program, loops, schedule, gpu, math, kernels, buffers, configs, time_tiles, seconds, short
    )


def _reducing_axes(grid: Grid, gpu: Gpu, solver: str) -> list[int]:
    """Those whose columns fit in a block, and are too few to give each processor a warp."""
    return [
        axis
        for axis, length in enumerate(grid.extents)
        if axis not in grid.axes("cyclic") and length <= _LONGEST_REDUCED and solver != "thomas"
        if solver == "reduction"
        or (length >= 16 and math.prod(grid.extents) // length < WARP * gpu.processors)
    ]


def _fits_short_indices(
    buffers: Sequence[Buffer], stages: Sequence[Stage], extents: Sequence[int]
) -> bool:
    sizes = [math.prod(extents), *(math.prod(buffer.shape(extents)) for buffer in buffers)]
    offsets = [n for stage in stages for n in stage.radius]
    for nest in (nest for stage in stages for nest in stage.nests):
        offsets += [abs(n) for t, by in nest.steps if isinstance(t.op, Coordinate) for n in by]
    return max(sizes) < 2 * _SHORT and max([*extents, *offsets]) < _SHORT // 2


@dataclass(frozen=True)
class _Planner:
    grid: Grid
    gpu: Gpu
    schedule: Schedule
    math: str

    def exprs(self) -> ExprBuilder:
        return ExprBuilder(self.grid.ndim, reciprocals=self.math == "fast")

    def single(self, kernel: Kernel) -> _Draft:
        grid, schedule = self.grid, self.schedule
        reducing = [] if self.math == "strict" else _reducing_axes(grid, self.gpu, schedule.solver)
        return self.draft(lower(kernel, grid, self.exprs(), schedule, False, reducing))

    def best_time_tile(
        self, calls: list[Kernel], alone: float
    ) -> tuple[int, _Draft, tuple[int, ...]] | None:
        """The fused steps that save most, if any clearly beat the `alone` seconds of a call."""
        asked, exprs, best = self.schedule.steps_per_pass, self.exprs(), None
        if not asked and isinstance(self.schedule.in_place, tuple):
            return None  # a pass needs a second buffer
        lowered_kernels = {
            k: lower_whole(k, self.grid, exprs, self.schedule) for k in dict.fromkeys(calls)
        }
        sizes = {
            k: len(exprs_under(o.value for o in lowered.writes))
            for k, lowered in lowered_kernels.items()
        }
        size, to_beat = sum(sizes[kernel] for kernel in calls), 0.9 * alone
        most = min(asked or _MOST_STEPS, _MOST_FUSED * (2 if asked else 1) // max(size, 1))
        if not asked and not _feeds_back([*lowered_kernels.values()]):
            most = min(most, 1)
        for steps in range(most, 0, -1) if asked else range(1, most + 1):
            if not size or steps * len(calls) == 1:
                continue
            try:
                lowered, least = fuse(
                    [lowered_kernels[kernel] for kernel in calls] * steps, self.grid, exprs
                )
            except Unfusable:
                continue
            if any(n < needed for n, needed in zip(self.grid.extents, least, strict=True)):
                continue
            draft = self.draft(lowered, may_split=bool(asked))
            if asked:
                return steps, draft, least
            if draft.seconds / steps < to_beat:
                best, to_beat = (steps, draft, least), 0.95 * draft.seconds / steps
            elif steps > 1:
                break
        return best

    def draft(self, lowered: LoweredKernel, may_split: bool = True) -> _Draft:
        """Registers and overlaps limit how deep a stage's rings can go. Past that, it is split."""
        lowered, policy = interchanged(lowered, self.grid), KeepPolicy.of(self.schedule)
        drafts = [self._draft(lowered, policy)]
        is_settled = self.schedule.split is not None and drafts[0].seconds < math.inf
        if may_split and not is_settled and any(stage.rings for stage in drafts[0].configs):
            depth = max(nest.depth for stage in drafts[0].configs for nest in stage.nests)
            others = [policy._replace(deepest=n) for n in {depth // 2, depth // 3} - {0}]
            others += [KeepPolicy(policy.choice, _COSTLY, deepest) for deepest in (math.inf, -1)]
            # A schedule that names its block gets rings wherever they fit in it.
            if not self.schedule.block or drafts[0].seconds == math.inf:
                drafts += [self._draft(lowered, each) for each in others]
        return min(drafts, key=lambda draft: draft.seconds)

    def _draft(self, lowered: LoweredKernel, policy: KeepPolicy) -> _Draft:
        before, after = stages_of(lowered, self.grid.in_loop_order, policy)
        search = ConfigSearch(self.grid.in_loop_order, self.gpu, self.schedule, self.math == "fast")
        choices = {stage: search.best(stage) for stage in before + after if stage.on_grid}
        others = sum(not stage.on_grid or bool(stage.scalar_totals) for stage in before + after)
        seconds = LAUNCH * others + sum(seconds for seconds, _ in choices.values())
        return _Draft(seconds, lowered, before, after, {s: b for s, (_, b) in choices.items()})


def _feeds_back(calls: Sequence[LoweredKernel]) -> bool:
    """Whether a second step would see an array that the first has written."""
    outputs = [output for call in calls for output in call.writes]
    written = {replace(output.buffer, role="state") for output in outputs}
    reads = (expr.op for expr in exprs_under(output.value for output in outputs))
    return any(isinstance(read, Read) and read.buffer in written for read in reads)
