"""Derivatives of a solver's result, by the implicit function theorem.

If F(u, θ) = 0, then J du = −∂F/∂θ dθ. That is one more linear solve, and so is its transpose.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...builder import nodes
from ...builder.functions import cast, maximum, where
from ...builder.ir import program
from ...builder.ir.dtypes import FLOAT64, Type, as_dtype
from ...builder.ir.graph import Apply, Graph, Node, Store
from ...builder.ir.program import Kernel, Routine, Solver
from ...builder.ir.statics import Static
from ...builder.values import Value
from ...errors import attributed_to
from .cells import Cells
from .jacobian import Jacobian, part_of
from .linearise import Linearisation
from .shapes import is_finite, load, zero_like
from .transpose import linear_nodes

_ACTIVE, _FLOATING = 1, 2  # kinds of cell; the second is live in a field that has no fixed level


class Sweeps(NamedTuple):
    forward: Routine
    reverse: Routine
    taped: tuple[Static, ...]


def with_tangent(
    solver: Solver, graph: Graph, cells: Cells, tangents: Mapping[Static, Static]
) -> Routine:
    """`graph` has its equations, made explicit."""
    if not (stores := Linearisation(graph, cells, tangents, guards=False).stores):
        return solver
    first = replace(solver, name=cells.unused(f"{solver.name}_value"))
    calls = first, _linear_solver(solver, "tangent", stores, cells)
    return program.Sequence(solver.owner, solver.name, solver.at, calls)


def _linear_solver(solver: Solver, suffix: str, stores: Sequence[Store], cells: Cells) -> Solver:
    reports = (cells.like(static, suffix) for static in solver.reports)
    zeros = (Store(x, (zero_like(load(x)),), None, solver.at) for x in reports)
    graph = Graph(solver.graph.ndim, (*stores, *zeros), is_total=True)
    name, rtol = cells.unused(f"{solver.title}_{suffix}"), solver.rtol or 1e-8
    return Solver(
        solver.owner, name, solver.at, graph, name, rtol, 0, solver.steps, False, is_derived=True
    )


def sweeps(
    solver: Solver,
    tape: Graph,
    transposed: Graph,
    cotangents: Mapping[Static, Static],
    changing: Collection[Static],
    cells: Cells,
) -> Sweeps:
    """From those of a kernel that stores its residuals. The cotangents hold the multipliers."""

    def kernel(suffix: str, stores: Sequence[Store]) -> Kernel:
        graph = replace(transposed, stores=tuple(stores))
        return Kernel(solver.owner, cells.unused(f"{solver.name}_{suffix}"), solver.at, graph)

    def sequence(suffix: str, *calls: Routine) -> Routine:
        name = cells.unused(f"{solver.name}_{suffix}")
        return program.Sequence(solver.owner, name, solver.at, calls)

    def stored(arrays: Mapping[Static, Static], values: Sequence[Any]) -> list[Store]:
        rest = (
            nodes.converted(x._node, arrays[static].type)
            for x, (static, _) in zip(values, fields, strict=True)
        )
        return [
            Store(arrays[x], tuple(next(rest) for _ in x.parts), None, solver.at)
            for x in jacobian.unknowns
        ]

    own = tuple(store for store in solver.equations.stores if store.static in cotangents)
    if not own:
        return Sweeps(solver, kernel("adjoint", transposed.stores), ())
    with attributed_to(solver.at):
        jacobian = Jacobian(replace(solver.equations, stores=own), cells)
        fields, is_taped = jacobian.fields, not jacobian.reads.isdisjoint(changing)
        small: dict[str, Any] = {"type": Type(as_dtype("int8")), "is_taped": is_taped}
        kinds = {x: cells.like(x, "kind", **small) for x in jacobian.unknowns}
        saved = {x: cells.like(x, "cotangent") for x in jacobian.unknowns}
        classify, kind = stored(kinds, _kinds(jacobian)), jacobian.of_arrays(kinds)

        given, floats = jacobian.of_arrays(cotangents), [each == _FLOATING for each in kind]
        means = [cells.like(solver.reports[1], "mean", type=Type(FLOAT64)) for _ in fields]
        start = [
            *stored(saved, given),
            *stored(cotangents, [cast(0, jacobian.dtype)] * len(fields)),
        ]
        for static, test, x in zip(means, floats, given, strict=True):
            total, count = (jacobian.total(cast(each, float)) for each in (where(test, x, 0), test))
            start.append(Store(static, ((total / maximum(count, 1))._node,), None, solver.at))

        own_cotangents = {cotangents[static] for static in jacobian.unknowns}
        products = {x.static: x for x in _unguarded(transposed, own_cotangents).stores}
        pairs = zip(fields, jacobian.of_arrays(saved), strict=True)
        sums = [Value(part_of(*products[cotangents[x]].value(part))) + y for (x, part), y in pairs]
        levels = (
            where(x, cast(Value(load(y)), jacobian.dtype), 0)
            for x, y in zip(floats, means, strict=True)
        )
        residuals = [
            where(k >= _ACTIVE, x - y, 0) for k, x, y in zip(kind, sums, levels, strict=True)
        ]
        last = stored(
            cotangents, [where(k >= _ACTIVE, 0, x) for k, x in zip(kind, sums, strict=True)]
        )
        others = [x for x in transposed.stores if all(x.static is not y.static for y in last)]
        reverse = sequence(
            "reverse",
            *[kernel("kinds", classify)] * (not is_taped),
            kernel("adjoint_start", start),
            _linear_solver(solver, "adjoint", stored(cotangents, residuals), cells),
            kernel("adjoint_end", [*others, *last]),
        )
    kept = [*tape.stores, *classify * is_taped]
    forward = sequence("taping", solver, kernel("tape", kept)) if kept else solver
    return Sweeps(forward, reverse, tuple(store.static for store in kept))


def _unguarded(graph: Graph, cotangents: Collection[Static]) -> Graph:
    """Truly linear. Where a guard kept a NaN on land from a cotangent of zero, it is now zero."""
    linear = linear_nodes(graph.nodes, cotangents)

    def finite(written: Node, node: Node) -> Node:
        if written in linear or is_finite(node):
            return node
        found: Value = where(abs(Value(node)) < math.inf, Value(node), 0)
        return found._node

    def rewrite(written: Node, node: Node) -> Node:
        if node.op == Apply("where") and written.args[0] in linear:
            return node.args[1]
        if node.op == Apply("multiply") and written in linear:
            return replace(node, args=tuple(map(finite, written.args, node.args)))
        return node

    return graph.rewritten(rewrite)


def _kinds(jacobian: Jacobian) -> list[Value]:
    live = [cast(each, bool) for each in jacobian.live()]
    every = zip(jacobian.active(), live, jacobian.floats(live), strict=True)
    return [where(x & floats, _FLOATING, cast(active, "int8")) for active, x, floats in every]
