"""Moves the start of a wide stencil's adjoint to the end of the call before.

Where a kernel scales a stencil, its adjoint scales first, and so needs the product all around each
tile. If it is stored beside the cotangent that it is made from, it is computed once in each cell.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from ...builder.ir import graph as ops
from ...builder.ir.graph import Graph, Node, Store, nodes_under, rebuilt
from ...builder.ir.statics import Static
from ...errors import attributed_to
from .cells import Cells
from .shapes import Shape, load, spread
from .transpose import zero_outside

Key = TypeVar("Key")
_WIDE = 8  # shifts; with fewer, the array costs more than it saves
_IN_ONE_CELL = ops.Const | ops.Load | ops.Pad | ops.Apply | ops.Cast | ops.Component


def retimed(
    graphs: Mapping[Key, Graph],
    cotangents: Collection[Static],
    others: Collection[Static],
    cells: Cells,
) -> tuple[dict[Key, Graph], tuple[Store, ...]]:
    """The reverse graphs, and the stores that must be made once before any of them runs.

    `others` are the cotangents that something else changes too.
    """
    writers = Counter(x for graph in graphs.values() for x in {x.static for x in graph.stores})
    once = {static for static in cotangents if writers[static] == 1 and static not in others}
    found = [x for graph in graphs.values() for x in _products(graph, cotangents, once, cells)]
    arrays = {
        node: cells.array(f"{source.name}_scaled", node, is_taped=False) for node, source in found
    }

    def read(written: Node, node: Node) -> Node:
        with attributed_to(written.origin.at):
            return zero_outside(load(arrays[written]), cells) if written in arrays else node

    def with_next(graph: Graph) -> Graph:
        new = {store.static: store.values[0] for store in graph.stores if store.static.axes}
        stores = (_store(arrays[node], node, new) for node, source in found if source in new)
        return replace(graph, stores=(*graph.stores, *stores))

    changed = {key: with_next(graph.rewritten(read)) for key, graph in graphs.items()}
    return changed, tuple(_store(array, node, {}) for node, array in arrays.items())


def _products(
    graph: Graph, cotangents: Collection[Static], once: Collection[Static], cells: Cells
) -> Iterator[tuple[Node, Static]]:
    """Of one cotangent and arrays that never change, with that cotangent."""
    shifts = Counter(node.args[0] for node in graph.nodes if isinstance(node.op, ops.Shift))
    for node in (x for x, count in shifts.items() if count >= _WIDE and not x.axes & cells.open):
        under = nodes_under([node])
        statics = {each.op.static for each in under if isinstance(each.op, ops.Load)}
        sources, factors = statics.intersection(cotangents), statics.difference(cotangents)
        if (
            all(isinstance(each.op, _IN_ONE_CELL) for each in under)
            and all(isinstance(x.args[0].op, ops.Load) for x in under if isinstance(x.op, ops.Pad))
            and len(sources) == 1
            and (source := sources.pop()) in once
            and node.axes == frozenset(source.axes)
            and any(static.axes for static in factors)
            and not any(static.is_taped for static in factors)
        ):
            yield node, source


def _store(array: Static, product: Node, new: Mapping[Static, Node]) -> Store:
    def rewrite(_: Node, node: Node) -> Node:
        match node.op:
            case ops.Load(static) if static in new:
                return spread(new[static], Shape.of(node))
            case ops.Pad():
                return node.args[0]
        return node

    with attributed_to(at := product.origin.at):
        return Store(array, (rebuilt(nodes_under([product]), rewrite)[product],), None, at)
