"""The entries of a linear graph's matrix: what each cell's value takes from its neighbours."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...builder import nodes
from ...builder.formulas import UNREAD
from ...builder.functions import where
from ...builder.ir import graph as ops
from ...builder.ir.boundaries import Sides, ghost_of
from ...builder.ir.dtypes import DType
from ...builder.ir.graph import Node, Offset, operands_first
from ...builder.ir.statics import Static
from ...builder.values import Value
from ..semantics.bounds import access
from .cells import Cells
from .shapes import component, shifted
from .transpose import linear_nodes

Field: TypeAlias = tuple[Static, int | None]  # an array, or one of its components
Entry: TypeAlias = Any  # a value, or a number


def is_zero(entry: Entry) -> bool:
    return not isinstance(entry, Value) and entry == 0


def plus(one: Entry, other: Entry) -> Entry:
    return other if is_zero(one) else one if is_zero(other) else one + other


def times(one: Entry, other: Entry) -> Entry:
    for number, rest in ((one, other), (other, one)):
        if isinstance(rest, Value) and not isinstance(number, Value) and number in (0, 1, -1):
            return 0 if not number else rest if number > 0 else -rest
    return one * other


def choice(condition: Any, one: Entry, other: Entry) -> Entry:
    if not isinstance(condition, Value):
        return one if condition else other
    are_numbers = not isinstance(one, Value) and not isinstance(other, Value)
    return one if one is other or (are_numbers and one == other) else where(condition, one, other)


class Row(NamedTuple):
    """By the number of a field, which is zero where it is left out."""

    weights: Mapping[tuple[int, Offset], Entry] = {}
    # Those of each field added up, and the size of the terms that may have cancelled in that.
    sums: Mapping[int, Entry] = {}
    sizes: Mapping[int, Entry] = {}


class _Read(NamedTuple):
    """A component of a value, at an offset from the row's own cell."""

    node: Node
    part: int | None
    offset: Offset


class Entries:
    """Of an explicit graph. What reads whole axes or any cell is left out, and is not `local`."""

    def __init__(self, results: Sequence[Node], fields: Sequence[Field], cells: Cells) -> None:
        self._cells, self._fields, self._dtype = cells, fields, fields[0][0].dtype
        self._axes, self._zero = fields[0][0].axes, (0,) * cells.grid.ndim
        self._linear = linear_nodes(ops.nodes_under(results), {static for static, _ in fields})
        self._factor, self._is_at = cache(self._value), cache(cells.is_at)
        self.is_local = True
        roots, found = [_Read(x, None, self._zero) for x in results], dict[_Read, Row]()
        for read in operands_first(roots, self._operands):
            found[read] = self._row(read, [found[each] for each in self._operands(read)])
        self.rows = [found[root] for root in roots]

    def _operands(self, read: _Read) -> list[_Read]:
        node, part, offset = read
        args: Sequence[Node] = node.args
        match node.op:
            case _ if node not in self._linear:
                return []
            case ops.Apply("where") if (known := nodes.literal(args[0])) is not None:
                args = [args[1 if known else 2]]
            case ops.Shift():
                moves = access(node.op, len(offset))[0]
                offset = tuple(map(sum, zip(offset, moves, strict=True)))
            case ops.Component(number):
                part = number
            case ops.Stack():
                args = [args[part or 0]]
            case ops.Pad():
                return [_Read(args[0], part, image) for _, _, image in self._images(read)]
            case ops.Reduce() if self._is_across(node):
                offset = tuple(n * (axis in node.axes) for axis, n in enumerate(offset))
            case _ if not isinstance(node.op, ops.Apply | ops.Cast | ops.Hint):
                return []
        return [_Read(arg, part if arg.width else None, offset) for arg in args]

    def _is_across(self, node: Node) -> bool:
        """Whether it is a sum along axes that the fields lack."""
        return isinstance(node.op, ops.Reduce) and node.axes.issuperset(self._axes)

    def _row(self, read: _Read, rows: list[Row]) -> Row:
        node, part, offset = read
        match node.op:
            case _ if node not in self._linear:
                return Row()
            case ops.Load(static):
                field, own = self._fields.index((static, part)), enumerate(offset)
                cell = tuple(n * (axis in self._axes) for axis, n in own)
                one = self._dtype.type(1)
                return Row({(field, cell): one}, {field: one}, {field: one})
            case ops.Apply("add"):
                return _added(rows, self._dtype)
            case ops.Apply("negative"):
                return _scaled(rows[0], -1)
            case ops.Apply("multiply"):
                number = int(node.args[0] in self._linear)
                return _scaled(rows[1 - number], self._factor(node.args[number], part, offset))
            case ops.Apply("where") if len(rows) > 1:
                return _chosen(self._factor(node.args[0], part, offset), *rows[1:])
            case ops.Pad():
                found = Row()
                for (test, sign, _), row in reversed([*zip(self._images(read), rows, strict=True)]):
                    found = _chosen(test, _scaled(row, sign), found)
                return found
            case ops.Reduce() if rows:
                return _merged(rows, lambda entry: self._summed(node, entry))
        assert len(rows) <= 1, node.op
        self.is_local &= bool(rows)
        return rows[0] if rows else Row()

    def _value(self, node: Node, part: int | None, offset: Offset) -> Entry:
        if (number := nodes.literal(nodes.bare(node))) is not None:
            return node.dtype.type(number)
        back = tuple(-n * (axis in node.axes) for axis, n in enumerate(offset))
        return Value(shifted(component(node, part or 0), back))

    def _summed(self, node: Node, entry: Entry) -> Entry:
        assert isinstance(node.op, ops.Reduce)
        terms = (Value(nodes.constant(node.dtype.type(1))) * entry)._node
        return Value(replace(nodes.derived(node.op, [terms]), axes=terms.axes & node.axes))

    def _images(self, read: _Read) -> Iterator[tuple[Any, int, Offset]]:
        """Where a fill takes its cell from, with what sign. The first test that holds counts."""
        rules = self._cells.grid.rules_at(read.node, read.part)
        along = (
            [*self._along(axis, n, sides), (True, 1, n)]
            if isinstance(sides, Sides) and sides != UNREAD and axis in read.node.axes
            else [(True, 1, n)]
            for axis, (n, sides) in enumerate(zip(read.offset, rules, strict=True))
        )
        for each in itertools.product(*along):
            tests, signs, image = zip(*each, strict=True)
            yield all_of(tests), int(np.prod(signs)), image

    def _along(self, axis: int, offset: int, sides: Sides) -> Iterator[tuple[Any, int, int]]:
        ghost, outwards = ghost_of(sides.rules[offset > 0]), 1 if offset > 0 else -1
        for inside in range(abs(offset)):
            image = outwards * (inside - ghost.image(abs(offset) - inside))
            yield Value(self._is_at(axis, offset > 0, inside)), ghost.sign, image


