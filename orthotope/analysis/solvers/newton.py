"""Newton's method, with a line search. For a linear problem it is iterative refinement."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from ...builder.functions import cast, maximum, sqrt, where
from ...builder.ir.graph import Store
from ...builder.ir.program import Kernel, Routine
from ..derivatives.entries import plus
from .krylov import Goals, Krylov
from .rounding import magnitudes
from .stopping import Stopping
from .system import System
from .verdict import verdict
from .workshop import Workshop, each_gets

_ROUNDS, _HALVINGS = 200, 30


class Newton:
    def __init__(self, shop: Workshop, system: System, is_constant: bool) -> None:
        self._shop, self._system, self._jacobian = shop, system, shop.jacobian
        self._stopping = Stopping(shop, system)
        self._krylov = Krylov(shop, system, self._stopping.iterations, self._stopping.precision)
        self._update = system.update(is_constant)
        self._unknowns = self._jacobian.of_arrays({x: x for x in self._jacobian.unknowns})
        self._means = shop.scalars("mean")

    def calls(self) -> list[Routine]:
        shop, stopping, krylov = self._shop, self._stopping, self._krylov
        move, evaluate, accept = self._move(), self._evaluate(), self._accept()
        centre = shop.unless("centre_if_free", self._system.is_regular, self._centre())
        if self._jacobian.is_linear:
            once, each_round, tries, usual = [self._update, centre], [], 1, 1
        else:
            once, each_round, tries, usual = [], [self._update], _HALVINGS, 3
        judge = stopping.judge(krylov.has_met, krylov.last_update, tries)
        search = shop.until("search", stopping.is_judged, move, evaluate, judge, steps=tries)
        step = *each_round, self._start(), krylov.loop(), centre, search, accept
        return [
            self._system.multigrid.levels.top,
            self._clear(),
            evaluate,
            stopping.note_zero(),
            *once,
            move,
            evaluate,
            stopping.aim(),
            accept,
            shop.until("newton", stopping.has_ended, *step, steps=_ROUNDS, usual=usual),
            verdict(shop, self._system, stopping),
        ]

    def _clear(self) -> Kernel:
        stopping = self._stopping
        arrays = *self._system.work, *self._krylov.correction
        scalars = stopping.norm, stopping.stubborn, stopping.iterations, stopping.rounds
        zeros = (x.gets(0) for x in (*arrays, *self._means, *scalars))
        return self._shop.kernel("clear", *zeros, stopping.step.gets(1))

    def _norm(self, values: Sequence[Any]) -> Any:
        return sqrt(self._jacobian.dot(values, values))

    def _start(self) -> Kernel:
        """Leaves the linear solve only what it can remove, in units of the residual's norm."""
        shop, system, stopping, dot = self._shop, self._system, self._stopping, self._jacobian.dot

        def taking_part(values: Sequence[Any]) -> list[Any]:
            return [where(test, x, 0) for test, x in zip(system.taking_part, values, strict=True)]

        norm = stopping.norm
        scaled = [shop.rounded(cast(x, float) * (-1 / norm)) for x in system.residual]
        sums = system.live_sums(scaled)
        means = [x * share for x, share in zip(sums, system.shares, strict=True)]
        idle = [where(active, 0, x) for active, x in zip(system.active, scaled, strict=True)]
        stubborn = reduce(plus, (x * y for x, y in zip(sums, means, strict=True)), dot(idle, idle))
        left, size = (
            taking_part(system.without(means, scaled)),
            self._norm(taking_part(self._unknowns)),
        )

        def square_within(limit: Any) -> Any:
            room = (limit / norm) ** 2
            return 0.9 * where(stubborn < room, room - stubborn, room)

        floor = maximum(square_within(stopping.enough), stopping.forcing() ** 2 * dot(left, left))
        goals = Goals(square_within(stopping.target), size / norm, floor)
        return shop.kernel(
            "start",
            *self._krylov.start(left, system.solved_alone(scaled), goals),
            *(x.gets(0) for x in self._means),
            *stopping.next_round(sqrt(stubborn) * norm, size),
        )

    def _changes(self) -> list[Any]:
        return [cast(x, float) * self._stopping.norm for x in self._krylov.correction]

    def _centre(self) -> Kernel:
        sums = self._system.live_sums([*map(plus, self._unknowns, self._changes())])
        means = (x * share for x, share in zip(sums, self._system.shares, strict=True))
        return self._shop.kernel("centre", *each_gets(self._means, means))

    def _move(self) -> Kernel:
        """Cells that take no part keep their very bits."""
        shop, stopping = self._shop, self._stopping
        changes = self._system.without(self._means, self._changes())
        pairs = [*zip(self._unknowns, changes, strict=True)]
        values = [where(y != 0, shop.rounded(x + stopping.step * y), x) for x, y in pairs]
        moved = [where(y != 0, x, 0) for x, y in zip(values, changes, strict=True)]
        return shop.kernel(
            "move",
            *each_gets(self._system.work, values),
            stopping.change.gets(self._norm(changes)),
            stopping.size.gets(self._norm(moved)),
        )

    def _evaluate(self) -> Kernel:
        residuals, stopping = self._jacobian.residuals(self._system.work), self._stopping
        rounding = [cast(x, float) * stopping.eps for x in magnitudes(residuals)]
        return self._shop.kernel(
            "evaluate",
            *each_gets(self._system.residual, residuals),
            stopping.trial.gets(self._norm(residuals)),
            stopping.noise.gets(self._norm(rounding)),
        )

    def _accept(self) -> Routine:
        shop, arrays = self._shop, self._jacobian.by_array(self._system.work).items()
        stores = (Store(static, (node,), None, shop.solver.at) for static, node in arrays)
        return shop.unless(
            "accept_if_better", self._stopping.is_refused, shop.kernel("accept", *stores)
        )
