"""The functions that a kernel calls on values."""

from __future__ import annotations

import functools
from collections.abc import Sequence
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
    """Moves data as `numpy.roll` does: the result at x is `v` at x − offset.

    Indexing has the opposite sign, so `om.shift(v, (1, 0))` is `v[-1, 0]`.

    Args:
        v: A value or a vector.
        offset: A Python integer for each axis of the machine, or for those in `axis`.
        axis: The axis or axes to move along, by default all.
    """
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
    """Combines the cells of the whole grid, or those along some axes, as in a sum or a maximum.

    Args:
        v: A value, a vector or a loaded table.
        op: `"sum"`, `"min"`, `"max"`, `"any"` or `"all"`.
        axis: The axis or axes to combine along, by default all. The result is constant along them.
        interior: For `"open"` axes. `True` leaves out the ghost cells, and `False` counts those in
            which `v` can be computed. You must choose if it makes a difference.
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
    """Gives a computed value boundary conditions of its own, such as a flux that is 0 at a wall.

    The interior stays the same, and the ghost cells follow the rule. Without `fill`, they are
    computed from the ghost cells of the loaded arrays. Periodic and open axes ignore it.

    Args:
        v: A value or a vector.
        rule: A boundary, as for `Machine.build`. Or an array, or `(array, component)`, whose
            boundary conditions to use.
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
    """Converts a value to another type, as NumPy's `astype` does.

    A float that is out of an integer type's range gives the nearer end of it, and NaN gives 0.
    """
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
    """Returns `v`, with a hint to compute it once and keep it for the neighbours that read it."""
    return lift(lambda node: nodes.derived(Hint(keep=True), [nodes.settled(node)]), v)


def inlined(v: Any) -> Any:
    """Returns `v`, with a hint to compute it again wherever it is read, and not to keep it."""
    return lift(lambda node: nodes.derived(Hint(keep=False), [nodes.settled(node)]), v)


def is_cyclic(axis: int) -> Value:
    return Value(nodes.leaf(Cyclic(axis), Type(BOOL, weak=True)))


def require(v: Any, holds: Any, failure: Failure, *numbers: Any) -> Any:
    """`v`, in a kernel that fails unless a scalar or a row `holds`."""
    return lift(lambda *args: nodes.derived(Require(failure), args), v, holds, *numbers)


def where(condition: Any, a: Any, b: Any) -> Any:
    """Returns `a` in the cells where `condition` is true, and `b` in the others."""
    return elementwise("where", condition, a, b)


def patched(v: Any, condition: Any, limit: Any) -> Any:
    """`v`, with its `limit` where the formula could give a NaN. The derivative is still `v`'s."""

    def marked(node: Node) -> Node:
        if node.op == Cast("provisional"):
            return replace(node, args=(marked(node.args[0]),))
        return replace(node, op=Apply("where", is_patch=True))

    return lift(marked, where(condition, limit, v))


def conj(v: Any) -> Any:
    """The complex conjugate of `v`, in each cell."""
    return as_operand(v).conj()


# Each is written out, because editors take signatures and docstrings from the source.


def pow(x: Any, y: Any) -> Any:
    """`x` to the power `y`, in each cell."""
    return elementwise("power", x, y)


def minimum(x: Any, y: Any) -> Any:
    """The lesser of `x` and `y`, in each cell. It is NaN if either is."""
    return elementwise("minimum", x, y)


def maximum(x: Any, y: Any) -> Any:
    """The greater of `x` and `y`, in each cell. It is NaN if either is."""
    return elementwise("maximum", x, y)


def fmin(x: Any, y: Any) -> Any:
    """The lesser of `x` and `y`, in each cell. If one is NaN, it is the other."""
    return elementwise("fmin", x, y)


def fmax(x: Any, y: Any) -> Any:
    """The greater of `x` and `y`, in each cell. If one is NaN, it is the other."""
    return elementwise("fmax", x, y)


def hypot(x: Any, y: Any) -> Any:
    """`sqrt(x**2 + y**2)`, without overflow in the squares, in each cell."""
    return elementwise("hypot", x, y)


def fmod(x: Any, y: Any) -> Any:
    """The remainder of `x / y` with the sign of `x`, in each cell. `x % y` has the sign of `y`."""
    return elementwise("fmod", x, y)


def copysign(x: Any, y: Any) -> Any:
    """The magnitude of `x` with the sign of `y`, in each cell."""
    return elementwise("copysign", x, y)


def nextafter(x: Any, y: Any) -> Any:
    """The next float after `x` in the direction of `y`, in each cell."""
    return elementwise("nextafter", x, y)


def atan2(y: Any, x: Any) -> Any:
    """The angle of the point (x, y) in radians, from −π to π, in each cell."""
    return elementwise("atan2", y, x)


def abs(x: Any) -> Any:
    """The absolute value of `x`, or its modulus if it is complex, in each cell."""
    return elementwise("absolute", x)


