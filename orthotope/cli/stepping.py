"""Makes the steps of a run in short batches, between which it can stop."""

from __future__ import annotations

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..builder.ir.program import Routine
from ..builder.ir.statics import Static
from ..simulation import Simulation

_BATCH_SECONDS = 0.2


@contextmanager
def noting_signals() -> Iterator[list[int]]:
    """They only join the list: an exception would lose the count of steps.

    Open MPI follows SIGTERM with a kill within seconds, but only passes SIGUSR1 on.
    """
    heard: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, _: heard.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    }
    try:
        yield heard
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Stepper:
    def __init__(
        self, sim: Simulation, routine: Routine, step: int, total: int | None, until: Static | None
    ) -> None:
        self._sim, self._routine, self._until = sim, routine, until
        self.step, self.total, self.seconds = step, total, 0.0
        own = sim._routine(routine)
        self._unit, self._units = sim._batch(own), 1
        if sim._rehearsal:  # whose messages name the step
            sim._rehearsal.calls[own] = step

    @property
    def finished(self) -> bool:
        if self.step == self.total:
            return True
        return self.step > 0 and self._until is not None and bool(self._sim[self._until])

    def advance(self, periods: list[int]) -> None:
        """One batch, which stops at the total and at each multiple of a period."""
        room = [period - self.step % period for period in periods]
        room += [] if self.total is None else [self.total - self.step]
        steps = min([self._units * self._unit, *room])
        # Whole units, and the rest apart: the clock must not choose which steps share a pass.
        steps = steps - steps % self._unit or steps
        began = time.perf_counter()
        self.step += self._sim.run(self._routine, steps, until=self._until)
        self._sim._engine.wait()
        seconds = max(self._sim._state.team.each(time.perf_counter() - began))
        self.seconds += seconds
        if seconds > _BATCH_SECONDS:
            self._units = max(self._units // 2, 1)
        elif seconds < _BATCH_SECONDS / 2 and steps == self._units * self._unit:
            self._units *= 2
