"""Buffers: the memory that outlasts a stage, and the components that are picked from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from ...builder.ir.boundaries import Boundary, statics_of
from ...builder.ir.dtypes import DType
from ...builder.ir.statics import Static
from ..boxes import Box, shape_of, spans_of, whole
from ..layouts import IndexMap
from ..semantics.grid import Grid


class BufferType(NamedTuple):
    """What two buffers must share for one to stand in for the other."""

    dtype: DType
    box: Box
    components: int | None = None
    layout: IndexMap = IndexMap()
    tape: str | None = None  # the name of a taped static, whose memory no other may take


@dataclass(frozen=True)
class Buffer:
    """Memory that outlasts a stage. A scalar is a buffer with no axes."""

    name: str
    type: BufferType
    # A static's present or next state, a value kept between stages, or memory to put those in; or
    # the record of a failure.
    role: Literal["state", "next", "kept", "spare", "failure"]
    number: int = 0  # tells kept values of one name apart

    @classmethod
    def scalar(cls, static: Static) -> Buffer:
        assert static.is_scalar
        return cls(static.name, BufferType(static.dtype, whole((), static.owner.ndim)), "state")

    @classmethod
    def on(cls, grid: Grid, static: Static, role: Literal["state", "next"] = "state") -> Buffer:
        """Of any static. A table is flat, like a vector that has no axes."""
        if grid.renumbered:
            return cls.on(grid.renumbered, static, role).in_order(grid.numbers)
        count = static.components.count if static.components else None
        count = math.prod(grid.tables[static]) if static.table else count
        box, layout = whole(static.axes, grid.ndim), grid.layouts.get(static, IndexMap())
        tape = static.name if static.is_taped else None
        return cls(static.name, BufferType(static.dtype, box, count, layout, tape), role)

    def in_order(self, order: Sequence[int]) -> Buffer:
        """The same memory, where axis k is the one that was `order[k]`."""
        _, width, stride = self.type.layout
        layout = IndexMap.of([order.index(axis) for axis in self.stored_axes], width, stride)
        box = tuple(self.type.box[axis] for axis in order)
        return replace(self, type=self.type._replace(box=box, layout=layout))

    @cached_property
    def axes(self) -> tuple[int, ...]:
        return tuple(spans_of(self.type.box))

    @property
    def stored_axes(self) -> tuple[int, ...]:
        """From the slowest in memory to the fastest."""
        return self.type.layout.order or self.axes

    def row_step(self, axis: int) -> int | None:
        """How far apart along an axis those cells are that are neighbours in memory, if any are."""
        layout = self.type.layout
        return layout.stride if self.stored_axes[-1:] == (axis,) and not layout.width else None

    @property
    def has_planes(self) -> bool:
        """Whether its first index in memory is the component."""
        return self.type.components is not None and not self.type.layout.width

    @property
    def rank(self) -> int:
        """The number of its indices in memory."""
        return self.has_planes + len(self.axes) + (self.type.layout.stride > 1)

    def shape(self, extents: Sequence[int]) -> tuple[int, ...]:
        """That of its memory."""
        (_, box, count, layout, _), planes = (
            self.type,
            [self.type.components or 0] * self.has_planes,
        )
        if not self.axes:
            return tuple(planes)
        lengths = dict(zip(self.axes, shape_of(box, extents), strict=True))
        *outer, row = (lengths[axis] for axis in self.stored_axes)
        phases = [layout.stride] * (layout.stride > 1)
        return (*planes, *outer, *phases, layout.row_length(row, count or 1))


def amounts_of(grid: Grid, rules: Boundary) -> tuple[Buffer, ...]:
    return tuple(Buffer.on(grid, static) for static in statics_of(rules))


class Batched(NamedTuple):
    """A component that depends on the batch, when a stage takes a long vector `step` at a time.

    Where the last batch is not full, its unused places repeat the last component.
    """

    first: int
    step: int
    width: int

    @property
    def batches(self) -> int:
        return -(-self.width // self.step)


Part: TypeAlias = int | Batched | None
