"""The GCD test and Banerjee's, which can only rule a dependence out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from ...errors import WrongValueError
from .arguments import instance, several
from .expressions import Loop
from .nests import Access, Site, Statement, check_rank, shared_depth, sizes_of
from .problems import Form, Problem, plus

Box = tuple[list[float], list[float]]  # the least and the greatest value of each unknown


def gcd_test(
    first: Access,
    second: Access,
    loops: Loop | Iterable[Loop],
    second_loops: Loop | Iterable[Loop] | None = None,
    *,
    direction: Sequence[str] = (),
) -> Literal["no", "maybe"]:
    """Tells whether two accesses can touch the same element, judging by divisibility alone.

    It returns `"no"` or `"maybe"`, and ignores the bounds of the loops.

    Args:
        first, second: The two accesses.
        loops: The loops around the first, outermost first.
        second_loops: The loops around the second, if they are not the same.
        direction: `"<"`, `"="`, `">"` or `"*"` for each shared loop, to ask about that direction
            only.
    """
    problem = _problem(first, second, loops, second_loops, direction)
    return "maybe" if problem and divisible(problem, direction) else "no"


def banerjee_test(
    first: Access,
    second: Access,
    loops: Loop | Iterable[Loop],
    second_loops: Loop | Iterable[Loop] | None = None,
    *,
    direction: Sequence[str] = (),
) -> Literal["no", "maybe"]:
    """Tells whether two accesses can touch the same element, judging by the loops' bounds alone.

    It returns `"no"` or `"maybe"`. The arguments are as for `gcd_test`.
    """
    problem = _problem(first, second, loops, second_loops, direction)
    return "maybe" if problem and within_reach(problem, box_of(problem), direction) else "no"


def divisible(problem: Problem, direction: Sequence[str]) -> bool:
    """Whether each equation on its own has a solution in the integers."""
    shared = zip(problem.shared, direction, strict=False)
    merged = [(y, {x: 1, y: -1}) for (x, y), sign in shared if sign == "="]
    # Inner loops go first, because their starts may hold outer indices.
    substitutions = [*merged, *reversed(problem.strides.items())]
    for equation in problem.equations:
        for unknown, zero in substitutions:
            if factor := equation.get(unknown):
                equation = plus(equation, factor, zero)
        divisor = math.gcd(*(factor for unknown, factor in equation.items() if unknown))
        if math.gcd(divisor, equation[0]) != divisor:
            return False
    return True


def box_of(problem: Problem) -> Box | None:
    """Bounds that hold whatever the sizes and the outer indices are; None if they are empty."""
    box = low, high = [-math.inf] * problem.width, [math.inf] * problem.width
    low[0] = high[0] = 1
    for form in problem.inequalities:
        for unknown, factor in form.items():
            if not unknown or not factor:
                continue
            rest = _greatest(form | {unknown: 0}, box)
            if rest < math.inf and factor > 0:
                low[unknown] = max(low[unknown], -(rest // factor))
            elif rest < math.inf:
                high[unknown] = min(high[unknown], rest // -factor)
        if _greatest(form, box) < 0:
            return None
    return box


def within_reach(problem: Problem, box: Box | None, direction: Sequence[str]) -> bool:
    """Whether each equation on its own has a real solution in the box, in this direction."""
    if box is None:
        return False
    orders = []  # (x, y, gap): y is x + gap or more, and exactly x if the gap is 0
    for (x, y), sign in zip(problem.shared, direction, strict=False):
        if sign != "*":
            orders.append((y, x, 1) if sign == ">" else (x, y, int(sign == "<")))
    low, high = box
    if any(high[y] < low[x] + gap or (not gap and high[x] < low[y]) for x, y, gap in orders):
        return False
    return all(
        _greatest_in_order(form, box, orders) >= 0
        for equation in problem.equations
        for form in (equation, plus({}, -1, equation))
    )


def _greatest(form: Form, box: Box) -> float:
    low, high = box
    total: float = 0
    for unknown, factor in form.items():
        if factor:
            total += factor * (high if factor > 0 else low)[unknown]
    return total


def _greatest_in_order(form: Form, box: Box, orders: list[tuple[int, int, int]]) -> float:
    rest = form.copy()
    total: float = 0
    for x, y, gap in orders:
        a, b = rest.pop(x, 0), rest.pop(y, 0)
        if a or b:
            # Adding m * (y - x - gap) gives a bound, and the best m cancels x or y, or is 0.
            # This is Banerjee's table of cases, but it also holds for unequal and endless ranges.
            multiples = [m for m in (0, a, -b) if m >= 0 or not gap]
            total += min(_greatest({x: a - m, y: b + m}, box) - m * gap for m in multiples)
    return total + _greatest(rest, box)


def _problem(
    first: Access,
    second: Access,
    loops: Loop | Iterable[Loop],
    second_loops: Loop | Iterable[Loop] | None,
    direction: Sequence[str],
) -> Problem | None:
    one = Statement(loops, instance(first, Access, "an access"))
    other_loops = one.loops if second_loops is None else second_loops
    other = Statement(other_loops, instance(second, Access, "an access"))
    depth = shared_depth([one, other])
    signs = tuple(direction) if isinstance(direction, str) else several(direction)
    if len(signs) > depth or any(sign not in ("<", "=", ">", "*") for sign in signs):
        raise WrongValueError(
            f"{direction!r} is not a direction over {depth} shared loop(s).",
            "give '<', '=', '>' or '*' for each shared loop, outermost first.",
        )
    if first.array != second.array:
        return None
    check_rank(first, second)
    sites = Site(0, one.loops, first, True), Site(1, other.loops, second, True)
    return Problem(sites, depth, sizes_of([one, other]))
