"""The GPU's cost model: the time that a stage takes with a given launch configuration.

Three things can set the pace: device memory, the processors' instructions, and the delay of each
step where too few threads are resident to hide it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from ...builder.ir.dtypes import FLOAT64
from ...builder.ir.graph import Apply
from ..boxes import shape_of
from ..hardware import Gpu
from ..ir.counts import operation_cost
from ..ir.exprs import Expr, Read
from ..ir.stages import Stage
from .costs import FITTED, Costs
from .launch_config import WARP, LaunchConfig
from .resources import registers, shared_bytes, walls, words
from .streaming import StreamStep, ThreadTile

MOST_REGISTERS = 255
_MOST_SHARED = 48 * 1024  # what a block gets on every device, without asking
_MOST_RESIDENT = 24  # blocks on a processor
_DOUBT = 1.2  # a kernel may need this many times the registers that are estimated
_SPILL = 1  # for each one too many. It is a last resort, whatever it may really cost
_SECTOR, _LINE = 32, 128  # bytes


class StageModel:
    """What depends only on the thread tile is counted once, for all blocks."""

    def __init__(self, stage: Stage, thread_tile: ThreadTile, gpu: Gpu, approximate: bool) -> None:
        self.stage, self.gpu = stage, gpu
        self.stream_step = stream_step = StreamStep(stage, thread_tile, inside=True)
        self._fed = stream_step.loads(None)
        loads = self._fed + [load for nest in stream_step.nests for load in stream_step.loads(nest)]
        # A kernel has the registers and the shared memory of the costlier of its two paths.
        has_rules = any(map(walls, loads)) or any(stream_step.spans)
        self._paths = [stream_step, *([StreamStep(stage, thread_tile, False)] if has_rules else [])]
        self.registers = max(map(registers, self._paths))

        sources = {source for nest in stage.nests for source, _ in nest.accesses()}
        parts = {(s.buffer, s.part) for s in sources if isinstance(s, Read)}
        self._read = Counter(b for b, _ in parts if b.axes == stage.axes and b not in stage.writes)
        outputs = [output.buffer for output in stage.outputs if not output.failure]
        self._written = sum(b.type.dtype.itemsize for b in outputs if b.axes == stage.axes)
        self._sizes = [b.type.dtype.itemsize for b in (*self._read, *outputs)]

        self._arithmetic = self._float64 = 0.0
        for expr in _computed(stream_step):
            assert isinstance(expr.op, Apply)
            is_double = expr.args[-1].expr.dtype == FLOAT64
            quick = approximate and not is_double and expr.op.name in ("divide", "sqrt")
            cost = 3 if quick else operation_cost(expr)
            self._arithmetic += cost
            self._float64 += cost * is_double * gpu.float64_cost
        self._loads = len(loads)
        self._moved = sum(words(x.dtype) * (n - 1) for x, (_, n) in stream_step.windows.items())
        self._ruled = sum(x.width * words(x.read.buffer.type.dtype) * walls(x) for x in loads)
        self._choices = len(_computed(self._paths[-1])) - len(_computed(stream_step))
        self._hops = Counter[tuple[int, ...]]()
        for accesses in stream_step.accesses.values():
            for column, _, thread_offset in accesses.values():
                self._hops[thread_offset] += words(column.dtype) * any(thread_offset)

        # The lines that a warp touches. Cells that are not one vector are touched again by each.
        across = thread_tile.cells[stage.axes[-1]]
        sizes = [load.read.buffer.type.dtype.itemsize for load in loads]
        for output in (output for output in stage.outputs if not output.combine):
            count = len(stream_step.points) // stream_step.width(output.buffer)
            sizes += [output.buffer.type.dtype.itemsize] * count
        self._lines = sum(0.5 + max(WARP * across * size / _LINE, 1) for size in sizes)
        self._sharing: dict[tuple[int, ...], tuple[int, int, int]] = {}

    def fills_processor(self, threads: int) -> bool:
        """Whether a block of so many may leave too few registers for a second."""
        return 2 * threads * min(_DOUBT * self.registers, MOST_REGISTERS) > self.gpu.registers

    def spilled(self, config: LaunchConfig) -> float:
        """The registers that may not fit."""
        budget = min(MOST_REGISTERS, self.gpu.registers // config.size)
        return max(_DOUBT * self.registers - budget, 0)

    def shared_bytes(self, config: LaunchConfig) -> int:
        return shared_bytes(config, self._paths)

    def _shared(self, config: LaunchConfig) -> tuple[int, int, int]:
        """The bytes of shared memory, its barriers, and the words that a thread passes on."""
        if config.threads not in self._sharing:
            exchanges = [each for each in config.exchanges(self.stream_step) if each]
            put = sum(-(-size // 4) for each in exchanges for size in each.values())
            size = self.shared_bytes(config)
            self._sharing[config.threads] = size, len(exchanges), put + self._hops.total()
        return self._sharing[config.threads]

    def seconds(self, config: LaunchConfig, extents: Sequence[int], costs: Costs = FITTED) -> float:
        """Infinite where the tile has no cell left, or its rings cannot be had."""
        stage, gpu, stream = self.stage, self.gpu, config.thread_tile.stream
        tile, (shared, barriers, passed) = config.tile(stage), self._shared(config)
        has_no_rings = (stage.reduced or stage.solves) and stage.rings
        if min(tile.values(), default=1) < 1 or shared > _MOST_SHARED or has_no_rings:
            return math.inf
        if not (tiles := config.tiles(stage, extents)):
            return 0
        sizes = dict(zip(stage.axes, shape_of(stage.domain, extents), strict=True))
        resident = min(
            _MOST_RESIDENT,
            gpu.threads // config.size,
            gpu.registers // (config.size * -(-min(self.registers, MOST_REGISTERS) // 8) * 8),
            gpu.shared_memory // (shared + 1024),
        )
        resident = 1 if config.is_alone else max(resident, 1)
        serial = math.prod(max(sizes[a] // config.threads[a], 1) for a in stage.reduced)
        team = max(config.blocks(stage, extents) // tiles, 1)
        tiles, serial = tiles * team, max(serial // team, 1)
        planes = 1 if stream is None else min(config.march, sizes[stream])
        turns = (planes + self.stream_step.warm_up) * serial

        inner = math.prod(max(1 - 2 * n / sizes[a], 0) for a, n in tile.items() if stage.radius[a])
        instructions = (
            costs.operation * self._arithmetic * (1 + costs.narrow * (min(self._sizes) < 4))
        )
        instructions += (
            costs.load * self._loads + costs.move * self._moved + passed + costs.start / turns
        )
        instructions += (1 - inner) * (costs.rule * self._ruled + costs.choice * self._choices)
        warps = -(-tiles // gpu.processors) * config.size / WARP * turns
        lines = costs.touch * self._lines + passed
        busy = warps * max(instructions / 4, self._float64 / 4, lines)
        delay = costs.dependent * instructions + costs.barrier * barriers * config.size / 128
        delay += costs.delay * (not (self._fed and stage.rings))
        waves = max(tiles / (gpu.processors * resident), 1)
        memory = self._bytes(config, tile, sizes, costs) / (costs.best_rate * gpu.bandwidth)
        idle = costs.last_wave / waves + costs.alone / resident**2
        return costs.launch + (1 + idle) * (1 + _SPILL * self.spilled(config)) * math.hypot(
            memory, busy / gpu.clock, waves * turns * delay / gpu.clock
        )

    def _bytes(
        self, config: LaunchConfig, tile: dict[int, int], sizes: dict[int, int], costs: Costs
    ) -> float:
        """Those that come from device memory or go there. Overlaps come from the cache."""
        stage, inner = self.stage, self.stage.axes[-1]
        row = min(tile.get(inner, sizes[inner]), sizes[inner]) * max(self._sizes)
        read = sum(buffer.type.dtype.itemsize * parts for buffer, parts in self._read.items())
        cells = stage.batches * math.prod(sizes.values())
        if (read + self._written) * cells < self.gpu.cache / 2:
            return 0
        moved = (read + self._written * (1 + costs.split_sectors * bool(row % _SECTOR))) * (
            1 + costs.new_row / row
        )
        for buffer, parts in self._read.items():
            size = buffer.type.dtype.itemsize
            for axis, side in tile.items():
                low, high = stage.reads[buffer][axis]
                extra = min(high - low, 16)
                if axis == inner and (extra or side * size < _LINE):
                    extra += _SECTOR // size
                missed = (
                    costs.stream_overlap
                    if axis == config.thread_tile.stream
                    else costs.other_overlap
                )
                moved += missed * parts * size * extra / min(side, sizes[axis])
        return moved * cells


def _computed(stream_step: StreamStep) -> list[Expr]:
    steps = ((nest, expr) for nest in stream_step.nests for expr, _ in nest.steps)
    return [t for nest, t in steps if isinstance(t.op, Apply) and t not in nest.inputs]
