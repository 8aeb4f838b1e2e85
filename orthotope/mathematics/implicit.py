"""Runge–Kutta methods that take one rate implicitly, and perhaps another explicitly."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from ..builder.functions import cast, fill
from ..builder.ir.dtypes import FLOAT64, INT64, Type, real_part
from ..builder.ir.graph import Load, nodes_under
from ..builder.ir.program import Kernel, Routine, Solver
from ..builder.ir.statics import Static
from ..builder.solving import Tolerance, returned, solver
from ..builder.tracing import Builder, record
from ..builder.values import nodes_of
from ..errors import WrongValueError, user_line
from .integrators import timed


class Stage(NamedTuple):
    """The weights of the rates at the start and in the stages before it. The last is the result."""

    implicit: tuple[float, ...]
    explicit: tuple[float, ...]


class Method(NamedTuple):
    own: float  # the weight of each stage's own implicit rate
    stages: tuple[Stage, ...]
    alone: int  # how many of them it needs with no explicit rate


_GAMMA = 1 - math.sqrt(0.5)
_DELTA = 1 - 0.5 / _GAMMA
METHODS = {
    "backward_euler": Method(1, (Stage((0,), (1,)),), 1),
    # The trapezoidal rule, with Heun's method.
    "crank_nicolson": Method(0.5, (Stage((0.5,), (1,)), Stage((0.5, 0), (0.5, 0.5))), 1),
    # The scheme (2, 2, 2) of Ascher, Ruuth and Spiteri (1997).
    "sdirk2": Method(
        _GAMMA, (Stage((0,), (_GAMMA,)), Stage((0, 1 - _GAMMA), (_DELTA, 1 - _DELTA))), 2
    ),
}


@dataclass
class ImplicitStep:
    """Each stage solves value = known + own · dt · rate(value)."""

    name: str
    state: Static
    rate: Any
    explicit: Any
    dt: float | Static
    time: Static | None
    method: Method
    reports: tuple[Static, Static]
    tolerance: Tolerance

    def __post_init__(self) -> None:
        self.statics: list[Static] = []  # those that it adds
        self._stages = self.method.stages[: self.method.alone if self.explicit is None else None]
        self._value = self._scratch("stage", self.state)
        self._known = [self._scratch(f"known{k}", self.state) for k in range(len(self._stages))]
        self._now = self.time and self._scratch("time", self.time)
        self._iterations = self._scratch("iterations", self.reports[0], type=Type(INT64))
        self._residual = self._scratch("residual", self.reports[1], type=Type(FLOAT64))

    def _scratch(self, name: str, model: Static, **changes: Any) -> Static:
        like = model if model.axes else None
        fields: dict[str, Any] = {
            "name": f"{self.name}.{name}",
            "attrs": (),
            "is_scratch": True,
            "like": like,
        }
        self.statics.append(replace(model, **fields | changes))
        return self.statics[-1]

    @property
    def calls(self) -> list[Routine]:
        stages = ([self._before(k), self._solver] for k in range(len(self._stages)))
        return [*(call for pair in stages for call in pair), self._kernel("finish", self._finish)]

    def _kernel(self, name: str, function: Callable[[Builder], None]) -> Kernel:
        owner = self.state.owner
        return Kernel(owner, f"{self.name}.{name}", user_line(), record(owner, function))

    @cached_property
    def _solver(self) -> Solver:
        def residual(b: Builder) -> Any:
            value, known = b.load(self._value), b.load(self._known[0])
            rate = self._rate(b, "rate", self.rate, value, self._now)
            used = {node.op for node in nodes_under(nodes_of(rate)) if isinstance(node.op, Load)}
            if Load(self.state) in used and Load(self._value) not in used:
                raise WrongValueError(
                    f"the rate of {self.name!r} uses only the state before the step, so the step "
                    "would be explicit.",
                    f"write its second argument in place of b.load({self.state.name}).",
                )
            return value - known - self._dt(b, self.method.own) * rate

        reports, name = (self._iterations, self._residual), f"{self.name}.solve"
        return solver(name, self.name, self._value, residual, reports, self.tolerance, is_step=True)

    def _dt(self, b: Builder, weight: float) -> Any:
        return cast(weight * self._whole_dt(b), real_part(self.state.dtype))

    def _whole_dt(self, b: Builder) -> Any:
        return b.load(self.dt) if isinstance(self.dt, Static) else self.dt

    def _rate(self, b: Builder, what: str, function: Any, value: Any, now: Static | None) -> Any:
        """At the time in `now`, for the walls too."""
        if not (now and self.time):
            return returned(function, what, self.state, b, value)
        found = returned(function, what, self.state, b, value, instead={self.time: now})
        return timed(found, b.load(now), b.load(self.time))

    def _before(self, number: int) -> Kernel:
        """Adds the last rates to all that is known of each stage to come."""

        def function(b: Builder) -> None:
            value = b.load(self._value if number else self.state)
            now, stages = self._now if number else None, self._stages[number:]
            sums = [b.load(x) for x in self._known[1:]] if number else [value] * len(stages)
            if self.explicit is not None:
                slow = self._rate(b, "explicit rate", self.explicit, value, now)
                pairs = zip(sums, stages, strict=False)
                sums = [x + self._dt(b, each.explicit[number]) * slow for x, each in pairs]
            for k, weight in enumerate(each.implicit[number] for each in stages):
                if weight and number:  # from the equation, since a stiff rate would amplify errors
                    sums[k] += weight / self.method.own * (value - b.load(self._known[0]))
                elif weight:
                    sums[k] += self._dt(b, weight) * self._rate(b, "rate", self.rate, value, now)
            for static, known in zip(self._known, sums, strict=False):
                b.store(static, known)
            if not number:
                b.store(self._value, value)
            if self._now and self.time:
                ahead = sum(stages[0].explicit) * self._whole_dt(b)
                b.store(self._now, b.load(self.time) + ahead)
            b.store(self.reports[0], self._iterations_so_far(b) if number else 0)

        return self._kernel(f"stage{number}", function)

    def _iterations_so_far(self, b: Builder) -> Any:
        return b.load(self.reports[0]) + b.load(self._iterations)

    def _finish(self, b: Builder) -> None:
        value = b.load(self._value)
        if self._now and self.time:
            value = timed(fill(value, self.state), b.load(self._now), b.load(self.time))
            b.store(self.time, b.load(self.time) + self._whole_dt(b))
        b.store(self.state, value)
        b.store(self.reports[0], self._iterations_so_far(b))
        b.store(self.reports[1], b.load(self._residual))
