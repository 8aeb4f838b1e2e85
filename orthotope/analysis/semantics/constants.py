"""Works out, at `build`, the values that depend on the position alone."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from ...builder.ir.dtypes import BOOL
from ...builder.ir.graph import (
    Apply,
    Cast,
    Const,
    Gather,
    Hint,
    Index,
    Node,
    Offset,
    Placed,
    Reduce,
    Shift,
    Size,
    operands_first,
)
from ...builder.ir.operations import Array, convert, evaluate
from .grid import Grid

_Shifted = tuple[Node, Offset]


def known(
    node: Node, cells: Mapping[int, Array], grid: Grid, guess: bool | None = None
) -> Array | None:
    """Its numbers at these indices, or None if it needs data, or an index along another axis.

    Data are taken to be finite, so that zero times anything is known. With a `guess`, every
    condition that needs them is taken to be that.
    """

    def operands(item: _Shifted) -> list[_Shifted]:
        node, offset = item
        if isinstance(node.op, Shift):
            moves = enumerate(node.op.offset(grid.ndim))
            offset = tuple(offset[axis] - n * (axis in cells) for axis, n in moves)
        is_plain = isinstance(node.op, Apply | Cast | Hint | Placed | Shift)
        is_plain |= isinstance(node.op, Reduce | Gather) and not (node.row or node.args[0].axes)
        return [(arg, offset) for arg in node.args] if is_plain else []

    def value(node: Node, offset: Offset, args: list[Array | None]) -> Array | None:
        match node.op:
            case Const(number):
                return np.array(number, node.dtype)
            case Size(axis):
                return np.array(grid.size(axis), node.dtype)
            case Index(int(axis)) if axis in cells:
                index = cells[axis] + offset[axis]
                return index % grid.shape[axis] if axis in grid.axes("cyclic") else index
            case Hint() | Placed() | Shift() | Gather() if args:
                return args[0]
            case Cast() if args[0] is not None:
                return convert(np.asarray(args[0]), node.dtype)
            case Reduce(combine) as op if args and args[0] is not None:
                sizes = grid.shape if op.interior else grid.extents
                count = math.prod(sizes[axis] for axis in op.along(grid.ndim))
                return args[0] * count if combine == "add" else args[0]
            case Apply(name):
                return _applied(name, args)
        return None

    found: dict[_Shifted, Array | None] = {}
    root = node, (0,) * grid.ndim
    for item in operands_first([root], operands):
        found[item] = value(*item, [found[each] for each in operands(item)])
        if found[item] is None and item[0].dtype == BOOL and guess is not None:
            found[item] = np.array(guess)
    return found[root]


def is_zero(numbers: Array | None) -> bool:
    return numbers is not None and not numbers.any()


def _applied(name: str, args: list[Array | None]) -> Array | None:
    first, *others = args
    if len(given := [arg for arg in args if arg is not None]) == len(args):
        return evaluate(name, *given)
    if name == "where" and first is not None and (first.all() or not first.any()):
        return others[not first.all()]
    if name == "where":
        return others[0] if all(map(is_zero, others)) else None
    factors = {"multiply": args, "bitwise_and": args, "divide": [first]}.get(name, [])
    return next(filter(is_zero, factors), None)
