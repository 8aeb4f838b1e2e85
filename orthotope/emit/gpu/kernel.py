"""Lowers a stage to a CUDA kernel. Tiles away from the ends take a path with no boundary test."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from ...analysis.boxes import Reach, Span, hull, spans_of
from ...analysis.gpu.launch_config import MOST_BLOCKS, WARP, LaunchConfig
from ...analysis.gpu.streaming import StreamStep, overlap
from ...analysis.ir.buffers import Buffer
from ...analysis.ir.plan import KernelPlan
from ...analysis.ir.stages import Stage
from ...analysis.semantics.grid import Grid
from ..common.addressing import BATCH, STATE, Memory, cells, extent, index, sizes, stays_inside
from ..common.body import Cells, heading
from ..common.point_loops import EntryStage
from ..syntax import cxx
from ..syntax.names import Globals, Locals
from ..syntax.printer import stored_type
from .loads import tile
from .stream_loop import EXCHANGE, StreamLoop
from .totals import TEAM, WORKSPACE, Totals, place

MARCH = cxx.Name("march")
STOPPED = cxx.Member(STATE, "stopped")
_BLOCK, _GRID = cxx.Symbol("blockIdx"), cxx.Symbol("gridDim")
_TILES, _NUMBER = cxx.Name("tiles"), cxx.Name("number")
_EARLY = cxx.Name("early")


class GpuArrays:
    """The arrays that a kernel takes. A constant, restricted one gets the read-only path."""

    def __init__(
        self,
        stage: Stage,
        kernel: KernelPlan,
        names: Globals,
        aliased: set[Buffer],
        stretches: Mapping[Buffer, tuple[Buffer, cxx.Expr]],
    ) -> None:
        """`stretches` has the table and the start of each array that lies on a coarse grid."""
        homes = (kernel.home(buffer) for buffer in (*stage.reads, *stage.writes) if buffer.rank)
        places = {array: stretches.get(array, (array, 0)) for array in homes}
        written = {places[kernel.home(buffer)][0] for buffer in stage.writes if buffer.rank}
        self.buffers = tuple(dict.fromkeys(memory for memory, _ in places.values()))
        self.parameters: list[tuple[str, cxx.Name]] = []
        self.views: list[cxx.Statement] = []
        for array in self.buffers:
            element = "const " * (array not in written) + stored_type(array.type.dtype)
            pointer = f"{element}*" + " __restrict__" * (array not in aliased)
            self.parameters.append((pointer, cxx.Name(f"{names[array]}data")))
        for array, (memory, start) in places.items():
            view = cxx.call(
                "om::dense", cxx.plus(cxx.Name(f"{names[memory]}data"), start), *sizes(array)
            )
            self.views.append(cxx.Let("const auto", cxx.Name(names[array]), view))


def entry_threads(stage: Stage) -> tuple[int, int]:
    """The blocks and threads of a stage off the grid. One block lists points, or reduces a row."""
    if not stage.entries or stage.entries.in_order:
        return 1, 1
    if any(output.folds for output in stage.outputs):
        return 1, 128
    threads = min(-(-stage.entries.length // WARP) * WARP, 128)
    return 1 if stage.lists else min(-(-stage.entries.length // threads), 1024), threads


def lower_entries(stage: Stage, kernel: KernelPlan, names: Globals) -> list[cxx.Statement]:
    lowering = EntryStage(stage, kernel, names, stop=[cxx.Assign(STOPPED, 1)])
    blocks, threads = entry_threads(stage)
    body = lowering.entry()
    if stage.entries:
        first = cxx.plus(cxx.times(cxx.Member(_BLOCK, "x"), threads), cxx.Symbol("threadIdx.x"))
        loop = cxx.For(
            BATCH, cxx.call("Index", first), stage.entries.length, body, blocks * threads
        )
        body = [*lowering.clear(), loop]
        team = cxx.braces(f"om::Team<{threads}, {threads - 1}>", WORKSPACE, 1)
        for output, total in lowering.totals.items():
            leave = f"leave<om::{(output.folds or '').capitalize()}>"
            body.append(cxx.Do(cxx.call(cxx.Member(team, leave), 0, total)))
        if results := lowering.results():
            body.append(cxx.If(cxx.call(cxx.Member(team, "leads")), results))
    return [*lowering.memory.accessors, *body]


class GpuStage:
    def __init__(
        self, stage: Stage, kernel: KernelPlan, grid: Grid, config: LaunchConfig, names: Globals
    ) -> None:
        self.stage, self.grid, self.config, locals = stage, grid, config, Locals()
        self.memory = Memory(kernel, names, locals)
        self.cells = Cells(self.memory, locals)
        self.totals = Totals(stage, config, self.memory, locals)

    @property
    def halves(self) -> list[cxx.Name]:
        """If it can run in two launches, the parameters that pick the tiles of each.

        The early one takes the tiles within a box, which need no halo, and the late one the others.
        """
        stage = self.stage
        is_plain = stage.is_tileable and self.config.most_blocks(stage) == MOST_BLOCKS
        if not (self.grid.has_halos and is_plain):
            return []
        return [*(cxx.Name(f"{end}{a}") for a in stage.axes for end in ("low", "high")), _EARLY]

    def _skip_other_half(self) -> list[cxx.Statement]:
        boxes = map(partial(cxx.braces, "Range"), self.halves[:-1:2], self.halves[1::2])
        tests = [cxx.call(cxx.Member(box, "contains"), tile(a)) for a, box in enumerate(boxes)]
        return [cxx.If(cxx.Infix("!=", cxx.all_of(tests), _EARLY), [cxx.Return()])] if tests else []

    def lower(self) -> list[cxx.Statement]:
        stage, config = self.stage, self.config
        inner, outer = (
            StreamStep(stage.phases[0], config.thread_tile, inside) for inside in (True, False)
        )
        unstored = stage.local.difference(stage.handed_on)

        def path(stream_step: StreamStep) -> list[cxx.Statement]:
            return StreamLoop(
                stream_step, self.grid, config, self.cells, self.totals.names, unstored
            ).lower()

        body: list[cxx.Statement] = []
        if stage.sweep is not None:
            for phase in stage.phases:
                body += [
                    heading(phase.nests[0]),
                    cxx.Block(path(StreamStep(phase, config.thread_tile, False))),
                ]
        elif self._meets_ends(inner) and not stage.solves:
            body = [cxx.If(self._is_inside(inner), path(inner), path(outer))]
        else:
            body = path(outer)
        first, step = (cxx.call("Index", cxx.Member(each, "x")) for each in (_BLOCK, _GRID))
        count = cxx.call(cxx.Member(_TILES, "count"))
        if stage.reduced:  # each tile has its own totals, and its own team
            first, body = cxx.call(cxx.Member(TEAM, "number")), self.totals.around(body)
        body = [*self._places(), *self._skip_other_half(), *body]
        if stage.totals or config.most_blocks(stage) < MOST_BLOCKS:
            body = [cxx.For(_NUMBER, first, count, body, step)]
        else:
            body = [cxx.Let("const Index", _NUMBER, first), *body]
        exchange = f"om::Exchange<{config.size}, {config.exchanged_bytes([inner, outer])}>"
        return [
            *self._columns(),
            *self.cells.scalars,
            *self.memory.accessors,
            cxx.Let(exchange, EXCHANGE, cxx.braces("")),
            self._tiles(),
            *self.totals.team(count if stage.reduced else 1),
            *(body if stage.reduced else self.totals.around(body)),
        ]

    def _columns(self) -> list[cxx.Statement]:
        statements: list[cxx.Statement] = []
        start, stage = 0, self.stage
        for buffer in stage.handed_on:
            assert stage.sweep is not None
            place = buffer.rank - len(buffer.axes) + buffer.axes.index(stage.sweep)
            column = f"om::column<{stored_type(buffer.type.dtype)}, {place}>"
            memory = cxx.plus(WORKSPACE, self.config.total_words(stage))
            words = self.config.words_per_level(stage)
            view = cxx.call(column, memory, extent(stage.sweep), start, words)
            statements.append(cxx.Let("const auto", cxx.Name(self.memory.name(buffer)), view))
            start += buffer.type.dtype.itemsize
        return statements

    def _tiles(self) -> cxx.Statement:
        spans, sides = spans_of(self.stage.domain), self.config.tile(self.stage)
        axes = [
            cxx.braces("", cells(spans[a], a), MARCH if a == self.config.thread_tile.stream else n)
            for a, n in sides.items()
        ]
        if self.stage.batches > 1 or not axes:  # batches that follow each other share their inputs
            axes.append(cxx.braces("", cxx.braces("Range", 0, self.stage.batches), 1))
        return cxx.Let(
            f"const om::Tiles<{len(axes)}>", _TILES, cxx.braces("", cxx.braces("", *axes))
        )

    def _places(self) -> list[cxx.Statement]:
        """The block's tile, and the thread's first cell."""
        thread_tile = self.config.thread_tile
        statements: list[cxx.Statement] = []
        stage, axes = self.stage, self.config.tile(self.stage)
        batch = cxx.call(cxx.Member(_TILES, "along"), len(axes), _NUMBER)
        statements.append(cxx.Let("const Index", BATCH, cxx.Member(batch, "lo")))
        if (sweep := stage.sweep) is not None:
            statements.append(
                cxx.Let("const Range", tile(sweep), cells(spans_of(stage.domain)[sweep], sweep))
            )
        for k, axis in enumerate(axes):
            found = cxx.call(cxx.Member(_TILES, "along"), k, _NUMBER)
            statements.append(cxx.Let("const Range", tile(axis), found))
            if axis != thread_tile.stream:
                own = cxx.times(place(self.config, axis), thread_tile.cells[axis])
                first = cxx.plus(cxx.Member(tile(axis), "lo"), own)
                first = cxx.plus(first, overlap(self.stage, thread_tile)[axis][0])
                statements.append(cxx.Let("const Index", index(axis), first))
        return statements

    def _meets_ends(self, stream_step: StreamStep) -> bool:
        reads, domain = self.stage.reads.items(), self.stage.domain
        leaves = (
            not stays_inside(b, domain, a, reach[a])
            for b, reach in reads
            for a in b.axes
            if domain[a]
        )
        return any(leaves) or any(stream_step.spans)

    def _is_inside(self, stream_step: StreamStep) -> cxx.Expr:
        """That all which the tile's threads touch, in any step, lies within the ends."""
        stream, inner = stream_step.thread_tile.stream, self.stage.axes[-1]
        touched: dict[tuple[int, Span], list[Reach]] = defaultdict(list)
        for nest in [None, *stream_step.nests]:
            for read, offset, width in stream_step.loads(nest):
                for axis, span in spans_of(read.buffer.type.box).items():
                    last = offset[axis] + (width - 1) * (axis == inner)
                    touched[axis, span].append(((offset[axis], last),))
        for nest, spans in zip(stream_step.nests, stream_step.spans, strict=True):
            for axis, span in spans.items():
                touched[axis, span].append(((stream_step.lead(nest) * (axis == stream),) * 2,))
        for axis, span in spans_of(self.stage.domain).items():
            if self.config.threads[axis] * stream_step.thread_tile.cells[axis] > 1:
                touched[axis, span].append(((0, stream_step.thread_tile.cells[axis] - 1),))

        tests = []
        for (axis, span), reaches in touched.items():
            [(low, high)] = hull(reaches)
            if axis in self.stage.reduced:
                origins = cells(spans_of(self.stage.domain)[axis], axis)
            elif axis == stream:
                origins, low = tile(axis), low - stream_step.warm_up
            else:
                threads, start = (
                    self.config.threads[axis],
                    overlap(self.stage, stream_step.thread_tile)[axis][0],
                )
                origins = cxx.call(cxx.Member(tile(axis), "first"))
                low, high = (
                    low + start,
                    high + start + (threads - 1) * stream_step.thread_tile.cells[axis],
                )
            needed = cxx.call(cxx.Member(origins, "grown"), low, high)
            tests.append(cxx.call(cxx.Member(cells(span, axis), "contains"), needed))
        return cxx.all_of(tests or [1])
