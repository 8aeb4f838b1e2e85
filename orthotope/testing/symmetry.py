"""Moves and mirrors states and boundaries."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np

from ..builder.ir.boundaries import Boundary, Rule, Sides, amount_of, amounts_in
from ..builder.ir.dtypes import Number
from ..builder.ir.statics import Static
from ..simulation import Simulation
from .comparison import State

Parts: TypeAlias = Collection[tuple[Static, int | None]]


def _position(static: Static, axis: int) -> int:
    """Where an axis of the grid lies in a static's data, from the end: components come first."""
    return static.axes.index(axis) - len(static.axes)


def rolled(sim: Simulation, state: State, axis: int) -> State:
    moved = [static for static in sim._program.statics if axis in static.axes]
    return state | {s.name: np.roll(state[s.name], 1, _position(s, axis)) for s in moved}


def mirrored(sim: Simulation, state: State, axis: int, odd: Parts) -> State:
    result = {name: data.copy() for name, data in state.items()}
    for static in sim._program.statics:
        if axis in static.axes:
            result[static.name] = np.flip(result[static.name], _position(static, axis))
        if axis in static.faces & sim._grid.as_given.axes("cyclic"):  # the first is also the last
            result[static.name] = np.roll(result[static.name], 1, _position(static, axis))
    for static, part in odd:
        result[static.name][... if part is None else part] *= -1
    return result


def without_signed_zeros(state: State) -> State:
    """x − x is +0 on both sides of a mirror, even in a field that changes sign."""
    return {name: np.where(data == 0, data.dtype.type(0), data) for name, data in state.items()}


def mirrored_rules(sim: Simulation, axis: int, odd: Parts) -> dict[str, Any]:
    """The `domain`, `boundary` and `override` of the mirrored problem."""
    grid = sim._grid.as_given
    override = dict(grid.overrides)
    for key in odd:
        rules = override.get(key, grid.boundary)
        if key[0].axes and (negated := _negated(rules)) != rules:
            override[key] = negated
    faces = [each and (each.stretched or (each.start, each.end)) for each in grid.domain]
    faces[axis] = faces[axis] and tuple(-x for x in reversed(faces[axis] or ()))
    return {
        "domain": faces,
        "boundary": _swapped(grid.boundary, axis),
        "override": {
            static if part is None else (static, part): _swapped(rules, axis)
            for (static, part), rules in override.items()
        },
    }


def _swapped(boundary: Boundary, axis: int) -> Boundary:
    return tuple(
        Sides(each.upper, each.lower) if along == axis and isinstance(each, Sides) else each
        for along, each in enumerate(boundary)
    )


def _negated(boundary: Boundary) -> Boundary:
    def negated(rule: Rule) -> Rule:
        if not isinstance(amount := amount_of(rule), Number | complex):
            return rule
        make: Any = type(rule)
        changed: Rule = make(*amounts_in(rule)[:-1], -amount)
        return changed

    return tuple(
        Sides(*map(negated, each.rules)) if isinstance(each, Sides) else each for each in boundary
    )
