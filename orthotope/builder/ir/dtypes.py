"""Data types, and how they meet: NumPy 2's rules, with weak types that last."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...errors import DoesNotFitError, WrongTypeError

DType: TypeAlias = np.dtype[Any]
Number: TypeAlias = bool | int | float  # or complex, until `build` has split those

BOOL, INT64, UINT64 = np.dtype("bool"), np.dtype("int64"), np.dtype("uint64")
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")
INTEGERS = tuple(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES: tuple[DType, ...] = (BOOL, *INTEGERS, FLOAT32, FLOAT64)
COMPLEX64, COMPLEX128 = COMPLEXES = np.dtype("complex64"), np.dtype("complex128")
WIDEST: tuple[DType, ...] = (BOOL, INT64, FLOAT64, COMPLEX128)  # by kind


class Type(NamedTuple):
    dtype: DType
    weak: bool = False

    def __str__(self) -> str:
        return f"weak {self.dtype}" if self.weak else str(self.dtype)


def kind(dtype: DType) -> int:
    """Ranks bool, integers, floats and complex numbers. Promotion never goes down."""
    return {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}[dtype.kind]


def is_bool(dtype: DType) -> bool:
    return dtype.kind == "b"


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f"


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    return dtype.kind in "fc"


def real_part(dtype: DType) -> DType:
    return np.finfo(dtype).dtype if is_complex(dtype) else dtype


def as_dtype(dtype: Any) -> DType:
    try:
        name = np.dtype(dtype).name if dtype is not None else None
    except (TypeError, ValueError):
        name = None
    for known in (*DTYPES, *COMPLEXES):
        if known.name == name:
            return known
    raise WrongTypeError(
        f"{dtype!r} is not a supported type.",
        f"use one of {', '.join(map(str, DTYPES + COMPLEXES))}.",
    )


def promote(types: Sequence[Type]) -> Type:
    """The type in which values of these types meet."""
    highest = max(kind(each.dtype) for each in types)
    typed = [each.dtype for each in types if not each.weak]
    if typed and max(map(kind, typed)) == highest:
        return Type(np.result_type(*typed))
    if is_complex(WIDEST[highest]) and any(map(is_float, typed)):  # whose precision it keeps
        return Type(np.result_type(*typed, COMPLEX64))
    return Type(WIDEST[highest], weak=True)


def fits(number: Number, dtype: DType) -> bool:
    """Whether a number of the same or a lower kind is within the range of `dtype`."""
    if is_integer(dtype):
        return np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    return isinstance(number, float | complex) or abs(number) < 2**1023


def rounded(number: Number, dtype: DType) -> Number:
    """A Python number, as `dtype` holds it."""
    if not fits(number, dtype):
        raise DoesNotFitError(
            f"the number {number} does not fit in {dtype}.",
            "use a wider type; in a kernel, om.cast widens the other operand.",
        )
    with np.errstate(over="ignore") if dtype in (FLOAT32, COMPLEX64) else nullcontext():
        result: Number = dtype.type(number).item()
    return result
