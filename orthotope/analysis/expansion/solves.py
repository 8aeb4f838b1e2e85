"""Puts the walls into the end rows of tridiagonal systems, once `build` has named them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...builder import geometry
from ...builder.functions import patched, reduce, require, where
from ...builder.ir.boundaries import Fixed, Rule, Sides, amount_of
from ...builder.ir.failures import Failure
from ...builder.ir.graph import Node, Store, nodes_under
from ...builder.tables import at
from ...builder.values import Value
from ...errors import Location, WrongValueError
from ..semantics.checks import Extended, check_fit
from ..semantics.constants import is_zero, known
from ..semantics.grid import Grid
from .ghosts import Wall, is_number, typed
from .padding import distance_inside, stacked


def unless_walls_matter(
    written: Node, solve: Node, axis: int, on_faces: bool, stores: Sequence[Store], core: Grid
) -> tuple[Node, ...]:
    """A wall matters if an end row reaches past it, and the cell there need not be zero."""
    (lower, diagonal, upper, rhs), grid = solve.args, core.as_given
    stored = [
        x.static for x in stores if axis in x.static.axes and written in nodes_under(x.values)
    ]
    boundaries = [grid.rules_of(x, part) for x in stored for part in x.parts] or [grid.boundary]
    walls = [sides.rules for each in boundaries if isinstance(sides := each[axis], Sides)]
    last = grid.shape[axis] - (not on_faces)
    for end, (coupling, level) in enumerate([(lower, 0), (upper, last)]):
        rule = next((rules[end] for rules in walls if on_faces or rules[end] != Fixed(0)), None)
        numbers = known(coupling, {axis: np.array(level)}, core)
        if rule is None or is_zero(numbers):
            continue
        failure = _ambiguity(rule, axis, end, solve.origin.at)
        if numbers is not None or axis not in coupling.axes:
            raise failure.error()
        row = at(Value(coupling) == 0, end * (last - core.shape[axis]), axis=axis)
        rhs = require(Value(rhs), reduce(row, "all", interior=True), failure)._node
    return lower, diagonal, upper, rhs


def _ambiguity(rule: Rule, axis: int, end: int, where: Location) -> Failure:
    return Failure(
        WrongValueError,
        f"the solve's {('first `lower`', 'last `upper`')[end]} is not zero, so it reaches the wall "
        f"{rule!r} on axis {axis}, and nothing says whether that wall applies.",
        "pass fill=u to solve between the walls of the array u, or fill=False if the end rows "
        "already hold them.",
        where,
    )


def folded(solve: Node, sides: Sequence[Sequence[Wall]]) -> tuple[Node, ...]:
    """`sides` has the walls of each component, or those of all."""
    lower, diagonal, upper, rhs = map(Value, solve.args)
    outwards, inwards, ends = (lower, upper), [upper, lower], [*zip(*sides, strict=True)]
    solution = Extended("the solution", solve.dtype, solve.axes, solve.origin.at)

    def by_component(amounts: Sequence[Any]) -> Value:
        """One value where all are alike, so that the components still share their elimination."""
        values = [typed(each, solve.type)._node for each in amounts]
        is_shared = not any(isinstance(x, Value) for x in amounts) and len(set(amounts)) == 1
        return Value(values[0] if is_shared or len(values) == 1 else stacked(values))

    def added(entry: Any, applies: Any, coupling: Any, weights: Sequence[Any]) -> Any:
        if all(is_number(each, 0) for each in weights):
            return entry
        weight = by_component(weights)
        return where(applies, patched(entry + coupling * weight, weight == 0, entry), entry)

    for end, walls in enumerate(ends):
        wall, is_end = walls[0], distance_inside(solve.owner, walls[0]) == 0
        for each in walls:
            check_fit(each.rule, each.axis, solution, each.grid)
        ghosts = [each.extension(1) for each in walls]
        edge, inner = ([each.weight(k) for each in ghosts] for k in (0, 1))
        is_alone = geometry.size(solve.owner, wall.axis) == 1  # the next cell is then that cell too
        diagonal = added(diagonal, is_end, outwards[end], edge)
        diagonal = added(diagonal, is_end & is_alone, outwards[end], inner)
        inwards[end] = added(inwards[end], is_end, outwards[end], inner)
        rests = [0 if _is_homogeneous(x) else y.rest for x, y in zip(walls, ghosts, strict=True)]
        rhs = added(rhs, is_end, -outwards[end], rests)
        if any(each.held for each in walls):
            tests, amounts = zip(*(each.held or (False, 0) for each in walls), strict=True)
            is_held = is_end & (by_component(tests) != 0)
            diagonal, inwards[end] = where(is_held, 1, diagonal), where(is_held, 0, inwards[end])
            rhs = where(is_held, by_component(amounts), rhs)
    return tuple(each._node for each in (inwards[1], diagonal, inwards[0], rhs))


def _is_homogeneous(wall: Wall) -> bool:
    return amount_of(wall.rule) in (None, 0)
