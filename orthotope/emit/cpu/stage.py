"""Lowers a stage to a C++ function that works through one box of cells, on one thread."""

from __future__ import annotations

from ...analysis.ir.stages import Nest
from ..common.addressing import STATE, bound, contains, extent, index
from ..common.body import heading
from ..syntax import cxx
from .inner_loop import lower_row
from .scans import lower_across
from .scratch import BOX, WORKER, Workspace, hi, lo, tile


def _front(axis: int) -> cxx.Name:
    """The row of results that is made next. Rings run ahead of it."""
    return cxx.Name(f"front{axis}")


def extents(ndim: int) -> list[cxx.Statement]:
    sizes = cxx.Member(STATE, "extent")
    return [cxx.Let("const Index", extent(a), cxx.Subscript(sizes, a)) for a in range(ndim)]


def lower_stage(work: Workspace) -> list[cxx.Statement]:
    stage, across = work.stage, work.loops.is_across
    body = lower_across(work) if across else _rows(work)
    for axis in reversed(stage.axes):
        if axis in work.loops.tile and not across:
            tiles = cxx.call("om::Tiles", cxx.Subscript(BOX, axis), work.loops.tile[axis])
            body = [cxx.Each("const Range", tile(axis), tiles, body)]
        else:
            body = [cxx.Let("const Range", tile(axis), cxx.Subscript(BOX, axis)), *body]
    used = (buffer for buffer in (*stage.reads, *stage.writes) if buffer.rank)
    arrays = {work.memory.name(b): WORKER if b in work.local else STATE for b in used}
    return [
        *extents(len(stage.domain)),
        *(
            cxx.Let("const auto", cxx.Name(name), cxx.Member(home, name))
            for name, home in arrays.items()
        ),
        *work.cells.scalars,
        *work.memory.accessors,
        *body,
    ]


def _rows(work: Workspace) -> list[cxx.Statement]:
    stage = work.stage
    body = [each for nest in stage.nests for each in _nest(work, nest)]
    for axis in reversed(stage.axes[:-1]):
        counter = _front(axis) if axis in work.loops.stream_axes else index(axis)
        start = cxx.plus(lo(tile(axis)), -_warm_up(work, axis))
        reverse = axis == stage.sweep and stage.nests[0].reverse
        step, stride = 1, stage.strides and stage.strides[axis]
        if stride and stride.step > 1:
            every = cxx.braces(f"om::Every<{stride.step}>", bound(stride.anchor, axis))
            start, step = cxx.call(cxx.Member(every, "next"), start), stride.step
        body = [cxx.For(counter, start, hi(tile(axis)), body, step, reverse=reverse)]
    return work.per_tile + body


def _warm_up(work: Workspace, axis: int) -> int:
    """The steps that rings take before the first results."""
    return max(high - low for low, high in (nest.reach[axis] for nest in work.stage.nests))


def _nest(work: Workspace, nest: Nest) -> list[cxx.Statement]:
    def row(nest: Nest) -> list[cxx.Statement]:
        return work.loop_stride.around(lower_row(work, nest))

    body, sweep = row(nest), work.stage.sweep
    if work.loops.interior and sweep is not None and sweep != work.inner:
        inner, levels = work.loops.interior
        body = [cxx.If(contains(levels, sweep, index(sweep)), row(inner), body)]
    if len(work.stage.nests) == 1:
        return body
    indices, begun = [], []
    for axis in work.loops.stream_axes:
        low, high = nest.reach[axis]
        indices.append(cxx.Let("const Index", index(axis), cxx.plus(_front(axis), high)))
        if high - low < _warm_up(work, axis):
            begun.append(cxx.Infix(">=", _front(axis), cxx.plus(lo(tile(axis)), low - high)))
    body = [*indices, *body]
    return [heading(nest), cxx.If(cxx.all_of(begun), body) if begun else cxx.Block(body)]
