"""Makes explicit what a graph leaves to the grid: each load's rules, and the valid cells.

A derivative reads values in cells where the kernel did not, and must know of every way by which a
static reaches a result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ...builder import nodes
from ...builder.formulas import CLAMPED, UNREAD
from ...builder.ir import graph as ops
from ...builder.ir.boundaries import Boundary, Sides, statics_of
from ...builder.ir.graph import Graph, Node, Store
from ...builder.ir.operations import identity
from ...builder.ir.statics import Static
from ...builder.values import Value
from ...errors import attributed_to
from ..boxes import Span
from ..expansion.ghosts import Wall
from ..expansion.padding import Padded
from ..semantics.bounds import required_regions, valid_regions
from ..semantics.checks import reached_axes
from .cells import Cells
from .shapes import load, where


def explicit(graph: Graph, cells: Cells, varying: Collection[Static]) -> Graph:
    """Every load is under a `Pad`, and a wall whose amount is `varying` is a choice by position."""
    return _Rewriter(replace(graph, named={}), cells, varying).graph


class _Rewriter:
    def __init__(self, graph: Graph, cells: Cells, varying: Collection[Static]) -> None:
        self._cells, self._grid, self._varying = cells, cells.grid, varying
        self._lost = valid_regions(graph, cells.open)
        self._needed = required_regions(graph, cells.filled, frozenset())
        self._reached: dict[Static | Node, set[int]] = defaultdict(set)
        for node, reach in self._needed.items():
            self._reached[_padded(node)] |= reached_axes(reach)
        new = graph.rewritten(self._rewrite)
        stores = map(self._store, graph.stores, new.stores)
        self.graph = replace(new, stores=tuple(stores), is_total=True)

    def _rewrite(self, written: Node, node: Node) -> Node:
        with attributed_to(node.origin.at):
            match node.op:
                case ops.Pad() if not self._reached[written]:
                    return node.args[0]
                case ops.Load() | ops.Pad() if node.axes & self._cells.filled:
                    return self._with_walls(written, node)
                case ops.Reduce(combine, _, False) as op:
                    nothing = nodes.constant(node.dtype.type(identity(combine, node.dtype)))
                    along = op.along(self._grid.ndim)
                    return replace(
                        node, args=(self._valid(written.args[0], node.args[0], along, nothing),)
                    )
        return node

    def _with_walls(self, written: Node, node: Node) -> Node:
        reached = self._reached[_padded(written)]
        every = [self._used(self._grid.rules_at(written, part), reached) for part in node.parts]
        inside = node.args[0] if node.args else node

        def pad(rules: list[Boundary]) -> Node:
            return replace(node, op=ops.Pad(UNREAD, resolved=tuple(rules)), args=(inside,))

        if not any(static in self._varying for each in every for static in statics_of(each)):
            return pad(every)
        walls = [
            {
                axis: (self._wall(node, sides, axis, False), self._wall(node, sides, axis, True))
                for axis, sides in enumerate(boundary)
                if isinstance(sides, Sides) and axis in node.axes
            }
            for boundary in (every if len(set(every)) > 1 else every[:1])
        ]
        bare = pad([self._used(each, ()) for each in every])
        return Padded(bare, walls, self._needs).to(self._needed[written])

    def _used(self, boundary: Boundary, reached: Collection[int]) -> Boundary:
        """A rule that the kernel never reaches need not fit."""
        return tuple(
            UNREAD if isinstance(each, Sides) and axis not in reached else each
            for axis, each in enumerate(boundary)
        )

    def _wall(self, node: Node, sides: Sides, axis: int, is_upper: bool) -> Wall:
        def amount(given: Any) -> Any:
            if not isinstance(given, Static):
                return given
            rules = tuple(CLAMPED if isinstance(x, Sides) else x for x in self._grid.boundary)
            return Value(nodes.derived(ops.Pad(CLAMPED, resolved=(rules,)), [load(given)]))

        return Wall(sides.rules[is_upper], self._grid, axis, is_upper, False, node.type, amount)

    def _needs(self, wall: Wall, entry: int) -> None:
        self._cells.needs(wall.axis, entry + 1)

    def _store(self, written: Store, store: Store) -> Store:
        if store.region is not None:
            return store
        with attributed_to(store.at):
            pairs = zip(written.values, store.values, strict=True)
            return replace(store, values=tuple(self._valid(*x, store.static.axes) for x in pairs))

    def _valid(
        self, written: Node, node: Node, axes: Collection[int], rest: Node | None = None
    ) -> Node:
        losses = ((axis, self._lost[written][axis] or (0, 0)) for axis in sorted(axes))
        spans = [(axis, Span.inset(*loss)) for axis, loss in losses if any(loss)]
        return where(self._cells.between(spans), node, rest) if spans else node


def _padded(node: Node) -> Static | Node:
    return node.op.static if isinstance(node.op, ops.Load) else node
