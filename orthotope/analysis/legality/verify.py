"""Checks that a form is sound. `passes.run` does so after every pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...builder.ir.dtypes import BOOL
from ...builder.ir.graph import Apply
from ...builder.ir.operations import OPERATIONS
from ..boxes import dense, here, hull, moved, spans_of
from ..ir.buffers import Buffer
from ..ir.exprs import Expr, Indexable, Reduction, Sampled
from ..ir.host import Swap
from ..ir.lowered import LoweredKernel
from ..ir.plan import KernelPlan
from ..ir.stages import Ring, Stage, StagedKernel
from ..semantics.grid import Grid
from .checks import axes_of, in_place_violation, parallel_violation, reads
from .queries import Footprint, overlap


class BrokenForm(AssertionError):
    """A pass has a bug."""


def verify(form: LoweredKernel | StagedKernel | KernelPlan, grid: Grid) -> None:
    """`grid` is in the order of the loops."""
    if isinstance(form, LoweredKernel):
        _verify_lowered(form, grid.ndim)
    elif isinstance(form, StagedKernel):
        _verify_stages(form.stages, grid)
    else:
        _require(isinstance(form, KernelPlan), "the result is no form", type(form).__name__)
        _verify_storage(form, grid)


def _require(holds: object, what: str, at: object) -> None:
    if not holds:
        raise BrokenForm(f"{what} ({at})")


def _verify_lowered(kernel: LoweredKernel, ndim: int) -> None:
    for expr in kernel.exprs:
        _verify_expr(expr, ndim)
    turns = [(effect.turn, effect.round) for effect in kernel.effects]
    _require(turns == sorted(turns), "the effects are out of order", turns)
    for effect in kernel.effects:
        output, at = effect.output, effect.output.origin.at
        _require(output.value.expr.dtype == output.buffer.type.dtype, "a store changes type", at)
        is_within = all(ref.expr.axes <= set(spans_of(effect.domain)) for ref in effect.roots)
        _require(is_within, "a value varies along an axis that its domain lacks", at)
    for array, source in kernel.renames.items():
        _require(array.type == source.type, "a rename changes type", array.name)
    _require(len({*kernel.renames.values()}) == len(kernel.renames), "memory is shared", "renames")


def _verify_expr(expr: Expr, ndim: int) -> None:
    at = expr.origin.at
    for operand, offset in expr.args:
        is_fitting = len(offset) == ndim and all(
            a in operand.axes for a, n in enumerate(offset) if n
        )
        _require(is_fitting, "an operand is shifted along an axis that it lacks", at)
        drops_axes = isinstance(expr.op, Reduction | Sampled | Indexable)
        _require(drops_axes or operand.axes <= expr.axes, "a value has lost an axis", at)
    if isinstance(expr.op, Apply):
        types = {arg.expr.dtype for arg in expr.args[expr.op.name == "where" :]}
        result = {BOOL} if OPERATIONS[expr.op.name].gives_bool else types
        _require(len(types) == 1 and result == {expr.dtype}, f"{expr.op.name} mixes types", at)


def _verify_stages(stages: Sequence[Stage], grid: Grid) -> None:
    """Each value is made before it is used, and threads can share every axis that they will."""
    written: set[Buffer] = set()
    unread: set[Buffer] = set()
    for number, stage in enumerate(stages):
        _require(stage.nests[-1].outputs, "a stage does not end with its outputs", number)
        kept = {buffer for buffer in stage.reads if buffer.role == "kept"}
        _require(kept <= written.union(stage.writes), "a buffer is read too early", stage.at)
        written.update(stage.writes)
        unread = (unread | {buffer for buffer in stage.writes if buffer.role == "kept"}) - kept
        filled: set[Ring] = set()
        for nest in stage.nests:
            for source, offset in nest.accesses():
                if isinstance(source, Ring):
                    _require(source in filled, "a ring is read too early", stage.at)
                    covers = hull([source.reach, moved(nest.reach, offset)]) == source.reach
                    _require(covers, "a ring is too small for its readers", stage.at)
            filled.update(nest.rings)
        _verify_threads(stage, grid)
    _require(not unread, "a buffer is never read", [buffer.name for buffer in unread])


def _verify_threads(stage: Stage, grid: Grid) -> None:
    totals = (output.buffer for output in stage.outputs if output.combine and output.buffer.axes)
    is_sound = all(stage.undivided.union(total.axes) >= set(stage.axes) for total in totals)
    is_recurrent = any(buffer.role == "kept" and buffer in stage.reads for buffer in stage.writes)
    is_sound &= stage.sweep is not None or not is_recurrent
    is_sound &= not any(parallel_violation(stage, a, grid) for a in {*stage.axes} - stage.undivided)
    _require(is_sound, "threads would race", stage.at)


def _verify_storage(kernel: KernelPlan, grid: Grid) -> None:
    """Follows what each array's memory holds through the commands of a call."""
    holds: dict[Buffer, Buffer] = {}  # where that is no longer the state of its own static
    for buffer, home in kernel.homes.items():
        _require(buffer.type == home.type, "a buffer lies in memory of another type", buffer.name)
    for command in kernel.commands:
        if isinstance(command, Swap):
            one, other = command
            holds[one], holds[other] = holds.get(other, other), holds.get(one, one)
        else:
            _verify_launch(command.stage, kernel, holds, grid)
    made = {
        replace(buffer, role="state"): buffer for buffer in kernel.homes if buffer.role == "next"
    }
    for array in {*holds, *made, *kernel.renames}:
        due = made.get(array) or kernel.renames.get(array, array)
        is_right = array.role == "spare" or holds.get(array, array) == due
        _require(is_right, "an array ends with the wrong cells", array.name)


def _verify_launch(
    stage: Stage, kernel: KernelPlan, holds: dict[Buffer, Buffer], grid: Grid
) -> None:
    for buffer in set(stage.reads).difference(stage.writes):
        home = kernel.home(buffer)
        is_there = holds.get(home, home) == buffer or not _touches(stage, buffer, grid)
        _require(is_there, f"{buffer.name} has been overwritten", stage.at)
    homes = {kernel.home(buffer): buffer for buffer in stage.writes}
    _require(len(homes) == len(stage.writes), "two results share memory", stage.at)
    _require(all(x.role in ("state", "spare") for x in homes), "a result has no home", stage.at)
    # Regions and sweeps order their cells, and the dependence analysis has to judge those.
    is_plain = stage.sweep is None and not any(output.updates for output in stage.outputs)
    is_plain &= not stage.gathered
    for buffer, reach in stage.reads.items():
        if (result := homes.get(kernel.home(buffer), buffer)) != buffer:
            is_shifted = any(reach[axis] != (0, 0) for axis in buffer.axes)
            is_lost = is_shifted if is_plain else in_place_violation(buffer, result, stage, grid)
            _require(not is_lost, f"{buffer.name} is lost too soon", stage.at)
    holds |= {home: buffer for home, buffer in homes.items() if buffer.role != "state"}


def _touches(stage: Stage, buffer: Buffer, grid: Grid) -> bool:
    """A region may be empty on this grid, or read nothing but the cells of a fixed wall."""
    if not any(output.updates for output in stage.outputs):
        return True
    whole = Footprint(buffer.name, buffer.axes, dense(buffer.type.box), here(grid.ndim), stage.at)
    axes = axes_of(grid, any_size=False)
    return any(overlap(whole, read, axes) for read in reads(stage).get(buffer, ()))
