"""The CUDA emitter: a kernel for each stage, and one more where a stage reduces to scalars."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..analysis.blocks import MOST_PARTIALS, Blocking
from ..analysis.explain import summary
from ..analysis.gpu_plan import GpuPlan
from ..analysis.plan import KernelPlan
from ..analysis.stages import Stage
from ..analysis.terms import Buffer
from . import loops as ir
from . import printer
from .cells import scalar_stage
from .gpu_stage import BUILTINS, MARCH, PARTIALS, GpuStage, finish_totals
from .memory import STATE, extent
from .names import Globals
from .skeletons import arrays_of, name_everything, render, scalars_of

FINISHERS = 256  # threads that combine partial totals
_SCALARS, _COUNT = ir.Name("scalars"), ir.Name("count")


@dataclass(frozen=True, eq=False)
class Launch:
    """A kernel that takes `arrays`, the scalars, the partial totals, the extents and the march."""

    name: str
    stage: Stage
    blocking: Blocking | None = None  # a stage of scalars runs on one thread
    arrays: tuple[Buffer, ...] = ()
    finishes: bool = False  # it combines the stage's partial totals, and takes only their number


class Launches(NamedTuple):
    before: list[Launch]
    swaps: tuple[tuple[Buffer, Buffer], ...]
    after: list[Launch]


@dataclass(frozen=True)
class CudaSource:
    text: str
    arrays: list[Buffer]
    scalars: list[Buffer]
    launches: Mapping[KernelPlan, Launches]
    most_totals: int


def emit_cuda(plan: GpuPlan) -> CudaSource:
    names, functions, launches = name_everything(plan), [], {}
    kernels = {names[routine]: kernel for routine, kernel in plan.kernels.items()}
    kernels |= {f"{names[r]}times{each.steps}_": each.kernel for r, each in plan.passes.items()}
    for name, kernel in kernels.items():
        launches[kernel] = found = Launches([], kernel.swaps, [])
        for number, stage in enumerate(kernel.stages):
            blocking = plan.blockings.get(stage)
            for launch, code in _kernels(f"{name}stage{number}", stage, kernel, blocking, names):
                (found.before if number < len(kernel.before) else found.after).append(launch)
                functions.append(printer.function(code, BUILTINS))
    text = render(
        "machine.cu.j2",
        ["numbers.hpp", "grid.hpp", "blocks.cuh"],
        name=plan.program.owner.name,
        index="i32" if plan.short_indices else "i64",
        scalars=[(printer.stored_type(b.form.dtype), names[b]) for b in scalars_of(plan)],
        most_partials=MOST_PARTIALS,
        functions=functions,
    )
    totals = max((len(stage.scalar_totals) for stage in plan.blockings), default=0)
    return CudaSource(text, arrays_of(plan), scalars_of(plan), launches, totals)


def _kernels(
    name: str, stage: Stage, kernel: KernelPlan, blocking: Blocking | None, names: Globals
) -> Iterator[tuple[Launch, ir.Function]]:
    shared = [("Scalars*", _SCALARS), ("u64*", PARTIALS)]
    sizes = [("Index", each) for each in (*map(extent, range(len(stage.domain))), MARCH)]
    opening: list[ir.Statement] = [
        ir.Let("Scalars&", STATE, ir.Prefix("*", _SCALARS)),
        ir.If(ir.Member(STATE, "stopped"), [ir.Return()]),
    ]
    if blocking:
        lowering = GpuStage(stage, kernel, blocking, names)
        arrays, pointers, body = lowering.arrays, lowering.parameters(), lowering.lower()
    else:
        arrays, pointers, body = (), [], scalar_stage(stage, kernel, names)
    head = _head(blocking.size if blocking else 1)
    function = ir.Function(summary(stage), head, name, pointers + shared + sizes, opening + body)
    yield Launch(name, stage, blocking, arrays), function
    if stage.scalar_totals:
        body, head = finish_totals(stage, kernel, names, _COUNT), _head(FINISHERS)
        parameters, comment = [*shared, ("Index", _COUNT)], "Combines the totals of its blocks."
        function = ir.Function(comment, head, f"{name}_totals", parameters, opening + body)
        yield Launch(function.name, stage, blocking, finishes=True), function


def _head(threads: int) -> str:
    return f'extern "C" __global__ void __launch_bounds__({threads})'
