"""Sweeps and batches on the CPU: a tile of columns goes through each phase of a stage in turn."""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.boxes import spans_of
from ...analysis.hardware import Cpu
from ...analysis.ir.buffers import Buffer
from ...analysis.ir.exprs import Coordinate, Read, Ref, ScatterRead
from ...analysis.ir.stages import Nest, Stage
from ..common.addressing import (
    BATCH,
    STATE,
    bound,
    cells,
    contains,
    extent,
    index,
    position,
    stays_inside,
    validity,
)
from ..syntax import cxx
from ..syntax.names import Globals
from .scratch import BOX, WORKER, Workspace, grown, hi, lo, tile

_PART, _COLUMNS, _RANG = cxx.Name("part"), cxx.Name("columns"), cxx.Name("rang")
_SIDE_BY_SIDE = 8  # rows, where the sweep runs along them
_BATCH_TILE = 32  # cells along each outer axis, whose shared inputs then stay in the cache


def _tile_sizes(stage: Stage, cpu: Cpu) -> dict[int, cxx.Expr]:
    *outer, inner = stage.axes
    if stage.sweep is None:
        return dict.fromkeys(outer, _BATCH_TILE)
    sizes: dict[int, cxx.Expr] = {axis: 1 for axis in outer if axis != stage.sweep}
    if stage.sweep == inner:
        return sizes | {
            a: cxx.call("om::minimum<Index>", _SIDE_BY_SIDE, extent(a)) for a in outer[-1:]
        }
    level = max(sum(buffer.type.dtype.itemsize for buffer in stage.handed_on), 1)
    room = 3 * cpu.private_cache // 4 // level
    row = cells(spans_of(stage.domain)[inner], inner)
    return sizes | {inner: cxx.call("om::columns_in", room, extent(stage.sweep), row)}


def _layout(stage: Stage, cpu: Cpu) -> cxx.Expr:
    sizes, spans = _tile_sizes(stage, cpu), spans_of(stage.domain)
    lengths = {
        axis: cxx.call(cxx.Member(cells(span, axis), "size")) for axis, span in spans.items()
    }
    shape = [sizes.get(axis, length) for axis, length in lengths.items()]
    return cxx.call(f"om::Columns<{len(shape)}>", cxx.braces("", *shape))


def _one_level(stage: Stage, buffer: Buffer) -> list[int]:
    """The place of the sweep's axis, if each level of the buffer can replace the one before."""
    is_brief = buffer not in stage.handed_on and stage.sweep != stage.axes[-1]
    return [stage.axes.index(stage.sweep)] if is_brief and stage.sweep is not None else []


def column_bytes(stage: Stage, cpu: Cpu) -> cxx.Expr:
    """The scratch memory that a thread needs for the stage."""
    level = sum(buffer.type.dtype.itemsize for buffer in stage.local)
    return cxx.times(cxx.Member(_layout(stage, cpu), "cells"), level)


def lower_driver(
    stage: Stage, phases: Sequence[str], names: Globals, cpu: Cpu
) -> list[cxx.Statement]:
    """`phases` name the functions that work through one box."""
    ndim, sizes, spans = len(stage.domain), _tile_sizes(stage, cpu), spans_of(stage.domain)
    batch = [BATCH] * (stage.batches > 1)
    body: list[cxx.Statement] = [
        cxx.Do(cxx.call(name, STATE, _PART, WORKER, *batch)) for name in phases
    ]
    body = [cxx.For(BATCH, 0, stage.batches, body)] if batch else body
    box = [tile(axis) if axis in sizes else cxx.Subscript(BOX, axis) for axis in range(ndim)]
    corner = [cxx.minus(lo(box[axis]), bound(span.lower, axis)) for axis, span in spans.items()]
    views: list[cxx.Statement] = []
    start = 0
    for buffer in sorted(stage.local, key=lambda buffer: buffer.number):
        memory, view = cxx.Member(WORKER, "columns"), cxx.Member(WORKER, names[buffer])
        arguments = view, memory, start, cxx.braces("", *corner)
        views.append(
            cxx.Do(cxx.call(cxx.Member(_COLUMNS, "lend"), *arguments, *_one_level(stage, buffer)))
        )
        start += buffer.type.dtype.itemsize
    body = [cxx.Let("const Box", _PART, cxx.braces("", *box)), *views, *body]
    for axis in sorted(sizes, reverse=True):
        tiles = cxx.call("om::Tiles", cxx.Subscript(BOX, axis), sizes[axis])
        body = [cxx.Each("const Range", tile(axis), tiles, body)]
    return [cxx.Let("const auto", _COLUMNS, _layout(stage, cpu)), *body]


def lower_across(work: Workspace) -> list[cxx.Statement]:
    """A recurrence along the rows, with vectors across them."""
    stage, (nest,) = work.stage, work.stage.nests
    *outer, along = stage.axes
    inner, levels = work.loops.interior or (nest, None)
    tests = [contains(levels, along, index(along))] if levels else []
    for buffer, reach in stage.reads.items():
        for axis, span in spans_of(buffer.type.box).items():
            if not stays_inside(buffer, stage.domain, axis, reach[axis]):
                low, high = reach[axis]
                at = cxx.braces(
                    "Range", cxx.plus(index(axis), low), cxx.plus(index(axis), high + 1)
                )
                needed = at if axis == along else grown(tile(axis), reach[axis])
                tests.append(contains(span, axis, needed))

    alarms = [work.memory.fail(output.failure) for output in nest.outputs if output.failure]

    def level(nest: Nest, inside: bool) -> list[cxx.Statement]:
        body = _cell(work, nest, inside)
        for axis in reversed(outer):
            simd = "omp simd" + f" reduction(| : {_RANG.text})" * bool(alarms)
            pragma = simd if inside and axis == outer[-1] else None
            body = [cxx.For(index(axis), lo(tile(axis)), hi(tile(axis)), body, pragma=pragma)]
        return body

    choice = cxx.If(cxx.all_of(dict.fromkeys(tests)), level(inner, True), level(nest, False))
    sweep = cxx.For(index(along), lo(tile(along)), hi(tile(along)), [choice], reverse=nest.reverse)
    return [cxx.Let("int", _RANG, 0), sweep, cxx.If(_RANG, alarms)] if alarms else [sweep]


def _cell(work: Workspace, nest: Nest, inside: bool) -> list[cxx.Statement]:
    memory, domain = work.memory, work.stage.domain

    def fetch(ref: Ref) -> cxx.Expr:
        source, at, op = nest.inputs.get(ref.expr), position(ref.offset), ref.expr.op
        if source is None and isinstance(op, ScatterRead):
            return memory.scattered(nest, ref, at)
        if not isinstance(source, Read):
            assert isinstance(op, Coordinate)
            wraps = op.wraps and ref.offset[op.axis]
            return cxx.call("om::wrap", at[op.axis], extent(op.axis)) if wraps else at[op.axis]
        buffer, offset = source.buffer, ref.offset
        if inside or all(stays_inside(buffer, domain, a, (offset[a],) * 2) for a in buffer.axes):
            return memory.cell(buffer, source.part, at)
        return memory.padded(source, at)

    _, body, values = work.cells.lower(nest, fetch)
    here = position((0,) * len(domain))
    for output in nest.outputs:
        if output.failure:
            tests = [
                cxx.Infix("!=", values[output.value], 0),
                *validity(output.valid, work.stage.axes),
            ]
            body.append(cxx.Assign(_RANG, cxx.Infix("|", _RANG, cxx.all_of(tests))))
        else:
            body.append(
                cxx.Assign(memory.cell(output.buffer, output.part, here), values[output.value])
            )
    return body
