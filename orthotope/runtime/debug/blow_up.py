"""Notices a blow-up: state that feeds back into itself, and that has stopped being finite."""

from __future__ import annotations

import functools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import networkx as nx
import numpy as np

from ...builder.ir.graph import Apply, Const, Graph, Load, Node, Reduce, Scan, Take
from ...builder.ir.program import Routine, kernel_calls, stored_by
from ...builder.ir.statics import Static
from ...builder.nodes import bare
from ...errors import NotFiniteError

_PATIENCE = 100  # a glance rests this many times as long as the last look took
# What a value may hold on purpose. With _ANYWHERE, that may be so in all cells at once.
_NAN, _PLUS, _MINUS, _ANYWHERE = "nan", "inf", "-inf", "anywhere"
_LOSES = {"minimum": _PLUS, "fmin": _PLUS, "maximum": _MINUS, "fmax": _MINUS}

Meant = frozenset[str]
_FLOWS: WeakKeyDictionary[Routine, _Flow] = WeakKeyDictionary()


class Watch:
    """Make it before the first step. `read` gives a static's interior, in NumPy or CuPy.

    Where ranks share the grid, it gives this one's part, and `total` adds a number over them all.
    """

    def __init__(
        self,
        routine: Routine,
        read: Callable[[Static], Any],
        step: int = 0,
        total: Callable[[int], int] = int,
    ) -> None:
        self._routine, self._read, self._total = routine, read, total
        self._step, self._rests_until = step, 0.0
        flow = _FLOWS.get(routine) or _FLOWS.setdefault(routine, _Flow(routine))
        # Cells are counted, not placed, so that those which are not finite may move.
        self._start = {static: self._in_bad_cells(static) for static in flow.statics}
        given = {static: self._kinds(read(static)) for static, n in self._start.items() if n}
        inherited = flow.meant(given) if given else flow.written
        # Land in one array soon shows in others. In its own, it must not spread.
        self._meant = {x: (flow.written if x in given else inherited)[x] for x in flow.fed_back}
        self._written = {x: flow.written[x] for x in flow.fed_back}
        self._replaceable, self._first = flow.replaceable, step
        # By this step it has shown in all of them. The caller must stop there for a check.
        self.settles_at = len(flow.statics) + 1 if self._meant != self._written else None
        self._settle(step)

    def _settle(self, step: int) -> None:
        if self.settles_at is not None and step >= self.settles_at:
            self._start = {static: self._in_bad_cells(static) for static in self._written}
            self._meant, self.settles_at = self._written, None

    def check(self, step: int) -> None:
        """Raises if the state, which is now that of `step`, has blown up."""
        began = time.perf_counter()
        for static, meant in self._meant.items():
            if self._has_blown_up(static, meant, has_run=step > self._first):
                raise NotFiniteError(
                    f"{static.name!r} stopped being finite between steps {self._step} and {step} "
                    f"of {self._routine.name!r}.",
                    "take smaller steps, or find the line with check=True (--check); if you mean "
                    "it, give run a number of steps (--allow-nan).",
                )
        self._settle(step)
        self._step, now = step, time.perf_counter()
        self._rests_until = now + _PATIENCE * (now - began)

    def glance(self, step: int) -> None:
        """Checks only so often that it costs about 1% of the time."""
        if step == self.settles_at or self._total(time.perf_counter() >= self._rests_until):
            self.check(step)

    def _has_blown_up(self, static: Static, meant: Meant, has_run: bool) -> bool:
        array, at_start = self._read(static), self._start[static]
        finite = self._count(np.isfinite(array))
        if (count := self._total(array.size) - finite) <= at_start:
            # One that was never finite is no land, unless it is still waiting for its numbers.
            return has_run and not (finite or static in self._replaceable or _ANYWHERE in meant)
        if not finite and _ANYWHERE not in meant:
            return True
        excused = self._count(np.isnan(array)) if _NAN in meant else 0
        excused += self._count(np.isinf(array)) if meant & {_PLUS, _MINUS} else 0
        return count - excused > at_start

    def _in_bad_cells(self, static: Static) -> int:
        """The numbers in cells that are not finite. One component spoils the whole cell."""
        finite = np.isfinite(array := self._read(static))
        if static.components:
            finite = functools.reduce(np.logical_and, (finite[part] for part in static.parts))
        return self._total(array.size) - self._count(finite) * len(static.parts)

    def _kinds(self, array: Any) -> Meant:
        cells = {_NAN: np.isnan(array), _PLUS: array == math.inf, _MINUS: array == -math.inf}
        found = frozenset(kind for kind, where in cells.items() if self._count(where))
        return found if self._count(np.isfinite(array)) else found | {_ANYWHERE}

    def _count(self, truths: Any) -> int:
        return self._total(int(truths.sum()))


