"""Matches what the tuner has found with the machine that is being built."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from statistics import median
from typing import Protocol

from .. import knowledge
from ..analysis.hardware import Target
from ..analysis.layouts import given_layouts
from ..analysis.legality.user_schedule import check_names
from ..analysis.schedule import Schedule, Schedules
from ..analysis.semantics.grid import Grid
from ..builder.ir.program import Program, Routine, kernel_calls
from ..builder.ir.stored import as_stored
from ..errors import OrthotopeError
from . import Tuning

_SEEDS = 4
_KEPT = 20  # of a search's candidates, the fastest first


class Timed(Protocol):
    @property
    def pairs(self) -> list[tuple[float, float]]:
        """The seconds of a step: under a schedule, and beside that under the default."""


@dataclass(frozen=True)
class Case:
    """All that decides which schedule is fastest."""

    program: Program
    grid: Grid
    backend: str
    math: str
    target: Target
    layout: object

    @cached_property
    def history(self) -> list[Tuning]:
        """The latest first."""
        found = reversed(knowledge.remembered(self.program.owner.name))
        return [each for each in found if each.backend == self.backend]

    @property
    def _threads(self) -> int:
        return self.target.host_threads

    def _fingerprint(self, routine: Routine) -> str:
        """It does not change when lines move, or when other kernels do."""
        grid = self.grid
        overrides = {(static.name, part): rules for (static, part), rules in grid.overrides.items()}
        facts: list[object] = [grid.boundary, sorted(map(str, overrides.items()))]
        facts += sorted(
            (x.name, *each) for x, each in given_layouts(self.program, self.layout).items()
        )
        for graph in (kernel.graph for kernel in kernel_calls(routine)):
            numbers = {node: number for number, node in enumerate(graph.nodes)}
            facts += [
                (as_stored(x.op), str(x.type), x.width, [numbers[a] for a in x.args])
                for x in numbers
            ]
            facts += [(x.static, x.region, [numbers[a] for a in x.roots]) for x in graph.stores]
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def _of(self, routine: Routine) -> Iterator[tuple[Tuning, Schedule]]:
        """Without demands, which could be refused. A record that does not fit is passed over."""
        for each in (each for each in self.history if each.kernel == routine.name):
            try:
                schedule = Schedule.checked(
                    Schedule(**json.loads(each.schedule)), self.program.owner
                )
                schedule = replace(
                    schedule, parallel=None, skew=None, in_place=bool(schedule.in_place)
                )
                check_names(self.program, schedule)
                given_layouts(self.program, dict(schedule.layout))
            except (OrthotopeError, TypeError, ValueError):
                continue
            yield each, schedule

    def verdicts(self, routine: Routine) -> dict[bool, tuple[Tuning, Schedule]]:
        """The latest on this very case, by whether it is for runs of many steps."""
        here, found = (self.grid.shape, self.math, self.target.name, self._threads), {}
        for each, schedule in self._of(routine):
            is_here = (each.shape, each.math, each.hardware, each.threads) == here
            is_new = each.confirmed and is_here and (each.steps > 1) not in found
            if is_new and each.fingerprint == self._fingerprint(routine):
                found[each.steps > 1] = each, schedule
        return found

    def tuned(self) -> Schedule:
        """The verdicts that gain most come first, and the rest must agree on loops and layouts."""
        ranked = [(*pair, r) for r in self.program.routines for pair in self.verdicts(r).values()]
        ranked.sort(key=lambda entry: entry[0].seconds / entry[0].default_seconds)
        found, notes = {}, {}
        for each, schedule, routine in ranked:
            first = ranked[0][1]
            if routine not in found and (schedule.order, schedule.layout) == (
                first.order,
                first.layout,
            ):
                gain = f"{each.default_seconds / each.seconds:.2f} times the default's speed"
                notes[routine] = (
                    f"tuned on {each.when[:10]} for {each.steps} step(s), to {gain}: {schedule}"
                )
                found[routine] = schedule
        return Schedules.of(found, notes)

    def similar(self, routine: Routine) -> list[Schedule]:
        """Those that did best for this kernel, on the most alike program, hardware and grid."""
        fingerprint, cells = self._fingerprint(routine), math.prod(self.grid.shape)

        def distance(each: Tuning) -> tuple[bool, bool, bool, int, float]:
            other, elsewhere = each.fingerprint != fingerprint, each.hardware != self.target.name
            sizes = round(abs(math.log2(math.prod(each.shape) / cells)))
            return not each.confirmed, other, elsewhere, sizes, each.seconds / each.default_seconds

        faster = [pair for pair in self._of(routine) if pair[0].seconds < pair[0].default_seconds]
        ranked = sorted(faster, key=lambda pair: distance(pair[0]))
        return list(dict.fromkeys(schedule for _, schedule in ranked))[:_SEEDS]

    def remember(
        self,
        routine: Routine,
        steps: int,
        trials: Mapping[Schedule, Timed],
        verdict: tuple[Schedule, Timed] | None,
    ) -> None:
        fingerprint, now = self._fingerprint(routine), datetime.now(UTC).isoformat()

        def record(schedule: Schedule, timed: Timed, confirmed: bool) -> Tuning:
            usual = median(usual for _, usual in timed.pairs)
            return Tuning(
                machine=self.program.owner.name,
                fingerprint=fingerprint,
                kernel=routine.name,
                shape=self.grid.shape,
                backend=self.backend,
                math=self.math,
                hardware=self.target.name,
                threads=self._threads,
                steps=steps,
                schedule=json.dumps(schedule.choices()),
                seconds=usual * median(own / beside for own, beside in timed.pairs),
                default_seconds=usual,
                confirmed=confirmed,
                when=now,
            )

        records = [record(schedule, timed, False) for schedule, timed in trials.items()]
        records.sort(key=lambda each: each.seconds / each.default_seconds)
        if records := records[:_KEPT] + ([record(*verdict, True)] if verdict else []):
            knowledge.remember(records)
