"""Walls whose amounts are functions of the builder."""

from __future__ import annotations

from functools import cache
from typing import Any

from ..errors import WrongTypeError, WrongValueError
from . import nodes
from .ir.boundaries import (
    AxisRule,
    Boundary,
    Clamp,
    Formula,
    Sides,
    Unread,
    parse_rules,
    with_amounts,
    with_rules,
)
from .ir.graph import Load, Node, Pad, nodes_under, rebuilt
from .ir.statics import Static, check_owner
from .values import as_operand, components_of, nodes_of

CLAMPED, UNREAD = Sides(Clamp(), Clamp()), Sides(Unread(), Unread())


def traced_rules(boundary: Any, builder: Any) -> AxisRule | Boundary:
    """One rule for all axes, or one for each, with formulas in place of functions."""

    @cache
    def traced(function: Any) -> Formula:
        return _formula(function(builder), builder)

    def amount(given: Any) -> Any:
        return traced(given) if callable(given) else given

    def along(axis: AxisRule) -> AxisRule:
        return with_rules(axis, lambda rule: with_amounts(rule, amount))

    rules = parse_rules(builder._owner.in_order(boundary, "the boundary") if builder else boundary)
    return tuple(map(along, rules)) if isinstance(rules, tuple) else along(rules)


def _formula(result: Any, builder: Any) -> Formula:
    if result is None:
        raise WrongTypeError("the wall's function returns nothing.", "return its amount.")
    root = nodes_of(operand := as_operand(result))[0]
    if components_of(operand) or root.row or root.carried:
        raise WrongTypeError(
            "the wall's function must return one value for each cell of the wall.",
            'give each component a rule of its own, with override={("name", k): ...}.',
            root.origin.at,
        )
    check_owner(root.owner, builder._owner, "the wall's formula")
    root = nodes.settled(root)
    return Formula(rebuilt(nodes_under([root]), _clamped)[root])


def _clamped(_: Node, node: Node) -> Node:
    """Arrays repeat their ends, as a profile does, or a wall could depend on itself."""
    if isinstance(node.op, Pad) and isinstance(node.op.rules, Static):
        raise WrongValueError(
            f"a wall's formula cannot borrow the walls of {node.op.rules.name!r}.",
            "give om.fill the rules themselves.",
            node.origin.at,
        )
    return nodes.derived(Pad(CLAMPED), [node]) if isinstance(node.op, Load) and node.axes else node