class _Flow:
    """How floats pass between statics. A comparison, or a cast to an integer, stops a NaN."""

    def __init__(self, routine: Routine) -> None:
        self._graphs = [kernel.graph for kernel in dict.fromkeys(kernel_calls(routine))]
        self._stored = stored_by(routine)
        self._edges: nx.DiGraph[Any] = nx.DiGraph()
        for graph in self._graphs:
            for node in filter(_is_float, _nodes(graph)):
                self._edges.add_edges_from((source, node) for source in _sources(node))
            for store in filter(lambda store: _is_float(store.static), graph.stores):
                self._edges.add_edges_from((value, store.static) for value in store.values)
        self.statics = [x for x in self._edges if _is_state(x) and _is_float(x)]

    @functools.cached_property
    def replaceable(self) -> set[Static]:
        """Those whose stores choose, so that they can start from a NaN or an infinity."""
        choices = {Apply(name) for name in ("where", *_LOSES)}
        stores = (store for graph in self._graphs for store in graph.stores)
        return {x.static for x in stores if any(bare(value).op in choices for value in x.values)}

    @functools.cached_property
    def written(self) -> dict[Any, Meant]:
        return self.meant({})

    @functools.cached_property
    def fed_back(self) -> list[Static]:
        """Those that last from step to step, and depend on themselves. Any other can recover."""
        lasting, renewed = set[Static | None](), set[Static]()
        for graph in self._graphs:
            lasting |= {_read_by(node) for node in _nodes(graph)} - renewed
            renewed |= {x.static for x in graph.stores if x.region is None and not x.static.table}
        found: list[Static] = []
        for cycle in nx.strongly_connected_components(self._edges):
            members = [x for x in cycle & lasting if _is_state(x) and len(cycle) > 1]
            # A scalar among arrays, such as a time step, may be infinite and do no harm.
            found += [x for x in members if not x.is_scalar] or members
        return sorted(found, key=lambda static: (static.is_scalar, static.name))

    def meant(self, given: Mapping[Static, Meant]) -> dict[Any, Meant]:
        """What the kernels' constants, and these starting values, can put in each static."""
        found: dict[Any, Meant] = defaultdict(frozenset, given)
        moving = set[Any](self._stored)
        while True:
            before = [found[static] for static in self.statics]
            for graph in self._graphs:
                for node in _nodes(graph):
                    if not moving.isdisjoint(_sources(node)):
                        moving.add(node)
                    found[node] = _passed_on(node, found, moving)
                for store in graph.stores:
                    for value in store.values:
                        found[store.static] |= found[value]
            if before == [found[static] for static in self.statics]:
                return found


def _passed_on(node: Node, found: Mapping[Any, Meant], moving: set[Any]) -> Meant:
    op, operands = node.op, [found[source] for source in _sources(node)]
    kinds = frozenset[str]().union(*operands)
    if isinstance(op, Const) and not math.isfinite(op.value):
        return frozenset({str(float(op.value)), _ANYWHERE})
    if not kinds or not _is_float(node):
        return frozenset()
    name = op.name if isinstance(op, Apply) else op.combine if isinstance(op, Reduce) else None
    if name == "where":  # a mask that stands still leaves the other cells alone
        is_mask = node.args[0].axes and node.args[0] not in moving
        return kinds - {_ANYWHERE} if is_mask else kinds
    if name in _LOSES:
        if isinstance(op, Apply):
            is_lost = not all(_LOSES[name] in each for each in operands)
        else:
            is_lost = _ANYWHERE not in kinds
        kinds -= {_LOSES[name]} if is_lost else set()
    elif name and kinds & {_PLUS, _MINUS}:
        kinds |= {_PLUS, _MINUS} | ({_NAN} if name in ("subtract", "divide") else set())
    return kinds if kinds - {_ANYWHERE} else frozenset()


def _nodes(graph: Graph) -> Iterator[Node]:
    """Each after its sources."""
    for node in graph.nodes:
        yield from node.op.body.steps if isinstance(node.op, Scan) else ()
        yield node


def _sources(node: Node) -> list[Node | Static]:
    inner = node.op.body.results if isinstance(node.op, Scan) else ()
    return [*node.args, *inner, *filter(None, [_read_by(node)])]


def _read_by(node: Node) -> Static | None:
    op = node.op
    return op.static if isinstance(op, Load) else op.table if isinstance(op, Take) else None


def _is_float(each: Node | Static) -> bool:
    return each.dtype.kind == "f"


def _is_state(each: object) -> bool:
    return isinstance(each, Static) and not each.is_scratch
