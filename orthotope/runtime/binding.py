"""The caller's arrays as storage."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..analysis.grid import Grid
from ..builder.errors import WrongTypeError, WrongValueError
from ..builder.kernels import Program, Routine, stored_by
from ..builder.statics import Static
from . import intake
from .engine import Engine
from .folding import Folded


class Bindings:
    """An array that the kernels cannot use as it lies is copied in before a run, and out after."""

    def __init__(self, program: Program, grid: Grid, engine: Engine) -> None:
        self._grid, self._engine = grid, engine
        self._statics = [static for static in program.statics if not static.is_scalar]
        self._written = stored_by(*program.kernels)
        self.arrays: dict[Static, Any] = {}
        self._copied: set[Static] = set()
        self._viewed_only: set[Static] = set()  # these copies are our own, and end at the next run

    def bind(self, static: Static, given: Any) -> None:
        if static.is_scalar:
            raise WrongTypeError(f"{static.name!r} is a scalar.", "assign to it instead.")
        if given is None:
            if static not in self._viewed_only:
                self._unbind(static)
            return
        array = intake.bindable(given, static, self._grid, self._engine, static in self._written)
        for other in (each for each in self._statics if each is not static):
            if any(
                _overlap(array, each) for each in (self.storage(other), self._engine.storage(other))
            ):
                raise WrongValueError(
                    f"the array for {static.name!r} overlaps the storage of {other.name!r}.",
                    "give each static its own memory; bind(name, None) lets go of an array.",
                )
        if any(_overlap(array, spare) for spare in self._engine.spares()):
            raise WrongValueError(
                f"the array for {static.name!r} is a view from before the last run.",
                "bind an array of your own.",
            )
        self.arrays[static] = array
        self._viewed_only.discard(static)
        (self._copied.discard if self._engine.lend(static, array) else self._copied.add)(static)

    def unfold(self, static: Static) -> None:
        """Until the next run, holds a folded array in a plain copy, which can be viewed."""
        self.arrays[static] = self._engine.unfolded(self._engine.storage(static))
        self._viewed_only.add(static)

    def _unbind(self, static: Static) -> None:
        if static in self.arrays:
            self._engine.lend(static, None)
            self._engine.assign(self._engine.storage(static), self.arrays.pop(static))
            self._copied.discard(static)
            self._viewed_only.discard(static)

    def storage(self, static: Static) -> Any:
        return self.arrays[static] if static in self.arrays else self._engine.storage(static)

    @contextmanager
    def running(self, routine: Routine) -> Iterator[None]:
        engine = self._engine
        for static in list(self._viewed_only):
            self._unbind(static)
        for static in self._copied:
            engine.assign(engine.storage(static), self.arrays[static])
        try:
            yield
        finally:
            engine.settle()
            if self._copied:
                for static in self._copied & stored_by(routine):
                    engine.assign(self.arrays[static], engine.storage(static))


def _overlap(one: Any, other: Any) -> bool:
    other = other.memory if isinstance(other, Folded) else other
    if isinstance(one, np.ndarray) != isinstance(other, np.ndarray):
        return False
    if isinstance(one, np.ndarray):
        return bool(np.may_share_memory(one, other))
    return bool(
        one.data.ptr < other.data.ptr + other.nbytes and other.data.ptr < one.data.ptr + one.nbytes
    )