def all_of(tests: Collection[Any]) -> Any:
    values = [test for test in tests if isinstance(test, Value)]
    if not all(test for test in tests if not isinstance(test, Value)):
        return False
    return reduce(lambda one, other: one & other, values) if values else True


def any_of(tests: Collection[Any]) -> Any:
    values = [test for test in tests if isinstance(test, Value)]
    if any(test for test in tests if not isinstance(test, Value)):
        return True
    return reduce(lambda one, other: one | other, values) if values else False


def _merged(rows: Sequence[Row], merge: Any) -> Row:
    def merged(parts: Sequence[Mapping[Any, Entry]]) -> dict[Any, Entry]:
        keys = dict.fromkeys(key for part in parts for key in part)
        found = {key: merge(*(part.get(key, 0) for part in parts)) for key in keys}
        return {key: entry for key, entry in found.items() if not is_zero(entry)}

    return Row(*map(merged, zip(*rows, strict=True)))


def _scaled(row: Row, factor: Entry) -> Row:
    weights, sums, _ = _merged([row], lambda entry: times(entry, factor))
    size = abs(factor) if row.sizes else 0
    return Row(weights, sums, {field: times(x, size) for field, x in row.sizes.items()})


def _chosen(condition: Any, one: Row, other: Row) -> Row:
    return _merged([one, other], lambda a, b: choice(condition, a, b))


def _added(rows: Sequence[Row], dtype: DType) -> Row:
    """A sum that is only rounding becomes zero, before it can hide a small term that follows."""
    found = _merged(rows, plus)
    sums, sizes = dict(found.sums), dict(found.sizes)
    for field in rows[0].sizes.keys() & rows[1].sizes.keys():
        is_noise = abs(total := sums.get(field, 0)) <= 4 * float(np.finfo(dtype).eps) * sizes[field]
        sums[field], sizes[field] = (choice(is_noise, 0, x) for x in (total, sizes[field]))
    return _merged([Row(found.weights, sums, sizes)], lambda entry: entry)
