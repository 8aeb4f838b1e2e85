"""The names and the coordinates under which a grid's axes appear in files, datasets and plots."""

from __future__ import annotations

import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..analysis.semantics.grid import Grid
from ..builder.ir.operations import Array
from ..builder.ir.program import Program
from ..builder.ir.statics import default_name

TIME = "time"
_LONGEST_NAME = 50  # characters; NetCDF allows 256 bytes
_STANDARD_NAMES = {"degrees_east": "longitude", "degrees_north": "latitude"}


def legal(name: str) -> str:
    letters = unicodedata.normalize("NFC", name)[:_LONGEST_NAME].strip()
    name = "".join(c if c.isprintable() and c != "/" else "_" for c in letters)
    return name if name[:1].isalnum() else f"v{name}"


class Names:
    """Gives out names, of which no two are the same."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken, self._shared = set(taken), dict[tuple[str, object], str]()

    def unused(self, name: str) -> str:
        spellings = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
        self.taken.add(found := next(each for each in spellings if each not in self.taken))
        return found

    def shared(self, name: str, owner: object) -> str:
        """The same one each time that this owner asks."""
        if (name, owner) not in self._shared:
            self._shared[name, owner] = self.unused(name)
        return self._shared[name, owner]


def grid_dimensions(axes: Sequence[str], has_time: bool = False) -> dict[tuple[int, bool], str]:
    """By an axis, and whether its faces are meant."""
    names = Names([TIME] * has_time)
    return {
        (axis, on_faces): names.unused(legal(name) + "_face" * on_faces)
        for on_faces in (False, True)
        for axis, name in enumerate(axes)
    }


class Coordinate(NamedTuple):
    entries: Array | range  # a range only numbers the cells
    attributes: dict[str, Any]

    @property
    def values(self) -> Array:
        given = self.entries
        return np.arange(given.start, given.stop) if isinstance(given, range) else given


def coordinate(
    program: Program, grid: Grid, axis: int, on_faces: bool, margins: bool = False
) -> Coordinate:
    """An axis with no name, domain or faces has `b.index`."""
    owner, given, ruler = program.owner, grid.as_given, grid.ruler(axis)
    name, cells = owner.axes[axis], given.shape[axis]
    lower, upper = grid.margins[axis] if margins else (0, 0)
    stop = cells + upper + (on_faces and axis not in grid.axes("cyclic"))
    has_faces = any(axis in static.faces for static in program.statics)
    if name == default_name(axis) and not (grid.domain[axis] or has_faces):
        return Coordinate(range(-lower, stop), {"long_name": f"axis {axis}"})
    numbers = np.arange(-lower, stop)
    notes: dict[str, Any] = {"long_name": name}
    if units := owner.units and owner.units[axis]:
        notes["units"] = units
        if units in _STANDARD_NAMES:
            notes["standard_name"] = _STANDARD_NAMES[units]
    if on_faces:
        notes["c_grid_axis_shift"] = -0.5  # by which xgcm knows them
    values = ruler.faces(cells, numbers) if on_faces else ruler.centres(cells, numbers)
    return Coordinate(values, notes)
