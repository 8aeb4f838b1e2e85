"""Blocks of a state that is spread over ranks."""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...analysis.distributed.decomposition import Coordinates
from ...analysis.distributed.subdomains import Subdomain
from ...builder.ir.operations import Array
from ...builder.ir.program import Program
from ...builder.ir.statics import Static
from ..binding import Bindings
from ..engines.base import Engine
from ..state import Block, State, Tiling
from ..threads import FairLock
from .communicator import Communicator


class _Dealt(NamedTuple):
    """A span along one dimension, and the rank along it that gets it."""

    turn: int  # how many that rank has had before
    taker: int
    span: slice


class SharedState(State):
    team: Communicator

    def __init__(
        self,
        program: Program,
        engine: Engine,
        bindings: Bindings,
        lock: FairLock,
        communicator: Communicator,
        subdomain: Subdomain,
    ) -> None:
        super().__init__(program, subdomain.cut.grid, engine, bindings, lock)
        self.team, self.counts = communicator, subdomain.cut.counts
        self._subdomain, self._cut = subdomain, subdomain.cut

    def gather(self, static: Static, block: Block, taker: int = 0) -> Array | None:
        team = self.team
        whole = _empty(static, block) if team.rank == taker else None
        for place in self._holders(static, block, copies=False):
            if (owner := self._cut.rank(place)) != team.rank and whole is None:
                continue
            within, cells = self._overlap(static, block, place)
            if owner == team.rank:
                data: Any = super().gather(static, self._local(static, cells))
            else:
                data = team.receive(_empty(static, cells), owner)
            if whole is None:
                team.send(data, taker)
            else:
                whole[within] = data
        return whole

    def scatter(self, static: Static, block: Block, data: Any) -> None:
        team, cut = self.team, self._cut
        if team.rank:
            _, cells = self._overlap(static, block, self._subdomain.place)
            if (empty := _empty(static, cells)).size:
                self.put(static, cells, team.receive(empty, 0))
            return
        data = np.broadcast_to(data, [span.stop - span.start for span in block])
        for place in self._holders(static, block, copies=True):
            within, cells = self._overlap(static, block, place)
            part = np.asarray(data[within], static.dtype)
            for rank in [cut.rank(place)] if cut.axes else range(team.size):
                team.send(part, rank) if rank else self.put(static, cells, part)

    def deal(self, static: Static, tiling: Tiling) -> Iterator[tuple[Block, Array]]:
        """All take one in each turn, once its edges have come, so they can work side by side."""
        if self._rank(static, [self._subdomain.place[a] for a in static.axes]) != self.team.rank:
            return  # it holds only a copy
        first = len(tiling) - len(static.axes)
        along = [[_Dealt(k, 0, span) for k, span in enumerate(each)] for each in tiling[:first]]
        along += map(self._dealt, static.axes, tiling[first:])

        def turn(dealt: tuple[_Dealt, ...]) -> list[int]:
            return [each.turn for each in dealt]

        for _, group in itertools.groupby(sorted(itertools.product(*along), key=turn), turn):
            taken = []
            for dealt in group:
                block = tuple(each.span for each in dealt)
                taker = self._rank(static, [each.taker for each in dealt[first:]])
                if (data := self.gather(static, block, taker)) is not None:
                    taken.append((block, data))
            yield from taken

    def _dealt(self, axis: int, spans: list[slice]) -> list[_Dealt]:
        """Those that hold cells of this rank."""
        stops, had, found = [each.stop for each in self._cut.shares[axis]], Counter[int](), []
        for span in spans:
            taker = bisect_right(stops, (span.start + span.stop - 1) // 2)
            if _common(self._subdomain.own[axis], span):
                found.append(_Dealt(had[taker], taker, span))
            had[taker] += 1
        return found

    def _rank(self, static: Static, place: list[int]) -> int:
        """The first at this place along the static's axes."""
        along = dict(zip(static.axes, place, strict=True))
        return self._cut.rank(tuple(along.get(axis, 0) for axis in range(self.grid.ndim)))

    def own(self, static: Static, tiling: Tiling) -> Tiling:
        first, own = len(tiling) - len(static.axes), self._subdomain.own
        return tiling[:first] + [
            [slice(cells.start, cells.stop) for span in spans if (cells := _common(own[a], span))]
            for a, spans in zip(static.axes, tiling[first:], strict=True)
        ]

    def put(self, static: Static, block: Block, data: Any) -> None:
        super().put(static, self._local(static, block), data)

    def _holders(self, static: Static, block: Block, copies: bool) -> Iterator[Coordinates]:
        """The ranks that own some of a block. Along an axis that it lacks, all have a copy."""
        spans = dict(zip(static.axes[::-1], block[::-1], strict=False))
        along = [
            [k for k, share in enumerate(shares) if _common(share, spans[axis])]
            if axis in spans
            else range(len(shares) if copies else 1)
            for axis, shares in enumerate(self._cut.shares)
        ]
        return itertools.product(*along)

    def _overlap(self, static: Static, block: Block, place: Coordinates) -> tuple[Block, Block]:
        """A rank's cells of a block: where they lie in it, and in the allocation."""
        own, first = self._cut.own(place), len(block) - len(static.axes)
        common = map(_common, (own[axis] for axis in static.axes), block[first:])
        cells = (*block[:first], *(slice(each.start, each.stop) for each in common))
        pairs = zip(cells, block, strict=True)
        return tuple(slice(x.start - y.start, x.stop - y.start) for x, y in pairs), cells

    def _local(self, static: Static, block: Block) -> Block:
        """Where the subdomain has these cells of its own."""
        first = len(block) - len(static.axes)
        cells = (range(span.start, span.stop) for span in block[first:])
        return (*block[:first], *map(self._subdomain.local, static.axes, cells))


def _common(cells: range, span: slice) -> range:
    start = max(cells.start, span.start)
    return range(start, max(min(cells.stop, span.stop), start))


def _empty(static: Static, block: Block) -> Array:
    return np.empty([span.stop - span.start for span in block], static.dtype)
