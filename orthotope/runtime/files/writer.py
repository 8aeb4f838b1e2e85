"""Puts the state into an open file, a block at a time."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

from ...errors import OrthotopeError
from ..interrupts import interrupts_deferred, interrupts_raise
from ..state import Block, State
from .schema import Schema, Variable, has_time, index, stored_variables


class Writer:
    is_for_all = False  # whether each rank may write chunks with a copy of it

    def __init__(self, file: Any) -> None:
        self.file, self.stored, self.snapshot = file, stored_variables(file), 0

    @property
    def wanted(self) -> set[tuple[str, str | None]]:
        """Of a series, what has no time comes with the first snapshot."""
        return {k for k, x in self.stored.items() if not self.snapshot or has_time(x, self.file)}

    def put(self, variable: Variable, place: Block, data: Any) -> None:
        stored = self.stored[variable.key]
        stored[index(stored, self.file, self.snapshot, place)] = data


def write(
    state: State, schema: Schema, opening: Callable[[], AbstractContextManager[Writer]]
) -> None:
    def put(variable: Variable, block: Block, data: Any) -> None:
        # A failure closes the file within the leader's turn, so that all ranks hear of it.
        with stack.pop_all() as closing:
            writers[0].put(variable, variable.place(block), variable.of(data))
            stack.push(closing.pop_all())

    def start() -> tuple[set[Any], Writer | None]:
        writers.append(writer := stack.enter_context(opening()))
        return writer.wanted, writer if writer.is_for_all else None

    def heed() -> None:
        if heard and may_stop:
            raise KeyboardInterrupt

    # HDF5 calls back into Python, where Ctrl-C would be lost.
    team, writers = state.team, list[Writer]()
    may_stop = interrupts_raise() and team.is_alone
    with interrupts_deferred() as heard, ExitStack() as stack:
        stack.callback(writers.clear)
        wanted, for_all = team.shared(team.lead(start))
        for each in (each for each in schema.variables if each.key in wanted):
            if for_all:
                team.together(partial(_write_own, state, for_all, each, heed))
                continue
            for block in each.blocks():
                heed()
                team.lead(partial(put, each, block, state.gather(each.static, block)))
        team.lead(stack.close)


def _write_own(state: State, writer: Writer, variable: Variable, heed: Callable[[], None]) -> None:
    stored = writer.stored[variable.key]
    chunk = stored.chunks[has_time(stored, writer.file) :]
    dealt = state.deal(variable.static, variable.tiling(chunk))
    try:
        for block, data in dealt:
            heed()
            writer.put(variable, variable.place(block), variable.of(data))
    except OrthotopeError:
        for _ in dealt:  # the others wait for the edges of their chunks
            pass
        raise
