"""Sources and receivers: the ways between a table of points and the grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import OutOfRangeError, WrongTypeError, WrongValueError, user_line
from . import geometry, nodes
from .functions import cast, ceil, floor, is_cyclic, patched, require, shift, where
from .ir.dtypes import is_float, is_inexact, promote, real_part
from .ir.failures import NUMBER, Failure
from .ir.graph import Gather, Offset, Scatter
from .places import Faces, faces_of
from .tables import as_index, as_table, entries_of
from .values import Value, Vector, as_operand, nodes_of

_FARTHEST = 2.0**62  # cells


def _coordinates(points: Any) -> list[Value]:
    """One row for each axis, from a table or from a vector that was computed."""
    if isinstance(points, Vector | list | tuple):
        rows, owner = list(Vector(points)), nodes.owner_of(nodes_of(Vector(points)))
        if not owner or len(rows) != owner.ndim or not all(each._node.row for each in rows):
            raise WrongValueError(
                f"points need a row for each axis, and this vector of {len(rows)} is not that.",
                "compute it from a loaded table of shape (P, ndim); om.gather takes positions "
                "that vary over the grid.",
            )
        return rows
    table = as_table(points)
    static, ndim = table.static, table.static.owner.ndim
    if len(static.table) - len(table.taken) != 2 or static.table[-1] != ndim:
        raise WrongValueError(
            f"points need a table of shape (P, {ndim}), and {static.name!r} has {static.table}.",
            f"declare it with m.table(name, (P, {ndim}), dtype), where P may be None.",
        )
    return list(as_operand(table))


def _on_grid(axis: int, faces: Faces, first: Any, last: Any, is_number: Any = True) -> Value:
    """The coordinate of each point's `first` cell. It wraps, or else all its cells lie inside."""
    row = first._node.row
    size = geometry.size(row.table.owner, axis)
    size = where(is_cyclic(axis), size, size + 1) if axis in faces else size
    failure = Failure(
        OutOfRangeError,
        f"point {NUMBER} of {row.table.name!r} lies outside the grid, whose axis {axis} has "
        f"cells from 0 to {NUMBER}.",
        "move it inside; coordinates count cells, and wrap only on a cyclic axis.",
        user_line(),
    )
    fits = is_number & (is_cyclic(axis) | (first >= 0) & (last < size))
    entry, wrapped = entries_of(row.table, row.dimension), first % size
    cell: Value = require(where(is_cyclic(axis), wrapped, first), fits, failure, entry, size - 1)
    return cell


def _faces(v: Any) -> Faces:
    """The axes along which it has one more entry."""
    values = nodes_of(as_operand(v))
    found = faces_of(values)
    return Faces.intersection(*(found[node] for node in values))


def _cells(points: Any, faces: Faces = frozenset()) -> list[Value]:
    indices = (Value(as_index(each._node)) for each in _coordinates(points))
    return [_on_grid(axis, faces, index, index) for axis, index in enumerate(indices)]


def each_component(v: Any, function: Any) -> Any:
    v = as_operand(v)
    return Vector(map(function, v), v.names) if isinstance(v, Vector) else function(v)


def _sampled(v: Any, cell: Sequence[Value]) -> Any:
    def read(value: Value) -> Value:
        (node,), coordinates = nodes_of(value), [each._node for each in cell]
        if node.row:
            raise WrongTypeError("a row is not on the grid.", "read it with om.take.")
        axes = tuple(range(len(cell)))
        return Value(nodes.derived(Gather(axes), [nodes.settled(node), *coordinates], drop=axes))

    return each_component(v, read)


def _scattered(cell: Sequence[Value], amounts: dict[Offset, Value]) -> Value:
    parts = [each._node for each in amounts.values()]
    if any(node.axes for node in parts):
        raise WrongTypeError(
            "the amounts vary over the grid, but each point needs one number.",
            "use om.sample(v, points), or multiply the result of om.scatter by v.",
        )
    common = promote([node.type for node in parts])
    operands = [*(each._node for each in cell), *(nodes.converted(n, common) for n in parts)]
    node = nodes.derived(Scatter(tuple(amounts)), operands, common)
    return Value(replace(node, axes=frozenset(range(len(cell)))))


def sample(v: Any, points: Any) -> Any:
    """Reads a value at a list of cells, as receivers do.

    Args:
        v: A value or a vector.
        points: A loaded integer table of shape `(P, ndim)`, with the indices of P cells. They wrap
            on a periodic axis. On any other, a point outside the grid stops the run.

    Returns:
        A row of P numbers, which you can store in a table.
    """
    return _sampled(v, _cells(points, _faces(v)))


def scatter(points: Any, amounts: Any) -> Any:
    """Returns a value on the grid that is zero except at a list of cells, as for point sources.

    Args:
        points: As for `sample`.
        amounts: One number for all the points, or a row of a table with one for each. Amounts in
            the same cell add up.
    """
    cell = _cells(points)
    return each_component(amounts, lambda each: _scattered(cell, {(0,) * len(cell): each}))


def _corners(
    positions: Any, may_pass_ends: bool, faces: Faces = frozenset()
) -> tuple[list[Value], dict[Offset, Any]]:
    """The cell below each position, and the multilinear weight of each corner from there."""
    places, cell = _coordinates(positions), []
    for axis, x in enumerate(places):
        below = cast(floor(x), "int64")
        last = below if may_pass_ends else cast(ceil(x * _nearly_one(x)), "int64")
        cell.append(_on_grid(axis, faces, below, last, abs(x * 1.0) < _FARTHEST))
    fractions = [x - floor(x) for x in places]
    weights = {
        corner: math.prod(f if up else 1 - f for f, up in zip(fractions, corner, strict=True))
        for corner in itertools.product((0, 1), repeat=len(places))
    }
    return cell, weights


def _nearly_one(x: Value) -> float:
    """A position such as length / spacing may pass the last cell by a rounding error."""
    return 1 - 4 * float(np.finfo(x.dtype).eps) if is_float(x.dtype) else 1


def in_precision_of(weight: Any, v: Value) -> Any:
    """Positions in float64 should not widen a float32 kernel."""
    return (
        cast(weight, real_part(v.dtype))
        if is_inexact(v.dtype) and not v._node.type.weak
        else weight
    )


def sample_between(v: Any, positions: Any) -> Any:
    """Reads a value at positions between cells, by linear interpolation along each axis.

    It is like `sample`, but `positions` is a float table. Positions are counted in cells, with 0 at
    the centre of the first.
    """
    cell, weights = _corners(positions, True, _faces(v))  # a shift reads through the wall

    def read(value: Value) -> Any:
        corners = (shift(value, [-n for n in corner]) for corner in weights)
        terms = [
            patched(in_precision_of(w, value) * _sampled(each, cell), w == 0, 0)
            for w, each in zip(weights.values(), corners, strict=True)
        ]
        return sum(terms[1:], terms[0])

    return each_component(v, read)


def scatter_between(positions: Any, amounts: Any) -> Any:
    """Spreads amounts over the cells around some positions, with linear weights along each axis.

    It is like `scatter`, with `positions` as for `sample_between`. Between walls they must lie from
    0 to n − 1.
    """
    cell, weights = _corners(positions, may_pass_ends=False)
    return each_component(
        amounts,
        lambda each: _scattered(
            cell, {k: in_precision_of(w, each) * each for k, w in weights.items()}
        ),
    )
