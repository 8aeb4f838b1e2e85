"""Lowers a stage to a CUDA kernel. Blocks away from the ends take a path with no boundary test."""

from __future__ import annotations

from collections.abc import Iterable

from ..analysis.boxes import spans_of
from ..analysis.launches import thread_axes
from ..analysis.plan import KernelPlan
from ..analysis.stages import Stage
from ..analysis.terms import Coordinate, Output, Read, Ref
from ..builder.operations import identity
from . import loops as ir
from .arithmetic import operation
from .cells import Cells
from .memory import (
    STATE,
    Memory,
    bound,
    cells,
    extent,
    index,
    length,
    loaded,
    position,
    stays_inside,
    validity,
)
from .names import Globals, Locals
from .printer import c_type, stored_type

PARTIALS = ir.Name("partials")
BUILTINS = _THREAD, _BLOCK, _GRID = [ir.Name(x) for x in ("threadIdx", "blockIdx", "gridDim")]


def _nothing(output: Output) -> ir.Constant:
    assert output.combine is not None
    dtype = output.buffer.form.dtype
    return ir.Constant(identity(output.combine, dtype), dtype)


def _combiner(function: str, output: Output) -> str:
    return f"om::{function}<om::{(output.combine or '').capitalize()}>"


def finish_totals(
    stage: Stage, kernel: KernelPlan, names: Globals, count: ir.Expr
) -> list[ir.Statement]:
    statements: list[ir.Statement] = []
    for number, output in enumerate(stage.scalar_totals):
        target = ir.Member(STATE, names[kernel.home(output.buffer)])
        arguments = target, _nothing(output), PARTIALS, number, count
        statements.append(ir.Do(ir.call(_combiner("finish_total", output), *arguments)))
    return statements


class GpuStage:
    def __init__(self, stage: Stage, kernel: KernelPlan, names: Globals) -> None:
        (self.group,) = stage.groups
        self.stage, self.threads, self.locals = stage, thread_axes(stage), Locals()
        self.memory = Memory(kernel, names, self.locals)
        self.cells = Cells(self.memory, self.locals)
        self.written = {kernel.home(buffer) for buffer in stage.writes}
        used = [kernel.home(buffer) for buffer in (*stage.reads, *stage.writes) if buffer.axes]
        self.arrays = tuple(dict.fromkeys(used))
        self.totals = {output: self.locals.fresh("total") for output in stage.scalar_totals}

    def parameters(self) -> list[tuple[str, ir.Name]]:
        found = []
        for array in self.arrays:
            element = "const " * (array not in self.written) + stored_type(array.form.dtype)
            found.append((f"{element}* __restrict__", ir.Name(f"{self.memory.name(array)}data")))
        return found

    def _serial(self, axes: Iterable[int], body: list[ir.Statement]) -> list[ir.Statement]:
        for axis in sorted(axes, reverse=True):
            lower, upper = spans_of(self.stage.domain)[axis]
            body = [ir.For(index(axis), bound(lower, axis), bound(upper, axis), body)]
        return body

    def lower(self) -> list[ir.Statement]:
        spans = spans_of(self.stage.domain)
        body = self._cell(interior=True)
        if tests := self._interior_tests():
            body = [ir.If(ir.all_of(tests), body, self._cell(interior=False))]
        body = self._serial(self.stage.reduced, body)
        for (axis, threads), letter in zip(self.threads.items(), "xyz", strict=False):
            first, stop = ir.Name(f"block{axis}"), bound(spans[axis].upper, axis)
            mine = ir.Let("const Index", index(axis), ir.plus(first, ir.Member(_THREAD, letter)))
            start, step = (
                ir.Infix("*", ir.call("Index", ir.Member(each, letter)), threads)
                for each in (_BLOCK, _GRID)
            )
            body = [mine, ir.If(ir.Infix("<", index(axis), stop), body)]
            body = [ir.For(first, ir.plus(start, bound(spans[axis].lower, axis)), stop, body, step)]
        body = self._serial(spans.keys() - self.threads.keys() - self.stage.reduced, body)
        return [
            *self._arrays(),
            *self.cells.scalars,
            *self.memory.accessors,
            *(ir.Let(c_type(o.buffer.form.dtype), n, _nothing(o)) for o, n in self.totals.items()),
            *body,
            *(
                ir.Do(ir.call(_combiner("leave_total", output), name, PARTIALS, number))
                for number, (output, name) in enumerate(self.totals.items())
            ),
        ]

    def _arrays(self) -> list[ir.Statement]:
        statements: list[ir.Statement] = []
        for array, (_, pointer) in zip(self.arrays, self.parameters(), strict=True):
            sizes = [length(span, axis) for axis, span in spans_of(array.form.box).items()]
            sizes[:0] = [array.form.components] if array.form.components else []
            name = ir.Name(self.memory.name(array))
            statements.append(ir.Let("const auto", name, ir.call("om::dense", pointer, *sizes)))
        return statements

    def _interior_tests(self) -> list[ir.Expr]:
        """That no thread of the block reads beyond an end."""
        tests: dict[ir.Expr, None] = {}
        for buffer, reach in self.stage.reads.items():
            for axis, span in spans_of(buffer.form.box).items():
                if not stays_inside(buffer, self.stage.domain, axis, reach[axis]):
                    first = ir.Name(f"block{axis}") if axis in self.threads else index(axis)
                    low, high = reach[axis][0], reach[axis][1] + self.threads.get(axis, 1)
                    needed = ir.braces("Range", ir.plus(first, low), ir.plus(first, high))
                    tests[ir.call(ir.Member(cells(span, axis), "contains"), needed)] = None
        return list(tests)

    def _cell(self, interior: bool) -> list[ir.Statement]:
        def fetch(ref: Ref) -> ir.Expr:
            source, at = self.group.inputs.get(ref.term), position(ref.offset)
            if isinstance(source, Read):
                if interior:
                    return self.memory.cell(source.buffer, source.part, at)
                return self.memory.padded(source, at)
            op = ref.term.op
            assert isinstance(op, Coordinate)
            if op.wraps and ref.offset[op.axis]:
                return ir.call("om::wrap", at[op.axis], extent(op.axis))
            return at[op.axis]

        results = [ref for output in self.stage.outputs for ref in output.needs]
        _, body, values = self.cells.lower(self.group, results, fetch, None)
        value_of = dict(zip(results, values, strict=True))
        for output in self.stage.outputs:
            mask = [value_of[output.mask]] if output.mask else []
            body += ir.guarded(mask, self._store(output, value_of[output.value]))
        return body

    def _store(self, output: Output, value: ir.Expr) -> list[ir.Statement]:
        dtype, tests = output.buffer.form.dtype, validity(output.valid, self.stage.axes)
        here = position((0,) * len(output.valid))
        target = self.totals.get(output) or self.memory.cell(output.buffer, output.part, here)
        if output.combine:
            combined = operation(output.combine, dtype, [loaded(target, dtype), value])
            return ir.guarded(tests, [ir.Assign(target, combined)])
        if tests:
            value = ir.Choice(ir.all_of(tests), value, ir.Constant(0, dtype))
        return [ir.Assign(target, value)]
