"""How the cells of a stage are shared among the blocks and threads of a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...builder.ir.graph import Offset
from ..boxes import shape_of
from ..ir.stages import Stage
from .streaming import Pencil, StreamStep, ThreadTile, overlap

WARP = 32
MOST_PARTIALS = 4096  # blocks of a stage that reduces, each of which leaves a partial total
MOST_BLOCKS = 2**30


class LaunchConfig(NamedTuple):
    thread_tile: ThreadTile
    threads: tuple[int, ...]  # of a block, along each axis
    march: int = 1  # planes in a tile; a kernel takes it at run time
    most: int = MOST_BLOCKS  # blocks; with fewer, each may have to take several tiles
    # A stage that reduces gets about this many blocks even if it has fewer tiles. Those of one tile
    # form a team, and share an axis that is reduced.
    fill: int = 0
    shared_axis: int | None = None
    is_alone: bool = False  # on its processor; ptxas must know, or it spills to fit in another

    @property
    def size(self) -> int:
        return math.prod(self.threads)

    def tile(self, stage: Stage) -> dict[int, int]:
        """The cells that a block stores along each axis that is divided."""
        return {
            axis: self.march if axis == self.thread_tile.stream else threads * cells - high + low
            for axis, (threads, cells, (low, high)) in enumerate(
                zip(
                    self.threads,
                    self.thread_tile.cells,
                    overlap(stage, self.thread_tile),
                    strict=True,
                )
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
        tiles = self.tiles(stage, extents)
        count = self.fill - self.fill % max(tiles, 1) if tiles < self.fill else tiles
        return min(count, self.most_blocks(stage))

    def stride(self, axis: int) -> int:
        """Between the numbers of two threads that are neighbours along it."""
        return math.prod(self.threads[axis + 1 :])

    def lanes(self, stage: Stage) -> int:
        """The bits in which the numbers of threads differ that work on one total."""
        return sum((self.threads[a] - 1) * self.stride(a) for a in stage.reduced or stage.axes)

    def distance(self, thread_offset: Offset) -> int:
        """Between the numbers of two threads that lie `thread_offset` apart."""
        return sum(n * self.stride(axis) for axis, n in enumerate(thread_offset))

    def within_warp(self, thread_offset: Offset) -> bool:
        return all(
            math.prod(self.threads[axis:]) <= WARP for axis, n in enumerate(thread_offset) if n
        )

    def exchanges(self, stream_step: StreamStep) -> list[dict[tuple[Pencil, int], int]]:
        """Before each nest, the planes of columns that cross warps, and their bytes in a thread.

        A nest needs no barrier of its own if all that it takes was there at the last one.
        """
        exchanges: list[dict[tuple[Pencil, int], int]] = [{} for _ in stream_step.nests]
        last = None
        for number, nest in enumerate(stream_step.nests):
            accesses = stream_step.accesses[nest].values()
            far = [
                (column, plane)
                for column, plane, thread_offset in accesses
                if not self.within_warp(thread_offset)
            ]
            if far:
                if last is None or any(stream_step.age(*cell, before=last) < 0 for cell in far):
                    last = number
                exchanges[last] |= {cell: cell[0].dtype.itemsize for cell in far}
        return exchanges

    def exchanged_bytes(self, paths: Sequence[StreamStep]) -> int:
        """The most that the block passes at one barrier."""
        sizes = (
            sum(each.values()) for stream_step in paths for each in self.exchanges(stream_step)
        )
        return self.size * max(sizes)

    def describe(self, stage: Stage, numbers: Sequence[int]) -> str:
        def box(sizes: Sequence[int]) -> str:
            return " × ".join(str(sizes[axis]) for axis in axes)

        axes = sorted(stage.axes, key=numbers.__getitem__)
        text = (
            f"blocks of {box(self.threads)} threads, each with {box(self.thread_tile.cells)} cells"
        )
        if self.thread_tile.stream is not None and stage.sweep is None:
            text += (
                f", marching through {self.march} planes of axis {numbers[self.thread_tile.stream]}"
            )
        if self.shared_axis is not None:
            text += f", in teams that share axis {numbers[self.shared_axis]}"
        return text + ", in vectors" * self.thread_tile.vectors

    def most_blocks(self, stage: Stage) -> int:
        return min(self.most, MOST_PARTIALS if stage.scalar_totals else MOST_BLOCKS)

    def total_words(self, stage: Stage) -> int:
        """The memory for a count in each team, and for the parts of its totals."""
        parts = self.fill * self.size if stage.reduced else MOST_PARTIALS
        return MOST_PARTIALS + len(stage.totals) * parts

    def words_per_level(self, stage: Stage) -> int:
        """The memory for the columns that one block is working on."""
        return -(-self.size * column_bytes(stage) // 8)


def column_bytes(stage: Stage) -> int:
    """What a thread hands from one nest of a sweep to a later one, at each level."""
    return sum(buffer.type.dtype.itemsize for buffer in stage.handed_on)
