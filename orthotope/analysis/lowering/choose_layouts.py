"""How much of the memory that a kernel touches it uses, and the layouts that waste least."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import networkx as nx
import numpy as np

from ...builder.ir.graph import Load
from ...builder.ir.program import Program
from ...builder.ir.statics import Static
from ..boxes import Reach, Region, dense, here
from ..hardware import LINE
from ..ir.buffers import Batched, Buffer, Part
from ..ir.effects import Output, Turn
from ..ir.exprs import Ref, Sampled, exprs_under, is_elementwise
from ..layouts import IndexMap, given_layouts, loop_order
from ..legality.footprints import reads_under
from ..schedule import Schedule
from ..semantics.grid import Grid
from .context import Context
from .lower import lower

_SAMPLE = 256  # cells of a row
_LONGEST_STRIDE = 16
_CLEARLY = 0.85  # a layout that is harder to view and to bind must save at least the rest


class Use(NamedTuple):
    """The cells and components of an array that one loop touches, around each cell of a region."""

    region: Region
    places: frozenset[tuple[Part, Reach]]


def with_layouts(
    program: Program, grid: Grid, layout: object, schedule: Schedule, choices: Collection[str]
) -> Grid:
    """The arrays that `layout` leaves open follow the loops.

    `choices` says what else may be chosen to suit their accesses: "stride" and "components".
    """
    asked = given_layouts(program, layout)
    given = given_layouts(program, dict(schedule.layout)) | asked
    order = schedule.order or loop_order(given, grid.ndim)
    coarse_grids = filter(None, (kernel.graph.coarse for kernel in program.kernels))
    given |= {array: IndexMap.of(array.axes) for coarse in coarse_grids for array in coarse.tables}
    chosen = frozenset(static for static in program.all_statics if static not in asked)
    free = {
        static: IndexMap.of([axis for axis in order if axis in static.axes])
        for static in program.all_statics
        if static.axes and static not in given
    }
    grid = replace(grid, layouts=free | given, loops=order, chosen=chosen)
    stores = (store for kernel in program.kernels for store in kernel.graph.stores)
    if not choices or not free or all(store.region is None for store in stores):
        return grid  # where every loop takes whole rows, plain ones waste nothing
    used, best = uses(program, grid), dict(free)
    for family in _families(program, order[-1]) if "stride" in choices else ():
        regions = (use.region for static in family for use in used[static])
        steps = {each.step for region in regions if (each := region[order[-1]])}
        options = [
            {static: free[static]._replace(stride=step) for static in family if static in free}
            for step in sorted(steps | {1})
            if step <= _LONGEST_STRIDE
        ]
        best |= _least_waste(options, used, grid)
    for static, plain in best.items() if "components" in choices else ():
        # Rows of an array of structures are gathered, so it suits only one that has no long ones.
        inner = max(static.axes, key=order.index)
        if len(static.parts) > 1 and all(len(_cells(use, inner, grid)) < 4 for use in used[static]):
            best |= _least_waste([{static: plain}, {static: plain._replace(width=1)}], used, grid)
    return replace(grid, layouts=best | given)


def _families(program: Program, inner: int) -> list[set[Static]]:
    """Arrays that meet in kernels. A loop has one step along its rows, so they share a stride."""
    meetings: nx.Graph[Static] = nx.Graph()
    for graph in (kernel.graph for kernel in program.kernels):
        loaded = [node.op.static for node in graph.nodes if isinstance(node.op, Load)]
        statics = [*loaded, *(store.static for store in graph.stores)]
        nx.add_path(meetings, [static for static in statics if inner in static.axes])
    return list(nx.connected_components(meetings))


def uses(program: Program, grid: Grid) -> Mapping[Static, list[Use]]:
    statics = {static.name: static for static in program.all_statics}
    found: dict[Static, list[Use]] = defaultdict(list)
    for kernel in program.kernels:
        context = Context(grid=grid, schedule=Schedule(), math="strict", regions="merged")
        outputs = lower(kernel, context).outputs(Turn.ARRAYS, Turn.SCALARS)
        places: dict[tuple[str, Region], set[tuple[Part, Reach]]] = defaultdict(set)
        for buffer, part, region, reach in _accesses(outputs, grid):
            places[buffer.name, region].add((part, reach))
        for (name, region), each in places.items():
            found[statics[name]].append(Use(region, frozenset(each)))
    return found


def _accesses(
    outputs: Sequence[Output], grid: Grid
) -> Iterator[tuple[Buffer, Part, Region, Reach]]:
    """Reductions, scans and the like read the whole of their operands."""
    roots: dict[Region, list[Ref]] = defaultdict(list)
    for output in outputs:
        whole = [(dense(output.buffer.type.box), output.value)]
        for region, value in [(each.region, each.value) for each in output.updates] or whole:
            roots[region].append(value)
            if output.buffer.axes:
                yield output.buffer, output.part, region, here(grid.ndim)
    for expr in exprs_under(value for values in roots.values() for value in values):
        if not is_elementwise(expr) and not isinstance(expr.op, Sampled):
            roots[dense(grid.whole)] += expr.args
    for region, values in roots.items():
        for read, reach in reads_under(*values):
            if read.buffer.axes:
                yield read.buffer, read.part, region, reach


def _least_waste(
    options: Sequence[dict[Static, IndexMap]], used: Mapping[Static, list[Use]], grid: Grid
) -> dict[Static, IndexMap]:
    """The first is the plain one."""
    if len(options) == 1:
        return options[0]
    costs = [
        sum(_bytes(static, layout, used[static], grid, LINE)[0] for static, layout in each.items())
        for each in options
    ]
    return options[costs.index(min(costs)) if min(costs) < _CLEARLY * costs[0] else 0]


def lines_per_useful(static: Static, used: Sequence[Use], grid: Grid, line: int) -> float:
    """How many lines are touched, for each line's worth of cells that are wanted."""
    touched, useful = _bytes(static, grid.layouts[static], used, grid, line)
    return touched / useful if useful else 1.0


