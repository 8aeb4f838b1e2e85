"""Runs the passes with several ways to keep values, and takes the one that costs least."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...builder.ir.program import Kernel
from .. import passes
from ..hardware import Cpu
from ..ir.plan import Trace
from ..ir.stages import Stage
from ..lowering.context import Context, KeepPolicy
from ..lowering.form_stages import form_stages
from ..lowering.fuse_scans import fuse_scans
from .cost_model import in_cache
from .loops import LoopPlan, plan_loops

# The operations that a ring must save. With fewer rings, a loop may make several rows at once.
_OTHER_SAVINGS = (6, 100)
_SMALL = 200  # expressions; in a larger kernel, cheap values make little difference
_CLEARLY = 0.95


class Draft(NamedTuple):
    trace: Trace
    loops: dict[Stage, LoopPlan]


def fastest_draft(kernel: Kernel, context: Context, cpu: Cpu) -> Draft:
    drafts = [_finished(trace, context, cpu) for trace in _staged(kernel, context)]

    def cycles(draft: Draft) -> float:
        stages = passes.result(draft.trace).stages
        return in_cache(stages, draft.loops, cpu) * (_CLEARLY if draft is drafts[0] else 1)

    return min(drafts, key=cycles) if len(drafts) > 1 else drafts[0]


def _staged(kernel: Kernel, context: Context) -> Iterator[Trace]:
    """The usual one first, and then any that differ from it only in their rings."""
    lowered = passes.run(passes.start(kernel), context, before=form_stages)
    yield (usual := passes.run(lowered, context, before=fuse_scans))
    stages, policy = passes.result(usual).stages, KeepPolicy.of(context.schedule)
    seen = [[stage.rings for stage in stages]]
    is_open = policy.choice == "auto" and len(passes.result(lowered).exprs) <= _SMALL
    for saving in _OTHER_SAVINGS if is_open else ():
        other = replace(context, keeping=policy._replace(saving=saving))
        trace = passes.run(lowered, other, before=fuse_scans)
        rings = [stage.rings for stage in passes.result(trace).stages]
        if len(rings) == len(stages) and rings not in seen:
            seen.append(rings)
            yield trace


def _finished(trace: Trace, context: Context, cpu: Cpu) -> Draft:
    trace, grid = passes.run(trace, context), context.grid.in_loop_order
    planned = passes.result(trace)
    phases = (phase for stage in planned.stages if stage.on_grid for phase in stage.phases)
    return Draft(trace, {x: plan_loops(x, planned, grid, cpu, context.schedule) for x in phases})
