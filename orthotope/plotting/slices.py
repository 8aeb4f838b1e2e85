"""Chooses the line or the plane of a static that a picture shows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arguments import axis_numbers, whole_number
from ..builder.ir.dtypes import is_complex
from ..builder.ir.operations import Array
from ..builder.ir.statics import Static
from ..errors import OutOfRangeError, WrongTypeError, WrongValueError
from ..runtime.dimensions import coordinate
from .subject import Subject


class Scale(NamedTuple):
    """What a picture shows along an axis of an array, or a dimension of a table."""

    name: str
    positions: Array  # of its entries
    edges: Array  # between them, and at both ends
    units: str | None = None

    @classmethod
    def counting(cls, name: str, size: int) -> Scale:
        return cls(name, np.arange(size), np.arange(size + 1) - 0.5)

    @classmethod
    def along(cls, sim: Subject, static: Static, axis: int) -> Scale:
        on_faces, cells = axis in static.faces, sim.grid.as_given.shape[axis]
        positions, notes = coordinate(sim.program, sim.grid, axis, on_faces)
        if isinstance(positions, range):
            return cls.counting(notes["long_name"], cells)
        ruler, numbers = sim.grid.ruler(axis), np.arange(len(positions) + 1)
        edges = ruler.centres(cells, numbers - 1) if on_faces else ruler.faces(cells, numbers)
        return cls(notes["long_name"], positions, edges, notes.get("units"))

    @property
    def counts(self) -> bool:
        return self.positions.dtype.kind == "i"

    @property
    def is_even(self) -> bool:
        return bool(np.allclose(widths := np.diff(self.edges), widths[0], 1e-6, 0))


@dataclass(frozen=True)
class Slice:
    static: Static
    parts: tuple[int | None, ...]
    scales: Mapping[int, Scale]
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
            shape = enumerate(sim.grid.tables[static])
            scales = {k: Scale.counting(f"dimension {k}", size) for k, size in shape}
        else:
            scales = {axis: Scale.along(sim, static, axis) for axis in static.axes}
        sizes = {axis: len(each.positions) for axis, each in scales.items()}
        fixed = _chosen(static, sizes, at)
        # An axis of one cell has nothing to show, so it is the first to go.
        free = sorted((a for a in sizes if a not in fixed), key=lambda axis: sizes[axis] > 1)
        shown = min(max(sum(sizes[axis] > 1 for axis in free), 1), 2)
        fixed |= {axis: sizes[axis] // 2 for axis in free[:-shown]}
        return cls(static, parts, scales, fixed)

    @property
    def shown(self) -> list[Scale]:
        return [scale for axis, scale in self.scales.items() if axis not in self.fixed]

    @property
    def labels(self) -> list[str]:
        """Of its lines or planes."""
        ends = (".real", ".imag") if is_complex(self.static.dtype) else ("",)
        return [self.static.label(part) + end for part in self.parts for end in ends]

    @property
    def place(self) -> str:
        places = ((self.scales[axis], n) for axis, n in sorted(self.fixed.items()))
        return ", ".join(
            f"{x.name} = {x.positions[n]:{'d' if x.counts else 'g'}} {x.units or ''}".strip()
            for x, n in places
        )

    def read(self, sim: Subject) -> Array:
        """A copy of its cells, with one line or plane for each label."""
        whole = sim.read(self.static)
        cells = whole[(..., *(self.fixed.get(axis, slice(None)) for axis in self.scales))]
        found = [cells if part is None else cells[part] for part in self.parts]
        if is_complex(self.static.dtype):
            found = [part for each in found for part in (each.real, each.imag)]
        return np.stack(found)


def _chosen(static: Static, sizes: Mapping[int, int], at: object) -> dict[int, int]:
    if at is None:
        return {}
    if not isinstance(at, Mapping):
        raise WrongTypeError(f"at cannot be {at!r}.", "pass {axis: index}, such as at={0: 5}.")
    keys = list(at) if static.table else static.owner.numbered(list(at))
    axes, fixed = axis_numbers(keys, len(static.table) or static.owner.ndim), {}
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
