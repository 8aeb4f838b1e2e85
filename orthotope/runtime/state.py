"""The state, a block at a time, so that files never need a whole array in one place."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from ..analysis.semantics.grid import Grid
from ..builder.ir.operations import Array
from ..builder.ir.program import Program
from ..builder.ir.statics import Static
from .binding import Bindings
from .engines.base import Engine
from .threads import FairLock

T = TypeVar("T")
Block: TypeAlias = tuple[slice, ...]  # along each dimension of a static's allocation
Digests: TypeAlias = dict[tuple[str, str | None], bytes]  # by a static's name, and any complex part


@dataclass
class History:
    """The files that led to a state, by their ids. files/history.py keeps it, for the leader."""

    run: str = field(default_factory=lambda: uuid.uuid4().hex)  # a restore starts another
    lengths: dict[str, int] = field(default_factory=dict)  # of each series so far
    parent: str | None = None  # the run whose checkpoint was last restored
    digests: Digests = field(default_factory=dict)  # of each static, as it was restored
    appended: set[str] = field(default_factory=set)  # the series that have grown since


class State:
    """In one process, which is its own leader. Ranks all make the same calls, and one leads."""

    is_alone = True
    sharers = 1  # the most processes that may use this one's memory

    def __init__(
        self, program: Program, grid: Grid, engine: Engine, bindings: Bindings, lock: FairLock
    ) -> None:
        self.program, self.grid, self._engine, self._bindings = program, grid, engine, bindings
        self.lock, self.history = lock, History()

    def agree(self, call: str) -> None:
        """Checks that all have come to this call."""

    def lead(self, action: Callable[[], T]) -> T | None:
        """Only the leader acts, and gets the result. All get an error."""
        return action()

    def total(self, number: int) -> int:
        """Over all ranks."""
        return int(number)

    def most(self, number: int) -> int:
        """Of all ranks."""
        return int(number)

    def gather(self, static: Static, block: Block) -> Array | None:
        """A copy, for the leader."""
        return self._engine.to_host(self._bindings.storage(static)[(..., *block)])

    def scatter(self, static: Static, block: Block, data: Any) -> None:
        """Assigns the leader's data."""
        self._bindings.assign(self._bindings.storage(static)[(..., *block)], data)

    def check_writable(self, static: Static) -> None:
        self._bindings.check_writable(static)
