"""Lets threads take turns with a simulation, so that each sees it between two steps."""

from __future__ import annotations

import os
import threading
import weakref

from ..errors import WrongValueError
from .interrupts import interrupts_deferred

_ALL: weakref.WeakSet[FairLock] = weakref.WeakSet()
_REGISTER = threading.RLock()
_HELD_FOR_FORK: list[FairLock] = []


class FairLock:
    """Reentrant. A thread that waits holds the gate, so the owner can tell, and give way."""

    def __init__(self) -> None:
        self._lock, self._gate = threading.RLock(), threading.Lock()
        self.is_midway = False  # the owner is in a step, so even its signal handlers must keep out
        with _REGISTER:
            _ALL.add(self)

    def acquire(self) -> None:
        if not self._lock.acquire(blocking=False):
            with self._gate:
                self._lock.acquire()

    def __enter__(self) -> None:
        if not self._lock.acquire(False):
            self.acquire()
        elif self.is_midway:
            self._lock.release()
            raise WrongValueError(
                "a signal handler cannot use this simulation, which is in the midst of a step.",
                "set a flag in the handler, and look at it between calls of run.",
            )

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @property
    def is_wanted(self) -> bool:
        return self._gate.locked()

    def give_way(self) -> None:
        with interrupts_deferred():  # or the caller would release a lock that it lacks
            was_midway, self.is_midway = self.is_midway, False
            self._lock.release()
            with self._gate:
                self._lock.acquire()
            self.is_midway = was_midway


def _before_fork() -> None:
    """A child has none of the other threads, so it must not start in the midst of their work."""
    _REGISTER.acquire()
    while locks := [lock for lock in _ALL if lock not in _HELD_FOR_FORK]:
        _REGISTER.release()  # the thread that is waited for may be making another
        for lock in locks:
            lock.acquire()
            _HELD_FOR_FORK.append(lock)
        _REGISTER.acquire()


def _after_fork(in_child: bool) -> None:
    while _HELD_FOR_FORK:
        lock = _HELD_FOR_FORK.pop()
        if in_child:
            lock._gate = threading.Lock()
        lock.__exit__()
    _REGISTER.release()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _after_fork(in_child=False),
    after_in_child=lambda: _after_fork(in_child=True),
)
