"""What the engines that compile share: arrays that kernels swap, and that callers may hold."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any, Generic

from ...analysis.ir.buffers import Buffer
from ...builder.ir.dtypes import is_complex
from ...builder.ir.statics import Static
from .base import Engine
from .layout_views import as_memory, view_of
from .request import AnyPlan, Request


class CompiledEngine(Engine, Generic[AnyPlan]):
    def __init__(self, request: Request[AnyPlan], buffers: Sequence[Buffer]) -> None:
        self._request, self._grid, self._buffers = request, request.grid.in_loop_order, buffers
        self._buffer = cache(partial(Buffer.on, self._grid))
        self._borrowed: dict[Buffer, Any] = {}  # the caller's arrays
        self._pinned: dict[Buffer, Any] = {}  # ours, which the caller views

    @property
    def plan(self) -> AnyPlan:
        return self._request.plan

    @abstractmethod
    def _memory(self, buffer: Buffer) -> Any:
        """The array that a buffer has now."""

    @abstractmethod
    def _give(self, arrays: Mapping[Buffer, Any]) -> None:
        """Makes these the buffers' arrays."""

    @abstractmethod
    def _zeros(self, buffer: Buffer) -> Any: ...

    @abstractmethod
    def _can_use(self, array: Any) -> bool:
        """Whether the kernels can work in one that has the right layout."""

    def plane(self, static: Static) -> Any:
        return view_of(self._memory(self._buffer(static)), static, self._grid)

    def _exchange(self, slots: Mapping[Static, Any]) -> dict[Static, Any]:
        buffers = {static: self._buffer(static) for static in slots}
        before = {static: self._memory(buffer) for static, buffer in buffers.items()}
        self._give({buffers[static]: array for static, array in slots.items()})
        return before

    def borrow(self, static: Static, array: Any) -> bool:
        if is_complex(static.dtype):
            return False
        buffer, array = self._buffer(static), as_memory(array, static, self._grid)
        if usable := array is not None and self._can_use(array):
            self._borrowed[buffer] = array.reshape(buffer.shape(self._grid.extents))
            self._give({buffer: self._borrowed[buffer]})
        elif buffer in self._borrowed:
            self._give({buffer: self._zeros(buffer)})
            del self._borrowed[buffer]
        return usable

    def pin(self, static: Static, is_pinned: bool) -> None:
        self._pinned.pop(buffer := self._buffer(static), None)
        if is_pinned:
            self._pinned[buffer] = self._memory(buffer)

    def spares(self) -> list[Any]:
        return [self._memory(buffer) for buffer in self._buffers if buffer.role == "spare"]

    def settle(self) -> None:
        for buffer, held in (self._borrowed | self._pinned).items():
            if (present := self._memory(buffer)) is not held:
                holder = next(each for each in self._buffers if self._memory(each) is held)
                _copy(held, present, and_back=holder.role != "spare")
                self._give({buffer: held, holder: present})


def _copy(target: Any, source: Any, and_back: bool) -> None:
    """Going both ways, it takes a slab at a time, and so needs little memory."""
    step = max(len(target) // 16, 1) if and_back else len(target)
    for slab in (slice(start, start + step) for start in range(0, len(target), step)):
        saved = target[slab].copy() if and_back else None
        target[slab] = source[slab]
        if and_back:
            source[slab] = saved
