"""A digest of what kernels compute. Checkpoints hold it, so it must not change without cause.

It takes in the fields of the graph's classes, except those that only name or place a thing, and
those at their defaults. So a new field with a default, or a new kind of node, changes no digest.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from ...errors import Location
from .graph import Body, Marker, Node, Origin, operands_first
from .program import Kernel, Routine
from .statics import Owner, Static
from .stored import as_stored


def fingerprint(things: Iterable[Routine | Node]) -> str:
    def parts(x: Routine | Node) -> Iterable[Routine | Node]:
        return x.args if isinstance(x, Node) else () if isinstance(x, Kernel) else x.calls

    digests, things = _Digests(), list(things)
    for each in operands_first(things, parts):
        digests.add(each)
    return _digest(digests.plain(things))


class _Digests:
    """Each is made from those of its operands, so the order of statements does not count."""

    def __init__(self) -> None:
        self._found: dict[Node | Routine, str] = {}

    def add(self, each: Node | Routine) -> None:
        facts: Any
        if isinstance(each, Kernel):
            for node in each.graph.nodes:
                self.add(node)
            facts = self.plain(sorted(each.graph.stores, key=lambda store: store.static.name))
        elif not isinstance(each, Node):
            facts = self._fields(each, but="name")
        elif isinstance(each.op, Marker):  # which older releases lack, or which guide a schedule
            self._found[each] = self._found[each.args[0]]
            return
        else:
            facts = self.plain([as_stored(each.op), each.args, each.dtype])
        self._found[each] = _digest(facts)

    def plain(self, thing: Any) -> Any:
        """As JSON can hold it."""
        if isinstance(thing, Node | Routine):
            return self._found[thing]
        if isinstance(thing, Static):
            return [thing.name, self.plain(thing.dtype.type(thing.initial))]
        if isinstance(thing, Body):
            self._found |= {carry: f"carry {n}" for n, carry in enumerate(thing.carries)}
            for step in thing.steps:
                self.add(step)
            return self.plain(thing.results)
        if isinstance(thing, Location | Origin | Owner):
            return None
        if is_dataclass(thing):
            return self._fields(thing)
        if isinstance(thing, slice | range):
            return self.plain([thing.start, thing.stop, thing.step])
        if isinstance(thing, Mapping | set | frozenset):
            members = thing.items() if isinstance(thing, Mapping) else thing
            return sorted(map(self.plain, members), key=json.dumps)
        if isinstance(thing, tuple | list):
            return list(map(self.plain, thing))
        if isinstance(thing, np.generic | np.ndarray):
            return self.plain(thing.tolist())
        return thing if isinstance(thing, int | float | None) else str(thing)

    def _fields(self, thing: Any, but: str | None = None) -> Any:
        counted = [each for each in fields(thing) if each.compare and each.name != but]
        values = {x.name: self.plain(getattr(thing, x.name)) for x in counted}
        for each in counted:
            if values[each.name] in (None, self.plain(each.default)):
                del values[each.name]
        return [type(thing).__name__, values]


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]
