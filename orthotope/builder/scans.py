"""Work that runs along an axis, one level after another: scans and tridiagonal solves."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import WrongTypeError, WrongValueError, ZeroPivotError, user_line
from . import functions, nodes
from .ir.axes import ComponentAxis
from .ir.dtypes import FLOAT64, DType, Number, Type, is_inexact, promote
from .ir.failures import Failure
from .ir.graph import Body, Carry, Cast, Node, Scan, Solve, operands_first
from .ir.operations import convert
from .values import Vector, as_operand, components_of, lift, nodes_of, note_names, wrap

_MOST_TRIES = 20


def scan(
    f: Callable[[Any, Any], Any], xs: Any, init: Any, *, axis: int | str, reverse: bool = False
) -> Any:
    """Sweeps along an axis with `carry = f(carry, x)`, and returns the carry at every level.

    For example, `om.scan(lambda total, x: total + x, v, 0, axis=0)` is a cumulative sum.

    Args:
        f: A function from the previous level's carry, and `xs` at this level, to the new carry. It
            is called while the kernel is declared, perhaps more than once.
        xs: A value, a vector, a tuple of those, or `None`.
        init: The carry before the first level, which must not vary along the axis. It may be a
            tuple or a vector, and the result has the same form.
        axis: The axis to sweep along.
        reverse: Whether to start from the upper end.
    """
    if not callable(f):
        raise WrongTypeError(f"{f!r} is not a function.", "write om.scan(f, xs, init, axis=a).")
    inputs = [] if xs is None else _leaves(xs)
    first, carries, results = _traced(f, xs, init)
    firsts = _leaves(first)
    running = scanned(firsts, carries, results, inputs, axis, bool(reverse))
    return _rebuilt(first, iter(running))


def scanned(
    firsts: Sequence[Node],
    carries: Sequence[Node],
    results: Sequence[Node],
    inputs: Sequence[Node],
    axis: int | str,
    reverse: bool,
) -> list[Node]:
    """The running value of each carry. They vary as `inputs` do, even if no result reads those."""
    needed = operands_first(results, lambda node: node.args if node.carried else ())
    steps = [node for node in needed if node.carried and node not in carries]
    if any(isinstance(node.op, Carry) for node in steps):
        raise WrongValueError(
            "the body uses the carry of another scan, which is known one level at a time.",
            "carry both values in one scan, as a tuple, or use the other scan's result.",
        )
    operands = [*firsts, *dict.fromkeys([*inputs, *(n for n in needed if not n.carried)])]
    along = nodes.axis_of(axis, operands)
    if any(along in first.axes for first in firsts):
        raise WrongValueError(
            f"the scan's init varies along axis {along}, but is used only before the first level.",
            "pass a number or a value without that axis, or give the first level its own formula "
            "with om.where(b.index(axis) == 0, ...).",
        )
    body = Body(tuple(carries), tuple(steps), tuple(results))
    running = []
    for number, carry in enumerate(carries):
        node = nodes.derived(Scan(along, reverse, body, number), operands, carry.type)
        running.append(replace(node, axes=node.axes | {along}, own_axis=carry.own_axis))
    return running


def solve_tridiagonal(
    lower: Any, diagonal: Any, upper: Any, rhs: Any, *, axis: int | str, fill: Any = None
) -> Any:
    """Solves a tridiagonal system in each column along an axis, and returns the solution `x`.

    Row k is `lower[k] x[k-1] + diagonal[k] x[k] + upper[k] x[k+1] = rhs[k]`. On a periodic axis the
    system is periodic. There is no pivoting, which is safe if the diagonal dominates. A bad pivot
    stops the run with a `ZeroDivisionError`.

    Args:
        lower, diagonal, upper: The coefficients, as values or numbers.
        rhs: The right-hand side. A vector solves for each of its components.
        axis: The axis along which the columns run.
        fill: The boundary conditions of `x`, as for the rule of `om.fill`. `False` ignores the
            first `lower` and the last `upper`. Between walls, you may leave it out only if both of
            those are zero, or if the walls are `om.Fixed(0)`.
    """
    failure = Failure(
        ZeroPivotError,
        "the solve meets a zero pivot, or one so small that the answer would be wrong.",
        "make the diagonal dominant, and 1 on land; the solver does not exchange rows.",
        user_line(),
    )

    def solve(*operands: Node) -> Node:
        common, along = promote([node.type for node in operands]), nodes.axis_of(axis, operands)
        common = common if is_inexact(common.dtype) else Type(FLOAT64, common.weak)
        op = Solve(
            along, failure, "unsaid" if fill is None else "ignored" if fill is False else "filled"
        )
        node = nodes.derived(op, [nodes.converted(each, common) for each in operands])
        return replace(node, axes=node.axes | {along})

    solution = lift(solve, lower, diagonal, upper, rhs)
    return solution if fill is None or fill is False else functions.fill(solution, fill)


def most_growth(dtype: DType) -> float:
    """How many times the size of its row a pivot may be: a third of the digits go."""
    return float(2 ** round(np.finfo(dtype).nmant / 3))


def least_pivot(dtype: DType) -> float:
    """The share of its row below which a pivot is no more than rounding errors."""
    return 4 * float(np.finfo(dtype).eps)


def tiniest(dtype: DType) -> float:
    """A pivot below this counts as zero, even in a row of zeros."""
    return float(np.finfo(dtype).smallest_normal)


def _traced(f: Callable[[Any, Any], Any], xs: Any, init: Any) -> tuple[Any, list[Node], list[Node]]:
    """Calls the body until its types settle. Returns that init, its carries and their results."""

    def forms(tree: Any) -> list[tuple[Type, int | None]]:
        return [(node.type, node.width) for node in _leaves(tree)]

    first = init
    for _ in range(_MOST_TRIES):
        carries = [carry_like(node) for node in _leaves(first)]
        returned = f(_rebuilt(first, iter(carries)), xs)
        if returned is None:
            raise WrongTypeError("the scan's body returns nothing.", "return the new carry.")
        spread = _spread(init, returned)
        results = _leaves(_spread(returned, spread))
        adapted = _rebuilt(spread, map(_adapted, _leaves(spread), results))
        if forms(adapted) == forms(first):
            pairs = zip(results, carries, strict=True)
            return adapted, carries, [nodes.converted(node, carry.type) for node, carry in pairs]
        first = adapted
    raise WrongTypeError(
        "the type of the scan's carry changes at every level.", "give init a type, with om.cast."
    )


def carry_like(first: Node) -> Node:
    return replace(nodes.leaf(Carry(), first.type, first.owner, (), first.own_axis), carried=True)


def _adapted(first: Node, result: Node) -> Node:
    """`first` in the type that the body returns, if it is weak."""
    common = promote([first.type, result.type])
    if first.type.weak and not result.type.weak:
        number = nodes.literal(first.args[0] if first.width and first.args else first)
        if common == result.type or (number is not None and _holds(result.dtype, number)):
            return nodes.converted(first, result.type)
    elif first.type.weak or (
        first.type == common and result.type in (common, Type(result.dtype, True))
    ):
        return nodes.converted(first, common)
    raise WrongTypeError(
        f"the scan's carry starts as {first.type}, but its body returns {result.type}. "
        "Every level must hand the same type to the next.",
        "use om.cast, on init or in the body, so that they agree.",
    )


def _holds(dtype: DType, number: Number) -> bool:
    return bool(convert(np.array(number), dtype) == number)


# A carry is a tree. Its leaves are values, and vectors that are one node for all their components.


def _is_branch(tree: Any) -> bool:
    return isinstance(tree, tuple | list) or (
        isinstance(tree, Vector) and not nodes_of(tree)[0].width
    )


def _leaves(tree: Any) -> list[Node]:
    if _is_branch(tree):
        return [node for branch in tree for node in _leaves(branch)]
    note_names([operand := as_operand(tree)])
    return [nodes_of(operand)[0]]


def _rebuilt(tree: Any, leaves: Iterator[Node]) -> Any:
    if _is_branch(tree):
        return _like(tree, [_rebuilt(branch, leaves) for branch in tree])
    return wrap(next(leaves), components_of(tree))


def _like(tree: Any, branches: list[Any]) -> Any:
    if isinstance(tree, Vector):
        return Vector(branches, tree.names)
    return tree._make(branches) if hasattr(tree, "_make") else tuple(branches)


def _spread(one: Any, other: Any) -> Any:
    """`one` in the form of `other`. A value stands for every component of a vector."""
    is_one_many, is_other_many = (isinstance(x, tuple | list | Vector) for x in (one, other))
    if is_one_many and is_other_many and len(one) == len(other):
        if not (_is_branch(one) or _is_branch(other)):
            return one
        return _like(one, [_spread(a, b) for a, b in zip(one, other, strict=True)])
    if not is_other_many and not isinstance(one, tuple | list):
        return one
    if not is_one_many and isinstance(other, Vector):
        if _is_branch(other):
            return Vector([one] * len(other), other.names)
        alike = nodes.derived(Cast(), _leaves(one))
        return wrap(replace(alike, own_axis=ComponentAxis(len(other))), components_of(other))
    raise WrongValueError(
        "the scan's body does not return one value for each value of its init.",
        "return the new carry, in the same form as init: one value, or a tuple of that length.",
    )
