"""A matrix like the Jacobian, in which a cell acts only on its neighbours along the axes.

Multigrid works on that. Its product with x is excess · x + Σ weight · (x − x[neighbour]).
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...builder import geometry
from ...builder.functions import cast, maximum, minimum, shift, sqrt, where
from ...builder.ir.dtypes import FLOAT32
from ...builder.ir.graph import Offset, Store
from ...builder.values import Value
from ..derivatives.entries import Entry, all_of, any_of, choice, is_zero, plus, times
from ..derivatives.transpose import zero_outside
from .blocks import Block, Key, groups, total
from .probing import Probe
from .workshop import Variable, Workshop

Side = tuple[int, int]  # an axis, and -1 or 1
_LARGEST = 6  # fields that are solved for together in a cell


def beside(block: Block, axis: int, step: int) -> Block:
    return block.each(lambda x: shift(x, -step, axis=axis) if isinstance(x, Value) else x)


class Star:
    def __init__(self, shop: Workshop, is_symmetric: bool) -> None:
        self._shop, self.is_symmetric = shop, is_symmetric
        self.sides = [(axis, step) for axis in shop.axes for step in (-1, 1)]
        between, within = _patterns(shop)
        self.excess = Block({key: shop.array("excess", FLOAT32) for key in within})
        self.stored = {
            (axis, step): Block({key: shop.array(f"weight{axis}", FLOAT32) for key in between})
            for axis, step in self.sides[:: 1 + is_symmetric]
        }
        self.weights = {
            side: self.stored.get(side) or self._mirrored(side[0]) for side in self.sides
        }
        self.diagonal = total([self.excess, *self.weights.values()])

    @property
    def arrays(self) -> list[Variable]:
        return [x for block in (self.excess, *self.stored.values()) for x in block.entries.values()]

    def _mirrored(self, axis: int) -> Block:
        """A cell's upper weight is the next one's lower."""
        cells = self._shop.cells
        lower = self.stored[axis, -1].each(lambda x: Value(zero_outside(x._node, cells)))
        is_inside = Value(cells.inside([axis], False)) if axis in cells.open else True
        return beside(lower.only(is_inside), axis, 1)

    def neighbours(self, x: Block) -> Block:
        return total(weight @ beside(x, *side) for side, weight in self.weights.items())

    def product(self, x: Block) -> Block:
        flows = (weight @ (x - beside(x, *side)) for side, weight in self.weights.items())
        return total([self.excess @ x, *flows])

    def paired(
        self, excess: Block, weights: Mapping[Side, Block]
    ) -> Iterator[tuple[Variable, Entry]]:
        """Each of its arrays, with its entry in another matrix."""
        for own, new in [(self.excess, excess), *((x, weights[y]) for y, x in self.stored.items())]:
            yield from ((variable, new[key]) for key, variable in own.entries.items())

    # From the Jacobian

    def assembly(self, active: Sequence[Value], live: Sequence[Value], scale: Value) -> list[Store]:
        """With `scale`, which brings the entries into the range of float32."""

        def scaled(block: Block) -> Block:
            return block.each(lambda entry: cast(entry * self._shop.rounded(scale), FLOAT32))

        rows = self._shop.jacobian.among(live)
        excess = scaled(Block({(i, j): rows[i][1].get(j, 0) for i, j in self.excess.entries}))
        weights = {side: scaled(self._lumped([x for x, _ in rows], side)) for side in self.sides}
        excess, weights = self._dominant(excess, weights)
        weights = {side: x.only(self._has_neighbour(*side)) for side, x in weights.items()}
        diagonal = total([excess, *weights.values()])
        idle = [each & ~cast(diagonal.has_row(i), bool) for i, each in enumerate(active)]
        excess += Block({(i, i): cast(each, FLOAT32) for i, each in enumerate(idle)})
        return [variable.gets(entry) for variable, entry in self.paired(excess, weights)]

    def _lumped(self, rows: Sequence[Mapping[tuple[int, Offset], Entry]], side: Side) -> Block:
        """All that lies on one side, by its first moment."""
        (axis, step), found = side, dict[Key, Entry]()
        for i, row in enumerate(rows):
            for (j, offset), weight in row.items():
                if (i, j) in self.stored[axis, -1].entries and offset[axis] * step > 0:
                    found[i, j] = plus(found.get((i, j), 0), times(weight, -abs(offset[axis])))
        return Block(found)

    def _dominant(
        self, excess: Block, weights: Mapping[Side, Block]
    ) -> tuple[Block, dict[Side, Block]]:
        """With one sign for all that a field takes from itself, so that smoothing converges.

        Central differences get the diffusion that makes them upwind ones. A complex wave equation
        keeps its signs, and gets as much damping as it needs instead: it is a shifted Laplacian.
        """
        own, found = dict(excess.entries), {side: dict(x.entries) for side, x in weights.items()}
        for i in range(len(self._shop.jacobian.fields)):
            pull, mass = reduce(plus, (x[i, i] for x in weights.values())), excess[i, i]
            sign = choice(
                any_of([pull < 0, all_of([pull == 0, mass < 0])]), np.float32(-1), np.float32(1)
            )
            if (partner := self._partner(i)) is not None:
                turn = (
                    excess[max(i, partner), min(i, partner)]
                    - excess[min(i, partner), max(i, partner)]
                )
                damping = maximum(-sign * mass, 0) * (1 if i > partner else -1)
                own[i, partner] = plus(excess[i, partner], choice(turn < 0, -damping, damping))
            elif not is_zero(mass):
                own[i, i] = sign * abs(mass)
            for axis, step in self.sides:
                extra = 0 if self.is_symmetric else _waves(weights[axis, -1], weights[axis, 1], i)
                if not is_zero(size := plus(times(sign, weights[axis, step][i, i]), extra)):
                    found[axis, step][i, i] = sign * maximum(size, 0)
        return Block(own), {side: Block(entries) for side, entries in found.items()}

    def _partner(self, number: int) -> int | None:
        """The other part of a complex field, if the two act on each other."""
        static, part = (fields := self._shop.jacobian.fields)[number]
        others = (
            k
            for k, (x, its) in enumerate(fields)
            if k != number and its == part and x.whole and x.whole is static.whole
        )
        return next((k for k in others if (number, k) in self.excess.entries), None)

    def _has_neighbour(self, axis: int, step: int) -> Any:
        cells = self._shop.cells
        if axis in cells.ended:
            return shift(Value(cells.inside([axis], False)), -step, axis=axis)
        return geometry.size(cells.owner, axis) > 1


def _waves(lower: Block, upper: Block, field: int) -> Entry:
    """How far first derivatives outweigh second ones, in a field and between it and others."""

    def excess(key: Key) -> Entry:
        low, high = lower[key], upper[key]
        if is_zero(low) or is_zero(high):
            return 0
        return where((low < 0) ^ (high < 0), minimum(abs(low), abs(high)), 0)

    found = excess((field, field))
    for other in (j for i, j in lower.entries if i == field != j):
        if not is_zero(product := times(excess((field, other)), excess((other, field)))):
            found = plus(found, sqrt(product))
    return found


def _patterns(shop: Workshop) -> tuple[list[Key], list[Key]]:
    """The entries of the weights and of the excess. Mixed derivatives, and walls, add none."""
    probe, rows = Probe(shop.cells.grid, near_walls=False), [*enumerate(shop.jacobian.rows)]
    between = {
        (i, j)
        for i, row in rows
        for (j, offset), weight in row.weights.items()
        if np.count_nonzero(offset)
        and (i == j or (np.count_nonzero(offset) == 1 and not probe.is_zero(weight)))
    }
    within = {(i, j) for i, row in rows for j, x in row.sums.items() if not probe.is_zero(x)}
    weights = _filled(between)
    every = {*weights, *((i, i) for i, _ in rows)}
    return weights, sorted(every.union(_filled(within | every)))


def _filled(keys: Collection[Key]) -> list[Key]:
    """With all that elimination adds. In a group that is too large, each field is on its own."""
    found: list[Key] = []
    for group in groups(keys):
        found += (
            itertools.product(group, group)
            if len(group) <= _LARGEST
            else zip(group, group, strict=True)
        )
    return found
