"""Finite-difference weights."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache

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
    """The derivatives of Lagrange's polynomials, in a unit that keeps them whole."""
    arms = [int((n - at) * at.denominator) for n in offsets]
    found = {}
    for n, arm in zip(offsets, arms, strict=True):
        series, divisor = [1] + [0] * order, 1
        for other in (each for each in arms if each != arm):
            series = [low - other * a for low, a in zip([0, *series], series, strict=False)]
            divisor *= arm - other
        found[n] = Fraction(series[order] * math.factorial(order) * at.denominator**order, divisor)
    return found
