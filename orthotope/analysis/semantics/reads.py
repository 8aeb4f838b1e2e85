"""How far past the walls values are read, where some of them lie on faces."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from ...builder.ir import graph as ops
from ...builder.ir.boundaries import Dirichlet, Fixed, Robin, Rule, Sides
from ...builder.ir.graph import Graph, Node, nodes_under
from ...builder.places import faces_of
from ..boxes import Reach, moved
from .bounds import access, along, propagate
from .grid import Grid


def holds(rule: Rule) -> bool:
    """Whether it sets the entry that lies on the wall, in an array that has one."""
    return isinstance(rule, Fixed | Dirichlet) or (isinstance(rule, Robin) and rule.amounts[1] == 0)


def entries(faces: frozenset[int], grid: Grid) -> Reach:
    """All those of a value on these faces."""
    return along(((0, 1),) * grid.ndim, faces & grid.staggered)


class Reads:
    """Reaches count from the first and the last cell, so the last face is at 1."""

    def __init__(self, roots: Iterable[tuple[Node, Reach]], grid: Grid) -> None:
        roots, self._grid, self._filled = list(roots), grid, grid.axes("filled")
        self.nodes = nodes_under(node for node, _ in roots)
        self.faces: Mapping[Node, frozenset[int]] = defaultdict(frozenset)
        if grid.staggered:
            self.faces = {x: axes & grid.staggered for x, axes in faces_of(self.nodes).items()}
        needed = propagate(reversed(self.nodes), roots, self._transfer)
        self.needed = {node: reach for node, (reach,) in needed.items()}

    @classmethod
    def of(cls, graph: Graph, grid: Grid, by_regions: bool = False) -> Reads:
        roots = (
            (
                value,
                grid.written_cells(store)
                if by_regions and not store.static.faces
                else entries(store.static.faces, grid),
            )
            for store in graph.stores
            for value in store.roots
        )
        return cls(roots, grid)

    def beyond(self, node: Node, reach: Reach | None = None) -> Reach:
        """The same, counted from its own last entry."""
        ends = enumerate(along(reach or self.needed[node], self._filled & node.axes))
        return tuple((low, high - (axis in self.faces[node])) for axis, (low, high) in ends)

    def walls_passed(self, node: Node, part: int | None) -> Iterator[tuple[int, Rule]]:
        """Those that give a load or a fill a cell outside, or that hold one of its entries."""
        boundary = self._grid.rules_at(node, part)
        for axis, (sides, (low, high)) in enumerate(zip(boundary, self.beyond(node), strict=True)):
            if isinstance(sides, Sides):
                for rule, depth in zip(sides.rules, (-low, high), strict=True):
                    if depth > 0 or (depth == 0 and axis in self.faces[node] and holds(rule)):
                        yield axis, rule

    def _of_operands(self, node: Node, reach: Reach) -> Reach:
        offset, whole = access(node.op, self._grid.ndim)
        found = list(moved(reach, offset))
        for axis in self._filled if isinstance(node.op, ops.Pad) else whole:
            found[axis] = self._whole_axis(node, axis)
        return tuple(found)

    def _transfer(self, node: Node, reach: Reach) -> Iterator[tuple[Node, Reach]]:
        first = self._of_operands(node, reach)
        for number, arg in enumerate(node.args):
            is_position = number and isinstance(node.op, ops.Lookup)
            yield arg, along(reach if is_position else first, self._filled & arg.axes)

    def _whole_axis(self, node: Node, axis: int) -> tuple[int, int]:
        if isinstance(node.op, ops.Lookup):
            return -1, 2  # any cell past each wall says that it is read
        source = node if axis in node.axes and not isinstance(node.op, ops.Gather) else node.args[0]
        while (
            isinstance(node.op, ops.Gather) and node.args[1:] and isinstance(source.op, ops.Shift)
        ):
            source = source.args[0]  # a corner of a point that may lie on the last face
        if axis not in self.faces[source]:
            return 0, 0
        if not isinstance(node.op, ops.Pad):
            return 0, 1
        sides = [self._grid.rules_at(node, part)[axis] for part in node.parts]
        ends = zip(*(each.rules for each in sides if isinstance(each, Sides)), strict=True)
        lower, upper = (all(map(holds, rules)) for rules in ends)
        return int(lower), int(not upper)
