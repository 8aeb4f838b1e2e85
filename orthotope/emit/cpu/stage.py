"""Lowers a stage to a C++ function that works through one box of cells, on one thread."""

from __future__ import annotations

from ...analysis.boxes import Span
from ...analysis.cpu.scratch import warm_up
from ...analysis.ir.stages import Nest
from ..common.addressing import STATE, bound, cells, contains, extent, index
from ..common.body import heading
from ..syntax import cxx
from ..syntax.printer import stored_type
from .inner_loop import lower_row
from .scans import lower_across
from .scratch import BOX, RUN, WORKER, Workspace, grown, hi, lo, tile
from .strides import EVERY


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
    """The loops count the row of results that is made next. Rings run ahead of it."""
    stage, stride = work.stage, work.loop_stride
    body = [each for nest in stage.nests for each in _nest(work, nest)]
    body = stride.around(work.hoisted.get(EVERY, []) + body)
    for axis in reversed(stage.axes[:-1]):
        start = cxx.plus(lo(tile(axis)), -warm_up(stage, axis))
        reverse = axis == stage.sweep and stage.nests[0].reverse
        step = work.loops.height if axis == stage.axes[-2] else 1
        skips = stage.strides and stage.strides[axis]
        if skips and skips.step > 1:
            every = cxx.braces(f"om::Every<{skips.step}>", bound(skips.anchor, axis))
            start, step = cxx.call(cxx.Member(every, "next"), start), skips.step
        body = [*work.hoisted[index(axis)], *body]
        if axis == stage.axes[-2] and (offsets := work.run_offsets):
            inside = cells(Span.inset(-min(offsets), max(offsets)), axis)
            runs = cxx.braces("om::Runs", cxx.braces("", start, hi(tile(axis))), inside, step)
            body = [*work.hoisted[RUN], cxx.For(index(axis), lo(RUN), hi(RUN), body, step)]
            body = [cxx.Each("const Range", RUN, runs, body)]
        else:
            body = [cxx.For(index(axis), start, hi(tile(axis)), body, step, reverse=reverse)]
    return [stride.numbering] * (not stride.has_phases) + work.hoisted[BOX] + body


def _nest(work: Workspace, nest: Nest) -> list[cxx.Statement]:
    body = _apart_from_walls(work, nest) if nest in work.loops.unwalled else lower_row(work, nest)
    sweep = work.stage.sweep
    if work.loops.interior and sweep is not None and sweep != work.inner:
        inner, levels = work.loops.interior
        body = [cxx.If(contains(levels, sweep, index(sweep)), lower_row(work, inner), body)]
    if len(work.stage.nests) == 1:
        return body
    begun = [
        cxx.Infix(">=", index(axis), cxx.plus(lo(tile(axis)), low - high))
        for axis, (low, high) in enumerate(nest.reach)
        if axis in work.loops.stream_axes and high - low < warm_up(work.stage, axis)
    ]
    return [heading(nest), cxx.If(cxx.all_of(begun), body) if begun else cxx.Block(body)]


def _apart_from_walls(work: Workspace, nest: Nest) -> list[cxx.Statement]:
    """The middle of a row goes without the choices that walls need. Its ends share one loop."""
    (usual, spans), inner = work.loops.unwalled[nest], work.inner
    tests = [
        contains(span, axis, cxx.plus(index(axis), nest.reach[axis][1]))
        for axis, span in spans.items()
        if axis != inner
    ]
    row = work.once("const Range", "cells", grown(tile(inner), nest.reach[inner]))
    if inner not in spans:
        return [cxx.If(cxx.all_of(tests), lower_row(work, usual), lower_row(work, nest))]
    narrowest = min(
        (loop.vector for loop in work.loops.rows[nest] if not loop.is_hoisted),
        key=lambda dtype: dtype.itemsize,
    )
    between = cxx.call(f"om::between<{stored_type(narrowest)}>", row, cells(spans[inner], inner))
    middle = work.once("const Range", "middle", between)
    is_usual = cxx.all_of([*tests, cxx.call(cxx.Member(middle, "size"))])
    end, ends = work.end_of_row(lambda part: lower_row(work, nest, part))
    rest = cxx.braces(
        "om::Rest", row, cxx.Choice(is_usual, middle, cxx.braces("Range", hi(row), hi(row)))
    )
    return [
        cxx.If(is_usual, lower_row(work, usual, middle)),
        cxx.Each("const Range", end, rest, ends),
    ]
