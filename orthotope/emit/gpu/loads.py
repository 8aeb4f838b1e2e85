"""A GPU thread's loads and stores. Near the ends, every address is brought inside first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from ...analysis.boxes import WHOLE, Reach, Span, hull, spans_of
from ...analysis.gpu.streaming import DeviceLoad, Pencil, StreamStep
from ...analysis.ir.buffers import Buffer
from ...analysis.ir.effects import Output
from ...analysis.ir.exprs import Read, Ref
from ...analysis.ir.stages import Nest
from ...analysis.semantics.grid import Grid
from ...builder.ir.boundaries import Sides
from ...builder.ir.graph import Lattice, Offset
from ..common.addressing import (
    Memory,
    contains,
    extent,
    index,
    loaded,
    on_lattice,
    position,
    stays_inside,
)
from ..common.arithmetic import operation
from ..syntax import cxx
from ..syntax.names import Locals
from ..syntax.printer import stored_type


def tile(axis: int) -> cxx.Name:
    return cxx.Name(f"tile{axis}")


class Transfers:
    """`per_tile` and `per_turn` gather the indices that its loads share."""

    def __init__(
        self,
        stream_step: StreamStep,
        grid: Grid,
        memory: Memory,
        locals: Locals,
        unstored: Collection[Buffer],
    ) -> None:
        self._turn, self._memory, self._locals = stream_step, memory, locals
        self._inside = stream_step.inside
        self._unstored = unstored  # values that only a register has to hold
        radius, spans = stream_step.stage.radius, spans_of(stream_step.stage.domain).items()
        self._is_long = {a: grid.exceeds(a, radius[a] + max(*x.overhang, 0)) for a, x in spans}
        self._needed = {} if stream_step.inside else stream_step.needed()
        self._indices: dict[cxx.Expr, cxx.Name] = {}
        self.per_tile: list[cxx.Statement] = []
        self.per_turn: list[cxx.Statement] = []

    def load(
        self, nest: Nest | None
    ) -> tuple[list[cxx.Statement], dict[tuple[Read, Offset], cxx.Expr]]:
        """All the loads come before any rule is applied, so that they wait for memory together."""
        loads: list[cxx.Statement] = []
        rules: list[cxx.Statement] = []
        values: dict[tuple[Read, Offset], cxx.Expr] = {}
        inner = self._turn.stage.axes[-1]
        for load in self._turn.loads(nest):
            read, name = load.read, self._locals.fresh(load.read.buffer.name)
            offsets = [
                tuple(n + lane * (axis == inner) for axis, n in enumerate(load.offset))
                for lane in range(load.width)
            ]
            leaves = self._leaves(read, offsets)
            loads.append(cxx.Let("const auto", name, self._element(load, leaves)))
            for lane, offset in enumerate(offsets):
                raw = name if load.width == 1 else cxx.Subscript(name, lane)
                value = loaded(raw, read.buffer.type.dtype)
                sources = self._sources(read, offset, leaves)
                axes = {axis: self._is_long[axis] for axis in leaves}
                ruled = self._memory.ruled(read, value, position(offset), sources, axes)
                if ruled is not value:
                    raw = self._locals.fresh(read.buffer.name)
                    rules.append(cxx.Let("const auto", raw, ruled))
                values[read, offset] = raw
        return loads + rules, values

    def prefetch(self) -> list[cxx.Statement]:
        """Asks for planes that the tile will need, so that they wait in the cache."""
        stream_step, stream = self._turn, self._turn.thread_tile.stream
        asked: dict[cxx.Expr, list[cxx.Statement]] = defaultdict(list)
        for load in stream_step.prefetches():
            assert stream is not None
            reach = stream_step.stage.reads[load.read.buffer][stream]
            planes = cxx.call(cxx.Member(tile(stream), "grown"), *reach)
            test = cxx.call(cxx.Member(planes, "contains"), position(load.offset)[stream])
            element = self._element(
                load, [] if self._inside else self._leaves(load.read, [load.offset])
            )
            asked[test].append(cxx.Do(cxx.call("om::prefetch", element)))
        return [cxx.If(test, body) for test, body in asked.items()]

    def _leaves(self, read: Read, offsets: Sequence[Offset]) -> list[int]:
        """The axes along which these cells may lie outside and yet matter."""
        columns = (Pencil(read, self._turn.in_plane(offset, 0)) for offset in offsets)
        reaches = [self._needed[column] for column in columns if column in self._needed]
        reach: Reach = hull(reaches)
        buffer, domain = read.buffer, self._turn.stage.domain
        return [a for a in buffer.axes if reach and not stays_inside(buffer, domain, a, reach[a])]

    def _sources(self, read: Read, offset: Offset, leaves: list[int]) -> dict[int, cxx.Expr]:
        found: dict[int, cxx.Expr] = {}
        for axis in () if self._inside else read.buffer.axes:
            source = read if axis in leaves else read.unruled
            at, once = cxx.plus(index(axis), offset[axis]), self._is_long[axis]
            found[axis] = self._shared(self._memory.source_index(source, axis, at, once), axis)
        return found

    def _shared(self, source: cxx.Expr, axis: int) -> cxx.Name:
        if source not in self._indices:
            self._indices[source] = name = self._locals.fresh(f"j{axis}")
            turns = axis == self._turn.thread_tile.stream or axis in self._turn.stage.reduced
            (self.per_turn if turns else self.per_tile).append(cxx.Let("const Index", name, source))
        return self._indices[source]

    def _element(self, load: DeviceLoad, leaves: list[int]) -> cxx.Expr:
        (read, offset, width), memory = load, self._memory
        buffer, at, vector = read.buffer, position(offset), f"om::load<{load.width}>"
        if self._inside:
            cell = memory.cell(buffer, read.part, at)
            return cell if width == 1 else cxx.call(vector, cxx.Prefix("&", cell))
        *outer, last = self._sources(read, offset, leaves).values()
        if width == 1:
            return memory.element(buffer, read.part, [*outer, last])
        axis = buffer.axes[-1]
        if axis in leaves and isinstance(read.rules[axis], Sides):
            folded = memory.source_index(read, axis, index(axis), self._is_long[axis])
            source = cxx.Lambda((index(axis),), folded)
            row = memory.row(buffer, read.part, outer)
            return cxx.call(vector, row, at[axis], extent(axis), source)
        start = self._shared(
            cxx.call("om::wrap" + "_once" * self._is_long[axis], at[axis], extent(axis)), axis
        )
        return cxx.call(vector, cxx.Prefix("&", memory.element(buffer, read.part, [*outer, start])))

    def store(
        self,
        values: Mapping[Ref, cxx.Expr],
        totals: Mapping[Output, cxx.Name],
        guarded_axes: Sequence[int],
    ) -> list[cxx.Statement]:
        """A thread's results, for those of its cells that lie in the tile along `guarded_axes`."""
        stream_step, inner = self._turn, self._turn.stage.axes[-1]
        row = stream_step.thread_tile.cells[inner] if stream_step.thread_tile.vectors else 1
        statements: list[cxx.Statement] = []
        for first in range(0, len(stream_step.points), row):
            points, stores = stream_step.points[first : first + row], []
            for output in stream_step.stage.outputs:
                if output.buffer not in self._unstored:
                    stores += self._stores(output, points, values, totals.get(output))
            at = position(points[0])
            tests = [cxx.call(cxx.Member(tile(a), "contains"), at[a]) for a in guarded_axes]
            statements += cxx.guarded(tests, stores)
        return statements

    def _stores(
        self,
        output: Output,
        points: Sequence[Offset],
        values: Mapping[Ref, cxx.Expr],
        total: cxx.Name | None,
    ) -> list[cxx.Statement]:
        buffer, dtype = output.buffer, output.buffer.type.dtype
        statements: list[cxx.Statement] = []
        cells = []
        for point in points:
            at, value = position(point), values[output.value.moved(point)]
            valid = [contains(span, a, at[a]) for a, span in _limits(output).items()]
            if output.failure:
                statements += cxx.guarded([value, *valid], [self._memory.fail(output.failure)])
                continue
            if output.index:
                lattice = Lattice.of([values[ref] for ref in output.index])
                on, entry = on_lattice(lattice, at, self._turn.stage.axes)
                statements += cxx.guarded(
                    on, [cxx.Assign(self._memory.element(buffer, None, [entry]), value)]
                )
                continue
            target = total or self._memory.cell(buffer, output.part, at)
            tests: list[cxx.Expr] = [values[output.mask.moved(point)]] if output.mask else []
            if output.combine:
                tests += valid
                value = operation(output.combine, dtype, [loaded(target, dtype), value])
            elif valid:
                value = cxx.Choice(cxx.all_of(valid), value, cxx.Constant(0, dtype))
            statements += cxx.guarded(tests, [cxx.Assign(target, value)])
            cells.append((target, value))
        if not cells or output.combine or output.mask or self._turn.width(buffer) == 1:
            return statements
        start, vector = cxx.Prefix("&", cells[0][0]), (value for _, value in cells)
        return [cxx.Do(cxx.call(f"om::store<{stored_type(dtype)}>", start, *vector))]


def _limits(output: Output) -> dict[int, Span]:
    return {axis: span for axis, span in spans_of(output.valid).items() if span != WHOLE}
