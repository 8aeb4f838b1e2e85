"""The functions that a kernel calls on values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from ..arguments import axis_numbers, one_of, whole_numbers
from ..errors import WrongTypeError, WrongValueError
from . import nodes
from .formulas import traced_rules
from .ir.dtypes import BOOL, INT64, UINT64, Type, as_dtype, fits, is_bool, is_complex, is_inexact
from .ir.failures import Failure
from .ir.graph import Apply, Cast, Cyclic, Hint, Node, Pad, Require, Shift
from .ir.statics import Static
from .values import (
    Value,
    Vector,
    as_operand,
    components_of,
    elementwise,
    lift,
    nodes_of,
    shift_distances,
    shifted,
)

Axes: TypeAlias = int | str | Sequence[int | str]


def _numbers(axes: Axes | None, v: Any) -> tuple[int, ...] | None:
    if axes is None:
        return None
    return whole_numbers(nodes.numbered(axes, nodes_of(as_operand(v))), "an axis")


def shift(v: Any, offset: int | Sequence[int], axis: Axes | None = None) -> Any:
    """Moves data as `numpy.roll` does: the result at x is `v` at x - offset."""
    distances = shift_distances(offset)
    axes = _numbers(axis, v)
    if axes is not None and len(distances) == 1:
        distances *= len(axes)
    if axes is not None and len(distances) != len(axes):
        raise WrongValueError(
            f"the shift has {len(distances)} distances for {len(axes)} axis number(s).",
            "write om.shift(v, n, axis=a), or give a whole offset and no axis.",
        )
    return shifted(v, Shift(distances, axes))


def reduce(v: Any, op: str, *, axis: Axes | None = None, interior: bool | None = None) -> Any:
    """The "sum", "min", "max", "any" or "all" of the valid cells, or along `axis` only.

    `interior=True` leaves out the margins of open axes, and False counts their valid cells.
    """
    name = one_of(op, "reduction", nodes.REDUCTIONS)
    axes = _numbers(axis, v)
    if axes == ():
        raise WrongValueError("the reduction has no axis.", "name one, or leave `axis` out.")
    if any(node.row for node in nodes_of(as_operand(v))):
        return _reduce_table(as_operand(v), name, axes)
    return lift(lambda node: nodes.reduction(node, name, axes, interior), v)


def _reduce_table(v: Value | Vector, name: str, axes: tuple[int, ...] | None) -> Any:
    """As NumPy reduces an array of shape (P,) or (P, k)."""
    rank = 1 + isinstance(v, Vector)
    along = axis_numbers(range(rank) if axes is None else axes, rank)
    if 1 in along:
        parts = [nodes.truth(x._node) if name in ("any", "all") else x._node for x in v]
        if name == "sum":  # in 64 bits, as a sum over the grid is
            parts = [
                nodes.converted(x, Type(UINT64 if x.dtype.kind == "u" else INT64))
                if not is_inexact(x.dtype)
                else x
                for x in parts
            ]
        v = Value(functools.reduce(functools.partial(nodes.apply, nodes.REDUCTIONS[name]), parts))
    return lift(lambda node: nodes.reduction(node, name, None, None), v) if 0 in along else v


def fill(v: Any, rule: Any) -> Any:
    """Pads the interior of `v` again: by a boundary, or by the rules of a static.

    `(static, component)` names the rules of one component.
    """

    def filled(v: Any, op: Pad) -> Any:
        return lift(lambda node: nodes.derived(op, [nodes.settled(node)]), v)

    if isinstance(rule, tuple) and len(rule) == 2 and isinstance(rule[0], Static):
        return filled(v, Pad(rule[0], rule[0].part(rule[1])))
    if not isinstance(rule, Static):
        return filled(v, Pad(traced_rules(rule, nodes.recording.get())))
    if rule.components is None:
        return filled(v, Pad(rule))
    v = as_operand(v)
    components = components_of(v)
    if components is None:
        raise WrongTypeError(
            f"{rule.name!r} has rules for each component, but the value is not a vector.",
            f"pass a vector, or name one component, as in ({rule.name}, 0).",
        )
    components.joined(rule.components)
    if nodes_of(v)[0].width:
        return filled(v, Pad(rule))
    return Vector([filled(each, Pad(rule, k)) for k, each in enumerate(v)], components.names)


def cast(v: Any, dtype: Any) -> Any:
    """Converts as `astype` does. A float outside an integer type's range saturates; NaN gives 0."""
    target = Type(as_dtype(dtype))

    def convert(node: Node) -> Node:
        if is_complex(node.dtype) and not (is_complex(target.dtype) or is_bool(target.dtype)):
            raise WrongTypeError(
                f"a cast to {target.dtype} would drop the imaginary part.", "cast v.real instead."
            )
        number = nodes.literal(node)
        if number is not None and not is_bool(target.dtype) and fits(number, target.dtype):
            return nodes.converted(node, target)
        return nodes.derived(Cast(), [nodes.unrounded(nodes.settled(node))], target)

    return lift(convert, v)


