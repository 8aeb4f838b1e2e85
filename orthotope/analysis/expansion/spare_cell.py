"""Keeps the spare cell out of the values that lie in cells.

An axis with an array on its faces has n + 1 entries in every array, so that one loop can make them
all. For the others, the last is spare.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ...builder import geometry, nodes
from ...builder.functions import shift, where
from ...builder.ir import graph as ops
from ...builder.ir.graph import Body, Node, Store
from ...builder.ir.operations import identity
from ...builder.values import Value
from ..semantics.grid import Grid


def without_spare(node: Node, faces: Collection[int], grid: Grid, bodies: dict[Body, Any]) -> Node:
    """`faces` are those of its first operand, or its own if it keeps that one's axes."""
    spare = grid.staggered.difference(faces)
    match node.op:
        case ops.Size(int(axis)) if axis in grid.staggered:
            return nodes.apply("subtract", node, nodes.constant(1))
        case ops.Load():
            return _one_shorter(Value(node), spare & node.axes & grid.axes("open"))._node
        case ops.Gather((axis,), int(level)) if axis in spare and level < 0:
            return replace(node, op=ops.Gather((axis,), level - 1))
        case ops.Reduce() as op:
            return _reduction(node, op, spare & op.along(grid.ndim), grid)
        case ops.Scan() as op if op.axis in spare:
            if op.body not in bodies:
                bodies[op.body] = _skipping(op.body, _is_real(node, op.axis)._node)
            body, is_real = bodies[op.body]
            return replace(node, op=replace(op, body=body), args=(*node.args, is_real))
        case ops.Solve(axis) if axis in spare:
            return _system(node, axis)
    return node


def _is_real(node: Node, axis: int, ahead: int = 0) -> Any:
    index, size = (
        each(node.owner, axis, is_local=True) for each in (geometry.index, geometry.size)
    )
    return index < size - (1 + ahead)


def _one_shorter(value: Value, axes: Collection[int]) -> Value:
    """The same numbers, with one valid cell less at the upper end of these open axes."""
    for axis in sorted(axes):
        value = shift(shift(value, 1, axis=axis), -1, axis=axis)
    return value


def _reduction(node: Node, op: ops.Reduce, spare: frozenset[int], grid: Grid) -> Node:
    (terms,) = node.args
    nothing = nodes.constant(terms.dtype.type(identity(op.combine, terms.dtype)))
    for axis in sorted(spare):
        counts = _is_real(node, axis)
        if axis in grid.axes("open") and not op.interior:
            index = geometry.index(node.owner, axis, is_local=True)
            counts = _one_shorter(index, [axis]) == index
        terms = nodes.converted(nodes.apply("where", counts._node, terms, nothing), terms.type)
    return replace(node, args=(terms,))


def _skipping(body: Body, is_real: Node) -> tuple[Body, Node]:
    """The carries pass through the spare level unchanged."""
    results = tuple(
        nodes.derived(ops.Apply("where"), [is_real, result, carry], carry.type)
        for result, carry in zip(body.results, body.carries, strict=True)
    )
    return Body(body.carries, body.steps + results, results), is_real


def _system(node: Node, axis: int) -> Node:
    """The spare unknown repeats the last, and no other row reads it."""
    lower, diagonal, upper, rhs = map(Value, node.args)
    is_real = _is_real(node, axis)
    rows = [where(is_real, lower, -1), where(is_real, diagonal, 1)]
    rows += [where(_is_real(node, axis, ahead=1), upper, 0), where(is_real, rhs, 0)]
    return replace(node, args=tuple(each._node for each in rows))


def solvable(node: Node, spare: Collection[int]) -> Node:
    """A solve whose spare columns cannot fail."""
    for axis in sorted(set(spare) & set().union(*(x.axes for x in node.args[:3]))):
        rows = zip(node.args, (0, 1, 0, 0), strict=True)
        plain = (where(_is_real(node, axis), Value(x), n) for x, n in rows)
        node = replace(node, args=tuple(each._node for each in plain))
    return node


def stored_in_cells(store: Store, grid: Grid) -> Store:
    static = store.static
    spare = grid.staggered.intersection(static.axes) - static.faces
    if store.region is not None:
        entries = zip(static.axes, store.region, strict=True)
        region = (_entry(x, grid.shape[axis]) if axis in spare else x for axis, x in entries)
        return replace(store, region=tuple(region))

    def cleared(node: Node) -> Node:
        """Left to itself, it could become a NaN or a slow subnormal. A copy stays a copy."""
        if isinstance(node.op, ops.Load) and spare.isdisjoint(node.op.static.faces):
            return node
        for axis in sorted(spare & grid.axes("filled") & node.axes):
            zero = nodes.constant(node.dtype.type(0))
            node = nodes.apply("where", _is_real(node, axis)._node, node, zero)
        return node

    return replace(store, values=tuple(map(cleared, store.values)))


def _entry(entry: int | slice, cells: int) -> int | slice:
    def moved(bound: Any) -> Any:
        return bound - 1 if bound is not None and bound < 0 else bound

    if isinstance(entry, int):
        return int(moved(entry))
    start, stop = moved(entry.start), moved(entry.stop)
    if (entry.step or 1) > 0:
        return slice(start, -1 if stop is None else stop, entry.step)
    return slice(-2 if start in (None, cells) else start, stop, entry.step)
