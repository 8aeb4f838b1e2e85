"""Keeps our numbers from being read as missing.

In a variable that declares no fill value, netCDF4 masks the default one of its type. One that
declares any becomes floats in xarray. So only a variable that holds the default declares another.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...builder.ir.operations import Array

FILL = "_FillValue"
# Bytes have no default. 64-bit integers are left alone, since xarray would round every one.
_DEFAULTS: dict[str, Any] = {
    "int16": -(2**15) + 1,
    "uint16": 2**16 - 1,
    "int32": -(2**31) + 1,
    "uint32": 2**32 - 1,
    "float32": 15 * 2.0**119,
    "float64": 15 * 2.0**119,
}
_CANDIDATES = 2**16  # the numbers that differ from the default only in their lowest bits


def would_be_masked(data: Array, attributes: Any) -> bool:
    default = _DEFAULTS.get(data.dtype.name)
    return default is not None and bool((data == attributes.get(FILL, default)).any())


def unused(blocks: Iterable[Array], dtype: np.dtype[Any]) -> Array | None:
    """A number that is in no block, and far from those that are. 16 bits may have none."""
    bits = np.dtype(f"u{dtype.itemsize}")
    first = int(np.array(_DEFAULTS[dtype.name], dtype).view(bits)) // _CANDIDATES * _CANDIDATES
    taken = np.zeros(_CANDIDATES, bool)
    for block in blocks:
        numbers = np.ravel(block).view(bits) - bits.type(first)
        taken[numbers[numbers < _CANDIDATES]] = True
        if taken.all():
            return None
    ends = np.concatenate([[-1], np.flatnonzero(taken), [_CANDIDATES]])
    widest = np.argmax(np.diff(ends))
    return np.array([first + int(ends[widest] + ends[widest + 1]) // 2], bits).view(dtype)
