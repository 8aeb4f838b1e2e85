"""The cells that pass between ranks. Every rank works out the same lists, so none has to ask."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple, TypeAlias

from ...builder.ir.statics import Static
from .decomposition import Coordinates, Decomposition
from .halos import Halo, blocks


class Piece(NamedTuple):
    static: Static
    cells: tuple[range, ...]  # along each axis of the machine
    part: int | None = None  # one component, or all

    @property
    def shape(self) -> tuple[int, ...]:
        first = (
            (len(self.static.parts) if self.part is None else 1,) if self.static.components else ()
        )
        return (*first, *(len(self.cells[axis]) for axis in self.static.axes))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.static.dtype.itemsize


Messages: TypeAlias = dict[int, list[Piece]]  # by the other rank


def messages(
    cut: Decomposition, place: Coordinates, halo: Halo, statics: Collection[Static]
) -> tuple[Messages, Messages]:
    """What the rank at `place` sends of these statics, and what it receives."""
    sent: Messages = defaultdict(list)
    received: Messages = defaultdict(list)
    for static in sorted(halo.arrays.keys() & statics, key=lambda each: each.name):
        read = (
            (part, *x)
            for part, boxes in halo.by_part(static).items()
            for x in blocks(boxes).items()
        )
        for part, direction, depths in read:
            outgoing, incoming = [], []
            for axis, k in enumerate(place):
                links = [(k, k, range(1))]  # ranks that differ along it hold the same array
                if axis in static.axes:
                    links = [*_links(cut, axis, direction[axis] * depths[axis])]
                outgoing.append([(reader, cells) for reader, owner, cells in links if owner == k])
                incoming.append([(owner, cells) for reader, owner, cells in links if reader == k])
            for found, along in ((sent, outgoing), (received, incoming)):
                for link in itertools.product(*along):
                    other, cells = zip(*link, strict=True)
                    found[cut.rank(other)].append(Piece(static, cells, part))
    return dict(sent), dict(received)


def _links(cut: Decomposition, axis: int, depth: int) -> Iterator[tuple[int, int, range]]:
    """Each reader along an axis, with the owners and the cells to that depth beside its share."""
    shares, side = cut.shares[axis][: cut.busy(axis)], 1 if depth > 0 else -1
    for reader, share in enumerate(shares):
        if not depth:
            yield reader, reader, share
        left = abs(depth)
        for owner in range(reader + side, reader + side * len(shares), side):
            if not left or not (0 <= owner < len(shares) or cut.grid.boundary[axis] == "cyclic"):
                break
            cells = shares[owner % len(shares)]
            cells = cells[:left] if side > 0 else cells[-left:]
            yield reader, owner % len(shares), cells
            left -= len(cells)