def buffered(v: Any) -> Any:
    """A hint: compute `v` once and keep it, rather than again for each neighbour."""
    return lift(lambda node: nodes.derived(Hint(keep=True), [nodes.settled(node)]), v)


def inlined(v: Any) -> Any:
    """A hint: compute `v` again wherever it is needed, rather than keep it."""
    return lift(lambda node: nodes.derived(Hint(keep=False), [nodes.settled(node)]), v)


def is_cyclic(axis: int) -> Value:
    return Value(nodes.leaf(Cyclic(axis), Type(BOOL, weak=True)))


def require(v: Any, holds: Any, failure: Failure, *numbers: Any) -> Any:
    """`v`, in a kernel that fails unless a scalar or a row `holds`."""
    return lift(lambda *args: nodes.derived(Require(failure), args), v, holds, *numbers)


def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` in the cells where `condition` holds, and `b` in the others."""
    return elementwise("where", condition, a, b)


def patched(v: Any, condition: Any, limit: Any) -> Any:
    """`v`, with its `limit` where the formula could give a NaN. The derivative is still `v`'s."""

    def marked(node: Node) -> Node:
        if node.op == Cast("provisional"):
            return replace(node, args=(marked(node.args[0]),))
        return replace(node, op=Apply("where", is_patch=True))

    return lift(marked, where(condition, limit, v))


def conj(v: Any) -> Any:
    """The complex conjugate, in each cell."""
    return as_operand(v).conj()


def _unary(name: str, operation: str | None = None) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        return elementwise(operation or name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{name}(x) in each cell."
    return function


def atan2(y: Any, x: Any) -> Any:
    """The angle of the point (x, y), in each cell."""
    return elementwise("atan2", y, x)


def _binary(name: str, operation: str | None = None) -> Callable[[Any, Any], Any]:
    def function(x: Any, y: Any) -> Any:
        return elementwise(operation or name, x, y)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{name}(x, y) in each cell."
    return function


abs, pow = _unary("abs", "absolute"), _binary("pow", "power")
minimum, maximum, fmin, fmax = map(_binary, ("minimum", "maximum", "fmin", "fmax"))
hypot, fmod = map(_binary, ("hypot", "fmod"))
copysign, nextafter = map(_binary, ("copysign", "nextafter"))
fabs, sqrt, cbrt = map(_unary, ("fabs", "sqrt", "cbrt"))
exp, exp2, expm1 = map(_unary, ("exp", "exp2", "expm1"))
log, log2, log10, log1p = map(_unary, ("log", "log2", "log10", "log1p"))
sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh = map(_unary, ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_unary, ("asinh", "acosh", "atanh"))
erf, erfc, tgamma, lgamma = map(_unary, ("erf", "erfc", "tgamma", "lgamma"))
floor, ceil, trunc, rint, round = map(_unary, ("floor", "ceil", "trunc", "rint", "round"))
isnan, isinf, isfinite, signbit = map(_unary, ("isnan", "isinf", "isfinite", "signbit"))