def _cells(use: Use, axis: int, grid: Grid) -> range:
    if (stride := use.region[axis]) is None:
        return range(1)
    cells = stride.span.at(grid.extents[axis])
    return cells[:: stride.step if stride.anchor == stride.span.lower else -stride.step]


def _bytes(
    static: Static, layout: IndexMap, used: Sequence[Use], grid: Grid, line: int
) -> tuple[float, float]:
    """Those touched and those wanted, by the rows of each loop, from a sample of one row."""
    inner, size = max(static.axes, key=grid.order.index), static.dtype.itemsize
    count, is_across = len(static.parts), (layout.order or static.axes)[-1] != inner
    touched = useful = 0.0
    for use in used:
        along = np.array(_cells(use, inner, grid)[:_SAMPLE], int)
        rows = math.prod(len(_cells(use, axis, grid)) for axis in static.axes) / max(len(along), 1)
        for places in _by_row(use, static, inner).values() if len(along) else ():
            wanted = [(c, j) for c, n in places for j in (along + n) % grid.extents[inner]]
            c, j = np.unique(wanted, axis=0).T
            last = layout.offset(c, count, 0 * j if is_across else j) * size // line
            lines = np.stack([c * (not layout.width), j if is_across else j % layout.stride, last])
            touched += rows * line * np.unique(lines, axis=1).shape[1]
            useful += rows * size * len(j)
    return touched, useful


def _by_row(use: Use, static: Static, inner: int) -> dict[tuple[int, ...], set[tuple[int, int]]]:
    """Components and offsets along the row. Rows that the loop reaches in turn count as one."""
    rows: dict[tuple[int, ...], set[tuple[int, int]]] = defaultdict(set)
    steps = {a: stride.step for a in static.axes if a != inner and (stride := use.region[a])}
    for part, reach in use.places:
        parts = (
            range(part.first, part.width, part.step) if isinstance(part, Batched) else [part or 0]
        )
        low, high = reach[inner]
        offsets = range(low, min(high, low + 16) + 1)
        row = tuple(reach[axis][0] % step for axis, step in steps.items())
        rows[row] |= {(c, n) for c in parts for n in offsets}
    return rows
