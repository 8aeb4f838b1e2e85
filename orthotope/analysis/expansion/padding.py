"""Pads a load or a fill by choices on the position, where no rule of a back end will do.

Away from the walls those choices are settled, so loops there do without them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...builder import geometry, nodes
from ...builder.functions import inlined, shift, where
from ...builder.ir.axes import ComponentAxis
from ...builder.ir.graph import Component, Node, Stack
from ...builder.ir.statics import Owner
from ...builder.values import Value
from ..boxes import Reach
from .ghosts import Wall

Walls = dict[int, tuple[Wall, Wall]]  # by axis


def distance_inside(owner: Owner | None, wall: Wall) -> Any:
    """How many entries lie between a cell and the wall. Outside it is negative."""
    index = geometry.index(owner, wall.axis, is_local=True)
    if not wall.is_upper:
        return index
    has_spare = wall.axis in wall.grid.staggered and not wall.on_faces
    return geometry.size(owner, wall.axis, is_local=True) - (1 + has_spare) - index


def stacked(parts: Sequence[Node]) -> Node:
    return replace(nodes.derived(Stack(), parts), own_axis=ComponentAxis(len(parts)))


@dataclass
class Padded:
    """`inside` is right between the walls, and may hold anything past them."""

    inside: Node
    walls: Sequence[Walls]  # for each component, or for all
    needs: Callable[[Wall, int], None]  # hears which entries the cells outside are made from
    _made: dict[Any, Any] = field(default_factory=dict)

    def component(self, number: int) -> Padded:
        walls = self.walls[number if len(self.walls) > 1 else 0]
        return Padded(nodes.derived(Component(number), [self.inside]), [walls], self.needs)

    def to(self, beyond: Reach) -> Node:
        """Right as far as that past its first and last entries. Later axes decide the corners."""
        if len(self.walls) > 1:
            return stacked([self.component(k).to(beyond) for k in range(len(self.walls))])
        value = self.inside
        for axis, walls in self.walls[0].items():
            key = value, axis, -beyond[axis][0], beyond[axis][1]
            if key not in self._made:
                self._made[key] = self._along(value, walls, key[2:])
            value = self._made[key]
        return value

    def _along(self, node: Node, walls: tuple[Wall, Wall], depths: Sequence[int]) -> Node:
        value = Value(node)
        for wall, depth in zip(walls, depths, strict=True):
            distance = distance_inside(node.owner, wall)
            if depth >= 0 and wall.held:
                is_held, amount = wall.held
                amount = amount if is_held is True else where(is_held, amount, value)
                value = inlined(where(distance > 0, value, amount))
            if depth > 0:
                outside = self._ghost(node, walls, wall.is_upper, depth)
                for d in reversed(range(1, depth)):
                    nearer = self._ghost(node, walls, wall.is_upper, d)
                    outside = where(distance >= -d, nearer, outside)
                value = inlined(where(distance >= 0, value, outside))
        return nodes.converted(value._node, node.type)

    def _ghost(self, node: Node, walls: tuple[Wall, Wall], is_upper: bool, d: int) -> Any:
        """A value that is right in the cell d places outside."""
        wall, other = walls[is_upper], walls[not is_upper]

        def entry(k: int) -> Any:
            self.needs(wall, k)
            source, past = Value(node), k - wall.entries + 1
            if past > 0:  # the axis is so short that it lies outside the other wall
                source = self._ghost(node, walls, not is_upper, past)
            found = shift(source, (d + k) * (1 if is_upper else -1), axis=wall.axis)
            held = wall.held if k == 0 else other.held if past == 0 else None
            return where(held[0], held[1], found) if held else found

        if (key := (node, wall.axis, is_upper, d, "ghost")) not in self._made:
            self._made[key] = inlined(wall.value(d, entry))
        return self._made[key]
