"""Makes the steps of a run in short batches, between which it can stop."""

from __future__ import annotations

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..builder.ir.program import Routine
from ..builder.ir.statics import Static
from ..runtime.debug.checked import CheckedEngine
from ..simulation import Simulation

_BATCH_SECONDS = 0.2


@contextmanager
def noting_signals() -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM only join the list. An exception would lose the count of steps."""
    heard: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, _: heard.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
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
        self._unit, self._units = sim._engine.batch(routine), 1
        if isinstance(sim._engine, CheckedEngine):  # whose messages name the step
            sim._engine._calls[routine] = step

    @property
    def finished(self) -> bool:
        if self.step == self.total:
            return True
        return self.step > 0 and self._until is not None and bool(self._sim[self._until])

    def read(self, static: Static) -> Any:
        """The interior, where it lies."""
        return self._sim._live(static)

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
        seconds = time.perf_counter() - began
        self.seconds += seconds
        if seconds > _BATCH_SECONDS:
            self._units = max(self._units // 2, 1)
        elif seconds < _BATCH_SECONDS / 2 and steps == self._units * self._unit:
            self._units *= 2
