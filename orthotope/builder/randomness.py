"""Random numbers that are a pure function of the cell, so that no schedule can change them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .dtypes import FLOAT32, DType, as_dtype, kind
from .errors import WrongTypeError, WrongValueError
from .functions import cast, sqrt, where
from .values import Value, elementwise


def random_bits(cell: Value, counter: Any, stream: Any, seed: Any) -> Any:
    """64 bits of Philox-4×32-10, with the key (seed, stream) and the counter (cell, counter)."""
    seed, stream = (_word(x, what, 32) for x, what in [(seed, "seed"), (stream, "stream")])
    key = (seed & 0xFFFFFFFF) | (stream << 32)
    return elementwise("philox", cast(cell, "uint64"), _word(counter, "counter", 64), key)


def _word(x: Any, what: str, bits: int) -> Any:
    if kind(x.dtype) != 1 if isinstance(x, Value) else not isinstance(x, int | np.integer):
        raise WrongTypeError(
            f"the {what} of a random number must be an integer, not {x!r}.",
            'pass a whole number, or load a scalar declared as in m.scalar("step", "int64").',
        )
    if not isinstance(x, Value) and not 0 <= x < 2**bits:
        raise WrongValueError(f"the {what} cannot be {x}.", f"use 0 to 2**{bits} - 1.")
    return cast(x if isinstance(x, Value) else np.uint64(x), "uint64")


def _float(dtype: Any) -> DType:
    if kind(found := as_dtype(dtype)) != 2:
        raise WrongTypeError(f"random numbers cannot be {found}.", 'use "float32" or "float64".')
    return found


def uniform(bits: Any, dtype: Any) -> Any:
    digits = 24 if _float(dtype) == FLOAT32 else 53
    return cast(cast(bits >> 64 - digits, "int64"), dtype) * 2.0**-digits


def normal(bits: Any, dtype: Any) -> Any:
    """Box and Muller's transform, with the same bits everywhere.

    Maths libraries differ, so it has series of its own. Each product has two factors of float32's
    precision, and is exact in float64, so a fused multiply-add changes nothing.
    """
    u = cast(cast(bits >> 24, "int64") + 1, "float64") * 2.0**-40
    halvings: Any = 0.0
    for step in (32, 16, 8, 4, 2, 1):
        small = u <= 2.0**-step
        u, halvings = where(small, u * 2.0**step, u), where(small, halvings + step, halvings)
    log = _odd_series(_short((u - 1) / (u + 1)), [2 / (2 * k + 1) for k in range(8)])
    radius = sqrt(2 * (halvings * float(np.float32(math.log(2))) - log))
    turn = cast(cast(bits & 0xFFFFFF, "int64") * 2 + 1 - 2**24, "float64") * 2.0**-25
    sine = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(7)]
    return cast(_short(radius) * _short(_odd_series(turn, sine)), _float(dtype))


def _short(x: Any) -> Any:
    return cast(cast(x, "float32"), "float64")


def _odd_series(x: Any, coefficients: Sequence[float]) -> Any:
    square, total = _short(x * x), _short(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _short(total * square + coefficient)
    return total * x
