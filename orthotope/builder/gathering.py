"""Reads a value at positions that the kernel computes."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any

from ..arguments import whole_number
from ..errors import OutOfRangeError, WrongTypeError, WrongValueError, user_line
from . import geometry, nodes
from .functions import cast, floor, reduce, require
from .ir.dtypes import is_float
from .ir.failures import Failure
from .ir.graph import Index, Lookup, Offset
from .ir.statics import Owner
from .points import each_component, in_precision_of
from .tables import as_index
from .values import Value, Vector, as_operand, nodes_of


def gather(v: Any, positions: Any, *, order: int = 1, reach: float | None = None) -> Any:
    """Reads a value at positions that the kernel computes, as in semi-Lagrangian advection.

    Past an end of the grid it follows the boundary conditions.

    Args:
        v: A value or a vector.
        positions: A value for each axis, counted in cells as `b.index` is. Integers read a cell,
            and floats interpolate. A dict by axis may leave out the axes along which nothing moves.
        order: 1 for linear interpolation, or 3 for cubic.
        reach: The furthest that a position lies from its own cell along any axis. The run stops if
            one lies further. An open axis needs it, and so does an axis that MPI ranks are to
            share.
    """
    if whole_number(order, "the order") not in (1, 3):
        raise WrongValueError(f"a gather cannot have the order {order}.", "use 1 or 3.")
    owner, places = _places(as_operand(v), positions)
    is_own = [x._node.op == Index(axis) for axis, x in enumerate(places)]
    cells = [_cell(x) for x in places]
    weights = [_weights(x - floor(x), order) if is_float(x.dtype) else {0: 1} for x in places]
    bound = None if reach is None else math.ceil(_checked(reach, places)) + (order + 1) // 2
    bounds = tuple(0 if each else bound for each in is_own)

    def read(value: Value, offset: Offset = ()) -> Any:
        if len(offset) == owner.ndim:
            operand = nodes.settled(value._node)
            if operand.row:
                raise WrongTypeError("a row is not on the grid.", "read it with om.take.")
            return Value(nodes.gathered(Lookup(offset, bounds), operand, cells))
        along = weights[len(offset)]
        if len(along) == 1:
            return read(value, (*offset, 0))
        terms = [in_precision_of(w, value) * read(value, (*offset, k)) for k, w in along.items()]
        return sum(terms[1:], terms[0])

    found = each_component(v, read)
    if reach is None or all(is_own):
        return found
    index = [geometry.index(owner, axis) for axis in range(owner.ndim)]
    tests = [
        (x < i - reach) | (x > i + reach) for x, i in zip(map(_signed, places), index, strict=True)
    ]
    failure = Failure(
        OutOfRangeError,
        f"a position lies further from its cell than the gather's reach of {reach}.",
        "take shorter steps, promise a larger reach, or leave it out.",
        user_line(),
    )
    return require(found, ~reduce(sum(tests[1:], tests[0]), "any", interior=True), failure)


def _places(v: Value | Vector, positions: Any) -> tuple[Owner, list[Any]]:
    given = positions.values() if isinstance(positions, Mapping) else [positions]
    owner = nodes.owner_of([node for x in (v, *given) for node in nodes_of(as_operand(x))])
    if owner is None:
        raise WrongValueError("the gather belongs to no machine.", "call it inside a kernel.")
    listed = owner.in_order(positions, "the positions", is_complete=False)
    if isinstance(positions, Mapping):
        listed = [geometry.index(owner, a) if x is None else x for a, x in enumerate(listed)]
    found = as_operand(listed)
    places = list(found) if isinstance(found, Vector) else [found]
    if len(places) != owner.ndim:
        raise WrongValueError(
            f"the gather has {len(places)} position(s) for {owner.ndim} dimension(s).",
            "give one for each axis, with b.index(axis) where it stays in its own cell.",
        )
    return owner, places


def _cell(position: Value) -> Any:
    if position.dtype.kind in "bc":
        raise WrongTypeError(f"a position cannot be {position.dtype}.", "use integers or floats.")
    whole = cast(floor(position), "int64") if is_float(position.dtype) else position
    return as_index(nodes.settled(whole._node))


def _signed(position: Value) -> Any:
    return position if is_float(position.dtype) else Value(_cell(position))


def _weights(f: Any, order: int) -> dict[int, Any]:
    """Lagrange's, by the offset from the cell below."""
    if order == 1:
        return {0: 1 - f, 1: f}
    inner, outer = f * (f - 1) * (1 / 6), (f + 1) * (f - 2) * 0.5
    return {-1: inner * (2 - f), 0: outer * (f - 1), 1: outer * -f, 2: inner * (f + 1)}


def _checked(reach: Any, places: list[Any]) -> float:
    if (
        isinstance(reach, bool)
        or not isinstance(reach, numbers.Real)
        or not 0 <= float(reach) < 2**31
    ):
        raise WrongValueError(
            f"a gather's reach cannot be {reach!r}.", "pass a Python number of cells, or None."
        )
    if any(each._node.row for each in places):
        raise WrongValueError("points have no cell to reach from.", "leave `reach` out.")
    return float(reach)
