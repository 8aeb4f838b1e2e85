"""Keeps OpenMP's binding of the caller's thread within the calls of a library.

With `OMP_PROC_BIND` or its relatives, OpenMP binds the thread that loads or first calls it, for
good. Later builds would count one core, and new threads and processes would inherit that one.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


def load(path: Path) -> ctypes.CDLL:
    """The library. Neither loading it nor calling it changes the cores that a thread may use."""
    if not hasattr(os, "sched_getaffinity"):
        return ctypes.CDLL(str(path))
    with _cores_restored():
        library = ctypes.CDLL(str(path))
        if hasattr(library, "omp_get_place_num") and _binds(library):
            _bind_during_calls(library)
    return library


def _binds(library: ctypes.CDLL) -> bool:
    """In a forked child, Clang's OpenMP says that it does not, yet still uses its places."""
    return bool(library.omp_get_proc_bind() or library.omp_get_num_places() > 1)


@contextmanager
def _cores_restored() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    try:
        yield
    finally:
        if os.sched_getaffinity(0) != cores:
            os.sched_setaffinity(0, cores)


def _bind_during_calls(library: Any) -> None:
    """OpenMP binds a thread only once, so each call takes it back to its place."""
    place_of_thread = library.omp_get_place_num
    count_cores, list_cores = library.omp_get_place_num_procs, library.omp_get_place_proc_ids
    plain = library._FuncPtr

    def call(function: Any, *arguments: Any) -> Any:
        with _cores_restored():
            if (place := place_of_thread()) >= 0:
                list_cores(place, cores := (ctypes.c_int * count_cores(place))())
                with suppress(OSError):  # the process has lost those cores since
                    os.sched_setaffinity(0, cores)
            return plain.__call__(function, *arguments)

    members = {"_flags_": plain._flags_, "_restype_": plain._restype_, "__call__": call}
    library._FuncPtr = type(plain)("BoundFunction", (plain,), members)
