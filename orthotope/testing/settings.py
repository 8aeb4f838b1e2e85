"""Draws what a machine is built with: shapes, boundaries and schedules."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ..analysis.layouts import Layout
from ..analysis.schedule import Schedule
from ..builder.ir.dtypes import DType, Number, fits, kind
from .choices import Choices
from .data import special_numbers
from .syntax import Boundary, Rule, Variable

AXIS_KINDS = ("cyclic", "open", "filled")
_MOST_OPEN_AXES = 3  # margins on more would dwarf the interior


def draw_ndim(choose: Choices) -> int:
    return choose.weighted({1: 5, 2: 8, 3: 5, 4: 1, 5: 1, 6: 1})


def draw_shape(choose: Choices, ndim: int, max_cells: int) -> tuple[int, ...]:
    """Axes of one or two cells, short ones, and some that span many vectors or tiles."""
    sizes = [1] * ndim
    first = choose.pick([ndim - 1, 0])  # it has the first claim on the cells
    for axis in dict.fromkeys([first, ndim - 1, *range(ndim)]):
        longest = 150 if axis == ndim - 1 else 40
        low, high = choose.weighted({(1, 2): 2, (3, 8): 4, (9, 20): 2, (longest // 4, longest): 3})
        sizes[axis] = choose.integer(min(low, max_cells), min(high, max_cells))
        max_cells //= sizes[axis]
    return tuple(sizes)


def draw_schedule(choose: Choices, ndim: int) -> Schedule:
    sides = (1, 2, 3, 4, 5, 8, 13, 16, 32, 64, 1000)
    return Schedule(
        tile=tuple(choose.pick(sides) for _ in range(ndim)) if choose.chance(65) else None,
        steps_per_pass=choose.pick([None, None, 1, 2, 2, 3, 4]),
        block=_powers_of_two(choose, ndim, 7) if choose.chance(70) else None,
        cells=_powers_of_two(choose, ndim, 2) if choose.chance(70) else None,
        order=_permutation(choose, ndim) if choose.chance(25) else None,
        keep=choose.pick(["auto", "auto", "all", "none"]),
        in_place=not choose.chance(25),
        explicit_vectors=not choose.chance(20),
    )


def draw_layout(choose: Choices, ndim: int) -> Layout:
    orders: list[str | tuple[int, ...]] = ["C", "C", "F", _permutation(choose, ndim)]
    components: list[str | int] = ["soa", "aos", "aos", 3, 8]
    return Layout(choose.pick(orders), choose.pick(components), choose.pick([1, 1, 2, 2, 3]))


def _permutation(choose: Choices, ndim: int) -> tuple[int, ...]:
    left = list(range(ndim))
    return tuple(left.pop(choose.integer(0, len(left) - 1)) for _ in range(ndim))


def _powers_of_two(choose: Choices, ndim: int, doublings: int) -> tuple[int, ...]:
    sizes = [1] * ndim
    for _ in range(choose.integer(0, doublings)):
        sizes[choose.pick([ndim - 1, *range(ndim)])] *= 2
    return tuple(sizes)


def draw_kinds(choose: Choices, ndim: int, allowed: Sequence[str]) -> tuple[str, ...]:
    """Whether each axis is cyclic, open or filled."""
    kinds: list[str] = []
    for _ in range(ndim):
        crowded = kinds.count("open") >= _MOST_OPEN_AXES
        options = [each for each in allowed if each != "open" or not crowded] or allowed
        options = [*options, *(each for each in options if each == "filled")]
        kinds.append(choose.pick(options))
    return tuple(kinds)


def draw_number(choose: Choices, dtype: DType) -> Number:
    if kind(dtype) == 0 or choose.chance(12):
        return choose.pick(special_numbers(dtype))
    if kind(dtype) == 2:
        return choose.pick([1.0, 2.0, 0.5, -1.0, 0.1, 3.0, -2.75, 1 / 3, 0.0, 1e-3, 100.0])
    return choose.pick([n for n in (1, 2, 3, -1, 0, 5, 7, -4, 10, 100) if fits(n, dtype)])


def draw_boundary(
    choose: Choices,
    kinds: Sequence[str],
    dtype: DType,
    axes: Collection[int],
    variables: Sequence[Variable] = (),
    features: Collection[str] = (),
) -> Boundary:
    """Rules that suit a value of this type and these axes. `variables` may serve as amounts."""
    walls = "walls" in features

    def rule(axis: int) -> Rule:
        options = [Rule("Clamp"), Rule("Fixed"), Rule("Mirror"), Rule("Mirror", about="cell")]
        options += [Rule("Mirror", sign=-1), Rule("Mirror", about="cell", sign=-1)]
        options += [Rule("Dirichlet"), Rule("Neumann", has_fractions="domain" in features)] * 2
        options += [
            Rule("Robin", factors=x, has_fractions=True)
            for x in ((0.3, 7), (0, 2), (3, 0))
            if walls
        ]
        chosen = choose.pick([each for each in options if _suits(each, dtype, axes)])
        if chosen.name in ("Clamp", "Mirror"):
            return chosen
        others = [each for each in axes if each != axis]
        if walls and others and kind(dtype) == 2 and choose.chance(40):
            chosen = replace(chosen, along=choose.pick(others), has_fractions=True)
        rules = [replace(chosen, amount=x) for x in variables if axis not in x.axes and not x.faces]
        rules = [each for each in rules if _suits(each, dtype, axes)]
        if rules and choose.chance(60):
            return choose.pick(rules)
        return replace(chosen, amount=draw_number(choose, dtype))

    def sides(axis: int) -> tuple[Rule, Rule]:
        lower = rule(axis)
        return lower, rule(axis) if choose.chance(55) else lower

    return tuple(
        sides(axis) if each == "filled" else "cyclic" if each == "cyclic" else "open"
        for axis, each in enumerate(kinds)
    )


def suits(boundary: Boundary, dtype: DType, axes: Collection[int]) -> bool:
    """Whether a boundary can pad a value of this type and these axes."""
    filled = [each for axis, each in enumerate(boundary) if axis in axes]
    return all(
        _suits(rule, dtype, axes) for each in filled if not isinstance(each, str) for rule in each
    )


def _suits(rule: Rule, dtype: DType, axes: Collection[int]) -> bool:
    if rule.sign < 0:
        return dtype.kind in "if"
    if (rule.has_fractions and kind(dtype) < 2) or rule.along not in (None, *axes):
        return False
    if rule.name in ("Dirichlet", "Neumann") and kind(dtype) == 0:
        return False
    if isinstance(amount := rule.amount, Variable):
        within = set(amount.axes) <= set(axes) and not amount.components
        return within and kind(np.dtype(amount.dtype)) <= kind(dtype)
    return amount is None or (kind(np.dtype(type(amount))) <= kind(dtype) and fits(amount, dtype))
