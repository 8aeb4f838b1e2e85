"""Conjugate gradients and BiCGStab. Each finds a correction, from a residual of norm about 1."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from ...builder.functions import where
from ...builder.ir.graph import Store
from ...builder.ir.program import Routine
from ...builder.values import Value
from ..derivatives.entries import plus
from .system import System
from .workshop import Variable, Workshop, each_gets

_DIVERGED = 1e24  # a square of the residual
_LOST = 1e-10  # the cosine below which BiCGStab's shadow says nothing of the residual
_USUAL = 10  # iterations


def ratio(top: Any, bottom: Any) -> Any:
    return where(bottom != 0, top / bottom, 0)


class Krylov:
    def __init__(self, shop: Workshop, system: System, iterations: Variable) -> None:
        self._shop, self._system, self._iterations = shop, system, iterations
        self._dot, self.correction = shop.jacobian.dot, shop.arrays("correction")
        self._goal, self._rho, self._alpha, self._beta = map(
            shop.scalar, ("goal", "rho", "alpha", "beta")
        )
        self._is_first, self._has_ended, self.has_met = (
            shop.scalar(name, bool) for name in ("is_first", "has_ended", "has_met")
        )

    def start(self, residual: Sequence[Value], square: Value, goal: Value) -> list[Store]:
        """`goal` is for the square of the residual's norm."""
        return [
            *each_gets(self._system.residual, residual),
            self._goal.gets(goal),
            self._is_first.gets(True),
            self.has_met.gets(square <= goal),
            self._has_ended.gets(square <= goal),
        ]

    def loop(self) -> Routine:
        calls = self._gradients() if self._system.is_symmetric else self._stabilised()
        steps = self._shop.solver.steps
        return self._shop.until("iterate", self._has_ended, *calls, steps=steps, usual=_USUAL)

    def _moved(self, values: Sequence[Value], by: Value, direction: Sequence[Value]) -> list[Value]:
        step = self._shop.rounded(by)
        return [x + step * y for x, y in zip(values, direction, strict=True)]

    def _step(
        self, size: Value, direction: Sequence[Value], left: Sequence[Value], can_go_on: Any
    ) -> list[Store]:
        """Moves the correction, which leaves that residual."""
        square = self._dot(left, left)
        goes_on = (square > self._goal) & (square < _DIVERGED) & can_go_on
        return [
            *each_gets(self.correction, self._moved(self.correction, size, direction)),
            *each_gets(self._system.residual, left),
            self.has_met.gets(square <= self._goal),
            self._has_ended.gets(~goes_on),
        ]

    def _has_steps(self, counted: int) -> Any:
        return self._iterations + counted < self._shop.solver.steps

    def _gradients(self) -> list[Routine]:
        shop, residual, work = self._shop, self._system.residual, self._system.work
        rho, alpha, beta, direction = self._rho, self._alpha, self._beta, shop.arrays("direction")

        def projections(found: Sequence[Value]) -> list[Store]:
            new = self._dot(residual, found)
            return [rho.gets(new), beta.gets(ratio(new, rho))]

        turned = zip(work, self._moved(work, beta, direction), strict=True)
        products = shop.jacobian.products(direction)
        left = self._moved(residual, -alpha, work)
        return [
            self._system.multigrid.cycle(projections),
            shop.kernel("turn", *each_gets(direction, (where(self._is_first, *x) for x in turned))),
            shop.kernel(
                "multiply",
                *each_gets(work, products),
                alpha.gets(ratio(rho, self._dot(direction, products))),
            ),
            shop.kernel(
                "advance",
                *self._step(alpha, direction, left, (alpha != 0) & self._has_steps(1)),
                self._iterations.gets(self._iterations + 1),
                self._is_first.gets(False),
            ),
        ]

    def _stabilised(self) -> list[Routine]:
        """Products lose their means, as the residual has, so that a singular system has a solution.

        The preconditioner reads one array, in which the direction and the residual take turns.
        """
        shop, system, dot, is_first = self._shop, self._system, self._dot, self._is_first
        residual, work, rho, alpha = system.residual, system.work, self._rho, self._alpha
        shadow, direction, earlier, product = map(
            shop.arrays, ("shadow", "direction", "earlier", "product")
        )
        omega, shadow_square, means = (
            shop.scalar("omega"),
            shop.scalar("shadow_square"),
            shop.scalars("mean"),
        )

        ahead = self._moved(residual, self._beta, self._moved(direction, -omega, earlier))
        square, is_second = dot(residual, residual), shop.scalar("is_second", bool)
        turn = shop.kernel(
            "turn",
            *each_gets(residual, (where(is_first, *x) for x in zip(residual, ahead, strict=True))),
            *each_gets(direction, residual),
            *each_gets(shadow, (where(is_first, *x) for x in zip(residual, shadow, strict=True))),
            rho.gets(where(is_first, square, rho)),
            shadow_square.gets(where(is_first, square, shadow_square)),
            is_second.gets(False),
            self._iterations.gets(self._iterations + 1),
        )

        products = shop.jacobian.products(work)
        sums = system.live_sums(products)
        found = [x * share for x, share in zip(sums, system.shares, strict=True)]
        in_means = reduce(plus, (x * mean for x, mean in zip(sums, found, strict=True)))
        multiply = shop.kernel(
            "multiply",
            *each_gets(product, products),
            *each_gets(means, found),
            alpha.gets(where(is_second, alpha, ratio(rho, dot(shadow, products)))),
            omega.gets(ratio(dot(residual, products), dot(products, products) - in_means)),
        )
        centred = system.without(means, product)
        half = shop.kernel(
            "advance",
            *self._step(alpha, work, self._moved(direction, -alpha, centred), True),
            *each_gets(direction, residual),
            *each_gets(earlier, centred),
            is_second.gets(True),
        )

        left = self._moved(residual, -omega, centred)
        new = dot(shadow, left)
        is_lost = (new**2 <= _LOST**2 * shadow_square * dot(left, left)) | (alpha * omega == 0)
        rest = shop.kernel(
            "stabilise",
            *self._step(omega, work, left, ((alpha != 0) | (omega != 0)) & self._has_steps(0)),
            rho.gets(new),
            self._beta.gets(ratio(new * alpha, rho * omega)),
            is_first.gets(is_lost),
        )
        cycle = system.multigrid.cycle(lambda _: ())
        second = shop.unless("second_half", self._has_ended, cycle, multiply, rest)
        return [turn, cycle, multiply, half, second]
