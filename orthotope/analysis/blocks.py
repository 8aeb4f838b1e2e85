"""How the cells of a stage are shared among the blocks and threads of a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..builder.graph import Offset
from .boxes import shape_of
from .stages import Stage
from .turns import Access, Column, Share, Turn, rim

WARP = 32
MOST_PARTIALS = 4096  # blocks of a stage that reduces, each of which leaves a partial total
_MOST_BLOCKS = 2**30


class Blocking(NamedTuple):
    share: Share
    threads: tuple[int, ...]  # of a block, along each axis
    march: int = 1  # planes in a tile; a kernel takes it at run time
    most: int = _MOST_BLOCKS  # blocks

    @property
    def size(self) -> int:
        return math.prod(self.threads)

    def tile(self, stage: Stage) -> dict[int, int]:
        """The cells that a block stores along each axis that is divided."""
        return {
            axis: self.march if axis == self.share.stream else threads * cells - high + low
            for axis, (threads, cells, (low, high)) in enumerate(
                zip(self.threads, self.share.cells, rim(stage, self.share), strict=True)
            )
            if axis in stage.axes and axis not in stage.undivided
        }

    def tiles(self, stage: Stage, extents: Sequence[int]) -> int:
        sizes = dict(zip(stage.axes, shape_of(stage.domain, extents), strict=True))
        return stage.batches * math.prod(
            -(-sizes[axis] // n) for axis, n in self.tile(stage).items()
        )

    def blocks(self, stage: Stage, extents: Sequence[int]) -> int:
        """Where there are more tiles than this, each block takes several."""
        return min(self.tiles(stage, extents), self.most_blocks(stage))

    def distance(self, hop: Offset) -> int:
        """Between the numbers of two threads that lie `hop` apart."""
        return sum(n * math.prod(self.threads[axis + 1 :]) for axis, n in enumerate(hop))

    def within_warp(self, hop: Offset) -> bool:
        return all(math.prod(self.threads[axis:]) <= WARP for axis, n in enumerate(hop) if n)

    def exchanges(self, turn: Turn) -> list[dict[tuple[Column, int], int]]:
        """For each group, the planes of columns that cross warps, and their bytes in a thread."""

        def crossing(accesses: Sequence[Access]) -> dict[tuple[Column, int], int]:
            far = [(column, plane) for column, plane, hop in accesses if not self.within_warp(hop)]
            return {cell: cell[0].dtype.itemsize for cell in far}

        return [crossing([*turn.accesses[group].values()]) for group in turn.groups]

    def areas(self, paths: Sequence[Turn]) -> list[int]:
        """The bytes of two areas of shared memory. Used by turns, each needs only one barrier."""
        found = [[sum(each.values()) for each in self.exchanges(turn) if each] for turn in paths]
        return [self.size * max(n for sizes in found for n in [0, *sizes[k::2]]) for k in (0, 1)]

    def describe(self, stage: Stage) -> str:
        def box(sizes: Sequence[int]) -> str:
            return " × ".join(str(sizes[axis]) for axis in stage.axes)

        text = f"blocks of {box(self.threads)} threads, each with {box(self.share.cells)} cells"
        if self.share.stream is not None and stage.sweep is None:
            text += f", marching through {self.march} planes of axis {self.share.stream}"
        return text + ", in vectors" * self.share.vectors

    def most_blocks(self, stage: Stage) -> int:
        return min(self.most, MOST_PARTIALS if stage.scalar_totals else _MOST_BLOCKS)

    def words_per_level(self, stage: Stage) -> int:
        """The memory for the columns that one block is working on."""
        return -(-self.size * column_bytes(stage) // 8)


def column_bytes(stage: Stage) -> int:
    """What a thread hands from one group of a sweep to a later one, at each level."""
    return sum(buffer.form.dtype.itemsize for buffer in stage.handed_on)
