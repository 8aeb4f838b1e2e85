"""Lowers the stages that are not on the grid: scalars, rows of tables, samples and listings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..analysis.plan import KernelPlan
from ..analysis.stages import Group, Stage
from ..analysis.terms import Buffer, Coordinate, Listing, Output, Read, Ref, Scattered
from . import loops as ir
from .cells import Cells
from .memory import BATCH, Memory, extent, index, position
from .names import Globals, Locals


class EntryStage:
    def __init__(
        self, stage: Stage, kernel: KernelPlan, names: Globals, stop: Sequence[ir.Statement] = ()
    ) -> None:
        """`stop` follows a failure."""
        self.stage, self._stop, locals = stage, stop, Locals()
        self.memory = Memory(kernel, names, locals)
        self._cells = Cells(self.memory, locals, hoists=False)
        self._corners: dict[Buffer, list[Output]] = defaultdict(list)
        for output in stage.outputs:
            if output.at and output.buffer.role == "kept":
                self._corners[output.buffer].append(output)

    def clear(self) -> list[ir.Statement]:
        """Empties the listings that it fills."""
        return [ir.Do(ir.call(ir.Member(self._points(each), "clear"))) for each in self._corners]

    def entry(self, box: ir.Expr | None = None) -> list[ir.Statement]:
        """The work for entry BATCH. Where there is a `box`, only if its cell lies in that."""
        *locators, group = self.stage.groups
        located: list[ir.Statement] = []
        for locator in locators:
            located, values = self._lower(locator)
            for axis, ref in enumerate(locator.wanted):
                located.append(ir.Let("const Index", index(axis), ir.call("Index", values[ref])))
        body, values = self._lower(group)
        outputs = list(group.outputs)
        # Links are made from the last cell to the first, so that a bucket lists them in order.
        outputs.sort(
            key=lambda o: -self._corners[o.buffer].index(o) if o.buffer in self._corners else 0
        )
        for output in outputs:
            mask = [values[output.mask]] if output.mask else []
            body += ir.guarded(mask, [self._store(output, values)])
        ranges = [ir.Subscript(box, axis) for axis in self.stage.axes] if box else []
        tests = [ir.call(ir.Member(each, "contains"), index(a)) for a, each in enumerate(ranges)]
        return located + ir.guarded(tests, body)

    def _lower(self, group: Group) -> tuple[list[ir.Statement], dict[Ref, ir.Expr]]:
        def fetch(ref: Ref) -> ir.Expr:
            source, op, at = group.inputs.get(ref.term), ref.term.op, position(ref.offset)
            if isinstance(source, Read):
                return self.memory.padded(source, at)
            if isinstance(op, Scattered):
                return self.memory.scattered(group, ref, at)
            assert isinstance(op, Coordinate)
            return ir.call(
                "i64",
                ir.call("om::wrap", at[op.axis], extent(op.axis)) if op.wraps else at[op.axis],
            )

        return self._cells.lower(group, fetch)[1:]

    def _points(self, buffer: Buffer) -> ir.Expr:
        assert self.stage.entries
        corners = self._corners[buffer]
        listing = Listing(self.stage.entries.length * len(corners), len(self.stage.domain))
        return self.memory.points(buffer, listing, corners[0].value.term.dtype)

    def _store(self, output: Output, values: dict[Ref, ir.Expr]) -> ir.Statement:
        buffer, value, at = output.buffer, values[output.value], [values[ref] for ref in output.at]
        if output.failure:
            return ir.If(value, [self.memory.fail(output.failure, *at), *self._stop])
        if corners := self._corners.get(buffer):
            number = ir.plus(ir.times(BATCH, len(corners)), corners.index(output))
            put = ir.Member(self._points(buffer), "put")
            return ir.Do(ir.call(put, number, ir.braces("", *at), value))
        if at:
            return ir.Assign(self.memory.element(buffer, None, at), value)
        return ir.Assign(self.memory.cell(buffer, output.part, ()), value)
