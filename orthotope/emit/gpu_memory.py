"""A GPU thread's loads and stores. Near the ends, every address is brought inside first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from ..analysis.boxes import WHOLE, Reach, Span, hull, spans_of
from ..analysis.grid import Grid
from ..analysis.stages import Group
from ..analysis.terms import Buffer, Output, Read, Ref
from ..analysis.turns import Column, Load, Turn
from ..builder.graph import Offset
from ..builder.rules import Sides
from . import loops as ir
from .arithmetic import operation
from .memory import Memory, contains, extent, index, loaded, position, stays_inside
from .names import Locals
from .printer import stored_type


def tile(axis: int) -> ir.Name:
    return ir.Name(f"tile{axis}")


class Transfers:
    """`per_tile` and `per_turn` gather the indices that its loads share."""

    def __init__(
        self, turn: Turn, grid: Grid, memory: Memory, locals: Locals, unstored: Collection[Buffer]
    ) -> None:
        self._turn, self._memory, self._locals, self._inside = turn, memory, locals, turn.inside
        self._unstored = unstored  # values that only a register has to hold
        self._is_long = [grid.exceeds(axis, n) for axis, n in enumerate(turn.stage.radius)]
        self._needed = {} if turn.inside else turn.needed()
        self._indices: dict[ir.Expr, ir.Name] = {}
        self.per_tile: list[ir.Statement] = []
        self.per_turn: list[ir.Statement] = []

    def load(
        self, group: Group | None
    ) -> tuple[list[ir.Statement], dict[tuple[Read, Offset], ir.Expr]]:
        """All the loads come before any rule is applied, so that they wait for memory together."""
        loads: list[ir.Statement] = []
        rules: list[ir.Statement] = []
        values: dict[tuple[Read, Offset], ir.Expr] = {}
        inner = self._turn.stage.axes[-1]
        for load in self._turn.loads(group):
            read, name = load.read, self._locals.fresh(load.read.buffer.name)
            offsets = [
                tuple(n + lane * (axis == inner) for axis, n in enumerate(load.offset))
                for lane in range(load.width)
            ]
            leaves = self._leaves(read, offsets)
            loads.append(ir.Let("const auto", name, self._element(load, leaves)))
            for lane, offset in enumerate(offsets):
                raw = name if load.width == 1 else ir.Subscript(name, lane)
                value = loaded(raw, read.buffer.form.dtype)
                sources = self._sources(read, offset, leaves)
                axes = {axis: self._is_long[axis] for axis in leaves}
                ruled = self._memory.ruled(read, value, position(offset), sources, axes)
                if ruled is not value:
                    raw = self._locals.fresh(read.buffer.name)
                    rules.append(ir.Let("const auto", raw, ruled))
                values[read, offset] = raw
        return loads + rules, values

    def prefetch(self) -> list[ir.Statement]:
        """Asks for planes that the tile will need, so that they wait in the cache."""
        turn, stream = self._turn, self._turn.share.stream
        asked: dict[ir.Expr, list[ir.Statement]] = defaultdict(list)
        for load in turn.prefetches():
            assert stream is not None
            reach = turn.stage.reads[load.read.buffer][stream]
            planes = ir.call(ir.Member(tile(stream), "grown"), *reach)
            test = ir.call(ir.Member(planes, "contains"), position(load.offset)[stream])
            element = self._element(
                load, [] if self._inside else self._leaves(load.read, [load.offset])
            )
            asked[test].append(ir.Do(ir.call("om::prefetch", element)))
        return [ir.If(test, body) for test, body in asked.items()]

    def _leaves(self, read: Read, offsets: Sequence[Offset]) -> list[int]:
        """The axes along which these cells may lie outside and yet matter."""
        columns = (Column(read, self._turn.in_plane(offset, 0)) for offset in offsets)
        reaches = [self._needed[column] for column in columns if column in self._needed]
        reach: Reach = hull(reaches)
        buffer, domain = read.buffer, self._turn.stage.domain
        return [a for a in buffer.axes if reach and not stays_inside(buffer, domain, a, reach[a])]

    def _sources(self, read: Read, offset: Offset, leaves: list[int]) -> dict[int, ir.Expr]:
        found: dict[int, ir.Expr] = {}
        for axis in () if self._inside else read.buffer.axes:
            source = read if axis in leaves else read.unruled
            found[axis] = self._shared(
                self._memory.source_index(source, axis, ir.plus(index(axis), offset[axis])), axis
            )
        return found

    def _shared(self, source: ir.Expr, axis: int) -> ir.Name:
        if source not in self._indices:
            self._indices[source] = name = self._locals.fresh(f"j{axis}")
            turns = axis == self._turn.share.stream or axis in self._turn.stage.reduced
            (self.per_turn if turns else self.per_tile).append(ir.Let("const Index", name, source))
        return self._indices[source]

    def _element(self, load: Load, leaves: list[int]) -> ir.Expr:
        (read, offset, width), memory = load, self._memory
        buffer, at, vector = read.buffer, position(offset), f"om::load<{load.width}>"
        if self._inside:
            cell = memory.cell(buffer, read.part, at)
            return cell if width == 1 else ir.call(vector, ir.Prefix("&", cell))
        *outer, last = self._sources(read, offset, leaves).values()
        if width == 1:
            return memory.element(buffer, read.part, [*outer, last])
        axis = buffer.axes[-1]
        if axis in leaves and isinstance(read.rules[axis], Sides):
            source = ir.Lambda((index(axis),), memory.source_index(read, axis, index(axis)))
            row = memory.row(buffer, read.part, outer)
            return ir.call(vector, row, at[axis], extent(axis), source)
        start = self._shared(ir.call("om::wrap", at[axis], extent(axis)), axis)
        return ir.call(vector, ir.Prefix("&", memory.element(buffer, read.part, [*outer, start])))

    def store(
        self,
        values: Mapping[Ref, ir.Expr],
        totals: Mapping[Output, ir.Name],
        guarded_axes: Sequence[int],
    ) -> list[ir.Statement]:
        """A thread's results, for those of its cells that lie in the tile along `guarded_axes`."""
        turn, inner = self._turn, self._turn.stage.axes[-1]
        row = turn.share.cells[inner] if turn.share.vectors else 1
        statements: list[ir.Statement] = []
        for first in range(0, len(turn.points), row):
            points, stores = turn.points[first : first + row], []
            for output in turn.stage.outputs:
                if output.buffer not in self._unstored:
                    stores += self._stores(output, points, values, totals.get(output))
            at = position(points[0])
            tests = [ir.call(ir.Member(tile(a), "contains"), at[a]) for a in guarded_axes]
            statements += ir.guarded(tests, stores)
        return statements

    def _stores(
        self,
        output: Output,
        points: Sequence[Offset],
        values: Mapping[Ref, ir.Expr],
        total: ir.Name | None,
    ) -> list[ir.Statement]:
        buffer, dtype = output.buffer, output.buffer.form.dtype
        statements: list[ir.Statement] = []
        cells = []
        for point in points:
            at, value = position(point), values[output.value.moved(point)]
            valid = [contains(span, a, at[a]) for a, span in _limits(output).items()]
            if output.failure:
                statements += ir.guarded([value, *valid], [self._memory.fail(output.failure)])
                continue
            target = total or self._memory.cell(buffer, output.part, at)
            tests: list[ir.Expr] = [values[output.mask.moved(point)]] if output.mask else []
            if output.combine:
                tests += valid
                value = operation(output.combine, dtype, [loaded(target, dtype), value])
            elif valid:
                value = ir.Choice(ir.all_of(valid), value, ir.Constant(0, dtype))
            statements += ir.guarded(tests, [ir.Assign(target, value)])
            cells.append((target, value))
        if output.failure or output.combine or output.mask or self._turn.width(buffer) == 1:
            return statements
        start, vector = ir.Prefix("&", cells[0][0]), (value for _, value in cells)
        return [ir.Do(ir.call(f"om::store<{stored_type(dtype)}>", start, *vector))]


def _limits(output: Output) -> dict[int, Span]:
    return {axis: span for axis, span in spans_of(output.valid).items() if span != WHOLE}
