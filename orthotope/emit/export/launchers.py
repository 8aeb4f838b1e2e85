"""The host functions with which an exported CUDA class launches its kernels."""

from __future__ import annotations

from ...analysis.boxes import spans_of
from ...analysis.gpu.launch_config import LaunchConfig
from ...analysis.gpu.plan import GpuPlan
from ...analysis.ir.buffers import Buffer
from ...analysis.ir.host import Repeat, Swap, repeats
from ...analysis.ir.plan import KernelPlan
from ...analysis.ir.stages import Stage
from ...builder.ir.dtypes import BOOL
from ...builder.ir.graph import operands_first
from ...builder.ir.program import Routine, calls_of, failures_in, kernel_calls, loops_in
from ..common.addressing import extent, length
from ..gpu.kernel import entry_threads
from ..gpu.module import CudaModule, DeviceKernel
from ..syntax import cxx, printer

_DEVICE = cxx.Name("device")
_SHARED = cxx.Member(_DEVICE, "scalars"), cxx.Member(_DEVICE, "workspace")
_STEPS, _UNTIL = cxx.Name("steps"), cxx.Name("until")


def launchers(module: CudaModule) -> list[str]:
    """One function for each kernel and each time tile, and one that runs each routine."""
    functions = [_kernel(module, kernel) for _, kernel in module.plan.all_kernels]
    program = module.plan.program
    needed = operands_first(program.shown.values(), lambda x: calls_of(x) if loops_in(x) else ())
    functions += [_routine(module, routine) for routine in needed]
    return [printer.function(function) for function in functions]


def column_words(plan: GpuPlan) -> list[str]:
    """The memory that each sweep needs, in terms of the extents."""
    sizes = (
        cxx.times(cxx.times(_blocks(stage, config), config.words_per_level(stage)), extent(axis))
        for stage, config, axis in plan.sweeps
    )
    return list(dict.fromkeys(map(printer.expression, sizes)))


def _with_extents(module: CudaModule, body: list[cxx.Statement]) -> list[cxx.Statement]:
    sizes, axes = cxx.Member(_DEVICE, "extent"), range(module.plan.grid.ndim)
    return [*(cxx.Let("const Index", extent(a), cxx.Subscript(sizes, a)) for a in axes), *body]


def _array(name: str) -> cxx.Expr:
    return cxx.Member(cxx.Member(_DEVICE, "arrays"), name)


def _kernel(module: CudaModule, kernel: KernelPlan) -> cxx.Function:
    body: list[cxx.Statement] = []
    for command in kernel.commands:
        if isinstance(command, Swap):
            body.append(cxx.Do(cxx.call("std::swap", *(_array(module.names[b]) for b in command))))
        else:
            body.append(_either_launch(module, kernel, module.kernels[command.stage]))
    name, parameters = f"{module.names[kernel]}launch", [("Device&", _DEVICE)]
    comment = "Puts its stages on the stream."
    return cxx.Function(comment, "void", name, parameters, _with_extents(module, body))


def _either_launch(module: CudaModule, kernel: KernelPlan, launch: DeviceKernel) -> cxx.Statement:
    """Vectors need rows of a whole number of them, so other sizes get a kernel without."""
    config, stage = launch.config, launch.stage
    if not (config and config.thread_tile.vectors):
        return _launch(module, launch)
    plain = config._replace(thread_tile=config.thread_tile._replace(vectors=False))
    other = module.define(f"{launch.name}_unaligned", stage, kernel, plain)
    rest = cxx.Infix("&", extent(stage.axes[-1]), config.thread_tile.cells[stage.axes[-1]] - 1)
    return cxx.If(cxx.Infix("==", rest, 0), [_launch(module, launch)], [_launch(module, other)])


def _launch(module: CudaModule, launch: DeviceKernel) -> cxx.Statement:
    config, extents = launch.config, map(extent, range(module.plan.grid.ndim))
    start, kernel = cxx.Member(_DEVICE, "launch"), cxx.Symbol(launch.name)
    shape = (_blocks(launch.stage, config), config.size) if config else entry_threads(launch.stage)
    arrays = (_array(module.names[buffer]) for buffer in launch.arrays)
    march = config.march if config else 1
    return cxx.Do(cxx.call(start, kernel, *shape, *arrays, *_SHARED, *extents, march))


def _blocks(stage: Stage, config: LaunchConfig) -> cxx.Expr:
    spans, tile = spans_of(stage.domain), config.tile(stage)
    cuts = [cxx.call("pieces", length(spans[axis], axis), cells) for axis, cells in tile.items()]
    counts = cxx.braces("", *cuts, *[stage.batches] * (stage.batches > 1))
    return cxx.call("blocks", counts, config.most_blocks(stage), *filter(None, [config.fill]))


def _routine(module: CudaModule, routine: Routine) -> cxx.Function:
    run = _with_loops(module, routine) if loops_in(routine) else _straight(module, routine)
    body = _with_extents(module, [cxx.Return(run)])
    parameters = [("Device&", _DEVICE), ("i64", _STEPS), ("const u8*", _UNTIL)]
    comment = f"{type(routine).__name__} {routine.name!r} ({routine.at})."
    return cxx.Function(comment, "i64", f"{module.names[routine]}run", parameters, body)


def _with_loops(module: CudaModule, routine: Routine) -> cxx.Expr:
    def part(command: Repeat) -> cxx.Expr:
        (routine, steps, until, failure, tests_first), names = command, module.names
        flag = f"&device.scalars->{names[Buffer.scalar(until)]}" if until else "nullptr"
        code = names.codes[failure] if failure else 0
        ending = cxx.Symbol(flag), code, cxx.Constant(tests_first, BOOL)
        return cxx.braces("", cxx.Symbol(f"{names[routine]}run"), steps, *ending)

    parts = cxx.braces("", *map(part, repeats(routine)))
    return cxx.call(cxx.Member(_DEVICE, "run_in_turn"), parts, _STEPS, _UNTIL)


def _straight(module: CudaModule, routine: Routine) -> cxx.Expr:
    plan = module.plan

    def work(kernels: list[KernelPlan]) -> cxx.Expr:
        launches = (cxx.Symbol(f"{module.names[kernel]}launch") for kernel in kernels)
        facts = plan.is_short(routine), bool(failures_in(routine))
        return cxx.braces("", cxx.braces("", *launches), *(cxx.Constant(x, BOOL) for x in facts))

    arguments = [work([plan.kernels[kernel] for kernel in kernel_calls(routine)]), _STEPS, _UNTIL]
    if fused := plan.time_tiles.get(routine):
        fits = [cxx.Infix(">=", extent(a), n) for a, n in enumerate(fused.least) if n > 1]
        arguments += [work([fused.kernel])]
        arguments += [cxx.Choice(cxx.all_of(fits), fused.steps, 0) if fits else fused.steps]
    return cxx.call(cxx.Member(_DEVICE, "run"), *arguments)
