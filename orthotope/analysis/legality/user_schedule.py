"""Refuses a schedule that asks for what would change a result, and shows why."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ...builder.ir.program import Program
from ...errors import UnknownNameError, WrongValueError
from ..dependence import Violation
from ..hints import names_of, unknown_values
from ..ir.buffers import Buffer
from ..ir.plan import KernelPlan, Plan
from ..ir.stages import Stage
from ..schedule import Schedule
from ..semantics.grid import Grid
from . import queries
from .checks import first, in_place_violation, parallel_violation, reads, skew_violation, writes
from .queries import Axes


def check_schedule(plan: Plan) -> None:
    for routine, kernel in plan.all_kernels:
        schedule = plan.schedule.of_routine(routine)
        for stage in (stage for stage in kernel.stages if stage.on_grid):
            _check_loops(stage, plan.schedule.parallel or (), schedule.skew or (), plan.grid)
        for name in schedule.in_place if isinstance(schedule.in_place, tuple) else ():
            for plane in plan.program.static(name).planes:
                _check_in_place(Buffer.on(plan.grid, plane), kernel, plan)


def check_names(program: Program, schedule: Schedule) -> None:
    arrays = [static.name for static in program.statics if static.axes]
    for name in schedule.in_place if isinstance(schedule.in_place, tuple) else ():
        if name not in arrays:
            raise UnknownNameError.among("array", name, arrays)
    for name in unknown_values(program, schedule):
        known = (each for kernel in program.kernels for each in names_of(kernel) if ":" not in each)
        raise UnknownNameError.among("value", name, dict.fromkeys(known))


def _check_loops(stage: Stage, parallel: Sequence[int], skews: Sequence[int], grid: Grid) -> None:
    for axis in parallel:
        what = f"threads cannot share axis {grid.numbers[axis]}"
        _refuse(
            partial(parallel_violation, stage, axis, grid), grid, what, "leave it out of parallel=."
        )
    for axis, skew in enumerate(skews) if stage.is_tileable else ():
        what = f"tiles cannot lean by only {skew} along axis {grid.numbers[axis]}"
        fix = f"make that skew at least {stage.radius[axis]}."
        _refuse(partial(skew_violation, stage, axis, skew, grid), grid, what, fix)


def _refuse(ask: Callable[[Axes], Violation | None], grid: Grid, what: str, fix: str) -> None:
    """The witness is at the user's own size, if there is one at that size."""
    broken = ask(Axes(grid.numbers, grid.extents)) or ask(Axes(grid.numbers))
    if broken:
        why = " An export must be right at every size." * grid.resizable
        source, sink = broken.dependence.source, broken.dependence.sink
        raise WrongValueError(
            f"{what}: {source} ({source.at}) must come before {sink} ({sink.at}). They touch the "
            f"same cell in the iterations {broken.witness}.{why}",
            fix,
        )


def _check_in_place(array: Buffer, kernel: KernelPlan, plan: Plan) -> None:
    what, made = f"{array.name!r} cannot be updated in place", replace(array, role="next")
    fix = "leave it out of in_place=, or store only to regions whose cells do not read each other."
    if kernel.home(made).role == "spare":
        _refuse(
            lambda axes: first(_obstacles(array, made, kernel, plan.grid, axes)),
            plan.grid,
            what,
            fix,
        )
        raise WrongValueError(f"{what}: its old values are still needed elsewhere.", fix)
    for output in (output for stage in kernel.after for output in stage.outputs):
        if output.buffer == array and (reason := output.waits_for):
            _refuse(lambda _: reason, plan.grid, what, fix)


def _obstacles(
    array: Buffer, made: Buffer, kernel: KernelPlan, grid: Grid, axes: Axes
) -> Iterator[Violation | None]:
    position, writer = next(pair for pair in enumerate(kernel.stages) if made in pair[1].writes)
    yield in_place_violation(array, made, writer, grid, axes)
    output = next(output for output in writer.outputs if output.buffer == made)
    for later in kernel.stages[position + 1 :]:
        for read in reads(later).get(array, ()):
            yield from (queries.overlap(w, read, axes) for w in writes(writer, output, array))
