"""The partial derivatives of the elementwise operations. At ties and kinks they are JAX's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ...builder import functions as om

# These are constant between their jumps.
STEPS = frozenset({"floor", "ceil", "trunc", "rint", "round", "sign", "floor_divide"})


class Only(NamedTuple):
    """A factor where a condition holds. Elsewhere the operand adds nothing, not even a NaN."""

    condition: Any
    factor: Any = 1


class Factored(NamedTuple):
    """Factors that have one in common."""

    own: tuple[Any, ...]
    common: Any


def _extreme(is_ahead: Callable[[Any, Any], Any]) -> Callable[..., Factored]:
    def partials(x: Any, y: Any, _: Any) -> Factored:
        share = om.where(x == y, om.cast(0.5, x.dtype), 1)
        return Factored((Only(is_ahead(x, y)), Only(is_ahead(y, x))), share)

    return partials


def _either(is_first: Any) -> tuple[Only, Only]:
    return Only(is_first), Only(~is_first)


def _sign(x: Any) -> Any:
    return om.where(x >= 0, om.cast(1, x.dtype), -1)


def _power(x: Any, y: Any, result: Any) -> tuple[Any, Any]:
    return Only(y != 0, y * x ** (y - 1)), Only(x != 0, result * om.log(x))


def _angle(y: Any, x: Any, _: Any) -> Factored:
    """With no square that could overflow."""
    inverse = 1 / om.hypot(x, y)
    return Factored((x * inverse, -(y * inverse)), inverse)


def _digamma(x: Any) -> Any:
    """Stirling's series ten places up, and below one half the reflection formula."""
    wide = om.cast(x, "float64")
    z = om.where(wide < 0.5, 1 - wide, wide)
    far, series = z + 10, 0.0
    square = 1 / (far * far)
    for term in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + term) * square
    found = om.log(far) - 0.5 / far - series - sum(1 / (z + k) for k in range(10))
    turn = math.pi / om.tan(math.pi * (wide - om.rint(wide)))
    return om.cast(om.where(wide < 0.5, found - turn, found), x.dtype)


# Each takes the operands and the result, and gives a factor for each operand.
PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda x, y, r: (1, 1),
    "subtract": lambda x, y, r: (1, -1),
    "negative": lambda x, r: (-1,),
    "multiply": lambda x, y, r: (y, x),
    "divide": lambda x, y, r: Factored((1, -r), 1 / y),
    "remainder": lambda x, y, r: (1, -(x // y)),
    "fmod": lambda x, y, r: (1, -om.rint((x - r) / y)),
    "power": _power,
    "absolute": lambda x, r: (_sign(x),),
    "fabs": lambda x, r: (_sign(x),),
    "copysign": lambda x, y, r: (om.copysign(1, y) * _sign(x),),
    "minimum": _extreme(lambda x, y: x <= y),
    "maximum": _extreme(lambda x, y: x >= y),
    "fmin": lambda x, y, r: _either((x < y) | om.isnan(y)),
    "fmax": lambda x, y, r: _either((x > y) | om.isnan(y)),
    "sqrt": lambda x, r: (0.5 / r,),
    "cbrt": lambda x, r: (1 / (3 * r * r),),
    "hypot": lambda x, y, r: (om.where(r == 0, 0.5, x / r), om.where(r == 0, 0.5, y / r)),
    "exp": lambda x, r: (r,),
    "exp2": lambda x, r: (r * math.log(2),),
    "expm1": lambda x, r: (om.exp(x),),
    "log": lambda x, r: (1 / x,),
    "log2": lambda x, r: (1 / math.log(2) / x,),
    "log10": lambda x, r: (1 / math.log(10) / x,),
    "log1p": lambda x, r: (1 / (1 + x),),
    "sin": lambda x, r: (om.cos(x),),
    "cos": lambda x, r: (-om.sin(x),),
    "tan": lambda x, r: (1 + r * r,),
    "asin": lambda x, r: (1 / om.sqrt((1 - x) * (1 + x)),),
    "acos": lambda x, r: (-1 / om.sqrt((1 - x) * (1 + x)),),
    "atan": lambda x, r: (1 / (1 + x * x),),
    "atan2": _angle,
    "sinh": lambda x, r: (om.cosh(x),),
    "cosh": lambda x, r: (om.sinh(x),),
    "tanh": lambda x, r: ((1 - r) * (1 + r),),
    "asinh": lambda x, r: (1 / om.hypot(x, 1),),
    "acosh": lambda x, r: (1 / om.sqrt(x - 1) / om.sqrt(x + 1),),
    "atanh": lambda x, r: (1 / ((1 - x) * (1 + x)),),
    "erf": lambda x, r: (2 / math.sqrt(math.pi) * om.exp(-x * x),),
    "erfc": lambda x, r: (-2 / math.sqrt(math.pi) * om.exp(-x * x),),
    "lgamma": lambda x, r: (_digamma(x),),
    "tgamma": lambda x, r: (r * _digamma(x),),
}
