"""The ranks that share a grid. They check that they make the same calls, so none waits for ever."""

from __future__ import annotations

import atexit
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

from ...builder.ir.operations import Array
from ...errors import OrthotopeError, WrongValueError
from ..team import T, Team

_LEAVING, _NOTE_BYTES = "exit", 200
_PATIENCE = 60  # seconds
_MESSAGE_BYTES = 2**30  # before version 4, MPI counts in 32 bits
_TEAMS: dict[tuple[int, ...], Communicator] = {}


class Communicator(Team):
    """It has communicators of its own, so that no message meets the user's."""

    is_alone = False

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
            raise WrongValueError(
                f"the ranks are out of step: rank {self.rank} has come to {call}, and rank "
                f"{(self.rank - 1) % self.size} to {theirs[8:].decode(errors='replace').rstrip()}.",
                "make this call on every rank, with the same arguments; test the rank afterwards.",
            )

    def _pass_on(self, call: str) -> tuple[bytearray, list[Any]]:
        theirs = bytearray(_NOTE_BYTES)
        heard = self._notes.Irecv(theirs, (self.rank - 1) % self.size)
        return theirs, [heard, self._notes.Isend(_note(call), (self.rank + 1) % self.size)]

    def meet(self, seconds: float) -> bool:
        """Whether all come to this call in time. If not, the job must end."""
        return _done_within(seconds, [self._notes.Ibarrier()])

    def each(self, value: T) -> list[T]:
        return list(self.comm.allgather(value))

    def shared(self, value: T | None) -> T:
        found: T = self.comm.bcast(value)
        return found

    def broadcast(self, array: Any, owner: int = 0) -> Any:
        form = self.comm.bcast((array.shape, array.dtype) if self.rank == owner else None, owner)
        array = np.asarray(array, order="C") if self.rank == owner else np.empty(*form)
        for message in messages_of(array):
            self.comm.Bcast(message, owner)
        return array

    def send(self, array: Array, rank: int) -> None:
        for message in messages_of(np.asarray(array, order="C")):
            self.comm.Send(message, rank)

    def receive(self, array: Array, rank: int) -> Array:
        for message in messages_of(array):
            self.comm.Recv(message, rank)
        return array

    def together(self, action: Callable[[], T]) -> T:
        refusal: Any = None
        try:
            result = action()
        except OrthotopeError as error:
            refusal = type(error), error.cause, error.fix, error.at
        first = np.array([self.rank if refusal else self.size])
        self.comm.Allreduce(MPI.IN_PLACE, first, MPI.MIN)
        if first[0] < self.size:
            kind, *parts = self.comm.bcast(refusal, int(first[0]))
            raise kind(*parts)
        return result

    def total(self, number: int) -> int:
        self.comm.Allreduce(MPI.IN_PLACE, total := np.array([number], np.int64))
        return int(total[0])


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


def messages_of(array: Any) -> Iterator[Any]:
    """The bytes of a contiguous array, in views that are short enough for any MPI."""
    data = array.reshape(-1).view(np.uint8)
    return (data[k : k + _MESSAGE_BYTES] for k in range(0, data.size, _MESSAGE_BYTES))
