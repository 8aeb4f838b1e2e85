"""All that the C++ engine needs of a plan, in a form that can be cached."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ...analysis.cpu.plan import CpuPlan
from ...analysis.cpu.time_tiling import Tiling
from ...analysis.ir.buffers import Buffer
from ...analysis.ir.counts import long_routines, most_work
from ...builder.ir.program import Routine, loops_in
from ...emit.cpu.module import emit_cpp

# Operations in a first batch, and in a call that is cut up. Slow numbers can cost 100 times more.
_BATCH_WORK, _LONG_WORK = 10**8, 10**9


class Entry(NamedTuple):
    symbol: str
    single: Tiling
    many: Tiling
    batch: int
    stages: int  # on the grid, in a call; 0 if some work at points, which may lie anywhere
    is_long: bool


class Module(NamedTuple):
    source: str
    entries: Mapping[str, Entry]  # by the routine's name
    arrays: list[Buffer]
    scalars: list[Buffer]
    state_bytes: int
    scratch_bytes: int  # for each thread


def module_of(plan: CpuPlan) -> Module:
    code, long = emit_cpp(plan), long_routines(plan, _LONG_WORK)

    def entry(routine: Routine) -> Entry:
        single, many = plan.tilings[routine]
        per_pass = 1 if loops_in(routine) else many.steps
        batch = per_pass * -(-_BATCH_WORK // (most_work(plan, routine) * per_pass))
        stages = [stage for _, stage in plan.stages_of(routine) if stage.axes]
        count = 0 if any(stage.entries for stage in stages) else len(stages)
        return Entry(code.entries[routine], single, many, batch, count, routine in long)

    entries = {routine.name: entry(routine) for routine in plan.program.routines}
    size = sum(plan.sizes.values())
    return Module(code.text, entries, plan.arrays, plan.scalars, size, code.scratch_bytes)
