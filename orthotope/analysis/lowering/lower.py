"""Rewrites a kernel as expressions: components unrolled, and boundaries attached."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

from ...builder.formulas import CLAMPED, UNREAD
from ...builder.ir import graph as ops
from ...builder.ir.axes import TableAxis
from ...builder.ir.boundaries import Boundary
from ...builder.ir.dtypes import BOOL, INT64
from ...builder.ir.failures import Failure
from ...builder.ir.graph import Node, Origin, Store
from ...builder.ir.program import Kernel
from ...builder.ir.statics import Static
from ..boxes import Bound, Box, Span, whole
from ..hints import scheduled_hints
from ..ir.buffers import Batched, Buffer, Part, amounts_of
from ..ir.effects import Effect, Output, PointDomain, Turn
from ..ir.exprs import Expr, Iota, Pad, Read, Reduction, Ref, RowTotal, literal
from ..ir.lowered import LoweredKernel
from ..semantics.bounds import required_regions, valid_regions
from ..semantics.checks import reached_axes
from .components import needed_parts, scanned_with, stored_parts, stored_value
from .context import Context
from .points import Points
from .scans import Columns
from .stores import Stores


def lower(kernel: Kernel, context: Context) -> LoweredKernel:
    return _Lowering(kernel, context).lowered


class _Lowering:
    def __init__(self, kernel: Kernel, context: Context) -> None:
        self.graph, self.grid = graph, grid = kernel.graph, context.grid
        self.reducing, self.exprs = context.reducing, context.new_exprs()
        self.effects: list[Effect] = []
        self.hints: dict[Expr, bool] = {}
        self.lost = valid_regions(graph, grid.axes("open"))
        self.reached: dict[Static | Node, set[int]] = defaultdict(set)
        if filled := grid.axes("filled"):
            for node, reach in required_regions(graph, filled, frozenset()).items():
                key = node.op.static if isinstance(node.op, ops.Load) else node
                self.reached[key] |= reached_axes(reach)
        self.refs: dict[tuple[Node, Part], Ref] = {}
        self.scans: dict[Hashable, dict[tuple[int, Part], Ref]] = {}
        # `x = om.buffered(...)` names the hint, but it is the operand that is kept.
        hints = (node for node in graph.nodes if isinstance(node.op, ops.Hint) and node.origin.name)
        self.origins = {hint.args[0]: hint.origin for hint in hints}
        stores = defaultdict(list)
        for store in graph.stores:
            stores[store.static].append(store)
        self.stored = {static: stored_parts(static, each, grid) for static, each in stores.items()}
        self.parts = needed_parts(graph, self.stored)
        for node in graph.nodes:
            for part in self.parts[node]:
                if (node, part) not in self.refs:
                    self.refs[node, part] = self._translate(node, part)
        # The program's own hints win.
        for node, keep in scheduled_hints(kernel, context.schedule).items():
            for part in self.parts[node]:
                self.hints.setdefault(self.refs[node, part].expr, keep)
        for table in [static for static in stores if static.table]:
            self._add_to_table(table, stores.pop(table))
        others = Stores(context, self.exprs, stores, self.stored, self._stored, self._load)
        self.lowered = LoweredKernel.of([*self.effects, *others.effects()], self.hints)

    def _translate(self, node: Node, part: Part) -> Ref:
        if isinstance(node.op, ops.Scan):
            return self._scan(node, node.op, part)
        exprs, origin, grid = self.exprs, self.origins.get(node, node.origin), self.grid
        chosen = node.op.number if isinstance(node.op, ops.Component) else part
        args = [self.refs[arg, chosen if arg.width else None] for arg in node.args]
        match node.op:
            case ops.Const(value):
                return exprs.constant(value, node.dtype, origin)
            case ops.Load(static):
                return self._load(static, part, origin)
            case ops.Index(int(axis), is_local=is_local):
                position = exprs.coordinate(axis, axis in grid.axes("cyclic"), origin, is_local)
                return exprs.with_number(position, "subtract", grid.margins[axis][0])
            case ops.Size(int(axis)):
                return exprs.bound(Bound(-sum(grid.margins[axis]), from_end=True), axis, origin)
            case ops.Cyclic(axis):
                return exprs.constant(axis in grid.axes("cyclic"), BOOL, origin)
            case ops.Stack():
                return args[_any_of(part) or 0]
            case ops.Require(failure):
                self._guard(failure, node.args[1].row, *args[1:])
                return args[0]
            case ops.Apply(name):
                return exprs.apply(name, args, origin)
            case ops.Cast():
                return exprs.cast(args[0], node.dtype, origin)
            case ops.Shift() as shift:
                return args[0].moved(tuple(-n for n in shift.offset(grid.ndim)))
            case ops.Component():
                return args[0]
            case ops.Hint(keep):
                self.hints[args[0].expr] = keep
                return args[0]
            case ops.Size(axis):
                return exprs.constant(grid.size(axis), INT64, origin)
            case ops.Index(axis):
                return exprs.make(Iota(grid.size(axis)), (), INT64, origin)
            case ops.Take(table):
                return Points(exprs, grid, origin).take(table, args)
            case ops.Gather((axis,), int()):  # a stage on that level alone sets its cells aside
                counted = tuple(grid.level(node) if a == axis else None for a in range(grid.ndim))
                return exprs.make(Reduction("maximum", counted), args, node.dtype, origin)
            case ops.Gather(axes, _, reach) if reach:
                return Points(exprs, grid, origin).fetch(
                    args[0], dict(zip(axes, args[1:], strict=True))
                )
            case ops.Total(combine):
                assert node.args[0].row
                return exprs.make(
                    RowTotal(combine, grid.size(node.args[0].row)), args, node.dtype, origin
                )
            case ops.Gather():
                assert node.row
                return Points(exprs, grid, origin).sample(args[0], args[1:], grid.size(node.row))
            case ops.Scatter(offsets):
                row = node.args[0].row
                assert row
                amounts = dict(zip(offsets, args[grid.ndim :], strict=True))
                return Points(exprs, grid, origin).scatter(
                    args[: grid.ndim], amounts, grid.size(row)
                )
            case ops.Reduce(combine, _, interior) as op:
                counted = tuple(
                    grid.interior(axis) if span and interior else span
                    for axis, span in enumerate(self._valid(node.args[0], op.along(grid.ndim)))
                )
                return exprs.make(Reduction(combine, counted), args, node.dtype, origin)
            case ops.Pad():
                return self._pad(node, part, args[0])
            case ops.Solve() as solve:
                return self._solve(node, solve, part, args)
        raise AssertionError(f"{node.op} belongs in the body of a scan")

    def _guard(self, failure: Failure, row: TableAxis | None, holds: Ref, *numbers: Ref) -> None:
        broken = self.exprs.apply("invert", [holds], Origin(failure.at))
        alarm = Output.alarm(failure, broken, whole((), self.grid.ndim), numbers)
        if literal(broken) is not False:
            entries = PointDomain(self.grid.size(row)) if row else None
            self.effects.append(Effect.at_points(Turn.GUARDS, alarm, entries))

    def _columns(self, node: Node, axis: int) -> Columns:
        return Columns(self.exprs, self.grid, axis, node.axes, node.origin)

    def _scan(self, node: Node, op: ops.Scan, part: Part) -> Ref:
        body = op.body

        def parts(each: Node) -> Sequence[Part]:
            return scanned_with(op, each, part, self.parts[node]) if each.width else [None]

        def refs(nodes: Sequence[Node]) -> list[Ref]:
            return [self.refs[nodes[k], each if nodes[k].width else None] for k, each in carried]

        def level(previous: list[Ref]) -> list[Ref]:
            for (k, each), ref in zip(carried, previous, strict=True):
                self.refs[body.carries[k], each] = ref
            for step in body.steps:
                for each in parts(step):
                    self.refs[step, each] = self._translate(step, each)
            return refs(body.results)

        carried = tuple((k, each) for k, carry in enumerate(body.carries) for each in parts(carry))
        if (body, carried) not in self.scans:
            names = [body.carries[k].origin.name or "carry" for k, _ in carried]
            columns, shifted = self._columns(node, op.axis), body in self._shifted_scans
            running = columns.scan(refs(node.args), names, op.reverse, level, shifted)
            self.scans[body, carried] = dict(zip(carried, running, strict=True))
        return self.scans[body, carried][op.number, part]

    @cached_property
    def _shifted_scans(self) -> set[ops.Body]:
        reaches = required_regions(
            self.graph, self.grid.axes("filled"), self.grid.axes("open")
        ).items()
        scans = ((node.op, reach) for node, reach in reaches if isinstance(node.op, ops.Scan))
        return {op.body for op, reach in scans if reach[op.axis] != (0, 0)}

    def _solve(self, node: Node, op: ops.Solve, part: Part, args: list[Ref]) -> Ref:
        (a, b, c, d, *mask), columns = args, self._columns(node, op.axis)
        if op.axis in self.reducing:
            return columns.reduce_cyclically([a, b, c, d], op.failure, mask)
        parts, sides = [part], [d]
        if part is not None and not any(arg.width for arg in node.args[:3]):
            parts = [each for each in self.parts[node] if type(each) is type(part)]
            sides = [self.refs[node.args[3], each] for each in parts]
        solutions = columns.solve(a, b, c, sides, op.failure, mask)
        self.refs |= {(node, each): x for each, x in zip(parts, solutions, strict=True)}
        return self.refs[node, part]

    def _load(self, static: Static, part: Part, origin: Origin) -> Ref:
        rules = self._used(self.grid.rules_of(static, _any_of(part)), self.reached[static])
        read = Read(Buffer.on(self.grid, static), part, rules, amounts_of(self.grid, rules))
        return self.exprs.make(read, (), static.dtype, origin, static.axes)

    def _pad(self, node: Node, part: Part, value: Ref) -> Ref:
        if not self.reached[node]:
            return value
        rules = self._used(self.grid.rules_at(node, _any_of(part)), self.reached[node])
        op, axes, amounts = value.expr.op, sorted(node.axes), amounts_of(self.grid, rules)
        if isinstance(op, Read) and not any(value.offset) and value.expr.axes == node.axes:
            read = replace(op, rules=rules, amounts=amounts)
            return self.exprs.make(read, (), node.dtype, node.origin, axes)
        return self.exprs.make(Pad(rules, amounts), [value], node.dtype, node.origin, axes)

    def _used(self, rules: Boundary, reached: set[int]) -> Boundary:
        """Without the rules that nothing reaches, which need not even fit."""
        known = (CLAMPED if rule == UNREAD else rule for rule in rules)
        return tuple(
            rule if rule == "cyclic" or axis in reached else "open"
            for axis, rule in enumerate(known)
        )

    def _valid(self, node: Node, axes: frozenset[int] | tuple[int, ...]) -> Box:
        return tuple(
            Span.inset(*(loss or (0, 0))) if axis in axes else None
            for axis, loss in enumerate(self.lost[node])
        )

    def _stored(self, store: Store, part: Part) -> tuple[Ref, Box]:
        node, source = stored_value(store, part)
        return self.refs[node, source], self._valid(node, store.static.axes)

    def _add_to_table(self, table: Static, stores: list[Store]) -> None:
        held = len(stores) > 1 or table in self.graph.tables_read
        for store in stores:
            points = Points(self.exprs, self.grid, Origin(store.at))
            value, *index = (self.refs[node, None] for node in store.roots)
            if store.fills:
                buffer, axes = Buffer.on(self.grid, table), store.values[0].axes
                nowhere, cells = (whole(each, self.grid.ndim) for each in ((), axes))
                output = Output(buffer, None, value, nowhere, points.origin, index=tuple(index))
                self.effects.append(Effect(Turn.SAMPLES, output, cells))
                continue
            if store.scatters:
                row = next((node.row for node in store.roots if node.row), None)
                length = self.grid.size(row) if row else 1
                entries, output = points.scatter_to(table, value, index, length, store.adds, held)
            else:
                entries, output = points.store(table, value, index, store.column, held)
            turn = Turn.TABLES if held else Turn.SAMPLES if entries.cell else Turn.RECORDS
            effect = Effect.at_points(turn, output, entries)
            self.effects.append(effect._replace(round=len(self.effects) if held else 0))


def _any_of(part: Part) -> int | None:
    """A component that has the rules of `part`."""
    return part.first if isinstance(part, Batched) else part
