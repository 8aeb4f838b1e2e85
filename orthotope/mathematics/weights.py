"""Finite-difference weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import Any

from ..arguments import one_of, whole_number
from ..errors import WrongValueError
from .limits import POINTS


def weights(order: int, accuracy: int, staggered: bool, side: str | None) -> dict[int, Fraction]:
    """By offset, on the fewest points that give that accuracy."""
    order = whole_number(order, "the order of a derivative", least=0)
    accuracy = whole_number(accuracy, "the accuracy", least=1)
    what = f"a derivative of order {order} cannot have the accuracy {accuracy}"
    if order + accuracy > POINTS:
        raise WrongValueError(f"{what}.", f"keep their sum within {POINTS}.")
    if side is not None:
        sign = 1 if one_of(side, "side", ("forward", "backward")) == "forward" else -1
        if staggered:
            raise WrongValueError("a staggered derivative has no side.", "choose one of the two.")
        return _weights(order, range(0, sign * (order + accuracy), sign), Fraction(0))
    if accuracy % 2:
        raise WrongValueError(
            f"{what} when it is {'staggered' if staggered else 'centred'}: symmetry makes it even.",
            f"use {accuracy + 1}, or a one-sided stencil.",
        )
    half = (order + accuracy - 1 + staggered) // 2
    return _weights(order, range(staggered - half, half + 1), Fraction(staggered, 2))


@cache
def _weights(order: int, offsets: range, at: Fraction) -> dict[int, Fraction]:
    """In a unit that keeps the arms whole."""
    arms = [int((n - at) * at.denominator) for n in offsets]
    found = zip(offsets, lagrange(order, arms), strict=True)
    return {n: weight * at.denominator**order for n, weight in found}


def lagrange(order: int, arms: Sequence[Any]) -> list[Any]:
    """The weights for a derivative at 0, of the polynomial through points at these distances.

    They are exact for whole numbers and fractions, and values for values.
    """
    found = []
    for k, arm in enumerate(arms):
        series: list[Any] = [1] + [0] * order
        divisor: Any = Fraction(1)
        for other in (*arms[:k], *arms[k + 1 :]):
            series = [low - other * a for low, a in zip([0, *series], series, strict=False)]
            divisor = divisor * (arm - other)
        found.append(series[order] * math.factorial(order) / divisor)
    return found
