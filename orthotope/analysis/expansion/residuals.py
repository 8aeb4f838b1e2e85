"""Leaves a solver one residual for each unknown, which is zero where that is given."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ...builder import geometry, nodes
from ...builder.functions import where
from ...builder.ir.graph import Component, Graph, Node, Store
from ...builder.ir.program import Kernel, Solver
from ...builder.ir.statics import Static
from ...builder.values import Value
from ...errors import attributed_to
from ..semantics.grid import Grid


def with_plain_residuals(grid: Grid, kernel: Kernel) -> Graph:
    """The given entries are those in margins, those that a wall holds, and spare cells."""
    if not isinstance(kernel, Solver):
        return kernel.graph
    stores: dict[Static, list[Store]] = defaultdict(list)
    for store in kernel.graph.stores:
        stores[store.static].append(store)
    with attributed_to(kernel.at):
        plain = (
            replace(own[0], values=tuple(_residual(own, part, grid) for part in static.parts))
            for static, own in stores.items()
        )
        return replace(kernel.graph, stores=tuple(plain))


def _residual(stores: Sequence[Store], part: int | None, grid: Grid) -> Node:
    """A second store has what the walls made of zero."""
    static, (found, *held) = stores[0].static, (_stored(store, part) for store in stores)
    for amounts in held:
        found -= amounts
    for axis in sorted(grid.axes("open").intersection(static.axes)):
        index, size = geometry.index(static.owner, axis), geometry.size(static.owner, axis)
        spare = int(axis in grid.widened - static.faces)
        found = where((index >= 0) & (index < size - spare), found, 0)
    return found._node


def _stored(store: Store, part: int | None) -> Value:
    node, component = store.value(part)
    return Value(node if component is None else nodes.derived(Component(component), [node]))
