"""The elementwise operations: what each means, which types it takes, and what it costs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .dtypes import DType, Number, is_float, is_inexact, is_integer, kind

Array: TypeAlias = NDArray[Any]

# Python and C spell them alike.
COMPARISON_SIGNS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}


@dataclass(frozen=True)
class Operation:
    evaluate: Callable[..., Any]
    # The operands' common type, and what becomes of it: "counting" makes bool int8,
    # "float" makes bool and integers float64, and "bits" and "numbers" refuse floats and bool.
    takes: Literal["any", "numbers", "counting", "bits", "shifts", "float"]
    cost: int = 1  # in additions, roughly, when vectorised
    gives_bool: bool = False


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    # NumPy raises for a negative exponent. Compiled code cannot, so both truncate the fraction.
    unit = np.abs(base) == 1
    result = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & ~unit, 0, result)


def _round(x: Array) -> Any:
    """Halves go away from zero, as in C."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _from_math(
    function: Callable[..., float], at_pole: Callable[..., float] = lambda *_: math.nan
) -> Callable[..., Any]:
    """A function that NumPy lacks, with C's results where Python's raises."""

    def scalar(*xs: float) -> float:
        try:
            return function(*xs)
        except (ValueError, OverflowError):
            return at_pole(*xs)

    return lambda *xs: np.asarray(np.frompyfunc(scalar, len(xs), 1)(*xs), float).astype(xs[0].dtype)


def _gamma_at_pole(x: float) -> float:
    return math.nan if x <= -1 else math.copysign(math.inf, x)


def _philox(low: Array, high: Array, key: Array) -> Any:
    """Salmon, Moraes, Dror and Shaw's Philox-4×32-10: the first two words of its result."""
    word = np.uint64(0xFFFFFFFF)
    halves: list[Array] = [half for x in (low, high, key) for half in (x & word, x >> 32)]
    a, b, c, d, k0, k1 = halves
    for _ in range(10):
        p, q = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = (q >> 32) ^ b ^ k0, q & word, (p >> 32) ^ d ^ k1, p & word
        k0, k1 = (k0 + 0x9E3779B9) & word, (k1 + 0xBB67AE85) & word
    return a | b << 32


_TRANSCENDENTAL = {
    **{name: name for name in ("cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
}

OPERATIONS: dict[str, Operation] = {
    "add": Operation(np.add, "any"),
    "subtract": Operation(np.subtract, "numbers"),
    "multiply": Operation(np.multiply, "any"),
    "fma": Operation(lambda a, b, c: a * b + c, "float"),  # only a pass makes it
    "divide": Operation(np.divide, "float", 12),
    "floor_divide": Operation(np.floor_divide, "counting", 40),
    "remainder": Operation(np.remainder, "counting", 40),
    "fmod": Operation(np.fmod, "counting", 40),
    "power": Operation(_power, "counting", 60),
    "negative": Operation(np.negative, "numbers"),
    "absolute": Operation(np.absolute, "any"),
    "sign": Operation(np.sign, "numbers", 3),
    "minimum": Operation(np.minimum, "any", 2),
    "maximum": Operation(np.maximum, "any", 2),
    "fmin": Operation(np.fmin, "any", 2),
    "fmax": Operation(np.fmax, "any", 2),
    "where": Operation(np.where, "any"),
    "invert": Operation(np.invert, "bits"),
    **{name: Operation(getattr(np, name), "bits") for name in ("bitwise_and", "bitwise_or")},
    "bitwise_xor": Operation(np.bitwise_xor, "bits"),
    "philox": Operation(_philox, "bits", 80),
    "left_shift": Operation(np.left_shift, "shifts", 2),
    "right_shift": Operation(np.right_shift, "shifts", 2),
    **{name: Operation(getattr(np, name), "any", gives_bool=True) for name in COMPARISON_SIGNS},
    **{
        name: Operation(getattr(np, name), "float", gives_bool=True)
        for name in ("isnan", "isinf", "isfinite", "signbit")
    },
    **{
        name: Operation(getattr(np, name), "float")
        for name in ("fabs", "floor", "ceil", "trunc", "rint", "copysign")
    },
    # These three take complex numbers alone, and no back end sees them.
    **{name: Operation(getattr(np, name), "any") for name in ("real", "imag", "conj")},
    "round": Operation(_round, "float", 4),
    "sqrt": Operation(np.sqrt, "float", 16),
    "nextafter": Operation(np.nextafter, "float", 40),
    **{name: Operation(getattr(np, ufunc), "float", 30) for name, ufunc in _TRANSCENDENTAL.items()},
    "erf": Operation(_from_math(math.erf), "float", 40),
    "erfc": Operation(_from_math(math.erfc), "float", 40),
    "tgamma": Operation(_from_math(math.gamma, _gamma_at_pole), "float", 200),
    "lgamma": Operation(_from_math(math.lgamma, lambda _: math.inf), "float", 200),
}

COMPARISONS = frozenset(COMPARISON_SIGNS)
TO_REAL = frozenset({"real", "imag", "absolute"})
ON_COMPLEX = TO_REAL | {"add", "subtract", "multiply", "divide", "power", "negative", "conj"}
ON_COMPLEX |= {"equal", "not_equal", "isnan", "isinf", "isfinite", "sqrt", "exp", "log"}
ON_COMPLEX |= {"sin", "cos", "tan", "sinh", "cosh", "tanh"}
UFUNC_NAMES = {ufunc: name for name, ufunc in _TRANSCENDENTAL.items()}


def evaluate(name: str, *operands: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(OPERATIONS[name].evaluate(*operands))


def convert(x: Array, dtype: DType) -> Array:
    """`astype`, with the case that it leaves undefined settled: floats saturate, and NaN is 0."""
    with np.errstate(all="ignore"):
        if (kind(x.dtype), kind(dtype)) != (2, 1):
            return x.astype(dtype, copy=False)
        limits = np.iinfo(dtype)
        inside = np.where(np.isnan(x), 0, x).astype(dtype)
        inside = np.where(x <= float(limits.min), dtype.type(limits.min), inside)
        return np.where(x >= float(limits.max + 1), dtype.type(limits.max), inside)


def identity(combine: str, dtype: DType) -> Number:
    """The reduction of no cells."""
    if combine == "add":
        return 0.0 if is_inexact(dtype) else 0
    if is_integer(dtype):
        return np.iinfo(dtype).max if combine == "minimum" else np.iinfo(dtype).min
    if is_float(dtype):
        return math.inf if combine == "minimum" else -math.inf
    return combine == "minimum"