def fabs(x: Any) -> Any:
    """The absolute value of a real `x`, as a float, in each cell."""
    return elementwise("fabs", x)


def sqrt(x: Any) -> Any:
    """The square root of `x`, in each cell."""
    return elementwise("sqrt", x)


def cbrt(x: Any) -> Any:
    """The cube root of `x`, in each cell."""
    return elementwise("cbrt", x)


def exp(x: Any) -> Any:
    """The exponential of `x`, in each cell."""
    return elementwise("exp", x)


def exp2(x: Any) -> Any:
    """2 to the power `x`, in each cell."""
    return elementwise("exp2", x)


def expm1(x: Any) -> Any:
    """`exp(x) - 1`, accurate even for a small `x`, in each cell."""
    return elementwise("expm1", x)


def log(x: Any) -> Any:
    """The natural logarithm of `x`, in each cell."""
    return elementwise("log", x)


def log2(x: Any) -> Any:
    """The logarithm of `x` to base 2, in each cell."""
    return elementwise("log2", x)


def log10(x: Any) -> Any:
    """The logarithm of `x` to base 10, in each cell."""
    return elementwise("log10", x)


def log1p(x: Any) -> Any:
    """`log(1 + x)`, accurate even for a small `x`, in each cell."""
    return elementwise("log1p", x)


def sin(x: Any) -> Any:
    """The sine of an angle `x` in radians, in each cell."""
    return elementwise("sin", x)


def cos(x: Any) -> Any:
    """The cosine of an angle `x` in radians, in each cell."""
    return elementwise("cos", x)


def tan(x: Any) -> Any:
    """The tangent of an angle `x` in radians, in each cell."""
    return elementwise("tan", x)


def asin(x: Any) -> Any:
    """The inverse sine of `x`, as an angle in radians, in each cell."""
    return elementwise("asin", x)


def acos(x: Any) -> Any:
    """The inverse cosine of `x`, as an angle in radians, in each cell."""
    return elementwise("acos", x)


def atan(x: Any) -> Any:
    """The inverse tangent of `x`, as an angle in radians, in each cell."""
    return elementwise("atan", x)


def sinh(x: Any) -> Any:
    """The hyperbolic sine of `x`, in each cell."""
    return elementwise("sinh", x)


def cosh(x: Any) -> Any:
    """The hyperbolic cosine of `x`, in each cell."""
    return elementwise("cosh", x)


def tanh(x: Any) -> Any:
    """The hyperbolic tangent of `x`, in each cell."""
    return elementwise("tanh", x)


def asinh(x: Any) -> Any:
    """The inverse hyperbolic sine of `x`, in each cell."""
    return elementwise("asinh", x)


def acosh(x: Any) -> Any:
    """The inverse hyperbolic cosine of `x`, in each cell."""
    return elementwise("acosh", x)


def atanh(x: Any) -> Any:
    """The inverse hyperbolic tangent of `x`, in each cell."""
    return elementwise("atanh", x)


def erf(x: Any) -> Any:
    """The error function of `x`, in each cell."""
    return elementwise("erf", x)


def erfc(x: Any) -> Any:
    """`1 - erf(x)`, accurate even for a large `x`, in each cell."""
    return elementwise("erfc", x)


def tgamma(x: Any) -> Any:
    """The gamma function of `x`, in each cell."""
    return elementwise("tgamma", x)


def lgamma(x: Any) -> Any:
    """The natural logarithm of the absolute value of the gamma function of `x`, in each cell."""
    return elementwise("lgamma", x)


def floor(x: Any) -> Any:
    """`x` rounded down to a whole number, as a float, in each cell."""
    return elementwise("floor", x)


def ceil(x: Any) -> Any:
    """`x` rounded up to a whole number, as a float, in each cell."""
    return elementwise("ceil", x)


def trunc(x: Any) -> Any:
    """`x` rounded towards zero to a whole number, as a float, in each cell."""
    return elementwise("trunc", x)


def rint(x: Any) -> Any:
    """The whole number nearest to `x`, as a float, in each cell. Halves go to the even one."""
    return elementwise("rint", x)


def round(x: Any) -> Any:
    """The whole number nearest to `x`, as a float, in each cell. Halves go away from zero.

    `np.round` and Python's `round` take halves to the even number, as `rint` does.
    """
    return elementwise("round", x)


def isnan(x: Any) -> Any:
    """Whether `x` is NaN, in each cell."""
    return elementwise("isnan", x)


def isinf(x: Any) -> Any:
    """Whether `x` is infinite, in each cell."""
    return elementwise("isinf", x)


def isfinite(x: Any) -> Any:
    """Whether `x` is neither NaN nor infinite, in each cell."""
    return elementwise("isfinite", x)


def signbit(x: Any) -> Any:
    """Whether the sign of `x` is negative, as that of -0.0 is, in each cell."""
    return elementwise("signbit", x)
