"""Refuses a wall that was meant for the unknowns, and would also pad a coefficient."""

from __future__ import annotations

import networkx as nx

from ...builder.ir.boundaries import Fixed, Rule, Sides, ghost_of, has_normal_form, rules_in
from ...builder.ir.dtypes import BOOL
from ...builder.ir.graph import Load, Node, Pad, Take
from ...builder.ir.program import Program
from ...builder.ir.statics import Static
from ...errors import WrongValueError
from .grid import Grid
from .reads import Reads


def check_coefficients(program: Program, grid: Grid) -> None:
    if not any(map(_sets_a_value, rules_in(grid.boundary))) or not (changing := evolving(program)):
        return  # where nothing evolves, the rule can only be meant for the inputs
    for kernel in program.kernels:
        reads = Reads.of(kernel.graph, grid, by_regions=True)
        for node in reads.needed:
            is_reloaded = isinstance(node.op, Pad) and (node.op.accuracy or node.op.resolved)
            load = (node.args[0] if is_reloaded else node).op
            if isinstance(load, Load) and load.static not in changing:
                _check_load(node, load.static, reads, grid)


def _check_load(node: Node, static: Static, reads: Reads, grid: Grid) -> None:
    usual = [part for part in static.parts if (static, part) not in grid.overrides]
    for axis, rule in reads.walls_passed(node, usual[0]) if usual else ():
        if _sets_a_value(rule) and not (static.dtype == BOOL and rule == Fixed(0)):
            own = "om.Fixed(0)" if static.dtype == BOOL else "om.Clamp()"
            raise WrongValueError(
                f"{rule!r} on axis {axis} would also pad {static.name!r}, a coefficient that does "
                f"not evolve, and that is read {'on' if static.faces else 'past'} the wall.",
                f"pass override={{{static.name!r}: {_spelled(own, grid)}}} for "
                f"{'a mask' if static.dtype == BOOL else 'a material'}, or repeat the grid's "
                f"boundary, {_spelled(None, grid)}, there if you mean it.",
                node.origin.at,
            )


def _spelled(wall: str | None, grid: Grid) -> str:
    """The boundary as users write it, with `wall` in place of its own if one is given."""

    def sides(each: Sides) -> str:
        lower, upper = (f"om.{rule!r}" for rule in each.rules)
        return wall or (lower if lower == upper else f"om.Sides({lower}, {upper})")

    rules = [sides(each) if isinstance(each, Sides) else repr(each) for each in grid.boundary]
    return rules[0] if len(set(rules)) == 1 else f"[{', '.join(rules)}]"


def _sets_a_value(rule: Rule) -> bool:
    if not has_normal_form(rule):
        return True
    ghost = ghost_of(rule)
    return ghost.sign <= 0 or ghost.amount not in (None, 0)


def evolving(program: Program) -> set[Static]:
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
