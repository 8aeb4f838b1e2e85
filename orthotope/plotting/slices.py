"""Chooses the line or the plane of a static that a picture shows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..arguments import axis_numbers, whole_number
from ..builder.ir.operations import Array
from ..builder.ir.statics import Static
from ..errors import OutOfRangeError, WrongTypeError, WrongValueError
from .subject import Subject


@dataclass(frozen=True)
class Slice:
    static: Static
    parts: tuple[int | None, ...]
    sizes: Mapping[int, int]  # along each axis of an array, or each dimension of a table
    fixed: Mapping[int, int]  # the index along each of those that is not shown

    @classmethod
    def of(cls, sim: Subject, name: object, at: object) -> Slice:
        if isinstance(name, tuple) and len(name) == 2:
            static = sim.program.static(name[0])
            parts: tuple[int | None, ...] = (static.part(name[1]),)
        else:
            static = sim.program.static(name)
            parts = static.parts
        if static.is_scalar:
            raise WrongValueError(
                f"{static.name!r} is a scalar, so there is nothing to draw.",
                f"print sim[{static.name!r}], or store it in a table at each step and plot that.",
            )
        if static.table:
            sizes = dict(enumerate(sim.grid.tables[static]))
        else:
            sizes = {axis: sim.grid.shape[axis] for axis in static.axes}
        fixed = _chosen(static, sizes, at)
        # An axis of one cell has nothing to show, so it is the first to go.
        free = sorted((a for a in sizes if a not in fixed), key=lambda axis: sizes[axis] > 1)
        shown = min(max(sum(sizes[axis] > 1 for axis in free), 1), 2)
        fixed |= {axis: sizes[axis] // 2 for axis in free[:-shown]}
        return cls(static, parts, sizes, fixed)

    @property
    def axes(self) -> list[int]:
        return [axis for axis in self.sizes if axis not in self.fixed]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes[axis] for axis in self.axes)

    @property
    def place(self) -> str:
        return ", ".join(f"{self.axis_name(a)} = {n}" for a, n in sorted(self.fixed.items()))

    def axis_name(self, axis: int) -> str:
        return f"{'dimension' if self.static.table else 'axis'} {axis}"

    def read(self, sim: Subject) -> Array:
        """A copy of its cells, with one line or plane for each part."""
        whole = sim.read(self.static)
        cells = whole[(..., *(self.fixed.get(axis, slice(None)) for axis in self.sizes))]
        return np.stack([cells if part is None else cells[part] for part in self.parts])


def _chosen(static: Static, sizes: Mapping[int, int], at: object) -> dict[int, int]:
    if at is None:
        return {}
    if not isinstance(at, Mapping):
        raise WrongTypeError(f"at cannot be {at!r}.", "pass {axis: index}, such as at={0: 5}.")
    axes, fixed = axis_numbers(list(at), len(static.table) or static.owner.ndim), {}
    for axis, given in zip(axes, at.values(), strict=True):
        if axis not in sizes:
            raise OutOfRangeError(
                f"{static.name!r} does not vary along axis {axis}.",
                f"choose among its axes, {list(sizes)}.",
            )
        index, size = whole_number(given, "an index"), sizes[axis]
        if not -size <= index < size:
            raise OutOfRangeError(
                f"there is no index {index} among the {size} of axis {axis}.",
                f"use 0 to {size - 1}.",
            )
        fixed[axis] = index % size
    if len(fixed) == len(sizes):
        raise WrongValueError(
            f"at={at!r} leaves one number of {static.name!r}, so there is nothing to draw.",
            "leave one axis out of it for a line, or two for an image.",
        )
    return fixed
