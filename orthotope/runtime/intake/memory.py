"""Outside memory as a static's storage."""

from __future__ import annotations

import ctypes
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...builder.ir.statics import Static
from ...errors import WrongTypeError, WrongValueError
from ..engines.base import Engine
from .labels import Labelled, is_xarray, labelled, unmasked
from .names import arranged

_DLPACK_ON_HOST = 1
_DLPACK_WRITES = "2.2.5"  # the first NumPy that heeds a tensor's flag
_VERSIONED, _FLAGS, _READ_ONLY = b"dltensor_versioned", 24, 1  # a capsule, a byte in it, a bit
_INTERFACE = "__cuda_array_interface__"
_REFUSALS = (AttributeError, BufferError, TypeError, RuntimeError)  # of other libraries


class Bound(NamedTuple):
    array: Any  # that can be the static's storage
    is_writable: bool = True
    tensor: Any = None  # another library's own object, if that library may queue work on it


def bindable(
    given: Any, static: Static, shape: tuple[int, ...], engine: Engine, is_stored: bool
) -> Bound:
    """The memory of `given`."""
    data = (
        replace(labelled(given.load()), values=given.data) if is_xarray(given) else Labelled(given)
    )
    viewed = replace(data, values=_viewed(data.values, static, engine))
    array = arranged(viewed, static, copy=False)
    if array.dtype != static.dtype:
        raise WrongTypeError(
            f"{array.dtype} memory cannot hold the {static.dtype} {static.name!r}.",
            "bind an array of that very type, or assign, which converts.",
        )
    if array.shape != shape:
        raise WrongValueError(
            f"{static.name!r} needs an array of shape {shape}, not {array.shape}.",
            "include the margins of open axes, and put components first. With comm=, bind this "
            "rank's part.",
        )
    slowest_first = sorted(range(array.ndim), key=lambda k: -array.strides[k])
    if not array.transpose(slowest_first).flags.c_contiguous:
        raise WrongValueError(
            f"the array for {static.name!r} has gaps, or runs backwards.",
            "bind a contiguous array, or a transpose of one.",
        )
    is_foreign = not isinstance(array, np.ndarray) and viewed.values is not data.values
    is_writable = _may_write(data.values) if is_foreign else getattr(array.flags, "writeable", True)
    if is_stored and not is_writable:
        cause, fix = _doubt(data.values) or (
            "it is read-only",
            "bind a writable array, or assign, which copies.",
        )
        raise WrongValueError(
            f"a kernel stores to the array for {static.name!r}, but {cause}.", fix
        )
    return Bound(array, is_writable, data.values if is_foreign else None)


def is_on_host(tensor: Any) -> bool:
    return bool(tensor.__dlpack_device__()[0] == _DLPACK_ON_HOST)


def _viewed(given: Any, static: Static, engine: Engine) -> Any:
    try:
        if isinstance(given, np.ndarray):
            return unmasked(given, static)
        if is_on_host(given):
            return _from_dlpack(given)
        if engine.name == "cuda":
            return engine.adopt(given)
    except _REFUSALS as error:
        cause = f"{type(given).__name__} cannot be bound to {static.name!r}: {error}."
        raise WrongTypeError(cause, "pass a NumPy array, or one that has __dlpack__.") from None
    raise WrongValueError(
        f"the array for {static.name!r} is on a device.", 'build with backend="cuda".'
    )


def _from_dlpack(tensor: Any) -> Any:
    """Where DLPack cannot tell that it is writable, the tensor's own NumPy view may."""
    array = np.from_dlpack(tensor)
    if not array.flags.writeable and _doubt(tensor):
        with suppress(*_REFUSALS, ValueError):
            view = np.asarray(tensor)
            if len({(x.ctypes.data, x.dtype, x.shape, x.strides) for x in (array, view)}) == 1:
                return view
    return array


def _may_write(tensor: Any) -> bool:
    """What one on a device says of itself. CuPy does not ask."""
    if (flags := _flags(tensor)) is not None:
        return not flags & _READ_ONLY
    return hasattr(tensor, _INTERFACE) and not getattr(tensor, _INTERFACE)["data"][1]


def _flags(tensor: Any) -> int | None:
    """Those of DLPack, which has them from version 1.0."""
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    try:
        capsule = tensor.__dlpack__(max_version=(1, 0))
        address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, _VERSIONED)
    except (*_REFUSALS, ValueError):
        return None
    return ctypes.c_uint64.from_address(address + _FLAGS).value


def _doubt(tensor: Any) -> tuple[str, str] | None:
    """Why it would be taken as read-only even if it is not, and the fix."""
    if isinstance(tensor, np.ndarray) or hasattr(tensor, _INTERFACE):
        return None
    if _flags(tensor) is None:
        return (
            "it uses DLPack from before 1.0, which cannot say that it is writable",
            "bind a writable view of it, upgrade its library, or assign, which copies.",
        )
    if is_on_host(tensor) and np.lib.NumpyVersion(np.__version__) < _DLPACK_WRITES:
        return (
            f"NumPy {np.__version__} takes every DLPack tensor as read-only",
            f"upgrade to NumPy {_DLPACK_WRITES}, or bind a writable NumPy view of it.",
        )
    return None
