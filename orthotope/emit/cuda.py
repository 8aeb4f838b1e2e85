"""The CUDA emitter: a kernel for each stage, and one more where a stage reduces to scalars."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..analysis.explain import summary
from ..analysis.launches import MOST_PARTIALS, thread_axes
from ..analysis.plan import KernelPlan, Plan
from ..analysis.stages import Stage
from ..analysis.terms import Buffer
from ..builder.kernels import Kernel
from . import loops as ir
from . import printer
from .cells import scalar_stage
from .gpu_stage import BUILTINS, PARTIALS, GpuStage, finish_totals
from .memory import STATE, extent
from .names import Globals
from .skeletons import arrays_of, name_everything, render, scalars_of

_SCALARS, _COUNT = ir.Name("scalars"), ir.Name("count")


@dataclass(frozen=True, eq=False)
class Launch:
    """A kernel that takes `arrays`, the scalars, the partial totals, and then the extents."""

    name: str
    stage: Stage
    arrays: tuple[Buffer, ...] = ()
    finishes: bool = False  # it combines the stage's partial totals, and takes their number last


@dataclass(frozen=True)
class CudaSource:
    text: str
    arrays: list[Buffer]
    scalars: list[Buffer]
    launches: Mapping[Kernel, tuple[list[Launch], list[Launch]]]  # before and after the swaps
    most_totals: int


def emit_cuda(plan: Plan) -> CudaSource:
    names, functions = name_everything(plan), []
    launches: dict[Kernel, tuple[list[Launch], list[Launch]]] = {}
    for routine, kernel in plan.kernels.items():
        launches[routine] = [], []
        for number, stage in enumerate(kernel.stages):
            for launch, function in _kernels(
                f"{names[routine]}stage{number}", stage, kernel, names
            ):
                launches[routine][number >= len(kernel.before)].append(launch)
                functions.append(printer.function(function, BUILTINS))
    text = render(
        "machine.cu.j2",
        ["numbers.hpp", "grid.hpp", "blocks.cuh"],
        name=plan.program.owner.name,
        scalars=[(printer.stored_type(b.form.dtype), names[b]) for b in scalars_of(plan)],
        most_partials=MOST_PARTIALS,
        functions=functions,
    )
    totals = [
        len(stage.scalar_totals) for kernel in plan.kernels.values() for stage in kernel.stages
    ]
    return CudaSource(text, arrays_of(plan), scalars_of(plan), launches, max(totals, default=0))


def _kernels(
    name: str, stage: Stage, kernel: KernelPlan, names: Globals
) -> Iterator[tuple[Launch, ir.Function]]:
    shared = [("Scalars*", _SCALARS), ("u64*", PARTIALS)]
    extents = [("Index", extent(axis)) for axis in range(len(stage.domain))]
    opening: list[ir.Statement] = [
        ir.Let("Scalars&", STATE, ir.Prefix("*", _SCALARS)),
        ir.If(ir.Member(STATE, "stopped"), [ir.Return()]),
    ]
    if stage.axes:
        lowering = GpuStage(stage, kernel, names)
        arrays, pointers, body = lowering.arrays, lowering.parameters(), lowering.lower()
    else:
        arrays, pointers, body = (), [], scalar_stage(stage, kernel, names)
    head = _head(math.prod(thread_axes(stage).values()))
    function = ir.Function(summary(stage), head, name, pointers + shared + extents, opening + body)
    yield Launch(name, stage, arrays), function
    if stage.scalar_totals:
        comment, body = (
            "Combines the totals of its blocks.",
            finish_totals(stage, kernel, names, _COUNT),
        )
        parameters = [*shared, ("Index", _COUNT)]
        function = ir.Function(comment, _head(256), f"{name}_totals", parameters, opening + body)
        yield Launch(function.name, stage, finishes=True), function


def _head(threads: int) -> str:
    return f'extern "C" __global__ void __launch_bounds__({threads})'
