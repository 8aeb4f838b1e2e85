"""A solver's equations, their derivative by the unknowns, and what that says of each cell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce
from typing import Any

from ...builder import nodes
from ...builder.formulas import CLAMPED
from ...builder.functions import cast
from ...builder.ir import graph as ops
from ...builder.ir.boundaries import Sides
from ...builder.ir.graph import Graph, Node, Offset, nodes_under, rebuilt
from ...builder.ir.statics import Static
from ...builder.values import Value
from ..expansion.padding import stacked
from .cells import Cells
from .entries import Entries, Entry, Field, any_of, choice, plus
from .explicit import explicit
from .linearise import Linearisation
from .shapes import component, load, shifted


class Jacobian:
    """Its lists have one item for each field: each component of each real array."""

    def __init__(self, equations: Graph, cells: Cells) -> None:
        graph, self._cells = explicit(equations, cells, ()), cells
        self.unknowns = [store.static for store in graph.stores]
        self.fields: list[Field] = [(x, part) for x in self.unknowns for part in x.parts]
        self.axes, self.dtype = self.unknowns[0].axes, self.unknowns[0].dtype
        self._tangents = {static: replace(static) for static in self.unknowns}
        linear = Linearisation(graph, cells, self._tangents, guards=False).stores
        self._residuals, self._products = (
            [part_of(*store.value(part)) for store in stores for part in store.static.parts]
            for stores in (graph.stores, linear)
        )
        moved = [(self._tangents[static], part) for static, part in self.fields]
        entries = Entries(self._products, moved, cells)
        self.rows, self.is_local = entries.rows, entries.is_local
        factors = Graph(graph.ndim, linear)
        loaded = (node.op.static for node in factors.nodes if isinstance(node.op, ops.Load))
        self.reads = {*loaded, *factors.tables_read} - {*self._tangents.values()}

    @property
    def is_linear(self) -> bool:
        return self.reads.isdisjoint(self.unknowns)

    def residuals(self, values: Sequence[Value]) -> list[Value]:
        """Where the unknowns have these values."""
        return substituted(self._residuals, self.by_array(values))

    def products(self, values: Sequence[Value]) -> list[Value]:
        given = self.by_array(values).items()
        return substituted(self._products, {self._tangents[x]: node for x, node in given})

    def by_array(self, values: Sequence[Value]) -> dict[Static, Node]:
        rest = (value._node for value in values)
        parts = {static: [next(rest) for _ in static.parts] for static in self.unknowns}
        return {x: stacked(each) if x.components else each[0] for x, each in parts.items()}

    def of_arrays(self, arrays: Mapping[Static, Static]) -> list[Value]:
        """The fields of the array that goes with each unknown."""
        return [Value(part_of(load(arrays[static]), part)) for static, part in self.fields]

    # A cell is active if its equation depends on any unknown, and live if on any but its own.

    def active(self) -> list[Any]:
        tests = ([weight != 0 for weight in row.weights.values()] for row in self.rows)
        return [any_of([*each, not self.is_local]) for each in tests]

    def live(self) -> list[Any]:
        own = (0,) * self._cells.grid.ndim
        return [
            any_of([x != 0 for key, x in row.weights.items() if key != (number, own)])
            for number, row in enumerate(self.rows)
        ]

    def among(self, live: Sequence[Value]) -> list[tuple[dict[Any, Entry], dict[int, Entry]]]:
        """Each row's weights and their sums, without those for other cells that are not live."""

        @cache
        def is_live(field: int, offset: Offset) -> Value:
            return Value(shifted(self._clamped(live[field]), tuple(-n for n in offset)))

        found = []
        for number, (weights, sums, _) in enumerate(self.rows):
            kept, sums = dict(weights), dict(sums)
            for (field, offset), weight in weights.items():
                if field != number or any(offset):
                    test = is_live(field, offset)
                    kept[field, offset] = choice(test, weight, 0)
                    sums[field] = plus(sums.get(field, 0), choice(test, 0, -weight))
            found.append((kept, sums))
        return found

    def floats(self, live: Sequence[Value]) -> list[Any]:
        """Whether a constant in all the live cells of each field changes no equation."""
        rows = [*zip(live, self.among(live), strict=True)]
        tests = (
            any_of([own & (sums[field] != 0) for own, (_, sums) in rows if field in sums])
            for field in range(len(rows))
        )
        return [self.is_local & ~self.total(cast(test, bool), "any") for test in tests]

    def total(self, value: Any, name: str = "sum") -> Value:
        """Over the cells of the unknowns."""
        node = replace(value._node, owner=self._cells.owner)
        return Value(nodes.reduction(node, name, self.axes, interior=False))

    def dot(self, left: Sequence[Value], right: Sequence[Value]) -> Value:
        pairs = zip(left, right, strict=True)
        return self.total(reduce(plus, (cast(x, float) * cast(y, float) for x, y in pairs)))

    def _clamped(self, value: Value) -> Node:
        rules = tuple(CLAMPED if isinstance(x, Sides) else x for x in self._cells.grid.boundary)
        return nodes.derived(ops.Pad(CLAMPED, resolved=(rules,)), [value._node])


def part_of(node: Node, part: int | None) -> Node:
    return node if part is None else component(node, part)


def substituted(roots: Sequence[Node], values: Mapping[Static, Node]) -> list[Value]:
    """With these in place of their loads."""

    def rewrite(_: Node, node: Node) -> Node:
        return values.get(node.op.static, node) if isinstance(node.op, ops.Load) else node

    new = rebuilt(nodes_under(roots), rewrite)
    return [Value(new[root]) for root in roots]
