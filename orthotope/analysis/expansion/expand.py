"""Takes a program and its grid to the forms that every back end gets."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ...builder.ir import graph as ops
from ...builder.ir.graph import Graph, Node
from ...builder.ir.program import Kernel, Program
from ...errors import attributed_to
from ..semantics import checks
from ..semantics.bounds import margins
from ..semantics.grid import Grid
from ..semantics.reads import entries
from . import spare_cell
from .closures import Closures
from .core_grid import CoreGrid
from .markers import settle_walls
from .pairs import in_pairs
from .positions import with_positions
from .residuals import with_plain_residuals
from .values import Values


def expand(program: Program, grid: Grid) -> tuple[Program, Grid]:
    """It refuses what does not fit. A program that needs no expansion keeps its graphs."""
    closures = Closures(program, grid)
    program = settle_walls(program, grid, closures)
    checks.check(program, grid)
    expansion = CoreGrid(grid, closures)
    program = program.with_graphs(partial(_graph, expansion))
    program, core = in_pairs(program, expansion.core)
    graphs = [kernel.graph for kernel in program.kernels]
    found = margins(graphs, grid.axes("open"), grid.ndim, grid.staggered)
    program = program.with_graphs(partial(with_plain_residuals, core))
    return with_positions(program, replace(core, margins=found, sizes=expansion.sizes))


def _graph(expansion: CoreGrid, kernel: Kernel) -> Graph:
    graph, grid = kernel.graph, expansion.grid

    def changes(node: Node) -> bool:
        if isinstance(node.op, ops.Solve):
            return node.op.walls != "ignored" and node.op.axis in grid.axes("filled")
        return isinstance(node.op, ops.Lookup | ops.Placed) or expansion.is_padded_here(node)

    if not grid.staggered and not any(map(changes, graph.all_nodes)):
        return graph
    named = (node for each in graph.named.values() for node in each.nodes)
    roots = [(node, entries(x.static.faces, grid)) for x in graph.stores for node in x.roots]
    roots += [(node, entries(node.axes, grid)) for node in named]  # which may lie on faces
    values = Values(expansion, roots, graph.stores)
    placed = {
        name: x._replace(faces=frozenset.intersection(*(values.reads.faces[y] for y in x.nodes)))
        for name, x in graph.named.items()
    }
    graph = replace(graph, named=placed).with_nodes(values.new)
    with attributed_to(kernel.at):
        return replace(
            graph, stores=tuple(spare_cell.stored_in_cells(x, grid) for x in graph.stores)
        )
