"""Data that is not on the grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any, NoReturn

from ..arguments import whole_number
from ..errors import OutOfRangeError, WrongTypeError, WrongValueError, user_line
from . import nodes
from .functions import cast, floor, maximum, minimum, patched, require, where
from .ir.axes import TableAxis
from .ir.dtypes import INT64, UINT64, Type, is_inexact
from .ir.failures import NUMBER, Failure
from .ir.graph import Apply, Cast, Gather, Index, Node, Size, Take
from .ir.statics import Static, check_owner
from .values import Operand, Value, Vector, as_operand, lift, nodes_of


@dataclass(frozen=True, eq=False)
class Table(Operand):
    """A loaded table with two or more dimensions left. With one left, it is a row: a `Value`.

    With two, it can stand for the vector of its columns.
    """

    static: Static
    taken: tuple[Any, ...] = ()  # its first indices

    def _as_vector(self) -> Vector:
        static, shape = self.static, self.static.table[len(self.taken) :]
        if len(shape) != 2 or shape[1] is None:
            raise WrongTypeError(
                f"the table {static.name!r} has the shape {shape} left, so it is no value.",
                "pick an entry or a row with om.take(table, ...). A table counts as a whole if it "
                "has two dimensions, and declares the size of the last.",
            )
        entries = entries_of(static, len(self.taken))
        return Vector(indexed(static, (*self.taken, entries, k)) for k in range(shape[1]))

    def __iter__(self) -> NoReturn:
        raise WrongTypeError(
            f"the table {self.static.name!r} cannot be unpacked.",
            "its columns are t[:, 0] and so on.",
        )

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            raise WrongTypeError(
                f"[{key!r}] could mean a row or a column of the table {self.static.name!r}.",
                "write t[:, 0] for a column, and om.take(t, ...) for an entry or a row.",
            )
        return self._as_vector()[key]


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
    return lift(read, *indices, *[entries_of(static, len(indices))] * left)


def as_index(node: Node) -> Node:
    if is_inexact(node.dtype):
        raise WrongTypeError(
            f"an index must be an integer, not {node.dtype}.",
            'write om.cast(om.floor(x), "int64"). Between entries there is om.interpolate, and '
            "between cells om.sample_between and om.scatter_between.",
        )
    if node.dtype == UINT64 and (number := nodes.literal(node)) is not None:
        node = nodes.constant(min(number, 2**62))
    elif node.dtype == UINT64:
        node = nodes.apply("minimum", node, nodes.constant(2**62))
    return nodes.converted(node, Type(INT64))


def storable_indices(table: Static, indices: Sequence[Node]) -> tuple[Node, ...]:
    """`indices`, in a kernel that fails rather than lose a store."""
    is_skipped = reduce(or_, map(_says_nowhere, indices), False)
    return tuple(_storable(table, k, index, is_skipped) for k, index in enumerate(indices))


def _storable(table: Static, dimension: int, index: Node, is_skipped: Any) -> Node:
    k, length = Value(index), _length(table, dimension)
    failure = Failure(
        OutOfRangeError,
        f"the index {NUMBER} lies outside the table {table.name!r}, which has {NUMBER} entries"
        + f" along dimension {dimension}" * (len(table.table) > 1)
        + ", so the store would be lost.",
        "make the table longer, or store only at times with om.where(wanted, index, -1).",
        user_line(),
    )
    is_inside = (k >= 0) & (k < length)
    checked: Value = require(k, is_inside | is_skipped, failure, k, length)
    return index if nodes.literal(nodes.bare(index)) is not None else checked._node


def _says_nowhere(index: Node) -> Any:
    """Whether `om.where` has chosen a negative constant for it."""
    while isinstance(index.op, Cast) and index.dtype.kind == "i":
        index = index.args[0]
    if index.op == Apply("where"):
        return where(Value(index.args[0]), *map(_says_nowhere, index.args[1:]))
    return (nodes.literal(index) or 0) < 0


def _length(static: Static, dimension: int) -> Value:
    return Value(
        nodes.leaf(Size(TableAxis(static, dimension)), Type(INT64, weak=True), static.owner)
    )


def entries_of(static: Static, dimension: int) -> Value:
    axis = TableAxis(static, dimension)
    return Value(nodes.leaf(Index(axis), Type(INT64), static.owner, own_axis=axis))


def as_table(thing: Any) -> Table:
    if isinstance(thing, Table):
        return thing
    node = nodes_of(as_operand(thing))[0] if isinstance(thing, Value | Static) else None
    if (
        node
        and isinstance(node.op, Take)
        and node.args[-1].row
        and isinstance(node.args[-1].op, Index)
    ):
        return Table(node.op.table, tuple(map(Value, node.args[:-1])))
    raise WrongTypeError(
        f"{thing!r} is not a loaded table.", "pass b.load(t), where t comes from m.table."
    )


def take(table: Any, *indices: Any) -> Any:
    """Looks up an entry of a table.

    Args:
        table: A table, from `b.load`.
        *indices: An integer for each dimension, which may differ from cell to cell. With one fewer,
            the result is a row of the table. A computed index is clamped to the table's ends, and a
            constant outside them, such as −1, is an error.
    """
    table = as_table(table)
    return indexed(table.static, (*table.taken, *indices))


def interpolate(table: Any, x: Any) -> Any:
    """Interpolates linearly in a table, whose entry k lies at x = k.

    Args:
        table: A 1-D table from `b.load`, or a row from `om.take`.
        x: The position, which may differ from cell to cell. Beyond an end, the result is the entry
            at that end.
    """
    static, taken = as_table(table).static, as_table(table).taken
    if len(static.table) - len(taken) != 1:
        raise WrongValueError(
            f"the table {static.name!r} has more than one dimension left.",
            "pick a row first, with om.take(table, index) and an index that is one number.",
        )
    last = _length(static, len(taken)) - 1
    x = minimum(maximum(as_operand(x) * 1.0, 0), last)
    below = cast(x, "int64")
    lower, upper = (indexed(static, (*taken, k)) for k in (below, minimum(below + 1, last)))
    fraction = x - floor(x)
    return patched((1 - fraction) * lower + fraction * upper, fraction == 0, lower)


def at(v: Any, k: int, *, axis: int | str) -> Any:
    """Returns `v` at the fixed index `k` of an axis, such as the surface level of each column.

    `k` is a Python integer, and counts from the end if it is negative. The result is constant along
    the axis.
    """
    if isinstance(k, Value):
        raise WrongTypeError(
            "the level of om.at is fixed when the kernel is declared, so it cannot be a value.",
            'write om.reduce(om.where(b.index(axis) == k, v, 0), "sum", axis=axis).',
        )
    level = whole_number(k, "a level")

    def pick(node: Node) -> Node:
        along = nodes.axis_of(axis, [node])
        return nodes.derived(Gather((along,), level), [nodes.settled(node)], drop=[along])

    return lift(pick, v)
