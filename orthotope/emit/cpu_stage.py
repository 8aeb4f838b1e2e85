"""Lowers a stage to a C++ function that works through one box of cells, on one thread."""

from __future__ import annotations

from ..analysis.stages import Group
from ..analysis.vectors import pack_type
from . import loops as ir
from .cpu_row import lower_row
from .cpu_workspace import Workspace, hi, lo, tile
from .memory import STATE, extent, index

BOX = ir.Name("box")
_FRONT = ir.Name("front")  # the plane of results that is made next; rings run ahead of it


def extents(ndim: int) -> list[ir.Statement]:
    sizes = ir.Member(STATE, "extent")
    return [ir.Let("const Index", extent(a), ir.Subscript(sizes, a)) for a in range(ndim)]


def lower_stage(work: Workspace, explicit_vectors: bool) -> list[ir.Statement]:
    stage, stream = work.stage, work.stage.stream
    body = [each for group in stage.groups for each in _group(work, group, explicit_vectors)]
    if stream is not None:
        start = ir.plus(lo(tile(stream)), -_warm_up(work, stream))
        body = [ir.For(_FRONT, start, hi(tile(stream)), body)]
    for axis in reversed([a for a in stage.axes[:-1] if stream is None or a < stream]):
        body = [ir.For(index(axis), lo(tile(axis)), hi(tile(axis)), body)]
    body = work.per_tile + body
    for axis in reversed(stage.axes):
        if axis in work.limits:
            tiles = ir.call("om::Tiles", ir.Subscript(BOX, axis), work.limits[axis])
            body = [ir.Each("const Range", tile(axis), tiles, body)]
        else:
            body = [ir.Let("const Range", tile(axis), ir.Subscript(BOX, axis)), *body]
    arrays = {work.memory.name(b): None for b in (*stage.reads, *stage.writes) if b.axes}
    return [
        *extents(len(stage.domain)),
        *(ir.Let("const auto", ir.Name(name), ir.Member(STATE, name)) for name in arrays),
        *work.cells.scalars,
        *work.memory.accessors,
        *body,
    ]


def _warm_up(work: Workspace, stream: int) -> int:
    """The turns that rings take before the first plane of results."""
    return max(high - low for low, high in (group.reach[stream] for group in work.stage.groups))


def _group(work: Workspace, group: Group, explicit_vectors: bool) -> list[ir.Statement]:
    body = lower_row(work, group, pack_type(work.stage, group) if explicit_vectors else None)
    for axis in reversed(work.plane_axes):
        low, high = group.reach[axis]
        start, stop = ir.plus(lo(tile(axis)), low), ir.plus(hi(tile(axis)), high)
        body = [ir.For(index(axis), start, stop, body)]
    if len(work.stage.groups) == 1:
        return body
    if (stream := work.stage.stream) is None:
        return [_heading(group), ir.Block(body)]
    low, high = group.reach[stream]
    body = [ir.Let("const Index", index(stream), ir.plus(_FRONT, high)), *body]
    begun = ir.Infix(">=", _FRONT, ir.plus(lo(tile(stream)), low - high))
    waits = high - low < _warm_up(work, stream)
    return [_heading(group), ir.If(begun, body) if waits else ir.Block(body)]


def _heading(group: Group) -> ir.Comment:
    kept = [(ring.term.origin.name or "a value", ring.term.origin.at) for ring in group.rings]
    written = [(output.buffer.name, output.origin.at) for output in group.outputs]
    things = ", ".join(dict.fromkeys(f"{name} ({at})" for name, at in kept + written))
    return ir.Comment(f"{'Keep' if kept else 'Write'} {things}.")
