"""Forward mode: for each value, a tangent that is linear in the tangents of the statics."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ...builder import geometry, nodes
from ...builder.ir import graph as ops
from ...builder.ir.boundaries import with_amounts, with_rules
from ...builder.ir.dtypes import Type, is_float
from ...builder.ir.graph import Graph, Node, Origin, Store, operands_first
from ...builder.ir.operations import evaluate
from ...builder.ir.statics import Static
from ...builder.scans import carry_like, scanned
from ...builder.values import Value, as_operand, nodes_of
from ...errors import WrongValueError, attributed_to
from ..expansion.padding import stacked
from .cells import Cells
from .partials import PARTIALS, STEPS, Factored, Only
from .shapes import Shape, component, is_finite, shifted, spread, step_along, where, zero_like

Tangent = Node | None  # None is zero. It may vary along fewer axes than its value.


def differentiable(node: Node) -> Sequence[Node]:
    """The operands through which a small change can reach it."""
    match node.op:
        case _ if not is_float(node.dtype):
            return ()
        case ops.Apply("where", is_patch):
            known = False if is_patch else nodes.literal(node.args[0])
            return node.args[1:] if known is None else [node.args[1 if known else 2]]
        case ops.Apply(name) if name in STEPS:
            return ()
        case ops.Apply("copysign") | ops.Require():
            return node.args[:1]
    return [arg for arg in node.args if is_float(arg.dtype)]


class Linearisation:
    """Of an explicit graph. With `guards`, a tangent of zero stays zero, whatever its factor."""

    def __init__(
        self, graph: Graph, cells: Cells, tangents: Mapping[Static, Static], guards: bool
    ) -> None:
        self._cells, self._statics, self._guards = cells, tangents, guards
        self._ndim = graph.ndim
        self._tangents: dict[Node, Tangent] = {}
        self._scans: dict[ops.Body, dict[int, Node]] = {}
        self.stores = tuple(self._store(x) for x in graph.stores if x.static in tangents)

    def _store(self, store: Store) -> Store:
        values = tuple(x or zero_like(store.values[0]) for x in self._of(store.values))
        return replace(store, static=self._statics[store.static], values=values)

    def _of(self, values: Iterable[Node]) -> list[Tangent]:
        def unseen(node: Node) -> Sequence[Node]:
            return () if node in self._tangents else differentiable(node)

        for node in operands_first(values := list(values), unseen):
            if node not in self._tangents:
                with attributed_to(node.origin.at):
                    self._tangents[node] = found = self._tangent(node)
                if found and node.origin.name:
                    found.origin.name = found.origin.name or f"d_{node.origin.name}"
        return [self._tangents[node] for node in values]

    def _tangent(self, node: Node) -> Tangent:
        operands = differentiable(node)
        given = [self._tangents[arg] if arg in operands else None for arg in node.args]
        match node.op:
            case ops.Load(static) | ops.Take(static) if static in self._statics:
                return _like(replace(node, op=type(node.op)(self._statics[static])), node.args)
            case ops.Scan() as op if is_float(node.dtype):
                is_taken = (
                    x.op.table in self._statics for x in op.body.steps if isinstance(x.op, ops.Take)
                )
                return self._scan(node, op)[op.number] if any(given) or any(is_taken) else None
        return self._rule(node, given) if any(given) else None

    def _rule(self, node: Node, given: list[Tangent]) -> Node:
        def whole(number: int) -> Node:
            arg = node.args[number]
            return spread(given[number] or zero_like(arg), Shape.of(arg))

        first = next(filter(None, given))
        match node.op:
            case ops.Apply("where") if len(differentiable(node)) == 1:
                return first
            case ops.Apply("where"):
                return where(node.args[0], *(x or zero_like(node) for x in given[1:]))
            case ops.Apply(name):
                return self._applied(node, name, given)
            case ops.Require():
                return first
            case ops.Cast():
                return nodes.converted(first, Type(node.dtype))
            case ops.Shift() | ops.Hint():
                return nodes.derived(node.op, [first])
            case ops.Component(number):
                return component(first, number)
            case ops.Stack():
                return stacked([x or zero_like(node) for x in given])
            case ops.Pad(resolved=every) as op:
                plain = (tuple(with_rules(x, _homogeneous) for x in each) for each in every)
                return _like(replace(node, op=replace(op, resolved=tuple(plain))), [whole(0)])
            case ops.Reduce(combine) | ops.Total(combine) if combine != "add":
                return self._extreme(node, whole(0))
            case ops.Solve(axis):
                return self._solve(node, axis, given)
        operands = (whole(k) if is_float(x.dtype) else x for k, x in enumerate(node.args))
        return _like(node, [*operands])  # sums, gathers and scatters are linear

    def _applied(self, node: Node, name: str, given: list[Tangent]) -> Node:
        if name not in PARTIALS:
            raise WrongValueError(
                f"{name} has no derivative, and the result depends on it.",
                "compute the value in another way, or leave out of `wrt` what it is made from.",
            )
        found = PARTIALS[name](*map(Value, (*node.args, node)))
        own, common = found if isinstance(found, Factored) else (found, 1)
        return self._product(self._sum(zip(given, own, strict=False)), common)

    def _sum(self, products: Iterable[tuple[Tangent, Any]]) -> Node:
        terms = (self._product(tangent, factor) for tangent, factor in products if tangent)
        return reduce(lambda one, other: nodes.apply("add", one, other), terms)

    def _product(self, tangent: Node, factor: Any) -> Node:
        if isinstance(factor, Only):
            return where(factor.condition._node, self._product(tangent, factor.factor))
        if isinstance(factor, int):
            return tangent if factor == 1 else nodes.apply("negative", tangent)
        number = _folded(*nodes_of(as_operand(factor)))
        if number.op == ops.Apply("negative"):  # which a sum then takes for nothing
            return nodes.apply("negative", self._product(tangent, Value(number.args[0])))
        product = nodes.derived(
            ops.Apply("multiply"), [tangent, nodes.converted(number, tangent.type)]
        )
        is_safe = not self._guards or is_finite(number)
        return product if is_safe else where((Value(tangent) != 0)._node, product)

    def _extreme(self, node: Node, tangent: Node) -> Node:
        """The cells that reach it share it equally."""
        op = node.op
        axes, interior = (op.axes, op.interior) if isinstance(op, ops.Reduce) else (None, None)
        kept = nodes.derived(ops.Hint(keep=True, is_exact=True), node.args)
        is_there = nodes.apply("equal", kept, replace(node, args=(kept,)))
        total, count = (
            Value(nodes.reduction(x, "sum", axes, interior))
            for x in (where(is_there, tangent), nodes.converted(is_there, tangent.type))
        )
        return self._product(total._node, 1 / count)

    def _solve(self, node: Node, axis: int, given: list[Tangent]) -> Node:
        """The same system, for what the changes leave over of each row."""
        lower, diagonal, upper, rhs = given
        products: list[tuple[Tangent, Any]] = [(rhs, 1), (diagonal, -Value(node))]
        for tangent, distance in ((lower, 1), (upper, -1)):
            beside = -Value(shifted(node, step_along(axis, distance, self._ndim)))
            is_inside = ~Value(self._cells.is_at(axis, distance < 0, 0))
            products.append(
                (tangent, Only(is_inside, beside) if axis in self._cells.ended else beside)
            )
        return _like(node, [*node.args[:3], spread(self._sum(products), Shape.of(node))])

    def _scan(self, node: Node, op: ops.Scan) -> dict[int, Node]:
        """A scan of the tangents alone. Its factors come from the results of the first."""
        if op.body in self._scans:
            return self._scans[op.body]
        level = self._unrolled(node, op)
        numbers = [k for k, carry in enumerate(op.body.carries) if is_float(carry.dtype)]
        firsts, carries = [], []
        for number in numbers:
            carry = op.body.carries[number]
            first = self._tangents[node.args[number]] or zero_like(carry)
            firsts.append(spread(first, Shape(frozenset(), carry.own_axis)))
            carries.append(carry_like(firsts[-1]))
            self._tangents[level[carry]] = carries[-1]
        found = self._of(level.get(x, x) for x in (op.body.results[k] for k in numbers))
        results = [x or zero_like(carry) for x, carry in zip(found, carries, strict=True)]
        running = scanned(firsts, carries, results, [], op.axis, op.reverse)
        return self._scans.setdefault(op.body, dict(zip(numbers, running, strict=True)))

    def _unrolled(self, node: Node, op: ops.Scan) -> dict[Node, Node]:
        """The carries and the steps of its body, as values on the grid."""
        owner, back = self._cells.owner, step_along(op.axis, -1 if op.reverse else 1, self._ndim)
        start = geometry.size(owner, op.axis) - 1 if op.reverse else 0
        is_first, level = (geometry.index(owner, op.axis) == start)._node, dict[Node, Node]()
        for number, carry in enumerate(op.body.carries):
            running = replace(
                node, op=replace(op, number=number), type=carry.type, own_axis=carry.own_axis
            )
            level[carry] = where(is_first, node.args[number], shifted(running, back))
        for step in op.body.steps:
            args = tuple(level.get(arg, arg) for arg in step.args)
            axes = frozenset().union(*(arg.axes for arg in args))
            level[step] = replace(step, args=args, axes=axes, carried=False)
        return level


def _like(node: Node, operands: Sequence[Node]) -> Node:
    """The same instruction, on operands that vary as its own do."""
    return replace(node, args=tuple(operands), type=Type(node.dtype), origin=Origin(node.origin.at))


def _folded(node: Node) -> Node:
    """The inverse of a constant is one too, and so can be a stencil's weight."""
    numbers = [nodes.literal(arg) for arg in node.args]
    if node.op != ops.Apply("divide") or None in numbers:
        return node
    return nodes.constant(evaluate("divide", *np.array(numbers, node.dtype)))


def _homogeneous(rule: Any) -> Any:
    return with_amounts(rule, lambda _: 0)
