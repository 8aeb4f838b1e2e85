"""Plans for a CPU."""

from __future__ import annotations

from ...builder.ir.program import Program
from ..hardware import Cpu
from ..ir.buffers import Buffer
from ..ir.plan import Plan
from ..lowering.fuse_scans import stages_of
from ..lowering.interchange import interchanged
from ..lowering.lower import lower
from ..lowering.placement import KeepPolicy
from ..lowering.simplify import ExprBuilder
from ..lowering.storage import Spares, with_storage
from ..schedule import Schedule
from ..semantics.grid import Grid


def make_plan(program: Program, grid: Grid, cpu: Cpu, schedule: Schedule, math: str) -> Plan:
    spares, kernels, loops = Spares(), {}, grid.in_loop_order
    for kernel in program.kernels:
        own, exprs = schedule.of_routine(kernel), ExprBuilder(grid.ndim, reciprocals=math == "fast")
        lowered = interchanged(lower(kernel, grid, exprs, own, strided_loops=True), grid)
        stages = stages_of(lowered, loops, KeepPolicy.of(own))
        kernels[kernel] = with_storage(*stages, lowered, spares, loops, own)
    buffers = (*(Buffer.on(loops, static) for static in program.statics), *spares.all())
    return Plan(program, loops, schedule.in_order(grid.order), cpu, math, kernels, buffers)
