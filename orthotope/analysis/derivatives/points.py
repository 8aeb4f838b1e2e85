"""The transposes of reading and writing at computed places: each becomes the other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_
from typing import Any

from ...builder import functions as om
from ...builder import nodes
from ...builder.ir import graph as ops
from ...builder.ir.axes import TableAxis
from ...builder.ir.graph import Node, Offset, Store
from ...builder.ir.statics import Static
from ...builder.values import Value
from ...errors import user_line
from ..boxes import here
from . import cells as rows
from . import shapes
from .cells import Cells, as_index
from .shapes import Shape, component, index_along, shifted, where
from .terms import Term, nowhere_else


def _entries(term: Term, places: Sequence[Node], cells: Cells) -> Iterator[list[Node]]:
    """A cotangent and the places that it was read from, as rows."""
    values, own = [term.node, *places], term.shape.own_axis
    if isinstance(own, TableAxis):
        yield values
        return
    for part in range(own.extent if own else 1):
        yield from cells.rows([component(x, part) for x in values], term.shape.axes, term.support)


def gather(node: Node, term: Term, cells: Cells) -> Iterator[Term]:
    assert isinstance(node.op, ops.Gather)
    axes, ndim = node.op.axes, cells.grid.ndim
    everywhere, zero = Shape(frozenset(range(ndim))), (0,) * ndim
    places = [cells.clamped(x, a, bool(node.row)) for a, x in zip(axes, node.args[1:], strict=True)]
    if node.row:
        yield nowhere_else(rows.scatter(places, {zero: term.node}), everywhere, ndim)
        return
    for amount, *found in _entries(term, places, cells):
        along = dict(zip(axes, map(Value, found), strict=True))
        for corner in cells.tiles(frozenset(axes), here(ndim)):  # a scatter skips the margins
            cell = [along[a] - corner[a] if a in along else 0 for a in range(ndim)]
            listed = [as_index(om.where(Value(amount) != 0, x, -1)) for x in cell]
            value = shifted(rows.scatter(listed, {zero: amount}), corner)
            yield nowhere_else(value, everywhere, ndim)


def scatter(
    node: Node, offsets: Sequence[Offset], term: Term, cells: Cells
) -> Iterator[tuple[Node, Term]]:
    ndim = cells.grid.ndim
    cell, amounts = node.args[:ndim], node.args[ndim:]
    field = term.only(cells.inside(range(ndim), False)).node
    tests = (Value(cells.clamped(x, axis, True)) == Value(x) for axis, x in enumerate(cell))
    is_listed = reduce(and_, tests)._node
    for offset, amount in zip(offsets, amounts, strict=True):
        found = where(is_listed, rows.sample(shifted(field, tuple(-n for n in offset)), cell))
        yield amount, nowhere_else(found, Shape.of(cell[0]), ndim)


def take(node: Node, table: Static, term: Term, cells: Cells) -> Iterator[Store]:
    """The stores that add to the table."""

    def clamped(index: Node, size: int) -> Node:
        if isinstance(index.op, ops.Index) and index.row and cells.grid.size(index.row) <= size:
            return index
        return as_index(om.minimum(om.maximum(Value(index), 0), size - 1))

    places = [*map(clamped, node.args, cells.grid.tables[table])]
    is_single = term.shape == Shape(frozenset())
    for amount, *index in [[term.node, *places]] if is_single else _entries(term, places, cells):
        row = Shape(frozenset(), next((x.row for x in (amount, *index) if x.row), None))
        value = shapes.spread(amount, row)
        yield Store(table, (value,), None, user_line(), tuple(index), scatters=True, adds=True)


def stored(stores: Sequence[Store], cells: Cells) -> Iterator[tuple[Node, Term]]:
    """What each store to one table gets back: the entries that no later store has covered."""
    for number, store in enumerate(stores):
        table, place = store.static, _place(store)
        limits = zip(store.index, cells.grid.tables[table], strict=False)
        tests = [(Value(x) >= 0) & (Value(x) < size) for x, size in limits]
        tests += (~_covers(later, place) for later in stores[number + 1 :])
        value = shapes.take(table, *place)
        value = where(reduce(and_, tests)._node, value) if tests else value
        yield store.values[0], nowhere_else(value, Shape.of(value), cells.grid.ndim)


def _place(store: Store) -> list[Node]:
    place = [*store.index]
    if len(place) < len(store.static.table):
        place.append(index_along(TableAxis(store.static, len(place))))
    return place + [as_index(Value(nodes.constant(x))) for x in [store.column] if x is not None]


def _covers(store: Store, place: Sequence[Node]) -> Any:
    tests = [Value(x) == Value(y) for x, y in zip(store.index, place, strict=False)]
    tests += [Value(place[-1]) == store.column] if store.column is not None else []
    return reduce(and_, tests, Value(nodes.constant(True)))
