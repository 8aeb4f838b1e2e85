"""Runs the passes with several ways to keep values and to fuse calls, and times each on paper."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...builder.ir.program import Kernel
from .. import passes
from ..hardware import Gpu
from ..ir.barriers import Barrier
from ..ir.effects import Turn
from ..ir.exprs import Expr, Read, exprs_under
from ..ir.lowered import LoweredKernel
from ..ir.plan import Trace
from ..ir.stages import Stage
from ..lowering.context import Context, KeepPolicy
from ..lowering.form_stages import form_stages
from ..lowering.renames import rename_copies
from ..lowering.storage import assign_storage
from ..semantics.grid import Grid
from .costs import FITTED
from .launch_config import WARP, LaunchConfig
from .search import ConfigSearch
from .time_fusion import Unfusable, fuse_calls

_MOST_STEPS = 4  # in a time tile, unless the schedule asks for more
_MOST_FUSED = 1500  # expressions in a time tile; as many again, if the schedule asks for them
_COSTLY = 60  # operations that repay keeping a value in device memory
_LONGEST_REDUCED = 512  # levels


class Draft(NamedTuple):
    """Stages that have no storage yet."""

    seconds: float
    trace: Trace
    context: Context
    configs: dict[Stage, LaunchConfig]
    steps: int = 1  # the calls that it makes
    least: tuple[int, ...] = ()  # the smallest extents for which those are right


@dataclass(frozen=True)
class Drafter:
    context: Context
    gpu: Gpu

    def single(self, kernel: Kernel) -> Draft:
        context = self.context
        if context.math != "strict":
            reducing = _reducing_axes(context.grid, self.gpu, context.schedule.solver)
            context = replace(context, reducing=tuple(reducing))
        if not kernel.graph.coarse:
            return self._best(passes.start(kernel), context)
        # Over MPI, a coarse grid may be larger than the subdomain's spare arrays.
        draft = self._best(passes.start(kernel), context, may_split=not context.grid.has_halos)
        return draft._replace(configs={x: self._resizable(y) for x, y in draft.configs.items()})

    def _resizable(self, config: LaunchConfig) -> LaunchConfig:
        """Only the device knows the grid's size, so the blocks that fill it take tiles in turn."""
        most = self.gpu.processors * max(self.gpu.threads // config.size, 1)
        return config._replace(most=most, thread_tile=config.thread_tile._replace(vectors=False))

    def time_tile(self, calls: list[Kernel], alone: float) -> Draft | Barrier | None:
        """The fused steps that save most, if any clearly beat the `alone` seconds of a call."""
        context, schedule = replace(self.context, regions="merged"), self.context.schedule
        if not (asked := schedule.steps_per_pass) and isinstance(schedule.in_place, tuple):
            return None  # a time tile needs a second buffer
        lowered = {
            kernel: passes.result(passes.run(passes.start(kernel), context, before=rename_copies))
            for kernel in dict.fromkeys(calls)
        }
        sizes = {kernel: len(_array_exprs(each)) for kernel, each in lowered.items()}
        size, to_beat = sum(sizes[kernel] for kernel in calls), 0.9 * alone
        most = min(asked or _MOST_STEPS, _MOST_FUSED * (2 if asked else 1) // max(size, 1))
        if not asked and not _feeds_back([*lowered.values()]):
            most = min(most, 1)
        best, obstacle = None, None
        for steps in range(most, 0, -1) if asked else range(1, most + 1):
            if not size or steps * len(calls) == 1:
                continue
            try:
                fused, least = fuse_calls([lowered[kernel] for kernel in calls] * steps, context)
            except Unfusable as error:
                obstacle = Barrier(*error.args)
                continue
            if any(n < needed for n, needed in zip(context.grid.extents, least, strict=True)):
                continue
            trace = {"regroup_sums": passes.verified(fused, context, "fuse_calls")}
            draft = self._best(trace, context, bool(asked))._replace(steps=steps, least=least)
            if asked:
                return draft
            if draft.seconds / steps < to_beat:
                best, to_beat = draft, 0.95 * draft.seconds / steps
            elif steps > 1:
                break
        return best or obstacle

    def _best(self, trace: Trace, context: Context, may_split: bool = True) -> Draft:
        """Registers and overlaps limit how deep a stage's rings can go. Past that, it is split."""
        trace, schedule = passes.run(trace, context, before=form_stages), context.schedule
        policy = KeepPolicy.of(schedule)
        drafts = [first := self._draft(trace, replace(context, keeping=policy))]
        is_settled = schedule.split is not None and first.seconds < math.inf
        if may_split and not is_settled and any(stage.rings for stage in first.configs):
            depth = max(nest.depth for stage in first.configs for nest in stage.nests)
            others = [policy._replace(deepest=n) for n in {depth // 2, depth // 3} - {0}]
            others += [KeepPolicy(policy.choice, _COSTLY, deepest) for deepest in (math.inf, -1)]
            # A schedule that names its block gets rings wherever they fit in it.
            if not schedule.block or first.seconds == math.inf:
                drafts += [self._draft(trace, replace(context, keeping=each)) for each in others]
        return min(drafts, key=lambda draft: draft.seconds)

    def _draft(self, trace: Trace, context: Context) -> Draft:
        trace = passes.run(trace, context, before=assign_storage)
        stages, grid = passes.result(trace).stages, context.grid.in_loop_order
        search = ConfigSearch(grid, self.gpu, context.schedule, context.math == "fast")
        choices = {stage: search.best(stage) for stage in stages if stage.on_grid}
        others = sum(not stage.on_grid for stage in stages)
        seconds = FITTED.launch * others + sum(seconds for seconds, _ in choices.values())
        return Draft(seconds, trace, context, {s: config for s, (_, config) in choices.items()})


def _reducing_axes(grid: Grid, gpu: Gpu, solver: str) -> list[int]:
    """Those whose columns fit in a block, and are too few to give each processor a warp."""
    return [
        axis
        for axis, length in enumerate(grid.extents)
        if axis not in grid.axes("cyclic") and length <= _LONGEST_REDUCED and solver != "thomas"
        if solver == "reduction"
        or (length >= 16 and math.prod(grid.extents) // length < WARP * gpu.processors)
    ]


def _array_exprs(call: LoweredKernel) -> tuple[Expr, ...]:
    return exprs_under(output.value for output in call.outputs(Turn.ARRAYS))


def _feeds_back(calls: Sequence[LoweredKernel]) -> bool:
    """Whether a second step would see an array that the first has written."""
    written = {replace(x.buffer, role="state") for call in calls for x in call.outputs(Turn.ARRAYS)}
    ops = (expr.op for call in calls for expr in _array_exprs(call))
    return any(isinstance(op, Read) and op.buffer in written for op in ops)
