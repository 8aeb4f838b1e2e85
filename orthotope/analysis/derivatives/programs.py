"""Programs that compute derivatives. They are ordinary ones, which any back end can build."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import networkx as nx

from ...builder.ir import graph as ops
from ...builder.ir.boundaries import statics_of
from ...builder.ir.dtypes import is_float
from ...builder.ir.graph import Graph, Node, operands_first, steps_in
from ...builder.ir.program import (
    Kernel,
    Program,
    Routine,
    Sequence,
    Solver,
    calls_of,
    kernel_calls,
    loops_in,
    read_by,
    statics_in,
    stored_by,
)
from ...builder.ir.statics import Static
from ..semantics.grid import Grid
from . import kernels, solutions
from .cells import Cells
from .explicit import explicit
from .linearise import differentiable
from .retiming import retimed


class Derived(NamedTuple):
    program: Program
    grid: Grid
    duals: Mapping[Static, Static]  # the tangent or the cotangent of each plane that needs one


class Unit(NamedTuple):
    """A routine of which each call takes one slot of its tape."""

    plain: Routine
    forward: Routine  # the same, with its stores to the tape
    reverse: Routine
    taped: tuple[Static, ...]


class Adjoint(NamedTuple):
    derived: Derived
    units: Mapping[Routine, Unit]
    state: tuple[Static, ...]  # the planes that a checkpoint must hold
    start: Kernel  # of the reverse sweep


def tangent_program(
    program: Program, grid: Grid, routine: Routine, wrt: Collection[Static]
) -> Derived:
    """It has a routine of the same name, which moves the tangents on with the state."""
    cells = Cells(program, grid)
    graphs = _explicit([routine], wrt, cells)
    duals = {x: cells.like(x, "tangent") for x in _active(program, graphs.values(), wrt, None)}
    part = replace(program, routines=operands_first([routine], calls_of), inner=())

    def with_tangent(kernel: Kernel) -> Routine:
        if isinstance(kernel, Solver):
            return solutions.with_tangent(kernel, graphs[kernel], cells, duals)
        return replace(kernel, graph=kernels.tangent(graphs[kernel], cells, duals))

    return _derived(program, routine, part.with_kernels(with_tangent).routines, duals, cells)


def adjoint_program(
    program: Program,
    grid: Grid,
    routine: Routine,
    wrt: Collection[Static],
    of: Collection[Static] | None,
) -> Adjoint:
    """With `of`, no other static may have a cotangent at the end."""
    cells = Cells(program, grid)
    found = Swept.of(program, [routine], wrt, of, cells, stored_by(routine))
    plain = {x: graph for x, graph in found.reverse.items() if not isinstance(x, Solver)}
    solved = [
        x.static for key, graph in found.reverse.items() if key not in plain for x in graph.stores
    ]
    graphs, stores = retimed(plain, found.duals.values(), solved, cells)
    units = found._replace(reverse=found.reverse | graphs).units([routine], cells)
    name, graph = cells.unused(f"{routine.name}_adjoint_start"), Graph(grid.ndim, stores)
    start = Kernel(routine.owner, name, routine.at, graph)
    routines = operands_first([*(x for unit in units.values() for x in unit[:3]), start], calls_of)
    carried = stored_by(routine) & read_by(*routines).union(_amounts(grid))
    state = tuple(static for static in program.all_statics if static in carried)
    return Adjoint(_derived(program, routine, routines, found.duals, cells), units, state, start)


class Swept(NamedTuple):
    """The two sweeps of each kernel."""

    duals: dict[Static, Static]
    forward: dict[Kernel, Graph]
    reverse: dict[Kernel, Graph]
    changing: Collection[Static]

    @classmethod
    def of(
        cls,
        program: Program,
        routines: Collection[Routine],
        wrt: Collection[Static],
        of: Collection[Static] | None,
        cells: Cells,
        changing: Collection[Static],
    ) -> Swept:
        """The reverse sweep reads what is not `changing` from the state."""
        graphs = _explicit(routines, wrt, cells)
        active = _active(program, graphs.values(), wrt, of)
        found = cls({static: cells.like(static, "adjoint") for static in active}, {}, {}, changing)
        for kernel, graph in graphs.items():
            tape, found.reverse[kernel] = kernels.sweeps(
                graph, cells, found.duals, changing, kernel.at
            )
            own = () if isinstance(kernel, Solver) else graph.stores  # it tapes its solution
            found.forward[kernel] = replace(graph, stores=own + tape)
        return found

    def units(self, routines: Collection[Routine], cells: Cells) -> dict[Routine, Unit]:
        made = {kernel: self._unit(kernel, cells) for kernel in self.forward}

        def unit(whole: Routine) -> Unit:
            def sequence(suffix: str, calls: Iterable[Routine]) -> Sequence:
                name = cells.unused(f"{whole.name}_{suffix}")
                return Sequence(whole.owner, name, whole.at, (*calls,))

            if isinstance(whole, Kernel):
                return made[whole]
            parts = [made[kernel] for kernel in kernel_calls(whole)]
            taped = tuple(static for part in parts for static in part.taped)
            forward = sequence("taping", (part.forward for part in parts)) if taped else whole
            return Unit(
                whole, forward, sequence("adjoint", (x.reverse for x in parts[::-1])), taped
            )

        every = operands_first(routines, lambda each: () if is_unit(each) else calls_of(each))
        return {each: unit(each) for each in every if is_unit(each)}

    def _unit(self, kernel: Kernel, cells: Cells) -> Unit:
        if isinstance(kernel, Solver):
            graphs = self.forward[kernel], self.reverse[kernel]
            return Unit(
                kernel, *solutions.sweeps(kernel, *graphs, self.duals, self.changing, cells)
            )
        forward, reverse = (
            replace(kernel, name=cells.unused(f"{kernel.name}_{suffix}"), graph=made[kernel])
            for suffix, made in [("taping", self.forward), ("adjoint", self.reverse)]
        )
        taped = tuple(store.static for store in forward.graph.stores if store.static.is_taped)
        return Unit(kernel, forward if taped else kernel, reverse, taped)


def is_unit(routine: Routine) -> bool:
    """A kernel that ran twice in one call would need two slots."""
    return not loops_in(routine) and len(set(calls := kernel_calls(routine))) == len(calls)


def _planes(statics: Iterable[Static]) -> set[Static]:
    return {plane for static in statics for plane in static.planes}


def _explicit(
    routines: Collection[Routine], wrt: Collection[Static], cells: Cells
) -> dict[Kernel, Graph]:
    varying = _planes(wrt) | stored_by(*routines)
    called = dict.fromkeys(kernel for routine in routines for kernel in kernel_calls(routine))
    graphs = {x: x.equations if isinstance(x, Solver) else x.graph for x in called}
    return {kernel: explicit(graph, cells, varying) for kernel, graph in graphs.items()}


def _active(
    program: Program,
    graphs: Iterable[Graph],
    wrt: Collection[Static],
    of: Collection[Static] | None,
) -> list[Static]:
    """The planes that lie on a path from `wrt` to `of`."""
    flow: nx.DiGraph[Node | Static] = nx.DiGraph()
    flow.add_nodes_from(program.all_statics)
    for graph in graphs:
        for node in (each for each in graph.nodes if is_float(each.dtype)):
            flow.add_edges_from((arg, node) for arg in differentiable(node))
            for op in (each.op for each in (node, *steps_in([node]))):
                match op:
                    case ops.Load(static) | ops.Take(static) if is_float(static.dtype):
                        flow.add_edge(static, node)
        flow.add_edges_from((x, store.static) for store in graph.stores for x in store.values)

    def reached(graph: nx.DiGraph[Node | Static], statics: Iterable[Static]) -> set[Node | Static]:
        return {x for layer in nx.bfs_layers(graph, [*_planes(statics)]) for x in layer}

    found = reached(flow, wrt)
    found &= found if of is None else reached(flow.reverse(copy=False), of)
    return [static for static in program.all_statics if static in found]


def _amounts(grid: Grid) -> set[Static]:
    return {x for each in (grid.boundary, *grid.overrides.values()) for x in statics_of(each)}


def _derived(
    program: Program,
    routine: Routine,
    routines: Iterable[Routine],
    duals: Mapping[Static, Static],
    cells: Cells,
) -> Derived:
    """It has only those of the user's statics that the routine may need."""
    routines, grid = tuple(routines), cells.grid
    pads = (
        x for each in kernel_calls(routine) for x in each.graph.nodes if isinstance(x.op, ops.Pad)
    )
    used = statics_in(routine, *routines) | _amounts(grid) | {x.until for x in loops_in(routine)}
    used |= {x for pad in pads for k in pad.parts for x in statics_of(grid.rules_at(pad, k))}
    statics = [static for static in program.statics if not used.isdisjoint(static.planes)]
    hidden = (*program.hidden, *added(routines, [*program.all_statics, *duals.values()]))
    return Derived(
        Program(program.owner, (*statics, *duals.values()), routines, hidden), grid, duals
    )


def added(routines: Iterable[Routine], known: Collection[Static]) -> list[Static]:
    """The other statics to which they store."""
    stores = (x for each in routines if isinstance(each, Kernel) for x in each.graph.stores)
    return [*dict.fromkeys(store.static for store in stores if store.static not in known)]
