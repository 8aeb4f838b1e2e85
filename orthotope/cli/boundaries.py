"""Boundaries, spelled as in Python or more loosely. They are parsed, and never evaluated."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from ..builder.ir import boundaries
from ..builder.ir.statics import Owner
from ..errors import WrongValueError
from .spelling import by_axis, name_among

_RULES: dict[str, tuple[Callable[..., Any], str]] = {
    "cyclic": (lambda: "cyclic", "cyclic"),
    "open": (lambda: "open", "open"),
    "clamp": (boundaries.Clamp, "clamp"),
    "fixed": (boundaries.Fixed, "fixed(1)"),
    "dirichlet": (boundaries.Dirichlet, "dirichlet(0)"),
    "neumann": (boundaries.Neumann, "neumann(0)"),
    "robin": (boundaries.Robin, "robin(1, 0.5, 0)"),
    "mirror": (boundaries.Mirror, "mirror(face), mirror(cell) or mirror(face, -1)"),
    "sides": (boundaries.Sides, "sides(dirichlet(0), clamp)"),
}


def parse_boundary(
    text: str, owner: Owner, amounts: Mapping[str, Any], usual: boundaries.Boundary | None = None
) -> boundaries.Boundary:
    """`amounts` are statics and functions. An axis that is not named has its `usual` rule."""
    try:
        listed = re.fullmatch(
            r"\s*(?:\[(.*)\]|\((.*)\)|(.*?))\s*", text.replace("−", "-"), re.DOTALL
        )
        tree = ast.parse(f"axes({listed and listed[listed.lastindex or 0]})", mode="eval").body
        if not isinstance(tree, ast.Call) or bool(tree.args) == bool(tree.keywords):
            raise SyntaxError
        axes = [*tree.args, *(each.value for each in tree.keywords)]
        found = [boundaries.axis_rule(_rule(axis, amounts)) for axis in axes]
        _word(tree.func)
    except SyntaxError:
        raise WrongValueError(
            f"{text!r} cannot be read as a boundary.",
            "write one rule, or one for each axis with commas, as in 'dirichlet(0), cyclic' or "
            "'y=dirichlet(0), x=cyclic'.",
        ) from None
    if tree.keywords:
        named = by_axis(zip((str(x.arg) for x in tree.keywords), found, strict=True), owner)
        given = owner.in_order(named, f"the boundary {text!r}", is_complete=not usual)
        return tuple(own or other for own, other in zip(given, usual or given, strict=True))
    if len(found) not in (1, owner.ndim):
        raise WrongValueError(
            f"the boundary {text!r} has {len(found)} rules for {owner.ndim} dimension(s).",
            "give one rule, or one for each axis; sides(lower, upper) gives an axis two.",
        )
    return tuple(found * (owner.ndim // len(found)))


def _rule(node: ast.expr, amounts: Mapping[str, Any]) -> Any:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    name = name_among(_word(call.func), _RULES, "boundary")
    make, example = _RULES[name]

    def argument(node: ast.expr) -> Any:
        if name == "sides":
            return _rule(node, amounts)
        if (number := _number(node)) is not None:
            return number
        if name == "mirror":
            return _word(node).lower()
        if _word(node).lower() in ("true", "false") and _word(node) not in amounts:
            return _word(node).lower() == "true"
        return amounts[name_among(_word(node), amounts, "static")]

    keywords = {str(each.arg).lower(): each.value for each in call.keywords}
    try:
        given = inspect.signature(make).bind(*call.args, **keywords).arguments
    except TypeError:
        raise WrongValueError(
            f"the boundary {ast.unparse(node)!r} has the wrong arguments.",
            f"write it as in {example}.",
        ) from None
    return make(*map(argument, given.values()))


def _word(node: ast.expr) -> str:
    match node:
        case ast.Name(word) | ast.Constant(str(word)) | ast.Attribute(ast.Name(), word):
            return word
    raise SyntaxError


def _number(node: ast.expr) -> int | float | complex | None:
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
    return value if isinstance(value, int | float | complex) else None
