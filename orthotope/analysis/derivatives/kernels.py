"""The derivatives of one kernel: its tangent, and its forward and reverse sweeps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from ...builder.ir.graph import Graph, Store
from ...builder.ir.statics import Static
from ...errors import Location, attributed_to
from . import points
from .cells import Cells
from .folds import summed
from .linearise import Linearisation
from .shapes import Shape, component, load, shared, zero_like
from .tape import taped
from .terms import Term, nowhere_else
from .transpose import Transposition, linear_nodes, zero_outside


def tangent(graph: Graph, cells: Cells, tangents: Mapping[Static, Static]) -> Graph:
    """It makes its own stores, and the same to their tangents."""
    stores = Linearisation(graph, cells, tangents, guards=True).stores
    return replace(graph, stores=graph.stores + stores)


def sweeps(
    graph: Graph,
    cells: Cells,
    cotangents: Mapping[Static, Static],
    changing: Collection[Static],
    at: Location,
) -> tuple[tuple[Store, ...], Graph]:
    """The stores to the tape, and the graph that takes the cotangents back through a call."""
    found = Linearisation(graph, cells, cotangents, guards=False)
    linear, statics = replace(graph, stores=found.stores), set(cotangents.values())
    with attributed_to(at):
        tape, linear = taped(linear, linear_nodes(linear.nodes, statics), changing, cells)
        return tape, shared(replace(graph, stores=tuple(_transposed(linear, statics, cells))))


def _transposed(linear: Graph, statics: Collection[Static], cells: Cells) -> Iterator[Store]:
    transposition = Transposition(cells, linear_nodes(linear.nodes, statics))
    stores: dict[Static, list[Store]] = defaultdict(list)
    for store in linear.stores:
        stores[store.static].append(store)
    left: dict[Static, list[Term]] = {}  # of each cotangent, in the cells that no store covers
    for static, own in stores.items():
        with attributed_to(own[-1].at):
            if static.table:
                transposition.add(points.stored(own, cells))
                yield from (replace(x, values=(zero_like(x.values[0]),)) for x in own)
            else:
                left[static] = _through_stores(static, own, transposition, cells)
    transposition.run(linear.nodes)
    yield from transposition.additions
    for static in dict.fromkeys([*left, *transposition.loaded]):
        old = load(static)
        own_terms = left.get(static, [nowhere_else(old, Shape.of(old), linear.ndim)])
        terms = [*own_terms, *transposition.loaded[static]]
        value = summed(terms, old.width).node if terms else zero_like(old)
        yield Store(static, (value,), None, value.origin.at)


def _through_stores(
    static: Static, stores: Sequence[Store], transposition: Transposition, cells: Cells
) -> list[Term]:
    value = zero_outside(load(static), cells)
    term = nowhere_else(value, Shape.of(value), cells.grid.ndim)
    term = term.only(cells.inside(cells.open & value.axes, False))
    for store in reversed(stores):
        region = store.region and cells.in_region(store)
        own = term.only(region) if region else term
        if len(store.values) == 1:
            transposition.add([(store.values[0], own)])
        else:
            part = replace(own, shape=Shape(value.axes))
            pairs = enumerate(store.values)
            transposition.add((x, replace(part, value=component(own.value, k))) for k, x in pairs)
        if not region:
            return []
        term = term.only(region, holds=False)
    return [term]
