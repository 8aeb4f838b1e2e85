"""Reads back from a plan what the cost model chose."""

from __future__ import annotations

from collections.abc import Hashable

from ...builder.ir.program import Routine
from ..cpu.time_tiling import choose_tilings
from ..gpu.plan import GpuPlan
from ..ir.counts import cell_count, operations
from ..ir.plan import Plan
from ..schedule import Schedule


def choices_of(plan: Plan, routine: Routine, many_steps: bool) -> tuple[Schedule, Hashable]:
    """Its sizes, on a GPU for the costliest stage; and all choices that are not in the code."""
    written = plan.grid.written
    if not isinstance(plan, GpuPlan):
        tiling = choose_tilings(plan, routine)[many_steps]
        return Schedule(tile=written(tiling.tile), steps_per_pass=tiling.steps), tiling
    fused = plan.time_tiles.get(routine) if many_steps else None
    stages = fused.kernel.stages if fused else [stage for _, stage in plan.stages_of(routine)]
    configs = {stage: plan.configs[stage] for stage in stages if stage.on_grid}
    if not configs:
        return Schedule(), ()
    main = configs[max(configs, key=lambda s: operations(s) * cell_count(s, plan.grid.extents))]
    chosen = Schedule(
        tile=(main.march,) * plan.grid.ndim,
        steps_per_pass=fused.steps if fused else 1,
        block=written(main.threads),
        cells=written(main.thread_tile.cells),
    )
    return chosen, tuple(configs.values())
