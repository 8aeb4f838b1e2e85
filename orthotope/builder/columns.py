"""Work that runs along an axis, one level after another: scans and tridiagonal solves."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from . import nodes
from .dtypes import FLOAT64, Type, kind, promote
from .errors import WrongTypeError, WrongValueError
from .graph import Body, Carry, Node, Scan, Solve, operands_first
from .values import Value, Vector, as_operand, lift, nodes_of, note_names


def scan(
    f: Callable[[Any, Any], Any], xs: Any, init: Any, *, axis: int, reverse: bool = False
) -> Any:
    """The running value of `carry = f(carry, x)` along `axis`. Tuples and vectors are allowed.

    `f` is called while the kernel is declared, and again if a weak `init` must change its type.
    """
    if not callable(f):
        raise WrongTypeError(f"{f!r} is not a function.", "write om.scan(f, xs, init, axis=a).")
    inputs = [] if xs is None else _leaves(xs)
    while True:
        firsts = _leaves(init)
        carries = [_carry(first) for first in firsts]
        returned = f(_rebuilt(init, iter(carries)), xs)
        adapted = _adapted(init, returned)
        if [node.type for node in _leaves(adapted)] == [first.type for first in firsts]:
            break
        init = adapted
    results = [
        nodes.converted(n, c.type)
        for n, c in zip(_leaves(_spread(returned, adapted)), carries, strict=True)
    ]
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
    for number, result in enumerate(results):
        node = nodes.derived(Scan(along, bool(reverse), body, number), operands, result.type)
        running.append(replace(node, axes=node.axes | {along}, width=None))
    return _rebuilt(adapted, iter(running))


def solve_tridiagonal(lower: Any, diagonal: Any, upper: Any, rhs: Any, *, axis: int) -> Any:
    """The x with lower·x[k−1] + diagonal·x[k] + upper·x[k+1] = rhs in each column. No pivoting.

    It is periodic on a cyclic axis. Elsewhere the first `lower` and the last `upper` are ignored.
    """

    def solve(*operands: Node) -> Node:
        common, along = promote([node.type for node in operands]), nodes.axis_of(axis, operands)
        common = common if kind(common.dtype) == 2 else Type(FLOAT64, common.weak)
        node = nodes.derived(Solve(along), [nodes.converted(each, common) for each in operands])
        return replace(node, axes=node.axes | {along})

    return lift(solve, lower, diagonal, upper, rhs)


def _carry(first: Node) -> Node:
    return replace(nodes.leaf(Carry(), first.type, first.owner), carried=True)


def _leaves(tree: Any) -> list[Node]:
    if isinstance(tree, tuple | list | Vector):
        return [node for branch in tree for node in _leaves(branch)]
    note_names([operand := as_operand(tree)])
    return [nodes_of(operand)[0]]


def _rebuilt(tree: Any, leaves: Iterator[Node]) -> Any:
    if not isinstance(tree, tuple | list | Vector):
        return Value(next(leaves))
    return _like(tree, [_rebuilt(branch, leaves) for branch in tree])


def _like(tree: Any, branches: list[Any]) -> Any:
    if isinstance(tree, Vector):
        return Vector(branches, tree.names)
    return tree._make(branches) if hasattr(tree, "_make") else tuple(branches)


def _spread(one: Any, other: Any) -> Any:
    """`one` in the shape of `other`. A value stands for every component of a vector."""
    if not isinstance(one, tuple | list | Vector):
        if not isinstance(other, tuple | list):
            return Vector([one] * len(other), other.names) if isinstance(other, Vector) else one
    elif isinstance(one, Vector) and not isinstance(other, tuple | list | Vector):
        return one
    elif isinstance(other, tuple | list | Vector) and len(one) == len(other):
        return _like(one, [_spread(a, b) for a, b in zip(one, other, strict=True)])
    raise WrongValueError(
        "the scan's body does not return one value for each value of its init.",
        "return the new carry, in the same form as init: one value, or a tuple of that length.",
    )


def _adapted(init: Any, returned: Any) -> Any:
    """`init` in the types that the body returns, as far as it is weak."""
    if returned is None:
        raise WrongTypeError("the scan's body returns nothing.", "return the new carry.")
    init, firsts = _spread(init, returned), []
    for first, result in zip(_leaves(init), _leaves(_spread(returned, init)), strict=True):
        common = promote([first.type, result.type])
        gives_way = all(n.type.weak or n.type == common for n in (first, result))
        if not gives_way:
            raise WrongTypeError(
                f"the scan's carry starts as {first.type}, but its body returns {result.type}. "
                "Every level must hand the same type to the next.",
                f'start from a Python number, or write om.cast(..., "{first.dtype}") in the body.',
            )
        firsts.append(nodes.converted(first, common))
    return _rebuilt(init, iter(firsts))
