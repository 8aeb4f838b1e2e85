"""Splits each complex value and static into two real ones, so that no back end sees the type."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ...builder import nodes
from ...builder.formulas import CLAMPED
from ...builder.functions import patched, where
from ...builder.ir import graph as ops
from ...builder.ir.boundaries import Boundary, with_amounts, with_rules
from ...builder.ir.dtypes import Type, is_complex, real_part
from ...builder.ir.graph import Graph, Named, Node, Store, operands_first
from ...builder.ir.program import Kernel, Program
from ...builder.ir.statics import Static
from ...builder.scans import scan
from ...builder.values import Value
from ...errors import attributed_to
from ..semantics.grid import Grid
from .complex_functions import FUNCTIONS, Pair, squared_size
from .complex_solves import by_scans

_Parts = Value | Pair


def in_pairs(program: Program, grid: Grid) -> tuple[Program, Grid]:
    statics = [x for x in (*program.statics, *program.hidden) if is_complex(x.dtype)]
    hidden = tuple(plane for static in program.hidden for plane in static.planes)
    overrides = {
        (plane, part): _rules_for(grid.rules_of(static, part), number)
        for static in statics
        for number, plane in enumerate(static.planes if static.axes else ())
        for part in static.parts
    }
    tables = {plane: grid.tables[x] for x in statics if x.table for plane in x.planes}
    grid = replace(
        grid, overrides={**grid.overrides, **overrides}, tables={**grid.tables, **tables}
    )

    def graph_of(kernel: Kernel) -> Graph:
        graph = kernel.graph
        every = (*graph.all_nodes, *ops.steps_in(graph.all_nodes))
        return _Splitter(grid).graph(graph) if any(is_complex(x.dtype) for x in every) else graph

    return replace(program.with_graphs(graph_of), hidden=hidden), grid


def _rules_for(boundary: Boundary, number: int) -> Boundary:
    """Those of the real part, or of the imaginary one."""

    def part(amount: Any) -> Any:
        if isinstance(amount, Static):
            return (*amount.planes, 0)[number]
        return (amount.real, amount.imag)[number]

    return tuple(with_rules(each, lambda rule: with_amounts(rule, part)) for each in boundary)


def _real(type: Type) -> Type:
    return Type(real_part(type.dtype), type.weak)


def _alike(value: _Parts) -> list[Node]:
    """Its parts, each with the axes and components of both."""
    if isinstance(value, Value):
        return [value._node]
    real, imag = value.full()
    if (real._node.axes, real._node.own_axis) != (imag._node.axes, imag._node.own_axis):
        real, imag = where(True, real, imag), where(True, imag, real)
    return [real._node, imag._node]


class _Splitter:
    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._new: dict[Node, Any] = {}
        self._scans: dict[ops.Body, list[_Parts]] = {}

    def graph(self, graph: Graph) -> Graph:
        self._add(graph.all_nodes)
        stores = tuple(each for store in graph.stores for each in self._stores(store))
        return Graph(graph.ndim, stores, {name: self._named(x) for name, x in graph.named.items()})

    def _add(self, roots: Iterable[Node]) -> None:
        def unseen(node: Node) -> list[Node]:
            return [] if node in self._new else [arg for arg in node.args if arg not in self._new]

        for node in operands_first(roots, unseen):
            if node not in self._new:
                with attributed_to(node.origin.at):
                    self._new[node] = found = self._split(node, [self._new[x] for x in node.args])
                for part in (
                    filter(lambda x: x is not None, found) if isinstance(found, Pair) else ()
                ):
                    part._node.origin.name = part._node.origin.name or node.origin.name

    def _stores(self, store: Store) -> Iterator[Store]:
        index = tuple(self._new[node]._node for node in store.index)
        parts = zip(*(_alike(self._new[node]) for node in store.values), strict=True)
        for plane, values in zip(store.static.planes, parts, strict=True):
            yield replace(store, static=plane, values=values, index=index)

    def _named(self, named: Named) -> Named:
        values = [self._new[node] for node in named.nodes]
        if any(isinstance(each, Pair) for each in values):
            values = [each if isinstance(each, Pair) else Pair(each, None) for each in values]
        parts = [*zip(*map(_alike, values), strict=True)]
        return named._replace(nodes=sum(parts, ()), is_complex=len(parts) > 1)

    def _split(self, node: Node, args: list[Any]) -> Any:
        if isinstance(node.op, ops.Scan):
            return self._scan(node, node.op)[node.op.number]
        if node.op == ops.Apply("multiply") and node.args[0] is node.args[1]:
            size = node.args[0]
            if size.op == ops.Apply("absolute") and is_complex(size.args[0].dtype):
                return squared_size(self._new[size.args[0]])
        if not is_complex(node.dtype) and not any(isinstance(each, Pair) for each in args):
            return Value(_like(node, [each._node for each in args]))
        match node.op:
            case ops.Const(number):
                parts = (nodes.constant(x) for x in (number.real, number.imag))
                real, imag = (Value(nodes.converted(x, _real(node.type))) for x in parts)
                return Pair(
                    real if number.real or not number else None, imag if number.imag else None
                )
            case ops.Load(static) | ops.Take(static):
                operands = [each._node for each in args]
                planes = (replace(node, op=type(node.op)(plane)) for plane in static.planes)
                return Pair(*(Value(_like(each, operands)) for each in planes))
            case ops.Apply(is_patch=True):
                pairs = zip(args[1].full(), args[2].full(), strict=True)
                return Pair(*(patched(formula, args[0], limit) for limit, formula in pairs))
            case ops.Apply(name):
                if name in ("real", "imag"):
                    return Value(_alike(args[0])[name == "imag"])
                found = FUNCTIONS[name](*args)
                return (
                    found
                    if isinstance(found, Pair)
                    else Value(nodes.converted(found._node, node.type))
                )
            case ops.Cast():
                return self._cast(node, args[0])
            case ops.Shift() | ops.Hint():
                return args[0].each(lambda part: Value(nodes.derived(node.op, [part._node])))
            case ops.Component():
                return args[0].each(
                    lambda x: Value(nodes.derived(node.op, [x._node])) if x._node.width else x
                )
            case ops.Solve() as op if any(each.imag is not None for each in args[:3]):
                self._add([found := by_scans(node, op, self._grid)])
                return self._new[found]
        return Pair(*(Value(self._plane(node, args, number)) for number in (0, 1)))

    def _cast(self, node: Node, value: _Parts) -> Any:
        pair = value if isinstance(value, Pair) else Pair(value, None)
        if not is_complex(node.dtype):
            real, imag = pair.full()
            return Value(nodes.converted(((real != 0) | (imag != 0))._node, node.type))

        def converted(part: Value) -> Value:
            found = nodes.converted(part._node, _real(node.type))
            if node.own_axis != node.args[0].own_axis:  # it spreads a scan's init over a vector
                found = replace(nodes.derived(ops.Cast(), [found]), own_axis=node.own_axis)
            return Value(found)

        return pair.each(converted)

    def _plane(self, node: Node, args: list[Any], number: int) -> Node:
        """One part, for an instruction that is linear in its complex operands."""
        matrix = 3 * isinstance(node.op, ops.Solve)
        operands = [each.real._node for each in args[:matrix]]
        operands += [_alike(each)[number * isinstance(each, Pair)] for each in args[matrix:]]
        if isinstance(node.op, ops.Pad):
            rules = (_rules_for(self._grid.rules_at(node, k), number) for k in node.parts)
            node = replace(node, op=ops.Pad(CLAMPED, resolved=tuple(rules)))
        return _like(node, operands)

    def _scan(self, node: Node, op: ops.Scan) -> list[_Parts]:
        body = op.body

        def grouped(parts: Iterable[Value]) -> list[Any]:
            values = iter(parts)
            is_pair = (is_complex(carry.dtype) for carry in body.carries)
            return [Pair(next(values), next(values)) if each else next(values) for each in is_pair]

        def flat(among: Iterable[Node]) -> tuple[Value, ...]:
            return tuple(Value(part) for each in among for part in _alike(self._new[each]))

        def level(carries: tuple[Value, ...], _: object) -> tuple[Value, ...]:
            for step in body.steps:
                self._new.pop(step, None)
            self._new |= dict(zip(body.carries, grouped(carries), strict=True))
            self._add(body.results)
            return flat(body.results)

        if body not in self._scans:
            firsts = flat(node.args[: len(body.carries)])
            found = scan(level, flat(node.args), firsts, axis=op.axis, reverse=op.reverse)
            self._scans[body] = grouped(found)
        return self._scans[body]


def _like(node: Node, operands: list[Node]) -> Node:
    """The same instruction on real operands, which have the axes of those that it had."""
    return replace(node, args=tuple(operands), type=_real(node.type))
