"""Settles which walls apply to each load, fill and store. It comes before the checks."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from ...builder import geometry, nodes
from ...builder.functions import where
from ...builder.ir import graph as ops
from ...builder.ir.boundaries import Boundary, Formula, with_amounts, with_rules
from ...builder.ir.graph import Graph, Node, Store, nodes_under, operands_first, rebuilt
from ...builder.ir.program import Kernel, Program, stored_by
from ...builder.ir.statics import Static
from ...builder.values import Value
from ...errors import WrongValueError, attributed_to
from ..semantics.grid import Grid
from .closures import Closures


def settle_walls(program: Program, grid: Grid, closures: Closures) -> Program:
    """No `Closure`, `Timed` or `Stretched` is left, and what is stored on faces is a fill."""
    stored = stored_by(*program.kernels)

    def rewrite(_: Node, node: Node) -> Node:
        with attributed_to(node.origin.at):
            match node.op:
                case ops.Closure(accuracy):
                    return (
                        _closed(node.args[0], accuracy, closures)
                        if grid.axes("filled")
                        else node.args[0]
                    )
                case ops.Timed():
                    return _timed(node, stored, grid)
                case ops.Apply("where") if isinstance(test := node.args[0].op, ops.Stretched):
                    return node.args[1 if grid.ruler(test.axis).stretched else 2]
        return node

    def graph_of(kernel: Kernel) -> Graph:
        graph = kernel.graph
        if grid.staggered:
            graph = _with_sweeps_on_faces(graph)
            graph = replace(graph, stores=tuple(_held(each, grid) for each in graph.stores))
        is_marked = any(isinstance(x.op, _MARKERS) for x in graph.all_nodes)
        return graph.rewritten(rewrite) if is_marked else graph

    return program.with_graphs(graph_of)


_MARKERS = ops.Closure | ops.Timed | ops.Stretched


def _with_sweeps_on_faces(graph: Graph) -> Graph:
    """A scan or a solve that is stored on faces makes all of them, unless cells have it too."""

    def operands(node: Node) -> tuple[Node, ...]:
        return node.args if isinstance(node.op, ops.Elementwise) else ()

    def sweeps(values: Iterable[Node], axes: Container[int]) -> set[object]:
        under = operands_first(list(values), operands)
        return {
            _sweep(x) for x in under if isinstance(x.op, ops.Scan | ops.Solve) and x.op.axis in axes
        }

    found = set[object]().union(*(sweeps(x.values, x.static.faces) for x in graph.stores))
    for store in graph.stores if found else ():
        found -= sweeps(store.values, set(store.static.axes) - store.static.faces)
    for node in graph.nodes if found else ():
        if isinstance(node.op, ops.Shift):
            found -= sweeps(node.args, [a for a, n in enumerate(node.op.offset(graph.ndim)) if n])

    def rewrite(written: Node, node: Node) -> Node:
        if isinstance(node.op, ops.Scan | ops.Solve) and _sweep(written) in found:
            return replace(node, op=replace(node.op, on_faces=True))
        return node

    return graph.rewritten(rewrite) if found else graph


def _sweep(node: Node) -> object:
    """The results of one scan share a body."""
    return node.op.body if isinstance(node.op, ops.Scan) else node


def _held(store: Store, grid: Grid) -> Store:
    """The walls hold a stored value as they do a loaded one: at its own time, if it has one."""
    static = store.static
    if not static.faces & grid.axes("filled"):
        return store

    def filled(part: int | None) -> Node:
        node = source = store.value(part)[0]
        while isinstance(source.op, ops.Cast | ops.Component | ops.Hint):
            source = source.args[0]
        for axis in set(static.axes) - node.axes:
            index = geometry.index(static.owner, axis)
            node = where(True, Value(node), Value(nodes.converted(index._node, node.type)))._node
        node = nodes.derived(ops.Pad(static, None if node.width else part), [node])
        is_timed = isinstance(source.op, ops.Timed)
        return nodes.derived(source.op, [node, *source.args[1:]]) if is_timed else node

    with attributed_to(store.at):
        parts = static.parts[: 1 if store.values[0].width else None]
        return replace(store, values=tuple(map(filled, parts)))


def _as_fill(node: Node) -> tuple[Node, ops.Pad]:
    if isinstance(node.op, ops.Load):
        node = replace(node, op=ops.Pad(node.op.static), args=(node,))
    assert isinstance(node.op, ops.Pad)
    return node, node.op


def _is_padded(node: Node) -> bool:
    return isinstance(node.op, ops.Load | ops.Pad) and bool(node.axes)


def _changed(root: Node, under: tuple[Node, ...], change: Callable[[Node], Node | None]) -> Node:
    """Only what depends on a change is made again, since a scan is not shared with its copy."""
    affected: dict[Node, None] = {}
    for node in under:
        if (_is_padded(node) and change(node)) or any(arg in affected for arg in node.args):
            affected[node] = None

    def rewrite(_: Node, node: Node) -> Node:
        return (_is_padded(node) and change(node)) or node

    return rebuilt(affected, rewrite).get(root, root)


def _closed(field: Node, accuracy: int, closures: Closures) -> Node:
    """A field that the kernel has shifted by itself keeps its usual cells outside."""

    def operands(node: Node) -> tuple[Node, ...]:
        return node.args if isinstance(node.op, ops.Elementwise) else ()

    def change(node: Node) -> Node | None:
        node, op = _as_fill(node)
        closed = replace(node, op=replace(op, accuracy=accuracy))
        return closed if not op.accuracy and closures.are_needed(closed) else None

    under = operands_first([field], operands)
    is_shifted = any(isinstance(node.op, ops.Shift) for node in under)
    return field if is_shifted else _changed(field, under, change)


def _timed(marker: Node, stored: set[Static], grid: Grid) -> Node:
    value, time, clock = marker.args
    read = {x.op.static for x in nodes_under([clock]) if isinstance(x.op, ops.Load)}
    terms = [each for each in _terms(clock) if each in stored or len(read) == 1]
    changing = set(terms) if len(terms) == 1 else read & stored

    @cache
    def at_time(amount: Any) -> Any:
        if isinstance(amount, Static) and amount in changing:
            load = nodes.leaf(ops.Load(amount), amount.type, amount.owner)
            return at_time(Formula(load))
        under = nodes_under([amount.node]) if isinstance(amount, Formula) else ()
        loads = {x: x.op.static for x in under if isinstance(x.op, ops.Load)}
        if changing.isdisjoint(loads.values()):
            return amount
        if len(terms) != 1:
            name = next(static.name for static in loads.values() if static in changing)
            raise WrongValueError(
                f"a wall depends on {name!r}, as the time does, so it cannot follow the stages.",
                "keep the time in a scalar t, write the wall in that, and pass time=b.load(t).",
            )

        def rewrite(old: Node, node: Node) -> Node:
            return nodes.converted(time, node.type) if loads.get(old) in changing else node

        return Formula(rebuilt(under, rewrite)[amount.node])

    def rules(boundary: Boundary, axes: frozenset[int]) -> Boundary:
        return tuple(
            with_rules(each, lambda rule: with_amounts(rule, at_time)) if axis in axes else each
            for axis, each in enumerate(boundary)
        )

    def change(node: Node) -> Node | None:
        node, op = _as_fill(node)
        usual = tuple(grid.rules_at(node, part) for part in node.parts)
        timed = tuple(rules(each, node.axes) for each in usual)
        return (
            None if op.resolved or timed == usual else replace(node, op=replace(op, resolved=timed))
        )

    def operands(node: Node) -> tuple[Node, ...]:
        return () if isinstance(node.op, ops.Pad) and node.op.resolved else node.args

    return _changed(value, operands_first([value], operands), change)


def _terms(total: Node) -> Iterator[Static]:
    """The scalars that it is a sum of, with other terms."""
    match total.op:
        case ops.Load(static) if static.is_scalar:
            yield static
        case ops.Cast() | ops.Apply("subtract"):
            yield from _terms(total.args[0])
        case ops.Apply("add"):
            yield from (static for arg in total.args for static in _terms(arg))
