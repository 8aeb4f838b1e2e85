"""Lowers a stage to a CUDA kernel. Tiles away from the ends take a path with no boundary test."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import partial

from ..analysis.blocks import MOST_BLOCKS, MOST_PARTIALS, WARP, Blocking
from ..analysis.boxes import Reach, Span, hull, spans_of
from ..analysis.grid import Grid
from ..analysis.plan import KernelPlan
from ..analysis.stages import Stage
from ..analysis.terms import Buffer
from ..analysis.turns import Turn, rim
from . import loops as ir
from .cells import Cells, heading
from .entries import EntryStage
from .gpu_memory import tile
from .gpu_turn import EXCHANGE, Turns, combiner, nothing
from .memory import BATCH, STATE, Memory, cells, extent, index, sizes, stays_inside
from .names import Globals, Locals
from .printer import c_type, stored_type

PARTIALS, MARCH = ir.Name("partials"), ir.Name("march")
STOPPED = ir.Member(STATE, "stopped")
_BLOCK, _GRID = ir.Symbol("blockIdx"), ir.Symbol("gridDim")
_TILES, _NUMBER = ir.Name("tiles"), ir.Name("number")
_EARLY = ir.Name("early")


def finish_totals(
    stage: Stage, kernel: KernelPlan, names: Globals, count: ir.Expr
) -> list[ir.Statement]:
    statements: list[ir.Statement] = []
    for number, output in enumerate(stage.scalar_totals):
        target = ir.Member(STATE, names[kernel.home(output.buffer)])
        arguments = target, nothing(output), PARTIALS, number, count
        statements.append(ir.Do(ir.call(combiner("finish_total", output), *arguments)))
    return statements


class GpuArrays:
    """The arrays that a kernel takes. A constant, restricted one gets the read-only path."""

    def __init__(
        self, stage: Stage, kernel: KernelPlan, names: Globals, aliased: set[Buffer]
    ) -> None:
        written = {kernel.home(buffer) for buffer in stage.writes}
        used = (kernel.home(buffer) for buffer in (*stage.reads, *stage.writes) if buffer.rank)
        self.buffers = tuple(dict.fromkeys(used))
        self.parameters: list[tuple[str, ir.Name]] = []
        self.views: list[ir.Statement] = []
        for array in self.buffers:
            name, pointer = ir.Name(names[array]), ir.Name(f"{names[array]}data")
            element = "const " * (array not in written) + stored_type(array.form.dtype)
            self.parameters.append(
                (f"{element}*" + " __restrict__" * (array not in aliased), pointer)
            )
            view = ir.call("om::dense", pointer, *sizes(array))
            self.views.append(ir.Let("const auto", name, view))


def entry_threads(stage: Stage) -> tuple[int, int]:
    """The blocks and threads of a stage that is not on the grid. One block makes a listing."""
    if not stage.entries:
        return 1, 1
    threads = min(-(-stage.entries.length // WARP) * WARP, 128)
    return 1 if stage.lists else min(-(-stage.entries.length // threads), 1024), threads


def lower_entries(stage: Stage, kernel: KernelPlan, names: Globals) -> list[ir.Statement]:
    lowering = EntryStage(stage, kernel, names, stop=[ir.Assign(STOPPED, 1)])
    blocks, threads = entry_threads(stage)
    body = lowering.entry()
    if stage.entries:
        first = ir.plus(ir.times(ir.Member(_BLOCK, "x"), threads), ir.Symbol("threadIdx.x"))
        loop = ir.For(BATCH, ir.call("Index", first), stage.entries.length, body, blocks * threads)
        body = [*lowering.clear(), loop]
    return [*lowering.memory.accessors, *body]


class GpuStage:
    def __init__(
        self, stage: Stage, kernel: KernelPlan, grid: Grid, blocking: Blocking, names: Globals
    ) -> None:
        self.stage, self.grid, self.blocking, locals = stage, grid, blocking, Locals()
        self.memory = Memory(kernel, names, locals)
        self.cells = Cells(self.memory, locals)
        self.totals = {output: locals.fresh("total") for output in stage.scalar_totals}

    @property
    def halves(self) -> list[ir.Name]:
        """If it can run in two launches, the parameters that pick the tiles of each.

        The early one takes the tiles within a box, which need no halo, and the late one the others.
        """
        stage = self.stage
        is_plain = stage.shares_passes and self.blocking.most_blocks(stage) == MOST_BLOCKS
        if not (self.grid.has_halos and is_plain):
            return []
        return [*(ir.Name(f"{end}{a}") for a in stage.axes for end in ("low", "high")), _EARLY]

    def _skip_other_half(self) -> list[ir.Statement]:
        boxes = map(partial(ir.braces, "Range"), self.halves[:-1:2], self.halves[1::2])
        tests = [ir.call(ir.Member(box, "contains"), tile(a)) for a, box in enumerate(boxes)]
        return [ir.If(ir.Infix("!=", ir.all_of(tests), _EARLY), [ir.Return()])] if tests else []

    def lower(self) -> list[ir.Statement]:
        stage, blocking = self.stage, self.blocking
        inner, outer = (Turn(stage.phases[0], blocking.share, inside) for inside in (True, False))
        unstored = stage.local.difference(stage.handed_on)

        def path(turn: Turn) -> list[ir.Statement]:
            return Turns(turn, self.grid, blocking, self.cells, self.totals, unstored).lower()

        body: list[ir.Statement] = []
        if stage.sweep is not None:
            for phase in stage.phases:
                body += [
                    heading(phase.groups[0]),
                    ir.Block(path(Turn(phase, blocking.share, False))),
                ]
        elif self._meets_ends(inner) and not stage.solves:
            body = [ir.If(self._is_inside(inner), path(inner), path(outer))]
        else:
            body = path(outer)
        first, step = (ir.call("Index", ir.Member(each, "x")) for each in (_BLOCK, _GRID))
        count = ir.call(ir.Member(_TILES, "count"))
        body = [*self._places(), *self._skip_other_half(), *body]
        if blocking.most_blocks(stage) < MOST_BLOCKS:
            body = [ir.For(_NUMBER, first, count, body, step)]
        else:
            body = [ir.Let("const Index", _NUMBER, first), *body]
        exchange = f"om::Exchange<{blocking.size}, {blocking.exchanged_bytes([inner, outer])}>"
        return [
            *self._columns(),
            *self.cells.scalars,
            *self.memory.accessors,
            *(ir.Let(c_type(o.buffer.form.dtype), n, nothing(o)) for o, n in self.totals.items()),
            ir.Let(exchange, EXCHANGE, ir.braces("")),
            self._tiles(),
            *body,
            *(
                ir.Do(ir.call(combiner("leave_total", output), name, PARTIALS, number))
                for number, (output, name) in enumerate(self.totals.items())
            ),
        ]

    def _columns(self) -> list[ir.Statement]:
        statements: list[ir.Statement] = []
        start, stage = 0, self.stage
        for buffer in stage.handed_on:
            assert stage.sweep is not None
            place = buffer.rank - len(buffer.axes) + buffer.axes.index(stage.sweep)
            column = f"om::column<{stored_type(buffer.form.dtype)}, {place}>"
            memory = ir.plus(PARTIALS, len(stage.scalar_totals) * MOST_PARTIALS)
            words = self.blocking.words_per_level(stage)
            view = ir.call(column, memory, extent(stage.sweep), start, words)
            statements.append(ir.Let("const auto", ir.Name(self.memory.name(buffer)), view))
            start += buffer.form.dtype.itemsize
        return statements

    def _tiles(self) -> ir.Statement:
        spans, sides = spans_of(self.stage.domain), self.blocking.tile(self.stage)
        axes = [
            ir.braces("", cells(spans[a], a), MARCH if a == self.blocking.share.stream else n)
            for a, n in sides.items()
        ]
        if self.stage.batches > 1 or not axes:  # batches that follow each other share their inputs
            axes.append(ir.braces("", ir.braces("Range", 0, self.stage.batches), 1))
        return ir.Let(f"const om::Tiles<{len(axes)}>", _TILES, ir.braces("", ir.braces("", *axes)))

    def _places(self) -> list[ir.Statement]:
        """The block's tile, and the thread's first cell."""
        share, threads = self.blocking.share, self.blocking.threads
        statements: list[ir.Statement] = []
        stage, axes = self.stage, self.blocking.tile(self.stage)
        batch = ir.call(ir.Member(_TILES, "along"), len(axes), _NUMBER)
        statements.append(ir.Let("const Index", BATCH, ir.Member(batch, "lo")))
        if (sweep := stage.sweep) is not None:
            statements.append(
                ir.Let("const Range", tile(sweep), cells(spans_of(stage.domain)[sweep], sweep))
            )
        for k, axis in enumerate(axes):
            found = ir.call(ir.Member(_TILES, "along"), k, _NUMBER)
            statements.append(ir.Let("const Range", tile(axis), found))
            if axis != share.stream:
                first: ir.Expr = ir.Member(tile(axis), "lo")
                if threads[axis] > 1:
                    place = ir.call(f"om::place<{threads[axis]}, {math.prod(threads[axis + 1 :])}>")
                    first = ir.plus(first, ir.times(place, share.cells[axis]))
                first = ir.plus(first, rim(self.stage, share)[axis][0])
                statements.append(ir.Let("const Index", index(axis), first))
        return statements

    def _meets_ends(self, turn: Turn) -> bool:
        reads, domain = self.stage.reads.items(), self.stage.domain
        leaves = (not stays_inside(b, domain, a, reach[a]) for b, reach in reads for a in b.axes)
        return any(leaves) or any(turn.spans)

    def _is_inside(self, turn: Turn) -> ir.Expr:
        """That all which the tile's threads touch, in any turn, lies within the ends."""
        stream, inner = turn.share.stream, self.stage.axes[-1]
        touched: dict[tuple[int, Span], list[Reach]] = defaultdict(list)
        for group in [None, *turn.groups]:
            for read, offset, width in turn.loads(group):
                for axis, span in spans_of(read.buffer.form.box).items():
                    last = offset[axis] + (width - 1) * (axis == inner)
                    touched[axis, span].append(((offset[axis], last),))
        for group, spans in zip(turn.groups, turn.spans, strict=True):
            for axis, span in spans.items():
                touched[axis, span].append(((turn.lead(group) * (axis == stream),) * 2,))
        for axis, span in spans_of(self.stage.domain).items():
            if self.blocking.threads[axis] * turn.share.cells[axis] > 1:
                touched[axis, span].append(((0, turn.share.cells[axis] - 1),))

        tests = []
        for (axis, span), reaches in touched.items():
            [(low, high)] = hull(reaches)
            if axis in self.stage.reduced:
                origins = cells(spans_of(self.stage.domain)[axis], axis)
            elif axis == stream:
                origins, low = tile(axis), low - turn.warm_up
            else:
                threads, start = self.blocking.threads[axis], rim(self.stage, turn.share)[axis][0]
                origins = ir.call(ir.Member(tile(axis), "first"))
                low, high = low + start, high + start + (threads - 1) * turn.share.cells[axis]
            needed = ir.call(ir.Member(origins, "grown"), low, high)
            tests.append(ir.call(ir.Member(cells(span, axis), "contains"), needed))
        return ir.all_of(tests or [1])
