"""Explicit Runge–Kutta methods."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from ..arguments import is_sequence, one_of
from ..builder import functions, nodes
from ..builder.ir.graph import Component, Load, Node, Pad, Timed
from ..builder.ir.statics import Static
from ..builder.values import Value, Vector, as_operand, components_of, lift, nodes_of
from ..errors import WrongTypeError, WrongValueError


@dataclass(frozen=True, init=False)
class Tableau:
    """The Butcher tableau of an explicit Runge–Kutta method, for `om.advance`.

    The midpoint rule is `om.Tableau(a=[[], [0.5]], b=[0, 1])`.

    Args:
        a: A row for each stage. Stage i takes its slope `k[i]` at `u + dt * Σ a[i][j] * k[j]`,
            where j < i.
        b: A weight for each stage. The result is `u + dt * Σ b[j] * k[j]`.
    """

    a: tuple[tuple[Any, ...], ...]  # below the diagonal
    b: tuple[Any, ...]

    def __init__(self, a: Sequence[Sequence[Any]], b: Sequence[Any]) -> None:
        a = a.tolist() if hasattr(a, "tolist") else a
        weights, rows = _numbers(b), [*map(_numbers, a)] if is_sequence(a) else []
        if not weights or len(rows) != len(weights):
            raise WrongValueError(
                f"the tableau has {len(rows)} row(s) in a and {len(weights)} weight(s) in b.",
                "give one of each for every stage; the first row is empty, or zeros.",
            )
        for i, row in enumerate(rows):
            if any(row[i:]):
                raise WrongValueError(
                    f"row {i} of the tableau, {row}, uses its own stage or a later one.",
                    "use an explicit method, whose a is zero on and above the diagonal.",
                )
        below = tuple((*row, *[0] * i)[:i] for i, row in enumerate(rows))
        vars(self).update(a=below, b=weights)


def _numbers(row: Any) -> tuple[Any, ...]:
    if is_sequence(row) and all(
        isinstance(x, numbers.Real) or getattr(x, "is_number", False) for x in row
    ):
        return tuple(x if type(x) in (int, Fraction) else float(x) for x in row)
    raise WrongTypeError(f"{row!r} cannot be a row of a tableau.", "pass a list of numbers.")


_HALF, _THIRD, _SIXTH = Fraction(1, 2), Fraction(1, 3), Fraction(1, 6)
_METHODS = {
    "euler": Tableau([[]], [1]),
    "ssprk2": Tableau([[], [1]], [_HALF, _HALF]),
    "ssprk3": Tableau([[], [1], [_HALF / 2, _HALF / 2]], [_SIXTH, _SIXTH, 2 * _THIRD]),
    "rk4": Tableau([[], [_HALF], [0, _HALF], [0, 0, 1]], [_SIXTH, _THIRD, _THIRD, _SIXTH]),
}


def advance(
    rate: Callable[..., Any],
    state: Any,
    dt: Any,
    method: str | Tableau = "euler",
    *,
    time: Any = None,
    fill: Any = None,
) -> Any:
    """Returns the state after one explicit time step of `d(state)/dt = rate(state)`.

    Args:
        rate: A function from a state to its time derivative, in the same form.
        state: A value, a vector, a loaded table of particles, or a tuple of those.
        dt: The time step: a number or a loaded scalar.
        method: `"euler"`, `"ssprk2"`, `"ssprk3"`, `"rk4"` or an `om.Tableau`.
        time: The present time, as a loaded scalar. The rate is then called as `rate(state, t)` with
            the time of each stage. Boundary conditions that read that scalar get the same time.
        fill: The boundary conditions of each stage, by default those of the array that the state
            was loaded from. Give a rule as for `om.fill`, a tuple of them for a tuple, or `False`
            for none.
    """
    tableau = (
        method if isinstance(method, Tableau) else _METHODS[one_of(method, "method", _METHODS)]
    )
    if not callable(rate):
        raise WrongTypeError(
            "the rate must be a function of the state.",
            "write lambda u: ..., so that each stage gets its own.",
        )
    dt, is_tuple = as_operand(dt), isinstance(state, tuple)
    start = [as_operand(each) for each in (state if is_tuple else [state])]
    rules = (
        _matching(fill, start, "fill")
        if is_tuple and isinstance(fill, tuple)
        else [fill] * len(start)
    )
    slopes: list[Sequence[Any]] = []
    clock = None if time is None else as_operand(time)
    dt = timed(dt, clock, clock)

    def moved(weights: Sequence[Any]) -> list[Any]:
        ahead = list(start)
        for weight, slope in zip(weights, slopes, strict=True):
            if weight:
                ahead = [x + (dt * weight) * k for x, k in zip(ahead, slope, strict=True)]
        return ahead

    for row in tableau.a:
        stage = [
            x if x is first and rule is None else _padded(x, first, rule)
            for x, first, rule in zip(moved(row), start, rules, strict=True)
        ]
        now = None if clock is None else clock + dt * sum(row)
        found = rate(tuple(stage) if is_tuple else stage[0], *[now] * (now is not None))
        rates = map(_slope, _matching(found, start, "the rate") if is_tuple else [found], start)
        slopes.append([timed(each, now, clock) for each in rates])
    end = [timed(each, None if clock is None else clock + dt, clock) for each in moved(tableau.b)]
    return tuple(end) if is_tuple else end[0]


def timed(value: Any, now: Any, clock: Any) -> Any:
    """`value`, with every wall that reads the clock taken at the time `now`."""
    if not (isinstance(clock, Value) and isinstance(now, Value)) or now._node.axes or now._node.row:
        return value

    def marked(node: Node) -> Node:
        operands = node, now._node, clock._node
        is_plain = not (node.args and clock._node.owner) or any(x.carried for x in operands)
        return node if is_plain else nodes.derived(Timed(), operands)

    return lift(marked, value)


def _matching(given: Any, start: Sequence[Any], what: str) -> list[Any]:
    if not isinstance(given, tuple | list | Vector) or len(given) != len(start):
        raise WrongValueError(
            f"{what} is {given!r}, but the state is a tuple of {len(start)}.",
            "give one entry for each.",
        )
    return list(given)


def _slope(found: Any, start: Value | Vector) -> Any:
    slope = as_operand(found)
    if components_of(slope) and not components_of(start):
        raise WrongTypeError("the rate of a value cannot be a vector.", "return one value for it.")
    return slope


def _padded(stage: Any, start: Value | Vector, rule: Any) -> Any:
    if rule is False or not any(node.axes for node in nodes_of(stage)):
        return stage
    if rule is not None:
        return functions.fill(stage, rule)
    if isinstance(start, Vector) and nodes_of(start)[0].width is None:
        return Vector(
            [_padded(x, first, None) for x, first in zip(stage, start, strict=True)], start.names
        )
    node, part = nodes_of(start)[0], None
    if isinstance(node.op, Component):
        part, node = node.op.number, node.args[0]
    match node.op:
        case Load(static) | Pad(static, None) if part is None or isinstance(static, Static):
            return functions.fill(stage, static if part is None else (static, part))
    raise WrongValueError(
        "the state was not loaded from a static, so its stages have no boundary rules.",
        "pass fill=static, or fill=False on a grid with no walls.",
    )
