"""Reads positions and widths from hidden statics, so that other numbers need no other code."""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ...builder import geometry, nodes
from ...builder.functions import where
from ...builder.ir.dtypes import FLOAT64, Type
from ...builder.ir.graph import Gather, Geometry, Graph, Load, Node
from ...builder.ir.program import Program
from ...builder.ir.statics import Static
from ...builder.tables import indexed
from ...builder.values import Value
from ...errors import attributed_to, user_line
from ..semantics.bounds import required_regions
from ..semantics.grid import Grid


def with_positions(program: Program, grid: Grid) -> tuple[Program, Grid]:
    graphs = [x.graph for x in program.kernels if any(map(_measures, x.graph.all_nodes))]
    hidden: dict[str, Static] = {}
    taken = {static.name for static in (*program.statics, *program.all_statics)}

    def declared(name: str, **fields: Any) -> Static:
        if name not in hidden:
            unused = next(x for n in itertools.count() if (x := name + "_" * n) not in taken)
            type = Type(FLOAT64, weak=True)
            hidden[name] = Static(program.owner, unused, type, (), user_line(), **fields)
        return hidden[name]

    def scalar(axis: int, name: str, number: float) -> Any:
        static = declared(f"{program.owner.axes[axis]}_{name}", initial=float(number))
        return Value(nodes.leaf(Load(static), static.type, program.owner))

    @cache
    def table(axis: int) -> tuple[Static, int]:
        """The faces, as far past the ends as any is read, and how far that is."""
        cells, past = grid.as_given.shape[axis], _farthest(graphs, axis, grid)
        numbers, is_cyclic = np.arange(-past, cells + 1 + past), axis in grid.axes("cyclic")
        faces = tuple(grid.ruler(axis).faces(cells, numbers, is_cyclic).tolist())
        name = f"{program.owner.axes[axis]}_faces"
        return declared(name, table=(len(faces),), entries=faces), past

    def measured(op: Geometry, index: Any) -> Any:
        axis, ruler = op.axis, grid.ruler(op.axis)
        if ruler.stretched:
            faces, past = table(axis)
            lower, upper = (indexed(faces, [index + (past + k)]) for k in (0, 1))
            return {"face": lower, "centre": (lower + upper) * 0.5, "width": upper - lower}[op.of]
        length, cells = ruler.end - ruler.start, grid.as_given.shape[axis]
        if grid.resizable and grid.domain[axis]:  # the walls stay where they are
            size = geometry.size(program.owner, axis) - int(axis in grid.widened)
            width = scalar(axis, "length", length) / size
        else:
            width = scalar(axis, "spacing", length / cells)
        if op.of == "width":
            return where(True, width, index * 1.0)
        return scalar(axis, "start", ruler.start) + (index + 0.5 * (op.of == "centre")) * width

    def rewrite(_: Node, node: Node) -> Node:
        if not isinstance(node.op, Geometry):
            return node
        with attributed_to(node.origin.at):
            found: Value = measured(node.op, Value(node.args[0]))
        return replace(found._node, origin=node.origin)

    program = program.with_graphs(
        lambda x: x.graph.rewritten(rewrite) if x.graph in graphs else x.graph
    )
    tables = {static: (len(static.entries),) for static in hidden.values() if static.table}
    program = replace(program, hidden=(*program.hidden, *hidden.values()))
    return program, replace(grid, tables={**grid.tables, **tables})


def _measures(node: Node) -> bool:
    return isinstance(node.op, Geometry)


def _farthest(graphs: list[Graph], axis: int, grid: Grid) -> int:
    """The most cells past an end at which any value is needed."""
    found = 0
    for graph in graphs:
        reaches = required_regions(graph, grid.axes("filled"), grid.axes("open")).values()
        found = max(found, *(max(-low, high) for low, high in (each[axis] for each in reaches)), 0)
    gathers = (x.op for graph in graphs for x in graph.nodes if isinstance(x.op, Gather))
    found += grid.shape[axis] * any(op.level is None for op in gathers)  # for a second bounce
    return found + max(grid.margins[axis]) + 2
