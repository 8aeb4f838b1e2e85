"""What a schedule may do with stages. Each check gives the dependence that forbids it, or None."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from ..boxes import dense, here, moved
from ..dependence import Violation
from ..ir.buffers import Buffer
from ..ir.effects import Output
from ..ir.exprs import Indexable, Read
from ..ir.stages import Nest, Stage
from ..semantics.grid import Grid
from . import queries
from .footprints import footprints_of, footprints_under
from .queries import Axes, Footprint


def first(found: Iterable[Violation | None]) -> Violation | None:
    return next(filter(None, found), None)


def axes_of(grid: Grid, *, any_size: bool) -> Axes:
    """Code that is right for any size need not be compiled again. Regions may depend on one."""
    return Axes(grid.numbers, None if any_size or grid.resizable else grid.extents)


def writes(stage: Stage, output: Output, array: Buffer) -> list[Footprint]:
    """The cells of `array` that change if it takes this output."""
    zero = here(len(stage.domain))
    if output.updates and replace(output.buffer, role="state") == array:
        return [
            Footprint(array.name, array.axes, each.region, zero, each.at) for each in output.updates
        ]
    return [Footprint(array.name, array.axes, dense(stage.domain), zero, output.origin.at)]


def _nest_reads(stage: Stage, nest: Nest) -> Iterator[tuple[Buffer, Footprint]]:
    region = dense(stage.domain)
    for expr, offset in nest.steps:
        source = nest.inputs.get(expr)
        if isinstance(source, Read) and not isinstance(expr.op, Indexable):
            yield from footprints_of(expr, source, moved(nest.reach, offset), region, stage.batches)
    for expr, buffer in nest.indexed():
        yield buffer, Footprint(buffer.name, buffer.axes, region, None, expr.origin.at)


@lru_cache(maxsize=16)
def reads(stage: Stage) -> dict[Buffer, dict[Footprint, bool]]:
    """Its reads of each buffer, and whether an earlier nest of a sweep makes them all."""
    found: dict[Buffer, dict[Footprint, bool]] = {}
    by_regions = stage.sweep is None and any(output.updates for output in stage.outputs)
    for nest in stage.nests:
        for buffer, footprint in _nest_reads(stage, nest):
            if not (by_regions and buffer.role == "state" and footprint.reach):
                is_early = stage.sweep is not None and nest is not stage.nests[-1]
                found.setdefault(buffer, {})[footprint] = is_early
    for output in stage.outputs if by_regions else ():
        uses = [(each.region, each.value) for each in output.updates]
        if output.buffer.role != "state":  # it has a value outside the regions too
            uses = uses or [(dense(stage.domain), output.value)]
        for region, value in uses:
            for buffer, footprint in footprints_under(value, region, stage.batches):
                found.setdefault(buffer, {})[footprint] = False
    return found


def in_place_violation(
    array: Buffer, made: Buffer, stage: Stage, grid: Grid, axes: Axes | None = None
) -> Violation | None:
    """What breaks if the stage puts what it makes over an array that it may also read."""
    outputs = [output for output in stage.outputs if output.buffer == made]
    axes = axes or axes_of(grid, any_size=not any(output.updates for output in outputs))
    columns = tuple(axis for axis in stage.axes if axis != stage.sweep)
    return first(
        queries.across(write, read, columns if is_early else stage.axes, axes, reads_first=True)
        if read.reach
        else queries.overlap(write, read, axes)
        for write in dict.fromkeys(w for output in outputs for w in writes(stage, output, array))
        for read, is_early in reads(stage).get(array, {}).items()
    )


def fusion_violation(
    maker: Stage, user: Stage, shared: tuple[int, ...], grid: Grid
) -> Violation | None:
    """What breaks if two stages on one domain share their loops along some axes."""
    axes = axes_of(grid, any_size=True)
    return first(
        queries.across(write, read, shared, axes, reads_first=False)
        for output in maker.outputs
        for write in writes(maker, output, output.buffer)
        for read in reads(user).get(output.buffer, ())
    )


def parallel_violation(
    stage: Stage, axis: int, grid: Grid, axes: Axes | None = None
) -> Violation | None:
    """What breaks if the iterations along an axis run at once, in vectors or in threads."""
    axes = axes or axes_of(grid, any_size=True)
    return first(
        queries.carried(write, read, axis, reverse, axes)
        for _, write, read, reverse in own_results(stage)
        if axis in stage.axes
    )


def own_results(stage: Stage) -> Iterator[tuple[Buffer, Footprint, Footprint, bool]]:
    """The writes that a loop itself reads again, those reads, and whether it runs backwards."""
    for nest in stage.nests if stage.undivided else ():
        for output in nest.outputs:
            (write,) = writes(stage, replace(output, updates=()), output.buffer)
            if output.combine and output.buffer.axes:
                yield output.buffer, write, write, False
            for buffer, read in _nest_reads(stage, nest) if output.buffer.role == "kept" else ():
                if buffer == output.buffer:
                    yield buffer, write, read._replace(rules=()), nest.reverse


def dependent_pairs(
    stage: Stage, kernel: Iterable[Stage]
) -> Iterator[tuple[Buffer, Footprint, Footprint, bool]]:
    """Its own, and each of its reads against the kernel's writes, as if those were in place."""
    yield from own_results(stage)
    for writer in kernel:
        for output in (o for o in writer.outputs if o.buffer.role != "kept" and o.buffer.axes):
            array = replace(output.buffer, role="state")
            for write in writes(writer, output, array):
                yield from ((array, write, read, False) for read in reads(stage).get(array, ()))


def skew_violation(
    stage: Stage, axis: int, skew: int, grid: Grid, axes: Axes | None = None
) -> Violation | None:
    """What breaks if a time tile is skewed by so many cells at this stage."""
    axes = axes or axes_of(grid, any_size=True)
    return first(
        queries.skewed(write, read, axis, skew, axes)
        for buffer, touched in reads(stage).items()
        for write in [
            Footprint(buffer.name, buffer.axes, dense(buffer.type.box), here(grid.ndim), stage.at)
        ]
        for read in touched
        if axis in buffer.axes and read.reach and read.reach[axis] != (0, 0)
    )
