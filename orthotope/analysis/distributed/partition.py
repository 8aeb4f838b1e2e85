"""Rewrites a program for one rank's subdomain.

Places become local, through scalars, so that ranks share their code unless their regions differ.
A value that needs all ranks is stored by a kernel of its own, combined, and then loaded.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from ...builder import nodes
from ...builder.functions import maximum, minimum, where
from ...builder.ir import graph as ops
from ...builder.ir.dtypes import INT64, Type
from ...builder.ir.graph import Node, Store
from ...builder.ir.operations import identity
from ...builder.ir.program import Kernel, Program, Routine, kernel_calls
from ...builder.ir.statics import Components, Static
from ...builder.values import Value
from ..ir.host import Clear, Combine, Exchange, Repeat
from ..semantics.grid import Grid
from .subdomains import Subdomain

Command: TypeAlias = Exchange | Repeat | Clear | Combine

_WHOLE = Type(INT64, weak=True)


class Local(NamedTuple):
    program: Program
    grid: Grid
    commands: dict[Routine, list[Command]]  # for the user's routines

    def parts(self, routine: Routine) -> list[Routine]:
        return _parts(self.commands[routine])


def _parts(commands: Iterable[object]) -> list[Routine]:
    return [each.routine for each in commands if isinstance(each, Repeat)]


def for_subdomain(program: Program, halos: Mapping[Routine, Sized], subdomain: Subdomain) -> Local:
    """`halos` has every kernel, and the sequences that need no other rank on their way."""
    rewriter = _Rewriter(program, subdomain)
    commands: dict[Routine, list[Command]] = {}
    for routine in sorted(halos, key=lambda each: not isinstance(each, Kernel)):
        commands[routine] = [Exchange(len(halos[routine]))]
        if isinstance(routine, Kernel):
            commands[routine] += rewriter.commands(routine)
        else:
            calls: Any = tuple(_parts(commands[each])[0] for each in kernel_calls(routine))
            commands[routine].append(Repeat(replace(routine, calls=calls)))
    local = tuple(part for each in commands.values() for part in _parts(each))
    grid = replace(subdomain.grid, tables={**subdomain.grid.tables, **rewriter.tables})
    return Local(
        Program(program.owner, tuple(rewriter.statics), local, program.hidden), grid, commands
    )


class _Rewriter:
    def __init__(self, program: Program, subdomain: Subdomain) -> None:
        self.owner, self.subdomain, self.cut = program.owner, subdomain, subdomain.cut
        self.grid = subdomain.cut.grid
        self.statics, self.tables = list(program.statics), dict[Static, tuple[int, ...]]()
        self._names = {each.name for each in (*program.all_statics, *program.routines)}
        self._numbers: dict[str, Static] = {}

    def commands(self, kernel: Kernel) -> Iterator[Command]:
        if kernel.graph.coarse:  # which every rank has whole
            yield Repeat(kernel)
            return
        depth: dict[Node, int] = {}
        early: dict[int, dict[Store, Combine | None]] = defaultdict(dict)
        reduced = (node.args[0] for node in kernel.graph.nodes if self.cut.across(node))
        exact = {node for node in reduced if node.op == ops.Hint(True, is_exact=True)}

        def rewrite(node: Node, same: Node) -> Node:
            depth[node] = max((depth[arg] for arg in node.args), default=0)
            if node in exact:
                store, whole = self._set_aside("exact", same)
                early[depth[node]][store] = None
            elif across := self.cut.across(node):
                same = self._without_level(same)
                store, whole = self._contribution(same, across)
                combine = same.op.combine if isinstance(same.op, ops.Reduce) else None
                early[depth[node]][store] = Combine(store.static, across, combine)
            else:
                return self._placed(same)
            depth[node] += 1
            return whole

        new = ops.rebuilt(kernel.graph.nodes, rewrite)
        for _, stores in sorted(early.items()):
            graph = replace(kernel.graph, stores=tuple(stores), named={})
            yield Repeat(replace(kernel, name=self._unused(f"{kernel.name}_totals"), graph=graph))
            yield from filter(None, stores.values())
        last = tuple(each for store in kernel.graph.stores for each in self._stores(store, new))
        shared = [(x, x.fills, axes) for x in last if x.fills and (axes := self.cut.filling(x))]
        yield from (Clear(store.static, count) for store, count, _ in shared)
        yield Repeat(replace(kernel, graph=replace(kernel.graph, stores=last, named={})))
        yield from (Combine(store.static, axes, None, count) for store, count, axes in shared)

    # Places

    def _placed(self, node: Node) -> Node:
        match node.op:
            case ops.Size(int(axis), is_local=False) if axis in self.cut.axes:
                return self._size(axis)._node
            case ops.Index(int(axis), is_local=False) if axis in self.cut.axes:
                return self._index(axis)._node
            case ops.Solve() if cut := sorted(node.axes & self.cut.axes):  # halos may hold anything
                is_own = _all([self._is_own(axis, self._local_index(axis)) for axis in cut])
                return replace(node, args=(*node.args, is_own))
            case ops.Gather(axes, _, reach) if reach:
                cells = (
                    self._in_subdomain(axis, Value(x))._node if axis in self.cut.axes else x
                    for axis, x in zip(axes, node.args[1:], strict=True)
                )
                return replace(node, args=(node.args[0], *cells))
            case ops.Scatter():
                point = [*map(Value, node.args[: self.grid.ndim])]
                for axis in self.cut.axes:
                    is_inside = (point[axis] >= 0) & (point[axis] < self._size(axis))
                    point[axis] = where(is_inside, self._in_subdomain(axis, point[axis]), -1)
                return replace(node, args=(*(x._node for x in point), *node.args[len(point) :]))
        return node

    def _size(self, axis: int) -> Value:
        return self._number(f"size{axis}", self.grid.shape[axis])

    def _origin(self, axis: int) -> Any:
        return self._number(f"origin{axis}", self.subdomain.cells[axis].start)

    def _local_index(self, axis: int) -> Any:
        return Value(nodes.leaf(ops.Index(axis), _WHOLE, self.owner, [axis]))

    def _index(self, axis: int) -> Value:
        index: Value = self._wrapped(axis, self._local_index(axis) + self._origin(axis))
        return index

    def _in_subdomain(self, axis: int, index: Any) -> Any:
        return self._wrapped(axis, index - self._origin(axis))

    def _wrapped(self, axis: int, index: Any) -> Any:
        """It is less than one period outside."""
        if self.grid.boundary[axis] != "cyclic":
            return index
        size = self._size(axis)
        return where(index < 0, index + size, where(index < size, index, index - size))

    def _is_own(self, axis: int, local_index: Any) -> Any:
        own, margin = (
            self.subdomain.local(axis, self.subdomain.own[axis]),
            self.grid.margins[axis][0],
        )
        first = self._number(f"first{axis}", own.start - margin)
        return (local_index >= first) & (
            local_index < self._number(f"end{axis}", own.stop - margin)
        )

    def _stores(self, store: Store, new: dict[Node, Node]) -> Iterator[Store]:
        values, index = (tuple(new[node] for node in each) for each in (store.values, store.index))
        if across := self.cut.filling(store):
            index = self._own_part(ops.Lattice.of([*map(Value, index)]), across)
        if store.region is None:
            yield replace(store, values=values, index=index)
            return
        pieces = map(self._slices, store.static.axes, store.region)
        for region in itertools.product(*pieces):
            yield replace(store, values=values, region=region)

    def _own_part(self, lattice: ops.Lattice[Any], across: frozenset[int]) -> tuple[Node, ...]:
        """Of one that covers the grid."""
        start, combs = lattice.start, list(lattice.combs)
        for axis in across:
            own, (_, _, shift, stride) = self.subdomain.own[axis], combs[axis]
            local = self.subdomain.local(axis, own)
            first = self._number(f"own_start{axis}", own.start)
            ends = (self._number(f"{x}{axis}", getattr(local, x)) for x in ("start", "stop"))
            start += ((first + shift) >> shift) * stride
            combs[axis] = ops.Comb(next(ends) + (first & shift), next(ends), shift, stride)
        return tuple(x._node for x in ops.Lattice(start, tuple(combs)).spelled)

    def _slices(self, axis: int, entry: int | slice) -> list[int | slice]:
        """The part of a region that lies in the subdomain: two, if it comes round a cyclic axis."""
        if axis not in self.cut.axes:
            return [entry]
        size, local = self.grid.shape[axis], self.subdomain.grid.shape[axis]
        cells = range(size)[entry if isinstance(entry, slice) else slice(entry, entry + 1 or None)]
        cells = cells if cells.step > 0 else cells[::-1]
        if len(cells) == size:
            return [slice(None)]
        found: list[int | slice] = []
        for period in (-size, 0, size) if self.grid.boundary[axis] == "cyclic" else (0,):
            by = period - self.subdomain.cells[axis].start
            first = max(cells.start + by, (cells.start + by) % cells.step)
            if inside := range(first, min(cells.stop + by, local), cells.step):
                # Counted from the nearer end, a bound is the same for subdomains of any size.
                start, stop = (n if 2 * n <= local else n - local for n in (first, inside.stop))
                found.append(slice(start or None, stop or None, cells.step))
        return found

    # Values that need all ranks

    def _without_level(self, node: Node) -> Node:
        """Subdomains differ in where a level lies, so each takes the maximum of it alone."""
        match node.op:
            case ops.Gather((axis,), int(level)):
                is_there = self._index(axis) == level % self.grid.shape[axis]
                only = _or_nothing(is_there._node, node.args[0], "maximum")
                return replace(node, op=ops.Reduce("maximum", (axis,), True), args=(only,))
        return node

    def _contribution(self, node: Node, across: frozenset[int]) -> tuple[Store, Node]:
        """The store of this rank's part, and the load of the whole."""
        operand, *point = map(Value, node.args)
        if isinstance(op := node.op, ops.Reduce):
            tests = [self._is_own(axis, self._local_index(axis)) for axis in across]
            part = replace(node, args=(_or_nothing(_all(tests), operand._node, op.combine),))
            return self._set_aside("total", part)
        assert node.row
        for axis in across:
            clamped = minimum(maximum(point[axis], 0), self._size(axis) - 1)
            point[axis] = self._in_subdomain(axis, clamped)
        found = replace(node, args=(operand._node, *(each._node for each in point)))
        is_own = _all([self._is_own(axis, point[axis]) for axis in across])
        part = nodes.apply("where", is_own, found, nodes.constant(node.dtype.type(0)))
        static = self._declare("samples", node, (), table=(self.grid.size(node.row),))
        self.tables[static] = (self.grid.size(node.row),)
        entry = nodes.leaf(ops.Index(node.row), _WHOLE, self.owner, own_axis=node.row)
        whole = replace(node, op=ops.Take(static), args=(entry,))
        return Store(static, (part,), None, node.origin.at), whole

    def _set_aside(self, name: str, node: Node) -> tuple[Store, Node]:
        components = Components(node.width) if node.width else None
        static = self._declare(name, node, tuple(sorted(node.axes)), components=components)
        load = replace(node, op=ops.Load(static), args=(), owner=self.owner)
        return Store(static, (node,), None, node.origin.at), load

    def _declare(self, name: str, like: Node, axes: tuple[int, ...], **fields: Any) -> Static:
        type, at = Type(like.dtype), like.origin.at
        self.statics.append(Static(self.owner, self._unused(name), type, axes, at, **fields))
        return self.statics[-1]

    def _number(self, name: str, number: int) -> Value:
        if name not in self._numbers:
            self._numbers[name] = self._declare(name, nodes.constant(0), (), initial=number)
        return Value(nodes.leaf(ops.Load(self._numbers[name]), _WHOLE, self.owner))

    def _unused(self, name: str) -> str:
        names = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(len(self._names))))
        self._names.add(found := next(each for each in names if each not in self._names))
        return found


def _or_nothing(counts: Node, value: Node, combine: str) -> Node:
    nothing = nodes.constant(value.dtype.type(identity(combine, value.dtype)))
    return nodes.apply("where", counts, value, nothing)


def _all(tests: list[Any]) -> Node:
    both: Value = reduce(lambda one, other: one & other, tests)
    return both._node
