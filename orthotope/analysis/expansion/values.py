"""What becomes of each value, once its walls and its place are known."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...builder import nodes
from ...builder.formulas import CLAMPED, UNREAD
from ...builder.ir import graph as ops
from ...builder.ir.boundaries import (
    Formula,
    Rule,
    Sides,
)
from ...builder.ir.graph import Node, Store, rebuilt
from ...builder.ir.statics import Static
from ...builder.values import Value
from ...errors import attributed_to
from ..boxes import Reach, here, moved
from ..semantics.bounds import access, along
from ..semantics.reads import Reads
from . import solves, spare_cell
from .core_grid import CoreGrid
from .ghosts import Wall, typed
from .lookups import Lookups, Place, Source
from .padding import Padded, Walls


class Values:
    """What becomes of some values and their operands."""

    def __init__(
        self,
        expansion: CoreGrid,
        roots: Iterable[tuple[Node, Reach]],
        stores: Sequence[Store] | None = None,  # None for a wall's amount
    ) -> None:
        self._expansion, self._grid, self._stores = expansion, expansion.grid, stores
        self.reads = Reads(roots, self._grid)
        # Loads and fills that are padded here, each with the shift that it has had since.
        self._padded: dict[Node, tuple[Padded, Node, tuple[ops.Shift, ...]]] = {}
        self._amounts: dict[tuple[Any, Reach], Value] = {}
        self._bodies: dict[ops.Body, Any] = {}
        self._inside: dict[Node, Node] = {}  # each value before any padding
        self._sources: dict[tuple[Node, int | None], Source] = {}
        self.lookups = Lookups(self._grid, self._source, self._amount_at)
        self.new = rebuilt(self.reads.nodes, self._rewrite)

    def _rewrite(self, written: Node, node: Node) -> Node:
        with attributed_to(written.origin.at):
            if isinstance(op := node.op, ops.Lookup):
                place = tuple(zip(node.args[1:], op.offset, strict=True))
                found = self.lookups.at(written.args[0], place, op.reach)
                for position in node.args[1:]:  # its operand may not vary as they do
                    if not position.axes <= found.axes or position.row != found.row:
                        found = nodes.apply(
                            "where",
                            nodes.constant(True),
                            found,
                            typed(Value(position), found.type)._node,
                        )
                node = found
            else:
                node = node.args[0] if isinstance(op, ops.Placed) else self._expanded(written, node)
            self._inside.setdefault(written, node)
            return node

    def _source(self, node: Node, part: int | None) -> Source:
        if (node, part) not in self._sources:
            inside = self._inside[node]
            inside = inside if part is None else nodes.derived(ops.Component(part), [inside])
            walls = self._walls(node) if isinstance(node.op, ops.Load | ops.Pad) else [{}]
            if isinstance(node.op, ops.Pad) and part is None:
                inside = inside.args[0]
            self._sources[node, part] = Source(inside, walls[(part or 0) % len(walls)])
        return self._sources[node, part]

    def _amount_at(self, amount: Any, place: Place, reach: tuple[int | None, ...]) -> Any:
        if not isinstance(amount, Static | Formula):
            return amount
        root = _root_of(amount)
        return Value(
            Values(self._expansion, [(root, here(len(place)))]).lookups.at(root, place, reach)
        )

    def _expanded(self, written: Node, node: Node) -> Node:
        if isinstance(node.op, ops.Solve) or (node.args and isinstance(node.args[0].op, ops.Solve)):
            node = self._with_walls(written, node)
        source = written.args[0] if isinstance(node.op, ops.Reduce | ops.Gather) else written
        if not isinstance(node.op, ops.Solve) or node.op.walls == "ignored":
            node = self._without_spare(source, node)
        if self._expansion.is_padded_here(written) and not self._is_raw(written):
            self._padded[written] = self._padding(written, node), written, ()
            self._inside[written] = self._padded[written][0].inside
        elif (
            written.args
            and not isinstance(node.op, ops.Pad)
            and (found := self._padded.get(written.args[0]))
        ):
            padded, origin, shifts = found
            if isinstance(node.op, ops.Component):
                self._padded[written] = padded.component(node.op.number), origin, shifts
            elif isinstance(node.op, ops.Shift):
                self._padded[written] = padded, origin, (*shifts, node.op)
        if written in self._padded:
            return self._for_reader(written, self.reads.needed[written])
        if isinstance(written.op, ops.Apply | ops.Cast):
            reach, pairs = self.reads.needed[written], zip(written.args, node.args, strict=True)
            args = (self._for_reader(x, reach) if x in self._padded else y for x, y in pairs)
            return replace(node, args=tuple(args))
        return node

    def _is_raw(self, node: Node) -> bool:
        """No wall holds an array in a wall's own amount."""
        return self._stores is None and isinstance(node.op, ops.Load)

    def _for_reader(self, written: Node, reach: Reach) -> Node:
        """Each reader gets only the cells outside that it needs, so as to read no further."""
        padded, origin, shifts = self._padded[written]
        for op in shifts:
            reach = moved(reach, access(op, self._grid.ndim)[0])
        node = padded.to(self.reads.beyond(origin, reach))
        for op in shifts:
            node = nodes.derived(op, [node])
        return node

    def _without_spare(self, source: Node, node: Node) -> Node:
        if not self._grid.staggered:
            return node
        faces = self.reads.faces[source]
        if isinstance(node.op, ops.Solve):
            node = spare_cell.solvable(
                node, (self._grid.staggered & node.axes) - faces - {node.op.axis}
            )
        return spare_cell.without_spare(node, faces, self._grid, self._bodies)

    def _with_walls(self, written: Node, node: Node) -> Node:
        """A solve that waits for its fill is left as it is, until that comes."""
        is_fill = isinstance(node.op, ops.Pad)
        solve, source = (node.args[0], written.args[0]) if is_fill else (node, written)
        if not isinstance(op := solve.op, ops.Solve) or op.walls == "ignored":
            return node
        if op.walls == "filled" and not is_fill:
            return node
        operands, on_faces = solve.args, op.axis in self.reads.faces[source]
        if op.axis in self._grid.axes("filled") and is_fill:
            on_faces, source = op.axis in self.reads.faces[written], written
            sides = [
                [replace(x, accuracy=0) for x in each[op.axis]] for each in self._walls(written)
            ]
            operands = solves.folded(solve, sides)
        elif op.axis in self._grid.axes("filled"):
            known = op.axis, on_faces, self._stores or (), self._expansion.core
            operands = solves.unless_walls_matter(written, solve, *known)
        solve = replace(solve, op=replace(op, walls="ignored"), args=operands)
        return replace(node, args=(self._without_spare(source, solve),)) if is_fill else solve

    def _padding(self, written: Node, node: Node) -> Padded:
        """A fill keeps its value once, with anything outside; a load needs nothing for that."""
        if isinstance(node.op, ops.Pad):
            node = replace(node, op=ops.Pad(UNREAD))
        return Padded(node, self._walls(written), self._expansion.needs)

    def _walls(self, node: Node) -> list[Walls]:
        grid, faces = self._grid, self.reads.faces[node]
        amount = partial(self._amount, along(self.reads.needed[node], node.axes))

        def wall(rule: Rule, axis: int, end: int) -> Wall:
            accuracy = self._expansion.closures.accuracy(node, rule, axis, end)
            return Wall(rule, grid, axis, bool(end), axis in faces, node.type, amount, accuracy)

        every = [grid.rules_at(node, part) for part in node.parts]
        return [
            {
                axis: (wall(sides.lower, axis, 0), wall(sides.upper, axis, 1))
                for axis, sides in enumerate(boundary)
                if axis in node.axes and isinstance(sides, Sides)
            }
            for boundary in (every if len(set(every)) > 1 else every[:1])
        ]

    def _amount(self, reach: Reach, amount: Any) -> Any:
        if not isinstance(amount, Static | Formula):
            return amount
        if (amount, reach) not in self._amounts:
            root = _root_of(amount)
            values = Values(self._expansion, [(root, along(reach, root.axes))])
            self._amounts[amount, reach] = Value(values.new[root])
        return self._amounts[amount, reach]


def _root_of(amount: Static | Formula) -> Node:
    if isinstance(amount, Formula):
        root: Node = amount.node
        return root
    load = nodes.leaf(ops.Load(amount), amount.type, amount.owner, amount.axes)
    return nodes.derived(ops.Pad(CLAMPED), [load]) if amount.axes else load
