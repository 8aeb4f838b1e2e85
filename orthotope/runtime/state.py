"""The state, a block at a time, so that files never need a whole array in one place."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ..analysis.semantics.grid import Grid
from ..builder.ir.operations import Array
from ..builder.ir.program import Program
from ..builder.ir.statics import Static
from .binding import Bindings
from .engines.base import Engine
from .team import Team
from .threads import FairLock

Block: TypeAlias = tuple[slice, ...]  # along each dimension of a static's allocation
Tiling: TypeAlias = list[list[slice]]  # blocks: all that take one span along each dimension
Digests: TypeAlias = dict[tuple[str, str | None], int]  # by a static's name, and any complex part


@dataclass
class History:
    """The files that led to a state, by their ids. files/history.py keeps it, for the leader."""

    run: str = field(default_factory=lambda: uuid.uuid4().hex)  # a restore starts another
    lengths: dict[str, int] = field(default_factory=dict)  # of each series so far
    parent: str | None = None  # the run whose checkpoint was last restored
    digests: Digests = field(default_factory=dict)  # of each static, as it was restored
    appended: set[str] = field(default_factory=set)  # the series that have grown since


class State:
    """In one process. Where ranks share the grid, all of them make each of these calls."""

    def __init__(
        self, program: Program, grid: Grid, engine: Engine, bindings: Bindings, lock: FairLock
    ) -> None:
        self.program, self.grid, self._engine, self._bindings = program, grid, engine, bindings
        self.lock, self.history, self.team = lock, History(), Team()
        self.counts = (1,) * grid.ndim  # of ranks along each axis

    def block(self, static: Static, margins: bool) -> Block:
        """All that a user sees of it."""
        shape, cells = self.grid.shape_of(static, margins), self.grid.index_of(static, margins)[1:]
        return (*(slice(0, size) for size in shape[: len(shape) - len(cells)]), *cells)

    def gather(self, static: Static, block: Block) -> Array | None:
        """A copy, for the leader."""
        return self._engine.to_host(self._bindings.storage(static)[(..., *block)])

    def scatter(self, static: Static, block: Block, data: Any) -> None:
        """Assigns the leader's data."""
        self.put(static, block, data)

    def deal(self, static: Static, tiling: Tiling) -> Iterator[tuple[Block, Array]]:
        """Gives a copy of each block to one rank, where most of it lies. Go on to the end."""
        for block in itertools.product(*tiling):
            yield block, self._engine.to_host(self._bindings.storage(static)[(..., *block)])

    def own(self, static: Static, tiling: Tiling) -> Tiling:
        """This rank's cells of those blocks."""
        return tiling

    def put(self, static: Static, block: Block, data: Any) -> None:
        """Assigns to cells of this rank's own, and involves no other."""
        self._bindings.assign(self._bindings.storage(static)[(..., *block)], data)

    def allocation(self, static: Static) -> Array | None:
        """A copy of one that back ends hold, for the leader. It has zeros in any spare cells."""
        shape = self.grid.allocation(static)
        if static in self.program.hidden:
            return self.gather(static, tuple(slice(0, size) for size in shape))
        block = self.block(static, margins=True)
        if (data := self.gather(static.whole or static, block)) is None:
            return None
        whole = np.zeros(shape, static.dtype)
        whole[block] = (
            (data.real, data.imag)[static.whole.planes.index(static)] if static.whole else data
        )
        return whole

    def check_writable(self, static: Static) -> None:
        self._bindings.check_writable(static)
