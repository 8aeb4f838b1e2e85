"""A plan as text: what runs, what is kept, what it costs, and which line asked for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ...builder.ir.program import Kernel, Loop
from ...errors import UnknownNameError
from .. import passes
from ..boxes import dense, show, show_reach
from ..ir.buffers import Buffer
from ..ir.counts import arithmetic, traffic
from ..ir.effects import Output
from ..ir.host import Swap
from ..ir.plan import KernelPlan, Plan
from ..ir.printer import show_form
from ..ir.stages import Stage
from ..ir.windows import ring_windows
from ..layouts import IndexMap
from ..lowering.choose_layouts import lines_per_useful, uses
from ..schedule import Schedules
from .dependences import dependences

REDUCTIONS = {"add": "sum", "minimum": "min", "maximum": "max"}


def summary(stage: Stage) -> str:
    """One sentence on what a stage makes."""
    results = dict.fromkeys(f"{_result(each)} ({each.origin.at})" for each in stage.outputs)
    return f"Computes {', '.join(results)}."


def _result(output: Output) -> str:
    if output.failure:
        return "a test for failure"
    name = repr(output.buffer.name)
    return f"the {REDUCTIONS[output.combine]} {name}" if output.combine else name


def explain_pass(plan: Plan, after: str) -> str:
    """Each kernel, and each time tile, as a pass has left it."""
    if after not in passes.names():
        raise UnknownNameError.among("pass", after, passes.names())
    titles = [f"kernel {kernel.name!r}" for kernel in plan.kernels]
    titles += [f"{x.steps} step(s) of {routine.name!r}" for routine, x in plan.time_tiles.items()]
    traces = zip(titles, (plan.traces[kernel] for _, kernel in plan.all_kernels), strict=True)
    texts = (f"{title}:\n{show_form(each[after])}\n" for title, each in traces if after in each)
    return "\n".join(texts)


def explain(plan: Plan, scratch: str) -> str:
    grid = plan.grid.as_written
    lines = [
        f"machine {plan.program.owner.name!r} on {' × '.join(map(str, grid.as_given.shape))} cells"
    ]
    for axis, (rule, margin) in enumerate(zip(grid.as_given.boundary, grid.margins, strict=True)):
        lines.append(
            f"  {plan.program.owner.label(axis)}: {rule}" + f", margins {margin}" * (rule == "open")
        )
    if plan.grid.renumbered:
        lines.append(f"  loops, from the outermost: axes {', '.join(map(str, grid.order))}")
    lines += ["", *_buffers(plan)]
    if scratch:
        lines += ["", scratch]
    for routine in plan.program.routines:
        lines += ["", f"{type(routine).__name__.lower()} {routine.name!r} ({routine.at})"]
        lines.append(f"  schedule: {plan.describe_schedule(routine)}")
        lines += (f"  a pass ends at {each.what} ({each.at})" for each in plan.barriers(routine))
        if isinstance(plan.schedule, Schedules) and routine in plan.schedule.notes:
            lines.append(f"  {plan.schedule.notes[routine]}")
        if isinstance(routine, Kernel):
            lines += (f"  {line}" for line in _kernel(plan.kernels[routine], plan))
        else:
            lines.append(f"  calls {', '.join(repr(call.name) for call in routine.calls)}")
        if isinstance(routine, Loop):
            until = f", until {routine.until.name!r}" if routine.until else ""
            lines[-1] += f" {routine.steps} time(s){until}"
        if routine in plan.time_tiles:
            lines.append(f"  a pass of {plan.time_tiles[routine].steps} step(s):")
            lines += (f"    {line}" for line in _kernel(plan.time_tiles[routine].kernel, plan))
    return "\n".join(lines) + "\n"


def _buffers(plan: Plan) -> Iterator[str]:
    grid, statics = plan.grid.as_written, {each.name: each for each in plan.program.all_statics}
    used, extents = uses(plan.program, grid), plan.grid.extents
    line, unit = plan.line
    sizes = plan.sizes
    yield f"buffers: {in_bytes(sum(sizes.values()))}"
    for buffer, size in sizes.items():
        static = statics[buffer.name] if buffer.role == "state" else None
        shape = list(grid.allocation(static) if static else buffer.shape(extents)) or ""
        yield f"  {buffer.name}: {buffer.type.dtype}{shape}, {in_bytes(size)}"
        if static and static.axes:
            layout = grid.layouts.get(static, IndexMap()).describe(static.axes)
            is_plain = grid.layouts.get(static, IndexMap())[1:] == IndexMap()[1:]
            layout += " (chosen)" * (static in grid.chosen and not is_plain)
            waste = lines_per_useful(static, used[static], grid, line)
            yield f"    {layout}: {waste:.2f} {unit} touched per useful one"


def _kernel(kernel: KernelPlan, plan: Plan) -> Iterator[str]:
    for command in kernel.commands:
        if isinstance(command, Swap):
            yield f"swaps the pointers of {command.one.name} and {command.other.name}"
        else:
            yield from _stage(*command, kernel, plan)


def _stage(stage: Stage, number: int, kernel: KernelPlan, plan: Plan) -> Iterator[str]:
    grid = plan.grid
    if stage.entries:
        yield f"stage {number}: {stage.entries.length} {'points' if stage.axes else 'entries'}"
    elif stage.axes:
        cost = f"{traffic(stage, kernel)} bytes and {arithmetic(stage)} operations per cell"
        cells = grid.written(stage.strides or dense(stage.domain))
        yield f"stage {number} on {show(cells)}: {cost}"
    else:
        yield f"stage {number}: scalars"
    if stage.batches > 1:
        yield f"  takes its components in {stage.batches} batches"
    if stage.sweep is not None:
        ways = ", ".join("back" if nest.reverse else "forward" for nest in stage.nests)
        yield f"  sweeps along axis {grid.numbers[stage.sweep]}: {ways}"
    if stage.local:
        yield f"  keeps {', '.join(sorted({b.name for b in stage.local}))} for a tile of columns"
    for axis in stage.solves:
        yield f"  solves along axis {grid.numbers[axis]} by cyclic reduction"
    yield from (f"  {line}" for line in plan.describe_stage(stage))
    for buffer, reach in stage.reads.items():
        offsets = show_reach(reach[a] for a in sorted(buffer.axes, key=grid.numbers.__getitem__))
        yield f"  reads {buffer.name}" + f" at {offsets}" * bool(buffer.axes)
    windows = ring_windows(stage).items()
    rings = Counter((r.expr.origin.name, r.expr.origin.at, each.depth) for r, each in windows)
    for (name, at, planes), count in rings.items():
        each = "a ring" if count == 1 else f"{count} rings"
        yield f"  keeps {name or 'a value'} in {each} of {planes} plane(s) for each thread ({at})"
    for failure in dict.fromkeys(output.failure for output in stage.outputs if output.failure):
        yield f"  tests for a failure ({failure.at})"
    for output in {x.buffer: x for x in stage.outputs if not x.failure}.values():
        yield f"  writes {_result(output)}{_home(output.buffer, kernel)} ({output.origin.at})"
    yield from (f"  {line}" for line in dependences(stage, kernel, grid))


def _home(buffer: Buffer, kernel: KernelPlan) -> str:
    home = kernel.home(buffer)
    if buffer.role == "kept":
        return f", kept between stages in {home.name}"
    if home.role == "spare":
        return f" to {home.name}"
    return " in place" if home.name == buffer.name else f" over {home.name}"


def in_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} TiB"
