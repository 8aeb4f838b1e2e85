"""Lets threads take turns with a simulation, so that each sees it between two steps."""

from __future__ import annotations

import os
import threading
import weakref

from .interrupts import interrupts_deferred

_ALL: weakref.WeakSet[FairLock] = weakref.WeakSet()
_REGISTER = threading.RLock()
_HELD_FOR_FORK: list[FairLock] = []


class FairLock:
    """Reentrant. A thread that waits holds the gate, so the owner can tell, and give way."""

    def __init__(self) -> None:
        self._lock, self._gate = threading.RLock(), threading.Lock()
        with _REGISTER:
            _ALL.add(self)

    def __enter__(self) -> None:
        if not self._lock.acquire(blocking=False):
            with self._gate:
                self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @property
    def is_wanted(self) -> bool:
        return self._gate.locked()

    def give_way(self) -> None:
        with interrupts_deferred():  # or the caller would release a lock that it lacks
            self._lock.release()
            with self._gate:
                self._lock.acquire()


def _before_fork() -> None:
    """A child has none of the other threads, so it must not start in the midst of their work."""
    with _REGISTER:
        locks = list(_ALL)
    for lock in locks:
        lock.__enter__()
    _REGISTER.acquire()
    _HELD_FOR_FORK.extend(locks)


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
