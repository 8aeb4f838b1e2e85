"""The CUDA emitter: a kernel for each stage."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...analysis.gpu.launch_config import MOST_PARTIALS, LaunchConfig
from ...analysis.gpu.plan import GpuPlan
from ...analysis.ir.buffers import Buffer
from ...analysis.ir.plan import KernelPlan
from ...analysis.ir.stages import Stage
from ...analysis.report.explain import summary
from ...builder.ir.dtypes import BOOL
from ...builder.ir.statics import Static
from ..common.addressing import STATE, extent
from ..syntax import cxx, printer
from ..syntax.names import name_everything
from ..syntax.templates import render
from .kernel import MARCH, STOPPED, GpuArrays, GpuStage, entry_threads, lower_entries
from .totals import WORKSPACE

_SCALARS = cxx.Name("scalars")


@dataclass(frozen=True, eq=False)
class DeviceKernel:
    """A kernel that takes `arrays`, the scalars, the workspace, the extents and the march."""

    name: str
    stage: Stage
    config: LaunchConfig | None  # of a stage on the grid
    arrays: tuple[Buffer, ...]
    has_halves: bool  # then it also takes a box, and whether to run the tiles inside or the others


@dataclass(frozen=True)
class CudaSource:
    text: str
    kernels: Mapping[Stage, DeviceKernel]


def emit_cuda(plan: GpuPlan) -> CudaSource:
    module = CudaModule(plan, linkage='extern "C" ')
    return CudaSource(module.render("gpu/machine.cu.j2"), module.kernels)


class CudaModule:
    def __init__(self, plan: GpuPlan, linkage: str) -> None:
        self.plan, self.names, self._linkage = plan, name_everything(plan), linkage
        has_flags = any(scalar.type.dtype == BOOL for scalar in plan.scalars)
        self._may_stop = has_flags or bool(plan.program.failures)
        self._functions: list[str] = []
        self._coarse = {planned: each.graph.coarse for each, planned in plan.kernels.items()}
        self.kernels = {
            stage: self.define(
                f"{self.names[kernel]}stage{number}", stage, kernel, plan.configs.get(stage)
            )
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

    def _scalar(self, static: Static) -> cxx.Expr:
        return cxx.call("Index", cxx.Member(STATE, self.names[Buffer.scalar(static)]))

    def define(
        self, name: str, stage: Stage, kernel: KernelPlan, config: LaunchConfig | None
    ) -> DeviceKernel:
        grid, stretches, extents = self.plan.grid, {}, {}
        if coarse := self._coarse.get(kernel):
            grid = replace(grid, resizable=True)
            extents = {grid.numbers.index(a): self._scalar(x) for a, x in coarse.extents.items()}
            stretches = {
                Buffer.on(grid, array): (Buffer.on(grid, table), self._scalar(coarse.start))
                for array, table in coarse.tables.items()
            }
        arrays = GpuArrays(stage, kernel, self.names, self.plan.aliased, stretches)
        if config:
            lowering = GpuStage(stage, kernel, grid, config, self.names)
            threads, body, halves = config.size, lowering.lower(), lowering.halves
        else:
            threads, body = entry_threads(stage)[1], lower_entries(stage, kernel, self.names)
            halves = []
        sizes = [
            ("Index", each) for each in (*map(extent, range(len(stage.domain))), MARCH, *halves)
        ]
        parameters = [*arrays.parameters, ("Scalars*", _SCALARS), ("u64*", WORKSPACE), *sizes]
        bounds = f"{threads}, 1" if config and config.is_alone else threads
        head = f"{self._linkage}__global__ void __launch_bounds__({bounds})"
        opening = cxx.Let("Scalars&", STATE, cxx.Prefix("*", _SCALARS))
        stop = [cxx.If(STOPPED, [cxx.Return()])] if self._may_stop else []
        resized = (cxx.Assign(extent(axis), length) for axis, length in extents.items())
        body = [opening, *stop, *resized, *arrays.views, *body]
        code = cxx.Function(summary(stage), head, name, parameters, body)
        self._functions.append(printer.function(code))
        return DeviceKernel(name, stage, config, arrays.buffers, has_halves=bool(halves))
