"""Lowers a stage to a C++ function that works through one box of cells, on one thread."""

from __future__ import annotations

from ..analysis.stages import Group
from ..analysis.vectors import pack_type
from . import loops as ir
from .cells import heading
from .cpu_row import lower_row
from .cpu_workspace import Workspace, hi, lo, tile
from .memory import STATE, extent, index

BOX = ir.Name("box")


def _front(axis: int) -> ir.Name:
    """The row of results that is made next. Rings run ahead of it."""
    return ir.Name(f"front{axis}")


def extents(ndim: int) -> list[ir.Statement]:
    sizes = ir.Member(STATE, "extent")
    return [ir.Let("const Index", extent(a), ir.Subscript(sizes, a)) for a in range(ndim)]


def lower_stage(work: Workspace, explicit_vectors: bool) -> list[ir.Statement]:
    stage = work.stage
    body = [each for group in stage.groups for each in _group(work, group, explicit_vectors)]
    for axis in reversed(stage.axes[:-1]):
        counter = _front(axis) if axis in stage.fronts else index(axis)
        start = ir.plus(lo(tile(axis)), -_warm_up(work, axis))
        body = [ir.For(counter, start, hi(tile(axis)), body)]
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


def _warm_up(work: Workspace, axis: int) -> int:
    """The turns that rings take before the first results."""
    return max(high - low for low, high in (group.reach[axis] for group in work.stage.groups))


def _group(work: Workspace, group: Group, explicit_vectors: bool) -> list[ir.Statement]:
    body = lower_row(work, group, pack_type(work.stage, group) if explicit_vectors else None)
    if len(work.stage.groups) == 1:
        return body
    indices, begun = [], []
    for axis in work.stage.fronts:
        low, high = group.reach[axis]
        indices.append(ir.Let("const Index", index(axis), ir.plus(_front(axis), high)))
        if high - low < _warm_up(work, axis):
            begun.append(ir.Infix(">=", _front(axis), ir.plus(lo(tile(axis)), low - high)))
    body = [*indices, *body]
    return [heading(group), ir.If(ir.all_of(begun), body) if begun else ir.Block(body)]
