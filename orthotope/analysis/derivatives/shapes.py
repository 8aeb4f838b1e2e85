"""What a value varies along, and the few nodes that every rule here is written with."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from ...builder import nodes
from ...builder.ir import graph as ops
from ...builder.ir.axes import ComponentAxis, OwnAxis
from ...builder.ir.dtypes import INT64, Type
from ...builder.ir.graph import Graph, Node, Offset
from ...builder.ir.statics import Static


class Shape(NamedTuple):
    axes: frozenset[int]
    own_axis: OwnAxis | None = None

    @classmethod
    def of(cls, node: Node) -> Shape:
        return cls(node.axes, node.own_axis)


def shared(graph: Graph) -> Graph:
    """With equal nodes made one."""
    seen: dict[Hashable, Node] = {}
    return graph.rewritten(lambda _, x: seen.setdefault((x.op, x.args, x.type, Shape.of(x)), x))


def zero_like(node: Node) -> Node:
    return nodes.constant(node.dtype.type(0))


def where(condition: Node, node: Node, otherwise: Node | None = None) -> Node:
    """By default, zero elsewhere."""
    branches = node, otherwise or zero_like(node)
    return nodes.derived(ops.Apply("where"), [condition, *branches], Type(node.dtype))


def index_along(axis: int | OwnAxis) -> Node:
    if isinstance(axis, int):
        return nodes.leaf(ops.Index(axis), Type(INT64), axes=[axis])
    return nodes.leaf(ops.Index(axis), Type(INT64), own_axis=axis)


def spread(node: Node, shape: Shape) -> Node:
    """The same numbers, in a value that varies along all of `shape`. Lowering undoes it."""
    own = [shape.own_axis] if shape.own_axis and not node.own_axis else []
    for axis in (*sorted(shape.axes - node.axes), *own):
        varying = nodes.derived(ops.Cast(), [index_along(axis)], node.type)
        node = replace(where(nodes.constant(True), node, varying), type=node.type)
    return node


def shifted(node: Node, offset: Offset) -> Node:
    return nodes.derived(ops.Shift(offset, None), [node]) if any(offset) else node


def step_along(axis: int, distance: int, ndim: int) -> Offset:
    return tuple(distance * (each == axis) for each in range(ndim))


def component(node: Node, number: int) -> Node:
    if isinstance(node.op, ops.Stack):
        return node.args[number]
    return nodes.derived(ops.Component(number), [node]) if node.width else node


def load(static: Static) -> Node:
    own_axis = ComponentAxis(static.components.count) if static.components else None
    return nodes.leaf(ops.Load(static), static.type, static.owner, static.axes, own_axis)


def take(table: Static, *indices: Node) -> Node:
    return replace(nodes.derived(ops.Take(table), indices, table.type), owner=table.owner)


def is_finite(node: Node) -> bool:
    """Whether it is sure to be, as a constant or a choice between two."""
    branches = node.args[1:] if node.op == ops.Apply("where") else [node]
    return all(isinstance(x.op, ops.Const) and math.isfinite(x.op.value) for x in branches)
