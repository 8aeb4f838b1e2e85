"""What one stage computes, as a graph of few enough boxes to read."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import networkx as nx

from ..analysis.ir.buffers import Buffer, Part
from ..analysis.ir.exprs import Coordinate, Expr, Extent, Gather, Read, Ref
from ..analysis.ir.plan import KernelPlan
from ..analysis.ir.stages import Nest, Stage
from ..analysis.ir.windows import ring_windows
from ..analysis.report.explain import REDUCTIONS
from ..analysis.semantics.grid import Grid
from ..builder.ir.graph import Apply, Cast, Const, Offset
from ..builder.ir.operations import COMPARISON_SIGNS
from ..builder.ir.program import Program
from .graph_layout import Key, in_order

_MOST_OPERATIONS, _MOST_LINES, _WIDEST = 20, 36, 30
_SYMBOLS = {
    "add": "+",
    "subtract": "−",
    "multiply": "×",
    "divide": "/",
    "power": "**",
    **COMPARISON_SIGNS,
    "bitwise_and": "&",
    "bitwise_or": "|",
}

Role: TypeAlias = Literal["static", "computed", "ring", "kept"]


class Port(NamedTuple):
    """Memory that a stage reads or writes."""

    buffer: Buffer
    part: Part
    written: bool


Item: TypeAlias = Expr | Port


@dataclass(frozen=True, eq=False)
class Card:
    """Edges between boxes have "offsets": the cells at which one reads the other."""

    role: Role
    title: str
    notes: tuple[str, ...]


def stage_boxes(stage: Stage, kernel: KernelPlan, program: Program, grid: Grid) -> nx.DiGraph[Card]:
    """A box for each operation if they are few, else for each line, else for several lines."""
    items = _items(stage)
    keys: dict[Item, Hashable] = {item: item for item in items}
    if sum(isinstance(item, Expr) for item in items) > _MOST_OPERATIONS:
        keys = {item: _line(item) for item in items}
        exprs = {keys[item] for item in items if isinstance(item, Expr)}
        lines = [key for key in in_order(_merged(items, keys.__getitem__)) if key in exprs]
        if len(lines) > _MOST_LINES:
            runs = {line: k * _MOST_OPERATIONS // len(lines) for k, line in enumerate(lines)}
            keys = {item: runs.get(key, key) for item, key in keys.items()}
    members: dict[Hashable, list[Item]] = {}
    for item, key in keys.items():
        members.setdefault(key, []).append(item)
    words = _Words(stage, kernel, program, grid, items)
    boxes = {key: words.box(nest) for key, nest in members.items()}
    return _merged(items, lambda item: boxes[keys[item]])


def _items(stage: Stage) -> nx.DiGraph[Item]:
    """Each expression has "cells": the offsets at which it is computed, for one result."""
    graph: nx.DiGraph[Item] = nx.DiGraph()
    own = {o.buffer for g in stage.nests for o in g.outputs if o.buffer.role == "kept"}
    zero = (0,) * len(stage.domain)

    def link(source: Item, user: Item, offset: Offset) -> None:
        if not graph.has_edge(source, user):
            graph.add_edge(source, user, offsets=set())
        graph[source][user]["offsets"].add(offset)

    def item(expr: Expr, nest: Nest) -> Item:
        expr = nest.same[expr].expr if expr in nest.same else expr
        if isinstance(read := nest.inputs.get(expr), Read):
            return Port(read.buffer, read.part, read.buffer in own)
        return expr

    for number, nest in enumerate(stage.nests):
        for ref in nest.steps:
            expr = ref.expr
            if expr in nest.inputs or expr in nest.same or isinstance(expr.op, Const):
                continue
            graph.add_node(expr)
            graph.nodes[expr].setdefault("cells", set()).add((number, ref.offset))
            if isinstance(expr.op, Gather):
                link(Port(expr.op.table, None, False), expr, zero)
            for operand in nest.operands(ref):
                if not isinstance(operand.expr.op, Const):
                    link(item(operand.expr, nest), expr, _relative(operand, ref))
        for output in nest.outputs:
            graph.add_node(port := Port(output.buffer, output.part, True))
            for ref in output.needs:
                if ref is output.value or not isinstance(ref.expr.op, Const):
                    link(item(ref.expr, nest), port, ref.offset)
    return graph


def _relative(operand: Ref, user: Ref) -> Offset:
    pairs = enumerate(zip(operand.offset, user.offset, strict=True))
    return tuple((there - here) * (axis in operand.expr.axes) for axis, (there, here) in pairs)


def _line(item: Item) -> Hashable:
    return item.origin.at if isinstance(item, Expr) else item._replace(part=None)


def _merged(items: nx.DiGraph[Item], key: Callable[[Item], Key]) -> nx.DiGraph[Key]:
    graph: nx.DiGraph[Key] = nx.DiGraph()
    graph.add_nodes_from(map(key, items))
    for source, user, data in items.edges(data=True):
        if (tail := key(source)) != (head := key(user)):
            known = graph.get_edge_data(tail, head, {}).get("offsets", set())
            graph.add_edge(tail, head, offsets=known | data["offsets"])
    return graph


@dataclass(frozen=True)
class _Words:
    stage: Stage
    kernel: KernelPlan
    program: Program
    grid: Grid
    items: nx.DiGraph[Item]

    def box(self, members: Sequence[Item]) -> Card:
        if ports := [each for each in members if isinstance(each, Port)]:
            return self._memory(ports)
        return self._work([each for each in members if isinstance(each, Expr)])

    def _memory(self, ports: Sequence[Port]) -> Card:
        (buffer, part, written), stage = ports[0], self.stage
        component = self._component(buffer, part) if len(ports) == 1 else ""
        title = buffer.name + f"[{component}]" * bool(component)
        notes = []
        if written:
            output = next(o for g in stage.nests for o in g.outputs if o.buffer == buffer)
            verb = "keep" if buffer.role == "kept" else "store"
            notes.append(f"{REDUCTIONS.get(output.combine or '', verb)}, {output.origin.at}")
        if buffer in stage.local:
            notes.append("for a tile of columns")
        elif buffer.role == "kept":
            stages = enumerate(self.kernel.stages)
            others = [
                str(number)
                for number, each in stages
                if each is not stage and buffer in (each.reads if written else each.writes)
            ]
            notes += [f"{'to' if written else 'from'} stage {', '.join(others)}"] * bool(others)
        return Card("kept" if buffer.role == "kept" else "static", _cut(title), tuple(notes))

    def _work(self, exprs: Sequence[Expr]) -> Card:
        lines = sorted({expr.origin.at for expr in exprs})
        place = f"{lines[0]}" + f" and {len(lines) - 1} more" * (len(lines) > 1)
        planes = {ring.expr: each.depth for ring, each in ring_windows(self.stage).items()}
        rings = {expr: planes[expr] for expr in exprs if expr in planes}
        names = _distinct(expr.origin.name for expr in (*rings, *exprs))
        count = sum(len(self.items.nodes[t].get("cells", ())) if t.axes else 1 for t in exprs)
        if len(exprs) == 1:
            title = f"{names} = " * bool(names) + self._operation(exprs[0])
            notes = [place + f", {count} times" * (count > 1)]
        else:
            title = names or linecache.getline(*lines[0]).strip().removeprefix("return ") or "…"
            notes = [f"{place}, {count} ops"]
        if rings:
            each = "a ring" if len(rings) == 1 else f"{len(rings)} rings"
            deep = " to ".join(map(str, sorted({min(rings.values()), max(rings.values())})))
            notes.append(f"{each} of {deep} plane{'s' * (deep != '1')}")
        return Card("ring" if rings else "computed", _cut(title), tuple(notes))

    def _component(self, buffer: Buffer, part: Part) -> str:
        statics = (each for each in self.program.all_statics if each.name == buffer.name)
        parts = None if buffer.role == "kept" else next(statics).components
        return parts.label(part) if parts and isinstance(part, int) else ""

    def _operand(self, ref: Ref) -> str:
        """A constant or a name; a square stands for a value that has none."""
        op = ref.expr.op
        if isinstance(op, Const):
            return _number(op)
        name = ref.expr.origin.name
        if isinstance(op, Read):
            component = self._component(op.buffer, op.part)
            name = op.buffer.name + f"[{component}]" * bool(component)
            name = component if component.isidentifier() else name
        return (name or "□") + spans([ref.offset], self.grid)

    def _operation(self, expr: Expr) -> str:
        args = [self._operand(ref) for ref in expr.args]
        match expr.op:
            case Const() as constant:
                return _number(constant)
            case Apply(name) if name in _SYMBOLS:
                return f" {_SYMBOLS[name]} ".join(args)
            case Apply(name):
                return f"{name}({', '.join(args)})"
            case Gather(table):
                return f"{table.name}[{args[0]}]"
            case Cast():
                return f"{expr.dtype}({args[0]})"
            case Coordinate(axis) | Extent(axis):
                word = "index" if isinstance(expr.op, Coordinate) else "size"
                return f"{word}({self.grid.numbers[axis]})"
        return type(expr.op).__name__.lower()


def spans(offsets: Collection[Offset], grid: Grid) -> str:
    """The least and the greatest along each axis, or nothing if there is no shift."""
    ends = grid.written([(min(along), max(along)) for along in zip(*offsets, strict=True)])
    words = ",".join(str(low) if low == high else f"{low}..{high}" for low, high in ends)
    return f"[{words}]" * any(map(any, offsets))


def _number(constant: Const) -> str:
    return f"{constant.value:.4g}" if isinstance(constant.value, float) else str(constant.value)


def _distinct(names: Iterable[str | None]) -> str:
    return ", ".join(dict.fromkeys(filter(None, names)))


def _cut(text: str) -> str:
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST - 1]}…"
