"""Blocks of a state that is spread over ranks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...analysis.distributed.decomposition import Coordinates
from ...analysis.distributed.subdomains import Subdomain
from ...builder.ir.operations import Array
from ...builder.ir.program import Program
from ...builder.ir.statics import Static
from ..binding import Bindings
from ..engines.base import Engine
from ..state import Block, State, T
from ..threads import FairLock
from .communicator import Communicator, as_bytes


class SharedState(State):
    is_alone = False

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
        self._communicator, self._subdomain = communicator, subdomain
        self.sharers = communicator.comm.size

    def agree(self, call: str) -> None:
        self._communicator.agree(call)

    def lead(self, action: Callable[[], T]) -> T | None:
        return self._communicator.lead(action)

    def total(self, number: int) -> int:
        self._communicator.comm.Allreduce(
            np.array([number], np.int64), total := np.zeros(1, np.int64)
        )
        return int(total[0])

    def most(self, number: int) -> int:
        return int(max(self._communicator.comm.allgather(number)))

    def gather(self, static: Static, block: Block) -> Array | None:
        comm = self._communicator.comm
        whole = None if comm.rank else _empty(static, block)
        for place in self._owners(static, block):
            owner = self._subdomain.cut.rank(place)
            if comm.rank not in (0, owner):
                continue
            within, local = self._overlap(static, block, place)
            data = super().gather(static, local) if owner == comm.rank else _empty(static, within)
            assert data is not None
            if owner:
                comm.Send(as_bytes(data), 0) if comm.rank else comm.Recv(as_bytes(data), owner)
            if whole is not None:
                whole[within] = data
        return whole

    def scatter(self, static: Static, block: Block, data: Any) -> None:
        data = (
            _empty(static, block)
            if self._communicator.rank
            else np.array(data, static.dtype, order="C")
        )
        self._communicator.comm.Bcast(as_bytes(data))
        within, local = self._overlap(static, block, self._subdomain.place)
        if data[(..., *within)].size:
            super().scatter(static, local, data[(..., *within)])

    def _owners(self, static: Static, block: Block) -> Iterator[Coordinates]:
        """Of the ranks that hold the same cells, the first."""
        cut, spans = self._subdomain.cut, dict(zip(static.axes[::-1], block[::-1], strict=False))
        along = [
            [k for k, share in enumerate(shares) if _common(share, spans[a])] if a in spans else [0]
            for a, shares in enumerate(cut.shares)
        ]
        return itertools.product(*along)

    def _overlap(self, static: Static, block: Block, place: Coordinates) -> tuple[Block, Block]:
        """A rank's cells of a block: where they lie in it and, if ours, in the subdomain."""
        own, first = self._subdomain.cut.own(place), len(block) - len(static.axes)
        within, local = [slice(0, x.stop - x.start) for x in block[:first]], list(block[:first])
        for axis, span in zip(static.axes, block[first:], strict=True):
            cells = _common(own[axis], span)
            within.append(slice(cells.start - span.start, cells.stop - span.start))
            local.append(self._subdomain.local(axis, cells))
        return tuple(within), tuple(local)


def _common(cells: range, span: slice) -> range:
    start = max(cells.start, span.start)
    return range(start, max(min(cells.stop, span.stop), start))


def _empty(static: Static, block: Block) -> Array:
    return np.empty([span.stop - span.start for span in block], static.dtype)
