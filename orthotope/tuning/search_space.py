"""The choices that a search may change, and how it changes them."""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import fields, replace

from ..analysis.hints import shifted_values
from ..analysis.layouts import Layout
from ..analysis.schedule import Schedule
from ..analysis.semantics.grid import Grid
from ..builder.ir.graph import Solve
from ..builder.ir.program import Routine, kernel_calls
from ..builder.ir.statics import Static

Change = Callable[[Schedule, Schedule], Schedule]  # of a schedule, and of what the model made of it

_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_MOST_GPU_STEPS = 6


class SearchSpace:
    def __init__(
        self,
        routine: Routine,
        grid: Grid,
        free: Collection[Static],
        backend: str,
        steps: int,
        chance: random.Random,
    ) -> None:
        """`free` are the arrays whose layouts may change, and `steps` is the length of a run."""
        self._chance, self._shape, self._free = chance, grid.extents, free
        kernels, on_gpu = dict.fromkeys(kernel_calls(routine)), backend == "cuda"
        self._steps = [n for n in _STEPS if n <= min(steps, _MOST_GPU_STEPS if on_gpu else steps)]
        self._lines: dict[object, list[str]] = defaultdict(list)
        for kernel in kernels:
            for label, node in shifted_values(kernel).items():
                self._lines[node.origin.at].append(label)
        nodes = (node for kernel in kernels for node in kernel.graph.nodes)
        has_values = bool(self._lines)
        self._changes: dict[Change, float] = {
            self._forgotten: 3,
            self._tile: 3 if on_gpu else 8,
            self._steps_per_pass: 3 * (len(self._steps) > 1),
            self._block: 6 * on_gpu,
            self._cells: 5 * on_gpu,
            self._keep: 2 * has_values,
            self._values: 4 * has_values,
            self._split: 1.5 * has_values,
            self._layout: 0.5 * bool(free),
            self._order: 0.5 * (len(self._shape) > 1),
            self._in_place: 0.5,
            self._vectors: 1 * (not on_gpu),
            self._solver: 2 * (on_gpu and any(isinstance(node.op, Solve) for node in nodes)),
        }

    def mutated(self, schedule: Schedule, chosen: Schedule) -> Schedule:
        """One change, and sometimes more, since some gain only together."""
        while True:
            (change,) = self._chance.choices([*self._changes], [*self._changes.values()])
            schedule = change(schedule, chosen)
            if self._chance.random() < 0.65:
                return schedule

    def crossed(self, one: Schedule, other: Schedule) -> Schedule:
        """Each choice from either."""
        pick = self._chance.choice
        space = {each.name: getattr(pick([one, other]), each.name) for each in fields(Schedule)}
        space["inlined"] = [label for label in space["inlined"] if label not in space["buffered"]]
        return Schedule(**space)

    def _forgotten(self, schedule: Schedule, _: Schedule) -> Schedule:
        """Gives a choice back to the cost model, since it may no longer suit the others."""
        made = [n for n in schedule.choices() if n not in ("in_place", "parallel", "skew")]
        names = [self._chance.choice(made)] if made else []
        return replace(schedule, **{name: getattr(Schedule(), name) for name in names})

    def _scaled(
        self, sizes: tuple[int, ...], most: tuple[int, ...], total: float
    ) -> tuple[int, ...]:
        """Twice or half along one axis. Where that exceeds `total`, another axis gives way."""
        axis, new = self._chance.randrange(len(sizes)), list(sizes)
        grows = new[axis] == 1 or (new[axis] < most[axis] and self._chance.random() < 0.5)
        new[axis] = min(2 * new[axis], most[axis]) if grows else new[axis] // 2
        others = [a for a, n in enumerate(new) if n > 1 and a != axis]
        if grows and others and (math.prod(new) > total or self._chance.random() < 0.3):
            new[self._chance.choice(others)] //= 2
        return tuple(new) if math.prod(new) <= total else sizes

    def _tile(self, schedule: Schedule, chosen: Schedule) -> Schedule:
        tile = tuple(map(min, schedule.tile or chosen.tile or self._shape, self._shape))
        if chosen.block:  # only the length of a march counts, and 1 asks for none
            march = self._chance.choice([1, 8, 16, 32, 64, 128, 256])
            return replace(schedule, tile=(march,) * len(tile))
        for _ in range(self._chance.choice([1, 1, 2, 3])):
            tile = self._scaled(tile, self._shape, math.inf)
        return replace(schedule, tile=tile)

    def _steps_per_pass(self, schedule: Schedule, chosen: Schedule) -> Schedule:
        now = schedule.steps_per_pass or chosen.steps_per_pass or 1
        others = [n for n in self._steps if n != now]
        (steps,) = self._chance.choices(others, [min(n / now, now / n) for n in others])
        tile = schedule.tile if self._chance.random() < 0.5 else None
        return replace(schedule, steps_per_pass=steps, tile=tile)

    def _block(self, schedule: Schedule, chosen: Schedule) -> Schedule:
        block = schedule.block or chosen.block or (1,) * len(self._shape)
        block = self._scaled(block, (1024,) * len(block), 512)
        return replace(self._as_chosen(schedule, chosen), block=block)

    def _cells(self, schedule: Schedule, chosen: Schedule) -> Schedule:
        cells = schedule.cells or chosen.cells or (1,) * len(self._shape)
        cells = self._scaled(cells, (16,) * len(cells), 16)
        return replace(self._as_chosen(schedule, chosen), cells=cells)

    def _as_chosen(self, schedule: Schedule, chosen: Schedule) -> Schedule:
        """Mostly pins the rest of a GPU's blocking, which the model would choose anew."""
        names = ("tile", "steps_per_pass", "block", "cells") * (self._chance.random() < 0.75)
        return replace(schedule, **{n: getattr(schedule, n) or getattr(chosen, n) for n in names})

    def _keep(self, schedule: Schedule, _: Schedule) -> Schedule:
        others = [each for each in ("auto", "all", "none") if each != schedule.keep]
        return replace(schedule, keep=self._chance.choice(others))

    def _values(self, schedule: Schedule, _: Schedule) -> Schedule:
        """One value, or all from one line of the program: components are best treated alike."""
        labels = self._chance.choice([*self._lines.values()])
        labels = labels if self._chance.random() < 0.7 else [self._chance.choice(labels)]
        kept = labels[0] in schedule.buffered or (schedule.keep == "all")
        keeps = self._chance.random() < (0.1 if kept else 0.9 if schedule.keep == "none" else 0.5)
        buffered, inlined = (
            set(each).difference(labels) for each in (schedule.buffered, schedule.inlined)
        )
        (buffered if keeps else inlined).update(labels)
        return replace(schedule, buffered=tuple(buffered), inlined=tuple(inlined))

    def _split(self, schedule: Schedule, _: Schedule) -> Schedule:
        return replace(schedule, split=self._chance.choice([None, 0, 1, 2, 3, 4, 6, 99]))

    def _layout(self, schedule: Schedule, _: Schedule) -> Schedule:
        components: list[str | int] = ["soa", "soa", "aos", 8, 32]
        order = schedule.order or "C"
        layout = Layout(order, self._chance.choice(components), self._chance.choice([1, 1, 2]))
        return replace(schedule, layout=tuple((static.name, layout) for static in self._free))

    def _order(self, schedule: Schedule, _: Schedule) -> Schedule:
        order = tuple(self._chance.sample(range(len(self._shape)), len(self._shape)))
        return replace(schedule, order=order, layout=(), tile=None, block=None, cells=None)

    def _in_place(self, schedule: Schedule, _: Schedule) -> Schedule:
        if isinstance(schedule.in_place, tuple):  # the user's demand
            return schedule
        return replace(schedule, in_place=not schedule.in_place)

    def _vectors(self, schedule: Schedule, _: Schedule) -> Schedule:
        return replace(schedule, explicit_vectors=not schedule.explicit_vectors)

    def _solver(self, schedule: Schedule, _: Schedule) -> Schedule:
        return replace(schedule, solver=self._chance.choice(["thomas", "reduction"]))
