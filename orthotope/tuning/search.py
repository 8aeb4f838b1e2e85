"""An evolutionary search, and the second timing that keeps noise from winning it."""

from __future__ import annotations

import contextlib
import math
import random
import time
from collections.abc import Callable, Sequence
from statistics import median

from ..analysis.schedule import Schedule
from .measure import Trial
from .search_space import SearchSpace
from .worker import Dropped, OutOfTime, Worker

_PARENTS, _FINALISTS = 5, 3
_ROUNDS, _FINAL_ROUNDS = 3, 7
_CLEARLY = 0.97  # a winner takes less than this share of the default's time
_PATIENCE = 20.0  # seconds, or more where candidates are slow
_EXHAUSTED = 300  # offspring in a row that have all been tried


class Search:
    """`trials` and `dropped` are whole at any moment, so that an interrupted search loses none."""

    def __init__(
        self,
        worker: Worker,
        space: SearchSpace,
        chance: random.Random,
        deadline: float,
        report: Callable[[Search, str], None],
    ) -> None:
        self._worker, self._space, self._chance = worker, space, chance
        self._deadline, self._report = deadline, report
        self._reserve = 0.2 * (deadline - time.monotonic())
        self._slowest = 0.0
        self._tried: set[Schedule] = set()
        self.trials: dict[Schedule, Trial] = {}
        self.dropped: dict[Schedule, str] = {}

    def ranked(self) -> list[Schedule]:
        return sorted(self.trials, key=lambda schedule: self.trials[schedule].ratio)

    def _finalists(self) -> list[Schedule]:
        faster = (s for s in self.ranked() if s != Schedule() and self.trials[s].ratio < _CLEARLY)
        return [*faster][:_FINALISTS]

    @property
    def _last_start(self) -> float:
        """Leaves time for that trial, and to time a finalist again, which takes over two."""
        return self._deadline - max(self._reserve, 3.5 * self._slowest * bool(self._finalists()))

    def evolve(self, seeds: Sequence[Schedule]) -> None:
        for seed in dict.fromkeys(seeds):
            if time.monotonic() < self._last_start:
                self._try(seed, patience=math.inf if not self.trials else self._patience)
        stale = 0
        while self.trials and stale < _EXHAUSTED and time.monotonic() < self._last_start:
            child = self._offspring()
            stale = stale + 1 if child in self._tried else 0
            if not stale:
                self._try(child, self._patience)

    @property
    def _patience(self) -> float:
        return max(_PATIENCE, 4 * self._slowest)

    def _offspring(self) -> Schedule:
        parents = self.ranked()[:_PARENTS]
        one, other = self._chance.choices(parents, [0.6**n for n in range(len(parents))], k=2)
        if one != other and self._chance.random() < 0.25:
            return self._space.crossed(one, other)
        return self._space.mutated(one, self.trials[one].chosen)

    def _try(self, schedule: Schedule, patience: float) -> None:
        self._tried.add(schedule)
        began, seen = time.monotonic(), {trial.identity for trial in self.trials.values()}
        cutoff = 1.1 * min((trial.ratio for trial in self.trials.values()), default=1)
        last = (self._last_start + self._deadline) / 2  # the rest belongs to the verdict
        try:
            trial = self._worker.trial(schedule, seen, _ROUNDS, cutoff, patience, last)
        except Dropped as reason:
            if not isinstance(reason, OutOfTime) or time.monotonic() < last:
                self.dropped[schedule] = str(reason)
                self._report(self, f"dropped {schedule}: {reason}")
            return
        self._slowest = max(self._slowest, time.monotonic() - began)
        if trial.pairs:
            self.trials[schedule] = trial
        self._report(self, "")

    def verdict(self, incumbent: Schedule) -> tuple[Schedule, Trial] | None:
        """The best finalist that beats the default again, in nearly every round; or the default.

        It is None if there was no time to give `incumbent`, an earlier winner, its turn.
        """
        again = {}
        for schedule in dict.fromkeys([*self._finalists(), *{incumbent} - {Schedule()}]):
            with contextlib.suppress(Dropped):
                again[schedule] = self._worker.trial(
                    schedule, set(), _FINAL_ROUNDS, 1.2, math.inf, self._deadline
                )
        if winners := [pair for pair in again.items() if beats_default(pair[1].pairs)]:
            return min(winners, key=lambda pair: typical(pair[1].pairs))
        if not self.trials or incumbent not in (Schedule(), *again):
            return None
        trial = next(iter(self.trials.values()))
        return Schedule(), trial._replace(pairs=[(usual, usual) for _, usual in trial.pairs])


def typical(pairs: Sequence[tuple[float, float]]) -> float:
    return median(own / usual for own, usual in pairs)


def beats_default(pairs: Sequence[tuple[float, float]]) -> bool:
    wins = sum(own < usual for own, usual in pairs)
    return wins >= _FINAL_ROUNDS - 1 and typical(pairs) < _CLEARLY
