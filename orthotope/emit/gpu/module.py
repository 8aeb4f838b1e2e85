"""The CUDA emitter: a kernel for each stage, and one more where a stage reduces to scalars."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...analysis.gpu.launch_config import MOST_PARTIALS, LaunchConfig
from ...analysis.gpu.plan import GpuPlan
from ...analysis.ir.buffers import Buffer
from ...analysis.ir.plan import KernelPlan
from ...analysis.ir.stages import Stage
from ...analysis.report.explain import summary
from ...builder.ir.dtypes import BOOL
from ..common.addressing import STATE, extent
from ..syntax import cxx, printer
from ..syntax.names import name_everything
from ..syntax.templates import render
from .kernel import (
    MARCH,
    PARTIALS,
    STOPPED,
    GpuArrays,
    GpuStage,
    entry_threads,
    finish_totals,
    lower_entries,
)

FINISHERS = 256  # threads that combine partial totals
_SCALARS, _COUNT = cxx.Name("scalars"), cxx.Name("count")
_SHARED = [("Scalars*", _SCALARS), ("u64*", PARTIALS)]


@dataclass(frozen=True, eq=False)
class DeviceKernel:
    """A kernel that takes `arrays`, the scalars, the partial totals, the extents and the march."""

    name: str
    stage: Stage
    config: LaunchConfig | None = None  # of a stage on the grid
    arrays: tuple[Buffer, ...] = ()
    finishes: bool = False  # it combines the stage's partial totals, and takes only their number
    has_halves: bool = (
        False  # it also takes a box, and whether to run the tiles inside or the others
    )


@dataclass(frozen=True)
class CudaSource:
    text: str
    kernels: Mapping[Stage, list[DeviceKernel]]
    workspace: int  # words, for partial totals and columns


def emit_cuda(plan: GpuPlan) -> CudaSource:
    module = CudaModule(plan, linkage='extern "C" ')
    text = module.render("gpu/machine.cu.j2")
    workspace = module.most_totals * MOST_PARTIALS + plan.column_words + 1
    return CudaSource(text, module.kernels, workspace)


class CudaModule:
    def __init__(self, plan: GpuPlan, linkage: str) -> None:
        self.plan, self.names, self._linkage = plan, name_everything(plan), linkage
        self.most_totals = max((len(stage.scalar_totals) for stage in plan.configs), default=0)
        has_flags = any(scalar.type.dtype == BOOL for scalar in plan.scalars)
        self._may_stop = has_flags or bool(plan.program.failures)
        self._functions: list[str] = []
        self.kernels = {
            stage: self._kernels(f"{self.names[kernel]}stage{number}", stage, kernel)
            for _, kernel in plan.all_kernels
            for number, stage in enumerate(kernel.stages)
        }

    def render(self, skeleton: str, **context: Any) -> str:
        plan = self.plan
        return render(
            skeleton,
            ["common/numbers.hpp", "common/grid.hpp", "common/boundaries.hpp.j2", "gpu/blocks.cuh"],
            name=plan.program.owner.name,
            index="i32" if plan.short_indices else "i64",
            scalars=[(printer.stored_type(b.type.dtype), self.names[b]) for b in plan.scalars],
            numbers=plan.grid.renumbered and plan.grid.numbers,
            most_partials=MOST_PARTIALS,
            linkage=self._linkage,
            functions=self._functions,
            **context,
        )

    def _kernels(self, name: str, stage: Stage, kernel: KernelPlan) -> list[DeviceKernel]:
        main = self.define(name, stage, kernel, self.plan.configs.get(stage))
        return [main, self._define_finish(main, kernel)] if stage.scalar_totals else [main]

    def define(
        self, name: str, stage: Stage, kernel: KernelPlan, config: LaunchConfig | None
    ) -> DeviceKernel:
        arrays = GpuArrays(stage, kernel, self.names, self.plan.aliased)
        if config:
            lowering = GpuStage(stage, kernel, self.plan.grid, config, self.names)
            threads, body, halves = config.size, lowering.lower(), lowering.halves
        else:
            threads, body = entry_threads(stage)[1], lower_entries(stage, kernel, self.names)
            halves = []
        sizes = [
            ("Index", each) for each in (*map(extent, range(len(stage.domain))), MARCH, *halves)
        ]
        parameters = [*arrays.parameters, *_SHARED, *sizes]
        self._add(summary(stage), threads, name, parameters, arrays.views + body)
        return DeviceKernel(name, stage, config, arrays.buffers, has_halves=bool(halves))

    def _define_finish(self, launch: DeviceKernel, kernel: KernelPlan) -> DeviceKernel:
        name, body = (
            f"{launch.name}_totals",
            finish_totals(launch.stage, kernel, self.names, _COUNT),
        )
        parameters = [*_SHARED, ("Index", _COUNT)]
        self._add("Combines the totals of its blocks.", FINISHERS, name, parameters, body)
        return DeviceKernel(name, launch.stage, launch.config, finishes=True)

    def _add(
        self,
        comment: str,
        threads: int,
        name: str,
        parameters: list[tuple[str, cxx.Name]],
        body: list[cxx.Statement],
    ) -> None:
        head = f"{self._linkage}__global__ void __launch_bounds__({threads})"
        opening = cxx.Let("Scalars&", STATE, cxx.Prefix("*", _SCALARS))
        stop = [cxx.If(STOPPED, [cxx.Return()])] if self._may_stop else []
        body = [opening, *stop, *body]
        code = cxx.Function(comment, head, name, parameters, body)
        self._functions.append(printer.function(code))
