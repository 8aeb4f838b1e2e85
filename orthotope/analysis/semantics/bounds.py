"""Valid regions forwards, needed regions backwards, and margins: all from the graph as written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import product
from typing import TypeAlias

from ...builder.ir import graph as ops
from ...builder.ir.graph import (
    Graph,
    Node,
    Offset,
    Store,
    Vertex,
)
from ..boxes import Reach, here, hull, moved

# The cells that a value has lost at each end of the allocation, or None if it is valid without end.
Loss: TypeAlias = tuple[int, int] | None
Margins: TypeAlias = tuple[tuple[int, int], ...]


def propagate(
    order: Iterable[Vertex],
    roots: Iterable[tuple[Vertex, Reach]],
    transfer: Callable[[Vertex, Reach], Iterable[tuple[Vertex, Reach]]],
    merge: Callable[[Collection[Reach]], Iterable[Reach]] = lambda boxes: [hull(boxes)],
) -> dict[Vertex, list[Reach]]:
    """Bounds inference: the offsets from a stored cell at which each value is needed.

    `order` has each value after its users, and `transfer` gives what one needs of its operands.
    """
    asked: dict[Vertex, dict[Reach, None]] = defaultdict(dict)
    for value, reach in roots:
        asked[value][reach] = None
    needed = {}
    for value in order:
        if value in asked:
            needed[value] = list(merge(asked.pop(value)))
            for operand, reach in (x for each in needed[value] for x in transfer(value, each)):
                asked[operand][reach] = None
    return needed


def access(op: ops.Instruction, ndim: int) -> tuple[Offset, frozenset[int]]:
    """The offset at which an instruction reads its operands, and the axes that it reads whole."""
    zero = (0,) * ndim
    match op:
        case ops.Shift():
            return tuple(-n for n in op.offset(ndim)), frozenset()
        case ops.Reduce():
            return zero, op.along(ndim)
        case ops.Scan(axis) | ops.Solve(axis):
            return zero, frozenset([axis])
        case ops.Gather(axes):
            return zero, frozenset(axes)
        case ops.Lookup():
            return zero, frozenset(range(ndim))
    assert isinstance(op, ops.Leaf | ops.Elementwise | ops.Pad | ops.Scatter | ops.Total), op
    return zero, frozenset()


def reach_of(node: Node) -> dict[int, int | None]:
    """For a gather whose positions vary over the grid, how far it reads along each of its axes.

    `access` then speaks of its first operand alone: the others are read in the cell itself.
    """
    match node.op:
        case ops.Gather(axes, _, reach) if reach:
            return dict(zip(axes, reach, strict=True))
        case ops.Lookup(_, reach) if not node.row:
            return dict(enumerate(reach))
    return {}


def along(reach: Reach, axes: Collection[int]) -> Reach:
    return tuple(ends if axis in axes else (0, 0) for axis, ends in enumerate(reach))


def valid_regions(graph: Graph, open_axes: frozenset[int]) -> dict[Node, tuple[Loss, ...]]:
    """Each node's valid region, along every axis. Only open axes lose cells."""
    lost: dict[Node, tuple[Loss, ...]] = {}
    for node in graph.nodes:
        inherited = [_worst(lost[arg][axis] for arg in node.args) for axis in range(graph.ndim)]
        offset, whole = access(node.op, graph.ndim)
        for axis in () if graph.is_total else open_axes:
            if isinstance(node.op, ops.Load) and axis in node.axes:
                inherited[axis] = (0, 0)
            elif axis in (reach := reach_of(node)):
                source, far = lost[node.args[0]][axis], reach[axis] or 0
                source = source and (source[0] + far, source[1] + far)
                inherited[axis] = _worst([source, *(lost[arg][axis] for arg in node.args[1:])])
            elif axis in whole:
                inherited[axis] = None
            elif isinstance(node.op, ops.Shift) and (
                # As in Paraiso, shifting a value that has no axes spreads it over the grid.
                axis in node.axes or not node.axes or inherited[axis] is not None
            ):
                inherited[axis] = _shifted(inherited[axis], -offset[axis])
        lost[node] = tuple(inherited)
    return lost


def _worst(among: Iterable[Loss]) -> Loss:
    finite = [loss for loss in among if loss is not None]
    return (max(low for low, _ in finite), max(high for _, high in finite)) if finite else None


def _shifted(loss: Loss, distance: int) -> Loss:
    return (0, 0) if loss is None else (max(0, loss[0] + distance), max(0, loss[1] - distance))


def margins(
    graphs: Iterable[Graph], open_axes: frozenset[int], ndim: int, widened: Collection[int] = ()
) -> Margins:
    """The most that anything which must cover the interior loses, on each side.

    The last cell of a `widened` axis is in the interior only for the arrays on its faces.
    """
    found: list[list[Loss]] = [[] for _ in range(ndim)]
    for graph in graphs if open_axes else ():
        lost = valid_regions(graph, open_axes)
        for store in graph.stores:
            for value, axis in product(store.values, store.static.axes):
                low, high = lost[value][axis] or (0, 0)
                is_spare = axis in widened and axis not in store.static.faces
                found[axis].append((low, max(high - is_spare, 0)))
        for node, axis in product(_must_cover_interior(graph), range(ndim)):
            found[axis].append(lost[node][axis])
    return tuple(_worst(along) or (0, 0) for along in found)


def _must_cover_interior(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        if (isinstance(node.op, ops.Gather) and not node.op.reach) or (
            isinstance(node.op, ops.Reduce) and node.op.interior
        ):
            yield node.args[0]
        elif isinstance(node.op, ops.Scan | ops.Solve):
            yield from node.args


def required_regions(
    graph: Graph,
    filled: frozenset[int],
    open_axes: frozenset[int],
    written: Callable[[Store], Reach] | None = None,
) -> dict[Node, Reach]:
    """The offsets from a stored cell at which each node is needed. Cyclic axes have none.

    With `written`, they start from how far each store keeps from the ends.
    """

    def transfer(node: Node, reach: Reach) -> Iterator[tuple[Node, Reach]]:
        offset, whole = access(node.op, graph.ndim)
        passed = open_axes if isinstance(node.op, ops.Pad) else (filled | open_axes) - whole
        for number, arg in enumerate(node.args):
            axes = filled | open_axes if number and reach_of(node) else passed
            yield arg, along(moved(reach, offset), axes & arg.axes)

    cells = written or (lambda _: here(graph.ndim))
    roots = ((value, cells(store)) for store in graph.stores for value in store.roots)
    needed = propagate(reversed(graph.nodes), roots, transfer)
    return {node: reach for node, (reach,) in needed.items()}
