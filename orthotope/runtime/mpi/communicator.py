"""The ranks that share a grid. They check that they make the same calls, so none waits for ever."""

from __future__ import annotations

import atexit
import json
import os
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

from ... import errors
from ...builder.ir.operations import Array

T = TypeVar("T")
_LEAVING, _NOTE_BYTES = "exit", 200
_PATIENCE = 60  # seconds
_TEAMS: dict[tuple[int, ...], Communicator] = {}


class Communicator:
    """It has communicators of its own, so that no message meets the user's."""

    def __init__(self, comm: Any) -> None:
        self.comm, self._notes, self._process = comm.Dup(), comm.Dup(), os.getpid()
        self.rank, self.size = comm.rank, comm.size

    @classmethod
    def of(cls, comm: Any) -> Communicator:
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
        theirs, requests = self._pass_on(call)
        if not _done_within(_PATIENCE, requests):
            waiting = f"Rank {self.rank} has waited {_PATIENCE} s for the others to {call}."
            print(waiting, "Does every rank make this call?", file=sys.stderr, flush=True)
            MPI.Request.Waitall(requests)
        if theirs != _note(call):
            raise errors.WrongValueError(
                f"the ranks are out of step: rank {self.rank} has come to {call}, and rank "
                f"{(self.rank - 1) % self.size} to {theirs[8:].decode(errors='replace').rstrip()}.",
                "make this call on every rank, with the same arguments; test the rank afterwards.",
            )

    def _pass_on(self, call: str) -> tuple[bytearray, list[Any]]:
        theirs = bytearray(_NOTE_BYTES)
        heard = self._notes.Irecv(theirs, (self.rank - 1) % self.size)
        return theirs, [heard, self._notes.Isend(_note(call), (self.rank + 1) % self.size)]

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


def _done_within(seconds: float, requests: list[Any]) -> bool:
    start = time.monotonic()
    while not (done := MPI.Request.Testall(requests)) and time.monotonic() < start + seconds:
        if time.monotonic() > start + 0.002:  # the others may need this core
            time.sleep(0.0002)
    return bool(done)


def _leave(*_: object) -> None:
    """A rank that leaves early is out of step too. It cannot wait: the others may never come."""
    teams = [
        communicator for communicator in _TEAMS.values() if communicator._process == os.getpid()
    ]
    _TEAMS.clear()
    for heard, told in [communicator._pass_on(_LEAVING)[1] for communicator in teams]:
        if not _done_within(1, [heard, told]) and heard:
            heard.Cancel()
            heard.Wait()


atexit.register(_leave)
MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=_leave), None)  # for MPI.Finalize()


def as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
