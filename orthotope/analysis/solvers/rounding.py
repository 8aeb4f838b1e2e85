"""How much of a value may be rounding: the size of the terms that it was made from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...builder import nodes
from ...builder.ir import graph as ops
from ...builder.ir.dtypes import is_float
from ...builder.ir.graph import Node, operands_first
from ...builder.values import Value

_LINEAR = ops.Shift | ops.Component | ops.Stack | ops.Hint


def magnitudes(values: Sequence[Value]) -> list[Value]:
    """Times the type's epsilon, each is about the most that rounding can change its value by."""
    found: dict[Node, Node] = {}
    for node in operands_first([value._node for value in values], _terms):
        found[node] = _magnitude(node, [found.get(arg, arg) for arg in node.args])
    return [Value(found[value._node]) for value in values]


def _terms(node: Node) -> Sequence[Node]:
    match node.op:
        case ops.Apply("add" | "subtract" | "multiply" | "negative"):
            return node.args
        case ops.Apply("divide"):
            return node.args[:1]
        case ops.Apply("where"):
            return node.args[1:]
        case ops.Cast() if is_float(node.args[0].dtype):
            return node.args
    return node.args if isinstance(node.op, _LINEAR) else ()


def _magnitude(node: Node, args: Sequence[Node]) -> Node:
    def apply(name: str, *operands: Node) -> Node:
        return nodes.derived(ops.Apply(name), operands)

    if not _terms(node):
        if isinstance(node.op, ops.Const):
            return apply("absolute", node)
        info = np.finfo(node.dtype)  # near zero, numbers lie no closer than this allows for
        least = nodes.constant(info.tiny / info.eps)
        return apply("maximum", apply("absolute", node), least)
    match node.op:
        case ops.Apply("add" | "subtract"):
            return apply("add", *args)
        case ops.Apply("negative"):
            return args[0]
        case ops.Apply("multiply"):
            pairs = [*zip(node.args, args, strict=True)]
            # A factor that is no sum adds no more than the product's own rounding.
            if not all(_terms(x) for x in node.args):
                return apply("multiply", *args)
            one, other = (
                apply("multiply", apply("absolute", x), y)
                for (x, _), (_, y) in (pairs, pairs[::-1])
            )
            return apply("maximum", one, other)
        case ops.Apply("divide"):
            return apply("divide", args[0], apply("absolute", node.args[1]))
    return replace(node, args=tuple(args), origin=ops.Origin(node.origin.at))
