"""Lets all ranks stop at the same step, when any of them hears Ctrl-C."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from mpi4py import MPI

from ...errors import OrthotopeError
from ..interrupts import interrupts_deferred, interrupts_raise

_HEARD, _OVERDUE = 1, 2
_GRACE = 0.3  # seconds, for a loop to end by itself


class CancelVote:
    """Votes are counted one round late, so that no rank waits for them."""

    def __init__(self, comm: Any, heard: list[float]) -> None:
        self._comm, self._heard = comm, heard
        self._votes, self._round = np.zeros(1, np.int32), MPI.Request()

    def take(self, in_loop: bool) -> None:
        self._round.Wait()
        if self._votes[0] >= (_OVERDUE if in_loop else _HEARD):
            self._heard.clear()
            raise KeyboardInterrupt
        if self._heard:
            self._votes[0] = _OVERDUE if time.monotonic() > self._heard[0] + _GRACE else _HEARD
        self._round = self._comm.Iallreduce(MPI.IN_PLACE, self._votes, MPI.MAX)

    def close(self) -> None:
        self.take(in_loop=False)
        self._round.Wait()
        if self._votes[0]:
            self.take(in_loop=False)


@contextmanager
def voting(comm: Any) -> Iterator[CancelVote]:
    """A handler of the user's own gets its signal when the run has ended."""
    is_usual = interrupts_raise()
    with interrupts_deferred() as heard:
        ballot = CancelVote(comm, heard if is_usual else [])
        try:
            yield ballot
        except OrthotopeError:  # which all ranks raise, and may survive
            ballot.close()
            raise
        ballot.close()
