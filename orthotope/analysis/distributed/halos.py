"""What a rank must have of the others' cells, before so many calls."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from ...builder.ir.boundaries import Sides, statics_of
from ...builder.ir.graph import Apply, Component, Graph, Load, Node, Pad, Scan
from ...builder.ir.program import Kernel, Program, Routine, kernel_calls, loops_in
from ...builder.ir.statics import Static
from ..boxes import Reach, here, hull, moved
from ..schedule import Schedule
from ..semantics.bounds import access, along, propagate, reach_of
from .decomposition import Decomposition

_MOST_CALLS = 16  # for one exchange
_REDUNDANT = 1 / 24  # of a share: the cells that may be computed twice, to save messages
_REDUNDANT_IF_LIGHT = 1 / 10  # and passes through memory, where those set the pace
_LIGHT = 2  # operations for each byte that is loaded

Needs: TypeAlias = dict[int | None, list[Reach]]  # by component, with None for every one

_Value: TypeAlias = tuple[Node, int | None]  # a node and its component


class Halo(NamedTuple):
    """Offsets from a rank's own cells. Several boxes, so that a star needs no corners."""

    arrays: Mapping[Static, Needs]
    reach: Reach  # of any value, an index included

    def by_part(self, static: Static) -> Needs:
        """With no component twice."""
        needs = self.arrays.get(static, {})
        if needs.keys() <= {None}:
            return needs
        return {part: needs.get(None, []) + needs.get(part, []) for part in static.parts}


def halos(program: Program, cut: Decomposition, schedule: Schedule) -> dict[Routine, list[Halo]]:
    """For one call, two, and so on, of each routine that can run from a single exchange."""
    found = {}
    for routine in (each for each in program.routines if not loops_in(each)):
        kernels = [kernel for kernel in kernel_calls(routine) if not kernel.graph.coarse]
        asked = schedule.of_routine(routine).steps_per_pass
        combines = any(cut.across(node) for each in set(kernels) for node in each.graph.nodes)
        combines |= any(cut.filling(x) for each in set(kernels) for x in each.graph.stores)
        is_kernel, halo, deeper = isinstance(routine, Kernel), Halo({}, here(cut.grid.ndim)), []
        redundant = _REDUNDANT_IF_LIGHT if all(map(_is_light, set(kernels))) else _REDUNDANT
        for calls in range(int(is_kernel) if combines else asked or _MOST_CALLS):
            for kernel in reversed(kernels):
                halo = _before(kernel.graph, halo, cut)
            if not (asked or (is_kernel and not calls) or _thickness(halo.reach, cut) <= redundant):
                break
            deeper.append(halo)
        found[routine] = deeper
    return {routine: deeper for routine, deeper in found.items() if deeper}


def _thickness(reach: Reach, cut: Decomposition) -> float:
    return sum((reach[a][1] - reach[a][0]) / cut.least_share(a) for a in cut.axes)


def _is_light(kernel: Kernel) -> bool:
    nodes = [node for node in kernel.graph.nodes if node.axes]
    loads = {node.op.static for node in nodes if isinstance(node.op, Load)}
    work = sum(len(node.parts) for node in nodes if isinstance(node.op, Apply))
    return work <= _LIGHT * sum(len(static.parts) * static.dtype.itemsize for static in loads)


def _before(graph: Graph, after: Halo, cut: Decomposition) -> Halo:
    replaced = {store.static for store in graph.stores if store.region is None}
    arrays: dict[Static, Needs] = defaultdict(dict)
    arrays |= {static: dict(x) for static, x in after.arrays.items() if static not in replaced}
    roots: list[tuple[_Value, Reach]] = []
    for store in graph.stores:
        roots += [((value, None), here(graph.ndim)) for value in store.roots]
        for part, boxes in after.arrays.get(store.static, {}).items():
            values = [store.value(part)] if part is not None else [(x, None) for x in store.values]
            roots += itertools.product(values, boxes)
    reaches = [after.reach]

    def transfer(value: _Value, box: Reach) -> Iterator[tuple[_Value, Reach]]:
        node, part = value
        box = moved(box, access(node.op, graph.ndim)[0])
        if isinstance(node.op, Load | Pad):
            box = _with_images(box, cut)
            for static in {s for k in node.parts for s in statics_of(cut.grid.rules_at(node, k))}:
                _add(arrays[static], None, along(box, static.axes))
            if isinstance(node.op, Load):
                _add(arrays[node.op.static], part, box)
        reaches.append(along(box, cut.axes))
        far = [reach_of(node).get(axis) or 0 for axis in range(graph.ndim)]
        around = tuple((low - n, high + n) for (low, high), n in zip(box, far, strict=True))
        for number, arg in enumerate(node.args):
            read = _part_read(node, part) if arg.width else None
            needed = _with_images(around, cut) if reach_of(node) and not number else box
            yield (arg, read), along(needed, arg.axes & cut.axes)

    order = (
        (node, x) for node in reversed(graph.nodes) for x in dict.fromkeys([None, *node.parts])
    )
    asked = ((value, along(box, value[0].axes & cut.axes)) for value, box in roots)
    propagate(order, asked, transfer, _merged)
    merged = {s: {k: _merged(boxes) for k, boxes in x.items()} for s, x in arrays.items()}
    return Halo(merged, hull(reaches))


def _add(needs: Needs, part: int | None, box: Reach) -> None:
    needs[part] = [*needs.get(part, ()), box]


def _part_read(node: Node, part: int | None) -> int | None:
    """Of a vector operand. A scan's body may mix the components."""
    if isinstance(node.op, Component):
        return node.op.number
    return None if isinstance(node.op, Scan) else part


def _merged(boxes: Iterable[Reach]) -> list[Reach]:
    """One for each choice of sides."""
    by_sides = defaultdict(list)
    for box in boxes:
        by_sides[tuple((low < 0, high > 0) for low, high in box)].append(box)
    return [*map(hull, by_sides.values())]


def _with_images(box: Reach, cut: Decomposition) -> Reach:
    """A wall makes a cell outside from one inside, which a thin share may not hold."""
    found = []
    for axis, (low, high) in enumerate(box):
        if isinstance(cut.grid.boundary[axis], Sides):
            far = [-n for n in (min(low, 0), max(high, 0)) if abs(n) >= cut.least_share(axis)]
            low, high = min(low, 0, *far), max(high, 0, *far)
        found.append((low, high))
    return tuple(found)


def blocks(boxes: Iterable[Reach]) -> dict[tuple[int, ...], tuple[int, ...]]:
    """The faces, edges and corners that are read: each direction, and its depths."""
    found: dict[tuple[int, ...], tuple[int, ...]] = {}
    for box in boxes:
        for steps in itertools.product(*({0, min(low, 0), max(high, 0)} for low, high in box)):
            direction = tuple((n > 0) - (n < 0) for n in steps)
            depths = tuple(map(abs, steps))
            found[direction] = tuple(map(max, depths, found.get(direction, depths)))
    return {direction: found[direction] for direction in sorted(found) if any(direction)}
