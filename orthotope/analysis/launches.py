"""How the cells of a stage are shared among the blocks and threads of a GPU."""

from __future__ import annotations

from collections.abc import Sequence

from .boxes import spans_of
from .stages import Stage

MOST_PARTIALS = 4096  # blocks of a stage that reduces, each of which leaves a partial total
_MOST_BLOCKS = (2**31 - 1, 65_535, 65_535)


def thread_axes(stage: Stage) -> dict[int, int]:
    """The axes that CUDA's x, y and z run along, with the threads of a block along each."""
    axes = [axis for axis in reversed(stage.axes) if axis not in stage.reduced][:3]
    return dict(zip(axes, (256,) if len(axes) == 1 else (64, 4, 1), strict=False))


def launch_shape(stage: Stage, extents: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The grid and the block. Where the grid cannot cover the domain, each block takes turns."""
    block, spans, grid = thread_axes(stage), spans_of(stage.domain), []
    budget = MOST_PARTIALS if stage.scalar_totals else 2**62
    for (axis, threads), most in zip(block.items(), _MOST_BLOCKS, strict=False):
        grid.append(min(-(-len(spans[axis].at(extents[axis])) // threads), most, budget))
        budget //= max(grid[-1], 1)
    return tuple(grid) or (1,), tuple(block.values()) or (1,)
