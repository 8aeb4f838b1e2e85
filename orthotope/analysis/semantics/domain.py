"""The domain: where the walls and the faces of each axis lie."""

from __future__ import annotations

import numbers
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...arguments import is_sequence
from ...builder.ir.operations import Array
from ...builder.ir.statics import Owner
from ...errors import WrongTypeError, WrongValueError


@dataclass(frozen=True)
class Ruler:
    """The positions along one axis."""

    start: float
    end: float
    stretched: tuple[float, ...] = ()  # all its faces, unless they are evenly spaced

    def faces(self, cells: int, numbers: Array, is_cyclic: bool = False) -> Array:
        """Those with these numbers. Past a wall, the cells are mirror images of those inside."""
        if not self.stretched:
            return np.asarray(self.start + numbers * ((self.end - self.start) / cells))
        inside = np.array(self.stretched)
        period = inside if is_cyclic else np.append(inside, 2 * self.end - inside[-2::-1])
        turns, within = np.divmod(numbers, len(period) - 1)
        found = period[within] + turns * (period[-1] - period[0])
        return np.where(numbers == cells, self.end, found)

    def centres(self, cells: int, numbers: Array) -> Array:
        if not self.stretched:
            return self.faces(cells, numbers + 0.5)
        return np.asarray((self.faces(cells, numbers) + self.faces(cells, numbers + 1)) * 0.5)


def parse_domain(domain: Any, owner: Owner, shape: tuple[int, ...]) -> tuple[Ruler | None, ...]:
    """None stands for cells of width 1 from 0."""
    given = owner.in_order(domain, "the domain", False)
    if given is None or (is_sequence(given) and len(given) and isinstance(given[0], numbers.Real)):
        given = [given] * owner.ndim
    if not is_sequence(given) or len(given) != owner.ndim:
        raise WrongValueError(
            f"the domain does not have an entry for each of the {owner.ndim} axes.",
            "give each its two walls, as in [(0, 1), (0, 2)], or an array of its faces.",
        )
    return tuple(
        None if each is None else _ruler(each, shape[axis], owner.label(axis))
        for axis, each in enumerate(given)
    )


def _ruler(given: Any, cells: int, axis: str) -> Ruler:
    faces: Any = None
    with suppress(TypeError, ValueError):
        faces = None if np.iscomplexobj(given) else np.ma.array(given, float).filled(np.nan)
    if faces is None or faces.ndim != 1:
        raise WrongTypeError(
            f"the domain of {axis} cannot be {given!r}.",
            "give its two walls, as in (0, 1), or an array of its faces.",
        )
    if len(faces) not in (2, cells + 1):
        raise WrongValueError(
            f"the domain of {axis} has {len(faces)} position(s), for {cells} cell(s).",
            f"give its 2 walls, or its {cells + 1} faces: one more than the cells' centres.",
        )
    with np.errstate(all="ignore"):
        widths = np.diff(faces)
    if not (np.isfinite(widths) & (widths > 0)).all():
        raise WrongValueError(
            f"the positions in the domain of {axis} are not finite and rising.",
            "list them from the lowest, with none twice.",
        )
    positions = tuple(faces.tolist())
    return Ruler(positions[0], positions[-1], positions if len(faces) > 2 else ())
