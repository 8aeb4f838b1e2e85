"""Lowers one GPU thread's turns through a tile: its windows, its exchanges and its groups."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from ..analysis.blocks import WARP, Blocking
from ..analysis.boxes import spans_of
from ..analysis.grid import Grid
from ..analysis.positions import away_from_ends
from ..analysis.stages import Group, Ring
from ..analysis.terms import Buffer, Coordinate, Output, Read, Ref, Scattered, Solved
from ..analysis.turns import Access, Column, Turn, rim
from ..builder.columns import least_pivot, most_growth
from ..builder.dtypes import FLOAT32
from ..builder.operations import identity
from . import loops as ir
from .cells import Cells, Fetch, heading
from .gpu_memory import Transfers, tile
from .memory import RECORD, bound, cells, contains, extent, index, position
from .printer import c_type, stored_type

EXCHANGE = ir.Name("exchange")
_MOST_UNROLLED = 1200  # steps


def nothing(total: Output) -> ir.Constant:
    assert total.combine is not None
    dtype = total.buffer.form.dtype
    return ir.Constant(identity(total.combine, dtype), dtype)


def combiner(function: str, total: Output) -> str:
    return f"om::{function}<om::{(total.combine or '').capitalize()}>"


class Turns:
    def __init__(
        self,
        turn: Turn,
        grid: Grid,
        blocking: Blocking,
        cells: Cells,
        totals: Mapping[Output, ir.Name],
        unstored: Collection[Buffer],
    ) -> None:
        self.turn, self.blocking, self.cells = turn, blocking, cells
        self.locals, self.inside = cells.locals, turn.inside
        self.transfers = Transfers(turn, grid, cells.memory, cells.locals, unstored)
        shared = turn.stage.outputs if turn.stage.axes[-1] in turn.stage.reduced else ()
        self.row_totals = {output: self.locals.fresh("total") for output in shared}
        self.totals = {**totals, **self.row_totals}
        self.windows = {column: self.locals.fresh(_label(column)) for column in turn.windows}

    def lower(self) -> list[ir.Statement]:
        turn, stream = self.turn, self.turn.share.stream
        body, values = self.transfers.load(None)
        for column, window in turn.windows.items():
            if not isinstance(column.source, Ring) and not turn.is_carried(column):
                value = values[column.source, turn.in_plane(column.offset, window.newest)]
                body.append(self._push(column, value))
        body += self.transfers.prefetch()
        places: dict[tuple[Column, int], int] = {}
        for number, crossing in enumerate(self.blocking.exchanges(turn)):
            group = turn.groups[number]
            body += [heading(group)] if len(turn.groups) > 1 else []
            if crossing:
                places, start = {}, 0
                for cell, size in sorted(crossing.items(), key=lambda entry: -entry[1]):
                    places[cell], start = start, start + size * self.blocking.size
                    held = ir.Subscript(self.windows[cell[0]], turn.age(*cell, before=number))
                    body.append(ir.Do(ir.call(ir.Member(EXCHANGE, "put"), places[cell], held)))
                body.append(ir.Do(ir.call(ir.Member(EXCHANGE, "barrier"))))
            body += self._group(group, places)
        body = [*self.transfers.per_turn, *body]

        for axis in sorted(turn.stage.reduced, reverse=True):
            lower, upper = spans_of(turn.stage.domain)[axis]
            lanes, first = self.blocking.threads[axis], bound(lower, axis)
            first = ir.plus(first, ir.call(f"om::place<{lanes}, 1>")) if lanes > 1 else first
            body = [ir.For(index(axis), first, bound(upper, axis), body, lanes)]
        body = self._with_row_totals(body)
        if stream is not None:
            first, stop = (ir.Member(tile(stream), end) for end in ("lo", "hi"))
            reverse, pragma = turn.direction < 0, f"unroll {self._unrolling()}"
            first = first if reverse else ir.plus(first, -turn.warm_up)
            end = ir.plus(stop, turn.warm_up) if reverse else stop
            body = [ir.For(index(stream), first, end, body, pragma=pragma, reverse=reverse)]
        windows = [
            ir.Let(f"om::Window<{stored_type(column.dtype)}, {length}>", name, ir.braces(""))
            for (column, name), (_, length) in zip(
                self.windows.items(), turn.windows.values(), strict=True
            )
        ]
        return [*self.transfers.per_tile, *windows, *body]

    def _with_row_totals(self, body: list[ir.Statement]) -> list[ir.Statement]:
        """The lanes of a warp each reduce a share of a row, and then combine them."""
        before: list[ir.Statement] = []
        after: list[ir.Statement] = []
        cell = position(self.turn.points[0])
        tests: list[ir.Expr] = [ir.Infix("==", ir.call(f"om::place<{WARP}, 1>"), 0)]
        tests += [ir.call(ir.Member(tile(a), "contains"), cell[a]) for a in self._guarded_axes()]
        for output, name in self.row_totals.items():
            target = self.cells.memory.cell(output.buffer, output.part, cell)
            before.append(ir.Let(c_type(output.buffer.form.dtype), name, nothing(output)))
            after.append(ir.Assign(name, ir.call(combiner("warp_total", output), name)))
            after += ir.guarded(tests, [ir.Assign(target, name)])
        return before + body + after

    def _unrolling(self) -> int:
        """A short turn is repeated until its windows come round, so that nothing has to move."""
        longest = max((window.length for window in self.turn.windows.values()), default=1)
        if self.turn.stage.sweep is not None:  # few threads are resident, so each must load more
            longest = max(longest, 4)
        steps = sum(len(group.steps) for group in self.turn.groups)
        return longest if longest * steps <= _MOST_UNROLLED else 1

    def _push(self, column: Column, value: ir.Expr) -> ir.Statement:
        return ir.Do(ir.call(ir.Member(self.windows[column], "push"), value))

    def _held(self, column: Column, plane: int) -> ir.Expr:
        return ir.Subscript(self.windows[column], self.turn.windows[column].newest - plane)

    def _group(self, group: Group, places: Mapping[tuple[Column, int], int]) -> list[ir.Statement]:
        turn, stream = self.turn, self.turn.share.stream
        fetched, values = self.transfers.load(group)

        def fetch(ref: Ref) -> ir.Expr:
            if (access := turn.accesses[group].get(ref)) is None:
                return self._by_position(group, ref)
            column, plane, hop = access
            if column not in self.windows:
                assert not isinstance(column.source, Ring)
                return values[column.source, turn.in_plane(column.offset, plane)]
            if not any(hop):
                return self._held(column, plane)
            # It gets a variable, because a whole warp must take part whichever branch it feeds.
            name = self.locals.fresh(f"{_name(column)}_beside")
            fetched.append(ir.Let("const auto", name, self._from_neighbour(access, places)))
            return name

        body = self._results(group, fetch)
        if turn.stage.sweep is not None and stream is not None:
            inner, spans = away_from_ends(group, [stream])
            if spans:
                test = contains(spans[stream], stream, index(stream))
                body = [ir.If(test, self._results(inner, fetch), body)]
        if group.rings or stream is None or not turn.warm_up:
            return fetched + body
        return [ir.If(ir.call(ir.Member(tile(stream), "contains"), index(stream)), fetched + body)]

    def _results(self, group: Group, fetch: Fetch) -> list[ir.Statement]:
        turn = self.turn
        _, body, results = self.cells.lower(group, fetch)
        for ring in group.rings:
            own = {Ref(ring.term, (0,) * len(point)).moved(point) for point in turn.points}
            for ref in sorted(own, key=lambda ref: ref.offset):
                if (column := Column(ring, ref.offset)) in self.windows:
                    body.append(self._push(column, results[ref]))
        if group.rings:
            return body
        carried = {
            c.source.buffer: c
            for c in self.windows
            if turn.is_carried(c) and isinstance(c.source, Read)
        }
        pushes = []
        for output in (output for output in group.outputs if output.buffer in carried):
            name = self.locals.fresh(output.buffer.name)
            body.append(ir.Let("const auto", name, results[output.value]))
            results[output.value] = name
            pushes.append(self._push(carried[output.buffer], name))
        return body + self.transfers.store(results, self.totals, self._guarded_axes()) + pushes

    def _by_position(self, group: Group, ref: Ref) -> ir.Expr:
        op, blocking, lead = ref.term.op, self.blocking, self.turn.lead(group)
        cell = position([n + lead * (a == blocking.share.stream) for a, n in enumerate(ref.offset)])
        if isinstance(op, Scattered):
            return self.cells.memory.scattered(group, ref, cell)
        assert isinstance(op, Coordinate | Solved)
        at = cell[op.axis]
        if isinstance(op, Solved):
            distance = math.prod(blocking.threads[op.axis + 1 :])
            solver = f"om::CyclicReduction<{blocking.size}, {distance}>"
            bounds = (ir.Constant(f(ref.term.dtype), FLOAT32) for f in (most_growth, least_pivot))
            code = self.cells.memory.code(op.failure)
            return ir.braces(solver, at, cells(op.span, op.axis), *bounds, RECORD, code)
        return ir.call("i64", ir.call("om::wrap", at, extent(op.axis)) if op.wraps else at)

    def _from_neighbour(self, access: Access, places: Mapping[tuple[Column, int], int]) -> ir.Expr:
        column, plane, hop = access
        distance = self.blocking.distance(hop)
        if self.blocking.within_warp(hop):
            return ir.call("om::from_lane", self._held(column, plane), distance)
        get = ir.Member(EXCHANGE, f"get<{stored_type(column.dtype)}>")
        return ir.call(get, places[column, plane], distance)

    def _guarded_axes(self) -> list[int]:
        """Those along which a thread may have cells that lie outside the tile."""
        stage, share = self.turn.stage, self.turn.share
        return [
            axis
            for axis, (threads, along) in enumerate(
                zip(self.blocking.threads, rim(stage, share), strict=True)
            )
            if axis not in stage.reduced
            if along != (0, 0) or (threads * share.cells[axis] > 1 and not self.inside)
        ]


def _name(column: Column) -> str:
    source = column.source
    return (source.term.origin.name or "kept") if isinstance(source, Ring) else source.buffer.name


def _label(column: Column) -> str:
    return f"{_name(column)}_window"
