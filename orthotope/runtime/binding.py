"""Storage that the caller can reach: arrays that are bound, and views that are held."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import numpy as np

from ..analysis.semantics.grid import Grid
from ..builder.ir.program import Program, Routine, stored_by
from ..builder.ir.statics import Static
from ..errors import WrongTypeError, WrongValueError
from . import intake
from .engines.base import Engine
from .engines.layout_views import IndirectView


class Bindings:
    """An array that the kernels cannot use as it lies is copied in before a run, and out after."""

    def __init__(
        self, program: Program, grid: Grid, engine: Engine, own: Callable[[Static], tuple[Any, ...]]
    ) -> None:
        """`own` indexes what a caller's array holds of the storage: no halo, and no spare cell."""
        self._grid, self._engine, self._index = grid, engine, own
        self._statics = [static for static in program.statics if not static.is_scalar]
        self._written = stored_by(*program.kernels)
        self.arrays: dict[Static, Any] = {}
        self._given: dict[Static, intake.Bound] = {}  # those of them that the caller has bound
        self._copied: set[Static] = set()
        self._leases: dict[Static, WeakSet[_Lease]] = {}

    def bind(self, static: Static, given: Any) -> None:
        if static.is_scalar:
            raise WrongTypeError(f"{static.name!r} is a scalar.", "assign to it instead.")
        if given is None:
            if static in self._given:
                self._unbind(static)
            return
        shape = self._own(static).shape
        bound = intake.bindable(given, static, shape, self._engine, static in self._written)
        array = bound.array
        for other in (each for each in self._statics if each is not static):
            own = self._engine.storage(other)
            if _overlap(array, own) or _overlap(array, self.arrays.get(other, own)):
                raise WrongValueError(
                    f"the array for {static.name!r} overlaps the storage of {other.name!r}.",
                    "give each static its own memory; bind(name, None) lets go of an array.",
                )
        own = self._engine.storage(static)
        is_reshuffled = _overlap(array, own) and array.strides != getattr(own, "strides", None)
        is_spare = any(_overlap(array, spare) for spare in self._engine.spares())
        if is_spare or (is_reshuffled and static not in self.arrays):
            raise WrongValueError(
                f"the array for {static.name!r} is a view of the simulation's own storage.",
                "bind an array of your own.",
            )
        self.arrays[static], self._given[static] = array, bound
        self._leases.pop(static, None)
        self._engine.pin(static, False)
        is_whole = shape == self._grid.allocation(static)
        is_used = self._engine.borrow(static, array if is_whole else None)
        (self._copied.discard if is_used else self._copied.add)(static)

    def unfold(self, static: Static) -> None:
        """Holds a folded array in a plain copy, which can be viewed, and ends with its views."""
        self.arrays[static] = self._engine.unfolded(self._own(static))
        self._copied.add(static)

    def leased(self, static: Static, cells: Any) -> Any:
        """These cells of the storage, which stays in place while they or any slice are held."""
        if (static.is_scalar and static not in self.arrays) or static in self._given:
            return cells
        self._engine.pin(static, static not in self.arrays)
        self._leases.setdefault(static, WeakSet()).add(lease := _Lease(cells))
        return self._engine.xp.asarray(lease)

    @property
    def are_idle(self) -> bool:
        """Whether a run has nothing to copy or to put back."""
        return not (self.arrays or self._leases)

    def _unbind(self, static: Static) -> None:
        if static in self.arrays:
            self._engine.borrow(static, None)
            self._follow_owners()
            self.assign(self._own(static), self.arrays[static])
            del self.arrays[static]
            self._copied.discard(static)
            self._given.pop(static, None)

    def storage(self, static: Static) -> Any:
        """What holds the static now. It is indexed as the engine's own storage is."""
        self._follow_owners()
        if static not in self.arrays:
            return self._engine.storage(static)
        starts = [span.start for span in self._index(static)[1:]]
        return _Offset(self.arrays[static], starts) if any(starts) else self.arrays[static]

    def _own(self, static: Static) -> Any:
        stored, grid = self._engine.storage(static), self._grid
        return stored[self._index(static)] if grid.widened or grid.has_halos else stored

    def check_writable(self, static: Static) -> None:
        given = self._given.get(static)
        if given and not (given.is_writable and getattr(given.array.flags, "writeable", True)):
            raise WrongValueError(
                f"{static.name!r} is bound to a read-only array.", "bind another."
            )

    def assign(self, cells: Any, data: Any) -> None:
        """To some of the storage."""
        self._engine.assign(cells, data)
        self._hand_back()

    @property
    def _tensors(self) -> list[Any]:
        return [each.tensor for each in self._given.values() if each.tensor is not None]

    def _follow_owners(self) -> None:
        """Puts our work on a device after what other libraries have queued for their tensors."""
        for tensor in self._tensors:
            self._engine.adopt(tensor)

    def _hand_back(self) -> None:
        """DLPack cannot make an owner's stream wait for ours, so the host does."""
        if self._tensors:
            self._engine.wait()

    def copy_in(self) -> None:
        """Comes before any calls."""
        self._follow_owners()
        for static in [static for static, leases in self._leases.items() if not leases]:
            del self._leases[static]
            self._engine.pin(static, False)
            self._unbind(static)
        for static in self._copied:
            self._engine.assign(self._own(static), self.arrays[static])

    def copy_out(self, routine: Routine) -> None:
        """Follows its calls."""
        self._engine.settle()
        for static in self._copied and self._copied & stored_by(routine):
            self._engine.assign(self.arrays[static], self._own(static))
        self._hand_back()

    @contextmanager
    def running(self, routine: Routine) -> Iterator[None]:
        self.copy_in()
        try:
            yield
        finally:
            self.copy_out(routine)


class _Offset:
    """An array whose last dimensions are indexed from these starts, and not from 0."""

    def __init__(self, array: Any, starts: list[int]) -> None:
        self._array, self._starts = array, starts

    def __getitem__(self, index: tuple[Any, ...]) -> Any:
        first = len(index) - len(self._starts)
        pairs = zip(index[first:], self._starts, strict=True)
        return self._array[*index[:first], *(slice(x.start - k, x.stop - k) for x, k in pairs)]


class _Lease:
    """Stands as the owner of some cells, so every array that is made from it keeps it alive."""

    def __init__(self, cells: Any) -> None:
        self._cells = cells
        if isinstance(cells, np.ndarray):
            self.__array_interface__ = cells.__array_interface__
        else:  # with no stream, so that nothing waits
            self.__cuda_array_interface__ = cells.__cuda_array_interface__ | {"stream": None}


def _overlap(one: Any, other: Any) -> bool:
    if isinstance(other, IndirectView):
        return any(_overlap(one, memory) for memory in other.memories)
    if isinstance(one, np.ndarray) != isinstance(other, np.ndarray):
        return False
    if isinstance(one, np.ndarray):
        return bool(np.may_share_memory(one, other))
    return bool(
        one.data.ptr < other.data.ptr + other.nbytes and other.data.ptr < one.data.ptr + one.nbytes
    )
