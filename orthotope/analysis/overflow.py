"""Finds the indices and sizes that would wrap round in the narrow type of an array they meet."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..builder.dtypes import INT64, Type, fits, kind
from ..builder.errors import DoesNotFitError
from ..builder.graph import Apply, Cast, Node, operands_first
from ..builder.kernels import Program
from .constants import known
from .grid import Grid

_MOST_CELLS = 2**16  # a larger grid is sampled evenly, with its edges and corners


def check_overflow(program: Program, grid: Grid) -> None:
    for node in _narrowings(program):
        if (number := _misfit(node, grid)) is not None:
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
        return any(_misfit(node, longer) is not None for node in _narrowings(program))

    if not overflows(most):
        return most
    return bisect_left(range(most), True, lo=grid.shape[axis], key=overflows) - 1


def _narrowings(program: Program) -> Iterator[Node]:
    for node in (node for kernel in program.kernels for node in kernel.graph.nodes):
        is_narrow = kind(node.dtype) == 1 and node.dtype != INT64
        if is_narrow and node.op == Cast("promoted") and node.args[0].type == Type(INT64, True):
            yield node


def _misfit(narrowing: Node, grid: Grid) -> int | None:
    axes = sorted(narrowing.axes)
    sizes = [grid.shape[axis] for axis in axes]
    while math.prod(sizes) > _MOST_CELLS:
        sizes[sizes.index(max(sizes))] //= 2
    lines = (
        np.linspace(0, grid.shape[a] - 1, n).astype(INT64) for a, n in zip(axes, sizes, strict=True)
    )
    cells = dict(zip(axes, np.ix_(*lines), strict=True))

    def branches(node: Node) -> tuple[Node, ...]:
        """Where data decide, either may be taken."""
        is_open = node.op == Apply("where") and known(node.args[0], cells, grid) is None
        return node.args[1:] if is_open else ()

    found = (known(node, cells, grid) for node in operands_first(narrowing.args, branches))
    ends = (int(end) for each in found if each is not None for end in (each.max(), each.min()))
    return next((end for end in ends if not fits(end, narrowing.dtype)), None)
