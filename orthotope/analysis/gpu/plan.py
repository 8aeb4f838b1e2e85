"""Plans for a GPU: the best draft of each kernel, and of a time tile for each routine."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from ...builder.ir.program import Program, Routine, kernel_calls, loops_in, statics_in
from .. import passes
from ..hardware import SECTOR, Gpu
from ..ir.barriers import Barrier
from ..ir.buffers import Buffer
from ..ir.counts import cell_count, operations
from ..ir.exprs import Coordinate
from ..ir.plan import KernelPlan, Plan, TimeTile, Trace
from ..ir.stages import Stage
from ..lowering.context import Context
from ..schedule import Schedule
from ..semantics.grid import Grid
from .drafts import Draft, Drafter
from .launch_config import MOST_BLOCKS, LaunchConfig, column_bytes

_HOST_LAUNCH = 2e-5  # seconds of work behind which a launch hides
_SHORT = 2**29  # indices below this leave room for sums in 32 bits


@dataclass(frozen=True, kw_only=True)
class GpuPlan(Plan):
    line = SECTOR, "transactions"

    configs: Mapping[Stage, LaunchConfig]
    seconds: Mapping[Routine, float]  # that a call should take
    unfusable: Mapping[Routine, Barrier]  # what keeps its calls apart
    short_indices: bool = False

    @property
    def sweeps(self) -> list[tuple[Stage, LaunchConfig, int]]:
        """Each stage that needs memory for columns, and the axis along which they lie."""
        found = self.configs.items()
        return [
            (s, config, s.sweep) for s, config in found if s.sweep is not None and column_bytes(s)
        ]

    @property
    def total_words(self) -> int:
        sizes = (config.total_words(stage) for stage, config in self.configs.items())
        return max(sizes, default=1)

    @property
    def column_words(self) -> int:
        extents = self.grid.extents
        sizes = (
            config.blocks(s, extents) * config.words_per_level(s) * extents[a]
            for s, config, a in self.sweeps
        )
        return max(sizes, default=0)

    def is_short(self, routine: Routine) -> bool:
        """Whether the device would wait for the host to launch its kernels."""
        return self.seconds[routine] < _HOST_LAUNCH * len(self.stages_of(routine))

    def barriers(self, routine: Routine) -> list[Barrier]:
        return [self.unfusable[routine]] if routine in self.unfusable else []

    @property
    def most_extents(self) -> tuple[int, ...]:
        """Indices must not overflow, and a column for cyclic reduction must fit a block."""
        most = [2**28] * self.grid.ndim if self.short_indices else [*super().most_extents]
        for stage, config in self.configs.items():
            for axis in stage.solves:
                most[axis] = min(most[axis], config.threads[axis])
        return tuple(most)

    def describe_schedule(self, routine: Routine) -> str:
        steps = self.time_tiles[routine].steps if routine in self.time_tiles else 1
        return f"{steps} step(s) per pass, {32 if self.short_indices else 64}-bit indices"

    def describe_stage(self, stage: Stage) -> list[str]:
        return [self.configs[stage].describe(stage, self.grid.numbers)] if stage.on_grid else []

    def choices(self, routine: Routine, many_steps: bool) -> tuple[Schedule, Hashable]:
        """The sizes are those of the costliest stage."""
        fused, grid = self.time_tiles.get(routine) if many_steps else None, self.grid
        stages = fused.kernel.stages if fused else [stage for _, stage in self.stages_of(routine)]
        if not (configs := {stage: self.configs[stage] for stage in stages if stage.on_grid}):
            return Schedule(), ()
        main = configs[max(configs, key=lambda s: operations(s) * cell_count(s, grid.extents))]
        chosen = Schedule(
            tile=(main.march,) * grid.ndim,
            steps_per_pass=fused.steps if fused else 1,
            block=grid.written(main.threads),
            cells=grid.written(main.thread_tile.cells),
        )
        return chosen, tuple(configs.values())


def plan_for_gpu(program: Program, grid: Grid, gpu: Gpu, schedule: Schedule, math: str) -> GpuPlan:
    schedule = schedule.in_order(grid.order)
    traces: dict[KernelPlan, Trace] = {}
    configs: dict[Stage, LaunchConfig] = {}

    def drafter(routine: Routine) -> Drafter:
        own = schedule.of_routine(routine)
        return Drafter(Context(grid=grid, schedule=own, math=math, regions="masked"), gpu)

    def accept(draft: Draft) -> KernelPlan:
        spares = [*traces][-1].spares if traces else ()
        trace = passes.run(draft.trace, replace(draft.context, spares=spares))
        planned: KernelPlan = passes.result(trace)
        traces[planned] = trace
        configs.update(draft.configs)
        return planned

    drafts = {kernel: drafter(kernel).single(kernel) for kernel in program.kernels}
    kernels = {kernel: accept(draft) for kernel, draft in drafts.items()}
    time_tiles, seconds, unfusable = {}, {}, {}
    for routine in program.routines:
        calls = kernel_calls(routine)
        seconds[routine] = sum(drafts[kernel].seconds for kernel in calls)
        if loops_in(routine) or any(x.is_taped or x.is_scratch for x in statics_in(routine)):
            continue
        found = drafter(routine).time_tile(calls, seconds[routine])
        if isinstance(found, Barrier):
            unfusable[routine] = found
        elif found:
            least = tuple(found.least[axis] for axis in grid.order)
            time_tiles[routine] = TimeTile(found.steps, accept(found), least)
            seconds[routine] = found.seconds / found.steps
    plan = GpuPlan(
        program=program,
        grid=grid.in_loop_order,
        schedule=schedule,
        math=math,
        kernels=kernels,
        traces=traces,
        time_tiles=time_tiles,
        configs=configs,
        seconds=seconds,
        unfusable=unfusable,
    )
    if _fits_short_indices(plan.buffers, [*configs], plan.grid.extents):
        return replace(plan, short_indices=True)
    capped = {s: each._replace(most=min(each.most, MOST_BLOCKS - 1)) for s, each in configs.items()}
    return replace(plan, configs=capped)


def _fits_short_indices(
    buffers: Sequence[Buffer], stages: Sequence[Stage], extents: Sequence[int]
) -> bool:
    sizes = [math.prod(extents), *(math.prod(buffer.shape(extents)) for buffer in buffers)]
    offsets = [n for stage in stages for n in stage.radius]
    for nest in (nest for stage in stages for nest in stage.nests):
        offsets += [
            abs(n) for expr, by in nest.steps if isinstance(expr.op, Coordinate) for n in by
        ]
    return max(sizes) < 2 * _SHORT and max([*extents, *offsets]) < _SHORT // 2
