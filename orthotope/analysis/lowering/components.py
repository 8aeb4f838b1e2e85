"""Chooses the components of each vector to work out: all of them, or a batch at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ... import limits
from ...builder.ir.graph import (
    Component,
    Gather,
    Graph,
    Load,
    Node,
    Pad,
    Reduce,
    Scan,
    Stack,
    Store,
    operands_first,
)
from ...builder.ir.statics import Static
from ..boxes import even_piece
from ..ir.buffers import Batched, Part
from ..semantics.grid import Grid

_LONGEST_UNROLLED = 8
_BATCH = 4


def stored_parts(static: Static, stores: Sequence[Store], grid: Grid) -> Sequence[Part]:
    """Batches, where the vector is long and the stores treat all its components alike."""
    width = len(static.parts)
    if width <= _LONGEST_UNROLLED or any(len(store.values) > 1 for store in stores):
        return static.parts
    nodes = operands_first([store.values[0] for store in stores], lambda node: node.args)
    picks = {node.op.number for node in nodes if isinstance(node.op, Component)}
    padded = [node for node in nodes if node.width and isinstance(node.op, Load | Pad)]
    rules = [{grid.rules_at(node, part) for part in node.parts} for node in padded]
    reduces = any(node.width and isinstance(node.op, Reduce | Gather) for node in nodes)
    couples = any(isinstance(node.op, Scan) and node.op.body.couples for node in nodes)
    couples |= any(isinstance(node.op, Stack) for node in nodes)
    if reduces or couples or len(picks) > _BATCH or any(len(each) > 1 for each in rules):
        return static.parts
    step = even_piece(width, _BATCH)
    return [Batched(first, step, width) for first in range(step)]


def stored_value(store: Store, part: Part) -> tuple[Node, Part]:
    if not isinstance(part, Batched):
        return store.value(part)
    return store.values[0], part if store.values[0].width else None


def scanned_with(op: Scan, vector: Node, part: Part, needed: Iterable[Part]) -> Sequence[Part]:
    """The components of a vector that go through one recurrence with this part of its result."""
    if isinstance(part, Batched):
        return [each for each in needed if isinstance(each, Batched)]
    return vector.parts if part is not None or op.body.couples else []


def needed_parts(graph: Graph, stored: dict[Static, Sequence[Part]]) -> dict[Node, list[Part]]:
    needed: dict[Node, dict[Part, None]] = defaultdict(dict)
    for store in graph.stores:
        for node, part in (stored_value(store, part) for part in stored[store.static]):
            needed[node][part] = None
        needed |= {node: {None: None} for node in store.index}
    for node in reversed(graph.nodes):
        for arg in node.args:
            parts: Sequence[Part] = list(needed[node]) if node.width and arg.width else arg.parts
            if isinstance(node.op, Component):
                parts = [node.op.number]
            elif isinstance(node.op, Scan) and arg.width:
                parts = [
                    each
                    for part in needed[node]
                    for each in scanned_with(node.op, arg, part, needed[node])
                ]
            needed[arg] |= dict.fromkeys(parts)
    values = {node for store in graph.stores for node in store.values}
    for node, found in needed.items():
        what = "this vector's components are not all treated alike, so # must be unrolled"
        fix = "give the machine one more axis for them, along which om.reduce can sum."
        most = limits.STORED_UNROLLED if node in values else limits.UNROLLED
        limits.check(len(found), most, what, fix, node.origin.at)
    count, what = sum(map(len, needed.values())), "the kernel has # operations once it is unrolled"
    for store in graph.stores[-1:]:
        limits.check(count, limits.OPERATIONS, what, limits.FEWER_OPERATIONS, store.at)
    return {node: list(parts) for node, parts in needed.items()}
