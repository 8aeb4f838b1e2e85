"""Finds the indices and sizes that would wrap round in the narrow type of an array they meet."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...builder.ir.dtypes import INT64, Type, fits, is_integer
from ...builder.ir.graph import Cast, Node
from ...builder.ir.program import Program
from ...errors import DoesNotFitError
from ..boxes import Reach
from .bounds import required_regions
from .constants import known
from .grid import Grid

_MOST_CELLS = 2**16  # a larger grid is sampled evenly, with its edges and corners


def check_overflow(program: Program, grid: Grid) -> None:
    for node, reach in _narrowings(program, grid):
        if (number := _misfit(node, reach, grid)) is not None:
            raise DoesNotFitError(
                f"an index or a size reaches {number} on this grid, and would wrap round in the "
                f"{node.dtype} that it meets here.",
                f'write om.cast(index, "int64") to widen the result, or "{node.dtype}" to wrap.',
                node.origin.at,
            )


def longest_axis(program: Program, grid: Grid, axis: int, most: int) -> int:
    """To how many cells, up to `most`, one axis can grow before an index wraps round."""

    def overflows(size: int) -> bool:
        longer = replace(grid, shape=(*grid.shape[:axis], size, *grid.shape[axis + 1 :]))
        return any(_misfit(*each, longer) is not None for each in _narrowings(program, longer))

    if not overflows(most):
        return most
    return bisect_left(range(most), True, lo=grid.shape[axis], key=overflows) - 1


def _narrowings(program: Program, grid: Grid) -> Iterator[tuple[Node, Reach]]:
    """Each with the cells at which it is needed, counted from the ends of the grid."""
    for graph in (kernel.graph for kernel in program.kernels):
        if found := [node for node in graph.nodes if _is_narrowing(node)]:
            needed = required_regions(
                graph, grid.axes("filled"), grid.axes("open"), grid.written_cells
            )
            yield from ((node, needed[node]) for node in found)


def _is_narrowing(node: Node) -> bool:
    is_narrow = is_integer(node.dtype) and node.dtype != INT64
    return is_narrow and node.op == Cast("promoted") and node.args[0].type == Type(INT64, True)


def _misfit(narrowing: Node, reach: Reach, grid: Grid) -> int | None:
    ends = {a: (reach[a][0], grid.shape[a] - 1 + reach[a][1]) for a in sorted(narrowing.axes)}
    sizes = [max(last - first + 1, 1) for first, last in ends.values()]
    while math.prod(sizes) > _MOST_CELLS:
        sizes[sizes.index(max(sizes))] //= 2
    lines = (
        np.linspace(*each, n).astype(INT64) for each, n in zip(ends.values(), sizes, strict=True)
    )
    cells = dict(zip(ends, np.ix_(*lines), strict=True))
    found = (known(narrowing.args[0], cells, grid, guess) for guess in (True, False))
    numbers = (int(end) for each in found if each is not None for end in (each.max(), each.min()))
    return next((number for number in numbers if not fits(number, narrowing.dtype)), None)
