"""Shows the memory of an array in the user's indices, whatever its layout."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...analysis.layouts import IndexMap
from ...analysis.semantics.grid import Grid
from ...builder.ir.statics import Static


def _to_memory(static: Static, layout: IndexMap) -> list[int]:
    """The user's dimensions in the order of memory, where that is a mere permutation."""
    first = static.components is not None
    axes = [first + static.axes.index(axis) for axis in layout.order or static.axes]
    return [*axes, 0] if layout.width else [0] * first + axes


def view_of(memory: Any, static: Static, grid: Grid) -> Any:
    """A view of a NumPy or CuPy array, or else a `TiledView`."""
    grid = grid.as_written
    layout, shape = grid.layouts.get(static, IndexMap()), grid.allocation(static)
    if layout == IndexMap():
        return memory.reshape(shape) if static.table else memory
    if not layout.is_strided_view:
        return TiledView(memory, static, layout, tuple(map(range, shape)))
    order = _to_memory(static, layout)
    dimensions = [order.index(k) for k in range(len(order))]
    return memory.reshape([shape[k] for k in order]).transpose(dimensions)


def as_memory(array: Any, static: Static, grid: Grid) -> Any | None:
    """The inverse, for a caller's array that lies as the layout says."""
    layout = grid.as_written.layouts.get(static, IndexMap())
    if array is None or not layout.is_strided_view:
        return None
    memory = array.transpose(_to_memory(static, layout)) if static.axes else array
    return memory if memory.flags.c_contiguous else None


def joined(real: Any, imag: Any, xp: Any = np) -> Any:
    """Arithmetic would turn an infinite part into a NaN."""
    whole = xp.empty(real.shape, np.result_type(real.dtype, imag.dtype, np.complex64))
    whole.real[...], whole.imag[...] = real, imag
    return whole


class IndirectView(ABC):
    """Cells that no strides can describe, and that are copied in and out."""

    @property
    @abstractmethod
    def memories(self) -> list[Any]: ...

    @abstractmethod
    def unfolded(self, xp: Any) -> Any: ...

    @abstractmethod
    def assign(self, data: Any, xp: Any) -> None: ...


@dataclass(frozen=True)
class ComplexView(IndirectView):
    planes: tuple[Any, ...]  # the real and the imaginary

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.planes[0].shape)

    @property
    def dtype(self) -> Any:
        return np.result_type(self.planes[0].dtype, np.complex64)

    @property
    def memories(self) -> list[Any]:
        return [memory for x in self.planes for memory in getattr(x, "memories", [x])]

    def __getitem__(self, key: tuple[Any, ...]) -> ComplexView:
        return ComplexView(tuple(plane[key] for plane in self.planes))

    def unfolded(self, xp: Any) -> Any:
        real, imag = (x.unfolded(xp) if isinstance(x, TiledView) else x for x in self.planes)
        return joined(real, imag, xp)

    def assign(self, data: Any, xp: Any) -> None:
        data = data.unfolded(xp) if isinstance(data, IndirectView) else xp.asarray(data)
        for plane, part in zip(self.planes, (data.real, data.imag), strict=True):
            if isinstance(plane, TiledView):
                plane.assign(part, xp)
            else:
                plane[...] = part


@dataclass(frozen=True)
class TiledView(IndirectView):
    """Cells that are a few strided pieces."""

    memory: Any
    static: Static
    layout: IndexMap
    ranges: tuple[range, ...]  # along each of the user's dimensions

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.ranges))

    @property
    def dtype(self) -> Any:
        return self.memory.dtype

    @property
    def memories(self) -> list[Any]:
        return [self.memory]

    def __getitem__(self, key: tuple[Any, ...]) -> TiledView:
        """For `...` and then a slice along each axis."""
        parts = [slice(None)] * (len(self.ranges) - len(key) + 1) + list(key[1:])
        return replace(self, ranges=tuple(r[s] for r, s in zip(self.ranges, parts, strict=True)))

    def unfolded(self, xp: Any) -> Any:
        array = xp.empty(self.shape, self.dtype)
        for ours, theirs in self._pieces(array):
            theirs[...] = ours
        return array

    def assign(self, data: Any, xp: Any) -> None:
        for ours, theirs in self._pieces(xp.broadcast_to(data, self.shape)):
            ours[...] = theirs

    def _pieces(self, array: Any) -> Iterator[tuple[Any, Any]]:
        """Views of the same cells here and in `array`: whole tiles, and the rest on each side."""
        _, width, stride = self.layout
        order = _to_memory(self.static, self.layout._replace(width=0))
        *outer, cells = (self.ranges[k] for k in order)
        array, count = array.transpose(order), len(self.static.parts)
        memory = self.memory if stride > 1 else self.memory[..., None, :]
        if width:  # to [component, ..., phase, tile, lane]
            memory = memory.reshape(*memory.shape[:-1], -1, count, width)
            n = memory.ndim
            memory = memory.transpose([n - 2, *range(n - 2), n - 1])
        else:
            memory, width = memory[..., None], 1
        memory = memory[tuple(slice(each.start, each.stop) for each in outer)]
        for first in cells[:stride]:
            row, lanes = (
                array[..., first - cells.start :: stride],
                memory[..., first % stride, :, :],
            )
            k, done = first // stride, 0
            while left := row.shape[-1] - done:
                tile, lane = divmod(k + done, width)
                run = min(width - lane, left)
                tiles = left // width if run == width else 1
                piece = row[..., done : done + tiles * run].reshape(*row.shape[:-1], tiles, run)
                yield lanes[..., tile : tile + tiles, lane : lane + run], piece
                done += tiles * run
