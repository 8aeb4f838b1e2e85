"""Boxes of cells whose bounds hold for any size of grid.

Coordinates count from the start of the allocation, so an open axis has its lower margin at 0.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from ..builder.ir.graph import Offset


class Bound(NamedTuple):
    """A position along an axis, counted from its start or from its end."""

    offset: int
    from_end: bool = False

    def at(self, extent: int) -> int:
        return self.offset + extent * self.from_end

    def moved(self, distance: int) -> Bound:
        return Bound(self.offset + distance, self.from_end)

    def __str__(self) -> str:
        if not self.from_end:
            return str(self.offset)
        return f"n{self.offset:+}" if self.offset else "n"


class Span(NamedTuple):
    """The half-open range of cells from `lower` to `upper`."""

    lower: Bound
    upper: Bound

    @classmethod
    def inset(cls, lower: int, upper: int) -> Span:
        """The axis without so many cells at each end; negative numbers add cells."""
        return cls(Bound(lower), Bound(-upper, from_end=True))

    def at(self, extent: int) -> range:
        return range(self.lower.at(extent), self.upper.at(extent))

    @property
    def overhang(self) -> tuple[int, int]:
        """How many cells it has beyond each end of the axis."""
        return (
            0 if self.lower.from_end else max(0, -self.lower.offset),
            max(0, self.upper.offset) if self.upper.from_end else 0,
        )

    def __str__(self) -> str:
        return ":" if self == WHOLE else f"{self.lower}:{self.upper}"


class Stride(NamedTuple):
    """The cells of `span` that lie a multiple of `step` from `anchor`."""

    span: Span
    anchor: Bound
    step: int


WHOLE = Span.inset(0, 0)

# One span for each axis of the machine; None along an axis that the box lacks.
Box: TypeAlias = tuple[Span | None, ...]

# The same, where cells may be skipped.
Region: TypeAlias = tuple[Stride | None, ...]

# The least and the greatest offset along each axis.
Reach: TypeAlias = tuple[tuple[int, int], ...]


def whole(axes: Iterable[int], ndim: int) -> Box:
    present = set(axes)
    return tuple(WHOLE if axis in present else None for axis in range(ndim))


def dense(box: Box) -> Region:
    return tuple(span and Stride(span, span.lower, 1) for span in box)


def spans_of(box: Box) -> dict[int, Span]:
    return {axis: span for axis, span in enumerate(box) if span is not None}


def shape_of(box: Box, extents: Sequence[int]) -> tuple[int, ...]:
    return tuple(len(span.at(extents[axis])) for axis, span in spans_of(box).items())


def even_piece(length: int, longest: int) -> int:
    """The length of a piece, when the fewest that are no longer than `longest` share evenly."""
    pieces = -(-length // longest)
    return -(-length // pieces)


def show(region: Region) -> str:
    def entry(stride: Stride) -> str:
        (lower, upper), anchor, step = stride
        if step == 1:
            return str(stride.span)
        return (
            f"{lower}:{upper}:{step}" if anchor == lower else f"{anchor}:{lower.moved(-1)}:-{step}"
        )

    return "[" + ", ".join(entry(stride) if stride else "_" for stride in region) + "]"


def show_reach(reach: Iterable[tuple[int, int]]) -> str:
    return f"[{', '.join(str(low) if low == high else f'{low}..{high}' for low, high in reach)}]"


def here(ndim: int) -> Reach:
    return ((0, 0),) * ndim


def moved(reach: Reach, offset: Offset) -> Reach:
    return tuple((low + n, high + n) for (low, high), n in zip(reach, offset, strict=True))


def hull(reaches: Iterable[Reach]) -> Reach:
    return tuple(
        (min(low for low, _ in along), max(high for _, high in along))
        for along in zip(*reaches, strict=True)
    )
