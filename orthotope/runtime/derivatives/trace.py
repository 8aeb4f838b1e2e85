"""The calls that make up a run, in order, so that any stretch of them can be made again."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator

from ...analysis.ir.host import Repeat, repeats
from ...builder.ir.program import Routine
from ...builder.ir.statics import Static


class Trace:
    def __init__(self) -> None:
        self._units: list[Routine] = []
        self._starts = [0]

    def __len__(self) -> int:
        return self._starts[-1]

    def follow(
        self,
        command: Repeat,
        units: Collection[Routine],
        run: Callable[[Repeat], int],
        holds: Callable[[Static], object],
    ) -> None:
        """`run` tells how many calls a unit makes, and `holds` whether a flag is then true."""
        routine, steps, until, failure, _ = command
        if routine in units:
            self._add(routine, run(command))
        for _ in range(0 if routine in units else steps):
            for part in repeats(routine):
                self.follow(part, units, run, holds)
            if until and holds(until):
                break
        if failure and until and not holds(until):
            raise failure.error()

    def _add(self, unit: Routine, calls: int) -> None:
        if self._units[-1:] != [unit]:
            self._units.append(unit)
            self._starts.append(len(self))
        self._starts[-1] += calls

    def stretches(self, start: int, stop: int) -> Iterator[tuple[Routine, int]]:
        """Each unit from one call to another, and how often it is called in a row."""
        for k in range(bisect_right(self._starts, start) - 1, len(self._units)):
            if (first := max(self._starts[k], start)) >= stop:
                return
            if calls := min(self._starts[k + 1], stop) - first:
                yield self._units[k], calls
