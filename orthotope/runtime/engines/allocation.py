"""Storage on the host, laid out for the caches."""

from __future__ import annotations

import math

import numpy as np

from ...analysis.report.explain import in_bytes
from ...analysis.semantics.grid import Grid
from ...builder.ir.dtypes import DType
from ...builder.ir.operations import Array
from ...errors import OutOfMemoryError
from ..toolchain import host

_LINE, _PAGE = 64, 4096
_ALWAYS_FITS = 2**24  # bytes


def padded_zeros(shape: tuple[int, ...], dtype: DType, number: int) -> Array:
    """Zeros whose long rows start on a cache line.

    Addresses a multiple of a page apart compete for one set of the cache, so long strides are an
    odd number of lines, and the `number`th array starts at its own place in a page. No page is
    touched here: each goes to the memory of the thread that first writes it.
    """
    strides = [dtype.itemsize]
    for size in reversed(shape):
        stride = strides[0] * max(size, 1)
        if stride >= 4 * _LINE:
            lines = math.ceil(stride / _LINE)
            stride = _LINE * (lines | 1 if stride >= _PAGE // 2 else lines)
        strides.insert(0, stride)
    memory = np.zeros(strides[0] + _PAGE, np.uint8)
    start = (17 * _LINE * number - memory.ctypes.data) % _PAGE
    return np.ndarray(shape, dtype, memory, start, strides[1:])


def check_room(grid: Grid, needed: int) -> None:
    """The system grants memory that it lacks, and kills the process when it comes to use it."""
    if needed > _ALWAYS_FITS and needed > (available := host.available_memory()):
        raise no_room(grid, needed, f"{in_bytes(available)} is available")


def no_room(grid: Grid, needed: int, reason: str) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"the state on {grid.shape} cells does not fit in memory. It needs at least "
        f"{in_bytes(needed)}: {reason.rstrip('.')}.",
        "use a smaller grid, narrower types, or more ranks on more computers.",
    )
