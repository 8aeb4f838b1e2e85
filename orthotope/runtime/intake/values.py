"""Outside data as numbers that can be copied into a static."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...analysis.semantics.grid import Grid
from ...builder.ir.dtypes import FLOAT64, is_bool, is_integer, kind, rounded
from ...builder.ir.statics import Static
from ...errors import OrthotopeError, WrongTypeError, WrongValueError
from ..engines.base import Engine
from .labels import labelled, unmasked
from .memory import is_on_host
from .names import arranged
from .ranges import check_range

_PLAIN = frozenset(
    {np.ndarray, bool, int, float, complex, *np.sctypeDict.values()}
)  # no names or masks


def assignable(x: Any, static: Static, grid: Grid, margins: bool, engine: Engine) -> Any:
    """`x` as an array that can be copied into the static's interior, or into its allocation."""
    data = _numbers(x, static, engine)
    if data.ndim and not broadcasts(data.shape, shape := grid.shape_of(static, margins)):
        raise WrongValueError(
            f"data of shape {data.shape} cannot be assigned to {static.name!r}, whose "
            f"{'allocation' if margins else 'interior'} has shape {shape}.",
            "pass that shape, or one that broadcasts to it; components come first"
            + _on_faces(static, grid),
        )
    check_range(data, static)
    return data


def _on_faces(static: Static, grid: Grid) -> str:
    if not (axes := static.faces or grid.widened.intersection(static.axes)):
        return "."
    where = " and ".join(map(static.owner.label, sorted(axes)))
    if not static.faces:
        return f". It lies in the cells of {where}, which are one fewer than the faces."
    return f". It lies on the faces of {where}: one more than the cells, unless that is cyclic."


def broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(size in (1, wanted) for size, wanted in pairs)


def _numbers(x: Any, static: Static, engine: Engine) -> Any:
    if isinstance(x, int) and not is_bool(
        static.dtype
    ):  # it may be too large for NumPy's own choice
        dtype = static.dtype if is_integer(static.dtype) else FLOAT64
        x = dtype.type(rounded(x, dtype))
    try:
        data = _array(x, static, engine)
    except OrthotopeError:
        raise
    except (BufferError, RecursionError, TypeError, ValueError) as error:
        raise WrongTypeError(
            f"{type(x).__name__} cannot be assigned to {static.name!r}: {error}",
            "pass a number or a rectangular array of numbers.",
        ) from None
    if data.dtype.kind not in "biufc" or kind(data.dtype) > kind(static.dtype):
        raise WrongTypeError(
            f"{data.dtype} data cannot be assigned to the {static.dtype} {static.name!r}.",
            f'pass numbers, and convert them with .astype("{static.dtype}") if you mean it.',
        )
    return data


def _array(x: Any, static: Static, engine: Engine, is_item: bool = False) -> Any:
    if type(x) in _PLAIN:
        return np.asarray(x)
    if isinstance(x, Sequence) and not isinstance(x, str | bytes | memoryview):
        # NumPy would drop the items' masks and names.
        is_plain = _PLAIN.issuperset(map(type, x))
        return np.asarray(x if is_plain else [_array(each, static, engine, True) for each in x])
    data = labelled(x)
    data = replace(data, values=_adopted(data.values, engine))
    return unmasked(arranged(data, static, is_item=is_item), static)


def _adopted(x: Any, engine: Engine) -> Any:
    """A NumPy array that keeps its mask, or else one on the engine's device."""
    if not hasattr(x, "__dlpack_device__"):
        return np.asanyarray(x)
    if not is_on_host(x):
        return engine.adopt(x)
    return np.asanyarray(x) if hasattr(x, "__array__") else np.from_dlpack(x)
