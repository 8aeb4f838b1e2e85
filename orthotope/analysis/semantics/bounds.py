"""Valid regions forwards, needed regions backwards, and margins: all from the graph as written."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from ...builder.ir.graph import Fill, Graph, Load, Node, Reduce, Sample, Scan, Shift, Solve, Store
from ..boxes import Reach, here, hull, moved

# The cells that a value has lost at each end of the allocation, or None if it is valid without end.
Loss: TypeAlias = tuple[int, int] | None
Margins: TypeAlias = tuple[tuple[int, int], ...]


def valid_regions(graph: Graph, open_axes: frozenset[int]) -> dict[Node, tuple[Loss, ...]]:
    """Each node's valid region, along every axis. Only open axes lose cells."""
    lost: dict[Node, tuple[Loss, ...]] = {}
    for node in graph.nodes:
        inherited = [_worst(lost[arg][axis] for arg in node.args) for axis in range(graph.ndim)]
        match node.op:
            case Load():
                for axis in node.axes & open_axes:
                    inherited[axis] = (0, 0)
            case Reduce() as reduce:
                for axis in reduce.along(graph.ndim):
                    inherited[axis] = None
            case Scan(axis) | Solve(axis):
                inherited[axis] = None
            case Sample():
                inherited = [None] * graph.ndim
            case Shift() as shift:
                offset = shift.offset(graph.ndim)
                for axis in open_axes:
                    # As in Paraiso, shifting a value that has no axes spreads it over the grid.
                    if axis in node.axes or not node.axes or inherited[axis] is not None:
                        inherited[axis] = _shifted(inherited[axis], offset[axis])
        lost[node] = tuple(inherited)
    return lost


def _worst(among: Iterable[Loss]) -> Loss:
    finite = [loss for loss in among if loss is not None]
    return (max(low for low, _ in finite), max(high for _, high in finite)) if finite else None


def _shifted(loss: Loss, distance: int) -> Loss:
    return (0, 0) if loss is None else (max(0, loss[0] + distance), max(0, loss[1] - distance))


def margins(graphs: Iterable[Graph], open_axes: frozenset[int], ndim: int) -> Margins:
    """The most that anything which must cover the interior loses, on each side."""
    found: list[list[Loss]] = [[] for _ in range(ndim)]
    for graph in graphs if open_axes else ():
        lost = valid_regions(graph, open_axes)
        for node, axes in _must_cover_interior(graph):
            for axis in axes:
                found[axis].append(lost[node][axis])
    return tuple(_worst(along) or (0, 0) for along in found)


def _must_cover_interior(graph: Graph) -> Iterator[tuple[Node, Iterable[int]]]:
    for store in graph.stores:
        yield from ((value, store.static.axes) for value in store.values)
    for node in graph.nodes:
        if isinstance(node.op, Sample) or (isinstance(node.op, Reduce) and node.op.interior):
            yield node.args[0], range(graph.ndim)
        elif isinstance(node.op, Scan | Solve):
            yield from ((arg, range(graph.ndim)) for arg in node.args)


def required_regions(
    graph: Graph,
    filled: frozenset[int],
    open_axes: frozenset[int],
    written: Callable[[Store], Reach] | None = None,
) -> dict[Node, Reach]:
    """The offsets from a stored cell at which each node is needed. Cyclic axes have none.

    With `written`, they start from how far each store keeps from the ends.
    """
    needed: dict[Node, Reach] = {}
    for store in graph.stores:
        cells = written(store) if written else here(graph.ndim)
        needed |= {value: hull([cells, needed.get(value, cells)]) for value in store.roots}
    for node in reversed(graph.nodes):
        reach, passed = needed[node], filled | open_axes
        match node.op:
            case Shift() as shift:
                reach = moved(reach, tuple(-n for n in shift.offset(graph.ndim)))
            case Reduce() as reduce:
                passed -= reduce.along(graph.ndim)
            case Scan(axis) | Solve(axis):
                passed -= {axis}
            case Sample():
                passed = frozenset()
            case Fill():
                passed = open_axes
        for arg in node.args:
            asked = tuple(
                along if axis in passed and axis in arg.axes else (0, 0)
                for axis, along in enumerate(reach)
            )
            needed[arg] = hull([asked, needed.get(arg, asked)])
    return needed
