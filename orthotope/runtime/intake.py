"""The one way by which outside data enters a simulation."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..analysis.grid import Grid
from ..builder.dtypes import kind, rounded
from ..builder.errors import WrongTypeError, WrongValueError
from ..builder.statics import Static
from .engine import Engine


def assignable(x: Any, static: Static, grid: Grid, margins: bool, engine: Engine) -> Any:
    """`x` as an array that can be copied into the static's interior, or into its allocation."""
    data, shape = _numbers(x, static, engine), grid.shape_of(static, margins)
    try:
        matches = np.broadcast_shapes(data.shape, shape) == shape
    except ValueError:
        matches = False
    if not matches:
        raise WrongValueError(
            f"data of shape {data.shape} cannot be assigned to {static.name!r}, whose "
            f"{'allocation' if margins else 'interior'} has shape {shape}.",
            "pass that shape, or one that broadcasts to it; components come first.",
        )
    return data


def bindable(given: Any, static: Static, grid: Grid, engine: Engine, is_stored: bool) -> Any:
    """The memory of `given`, as an array that can be the static's storage."""
    array, shape = _viewed(given, static, engine), grid.allocation(static)
    if array.dtype != static.dtype:
        raise WrongTypeError(
            f"{array.dtype} memory cannot hold the {static.dtype} {static.name!r}.",
            "bind an array of that very type, or assign, which converts.",
        )
    if array.shape != shape:
        raise WrongValueError(
            f"{static.name!r} needs an array of shape {shape}, not {array.shape}.",
            "include the margins of open axes, and put components first.",
        )
    slowest_first = sorted(range(array.ndim), key=lambda k: -array.strides[k])
    if not array.transpose(slowest_first).flags.c_contiguous:
        raise WrongValueError(
            f"the array for {static.name!r} has gaps, or runs backwards.",
            "bind a contiguous array, or a transpose of one.",
        )
    if is_stored and not getattr(array.flags, "writeable", True):
        raise WrongValueError(
            f"the array for {static.name!r} is read-only, but a kernel stores to it.",
            "bind a writable array.",
        )
    return array


def _numbers(x: Any, static: Static, engine: Engine) -> Any:
    if isinstance(x, int) and kind(static.dtype) > 0:
        x = static.dtype.type(rounded(x, static.dtype))
    try:
        data = engine.adopt(x)
    except (TypeError, ValueError) as error:
        raise WrongTypeError(
            f"{type(x).__name__} cannot be assigned to {static.name!r}: {error}",
            "pass a number or a rectangular array of numbers.",
        ) from None
    if data.dtype.kind not in "biuf" or kind(data.dtype) > kind(static.dtype):
        raise WrongTypeError(
            f"{data.dtype} data cannot be assigned to the {static.dtype} {static.name!r}.",
            f'pass numbers, and convert them with .astype("{static.dtype}") if you mean it.',
        )
    if isinstance(x, list | tuple | range) and data.size and kind(static.dtype) == 1:
        for extreme in (data.min(), data.max()):
            rounded(int(extreme), static.dtype)
    return data


def _viewed(given: Any, static: Static, engine: Engine) -> Any:
    try:
        if isinstance(given, np.ndarray):
            return np.asarray(given)
        if given.__dlpack_device__()[0] == 1:  # the host
            return np.from_dlpack(given)
        if engine.name == "cuda":
            return engine.adopt(given)
    except (AttributeError, BufferError, TypeError, RuntimeError) as error:
        cause = f"{type(given).__name__} cannot be bound to {static.name!r}: {error}."
        raise WrongTypeError(cause, "pass a NumPy array, or one that has __dlpack__.") from None
    raise WrongValueError(
        f"the array for {static.name!r} is on a device.", 'build with backend="cuda".'
    )
