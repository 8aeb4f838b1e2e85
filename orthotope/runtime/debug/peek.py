"""Works out a named value of a kernel, with the reference interpreter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...analysis.semantics import checks
from ...analysis.semantics.grid import Grid
from ...builder.ir.dtypes import Type
from ...builder.ir.graph import Graph, Node, Store
from ...builder.ir.operations import Array
from ...builder.ir.program import Kernel, Program, Routine
from ...builder.ir.statics import Components, Static
from ...errors import UnknownNameError, WrongTypeError
from ..engines.layout_views import joined
from ..engines.numpy.interpreter import Interpreter

_NAME_ONE = 'name it in the kernel, as in b.name(flux, "flux").'


def peek(
    program: Program, grid: Grid, kernel: Routine, name: str, read: Callable[[Static], Array]
) -> Any:
    """As if the kernel stored it, in a static of its own."""
    if not isinstance(kernel, Kernel):
        raise WrongTypeError(f"{kernel.name!r} calls other kernels.", "name one of those.")
    if not isinstance(name, str) or name not in kernel.graph.named:
        error = UnknownNameError.among(f"value in {kernel.name!r} named", name, kernel.graph.named)
        raise UnknownNameError(error.cause, error.fix if kernel.graph.named else _NAME_ONE)
    nodes, components, faces, is_complex = kernel.graph.named[name]
    axes = tuple(sorted(frozenset().union(*(node.axes for node in nodes))))
    stores = tuple(
        Store(_static_for(x, axes, program, grid), (x,), None, x.origin.at) for x in nodes
    )
    rows = {x.static: (grid.size(row),) for x in stores if (row := x.values[0].row)}
    grid = replace(grid, tables={**grid.tables, **rows})
    graph = Graph(grid.ndim, stores)
    graph.verify()
    checks.check(replace(program, routines=(replace(kernel, graph=graph),)), grid)
    state = {static: np.asarray(read(static)) for static in program.all_statics}
    state |= {x.static: np.zeros(grid.allocation(x.static), x.static.dtype) for x in stores}
    state = Interpreter(graph, grid).call(state)
    parts = [state[x.static][grid.index_of(replace(x.static, faces=faces), False)] for x in stores]
    if is_complex:
        parts = [joined(*pair) for pair in zip(parts, parts[len(parts) // 2 :], strict=False)]
    is_whole = components is None or nodes[0].width
    return parts[0][()] if is_whole else np.stack(np.broadcast_arrays(*parts))


def _static_for(node: Node, axes: tuple[int, ...], program: Program, grid: Grid) -> Static:
    components = Components(node.width) if node.width else None
    table = (grid.size(node.row),) if node.row else ()
    return Static(program.owner, "", Type(node.dtype), axes, node.origin.at, components, 0, table)
