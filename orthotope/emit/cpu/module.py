"""The C++ emitter: puts the functions of a plan into a file, with the state that they share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...analysis.cpu.plan import CpuPlan
from ...analysis.ir.exprs import DEEPEST
from ...builder.ir.program import Routine
from ..syntax import printer
from ..syntax.names import name_everything
from ..syntax.templates import render
from .libm import needs_library, vector_forms
from .routines import Routines
from .totals import MOST_TASKS


@dataclass(frozen=True)
class CppSource:
    """The file, whose `State` holds the extents, two words, the plan's arrays and its scalars."""

    text: str
    entries: Mapping[Routine, str]
    scratch_bytes: int  # for each thread


def emit_cpp(plan: CpuPlan, skeleton: str = "cpu/machine.cpp.j2", **context: Any) -> CppSource:
    """The skeleton puts an owner of storage around the kernels."""
    module = Routines(plan, name_everything(plan))
    for routine in plan.program.routines:
        module.add(routine)
    names, arrays, scalars = module.names, plan.arrays, plan.scalars
    local = dict.fromkeys(buffer for kernel in plan.kernels.values() for buffer in kernel.local)
    cyclic = plan.grid.axes("cyclic")
    shared = range(plan.grid.ndim) if plan.schedule.parallel is None else plan.schedule.parallel
    text = render(
        skeleton,
        [
            "common/numbers.hpp",
            "common/grid.hpp",
            "common/boundaries.hpp.j2",
            "cpu/rows.hpp",
            "cpu/packs.hpp",
            "cpu/loops.hpp",
            "cpu/pipeline.hpp",
        ],
        needs_library=needs_library(plan),
        library_calls=vector_forms(plan),
        flushes=plan.math == "fast",
        name=plan.program.owner.name,
        ndim=plan.grid.ndim,
        deepest=DEEPEST,
        numbers=plan.grid.renumbered and plan.grid.numbers,
        shared=[str(axis in shared).lower() for axis in range(plan.grid.ndim)],
        cyclic=["true" if axis in cyclic else "false" for axis in range(plan.grid.ndim)],
        arrays=[(printer.stored_type(b.type.dtype), b.rank, names[b]) for b in arrays],
        scalars=[(printer.stored_type(b.type.dtype), names[b]) for b in scalars],
        taped=[names[b] for b in arrays if b.type.tape],
        totals=module.totals,
        most_tasks=MOST_TASKS,
        scratch=module.scratch,
        local=[(printer.stored_type(b.type.dtype), b.rank, names[b]) for b in local],
        column_bytes=module.column_bytes,
        functions=[printer.function(function) for function in module.functions],
        routines=[names[routine] for routine in plan.program.routines],
        **context,
    )
    entries = {routine: f"om_run_{names[routine]}" for routine in plan.program.routines}
    sizes = [sum(each.size for each in stage) for stage in module.scratch.values()]
    return CppSource(text, entries, max(sizes, default=0))
