"""Sweeps and batches on the CPU: a tile of columns goes through each phase of a stage in turn."""

from __future__ import annotations

from collections.abc import Sequence

from ..analysis.boxes import spans_of
from ..analysis.positions import away_from_ends
from ..analysis.stages import Group, Stage
from ..analysis.targets import Cpu
from ..analysis.terms import Buffer, Coordinate, Read, Ref, Scattered
from . import loops as ir
from .cpu_workspace import BOX, WORKER, Workspace, grown, hi, lo, tile
from .memory import (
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
from .names import Globals

_PART, _COLUMNS, _RANG = ir.Name("part"), ir.Name("columns"), ir.Name("rang")
_SIDE_BY_SIDE = 8  # rows, where the sweep runs along them
_BATCH_TILE = 32  # cells along each outer axis, whose shared inputs then stay in the cache


def _tile_sizes(stage: Stage, cpu: Cpu) -> dict[int, ir.Expr]:
    *outer, inner = stage.axes
    if stage.sweep is None:
        return dict.fromkeys(outer, _BATCH_TILE)
    sizes: dict[int, ir.Expr] = {axis: 1 for axis in outer if axis != stage.sweep}
    if stage.sweep == inner:
        return sizes | {
            a: ir.call("om::minimum<Index>", _SIDE_BY_SIDE, extent(a)) for a in outer[-1:]
        }
    level = max(sum(buffer.form.dtype.itemsize for buffer in stage.handed_on), 1)
    room = 3 * cpu.private_cache // 4 // level
    row = cells(spans_of(stage.domain)[inner], inner)
    return sizes | {inner: ir.call("om::columns_in", room, extent(stage.sweep), row)}


def _layout(stage: Stage, cpu: Cpu) -> ir.Expr:
    sizes, spans = _tile_sizes(stage, cpu), spans_of(stage.domain)
    lengths = {axis: ir.call(ir.Member(cells(span, axis), "size")) for axis, span in spans.items()}
    shape = [sizes.get(axis, length) for axis, length in lengths.items()]
    return ir.call(f"om::Columns<{len(shape)}>", ir.braces("", *shape))


def _one_level(stage: Stage, buffer: Buffer) -> list[int]:
    """The place of the sweep's axis, if each level of the buffer can replace the one before."""
    is_brief = buffer not in stage.handed_on and stage.sweep != stage.axes[-1]
    return [stage.axes.index(stage.sweep)] if is_brief and stage.sweep is not None else []


def column_bytes(stage: Stage, cpu: Cpu) -> ir.Expr:
    """The scratch memory that a thread needs for the stage."""
    level = sum(buffer.form.dtype.itemsize for buffer in stage.local)
    return ir.times(ir.Member(_layout(stage, cpu), "cells"), level)


def lower_driver(
    stage: Stage, phases: Sequence[str], names: Globals, cpu: Cpu
) -> list[ir.Statement]:
    """`phases` name the functions that work through one box."""
    ndim, sizes, spans = len(stage.domain), _tile_sizes(stage, cpu), spans_of(stage.domain)
    batch = [BATCH] * (stage.batches > 1)
    body: list[ir.Statement] = [
        ir.Do(ir.call(name, STATE, _PART, WORKER, *batch)) for name in phases
    ]
    body = [ir.For(BATCH, 0, stage.batches, body)] if batch else body
    box = [tile(axis) if axis in sizes else ir.Subscript(BOX, axis) for axis in range(ndim)]
    corner = [ir.minus(lo(box[axis]), bound(span.lower, axis)) for axis, span in spans.items()]
    views: list[ir.Statement] = []
    start = 0
    for buffer in sorted(stage.local, key=lambda buffer: buffer.number):
        memory, view = ir.Member(WORKER, "columns"), ir.Member(WORKER, names[buffer])
        arguments = view, memory, start, ir.braces("", *corner)
        views.append(
            ir.Do(ir.call(ir.Member(_COLUMNS, "lend"), *arguments, *_one_level(stage, buffer)))
        )
        start += buffer.form.dtype.itemsize
    body = [ir.Let("const Box", _PART, ir.braces("", *box)), *views, *body]
    for axis in sorted(sizes, reverse=True):
        tiles = ir.call("om::Tiles", ir.Subscript(BOX, axis), sizes[axis])
        body = [ir.Each("const Range", tile(axis), tiles, body)]
    return [ir.Let("const auto", _COLUMNS, _layout(stage, cpu)), *body]


def lower_across(work: Workspace) -> list[ir.Statement]:
    """A recurrence along the rows, with vectors across them."""
    stage, (group,) = work.stage, work.stage.groups
    *outer, along = stage.axes
    inner, spans = away_from_ends(group, [along])
    tests = [contains(span, along, index(along)) for span in spans.values()]
    for buffer, reach in stage.reads.items():
        for axis, span in spans_of(buffer.form.box).items():
            if not stays_inside(buffer, stage.domain, axis, reach[axis]):
                low, high = reach[axis]
                at = ir.braces("Range", ir.plus(index(axis), low), ir.plus(index(axis), high + 1))
                needed = at if axis == along else grown(tile(axis), reach[axis])
                tests.append(contains(span, axis, needed))

    alarms = [work.memory.fail(output.failure) for output in group.outputs if output.failure]

    def level(group: Group, inside: bool) -> list[ir.Statement]:
        body = _cell(work, group, inside)
        for axis in reversed(outer):
            simd = "omp simd" + f" reduction(| : {_RANG.text})" * bool(alarms)
            pragma = simd if inside and axis == outer[-1] else None
            body = [ir.For(index(axis), lo(tile(axis)), hi(tile(axis)), body, pragma=pragma)]
        return body

    choice = ir.If(ir.all_of(dict.fromkeys(tests)), level(inner, True), level(group, False))
    sweep = ir.For(index(along), lo(tile(along)), hi(tile(along)), [choice], reverse=group.reverse)
    return [ir.Let("int", _RANG, 0), sweep, ir.If(_RANG, alarms)] if alarms else [sweep]


def _cell(work: Workspace, group: Group, inside: bool) -> list[ir.Statement]:
    memory, domain = work.memory, work.stage.domain

    def fetch(ref: Ref) -> ir.Expr:
        source, at, op = group.inputs.get(ref.term), position(ref.offset), ref.term.op
        if source is None and isinstance(op, Scattered):
            return memory.scattered(group, ref, at)
        if not isinstance(source, Read):
            assert isinstance(op, Coordinate)
            wraps = op.wraps and ref.offset[op.axis]
            return ir.call("om::wrap", at[op.axis], extent(op.axis)) if wraps else at[op.axis]
        buffer, offset = source.buffer, ref.offset
        if inside or all(stays_inside(buffer, domain, a, (offset[a],) * 2) for a in buffer.axes):
            return memory.cell(buffer, source.part, at)
        return memory.padded(source, at)

    _, body, values = work.cells.lower(group, fetch)
    here = position((0,) * len(domain))
    for output in group.outputs:
        if output.failure:
            tests = [
                ir.Infix("!=", values[output.value], 0),
                *validity(output.valid, work.stage.axes),
            ]
            body.append(ir.Assign(_RANG, ir.Infix("|", _RANG, ir.all_of(tests))))
        else:
            body.append(
                ir.Assign(memory.cell(output.buffer, output.part, here), values[output.value])
            )
    return body
