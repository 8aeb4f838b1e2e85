"""Puts the compiler's questions to the dependence analysis, as nests of two statements."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.util import find_spec
from typing import NamedTuple

from ...builder.ir.boundaries import Boundary, Sides, ghost_of
from ...errors import Location
from .. import dependence
from ..boxes import Bound, Reach, Region, Stride
from ..dependence import (
    ANYWHERE,
    Access,
    Affine,
    Condition,
    Loop,
    Report,
    Size,
    Statement,
    Violation,
)
from ..dependence.nests import Subscript


class Footprint(NamedTuple):
    """From each cell of `region`, a statement touches those cells of an array that it reaches."""

    array: str
    axes: tuple[int, ...]  # the array's
    region: Region
    reach: Reach | None  # None if it may be anywhere
    at: Location
    rules: Boundary = ()  # for a read that may pass an end


class Axes(NamedTuple):
    """What is known of the grid."""

    numbers: tuple[int, ...]  # by which the user knows the axes
    extents: tuple[int, ...] | None = None  # None if the answer must hold for all

    def length(self, axis: int) -> Affine | int:
        return self.extents[axis] if self.extents else Size(f"n{self.numbers[axis]}")

    def sorted(self, axes: Sequence[int]) -> list[int]:
        return sorted(axes, key=self.numbers.__getitem__)


def _exact() -> bool:
    """Without islpy, what stays open counts as a dependence."""
    return find_spec("islpy") is not None


@lru_cache(maxsize=4096)
def across(
    write: Footprint, read: Footprint, parallel: tuple[int, ...], axes: Axes, *, reads_first: bool
) -> Violation | None:
    """What breaks if both share loops along `parallel`, whose iterations all run at once."""
    for reader, writer, indices in _pairs(write, read, axes):
        nest, places = [reader, writer], list(indices)
        if not reads_first:
            nest, places = nest[::-1], places[::-1]
        times: list[list[Affine | int]] = [
            [*(each[axis] for axis in parallel), k] for k, each in enumerate(places)
        ]
        if broken := dependence.violation(
            nest, times, parallel=range(len(parallel)), exact=_exact()
        ):
            return broken
    return None


@lru_cache(maxsize=4096)
def overlap(write: Footprint, read: Footprint, axes: Axes) -> Violation | None:
    """What breaks if the two run in no fixed order."""
    nests = ([reader, writer] for reader, writer, _ in _pairs(write, read, axes))
    return next(filter(None, (dependence.conflict(nest, exact=_exact()) for nest in nests)), None)


@lru_cache(maxsize=4096)
def skewed(write: Footprint, read: Footprint, axis: int, skew: int, axes: Axes) -> Violation | None:
    """What breaks if tiles go through both in turn, and skew by `skew` for the later one.

    Either may be the later, and a tile's two sides skew opposite ways.
    """
    for reader, writer, (i, j) in _pairs(write, read._replace(rules=()), axes):
        for nest, first, second in [([writer, reader], j, i), ([reader, writer], i, j)]:
            times = [(first[axis], 0), (second[axis] + skew, 1)]
            if broken := dependence.violation(nest, times, exact=_exact()):
                return broken
    return None


@lru_cache(maxsize=4096)
def carried(
    write: Footprint, read: Footprint, axis: int, reverse: bool, axes: Axes
) -> Violation | None:
    """What breaks if a statement that reads its own results runs along `axis` all at once."""
    loops = _loops(write.region, axes, reverse)
    (target,), sources = _accesses(write, loops, {}, axes), _accesses(read, loops, {}, axes)
    statement, sign = Statement(loops.values(), target, sources), -1 if reverse else 1
    times = (loops[axis], *(sign * loop for other, loop in loops.items() if other != axis))
    return dependence.violation(statement, [times], parallel=0, exact=_exact())


def report(write: Footprint, read: Footprint, axes: Axes, reverse: bool = False) -> Report:
    """The dependences between the two, were they one loop nest that works in place."""
    loops = _loops(read.region, axes, reverse)
    offsets = _offset_loops(read, axes)
    sources = list(_accesses(read, loops, offsets, axes))
    reader = Statement([*loops.values(), *offsets.values()], None, sources)
    if write.region != read.region:
        loops = _loops(write.region, axes)
    (target,) = _accesses(write, loops, {}, axes)
    found = dependence.dependences([reader, Statement(loops.values(), target)], exact=_exact())
    return Report(
        tuple(each for each in found.dependences if each.kind != "output"),
        tuple(each for each in found.independences if each.statements == (0, 1)),
    )


def _pairs(
    write: Footprint, read: Footprint, axes: Axes
) -> Iterator[tuple[Statement, Statement, tuple[dict[int, Loop], dict[int, Loop]]]]:
    """A reader for each way to meet the boundary, the writer, and the loops of both by axis."""
    reading, writing = _loops(read.region, axes), _loops(write.region, axes)
    (target,), offsets = _accesses(write, writing, {}, axes), _offset_loops(read, axes)
    writer = Statement(writing.values(), target)
    for source in _accesses(read, reading, offsets, axes):
        reader = Statement([*reading.values(), *offsets.values()], None, source)
        yield reader, writer, (reading, writing)


def _loops(region: Region, axes: Axes, reverse: bool = False) -> dict[int, Loop]:
    def loop(axis: int, stride: Stride) -> Loop:
        def at(bound: Bound) -> Affine | int:
            return axes.length(axis) + bound.offset if bound.from_end else bound.offset

        name, (lower, upper) = f"i{axes.numbers[axis]}", map(at, stride.span)
        if reverse or stride.anchor != stride.span.lower:
            return Loop(name, upper - 1, lower - 1, -stride.step)
        return Loop(name, lower, upper, stride.step)

    return {a: loop(a, stride) for a in axes.sorted(range(len(region))) if (stride := region[a])}


def _offset_loops(read: Footprint, axes: Axes) -> dict[int, Loop]:
    spread = ((a, *along) for a, along in enumerate(read.reach or ()) if a in read.axes)
    return {a: Loop(f"d{axes.numbers[a]}", low, high + 1) for a, low, high in spread if low < high}


def _accesses(
    footprint: Footprint, loops: dict[int, Loop], offsets: dict[int, Loop], axes: Axes
) -> Iterator[Access]:
    """The one that stays inside comes first."""
    along = [list(_cases(footprint, a, loops, offsets, axes)) for a in axes.sorted(footprint.axes)]
    for cases in itertools.product(*along):
        guard = [condition for _, conditions in cases for condition in conditions]
        yield Access(footprint.array, [index for index, _ in cases], guard=guard, at=footprint.at)


def _cases(
    footprint: Footprint, axis: int, loops: dict[int, Loop], offsets: dict[int, Loop], axes: Axes
) -> Iterator[tuple[Subscript, list[Condition]]]:
    """The cells whose values a read may use along one axis, each with the condition for that."""
    if footprint.reach is None:
        yield ANYWHERE, []
        return
    (low, high), stride, n = footprint.reach[axis], footprint.region[axis], axes.length(axis)
    assert stride is not None
    x, rule = (
        loops[axis] + offsets.get(axis, low),
        footprint.rules[axis] if footprint.rules else "open",
    )
    before, after = stride.span.overhang
    before, after = max(before - low, 0), max(after + high, 0)
    if rule == "open" or not (before or after):
        yield x, []
    elif rule == "cyclic" and isinstance(n, int):
        yield x % n, []
    else:
        yield x, []  # beyond an end it meets no write
        for side, (depth, outside) in enumerate([(before, -x), (after, x - n + 1)]):
            for inside, guard in _images(rule, side, depth, outside, n) if depth else ():
                yield n - 1 - inside if side and inside is not ANYWHERE else inside, guard


def _images(
    rule: Sides | str, side: int, depth: int, outside: Affine, n: Affine | int
) -> Iterator[tuple[Subscript, list[Condition]]]:
    """For a read so many cells outside, how far inside that end it takes its value."""
    if not isinstance(rule, Sides):
        yield n - outside, [outside >= 1]
        yield ANYWHERE, [outside > n]
    elif (ghost := ghost_of(rule.rules[side])).sign:
        yield (image := ghost.image(outside)), [outside >= 1]
        if ghost.about != "edge" and (not isinstance(n, int) or depth >= n):
            yield ANYWHERE, [image >= n]
