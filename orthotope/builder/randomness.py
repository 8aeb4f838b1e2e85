"""Random numbers that are a pure function of the cell, so that no schedule can change them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import WrongTypeError, WrongValueError
from .functions import cast, is_cyclic, maximum, minimum, sqrt, where
from .ir.dtypes import FLOAT32, DType, as_dtype, is_float, kind
from .values import Value, elementwise

_GOLDEN = 0x9E3779B97F4A7C15  # odd, so that its multiples differ, and far from all small ratios


def cell_number(indices: Sequence[Value], sizes: Sequence[Value]) -> Any:
    """In C order. A cell past the end of a row would have the number of one in the next."""
    inside, outside = indices[0], []
    for axis, (index, size) in enumerate(zip(indices[1:], sizes[1:], strict=True), start=1):
        inside = inside * size + index
        beyond = cast(index - minimum(maximum(index, 0), size - 1), "uint64")
        outside.append(where(is_cyclic(axis), 0, beyond * (_GOLDEN**axis % 2**64)))
    return sum(outside, cast(inside, "uint64"))


def random_bits(cell: Value, counter: Any, stream: Any, seed: Any) -> Any:
    """64 bits of Philox-4×32-10, with the key (seed, stream) and the counter (cell, counter)."""
    (seed, more_seed), (stream, more_stream) = _halves(seed, "seed"), _halves(stream, "stream")
    key = (seed | stream << 32) ^ (more_seed | more_stream << 32) * _GOLDEN
    return elementwise("philox", cell, _word(counter, "counter"), key)


def _halves(x: Any, what: str) -> tuple[Any, Any]:
    word = _word(x, what)
    is_short = isinstance(x, Value) and x.dtype.itemsize <= 4
    return word & 0xFFFFFFFF, cast(0, "uint64") if is_short else word >> 32


def _word(x: Any, what: str) -> Any:
    if kind(x.dtype) != 1 if isinstance(x, Value) else not isinstance(x, int | np.integer):
        raise WrongTypeError(
            f"the {what} of a random number must be an integer, not {x!r}.",
            'pass a whole number, or load a scalar declared as in m.scalar("step", "int64").',
        )
    if not isinstance(x, Value) and not 0 <= x < 2**64:
        raise WrongValueError(f"the {what} cannot be {x}.", "use 0 to 2**64 - 1.")
    return cast(x if isinstance(x, Value) else np.uint64(x), "uint64")


def _float(dtype: Any) -> DType:
    if not is_float(found := as_dtype(dtype)):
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
