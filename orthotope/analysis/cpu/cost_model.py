"""The CPU's cost model: the cycles that a call takes in each cell, for a given tiling.

It adds up arithmetic, the overheads of short rows and small tiles, and the bytes that miss each of
two caches. Which bytes miss depends on what fits: the whole state, a tile through all the stages of
a time tile, or only the planes that one stage reads at a time.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...builder.ir.operations import Array
from ..boxes import here
from ..hardware import LINE, Cpu
from ..ir.buffers import Buffer
from ..ir.counts import Stream, cell_count, nest_operations, other_phases, size_of, streams
from ..ir.plan import KernelPlan
from ..ir.stages import Stage
from .loops import LoopPlan, RowLoop
from .vectorise import lanes

# Cycles, on a core of about 2020.
_LOOP, _ACCESS, _OPERATION = 1, 0.35, 0.25  # on one vector; a load or a store is both of the last
_ROW, _ROW_ACCESS = 8, 0.5  # to start a loop, and to find each row that it reads
_USUAL_SIDE, _USUAL_ROW = 24, 256  # cells
_TILE, _BARRIER = 300, 4000
_SHARED_BYTE, _MEMORY_BYTE = 1 / 18, 1 / 6.5
_RESTART = 3000  # bytes that could have arrived while the hardware notices a new run of them
_MOST_SHARED = 2**24  # bytes of the last cache that a core can count on, whatever its share


def in_cache(stages: Iterable[Stage], loops: Mapping[Stage, LoopPlan], cpu: Cpu) -> float:
    """The cycles in each cell of a usual tile, whatever the grid."""
    cycles = 0.0
    for stage in (stage for stage in stages if stage.on_grid):
        for loop in _row_loops(stage, loops):
            *outer, along = (high - low for low, high in loop.nest.reach)
            rows = math.prod(1 + overlap / _USUAL_SIDE for overlap in outer) / loop.height
            cycles += stage.batches * rows * _row_cycles(loop, _USUAL_ROW + along, cpu) / _USUAL_ROW
    return cycles


def _row_loops(stage: Stage, loops: Mapping[Stage, LoopPlan]) -> Iterator[RowLoop]:
    rows = (loops[x].rows[loops[x].usual(nest)] for x in stage.phases for nest in x.nests)
    return (loop for row in rows for loop in row if not loop.is_hoisted)


def _row_cycles(loop: RowLoop, cells: Any, cpu: Cpu) -> Any:
    accesses = sum(1 for _ in loop.nest.accesses()) + len(loop.nest.results)
    vector = _LOOP + _ACCESS * accesses + _OPERATION * nest_operations(loop.nest)
    vectors = np.ceil(cells * loop.vector.itemsize / cpu.vector_bytes)
    return _ROW + _ROW_ACCESS * accesses + vector * vectors


class Roofline:
    def __init__(
        self,
        stages: Sequence[tuple[KernelPlan, Stage]],
        loops: Mapping[Stage, LoopPlan],
        extents: tuple[int, ...],
        cpu: Cpu,
    ) -> None:
        self._loops = loops
        self.extents, self._cpu, self._count = extents, cpu, len(stages)
        self._cells = math.prod(extents)
        kernels = {stage: kernel for kernel, stage in stages}
        self.radius = np.max([(0,) * len(extents), *(stage.radius for stage in kernels)], axis=0)
        self.stream = int(np.argmax(self.radius > 0))  # tiles follow each other along this axis
        widths = [
            lanes(x, loops[x].usual(nest) if x in loops else nest)
            for x in kernels
            for nest in x.nests
        ]
        self.lanes = min(max(widths, default=1), 16)

        self._sweeps: dict[Stage, float] = {}  # how many times each covers the grid in a call
        # Bytes in a cell, during a call.
        self._moved = 0.0  # that come and go
        self._replaced = 0.0  # of those, that come only to be overwritten
        self._shifted = 0.0  # that other cells read too
        self._revisited = 0.0  # that are read again from older planes
        self._window = 0.0  # that a stage must keep so as not to miss those
        arrays: dict[Stream, float] = defaultdict(float)  # how much of each the stages cover
        written: dict[Stream, float] = defaultdict(float)
        for stage, calls in Counter(stage for _, stage in stages).items():
            share = cell_count(stage, extents) / self._cells
            reads, writes = streams(stage, kernels[stage])
            self._sweeps[stage] = calls * share
            self._moved += calls * share * (size_of(reads | writes) + size_of(writes))
            self._moved += calls * share * other_phases(stage)
            self._replaced += calls * share * size_of(writes - reads)
            reaches = [(b, reach) for b, reach in stage.reads.items() if b.axes == stage.axes]
            shifted = sum(_cell_bytes(b) for b, reach in reaches if reach != here(len(extents)))
            older = sum(_cell_bytes(b) * np.ptp(reach[self.stream]) for b, reach in reaches)
            self._shifted += calls * share * shifted
            self._revisited += calls * share * older
            self._window = max(
                self._window, share * (size_of(reads | writes) + older) / stage.batches
            )
            for covered, each in [(arrays, reads | writes), (written, writes)]:
                for stream in each:
                    covered[stream] = min(covered[stream] + share, 1)
        self._held, self._written = (
            sum(size_of([stream]) * part for stream, part in each.items())
            for each in (arrays, written)
        )
        self.state_bytes = self._held * self._cells

    def cycles(self, depth: int, tiles: Array, uncut: Collection[int]) -> Array:
        """For each row of `tiles`, when `depth` stages share a time tile."""
        skew = self.radius.copy()
        skew[-1] = -(-skew[-1] // self.lanes) * self.lanes
        skew[sorted(uncut)] = 0
        lean = skew * (depth - 1)
        cpu = self._cpu
        shared = max(cpu.private_cache, min(cpu.shared_cache, _MOST_SHARED))
        restarts = 1 + _RESTART / self._run_bytes(tiles)
        from_cache, from_memory = (
            cost * restarts * self._missed(capacity, depth, tiles, lean)
            for cost, capacity in [(_SHARED_BYTE, cpu.private_cache), (_MEMORY_BYTE, shared)]
        )
        # Waiting partly overlaps with arithmetic. A tile waits for memory in its first stage.
        arithmetic = self._arithmetic(tiles)
        cycles: Array = np.hypot(arithmetic, from_cache + depth * from_memory) / depth
        cycles += np.hypot(arithmetic, from_cache) * (depth - 1) / depth
        cycles += _BARRIER * (cpu.threads - 1) * self._count / depth / self._cells
        return cycles * self._idling(depth, skew, uncut)

    def bypasses(self, depth: int) -> bool:
        """Whether results are better written past the caches, which they would only leave again."""
        return depth == 1 and self.state_bytes > self._cpu.threads * self._cpu.shared_cache

    def _run_bytes(self, tiles: Array) -> Array:
        """How much of a tile lies together in memory."""
        whole = np.cumprod((tiles == self.extents)[:, ::-1], axis=1)[:, -2::-1]
        cells = np.where(whole, tiles[:, :-1], 1).prod(axis=1, dtype=float) * tiles[:, -1]
        return np.asarray(cells * LINE / self.lanes)

    def _arithmetic(self, tiles: Array) -> Array:
        cycles = np.zeros(len(tiles))
        for stage, weight in self._sweeps.items():
            cycles += _TILE / tiles.prod(axis=1, dtype=float)
            for loop in _row_loops(stage, self._loops):
                grown = tiles + [high - low for low, high in loop.nest.reach]
                rows = -(-grown[:, :-1].prod(axis=1, dtype=float) // loop.height)
                row = _row_cycles(loop, grown[:, -1], self._cpu)
                cycles += weight * stage.batches * rows * row / tiles.prod(axis=1, dtype=float)
        return cycles

    def _missed(self, capacity: int, depth: int, tiles: Array, lean: Array) -> Array:
        """The bytes in each cell that pass between a cache of this size and the level beyond."""

        def overflow(size: Array | float) -> Array:
            """The share of so many bytes that is gone before it is needed again."""
            return np.asarray(np.clip(size / capacity - 0.5, 0, 1))

        across = np.arange(len(self.extents)) != self.stream
        halo = np.minimum(tiles + 2 * self.radius, self.extents).astype(float)
        overlap = (halo / tiles)[:, across | (depth > 1)].prod(axis=1) - 1
        lost = overflow(self._window * halo[:, across].prod(axis=1))
        missed: Array = self._moved + overlap * self._shifted + lost * self._revisited
        missed -= self._replaced * self.bypasses(depth)
        if depth > 1:
            swept = np.minimum(halo + lean, self.extents)
            once = (self._held + self._written) * self._count / depth
            once *= (swept / tiles)[:, across].prod(axis=1)
            missed -= np.maximum(missed - once, 0) * (1 - overflow(self._held * swept.prod(axis=1)))
        return missed * overflow(self.state_bytes / self._cpu.threads)

    def _idling(self, depth: int, skew: Array, uncut: Collection[int]) -> int:
        """The factor lost where chunks that hold so deep a time tile are fewer than threads."""
        threads = self._cpu.threads
        for axis in range(max(len(self.extents) - 1, 1 + len(uncut))):  # rows are a last resort
            least = self.extents[axis] if axis in uncut else 2 * depth * skew[axis] * (depth > 1)
            most = min(threads, self.extents[axis] // max(least, 1))
            threads //= next((n for n in range(most, 0, -1) if threads % n == 0), 1)
        return threads


def _cell_bytes(buffer: Buffer) -> int:
    return buffer.type.dtype.itemsize * (buffer.type.components or 1)
