"""The ranks that share a grid. They check that they make the same calls, so none waits for ever."""

from __future__ import annotations

import atexit
import json
import os
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

from ...builder import errors
from ...builder.operations import Array
from . import job

T = TypeVar("T")
_LEAVING, _NOTE_BYTES = "exit", 200
_TEAMS: dict[tuple[int, ...], Team] = {}


class Team:
    """It has communicators of its own, so that no message meets the user's."""

    def __init__(self, comm: Any) -> None:
        self.comm, self._notes, self._process = comm.Dup(), comm.Dup(), os.getpid()
        self.rank, self.size = comm.rank, comm.size

    @classmethod
    def of(cls, comm: Any) -> Team:
        """One for each list of ranks. Freeing it would need them all, so it lasts until exit."""
        ours, world = comm.Get_group(), MPI.COMM_WORLD.Get_group()
        members = tuple(ours.Translate_ranks(None, world))
        ours.Free()
        world.Free()
        if members not in _TEAMS:
            _TEAMS[members] = cls(comm)
        return _TEAMS[members]

    def agree(self, call: str) -> None:
        """Each rank tells the next what it is about to do."""
        self._hear(call, self._tell(call))

    def _tell(self, call: str) -> Any:
        return self._notes.Isend(_note(call), (self.rank + 1) % self.size)

    def _hear(self, call: str, told: Any) -> None:
        theirs, other = bytearray(_NOTE_BYTES), (self.rank - 1) % self.size
        self._notes.Recv(theirs, other)
        told.Wait()
        if theirs != _note(call):
            raise errors.WrongValueError(
                f"the ranks are out of step: rank {self.rank} has come to {call}, and rank {other} "
                f"to {theirs[8:].decode(errors='replace').rstrip()}.",
                "make this call on every rank, with the same arguments; test the rank afterwards.",
            )

    def lead(self, action: Callable[[], T]) -> T | None:
        """The first rank acts for all. If it is refused, all get its error."""
        result, refusal = None, []
        if self.rank == 0:
            try:
                result = action()
            except errors.OrthotopeError as error:
                refusal = [type(error).__name__, error.cause, error.fix]
        if refusal := self.shared(refusal):
            name, cause, fix = refusal
            raise getattr(errors, name, errors.OrthotopeError)(cause, fix)
        return result

    def shared(self, value: Any) -> Any:
        """The first rank's value, which JSON must be able to hold."""
        text = bytearray(json.dumps(value).encode())
        self.comm.Bcast(size := np.array([len(text)]))
        self.comm.Bcast(text := text if self.rank == 0 else bytearray(int(size[0])))
        return json.loads(text)


def _note(call: str) -> bytes:
    text = call.encode(errors="replace")
    return (b"%08x" % zlib.crc32(text) + text)[:_NOTE_BYTES].ljust(_NOTE_BYTES)


@atexit.register
def _leave() -> None:
    """A rank that leaves early, as by `sys.exit`, is out of step too."""
    teams = [team for team in _TEAMS.values() if team._process == os.getpid()]
    if not MPI.Is_finalized():
        try:
            for team, told in [(team, team._tell(_LEAVING)) for team in teams]:
                team._hear(_LEAVING, told)
        except errors.OrthotopeError as error:
            job.abort(f"{error.cause}\nFix: {error.fix}\n")


def as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
