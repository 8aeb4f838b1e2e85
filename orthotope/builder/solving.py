"""Records what `m.solver` is given."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

from ..arguments import whole_number
from ..errors import WrongTypeError, WrongValueError, user_line
from .ir.dtypes import FLOAT32, is_bool, is_complex, is_inexact, real_part
from .ir.graph import Load
from .ir.program import Solver
from .ir.statics import Static
from .tracing import Builder, record
from .values import as_operand, components_of, nodes_of

_STEPS = 1000


class Tolerance(NamedTuple):
    rtol: float
    atol: float
    steps: int
    is_strict: bool

    @classmethod
    def of(cls, unknown: Static, rtol: object, atol: object, steps: object) -> Tolerance:
        usual = 1e-6 if real_part(unknown.dtype) == FLOAT32 else 1e-8
        most = _STEPS if steps is None else whole_number(steps, "steps", least=1)
        relative = usual if rtol is None else _size(rtol, "rtol", 1)
        return cls(relative, _size(atol, "atol", math.inf), min(most, 2**62), rtol is not None)


def _size(number: object, name: str, limit: float) -> float:
    if isinstance(number, bool) or not isinstance(number, Real):
        raise WrongTypeError(f"{name} cannot be {number!r}.", "pass a number, such as 1e-8.")
    if not 0 <= float(number) < limit:
        raise WrongValueError(f"{name} cannot be {number}.", f"use 0 or more, below {limit}.")
    return float(number)


def check_unknown(static: Static) -> None:
    if not static.axes or not is_inexact(static.dtype):
        raise WrongTypeError(
            f"{static!r} cannot be solved for.", "use an array of floats or of complex numbers."
        )


def returned(
    function: Any,
    what: str,
    like: Static,
    b: Builder,
    *args: Any,
    instead: Mapping[Static, Static] | None = None,
) -> Any:
    """What a function of the builder gives for each number in an array."""
    try:
        inspect.signature(function).bind(b, *args)
    except TypeError:
        raise WrongTypeError(
            f"the {what} must be a function of {'b and the state' if args else 'b alone'}.",
            f"write it as `def f({'b, v' if args else 'b'})`, with no @m.kernel.",
        ) from None
    with b._only_loading(instead or {}):
        found = function(b, *args)
    if found is None:
        raise WrongTypeError(f"the {what} returns nothing.", "end it with return.")
    found = as_operand(found)
    dtype, is_vector = nodes_of(found)[0].dtype, bool(components_of(found))
    if is_bool(dtype):
        raise WrongTypeError(f"the {what} is true or false.", "write x - y, and not x == y.")
    if is_complex(dtype) and not is_complex(like.dtype):
        raise WrongTypeError(
            f"the {what} is complex, and {like.name!r} is real.", "declare the array as complex."
        )
    if is_vector and not like.components:
        raise WrongTypeError(
            f"the {what} has several values, and {like.name!r} has no components.",
            "declare the array with components=, one for each equation.",
        )
    if like.components and not is_vector and not args:
        raise WrongTypeError(
            f"the {what} is one value, and {like.name!r} has components.",
            "return an om.Vector, with an equation for each.",
        )
    return found


def solver(
    name: str,
    title: str,
    unknown: Static,
    residual: Callable[[Builder], Any],
    reports: tuple[Static, Static],
    tolerance: Tolerance,
    *,
    is_step: bool = False,
) -> Solver:
    def stores(b: Builder) -> None:
        b.store(unknown, returned(residual, "residual", unknown, b))
        if unknown.faces:  # what the walls make of this one is no part of the residual
            b.store(unknown, 0)
        for static in reports:
            b.store(static, 0)

    graph = record(unknown.owner, stores)
    if all(node.op != Load(unknown) for node in graph.nodes):
        raise WrongValueError(
            f"the residual of {title!r} does not depend on {unknown.name!r}.",
            f"write it in terms of b.load({unknown.name}).",
        )
    return Solver(unknown.owner, name, user_line(), graph, title, *tolerance, is_step)
