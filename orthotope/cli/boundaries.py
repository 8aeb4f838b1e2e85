"""Boundaries, spelled as in Python or more loosely. They are parsed, and never evaluated."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ..builder.ir import boundaries
from ..builder.ir.statics import Static
from ..errors import WrongValueError
from .spelling import name_among

_RULES: dict[str, tuple[Callable[..., Any], str]] = {
    "cyclic": (lambda: "cyclic", "cyclic"),
    "open": (lambda: "open", "open"),
    "clamp": (boundaries.Clamp, "clamp"),
    "fixed": (boundaries.Fixed, "fixed(1)"),
    "dirichlet": (boundaries.Dirichlet, "dirichlet(0)"),
    "neumann": (boundaries.Neumann, "neumann(0)"),
    "mirror": (boundaries.Mirror, "mirror(face), mirror(cell) or mirror(face, -1)"),
    "sides": (boundaries.Sides, "sides(dirichlet(0), clamp)"),
}


def parse_boundary(text: str, ndim: int, statics: Mapping[str, Static]) -> boundaries.Boundary:
    try:
        tree = ast.parse(text.strip().replace("−", "-"), mode="eval").body
        axes = tree.elts if isinstance(tree, ast.Tuple | ast.List) else [tree]
        found = [boundaries.axis_rule(_rule(axis, statics)) for axis in axes]
    except SyntaxError:
        raise WrongValueError(
            f"{text!r} cannot be read as a boundary.",
            "write one rule, or one for each axis with commas, as in 'dirichlet(0), cyclic'.",
        ) from None
    if len(found) not in (1, ndim):
        raise WrongValueError(
            f"the boundary {text!r} has {len(found)} rules for {ndim} dimension(s).",
            "give one rule, or one for each axis; sides(lower, upper) gives an axis two.",
        )
    return tuple(found * (ndim // len(found)))


def _rule(node: ast.expr, statics: Mapping[str, Static]) -> Any:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    name = name_among(_word(call.func), _RULES, "boundary")
    make, example = _RULES[name]

    def argument(node: ast.expr) -> Any:
        if name == "sides":
            return _rule(node, statics)
        if (number := _number(node)) is not None:
            return number
        if name == "mirror":
            return _word(node).lower()
        if _word(node).lower() in ("true", "false") and _word(node) not in statics:
            return _word(node).lower() == "true"
        return statics[name_among(_word(node), statics, "static")]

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


def _number(node: ast.expr) -> int | float | None:
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
    return value if isinstance(value, int | float) else None
