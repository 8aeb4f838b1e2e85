"""Conjugate gradients and BiCGStab. Each finds a correction, from a residual of norm about 1."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from ...builder.functions import maximum, sqrt, where
from ...builder.ir.graph import Store
from ...builder.ir.program import Routine
from ...builder.values import Value
from ..derivatives.entries import plus
from .system import System
from .workshop import Variable, Workshop, each_gets

_DIVERGED = 1e24  # a square of the residual
_LOST = 1e-10  # the cosine below which BiCGStab's shadow says nothing of the residual
_LEAST_COSINE = 0.7
_USUAL = 10  # iterations


def _ratio(top: Any, bottom: Any) -> Any:
    return where(bottom != 0, top / bottom, 0)


def _damping(product: Any, square: Any, of_residual: Any) -> Any:
    """The step that leaves the least residual, but never a very short one.

    That would cost BiCGStab its precision (Sleijpen and van der Vorst, 1995).
    """
    size = maximum(abs(product), _LEAST_COSINE * sqrt(square * of_residual))
    return where(square > 0, where(product < 0, -size, size) / square, 0)


class Goals(NamedTuple):
    """A solve stops when it has met `square` and its last update is small, or has met `floor`."""

    square: Any  # of the residual's norm
    size: Any  # the norm of the unknowns
    floor: Any  # a square below which it need not go


class Krylov:
    def __init__(
        self, shop: Workshop, system: System, iterations: Variable, precision: float
    ) -> None:
        """`precision` bounds the last update, as a fraction of the unknowns or the correction."""
        self._precision = precision
        self._shop, self._system, self._iterations = shop, system, iterations
        self._dot, self.correction = shop.jacobian.dot, shop.arrays("correction")
        self._direction, self._square = shop.arrays("direction"), shop.scalar("square")
        self._goal, self._floor, self._size = map(shop.scalar, ("goal", "floor", "unknowns_size"))
        self._rho, self._alpha, self._beta = map(shop.scalar, ("rho", "alpha", "beta"))
        # Cells that were solved alone count as updated, since the others have yet to answer them.
        self._update, self._alone = shop.scalar("update_size"), shop.scalar("alone_size")
        self.last_update = maximum(self._update, self._alone)
        self._is_first, self._has_ended, self.has_met = (
            shop.scalar(name, bool) for name in ("is_first", "has_ended", "has_met")
        )

    def start(self, residual: Sequence[Value], alone: Sequence[Any], goals: Goals) -> list[Store]:
        """`alone` is the correction in the cells that take no part."""
        square = self._dot(residual, residual)
        return [
            *self._leaving(residual),
            *each_gets(self.correction, alone),
            self._alone.gets(sqrt(self._dot(alone, alone)) if self._system.is_symmetric else 0),
            self._update.gets(0),
            self._goal.gets(goals.square),
            self._floor.gets(goals.floor),
            self._size.gets(goals.size),
            self._square.gets(square),
            self._is_first.gets(True),
            self.has_met.gets(square <= goals.floor),
            self._has_ended.gets(square <= goals.floor),
        ]

    def loop(self) -> Routine:
        calls = self._gradients() if self._system.is_symmetric else self._stabilised()
        steps = self._shop.solver.steps
        return self._shop.until("iterate", self._has_ended, *calls, steps=steps, usual=_USUAL)

    def _leaving(self, residual: Sequence[Value]) -> list[Store]:
        system = self._system
        return each_gets([*system.residual, *system.multigrid.given], [*residual, *residual])

    def _moved(self, values: Sequence[Value], by: Value, direction: Sequence[Value]) -> list[Value]:
        step = self._shop.rounded(by)
        return [x + step * y for x, y in zip(values, direction, strict=True)]

    def _at_first(self, values: Sequence[Value], later: Sequence[Value]) -> list[Value]:
        return [where(self._is_first, *pair) for pair in zip(values, later, strict=True)]

    def _step(
        self, size: Value, direction: Sequence[Value], left: Sequence[Value], can_go_on: Any
    ) -> list[Store]:
        """Moves the correction, which leaves that residual."""
        dot, moved = self._dot, self._moved(self.correction, size, direction)
        square, update = dot(left, left), abs(size) * sqrt(dot(direction, direction))
        is_sure = update <= self._precision * maximum(self._size, sqrt(dot(moved, moved)))
        has_met = ((square <= self._goal) & is_sure) | (square <= self._floor)
        return [
            *each_gets(self.correction, moved),
            *self._leaving(left),
            self._square.gets(square),
            self._update.gets(update),
            self.has_met.gets(has_met),
            self._has_ended.gets(has_met | ~((square < _DIVERGED) & can_go_on)),
        ]

    def _gradients(self) -> list[Routine]:
        shop, system, dot, direction = self._shop, self._system, self._dot, self._direction
        rho, alpha, beta, found = self._rho, self._alpha, self._beta, system.preconditioned()
        new, products = self._system.agreement(), shop.jacobian.products(direction)
        turned = self._at_first(found, self._moved(found, beta, direction))
        left = self._moved(system.residual, -alpha, system.work)
        can_go_on = (alpha != 0) & (self._iterations + 1 < shop.solver.steps)
        return [
            system.multigrid.cycle(),
            shop.kernel("project", rho.gets(new), beta.gets(_ratio(new, rho))),
            shop.kernel("turn", *each_gets(direction, turned)),
            shop.kernel(
                "multiply",
                *each_gets(system.work, products),
                alpha.gets(_ratio(rho, dot(direction, products))),
            ),
            shop.kernel(
                "advance",
                *self._step(alpha, direction, left, can_go_on),
                self._iterations.gets(self._iterations + 1),
                self._is_first.gets(False),
            ),
        ]

    def _stabilised(self) -> list[Routine]:
        """Products lose their means, as the residual has, so that a singular system can be met."""
        shop, system, dot, direction = self._shop, self._system, self._dot, self._direction
        residual, work, rho, alpha = system.residual, system.work, self._rho, self._alpha
        shadow, product = shop.arrays("shadow"), shop.arrays("product")
        earlier, means = shop.arrays("earlier"), shop.scalars("mean")
        omega, shadow_square = shop.scalar("omega"), shop.scalar("shadow_square")
        square, is_second = self._square, shop.scalar("is_second", bool)

        ahead = self._moved(residual, self._beta, self._moved(direction, -omega, earlier))
        turned = self._at_first(residual, ahead)
        turn = shop.kernel(
            "turn",
            *each_gets([*direction, *system.multigrid.given], [*turned, *turned]),
            *each_gets(shadow, self._at_first(residual, shadow)),
            *each_gets([rho, shadow_square], self._at_first([square] * 2, [rho, shadow_square])),
            is_second.gets(False),
            self._iterations.gets(self._iterations + 1),
        )

        products = shop.jacobian.products(work)
        sums = system.live_sums(products)
        found = [x * share for x, share in zip(sums, system.shares, strict=True)]
        in_means = reduce(plus, (x * mean for x, mean in zip(sums, found, strict=True)))
        multiply = shop.sequence(
            "precondition_and_multiply",
            system.multigrid.cycle(),
            shop.kernel("widen", *each_gets(work, system.preconditioned())),
            shop.kernel(
                "multiply",
                *each_gets([*product, *means], [*products, *found]),
                alpha.gets(where(is_second, alpha, _ratio(rho, dot(shadow, products)))),
                omega.gets(
                    _damping(
                        dot(residual, products), dot(products, products) - in_means, self._square
                    )
                ),
            ),
        )

        centred = system.without(means, product)
        half = shop.kernel(
            "advance",
            *self._step(alpha, work, self._moved(residual, -alpha, centred), True),
            *each_gets(earlier, centred),
            is_second.gets(True),
        )

        left = self._moved(residual, -omega, centred)
        new = dot(shadow, left)
        is_lost = (new**2 <= _LOST**2 * shadow_square * dot(left, left)) | (alpha * omega == 0)
        can_go_on = ((alpha != 0) | (omega != 0)) & (self._iterations < shop.solver.steps)
        rest = shop.kernel(
            "stabilise",
            *self._step(omega, work, left, can_go_on),
            rho.gets(new),
            self._beta.gets(_ratio(new * alpha, rho * omega)),
            self._is_first.gets(is_lost),
        )
        return [turn, multiply, half, shop.unless("second_half", self._has_ended, multiply, rest)]
