"""What one stage computes, as a graph of few enough boxes to read."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import networkx as nx

from ...analysis.explain import REDUCTIONS
from ...analysis.grid import Grid
from ...analysis.plan import KernelPlan
from ...analysis.stages import Group, Stage
from ...analysis.terms import Buffer, Coordinate, Extent, Lookup, Part, Read, Ref, Term
from ...builder.graph import Apply, Cast, Const, Offset
from ...builder.kernels import Program
from ...builder.operations import COMPARISON_SIGNS
from .layers import Key, in_order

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


Item: TypeAlias = Term | Port


@dataclass(frozen=True, eq=False)
class Box:
    """Edges between boxes have "offsets": the cells at which one reads the other."""

    role: Role
    title: str
    notes: tuple[str, ...]


def stage_boxes(stage: Stage, kernel: KernelPlan, program: Program, grid: Grid) -> nx.DiGraph[Box]:
    """A box for each operation if they are few, else for each line, else for several lines."""
    items = _items(stage)
    keys: dict[Item, Hashable] = {item: item for item in items}
    if sum(isinstance(item, Term) for item in items) > _MOST_OPERATIONS:
        keys = {item: _line(item) for item in items}
        terms = {keys[item] for item in items if isinstance(item, Term)}
        lines = [key for key in in_order(_merged(items, keys.__getitem__)) if key in terms]
        if len(lines) > _MOST_LINES:
            runs = {line: k * _MOST_OPERATIONS // len(lines) for k, line in enumerate(lines)}
            keys = {item: runs.get(key, key) for item, key in keys.items()}
    members: dict[Hashable, list[Item]] = {}
    for item, key in keys.items():
        members.setdefault(key, []).append(item)
    words = _Words(stage, kernel, program, grid, items)
    boxes = {key: words.box(group) for key, group in members.items()}
    return _merged(items, lambda item: boxes[keys[item]])


def _items(stage: Stage) -> nx.DiGraph[Item]:
    """Each term has "cells": the offsets at which it is computed, for one cell of the result."""
    graph: nx.DiGraph[Item] = nx.DiGraph()
    own = {o.buffer for g in stage.groups for o in g.outputs if o.buffer.role == "kept"}
    zero = (0,) * len(stage.domain)

    def link(source: Item, user: Item, offset: Offset) -> None:
        if not graph.has_edge(source, user):
            graph.add_edge(source, user, offsets=set())
        graph[source][user]["offsets"].add(offset)

    def item(term: Term, group: Group) -> Item:
        term = group.same[term].term if term in group.same else term
        if isinstance(read := group.inputs.get(term), Read):
            return Port(read.buffer, read.part, read.buffer in own)
        return term

    for number, group in enumerate(stage.groups):
        for ref in group.steps:
            term = ref.term
            if term in group.inputs or term in group.same or isinstance(term.op, Const):
                continue
            graph.add_node(term)
            graph.nodes[term].setdefault("cells", set()).add((number, ref.offset))
            if isinstance(term.op, Lookup):
                link(Port(term.op.table, None, False), term, zero)
            for operand in group.operands(ref):
                if not isinstance(operand.term.op, Const):
                    link(item(operand.term, group), term, _relative(operand, ref))
        for output in group.outputs:
            graph.add_node(port := Port(output.buffer, output.part, True))
            for ref in output.needs:
                if ref is output.value or not isinstance(ref.term.op, Const):
                    link(item(ref.term, group), port, ref.offset)
    return graph


def _relative(operand: Ref, user: Ref) -> Offset:
    pairs = enumerate(zip(operand.offset, user.offset, strict=True))
    return tuple((there - here) * (axis in operand.term.axes) for axis, (there, here) in pairs)


def _line(item: Item) -> Hashable:
    return item.origin.at if isinstance(item, Term) else item._replace(part=None)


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

    def box(self, members: Sequence[Item]) -> Box:
        if ports := [each for each in members if isinstance(each, Port)]:
            return self._memory(ports)
        return self._work([each for each in members if isinstance(each, Term)])

    def _memory(self, ports: Sequence[Port]) -> Box:
        (buffer, part, written), stage = ports[0], self.stage
        component = self._component(buffer, part) if len(ports) == 1 else ""
        title = buffer.name + f"[{component}]" * bool(component)
        notes = []
        if written:
            output = next(o for g in stage.groups for o in g.outputs if o.buffer == buffer)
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
        return Box("kept" if buffer.role == "kept" else "static", _cut(title), tuple(notes))

    def _work(self, terms: Sequence[Term]) -> Box:
        lines = sorted({term.origin.at for term in terms})
        place = f"{lines[0]}" + f" and {len(lines) - 1} more" * (len(lines) > 1)
        planes = {ring.term: count for ring, count in self.stage.planes.items()}
        rings = {term: planes[term] for term in terms if term in planes}
        names = _distinct(term.origin.name for term in (*rings, *terms))
        count = sum(len(self.items.nodes[t].get("cells", ())) if t.axes else 1 for t in terms)
        if len(terms) == 1:
            title = f"{names} = " * bool(names) + self._operation(terms[0])
            notes = [place + f", {count} times" * (count > 1)]
        else:
            title = names or linecache.getline(*lines[0]).strip().removeprefix("return ") or "…"
            notes = [f"{place}, {count} ops"]
        if rings:
            each = "a ring" if len(rings) == 1 else f"{len(rings)} rings"
            deep = " to ".join(map(str, sorted({min(rings.values()), max(rings.values())})))
            notes.append(f"{each} of {deep} plane{'s' * (deep != '1')}")
        return Box("ring" if rings else "computed", _cut(title), tuple(notes))

    def _component(self, buffer: Buffer, part: Part) -> str:
        statics = (each for each in self.program.statics if each.name == buffer.name)
        parts = None if buffer.role == "kept" else next(statics).components
        return parts.label(part) if parts and isinstance(part, int) else ""

    def _operand(self, ref: Ref) -> str:
        """A constant or a name; a square stands for a value that has none."""
        op = ref.term.op
        if isinstance(op, Const):
            return _number(op)
        name = ref.term.origin.name
        if isinstance(op, Read):
            component = self._component(op.buffer, op.part)
            name = op.buffer.name + f"[{component}]" * bool(component)
            name = component if component.isidentifier() else name
        return (name or "□") + spans([ref.offset], self.grid)

    def _operation(self, term: Term) -> str:
        args = [self._operand(ref) for ref in term.args]
        match term.op:
            case Const() as constant:
                return _number(constant)
            case Apply(name) if name in _SYMBOLS:
                return f" {_SYMBOLS[name]} ".join(args)
            case Apply(name):
                return f"{name}({', '.join(args)})"
            case Lookup(table):
                return f"{table.name}[{args[0]}]"
            case Cast():
                return f"{term.dtype}({args[0]})"
            case Coordinate(axis) | Extent(axis):
                word = "index" if isinstance(term.op, Coordinate) else "size"
                return f"{word}({self.grid.numbers[axis]})"
        return type(term.op).__name__.lower()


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
