"""The host functions with which an exported CUDA class launches its kernels."""

from __future__ import annotations

from ...analysis.blocks import Blocking
from ...analysis.boxes import spans_of
from ...analysis.gpu_plan import GpuPlan
from ...analysis.plan import KernelPlan
from ...analysis.stages import Stage
from ...analysis.terms import Buffer
from ...builder.dtypes import BOOL
from ...builder.kernels import Kernel, Loop, Routine, failures_in, kernel_calls, loops_in
from .. import loops as ir
from .. import printer
from ..cuda import FINISHERS, CudaModule, Launch
from ..gpu_stage import entry_threads
from ..memory import extent, length

_DEVICE = ir.Name("device")
_SHARED = ir.Member(_DEVICE, "scalars"), ir.Member(_DEVICE, "partials")
_PARTIALS = ir.Member(_DEVICE, "latest_blocks")
_STEPS, _UNTIL = ir.Name("steps"), ir.Name("until")


def launchers(module: CudaModule) -> list[str]:
    """One function for each kernel and each pass, and one that runs each routine."""
    functions = [_kernel(module, kernel) for kernel in module.titles]
    functions += [_routine(module, routine) for routine in module.plan.program.routines]
    return [printer.function(function) for function in functions]


def column_words(plan: GpuPlan) -> list[str]:
    """The memory that each sweep needs, in terms of the extents."""
    sizes = (
        ir.times(ir.times(_blocks(stage, blocking), blocking.words_per_level(stage)), extent(axis))
        for stage, blocking, axis in plan.sweeps
    )
    return list(dict.fromkeys(map(printer.expression, sizes)))


def _with_extents(module: CudaModule, body: list[ir.Statement]) -> list[ir.Statement]:
    sizes, axes = ir.Member(_DEVICE, "extent"), range(module.plan.grid.ndim)
    return [*(ir.Let("const Index", extent(a), ir.Subscript(sizes, a)) for a in axes), *body]


def _array(name: str) -> ir.Expr:
    return ir.Member(ir.Member(_DEVICE, "arrays"), name)


def _kernel(module: CudaModule, kernel: KernelPlan) -> ir.Function:
    before, swaps, after = module.launches[kernel]
    body = [_either_launch(module, kernel, launch) for launch in before]
    body += [ir.Do(ir.call("std::swap", *(_array(module.names[b]) for b in two))) for two in swaps]
    body += [_either_launch(module, kernel, launch) for launch in after]
    name, parameters = f"{module.titles[kernel]}launch", [("Device&", _DEVICE)]
    comment = "Puts its stages on the stream."
    return ir.Function(comment, "void", name, parameters, _with_extents(module, body))


def _either_launch(module: CudaModule, kernel: KernelPlan, launch: Launch) -> ir.Statement:
    """Vectors need rows of a whole number of them, so other sizes get a kernel without."""
    blocking, stage = launch.blocking, launch.stage
    if launch.finishes or not (blocking and blocking.share.vectors):
        return _launch(module, launch)
    plain = blocking._replace(share=blocking.share._replace(vectors=False))
    other = module.define(f"{launch.name}_unaligned", stage, kernel, plain)
    rest = ir.Infix("&", extent(stage.axes[-1]), blocking.share.cells[stage.axes[-1]] - 1)
    return ir.If(ir.Infix("==", rest, 0), [_launch(module, launch)], [_launch(module, other)])


def _launch(module: CudaModule, launch: Launch) -> ir.Statement:
    blocking, extents = launch.blocking, map(extent, range(module.plan.grid.ndim))
    start, kernel = ir.Member(_DEVICE, "launch"), ir.Symbol(launch.name)
    if launch.finishes:
        return ir.Do(ir.call(start, kernel, 1, FINISHERS, *_SHARED, _PARTIALS))
    shape = (
        (_blocks(launch.stage, blocking), blocking.size)
        if blocking
        else entry_threads(launch.stage)
    )
    arrays = (_array(module.names[buffer]) for buffer in launch.arrays)
    march = blocking.march if blocking else 1
    return ir.Do(ir.call(start, kernel, *shape, *arrays, *_SHARED, *extents, march))


def _blocks(stage: Stage, blocking: Blocking) -> ir.Expr:
    spans, tile = spans_of(stage.domain), blocking.tile(stage)
    cuts = [ir.call("pieces", length(spans[axis], axis), cells) for axis, cells in tile.items()]
    counts = ir.braces("", *cuts, *[stage.batches] * (stage.batches > 1))
    return ir.call("blocks", counts, blocking.most_blocks(stage))


def _routine(module: CudaModule, routine: Routine) -> ir.Function:
    run = _with_loops(module, routine) if loops_in(routine) else _straight(module, routine)
    body = _with_extents(module, [ir.Return(run)])
    parameters = [("Device&", _DEVICE), ("i64", _STEPS), ("const u8*", _UNTIL)]
    comment = f"{type(routine).__name__} {routine.name!r} ({routine.at})."
    return ir.Function(comment, "i64", f"{module.names[routine]}run", parameters, body)


def _with_loops(module: CudaModule, routine: Routine) -> ir.Expr:
    assert not isinstance(routine, Kernel)
    steps, flag, code = 1, ir.Symbol("nullptr"), 0
    if isinstance(routine, Loop):
        steps, code = routine.steps, module.names.codes[routine.failure] if routine.failure else 0
        if routine.until:
            flag = ir.Symbol(f"&device.scalars->{module.names[Buffer.scalar(routine.until)]}")
    runs = (ir.Symbol(f"{module.names[each]}run") for each in routine.calls)
    parts = ir.braces("", *(ir.braces("", run, steps, flag, code) for run in runs))
    return ir.call(ir.Member(_DEVICE, "run_in_turn"), parts, _STEPS, _UNTIL)


def _straight(module: CudaModule, routine: Routine) -> ir.Expr:
    plan = module.plan

    def work(kernels: list[KernelPlan]) -> ir.Expr:
        launches = (ir.Symbol(f"{module.titles[kernel]}launch") for kernel in kernels)
        facts = plan.is_short(routine), bool(failures_in(routine))
        return ir.braces("", ir.braces("", *launches), *(ir.Constant(x, BOOL) for x in facts))

    arguments = [work([plan.kernels[kernel] for kernel in kernel_calls(routine)]), _STEPS, _UNTIL]
    if fused := plan.passes.get(routine):
        fits = [ir.Infix(">=", extent(a), n) for a, n in enumerate(fused.least) if n > 1]
        arguments += [work([fused.kernel])]
        arguments += [ir.Choice(ir.all_of(fits), fused.steps, 0) if fits else fused.steps]
    return ir.call(ir.Member(_DEVICE, "run"), *arguments)
