"""Looks for the fastest way to share a stage among a GPU's blocks and threads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter, mul

from ..boxes import WHOLE, even_piece, shape_of
from ..hardware import Gpu
from ..ir.stages import Stage
from ..schedule import Schedule
from ..semantics.grid import Grid
from .cost_model import StageModel
from .launch_config import MOST_PARTIALS, WARP, LaunchConfig, column_bytes
from .streaming import ThreadTile

_MOST_UNROLLED = 1500  # steps in a step
_VECTOR = 16  # bytes that one instruction moves
_MOST_CELLS = 16  # of a thread
_FEWEST_TURNS = 8  # that are worth a block of a team
_MARCHES = (8, 16, 32, 64, 128, 256)
_BLOCKS = [(1, 1, n) for n in (32, 64, 128, 256)]
_BLOCKS += [
    (1, 2, 64),
    (1, 4, 64),
    (1, 4, 32),
    (1, 8, 32),
    (1, 16, 32),
    (1, 8, 16),
    (1, 16, 16),
    (1, 32, 4),
]
_BLOCKS += [(2, 4, 32), (4, 8, 8), (1, 128, 1)]
_SECONDS = itemgetter(0)


@dataclass(frozen=True)
class ConfigSearch:
    grid: Grid
    gpu: Gpu
    schedule: Schedule
    approximate: bool

    def best(self, stage: Stage) -> tuple[float, LaunchConfig]:
        if stage.reduced:
            return self._for_partial_totals(stage)
        is_in_columns = stage.sweep is not None or stage.solves
        seconds, config = (self._for_columns if is_in_columns else self._for_cells)(stage)
        return seconds, config._replace(fill=int(bool(stage.totals)))  # no cells have a total too

    def _for_cells(self, stage: Stage) -> tuple[float, LaunchConfig]:
        """Doubles a thread's cells, along whichever axis gains most, for as long as one gains."""
        free, schedule, inner = _free_axes(stage), self.schedule, stage.axes[-1]
        streams = [None, *(a for a in free[-3:-1] if stage.radius[a])]
        if schedule.tile:
            streams = [a for a in streams if a is None or schedule.tile[a] > 1]
        if schedule.block:
            streams = [a for a in streams if a is None or schedule.block[a] == 1][-1:]
        most = min(_MOST_UNROLLED // sum(len(nest.steps) for nest in stage.nests), _MOST_CELLS)
        sizes = [b.type.dtype.itemsize for b in (*stage.reads, *stage.writes) if inner in b.axes]
        widest = _VECTOR // max(sizes, default=4)

        def timed(cells: tuple[int, ...], stream: int | None) -> tuple[float, LaunchConfig]:
            vectors = cells[inner] > 1 and self._aligned(stage, cells[inner])
            return self._best_block(stage, ThreadTile(cells, stream, vectors))

        def doubled(cells: tuple[int, ...], stream: int | None) -> Iterator[tuple[int, ...]]:
            for axis in free[-3:] if not schedule.cells and 2 * math.prod(cells) <= most else ():
                width = 2 * cells[inner]
                if axis != stream and (
                    axis != inner or (width <= widest and self._aligned(stage, width))
                ):
                    yield tuple(n * (1 + (a == axis)) for a, n in enumerate(cells))

        def climb(stream: int | None) -> tuple[float, LaunchConfig]:
            across = [axis for axis in free if axis != stream]
            best = timed(self._only(schedule.cells or (1,) * self.grid.ndim, across), stream)
            while larger := [
                timed(cells, stream) for cells in doubled(best[1].thread_tile.cells, stream)
            ]:
                if not (found := min(larger, key=_SECONDS))[0] < 0.98 * best[0]:
                    break
                best = found
            return best

        return min(map(climb, streams), key=_SECONDS)

    def _for_partial_totals(self, stage: Stage) -> tuple[float, LaunchConfig]:
        """A warp reads cells that lie together. Teams of blocks fill the device."""
        extents, threads = self.grid.extents, [1] * self.grid.ndim
        sizes = dict(zip(stage.axes, shape_of(stage.domain, extents), strict=True))
        for axis in reversed(stage.axes):  # the threads of one total must lie in one warp
            room = max((WARP if axis in stage.reduced else 4 * WARP) // math.prod(threads), 1)
            threads[axis] = min(1 << (max(sizes[axis], 1) - 1).bit_length(), room)
        threads[stage.axes[0]] *= max(WARP // math.prod(threads), 1)
        thread_tile = ThreadTile((1,) * self.grid.ndim, None, vectors=False)
        config = LaunchConfig(thread_tile, tuple(threads))
        turns = {axis: -(-sizes[axis] // threads[axis]) for axis in sorted(stage.reduced)}
        longest, tiles = max(turns, key=turns.__getitem__), max(config.tiles(stage, extents), 1)
        wanted = min(self.gpu.processors * self.gpu.threads // config.size, MOST_PARTIALS)
        team = min(wanted // tiles, turns[longest], math.prod(turns.values()) // _FEWEST_TURNS)
        if team > 1:
            config = config._replace(fill=team * tiles, shared_axis=longest)
        model = StageModel(stage, thread_tile, self.gpu, self.approximate)
        return model.seconds(config, extents), config

    def _for_columns(self, stage: Stage) -> tuple[float, LaunchConfig]:
        """A thread for each column of a sweep, or for each cell of a solve by cyclic reduction."""
        gpu, extents, one = self.gpu, self.grid.extents, (1,) * self.grid.ndim
        across = [axis for axis in _free_axes(stage) if axis not in stage.solves]
        thread_tile = ThreadTile(one, stage.sweep, vectors=False)
        if stage.sweep is None:
            (axis,) = stage.solves
            levels = max(1 << (extents[axis] - 1).bit_length(), WARP)
            threads = self._along([max(256 // levels, 1)], across)
            config = LaunchConfig(thread_tile, (*threads[:axis], levels, *threads[axis + 1 :]))
        else:
            model = StageModel(stage.phases[0], thread_tile, gpu, self.approximate)
            small = [block for block in self._blocks(across) if math.prod(block) <= 128]
            options = [
                LaunchConfig(thread_tile, each, extents[stage.sweep])
                for each in small or self._blocks(across)
            ]
            config = min(options, key=lambda option: model.seconds(option, extents))
            if size := column_bytes(stage) * extents[stage.sweep]:
                # The columns of all resident threads should stay in the cache between the nests.
                resident = min(
                    max(gpu.cache // 2 // size, 256 * gpu.processors), 1024 * gpu.processors
                )
                config = config._replace(most=-(-resident // config.size))
        models = (StageModel(phase, thread_tile, gpu, self.approximate) for phase in stage.phases)
        return sum(model.seconds(config, extents) for model in models), config

    def _best_block(self, stage: Stage, thread_tile: ThreadTile) -> tuple[float, LaunchConfig]:
        across = [axis for axis in _free_axes(stage) if axis != thread_tile.stream]
        model = StageModel(stage, thread_tile, self.gpu, self.approximate)

        def timed(threads: tuple[int, ...], march: int) -> tuple[float, LaunchConfig]:
            is_alone = model.fills_processor(math.prod(threads))
            config = LaunchConfig(thread_tile, threads, march, is_alone=is_alone)
            return model.seconds(config, self.grid.extents), config

        blocks, marches = self._blocks(across), self._marches(stage, thread_tile.stream)
        _, first = min((timed(each, marches[len(marches) // 2]) for each in blocks), key=_SECONDS)
        return min((timed(first.threads, march) for march in marches), key=_SECONDS)

    def _blocks(self, across: Sequence[int]) -> list[tuple[int, ...]]:
        blocks = [self._along(shape, across) for shape in _BLOCKS]
        if self.schedule.block:
            blocks = [self._only(self.schedule.block, across)]
        widen = [self._along([max(WARP // math.prod(block), 1)], across) for block in blocks]
        whole_warps = (tuple(map(mul, *pair)) for pair in zip(blocks, widen, strict=True))
        return list(dict.fromkeys(whole_warps))

    def _marches(self, stage: Stage, stream: int | None) -> list[int]:
        """Lengths that cut the axis evenly."""
        if stream is None:
            return [1]
        length = max(shape_of(stage.domain, self.grid.extents)[stage.axes.index(stream)], 1)
        if self.schedule.tile:
            return [min(self.schedule.tile[stream], length)]
        return list(dict.fromkeys(even_piece(length, n) for n in _MARCHES))

    def _aligned(self, stage: Stage, width: int) -> bool:
        inner = stage.axes[-1]
        whole = stage.domain[inner] == WHOLE
        return whole and self.grid.extents[inner] % width == 0

    def _along(self, sizes: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
        """The last of `sizes` on the last of `axes`, and 1 elsewhere."""
        given = dict(zip(reversed(axes), reversed(sizes), strict=False))
        return tuple(given.get(axis, 1) for axis in range(self.grid.ndim))

    def _only(self, sizes: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
        return self._along([sizes[axis] for axis in axes], axes)


def _free_axes(stage: Stage) -> list[int]:
    return [axis for axis in stage.axes if axis not in stage.undivided]
