"""Chooses what the forward sweep keeps for the reverse one: a minimum cut through the graph.

On one side lie the statics that change, and on the other the factors of the linear graph. A value
on the cut is taped, and those after it are computed again.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import networkx as nx

from ...builder import nodes
from ...builder.formulas import UNREAD
from ...builder.ir import graph as ops
from ...builder.ir.boundaries import Sides
from ...builder.ir.graph import Graph, Node, Store, rebuilt, steps_in
from ...builder.ir.operations import OPERATIONS
from ...builder.ir.statics import Static
from ...builder.values import Value
from ...errors import attributed_to, user_line
from ..boxes import here
from ..semantics.bounds import required_regions
from .cells import Cells, as_index
from .shapes import Shape, index_along, load, spread, take

_BYTE = 32  # the operations that it is worth repeating to tape one less
_EXACT = ops.Hint(keep=True, is_exact=True)
_WHOLE_AXIS = 16  # what a reduction, a column or a gather costs in each cell


class Taped(NamedTuple):
    stores: tuple[Store, ...]  # for the forward sweep to make
    graph: Graph  # the linear one, which reads the tape and nothing that changes


def taped(
    graph: Graph,
    linear: Collection[Node],
    changing: Collection[Static],
    cells: Cells,
) -> Taped:
    chosen = _cut(graph, linear, changing, cells)
    stores: list[Store] = []
    tables: dict[Static, Static] = {}
    for table in (each for each in chosen if isinstance(each, Static)):
        tables[table] = cells.like(table, "taped", is_taped=True, type=table.type)
        stores.append(table_copy(table, tables[table], cells))
    values, loads = set(chosen), dict[Any, Node]()

    def rewrite(written: Node, node: Node) -> Node:
        with attributed_to(node.origin.at):
            if written in values:
                if (key := _identity(written)) not in loads:
                    store, loads[key] = _kept(written, cells)
                    stores.append(store)
                return loads[key]
            match node.op:
                case ops.Take(table) if table in tables:
                    return replace(node, op=ops.Take(tables[table]))
                case ops.Require():  # it has held
                    return spread(node.args[0], Shape.of(node))
        return node

    graph = graph.with_nodes(rebuilt(graph.nodes, rewrite, in_scans=True))
    return Taped(tuple(stores), graph)


def table_copy(source: Static, target: Static, cells: Cells) -> Store:
    _, index = cells.unravelled(cells.grid.tables[source])
    return Store(target, (take(source, *index),), None, user_line(), tuple(index), scatters=True)


def _identity(node: Node) -> Node | Static:
    """A kernel may load one static many times."""
    return node.op.static if isinstance(node.op, ops.Load) else node


def _kept(node: Node, cells: Cells) -> tuple[Store, Node]:
    """Its store to the tape, and what reads that."""
    key, at = _identity(node), node.origin.at
    name = f"{key.name if isinstance(key, Static) else node.origin.name or 'value'}_taped"
    if not node.axes:
        length = cells.grid.size(node.row) if node.row else 1
        table = cells.table(name, node.type, length, is_taped=True)
        entry = index_along(node.row) if node.row else as_index(Value(nodes.constant(0)))
        return Store(table, (node,), None, at), take(table, entry)
    found = load(static := cells.array(name, node, is_taped=True))
    if node.axes & cells.filled and not isinstance(key, Static):  # a load has its `Pad` already
        rules = tuple(UNREAD if isinstance(each, Sides) else each for each in cells.grid.boundary)
        found = nodes.derived(ops.Pad(UNREAD, resolved=(rules,) * len(node.parts)), [found])
    return Store(static, (node,), None, at), found


def _operands(node: Node) -> Sequence[Node | Static]:
    match node.op:
        case ops.Require():
            return node.args[:1]
        case ops.Load(static) | ops.Take(static):
            return [*node.args, static]
    return [*node.args, *(x.op.table for x in steps_in([node]) if isinstance(x.op, ops.Take))]


def _cut(
    graph: Graph,
    linear: Collection[Node],
    changing: Collection[Static],
    cells: Cells,
) -> list[Node | Static]:
    """Each value is two vertices, and the edge between them costs its bytes."""
    needed = required_regions(graph, cells.filled, cells.open)
    network: nx.DiGraph[Any] = nx.DiGraph()
    network.add_nodes_from(["state", "factors"])
    numbers: dict[Node | Static, int] = {}  # which hash alike in every process

    def vertex(value: Node | Static, size: float, work: float) -> None:
        numbers[value] = k = len(numbers)
        network.add_edge(2 * k, 2 * k + 1, **_capacity(_BYTE * size))
        network.add_edge("state", 2 * k, **_capacity(work))

    for node in graph.nodes:
        for static in (x for x in _operands(node) if x in changing and x not in numbers):
            assert isinstance(static, Static)
            vertex(
                static, math.prod(cells.grid.allocation(static)) * static.dtype.itemsize, math.inf
            )
        sources = [2 * numbers[x] + 1 for x in _operands(node) if x in numbers]
        if node in linear:
            network.add_edges_from((x, "factors") for x in sources)
        elif sources:
            is_whole = needed[node] == here(graph.ndim) and bool(node.axes or not node.width)
            size = _entries(node, cells) * node.dtype.itemsize
            vertex(
                node,
                size if is_whole else math.inf,
                math.inf if node.op == _EXACT and is_whole else _work(node, cells),
            )
            network.add_edges_from((x, 2 * numbers[node]) for x in sources)
    roots = (x for store in graph.stores for x in store.index if x in numbers)
    network.add_edges_from((2 * numbers[x] + 1, "factors") for x in roots)
    _, (before, _) = nx.minimum_cut(network, "state", "factors")
    cut = {x for x, k in numbers.items() if 2 * k in before and 2 * k + 1 not in before}
    return [*_as_read(cut, graph)]


def _as_read(cut: Collection[Node | Static], graph: Graph) -> Iterator[Node | Static]:
    """An array or a scalar is taped through its loads."""
    for node in graph.nodes:
        if node in cut or _identity(node) in cut:
            yield node
    yield from sorted(graph.tables_read.intersection(cut), key=lambda table: table.name)


def _capacity(cost: float) -> dict[str, float]:
    return {"capacity": cost} if cost < math.inf else {}


def _entries(node: Node, cells: Cells) -> int:
    grid = cells.grid
    own = grid.size(node.own_axis) if node.own_axis else 1
    return own * math.prod(grid.extents[axis] for axis in node.axes)


def _work(node: Node, cells: Cells) -> int:
    match node.op:
        case ops.Apply(name):
            return OPERATIONS[name].cost * _entries(node, cells)
        case ops.Reduce() | ops.Total():
            return _WHOLE_AXIS * _entries(node.args[0], cells)
        case ops.Scan() | ops.Solve() | ops.Gather():
            return _WHOLE_AXIS * _entries(node, cells)
    return 0
