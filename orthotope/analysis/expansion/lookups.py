"""Takes a gather through the walls: its positions come inside, and the rules act on what it finds.

Past a wall a computed value is made from its padded operands, so those are gathered instead.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from ...builder import geometry, nodes
from ...builder.functions import cast, floor, maximum, minimum, reduce, require, where
from ...builder.ir import graph as ops
from ...builder.ir.boundaries import Clamp, Fixed, Mirror, Neumann, Robin, amount_of
from ...builder.ir.failures import Failure
from ...builder.ir.graph import Node, Offset, operands_first
from ...builder.values import Value
from ...errors import OutOfRangeError, WrongValueError, user_line
from ..semantics.grid import Grid
from .ghosts import Wall, is_number, typed
from .padding import Walls

Place = tuple[tuple[Node, int], ...]  # along each axis, an index and a number to add to it
_Item = tuple[Node, int | None, Offset]  # a value, its component, and the shifts on the way to it


class Source(NamedTuple):
    """A value that is right between its walls."""

    inside: Node
    walls: Walls


class _Bounce(NamedTuple):
    wall: Wall
    is_outside: Any
    depth: Any
    image: Any  # the entry that it takes


class _Folded(NamedTuple):
    index: Any
    bounces: tuple[_Bounce, ...] = ()
    is_negated: Any = False  # by the whole periods that were left out
    is_inside: Any = True


class Lookups:
    """`source` gives what has become of a value, and `amount` a rule's amount at a place."""

    def __init__(
        self,
        grid: Grid,
        source: Callable[[Node, int | None], Source],
        amount: Callable[..., Any],
    ) -> None:
        self._grid, self._source, self._amount = grid, source, amount
        self._wrapped, self._folded = functools.cache(self._wrap), functools.cache(self._fold)

    def at(self, root: Node, place: Place, reach: tuple[int | None, ...]) -> Node:
        for axis in (a for a in sorted(root.axes & self._grid.axes("open")) if reach[a] is None):
            raise WrongValueError(
                f"the gather could read anywhere in the margins of the open axis {axis}.",
                "pass reach=, which sets their width; at points, use om.sample_between.",
            )

        def operands(item: _Item) -> list[_Item]:
            node, part, offset = item
            if self._is_source(node):
                return []
            if isinstance(node.op, ops.Shift):
                offset = tuple(
                    a - b for a, b in zip(offset, node.op.offset(len(place)), strict=True)
                )
            part = node.op.number if isinstance(node.op, ops.Component) else part
            return [(arg, part if arg.width else None, offset) for arg in node.args]

        found: dict[_Item, Node] = {}
        first: _Item = root, None, (0,) * len(place)
        for item in operands_first([first], operands):
            node, part, offset = item
            moved = tuple((index, n + more) for (index, n), more in zip(place, offset, strict=True))
            far = tuple(
                None if x is None else x + abs(n) for x, n in zip(reach, offset, strict=True)
            )
            found[item] = self._value(node, part, [found[x] for x in operands(item)], moved, far)
        return found[first]

    def _is_source(self, node: Node) -> bool:
        """Whether it is gathered itself."""
        return not node.axes & self._grid.axes("filled") or isinstance(node.op, ops.Load | ops.Pad)

    def _value(
        self, node: Node, part: int | None, args: list[Node], place: Place, reach: Any
    ) -> Node:
        if self._is_source(node):
            return self._read(self._source(node, part), place, reach)
        match node.op:
            case ops.Index(int(axis)):
                return nodes.converted((Value(place[axis][0]) + place[axis][1])._node, node.type)
            case ops.Shift() | ops.Component() | ops.Hint() | ops.Placed():
                return args[0]
            case ops.Stack():
                return args[part or 0]
            case ops.Geometry(axis) if self._grid.ruler(axis).stretched:
                pass
            case ops.Apply() | ops.Cast() | ops.Take() | ops.Geometry() | ops.Require():
                return nodes.derived(node.op, args, node.type)
        raise WrongValueError(
            f"nothing says what the gather finds past the walls, in the "
            f"{type(node.op).__name__.lower()} from {node.origin.at}.",
            "give its value some, as in om.gather(om.fill(v, u), ...) for those of the array u.",
        )

    def _read(self, source: Source, place: Place, reach: Any) -> Node:
        inside, walls = source
        if not (axes := tuple(sorted(inside.axes))):
            return inside
        folds = {a: self._folded(*place[a], a, walls.get(a), reach[a]) for a in axes}
        indices = [typed(folds[axis].index, place[axis][0].type)._node for axis in axes]
        if row := next((index for index, _ in place if index.row), None):
            along = dict(zip(axes, map(Value, indices), strict=True))
            op = ops.Gather(tuple(range(len(place))))  # a sample has a row for every axis
            indices = [where(True, along.get(axis, 0), Value(row))._node for axis in op.axes]
        else:
            op = ops.Gather(axes, reach=tuple(reach[a] and reach[a] + (a in walls) for a in axes))
        value: Any = Value(nodes.gathered(op, inside, indices))
        for axis in filter(walls.__contains__, axes):
            # Later axes decide the corners, so this one's amounts lie where those have come in.
            later = tuple(
                (folds[a].index._node, 0) if a > axis and a in folds else x
                for a, x in enumerate(place)
            )
            at_place = functools.partial(self._amount, place=later, reach=reach)
            value = self._ruled(value, folds[axis], walls[axis], at_place)
        return nodes.converted(value._node, inside.type)

    def _wrap(self, index: Node, axis: int, is_near: bool) -> Any:
        size, position = geometry.size(index.owner, axis), Value(index)
        if is_near:
            return where(
                position < 0, position + size, where(position < size, position, position - size)
            )
        # Floats divide in vectors, and exactly so at any likely distance.
        return position - size * cast(floor(position / size), "int64")

    def _fold(self, index: Node, more: int, axis: int, walls: Any, reach: int | None) -> _Folded:
        grid = self._grid
        is_near = reach is not None and reach + 1 < grid.shape[axis] and not grid.resizable
        if reach == 0 and not walls:
            return _Folded(Value(index) + more)
        if axis in grid.axes("cyclic"):
            found, size = self._wrapped(index, axis, is_near), geometry.size(index.owner, axis)
            for _ in range(abs(more)):
                found = (
                    where(found + 1 < size, found + 1, 0)
                    if more > 0
                    else where(found > 0, found, size) - 1
                )
            return _Folded(found)
        position = Value(index) + more
        if not walls:
            return _Folded(position)
        last = geometry.size(index.owner, axis) - (1 + (axis in grid.staggered) - walls[0].on_faces)
        return _through_walls(position, last, walls, is_near)

    def _ruled(self, value: Any, fold: _Folded, walls: Any, amount: Callable[[Any], Any]) -> Any:
        walls = [replace(wall, amount=amount) for wall in walls]
        for wall in (wall for wall in walls if wall.held):
            edge = (geometry.size(value._node.owner, wall.axis) - 1) * wall.is_upper
            value = where(wall.held[0] & (fold.index == edge), wall.held[1], value)
        for wall, is_outside, depth, image in reversed(fold.bounces):
            if not isinstance(wall.rule, Clamp) and wall.rule != Mirror(
                getattr(wall.rule, "about", "face")
            ):
                value = where(is_outside, walls[wall.is_upper].anywhere(depth, image, value), value)
        if not is_number(fold.is_negated, 0):
            value = where(fold.is_negated, -value, value)
        if is_number(fold.is_inside, 1):
            return value
        failure = Failure(
            OutOfRangeError,
            f"the gather reads more than twice the length of axis {walls[0].axis} past a wall.",
            "keep its positions nearer; only a wall with no amount repeats without end.",
            user_line(),
        )
        return require(value, reduce(fold.is_inside, "all", interior=True), failure)


