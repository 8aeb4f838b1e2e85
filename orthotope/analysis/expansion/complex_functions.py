"""Complex arithmetic on pairs of real values, with NumPy's results."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ...builder import functions as om
from ...builder import nodes
from ...builder.functions import patched, where
from ...builder.ir.graph import Apply
from ...builder.values import Value

_LONGEST_PRODUCT = 100  # as in NumPy, a higher power goes by logarithms


class Pair(NamedTuple):
    """A part that is None is zero. So a real or imaginary factor costs two products, not four."""

    real: Any
    imag: Any

    def full(self) -> Pair:
        zero = Value(nodes.converted(nodes.constant(0), self.either._node.type))
        return Pair(*(zero if part is None else part for part in self))

    @property
    def either(self) -> Any:
        return self.imag if self.real is None else self.real

    def each(self, function: Callable[[Any], Any]) -> Pair:
        return Pair(*(None if part is None else function(part) for part in self))


def _negated(x: Any) -> Any:
    if x is None:
        return None
    return Value(x._node.args[0]) if x._node.op == Apply("negative") else -x


def _sum(x: Any, y: Any) -> Any:
    """A negated term is subtracted, as one would write it by hand."""
    if x is None or y is None:
        return y if x is None else x
    if y._node.op == Apply("negative"):
        return x - _negated(y)
    return y - _negated(x) if x._node.op == Apply("negative") else x + y


def _product(x: Any, y: Any) -> Any:
    return None if x is None or y is None else x * y


def add(z: Pair, w: Pair) -> Pair:
    return Pair(*map(_sum, z, w))


def negative(z: Pair) -> Pair:
    return z.each(_negated)


def conj(z: Pair) -> Pair:
    return Pair(z.real, _negated(z.imag))


def multiply(z: Pair, w: Pair) -> Pair:
    (a, b), (c, d) = z, w
    return Pair(
        _sum(_product(a, c), _negated(_product(b, d))), _sum(_product(a, d), _product(b, c))
    )


def _times_i(z: Pair) -> Pair:
    return Pair(_negated(z.imag), z.real)


def divide(z: Pair, w: Pair) -> Pair:
    """Smith's method, in which no square overflows."""
    if w.imag is None:
        return z.each(lambda part: part / w.real)
    if w.real is None:
        return negative(_times_i(z)).each(lambda part: part / w.imag)
    (a, b), (c, d) = z.full(), w
    is_flat = abs(c) >= abs(d)
    large, small = where(is_flat, c, d), where(is_flat, d, c)
    p, q = where(is_flat, a, b), where(is_flat, b, a)
    ratio = where(large == 0, 0, small / large)
    scale = 1 / (large + small * ratio)
    imag = (q - p * ratio) * scale
    return Pair((p + q * ratio) * scale, where(is_flat, imag, -imag))


def _ordered(z: Pair) -> tuple[Any, Any]:
    a, b = z.full().each(abs)
    return om.maximum(a, b), om.minimum(a, b)


def absolute(z: Pair) -> Any:
    """Scaled as `hypot` is, but with operations that fill vectors."""
    if z.real is None or z.imag is None:
        return abs(z.either)
    large, small = _ordered(z)
    ratio = small / large
    is_infinite = (abs(z.real) == math.inf) | (abs(z.imag) == math.inf)
    return where(is_infinite, math.inf, where(large == 0, 0, large * om.sqrt(1 + ratio * ratio)))


def squared_size(z: Pair) -> Any:
    return _sum(*z.each(lambda part: part * part))


def exp(z: Pair) -> Pair:
    if z.imag is None:
        return Pair(om.exp(z.real), None)
    turn = Pair(om.cos(z.imag), om.sin(z.imag))
    if z.real is None:
        return turn
    size = om.exp(z.real)
    return Pair(size * turn.real, patched(size * turn.imag, z.imag == 0, z.imag))


def log(z: Pair) -> Pair:
    (a, b), (large, small), size = z.full(), _ordered(z), absolute(z)
    near_one = om.log1p((large - 1) * (large + 1) + small * small) / 2
    return Pair(where((size > 0.71) & (size < 1.73), near_one, om.log(size)), om.atan2(b, a))


def sqrt(z: Pair) -> Pair:
    a, b = z.full()
    large = om.sqrt(abs(a) / 2 + absolute(z) / 2)
    sign = om.copysign(1, b)
    small = where(large == 0, 0, where(abs(b) == math.inf, math.inf, sign * b / (2 * large)))
    return Pair(where(a >= 0, large, small), sign * where(a >= 0, small, large))


def power(z: Pair, w: Pair) -> Pair:
    count = nodes.literal(w.real._node) if w.imag is None else None
    if count and count % 1 == 0 and abs(count) <= _LONGEST_PRODUCT:
        found = z
        for digit in bin(int(abs(count)))[3:]:
            found = multiply(found, found)
            found = multiply(found, z) if digit == "1" else found
        one = Value(nodes.converted(nodes.constant(1), z.either._node.type))
        return found if count > 0 else divide(Pair(one, None), found)
    (c, d), (real, imag), is_zero = w.full(), exp(multiply(w, log(z))), absolute(z) == 0
    is_one, vanishes = (c == 0) & (d == 0), is_zero & (c > 0)
    at_zero = choose((c == 1) & (d == 0), z.full(), z.full().each(lambda x: om.cast(0, x.dtype)))
    real, imag = choose(vanishes | (is_zero & is_one), at_zero, Pair(real, imag))
    return Pair(patched(real, is_one, 1), patched(imag, is_one, 0))


def sinh(z: Pair) -> Pair:
    a, b = z.full()
    return Pair(om.sinh(a) * om.cos(b), patched(om.cosh(a) * om.sin(b), b == 0, b))


def cosh(z: Pair) -> Pair:
    a, b = z.full()
    return Pair(om.cosh(a) * om.cos(b), patched(om.sinh(a) * om.sin(b), b == 0, b))


def tanh(z: Pair) -> Pair:
    a, b = z.full()
    t, u, cosine = om.tanh(a), om.tan(b), om.cosh(a)
    below = 1 + (t * u) ** 2
    return Pair(t * (1 + u * u) / below, u / (cosine * cosine) / below)


def choose(condition: Any, z: Pair, w: Pair) -> Pair:
    parts = zip(z, w, z.full(), w.full(), strict=True)
    return Pair(
        *(None if x is None and y is None else where(condition, *full) for x, y, *full in parts)
    )


def _either(test: Callable[[Any], Any], z: Pair) -> Any:
    return test(z.full().real) | test(z.full().imag)


def _differ(z: Pair, w: Pair) -> Any:
    (a, b), (c, d) = z.full(), w.full()
    return (a != c) | (b != d)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (add, negative, conj, multiply, divide, absolute, exp, log, sqrt)},
    **{f.__name__: f for f in (power, sinh, cosh, tanh)},
    "subtract": lambda z, w: add(z, negative(w)),
    "sin": lambda z: negative(_times_i(sinh(_times_i(z)))),
    "cos": lambda z: cosh(_times_i(z)),
    "tan": lambda z: negative(_times_i(tanh(_times_i(z)))),
    "where": choose,
    "equal": lambda z, w: ~_differ(z, w),
    "not_equal": _differ,
    "isnan": lambda z: _either(om.isnan, z),
    "isinf": lambda z: _either(om.isinf, z),
    "isfinite": lambda z: ~_either(lambda x: ~om.isfinite(x), z),
}
