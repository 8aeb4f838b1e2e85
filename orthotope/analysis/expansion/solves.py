"""Puts the walls into the end rows of tridiagonal systems, once `build` has named them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...builder import nodes
from ...builder.functions import cast, fill, reduce, require, where
from ...builder.ir.axes import ComponentAxis
from ...builder.ir.boundaries import (
    Clamp,
    Fixed,
    Rule,
    Sides,
    amount_of,
    ghost_of,
)
from ...builder.ir.dtypes import INT64, Type
from ...builder.ir.failures import Failure
from ...builder.ir.graph import (
    Graph,
    Index,
    Load,
    Node,
    Pad,
    Size,
    Solve,
    Stack,
    Store,
    operands_first,
)
from ...builder.ir.program import Kernel, Program
from ...builder.ir.statics import Static
from ...builder.tables import at
from ...builder.values import Value
from ...errors import Location, WrongValueError, attributed_to
from .checks import Extended, check_fit
from .constants import is_zero, known
from .grid import Grid


def with_walls(program: Program, grid: Grid) -> Program:
    def graph_of(kernel: Kernel) -> Graph:
        graph = kernel.graph
        if not any(_meets_wall(node, grid) for node in graph.all_nodes):
            return graph
        return graph.rewritten(partial(_rewritten, kernel, grid))

    return program.with_graphs(graph_of) if grid.axes("filled") else program


def _meets_wall(node: Node, grid: Grid) -> bool:
    op = node.op
    return isinstance(op, Solve) and op.walls != "ignored" and op.axis in grid.axes("filled")


def _rewritten(kernel: Kernel, grid: Grid, written: Node, node: Node) -> Node:
    solve = node.args[0] if isinstance(node.op, Pad) else node
    if not (isinstance(solve.op, Solve) and _meets_wall(solve, grid)):
        return node
    axis, walls = solve.op.axis, solve.op.walls
    with attributed_to(solve.origin.at):
        if node is solve and walls == "unsaid":
            operands = _unless_walls_matter(written, solve, axis, kernel, grid)
        elif node is not solve and walls == "filled":
            operands = _folded(solve, axis, node, kernel, grid)
        else:
            return node
    plain = replace(solve, op=replace(solve.op, walls="ignored"), args=operands)
    return plain if node is solve else replace(node, args=(plain,))


def _unless_walls_matter(
    written: Node, solve: Node, axis: int, kernel: Kernel, grid: Grid
) -> tuple[Node, ...]:
    """A wall matters if an end row reaches past it, and the cell there need not be zero."""
    lower, diagonal, upper, rhs = solve.args
    stored = [
        store.static
        for store in kernel.graph.stores
        if axis in store.static.axes and _holds(store, written)
    ]
    boundaries = [grid.rules_of(x, part) for x in stored for part in x.parts] or [grid.boundary]
    walls = [sides.rules for each in boundaries if isinstance(sides := each[axis], Sides)]
    for end, (coupling, level) in enumerate([(lower, 0), (upper, grid.shape[axis] - 1)]):
        rule = next((rules[end] for rules in walls if rules[end] != Fixed(0)), None)
        numbers = known(coupling, {axis: np.array(level)}, grid)
        if rule is None or is_zero(numbers):
            continue
        failure = _ambiguity(rule, axis, end, solve.origin.at)
        if numbers is not None or axis not in coupling.axes:
            raise failure.error()
        is_apart = reduce(at(Value(coupling) == 0, -end, axis=axis), "all", interior=True)
        rhs = require(Value(rhs), is_apart, failure)._node
    return lower, diagonal, upper, rhs


def _holds(store: Store, node: Node) -> bool:
    return node in operands_first(store.values, lambda each: each.args)


def _ambiguity(rule: Rule, axis: int, end: int, where: Location) -> Failure:
    return Failure(
        WrongValueError,
        f"the solve's {('first `lower`', 'last `upper`')[end]} is not zero, so it reaches the wall "
        f"{rule!r} on axis {axis}, and nothing says whether that wall applies.",
        "pass fill=u to solve between the walls of the array u, or fill=False if the end rows "
        "already hold them.",
        where,
    )


def _folded(solve: Node, axis: int, padded: Node, kernel: Kernel, grid: Grid) -> tuple[Node, ...]:
    lower, diagonal, upper, rhs = map(Value, solve.args)
    index = Value(nodes.leaf(Index(axis), Type(INT64, True), kernel.owner, [axis]))
    size = Value(nodes.leaf(Size(axis), Type(INT64, True), kernel.owner))
    sides = [
        each for k in padded.parts if isinstance(each := grid.rules_at(padded, k)[axis], Sides)
    ]
    outwards, inwards = (lower, upper), [upper, lower]
    for end, is_end in enumerate([index == 0, index == size - 1]):
        rules = [each.rules[end] for each in sides]
        for rule in rules:
            check_fit(
                rule, axis, Extended("the solution", solve.dtype, solve.axes, solve.origin.at)
            )
        edge, inner, rest = zip(*map(_first_ghost, rules), strict=True)
        if any(edge):
            diagonal = _added(diagonal, is_end, outwards[end], edge, solve)
        if any(inner):  # on an axis of one cell, that is the edge cell too
            diagonal = _added(diagonal, is_end & (size == 1), outwards[end], inner, solve)
            inwards[end] = _added(inwards[end], is_end, outwards[end], inner, solve)
        if any(amounts := [amount_of(rule) or 0 for rule in rules]):
            ghost = _by_component(rest, solve) * _by_component(amounts, solve)
            counts = is_end & (_by_component([*map(bool, amounts)], solve) != 0)
            rhs = where(counts, rhs - outwards[end] * ghost, rhs)
    return tuple(each._node for each in (inwards[1], diagonal, inwards[0], rhs))


def _added(entry: Any, is_end: Any, coupling: Value, weights: Sequence[int], solve: Node) -> Any:
    weight = _by_component(weights, solve)
    return where(is_end & (weight != 0), entry + coupling * weight, entry)


def _first_ghost(rule: Rule) -> tuple[int, int, int]:
    """The first cell outside, as weights of the edge cell, of the next, and of the amount."""
    ghost = ghost_of(rule)
    return ghost.sign * (ghost.image(1) == 0), ghost.sign * (ghost.image(1) == 1), ghost.weight(1)


def _by_component(amounts: Sequence[Any], solve: Node) -> Value:
    """One value where all are alike, so that the components still share their elimination."""

    def value(amount: Any) -> Node:
        if isinstance(amount, Static):
            load = nodes.leaf(Load(amount), amount.type, amount.owner, amount.axes)
            amount = fill(Value(load), Clamp())
        return nodes.converted(cast(amount, solve.dtype)._node, solve.type)

    if len(set(amounts)) == 1:
        return Value(value(amounts[0]))
    return Value(
        replace(
            nodes.derived(Stack(), [*map(value, amounts)]), own_axis=ComponentAxis(len(amounts))
        )
    )