def _parity(wall: Wall) -> int:
    """The sign of its reflection, if that is all that it does, and otherwise 0."""
    if isinstance(wall.rule, Mirror):
        return wall.rule.sign
    if isinstance(wall.rule, Clamp | Fixed | Robin) or amount_of(wall.rule) != 0:
        return 0
    return 1 if isinstance(wall.rule, Neumann) else -1


def _through_walls(position: Any, last: Any, walls: tuple[Wall, Wall], is_near: bool) -> _Folded:
    ends = [isinstance(wall.rule, Clamp | Fixed) for wall in walls]
    between = [int(not x.on_faces and getattr(x.rule, "about", "face") == "face") for x in walls]
    parity, is_negated = _parity(walls[0]) * _parity(walls[1]), False
    if parity and not is_near:  # two reflections make a period
        beyond = position - minimum(maximum(position, -1), last + 1)
        period = maximum(2 * last + sum(between), 1)
        turns = cast(beyond / period, "int64")
        turns = turns if all(between) else where(last > 0, turns, 0)  # a lone cell is its own image
        position, is_negated = position - turns * period, parity < 0 and turns & 1 != 0
    bounces = []
    for _ in range(1 if is_near or all(ends) else 2):
        images = []
        for wall, depth in zip(walls, (-position, position - last), strict=True):
            image = 0 if ends[wall.is_upper] else depth - between[wall.is_upper]
            image = (
                image
                if between[wall.is_upper] or ends[wall.is_upper]
                else where(last > 0, image, 0)
            )
            bounces.append(_Bounce(wall, depth > 0, depth, image))
            images.append(last - image if wall.is_upper else image)
        position = where(position < 0, images[0], where(position > last, images[1], position))
    is_bounded = is_near or parity or any(ends)
    return _Folded(
        position,
        tuple(bounces),
        is_negated,
        bool(is_bounded) or (position >= 0) & (position <= last),
    )
