"""Refuses a wall that was meant for the unknowns, and would also pad a coefficient."""

from __future__ import annotations

from collections.abc import Iterator

import networkx as nx

from ..builder.dtypes import BOOL
from ..builder.errors import WrongValueError
from ..builder.graph import Load, Node, Store, Take
from ..builder.kernels import Program
from ..builder.rules import Dirichlet, Fixed, Mirror, Neumann, Rule, Sides
from ..builder.statics import Static
from .boxes import Reach, here
from .grid import Grid
from .regions import needs


def check_coefficients(program: Program, grid: Grid) -> None:
    walls = [rule for each in grid.boundary if isinstance(each, Sides) for rule in each.rules]
    if not any(map(_sets_a_value, walls)) or not (evolving := _evolving(program)):
        return  # where nothing evolves, the rule can only be meant for the inputs
    for kernel in program.kernels:
        reaches = needs(kernel.graph, grid.axes("filled"), frozenset(), lambda x: _cells(x, grid))
        for node, reach in reaches.items():
            if isinstance(node.op, Load) and node.op.static not in evolving:
                _check_load(node, node.op.static, reach, grid)


def _check_load(node: Node, static: Static, reach: Reach, grid: Grid) -> None:
    if all((static, part) in grid.overrides for part in static.parts):
        return
    for axis, rule in _walls_passed(reach, grid):
        if _sets_a_value(rule) and not (static.dtype == BOOL and rule == Fixed(0)):
            own = "om.Fixed(0)" if static.dtype == BOOL else "om.Clamp()"
            raise WrongValueError(
                f"{rule!r} on axis {axis} would also pad {static.name!r}, a coefficient that does "
                "not evolve, and that is read past the wall.",
                f"give it a rule of its own, as in override={{{static.name!r}: "
                f"{_spelled(own, grid)}}}, or repeat the grid's boundary there if you mean it.",
                node.origin.at,
            )


def _spelled(wall: str, grid: Grid) -> str:
    rules = [wall if isinstance(each, Sides) else repr(each) for each in grid.boundary]
    return wall if len(set(rules)) == 1 else f"[{', '.join(rules)}]"


def _sets_a_value(rule: Rule) -> bool:
    is_odd = isinstance(rule, Mirror) and rule.sign < 0
    is_sloped = isinstance(rule, Neumann) and rule.amount != 0
    return is_odd or is_sloped or isinstance(rule, Fixed | Dirichlet)


def _walls_passed(reach: Reach, grid: Grid) -> Iterator[tuple[int, Rule]]:
    for axis, (sides, (low, high)) in enumerate(zip(grid.boundary, reach, strict=True)):
        if isinstance(sides, Sides):
            yield from [(axis, sides.lower)] * (low < 0) + [(axis, sides.upper)] * (high > 0)


def _cells(store: Store, grid: Grid) -> Reach:
    """Where its first and last cells lie, from those of the grid."""
    ends = list(here(grid.ndim))
    for axis, stride in grid.strides(store).items() if store.region else ():
        cells = stride.span.at(grid.extents[axis])
        ends[axis] = cells.start, cells.stop - grid.extents[axis]
    return tuple(ends)


def _evolving(program: Program) -> set[Static]:
    """The arrays whose new values depend on their old ones, and all that is made from those."""
    flow: nx.DiGraph[Node | Static] = nx.DiGraph()
    for graph in (kernel.graph for kernel in program.kernels):
        for node in graph.nodes:
            flow.add_edges_from((arg, node) for arg in node.args)
            match node.op:
                case Load(static) | Take(static):
                    flow.add_edge(static, node)
        flow.add_edges_from((node, store.static) for store in graph.stores for node in store.roots)
    cycles = (each for each in nx.strongly_connected_components(flow) if len(each) > 1)
    sources = [x for each in cycles for x in each if isinstance(x, Static) and x.axes]
    reached = (x for layer in nx.bfs_layers(flow, sources) for x in layer)
    return {x for x in reached if isinstance(x, Static)}
