"""Refuses numbers that a static's type would wrap round, or make infinite."""

from __future__ import annotations

from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np

from ...builder.ir.dtypes import DType, is_complex, real_part
from ...builder.ir.statics import Static
from ...errors import DoesNotFitError


def check_range(data: Any, static: Static) -> None:
    """For a NumPy or CuPy array of the static's kind, or of a lower one."""
    if is_complex(data.dtype):
        for part in data.real, data.imag:
            check_range(part, static)
        return
    if (limits := _limits(data.dtype, real_part(static.dtype))) is None or not data.size:
        return
    # CuPy computes on the current device, which need not be the array's.
    with data.device if hasattr(data.device, "__enter__") else nullcontext():
        which = _outside(data, *limits)
    if which:
        raise DoesNotFitError(
            f"{data.dtype.name} values {which} do not fit in the {static.dtype} {static.name!r}.",
            f'declare a wider type, or convert them with .astype("{static.dtype}") if you mean it.',
        )


def _outside(data: Any, low: Any, high: Any) -> str | None:
    least, most = (data.min(), data.max()) if data.ndim else (data[()],) * 2
    if least >= low and most <= high:
        return None
    if data.dtype.kind != "f":
        return f"such as {int(least if least < low else most)}"
    # A NaN or an infinity fits, but hides the extremes of the rest.
    if ((data < low) & (data > -np.inf)).max() or ((data > high) & (data < np.inf)).max():
        return f"beyond ±{np.format_float_scientific(high, precision=1)}"
    return None


@cache
def _limits(source: DType, target: DType) -> tuple[Any, Any] | None:
    """The least and the greatest `source` number that fits, unless all do."""
    if np.can_cast(source, target) or (source.kind != "f" and target.kind == "f"):
        return None
    if source.kind != "f":
        theirs, ours = np.iinfo(source), np.iinfo(target)
        return max(theirs.min, ours.min), min(theirs.max, ours.max)
    top = np.finfo(target).max
    gap = top - np.nextafter(top, 0)  # less than half of one more step still rounds down
    high = np.nextafter(source.type(top) + gap / 2, 0)
    return -high, high
