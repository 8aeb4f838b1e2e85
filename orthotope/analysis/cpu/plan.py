"""Plans for a CPU: the shared passes, then the loops of each stage and the time tiles."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ...builder.ir.program import Kernel, Program, Routine
from .. import passes
from ..hardware import LINE, Cpu
from ..ir.barriers import Barrier, barrier
from ..ir.buffers import Buffer
from ..ir.plan import KernelPlan, Plan
from ..ir.stages import Stage
from ..lowering.context import Context
from ..schedule import Schedule
from ..semantics.grid import Grid
from .deferral import Deferral
from .drafts import fastest_draft
from .loops import LoopPlan
from .points import Overtaking, rides_along
from .time_tiling import Tiling, choose_tilings, runs_alone


@dataclass(frozen=True, kw_only=True)
class CpuPlan(Plan):
    line = LINE, "cache lines"

    cpu: Cpu
    loops: Mapping[Stage, LoopPlan]  # for each phase of the stages on the grid

    @cached_property
    def tilings(self) -> dict[Routine, tuple[Tiling, Tiling]]:
        """For a single call, and for a run of many. The code reads them at run time."""
        return {routine: self.tilings_on(self.grid, routine) for routine in self.program.routines}

    @cached_property
    def waiting(self) -> set[Stage]:
        """The stages off the grid that must wait for the time tile to end."""
        stages = ((stage, each) for each in self.kernels.values() for stage in each.stages)
        allows = Overtaking(self).allows
        return {stage for stage, kernel in stages if not (stage.on_grid or allows(stage, kernel))}

    @cached_property
    def deferral(self) -> Deferral:
        return Deferral(self.kernels.values())

    def barriers(self, routine: Routine) -> list[Barrier]:
        stages, uncut = self.stages_of(routine), self.tilings[routine][1].uncut
        alone = (stage for _, stage in stages if stage.on_grid and runs_alone(stage, uncut))
        found = [*filter(None, map(barrier, alone)), *(x for _, x in self.deferral.waits(stages))]
        return list(dict.fromkeys(found))

    @cached_property
    def riding(self) -> set[Stage]:
        """The samples that are taken in each tile, just before the next stage overwrites it."""
        stages = ((stage, each) for each in self.kernels.values() for stage in each.stages)
        return {stage for stage, kernel in stages if stage.entries and rides_along(stage, kernel)}

    def tilings_on(self, grid: Grid, routine: Routine) -> tuple[Tiling, Tiling]:
        """Those for any size."""
        return choose_tilings(
            replace(self, grid=grid), self.cpu, self.loops, self.deferral, routine
        )

    def skew(self, stage: Stage, kernel: Kernel) -> tuple[int, ...]:
        """The least that keeps its dependences, or what the schedule asks for."""
        return tuple(map(max, stage.radius, self.schedule.of_routine(kernel).skew or stage.radius))

    def describe_schedule(self, routine: Routine) -> str:
        single, many = (x._replace(tile=self.grid.written(x.tile)) for x in self.tilings[routine])
        return str(many) + f"; for a single call, {single}" * (single != many)

    def choices(self, routine: Routine, many_steps: bool) -> tuple[Schedule, Hashable]:
        tiling = self.tilings[routine][many_steps]
        return Schedule(tile=self.grid.written(tiling.tile), steps_per_pass=tiling.steps), tiling


def plan_for_cpu(program: Program, grid: Grid, cpu: Cpu, schedule: Schedule, math: str) -> CpuPlan:
    kernels: dict[Kernel, KernelPlan] = {}
    traces, loops, spares = {}, dict[Stage, LoopPlan](), tuple[Buffer, ...]()
    for kernel in program.kernels:
        own = schedule.of_routine(kernel)
        context = Context(grid=grid, schedule=own, math=math, contracts=True, spares=spares)
        trace, own_loops = fastest_draft(kernel, context, cpu)
        kernels[kernel] = planned = passes.result(trace)
        traces[planned], spares = trace, planned.spares
        loops |= own_loops
    return CpuPlan(
        program=program,
        grid=grid.in_loop_order,
        schedule=schedule.in_order(grid.order),
        math=math,
        kernels=kernels,
        traces=traces,
        cpu=cpu,
        loops=loops,
    )
