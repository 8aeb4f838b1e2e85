"""Solves a tridiagonal system that has a complex matrix, by scans."""

from __future__ import annotations

import functools
from dataclasses import replace
from operator import and_
from typing import Any

from ...builder import geometry, nodes
from ...builder.formulas import CLAMPED
from ...builder.functions import fill, reduce, require, shift, where
from ...builder.ir.graph import Cast, Component, Node, Solve
from ...builder.scans import least_pivot, most_growth, scan, tiniest
from ...builder.tables import at
from ...builder.values import Value
from ..semantics.grid import Grid


def by_scans(node: Node, op: Solve, grid: Grid) -> Node:
    lower, diagonal, upper, rhs = map(Value, node.args)
    index, size = geometry.index(node.owner, op.axis), geometry.size(node.owner, op.axis)
    is_first, is_last = index == 0, index == size - 1
    rows = where(is_first, 0, lower), diagonal, where(is_last, 0, upper)
    if op.axis not in grid.axes("cyclic"):
        (found,), is_sound = _thomas(rows, [rhs], op.axis)
        found = fill(found, CLAMPED) if op.axis in grid.axes("filled") else found
    else:  # the unknowns are y + z·w, where z is the last, whose own row then gives it
        cut = where(is_last, 0, rows[0]), where(is_last, 1, diagonal), rows[2]
        sides = where(is_last, 0, rhs), where(is_last, 1, where(is_first, -lower, 0))
        (y, w), is_sound = _thomas(cut, sides, op.axis)
        beside = [lower * shift(x, 1, op.axis) + upper * shift(x, -1, op.axis) for x in (y, w)]
        pivot, row = diagonal + beside[1], _size(lower) + _size(diagonal) + _size(upper)
        found = y + w * at((rhs - beside[0]) / pivot, -1, axis=op.axis)
        is_sound &= ~is_last | _is_sound(pivot, row)
    verdict = reduce(is_sound, "all", interior=True)._node
    parts = [nodes.derived(Component(k), [verdict]) for k in range(verdict.width or 0)] or [verdict]
    checked: Value = require(found, functools.reduce(and_, map(Value, parts)), op.failure)
    return checked._node


def _thomas(rows: Any, sides: Any, axis: int) -> tuple[list[Any], Any]:
    lower, diagonal, upper = rows

    def down(carry: Any, _: None) -> Any:
        pivot = diagonal - lower * carry[1]
        made = ((side - lower * x) / pivot for side, x in zip(sides, carry[2:], strict=True))
        return pivot, upper / pivot, *made

    widest = next((x._node for x in (*rows, *sides) if x._node.width), diagonal._node)
    nothing = nodes.converted(nodes.constant(0), widest.type)
    zero = Value(replace(nodes.derived(Cast(), [nothing]), own_axis=widest.own_axis))
    pivots, uppers, *reduced = scan(down, None, (zero,) * (2 + len(sides)), axis=axis)

    def up(carry: Any, _: None) -> Any:
        return tuple(x - uppers * above for x, above in zip(reduced, carry, strict=True))

    found = scan(up, None, (zero,) * len(sides), axis=axis, reverse=True)
    return list(found), _is_sound(pivots, _size(lower) + _size(diagonal))


def _size(z: Any) -> Any:
    return abs(z.real) + abs(z.imag)


def _is_sound(pivot: Any, row: Any) -> Any:
    size = _size(pivot)
    least = least_pivot(size.dtype) * row + tiniest(size.dtype)
    return ~((size > most_growth(size.dtype) * row) | (size < least))
