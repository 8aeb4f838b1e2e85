"""Boxes of cells, for the Shift Calculus."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..arguments import is_sequence, whole_numbers
from ..errors import OutOfRangeError, WrongValueError

Point = tuple[int, ...]


@dataclass(frozen=True, init=False)
class Box:
    """A rectangular block of cells, which can be the `region` of a store.

    `a & b` is the overlap of two boxes, and `point in box` tests a cell.

    Args:
        lower: The indices of the first cell. A negative one does not count from the end.
        upper: The indices just past the last cell, as in a slice.
    """

    lower: Point
    upper: Point

    def __init__(self, lower: int | Sequence[int], upper: int | Sequence[int]) -> None:
        first = whole_numbers(lower, "a corner of a box")
        last = _point(upper, len(first))
        if any(map(operator.gt, first, last)):
            raise WrongValueError(
                f"the box from {first} to {last} is inside out. A box never counts from the end.",
                "give the lower corner first, or use slices, as in np.s_[1:-1, 1:-1].",
            )
        if any(map(operator.eq, first, last)):  # all empty boxes are equal
            first = last = (0,) * len(first)
        vars(self).update(lower=first, upper=last)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of cells along each axis."""
        return _each(operator.sub, self.upper, self.lower)

    def grow(self, cells: int | Sequence[int]) -> Box:
        """Returns a box with `cells` more on each side, or fewer if that is negative.

        Give one number for all axes, or one for each.
        """
        ndim = len(self.lower)
        by = _point(cells if is_sequence(cells) else [cells] * ndim, ndim)
        lower, upper = _each(operator.sub, self.lower, by), _each(operator.add, self.upper, by)
        return _between(lower, upper) if self else self

    def shift(self, offset: Any) -> Box:
        """Returns the box moved by an offset: an integer for each axis, or an `om.Shift`."""
        by = _point(getattr(offset, "offset", offset), len(self.lower))
        return Box(_each(operator.add, self.lower, by), _each(operator.add, self.upper, by))

    def __and__(self, other: Box) -> Box:
        if not isinstance(other, Box):
            return NotImplemented
        lower = _each(max, self.lower, _point(other.lower, len(self.lower)))
        return _between(lower, _each(min, self.upper, other.upper))

    def __contains__(self, point: Any) -> bool:
        cell = zip(self.lower, _point(point, len(self.lower)), self.upper, strict=True)
        return all(low <= x < high for low, x, high in cell)

    def __bool__(self) -> bool:
        return self.lower != self.upper


def _between(lower: Point, upper: Point) -> Box:
    """Empty, if the corners have passed each other."""
    return Box(lower, _each(max, lower, upper))


def slices_of(box: Box) -> tuple[slice, ...]:
    if min(box.lower, default=0) < 0:
        raise OutOfRangeError(
            f"{box} reaches below 0, outside the grid. A box never counts from the end.",
            "cut it to the grid with &, or use slices, as in np.s_[1:-1].",
        )
    return tuple(map(slice, box.lower, box.upper))


def _point(point: Any, ndim: int) -> Point:
    if len(numbers := whole_numbers(point, "a coordinate")) != ndim:
        raise WrongValueError(
            f"{numbers} does not have the {ndim} dimension(s) of the box.",
            "give one number for each axis.",
        )
    return numbers


def _each(function: Callable[[int, int], int], one: Point, other: Point) -> Point:
    return tuple(map(function, one, other))
