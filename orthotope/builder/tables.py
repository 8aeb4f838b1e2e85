"""Data that is not on the grid, and the ways between it and the grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from . import nodes
from .arguments import whole_number
from .dtypes import INT64, UINT64, Type, kind, promote
from .errors import WrongTypeError, WrongValueError
from .functions import cast, floor, maximum, minimum, shift, where
from .graph import Entry, Length, Node, Offset, Reduce, Sample, Scatter, Size, Take
from .statics import Static, check_owner
from .values import Value, Vector, as_operand, lift, nodes_of


@dataclass(frozen=True, eq=False)
class Table:
    """A loaded table with two or more dimensions left. With one left, it is a row: a `Value`."""

    static: Static
    taken: tuple[Any, ...] = ()  # its first indices

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise WrongTypeError(
            f"the table {self.static.name!r} has more than one dimension left, so it is no value.",
            "pick an entry or a row with om.take(table, ...).",
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse
    __rtruediv__ = __pow__ = __neg__ = __lt__ = __gt__ = __le__ = __ge__ = __abs__ = _refuse
    __getitem__ = __array_ufunc__ = _refuse


def indexed(static: Static, indices: Sequence[Any]) -> Any:
    """An entry, a row, or a table of fewer dimensions."""

    def read(*numbers: Node) -> Node:
        node = nodes.derived(Take(static), [as_index(each) for each in numbers], static.type)
        check_owner(node.owner, static.owner, "the index")
        return replace(node, owner=static.owner)

    left = len(static.table) - len(indices)
    if left < 0:
        raise WrongValueError(
            f"the table {static.name!r} has {len(static.table)} dimension(s), not {len(indices)}.",
            "give at most one index for each.",
        )
    if left > 1:
        return Table(static, tuple(indices))
    return lift(read, *indices, *[_entries(static, len(indices))] * left)


def as_index(node: Node) -> Node:
    if kind(node.dtype) == 2:
        raise WrongTypeError(
            f"an index must be an integer, not {node.dtype}.",
            'write om.cast(om.floor(x), "int64"). Between entries there is om.interpolate, and '
            "between cells om.sample_between and om.scatter_between.",
        )
    if node.dtype == UINT64:
        node = nodes.apply("minimum", node, nodes.constant(2**62))
    return nodes.converted(node, Type(INT64))


def _entries(static: Static, dimension: int) -> Value:
    length = Length(static, dimension)
    return Value(replace(nodes.leaf(Entry(length), Type(INT64), static.owner), row=length))


def _as_table(thing: Any) -> Table:
    if isinstance(thing, Table):
        return thing
    node = nodes_of(as_operand(thing))[0] if isinstance(thing, Value | Static) else None
    if node and isinstance(node.op, Take) and isinstance(node.args[-1].op, Entry):
        return Table(node.op.table, tuple(map(Value, node.args[:-1])))
    raise WrongTypeError(
        f"{thing!r} is not a loaded table.", "pass b.load(t), where t comes from m.table."
    )


def take(table: Any, *indices: Any) -> Any:
    """The entry of a loaded table at integer values, clamped to its ends. Fewer give a row."""
    table = _as_table(table)
    return indexed(table.static, (*table.taken, *indices))


def interpolate(table: Any, x: Any) -> Any:
    """The line through a table's two entries around `x`, where entry k lies at x = k.

    Beyond the ends it has their values.
    """
    static, taken = _as_table(table).static, _as_table(table).taken
    if len(static.table) - len(taken) != 1:
        raise WrongValueError(
            f"the table {static.name!r} has more than one dimension left.",
            "pick a row first, with om.take(table, index) and an index that is one number.",
        )
    length = nodes.leaf(Length(static, len(taken)), Type(INT64, weak=True), static.owner)
    last = Value(length) - 1
    x = minimum(maximum(as_operand(x) * 1.0, 0), last)
    below = cast(x, "int64")
    lower, upper = (indexed(static, (*taken, k)) for k in (below, minimum(below + 1, last)))
    fraction = x - floor(x)
    return where(fraction == 0, lower, (1 - fraction) * lower + fraction * upper)


def at(v: Any, k: int, *, axis: int) -> Any:
    """`v` at the absolute level `k` of `axis`. A negative `k` counts from the end."""
    if isinstance(k, Value):
        raise WrongTypeError(
            "the level of om.at is fixed when the kernel is declared, so it cannot be a value.",
            'write om.reduce(om.where(b.index(axis) == k, v, 0), "sum", axis=axis).',
        )
    level = whole_number(k, "a level")

    def pick(node: Node) -> Node:
        along = nodes.axis_of(axis, [node])
        op = Reduce("maximum", (along,), interior=True, level=level)
        return nodes.derived(op, [nodes.settled(node)], drop=[along])

    return lift(pick, v)


def _coordinates(points: Any) -> list[Value]:
    """One row for each axis."""
    table = _as_table(points)
    static, ndim = table.static, table.static.owner.ndim
    if len(static.table) - len(table.taken) != 2 or static.table[-1] != ndim:
        raise WrongValueError(
            f"points need a table of shape (P, {ndim}), and {static.name!r} has {static.table}.",
            f"declare it with m.table(name, (P, {ndim}), dtype), where P may be None.",
        )
    entries = _entries(static, len(table.taken))
    return [indexed(static, (*table.taken, entries, axis)) for axis in range(ndim)]


def _each_component(v: Any, function: Any) -> Any:
    v = as_operand(v)
    return Vector(map(function, v), v.names) if isinstance(v, Vector) else function(v)


def _sampled(v: Any, cell: Sequence[Value]) -> Any:
    def read(value: Value) -> Value:
        (node,), coordinates = nodes_of(value), [as_index(each._node) for each in cell]
        if node.row:
            raise WrongTypeError("a row is not on the grid.", "read it with om.take.")
        return Value(
            nodes.derived(Sample(), [nodes.settled(node), *coordinates], drop=[*node.axes])
        )

    return _each_component(v, read)


def _scattered(cell: Sequence[Value], amounts: dict[Offset, Value]) -> Value:
    parts = [each._node for each in amounts.values()]
    if any(node.axes for node in parts):
        raise WrongTypeError(
            "the amounts vary over the grid, but each point needs one number.",
            "use om.sample(v, points), or multiply the result of om.scatter by v.",
        )
    common = promote([node.type for node in parts])
    operands = [
        *(as_index(each._node) for each in cell),
        *(nodes.converted(n, common) for n in parts),
    ]
    node = nodes.derived(Scatter(tuple(amounts)), operands, common)
    return Value(replace(node, axes=frozenset(range(len(cell)))))


def sample(v: Any, points: Any) -> Any:
    """A row with `v` at each point of a loaded (P, ndim) integer table, clamped to the interior."""
    return _sampled(v, _coordinates(points))


def scatter(points: Any, amounts: Any) -> Any:
    """A field with an amount at each point and zero elsewhere. Duplicates are summed in order.

    Points outside the interior are left out.
    """
    cell = _coordinates(points)
    return _each_component(amounts, lambda each: _scattered(cell, {(0,) * len(cell): each}))


def _corners(positions: Any) -> tuple[list[Value], dict[Offset, Any]]:
    """The cell below each position, and the multilinear weight of each corner from there."""
    places = _coordinates(positions)
    owner, cell, fractions = _as_table(positions).static.owner, [], []
    for axis, x in enumerate(places):
        size = Value(nodes.leaf(Size(axis), Type(INT64, weak=True), owner))
        cell.append(cast(where(x == x, floor(x), -1), "int64"))  # a NaN lies outside
        fractions.append(where((x >= 0) & (x < size), x - floor(x), 0))
    weights = {
        corner: math.prod(f if up else 1 - f for f, up in zip(fractions, corner, strict=True))
        for corner in itertools.product((0, 1), repeat=len(places))
    }
    return cell, weights


def _like(weight: Any, v: Value) -> Any:
    """Positions in float64 should not widen a float32 kernel."""
    return cast(weight, v.dtype) if kind(v.dtype) == 2 and not v._node.type.weak else weight


def sample_between(v: Any, positions: Any) -> Any:
    """Like `sample`, for positions between cells, by multilinear interpolation."""
    cell, weights = _corners(positions)

    def read(value: Value) -> Any:
        corners = (shift(value, [-n for n in corner]) for corner in weights)
        terms = [
            where(w == 0, 0, _like(w, value) * _sampled(each, cell))
            for w, each in zip(weights.values(), corners, strict=True)
        ]
        return sum(terms[1:], terms[0])

    return _each_component(v, read)


def scatter_between(positions: Any, amounts: Any) -> Any:
    """Like `scatter`, for positions between cells, which share each amount multilinearly."""
    cell, weights = _corners(positions)
    return _each_component(
        amounts,
        lambda each: _scattered(cell, {k: _like(w, each) * each for k, w in weights.items()}),
    )
