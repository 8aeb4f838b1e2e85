"""Lowers the stages that are not on the grid: scalars, rows of tables, samples and scatters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ...analysis.ir.buffers import Buffer
from ...analysis.ir.effects import Output
from ...analysis.ir.exprs import Coordinate, HashTable, Read, Ref, ScatterRead
from ...analysis.ir.plan import KernelPlan
from ...analysis.ir.stages import Nest, Stage
from ...builder.ir.operations import identity
from ..syntax import cxx
from ..syntax.names import Globals, Locals
from ..syntax.printer import c_type
from .addressing import BATCH, Memory, extent, index, position
from .arithmetic import operation
from .body import Cells


class EntryStage:
    def __init__(
        self, stage: Stage, kernel: KernelPlan, names: Globals, stop: Sequence[cxx.Statement] = ()
    ) -> None:
        """`stop` follows a failure."""
        self.stage, self._stop, locals = stage, stop, Locals()
        self.memory = Memory(kernel, names, locals)
        self._cells = Cells(self.memory, locals, hoists=False)
        self.totals = {x: locals.fresh(x.buffer.name) for x in stage.outputs if x.folds}
        self._corners: dict[Buffer, list[Output]] = defaultdict(list)
        for output in stage.outputs:
            if output.index and output.buffer.role == "kept":
                self._corners[output.buffer].append(output)

    def clear(self) -> list[cxx.Statement]:
        """Empties the scatter indices that it fills, and starts its totals."""
        found: list[cxx.Statement] = []
        for output, name in self.totals.items():
            dtype = output.buffer.type.dtype
            found.append(
                cxx.Let(
                    c_type(dtype), name, cxx.Constant(identity(output.folds or "", dtype), dtype)
                )
            )
        return found + [
            cxx.Do(cxx.call(cxx.Member(self._points(x), "clear"))) for x in self._corners
        ]

    def results(self) -> list[cxx.Statement]:
        """Stores its totals."""
        return [cxx.Assign(self.memory.cell(x.buffer, None, ()), y) for x, y in self.totals.items()]

    def entry(self, box: cxx.Expr | None = None) -> list[cxx.Statement]:
        """The work for entry BATCH. Where there is a `box`, only if its cell lies in that."""
        *locators, nest = self.stage.nests
        located: list[cxx.Statement] = []
        for locator in locators:
            located, values = self._lower(locator)
            for axis, ref in enumerate(locator.wanted):
                located.append(cxx.Let("const Index", index(axis), cxx.call("Index", values[ref])))
        body, values = self._lower(nest)
        for output in nest.outputs:
            mask = [values[output.mask]] if output.mask else []
            body += cxx.guarded(mask, [self._store(output, values)])
        ranges = [cxx.Subscript(box, axis) for axis in self.stage.axes] if box else []
        tests = [cxx.call(cxx.Member(each, "contains"), index(a)) for a, each in enumerate(ranges)]
        return located + cxx.guarded(tests, body)

    def _lower(self, nest: Nest) -> tuple[list[cxx.Statement], dict[Ref, cxx.Expr]]:
        def fetch(ref: Ref) -> cxx.Expr:
            source, op, at = nest.inputs.get(ref.expr), ref.expr.op, position(ref.offset)
            if isinstance(source, Read):
                return self.memory.padded(source, at)
            if isinstance(op, ScatterRead):
                return self.memory.scattered(nest, ref, at)
            assert isinstance(op, Coordinate)
            return cxx.call(
                "i64",
                cxx.call("om::wrap", at[op.axis], extent(op.axis)) if op.wraps else at[op.axis],
            )

        return self._cells.lower(nest, fetch)[1:]

    def _points(self, buffer: Buffer) -> cxx.Expr:
        assert self.stage.entries
        corners = self._corners[buffer]
        listing = HashTable(self.stage.entries.length * len(corners), len(self.stage.domain))
        return self.memory.points(buffer, listing, corners[0].value.expr.dtype)

    def _store(self, output: Output, values: dict[Ref, cxx.Expr]) -> cxx.Statement:
        buffer, value, at = (
            output.buffer,
            values[output.value],
            [values[ref] for ref in output.index],
        )
        if output.failure:
            return cxx.If(value, [self.memory.fail(output.failure, *at), *self._stop])
        if total := self.totals.get(output):
            return cxx.Assign(
                total, operation(output.folds or "", buffer.type.dtype, [total, value])
            )
        if corners := self._corners.get(buffer):
            number = cxx.plus(cxx.times(BATCH, len(corners)), corners.index(output))
            put = cxx.Member(self._points(buffer), "put")
            return cxx.Do(cxx.call(put, number, cxx.braces("", *at), value))
        if at:
            entry = self.memory.element(buffer, None, at)
            added = operation("add", buffer.type.dtype, [entry, value]) if output.adds else value
            return cxx.Assign(entry, added)
        return cxx.Assign(self.memory.cell(buffer, output.part, ()), value)
