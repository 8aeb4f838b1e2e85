"""Small matrices of values, by which the fields in one cell act on those in another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import networkx as nx

from ...builder.functions import where
from ..derivatives.entries import Entry, any_of, choice, is_zero, plus, times

Key = tuple[int, int]  # a row and a column


@dataclass(frozen=True)
class Block:
    """The entries that it lacks are zero. A vector has one column."""

    entries: Mapping[Key, Entry] = field(default_factory=dict)

    @classmethod
    def column(cls, values: Iterable[Entry]) -> Block:
        return cls({(row, 0): value for row, value in enumerate(values)})

    def rows(self, count: int) -> list[Entry]:
        return [self[row, 0] for row in range(count)]

    def __getitem__(self, key: Key) -> Entry:
        return self.entries.get(key, 0)

    def has_row(self, number: int) -> Any:
        """Whether that is not all zeros."""
        return any_of([x != 0 for (row, _), x in self.entries.items() if row == number])

    def each(self, change: Callable[..., Entry], *others: Block) -> Block:
        keys = dict.fromkeys(key for block in (self, *others) for key in block.entries)
        found = ((key, change(self[key], *(other[key] for other in others))) for key in keys)
        return Block({key: entry for key, entry in found if not is_zero(entry)})

    def __add__(self, other: Block) -> Block:
        return self.each(plus, other)

    def __sub__(self, other: Block) -> Block:
        return self.each(lambda x, y: x if is_zero(y) else x - y, other)

    def __matmul__(self, other: Block) -> Block:
        found: dict[Key, Entry] = {}
        for (row, inner), left in self.entries.items():
            for (_, column), right in (x for x in other.entries.items() if x[0][0] == inner):
                found[row, column] = plus(found.get((row, column), 0), times(left, right))
        return Block(found)

    def only(self, condition: Any, otherwise: Block | None = None) -> Block:
        return self.each(lambda x, y: choice(condition, x, y), otherwise or Block())

    def inverse(self) -> Block:
        """Where it has none, the unknowns that it leaves open are zero."""
        found: dict[Key, Entry] = {}
        for group in groups(self.entries):
            rows = _inverse([[self[i, j] for j in group] for i in group])
            found |= {(i, j): rows[m][n] for m, i in enumerate(group) for n, j in enumerate(group)}
        return Block(found)


def total(blocks: Iterable[Block]) -> Block:
    return sum(blocks, Block())


def groups(keys: Iterable[Key]) -> list[list[int]]:
    """The fields that these entries join."""
    return sorted(map(sorted, nx.connected_components(nx.Graph([*keys]))))


def _inverse(matrix: Sequence[Sequence[Entry]]) -> list[list[Entry]]:
    """By Gauss and Jordan, with the largest pivot in each column."""
    size = len(matrix)
    rows = [[*row, *(int(k == number) for k in range(size))] for number, row in enumerate(matrix)]
    for k in range(size):
        for other in range(k + 1, size):
            is_larger, pair = abs(rows[other][k]) > abs(rows[k][k]), (rows[k], rows[other])
            rows[k], rows[other] = (
                [choice(is_larger, y, x) for x, y in zip(*each, strict=True)]
                for each in (pair, pair[::-1])
            )
        factor = 0 if is_zero(pivot := rows[k][k]) else where(pivot != 0, 1 / pivot, 0)
        rows[k] = [times(x, factor) for x in rows[k]]
        for other in set(range(size)) - {k}:
            multiple = times(rows[other][k], -1)
            rows[other] = [
                plus(x, times(multiple, y)) for x, y in zip(rows[other], rows[k], strict=True)
            ]
    return [row[size:] for row in rows]
