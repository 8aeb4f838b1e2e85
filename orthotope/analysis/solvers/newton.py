"""Newton's method, with a line search. For a linear problem it is iterative refinement.

The unknowns change only to values that leave a smaller residual, so a failure loses nothing.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from ...builder.functions import cast, maximum, minimum, sqrt, where
from ...builder.ir.graph import Store
from ...builder.ir.program import Kernel, Routine
from ...builder.values import elementwise
from ..derivatives.entries import plus
from .krylov import Krylov
from .rounding import magnitudes
from .system import System
from .verdict import Outcome, verdict
from .workshop import Variable, Workshop, each_gets

_ROUNDS, _HALVINGS = 200, 30
_DECREASE = 1e-4  # of the residual, that a whole step must bring
_ROUGHLY = 1e-3  # by which a linear solve reduces the residual, if more might be wasted
_ZERO = 1e-150  # below this, the square of a norm would underflow


class Newton:
    def __init__(self, shop: Workshop, system: System, is_constant: bool) -> None:
        self._shop, self._system, self._jacobian, self._solver = (
            shop,
            system,
            shop.jacobian,
            shop.solver,
        )
        self._iterations, self._norm = map(Variable, shop.solver.reports)
        self._krylov, self._update = (
            Krylov(shop, system, self._iterations),
            system.update(is_constant),
        )
        self._unknowns = self._jacobian.of_arrays({x: x for x in self._jacobian.unknowns})
        self._eps = float(np.finfo(shop.dtype).eps)
        # The norms of the residual and of its rounding: at the values on trial, and at zero.
        self._trial, self._noise = shop.scalar("trial_norm"), shop.scalar("noise")
        self._at_zero, self._noise_at_zero = (
            shop.scalar("norm_at_zero"),
            shop.scalar("noise_at_zero"),
        )
        self._first, self._target = shop.scalar("first_norm"), shop.scalar("target")
        # The part of the residual that no change can remove.
        self._stubborn = shop.scalar("stubborn")
        self._step, self._means = shop.scalar("step"), shop.scalars("mean")
        self._change, self._last_change, self._size = map(
            shop.scalar, ("change", "last_change", "size")
        )
        self._rounds = shop.scalar("rounds", int)
        self._is_noise, self._is_judged, self._is_refused, self._has_ended, self._is_solved = (
            shop.scalar(name, bool)
            for name in ("is_noise", "is_judged", "is_refused", "is_finished", "is_solved")
        )

    def calls(self) -> list[Routine]:
        shop, is_linear = self._shop, self._jacobian.is_linear
        move, evaluate, accept = self._move(), self._evaluate(), self._accept()
        centre = shop.unless("centre_if_free", self._system.is_regular, self._centre())
        tries = 1 if is_linear else _HALVINGS
        search = shop.until(
            "search", self._is_judged, move, evaluate, self._judge(tries), steps=tries
        )
        step = (
            *[self._update] * (not is_linear),
            self._start(),
            self._krylov.loop(),
            centre,
            search,
            accept,
        )
        noted = self._at_zero.gets(self._trial), self._noise_at_zero.gets(self._noise)
        outcome = Outcome(
            self._is_solved, self._is_compatible(), self._iterations, self._norm, self._target
        )
        return [
            self._system.multigrid.levels.top,
            self._clear(),
            evaluate,
            shop.kernel("note_zero", *noted),
            *[self._update, centre] * is_linear,
            move,
            evaluate,
            self._aim(),
            accept,
            shop.until(
                "newton", self._has_ended, *step, steps=_ROUNDS, usual=1 if is_linear else 3
            ),
            verdict(shop, outcome),
        ]

    def _clear(self) -> Kernel:
        zeros = (
            *self._system.work,
            *self._krylov.correction,
            *self._means,
            self._norm,
            self._stubborn,
        )
        counts = self._iterations.gets(0), self._rounds.gets(0), self._step.gets(1)
        return self._shop.kernel("clear", *(x.gets(0) for x in zeros), *counts)

    # Trials

    def _changes(self) -> list[Any]:
        """The correction is in units of the residual's norm."""
        return [cast(x, float) * self._norm for x in self._krylov.correction]

    def _centre(self) -> Kernel:
        sums = self._system.live_sums([*map(plus, self._unknowns, self._changes())])
        means = (x * share for x, share in zip(sums, self._system.shares, strict=True))
        return self._shop.kernel("centre", *each_gets(self._means, means))

    def _move(self) -> Kernel:
        """Cells that take no part keep their very bits."""
        shop, dot = self._shop, self._jacobian.dot
        changes = self._system.without(self._means, self._changes())
        pairs = [*zip(self._unknowns, changes, strict=True)]
        values = [where(y != 0, shop.rounded(x + self._step * y), x) for x, y in pairs]
        moved = [where(y != 0, x, 0) for x, y in zip(values, changes, strict=True)]
        sizes = (
            self._change.gets(sqrt(dot(changes, changes))),
            self._size.gets(sqrt(dot(moved, moved))),
        )
        return shop.kernel("move", *each_gets(self._system.work, values), *sizes)

    def _evaluate(self) -> Kernel:
        residuals, dot = self._jacobian.residuals(self._system.work), self._jacobian.dot
        sizes = [cast(x, float) * self._eps for x in magnitudes(residuals)]
        return self._shop.kernel(
            "evaluate",
            *each_gets(self._system.residual, residuals),
            self._trial.gets(sqrt(dot(residuals, residuals))),
            self._noise.gets(sqrt(dot(sizes, sizes))),
        )

    def _accept(self) -> Routine:
        arrays = self._jacobian.by_array(self._system.work).items()
        stores = (Store(static, (node,), None, self._solver.at) for static, node in arrays)
        return self._shop.unless(
            "accept_if_better", self._is_refused, self._shop.kernel("accept", *stores)
        )

    # Decisions

    def _aim(self) -> Kernel:
        """Where the residual at zero says nothing of the scale, that at the start serves."""
        solver, first, at_zero = self._solver, self._trial, self._at_zero
        is_telling = (at_zero > 0) & (at_zero < (first if solver.is_step else math.inf))
        target = maximum(solver.rtol * where(is_telling, at_zero, first), max(solver.atol, _ZERO))
        is_finite = first < math.inf
        return self._shop.kernel(
            "aim",
            *(x.gets(first) for x in (self._first, self._norm)),
            self._target.gets(target),
            self._is_noise.gets(first <= self._noise),
            self._is_refused.gets(~is_finite),
            self._is_solved.gets(is_finite & (first <= target)),
            self._has_ended.gets(~is_finite | (first <= target)),
        )

    def _start(self) -> Kernel:
        """Leaves the linear solve only what it can remove."""
        shop, system, norm, dot = self._shop, self._system, self._norm, self._jacobian.dot
        scaled = [shop.rounded(cast(x, float) * (-1 / norm)) for x in system.residual]
        sums = system.live_sums(scaled)
        means = [x * share for x, share in zip(sums, system.shares, strict=True)]
        idle = [where(active, 0, x) for active, x in zip(system.active, scaled, strict=True)]
        stubborn = reduce(plus, (x * y for x, y in zip(sums, means, strict=True)), dot(idle, idle))
        pairs = zip(system.taking_part, system.without(means, scaled), strict=True)
        left = [where(test, x, 0) for test, x in pairs]
        square, room = dot(left, left), (self._target / norm) ** 2
        goal = 0.9 * where(stubborn < room, room - stubborn, room)
        return shop.kernel(
            "start",
            *self._krylov.start(left, square, maximum(goal, self._forcing() ** 2 * square)),
            *each_gets(self._krylov.correction, system.solved_alone(scaled)),
            *(x.gets(0) for x in self._means),
            self._stubborn.gets(sqrt(stubborn) * norm),
            self._rounds.gets(self._rounds + 1),
            self._step.gets(1),
            self._is_judged.gets(False),
        )

    def _forcing(self) -> Any:
        """By how much a linear solve should reduce the residual, at most."""
        least = self._eps**0.75
        usual = least if self._jacobian.is_linear else maximum(self._norm / self._first, least)
        return where(self._is_noise, _ROUGHLY, minimum(usual, _ROUGHLY))

    def _is_compatible(self) -> Any:
        in_mean = 8 * self._noise * sqrt(reduce(maximum, self._system.shares))
        return self._stubborn <= maximum(
            self._target, elementwise("fmax", self._noise_at_zero, 0) + in_mean
        )

    def _judge(self, tries: int) -> Kernel:
        """A residual that is only rounding can hide an error. Then corrections must be small."""
        trial, step, change = self._trial, self._step, self._change
        is_noise = (trial <= self._noise) & (self._noise < math.inf)
        is_better = is_noise | (trial <= (1 - _DECREASE * step) * self._norm)
        is_small = change <= math.sqrt(self._eps) / 4 * self._size
        is_small |= self._is_noise & (self._rounds > 1) & (change >= self._last_change / 2)
        is_settled = is_noise & self._krylov.has_met & is_small
        is_met, is_compatible = trial <= self._target, self._is_compatible()
        if self._solver.is_derived:  # whose residual may be mostly stubborn
            is_better |= self._krylov.has_met & (trial < math.inf)
            is_met |= is_better & self._krylov.has_met & (self._rounds > 1)
        has_ended = is_met | (is_settled & (is_compatible | (self._rounds > 1)))
        has_ended |= self._iterations >= self._solver.steps
        is_last = step <= 2.0 ** (1 - tries)
        return self._shop.kernel(
            "judge",
            self._norm.gets(where(is_better | is_met, trial, self._norm)),
            self._is_noise.gets(where(is_better, is_noise, self._is_noise)),
            self._last_change.gets(where(is_better, change, self._last_change)),
            step.gets(step / 2),
            self._is_judged.gets(is_better | is_met | is_last),
            self._is_refused.gets(~(is_better | is_met)),
            self._is_solved.gets(
                is_met | (is_settled & is_compatible & (not self._solver.is_strict))
            ),
            self._has_ended.gets(has_ended | ~is_better),
        )
