"""Decides whether Newton's method takes a step, and when it stops.

A small residual can hide a large error: some rows may outweigh the others, or rounding may swamp
them all. So the last correction must be small too.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from ...builder.functions import maximum, minimum, sqrt, where
from ...builder.ir.graph import Store
from ...builder.ir.program import Kernel
from ...builder.values import elementwise
from .system import System
from .workshop import Variable, Workshop

_DECREASE = 1e-4  # of the residual, that a whole step must bring
_ROUGHLY = 1e-3  # by which a linear solve reduces the residual, if more might be wasted
_JITTER = 1e-3  # the most that rounding may move a solution by, as a fraction of it
_SLACK = 100  # times rtol, for a correction: it measures the error before it was made
_ZERO = 1e-150  # below this, the square of a norm would underflow
_SAFETY = 8  # times the usual rounding of a mean


class Stopping:
    def __init__(self, shop: Workshop, system: System) -> None:
        self._shop, self._solver, self._system = shop, shop.solver, system
        self.iterations, self.norm = map(Variable, shop.solver.reports)
        self.eps = float(np.finfo(shop.dtype).eps)
        self.precision = _SLACK * max(shop.solver.rtol, self.eps)  # that a correction must show
        self.enough = max(shop.solver.atol, _ZERO)  # a residual that needs no other test
        self._least_size = float(np.finfo(shop.dtype).tiny) / self.eps  # that has all its digits

        # The norms of the residual and of its rounding: at the values on trial, and at zero.
        self.trial, self.noise = map(shop.scalar, ("trial_norm", "noise"))
        self._at_zero, self._noise_at_zero = map(shop.scalar, ("norm_at_zero", "noise_at_zero"))
        self._first, self.target, self._ceiling = map(shop.scalar, ("first", "target", "ceiling"))
        self.stubborn = shop.scalar("stubborn")  # of the residual, that no change can remove
        # The norms of the correction, and of the unknowns: on trial, and at the start.
        self.change, self._last_change = map(shop.scalar, ("change", "last_change"))
        self.size, self._first_size = map(shop.scalar, ("size", "first_size"))
        self.step = shop.scalar("step")  # the fraction of the correction that is on trial
        self.rounds = shop.scalar("rounds", int)
        self.was_noise = shop.scalar("was_noise", bool)  # whether `norm` is only rounding
        self.is_judged, self.is_refused, self.has_ended, self.is_solved = (
            shop.scalar(name, bool) for name in ("is_judged", "is_refused", "is_over", "is_solved")
        )

    def note_zero(self) -> Kernel:
        noted = self._at_zero.gets(self.trial), self._noise_at_zero.gets(self.noise)
        return self._shop.kernel("note_zero", *noted)

    def aim(self) -> Kernel:
        """Where the residual at zero says nothing of the scale, that at the start serves."""
        solver, first, at_zero = self._solver, self.trial, self._at_zero
        is_telling = (at_zero > 0) & (at_zero < (first if solver.is_step else math.inf))
        is_finite = first < math.inf
        return self._shop.kernel(
            "aim",
            *(x.gets(first) for x in (self._first, self.norm)),
            self.target.gets(maximum(solver.rtol * where(is_telling, at_zero, first), self.enough)),
            self._ceiling.gets(maximum(first / math.sqrt(self.eps), self.noise)),
            self.was_noise.gets(first <= self.noise),
            self.is_refused.gets(~is_finite),
            self.is_solved.gets(first <= self.enough),
            self.has_ended.gets(~is_finite | (first <= self.enough)),
        )

    def next_round(self, stubborn: Any, size: Any) -> list[Store]:
        return [
            self.stubborn.gets(stubborn),
            self._first_size.gets(where(self.rounds == 0, size, self._first_size)),
            self.rounds.gets(self.rounds + 1),
            self.step.gets(1),
            self.is_judged.gets(False),
        ]

    def forcing(self) -> Any:
        """By how much a linear solve should reduce the residual, at most."""
        least = self.eps**0.75
        usual = least if self._shop.jacobian.is_linear else maximum(self.norm / self._first, least)
        return where(self.was_noise, _ROUGHLY, minimum(usual, _ROUGHLY))

    def is_compatible(self) -> Any:
        """Whether the unknowns have an effect on all of the residual."""
        in_mean = _SAFETY * self.noise * sqrt(reduce(maximum, self._system.shares))
        rounding = elementwise("fmax", self._noise_at_zero, 0) + in_mean
        return self.stubborn <= maximum(self.target, rounding)

    def judge(self, has_converged: Any, last_update: Any, tries: int) -> Kernel:
        """Of the values on trial. The linear solve says how it ended, and what it added last."""
        solver, trial, step, change = self._solver, self.trial, self.step, self.change
        is_later, size = self.rounds > 1, maximum(self.size, self._least_size)

        # Values that have run away have much rounding, which must not excuse their residual.
        is_noise = (trial <= minimum(self.noise, self._ceiling)) & (self.noise < math.inf)
        is_better = is_noise | (trial <= (1 - _DECREASE * step) * self.norm)

        error = maximum(last_update * self.norm, change * minimum(trial / self.norm, 1))
        is_sure = error <= self.precision * maximum(size, self._first_size)
        is_met = (trial <= self.enough) | ((trial <= self.target) & is_sure)
        if solver.is_derived:  # whose residual may be mostly stubborn
            is_better |= has_converged & (trial < math.inf)
            is_met |= is_better & has_converged & is_later

        # Short of that, it goes on until rounding keeps the corrections from shrinking.
        is_stalled = is_noise & self.was_noise & is_later & (change >= self._last_change / 2)
        is_small = change <= where(is_stalled, _JITTER, math.sqrt(self.eps) / 4) * size
        is_settled = is_noise & has_converged & is_small
        is_near = trial <= self.target if solver.is_strict else self.is_compatible()

        is_taken, is_solved = is_better | is_met, is_met | (is_settled & is_near)
        is_stuck = ~is_better | (is_settled & is_later) | (is_stalled & has_converged)
        return self._shop.kernel(
            "judge",
            self.norm.gets(where(is_taken, trial, self.norm)),
            self.was_noise.gets(where(is_better, is_noise, self.was_noise)),
            self._last_change.gets(where(is_better, change, self._last_change)),
            step.gets(step / 2),
            self.is_judged.gets(is_taken | (step <= 2.0 ** (1 - tries))),
            self.is_refused.gets(~is_taken),
            self.is_solved.gets(is_solved),
            self.has_ended.gets(is_solved | is_stuck | (self.iterations >= solver.steps)),
        )
