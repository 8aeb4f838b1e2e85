"""Lowers one GPU thread's steps through a tile: its windows, its exchanges and its nests."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ...analysis.gpu.launch_config import LaunchConfig
from ...analysis.gpu.streaming import Pencil, StreamStep, WindowRead, overlap
from ...analysis.ir.buffers import Buffer
from ...analysis.ir.effects import Output
from ...analysis.ir.exprs import Coordinate, Read, Ref, ScatterRead, Solved
from ...analysis.ir.loop_partition import away_from_ends
from ...analysis.ir.stages import Nest, Ring
from ...analysis.semantics.grid import Grid
from ...builder.ir.dtypes import FLOAT32
from ...builder.scans import least_pivot, most_growth
from ..common.addressing import RECORD, cells, contains, extent, index, position
from ..common.body import Cells, Supply, heading
from ..syntax import cxx
from ..syntax.printer import stored_type
from .loads import Transfers, tile
from .totals import over_reduced_axes

EXCHANGE = cxx.Name("exchange")
_MOST_UNROLLED = 1200  # steps


class StreamLoop:
    def __init__(
        self,
        stream_step: StreamStep,
        grid: Grid,
        config: LaunchConfig,
        cells: Cells,
        totals: Mapping[Output, cxx.Name],
        unstored: Collection[Buffer],
    ) -> None:
        self.stream_step, self.config, self.cells = stream_step, config, cells
        self.locals, self.inside = cells.locals, stream_step.inside
        self.transfers = Transfers(stream_step, grid, cells.memory, cells.locals, unstored)
        self.totals = totals
        self.windows = {column: self.locals.fresh(_label(column)) for column in stream_step.windows}

    def lower(self) -> list[cxx.Statement]:
        stream_step, stream = self.stream_step, self.stream_step.thread_tile.stream
        body, values = self.transfers.load(None)
        for column, window in stream_step.windows.items():
            if not isinstance(column.source, Ring) and not stream_step.is_carried(column):
                value = values[column.source, stream_step.in_plane(column.offset, window.lead)]
                body.append(self._push(column, value))
        body += self.transfers.prefetch()
        places: dict[tuple[Pencil, int], int] = {}
        for number, crossing in enumerate(self.config.exchanges(stream_step)):
            nest = stream_step.nests[number]
            body += [heading(nest)] if len(stream_step.nests) > 1 else []
            if crossing:
                places, start = {}, 0
                for cell, size in sorted(crossing.items(), key=lambda entry: -entry[1]):
                    places[cell], start = start, start + size * self.config.size
                    held = cxx.Subscript(
                        self.windows[cell[0]], stream_step.age(*cell, before=number)
                    )
                    body.append(cxx.Do(cxx.call(cxx.Member(EXCHANGE, "put"), places[cell], held)))
                body.append(cxx.Do(cxx.call(cxx.Member(EXCHANGE, "barrier"))))
            body += self._nest(nest, places)
        body = over_reduced_axes(stream_step.stage, self.config, [*self.transfers.per_turn, *body])
        if stream is not None:
            lo, hi = (cxx.Member(tile(stream), end) for end in ("lo", "hi"))
            reverse, pragma = stream_step.direction < 0, f"unroll {self._unrolling()}"
            first = lo if reverse else cxx.plus(lo, -stream_step.warm_up)
            end = cxx.plus(hi, stream_step.warm_up) if reverse else hi
            body = [cxx.For(index(stream), first, end, body, pragma=pragma, reverse=reverse)]
        windows = [
            cxx.Let(f"om::Window<{stored_type(column.dtype)}, {length}>", name, cxx.braces(""))
            for (column, name), (_, length) in zip(
                self.windows.items(), stream_step.windows.values(), strict=True
            )
        ]
        return [*self.transfers.per_tile, *windows, *body]

    def _unrolling(self) -> int:
        """A short step is repeated until its windows come round, so that nothing has to move."""
        longest = max((window.depth for window in self.stream_step.windows.values()), default=1)
        if self.stream_step.stage.sweep is not None:
            longest = max(longest, 4)  # few threads are resident, so each must load more
        steps = sum(len(nest.steps) for nest in self.stream_step.nests)
        return longest if longest * steps <= _MOST_UNROLLED else 1

    def _push(self, column: Pencil, value: cxx.Expr) -> cxx.Statement:
        return cxx.Do(cxx.call(cxx.Member(self.windows[column], "push"), value))

    def _held(self, column: Pencil, plane: int) -> cxx.Expr:
        return cxx.Subscript(self.windows[column], self.stream_step.windows[column].lead - plane)

    def _nest(self, nest: Nest, places: Mapping[tuple[Pencil, int], int]) -> list[cxx.Statement]:
        stream_step, stream = self.stream_step, self.stream_step.thread_tile.stream
        fetched, values = self.transfers.load(nest)

        def fetch(ref: Ref) -> cxx.Expr:
            if (access := stream_step.accesses[nest].get(ref)) is None:
                return self._by_position(nest, ref)
            column, plane, thread_offset = access
            if column not in self.windows:
                assert not isinstance(column.source, Ring)
                return values[column.source, stream_step.in_plane(column.offset, plane)]
            if not any(thread_offset):
                return self._held(column, plane)
            # It gets a variable, because a whole warp must take part whichever branch it feeds.
            name = self.locals.fresh(f"{_name(column)}_beside")
            fetched.append(cxx.Let("const auto", name, self._from_neighbour(access, places)))
            return name

        body = self._results(nest, fetch)
        if stream_step.stage.sweep is not None and stream is not None:
            inner, spans = away_from_ends(nest, [stream])
            if spans:
                test = contains(spans[stream], stream, index(stream))
                body = [cxx.If(test, self._results(inner, fetch), body)]
        if nest.rings or stream is None or not stream_step.warm_up:
            return fetched + body
        return [
            cxx.If(cxx.call(cxx.Member(tile(stream), "contains"), index(stream)), fetched + body)
        ]

    def _results(self, nest: Nest, fetch: Supply) -> list[cxx.Statement]:
        stream_step = self.stream_step
        _, body, results = self.cells.lower(nest, fetch)
        for ring in nest.rings:
            own = {Ref(ring.expr, (0,) * len(point)).moved(point) for point in stream_step.points}
            for ref in sorted(own, key=lambda ref: ref.offset):
                if (column := Pencil(ring, ref.offset)) in self.windows:
                    body.append(self._push(column, results[ref]))
        if nest.rings:
            return body
        carried = {
            c.source.buffer: c
            for c in self.windows
            if stream_step.is_carried(c) and isinstance(c.source, Read)
        }
        pushes = []
        for output in (output for output in nest.outputs if output.buffer in carried):
            name = self.locals.fresh(output.buffer.name)
            body.append(cxx.Let("const auto", name, results[output.value]))
            results[output.value] = name
            pushes.append(self._push(carried[output.buffer], name))
        return body + self.transfers.store(results, self.totals, self._guarded_axes()) + pushes

    def _by_position(self, nest: Nest, ref: Ref) -> cxx.Expr:
        op, config, lead = ref.expr.op, self.config, self.stream_step.lead(nest)
        cell = position(
            [n + lead * (a == config.thread_tile.stream) for a, n in enumerate(ref.offset)]
        )
        if isinstance(op, ScatterRead):
            return self.cells.memory.scattered(nest, ref, cell)
        assert isinstance(op, Coordinate | Solved)
        at = cell[op.axis]
        if isinstance(op, Solved):
            distance = config.stride(op.axis)
            solver = f"om::CyclicReduction<{config.size}, {distance}>"
            bounds = (cxx.Constant(f(ref.expr.dtype), FLOAT32) for f in (most_growth, least_pivot))
            code = self.cells.memory.code(op.failure)
            return cxx.braces(solver, at, cells(op.span, op.axis), *bounds, RECORD, code)
        return cxx.call("i64", cxx.call("om::wrap", at, extent(op.axis)) if op.wraps else at)

    def _from_neighbour(
        self, access: WindowRead, places: Mapping[tuple[Pencil, int], int]
    ) -> cxx.Expr:
        column, plane, thread_offset = access
        distance = self.config.distance(thread_offset)
        if self.config.within_warp(thread_offset):
            return cxx.call("om::from_lane", self._held(column, plane), distance)
        get = cxx.Member(EXCHANGE, f"get<{stored_type(column.dtype)}>")
        return cxx.call(get, places[column, plane], distance)

    def _guarded_axes(self) -> list[int]:
        """Those along which a thread may have cells that lie outside the tile."""
        stage, thread_tile = self.stream_step.stage, self.stream_step.thread_tile
        return [
            axis
            for axis, (threads, along) in enumerate(
                zip(self.config.threads, overlap(stage, thread_tile), strict=True)
            )
            if axis not in stage.reduced
            if along != (0, 0) or (threads * thread_tile.cells[axis] > 1 and not self.inside)
        ]


def _name(column: Pencil) -> str:
    source = column.source
    return (source.expr.origin.name or "kept") if isinstance(source, Ring) else source.buffer.name


def _label(column: Pencil) -> str:
    return f"{_name(column)}_window"
