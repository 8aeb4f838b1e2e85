"""A V-cycle, with red-black Gauss–Seidel before and after each coarser level.

Along the axis that is halved, the odd cells are eliminated exactly, as in cyclic reduction. So the
transfers follow the coefficients across jumps, and walls and odd sizes need no care.

It works in float32. Its formulas take differences first, so that rounding puts no ripples on a
region that conducts so well as to be flat.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from ...builder.functions import maximum
from ...builder.ir.dtypes import FLOAT32
from ...builder.ir.graph import Store
from ...builder.ir.program import Kernel, Routine
from ..derivatives.entries import any_of, choice
from .blocks import Block, total
from .levels import Levels
from .star import Star, beside
from .workshop import Workshop, each_gets, kept

# Round a cyclic axis of odd size, two even cells meet. Their weight would not halve as the others
# do, and after a few levels no smoother could cope with it.
_SEAM = 0.65


class Multigrid:
    """It takes `given` to about the matrix's inverse of that, in `found`."""

    def __init__(self, shop: Workshop, star: Star) -> None:
        self._shop, self._star = shop, star
        self.given, self.found = shop.arrays("given", FLOAT32), shop.arrays("found", FLOAT32)
        self.levels = levels = Levels(shop, [*star.arrays, *self.given, *self.found])
        self._given = Block.column(self.given)
        self._black, self._odd = levels.is_black(), levels.is_odd()
        self._cyclic = sorted(set(shop.axes) - shop.cells.ended)
        self._lower, self._upper = (
            self._along({axis: star.weights[axis, step] for axis in shop.axes}) for step in (-1, 1)
        )
        self._inverse = _kept(star.diagonal.inverse(), "inverse")
        # Along a line, the excess counts only where a wall closes it.
        is_open = {
            i: self._lower.has_row(i) & self._upper.has_row(i) for i, _ in self._lower.entries
        }
        self._leak = Block(
            {key: choice(is_open[key[0]], 0, star.excess[key]) for key in self._lower.entries}
        )
        self._eliminating = (self._lower + self._upper + self._leak).inverse().only(self._odd)

    def building(self) -> list[Routine]:
        """Makes the coarser matrices from the finest."""
        levels, (fine, coarse) = self.levels, self._on_both("coarsen", self._coarser())
        rest = self._shop.until(
            "coarsen_all", levels.is_bottom, levels.down, coarse, steps=levels.most
        )
        return [levels.top, fine, rest, levels.top]

    def cycle(self) -> Routine:
        shop, levels = self._shop, self.levels
        first, down = self._on_both("restrict", self._restricted())
        last, up = self._on_both("correct", self._corrected())
        return shop.sequence(
            "cycle",
            first,
            shop.until("descend", levels.is_bottom, levels.down, down, steps=levels.most),
            shop.until("ascend", levels.is_top, up, levels.up, steps=levels.most),
            last,
        )

    def _on_both(self, name: str, stores: Sequence[Store]) -> tuple[Kernel, Kernel]:
        """The same work for the finest level, and for all others."""
        fine = self._shop.kernel(name, *stores)
        return fine, self._shop.on_coarse(fine, self.levels.coarse)

    # Along the axis that is halved

    def _along(self, options: Mapping[int, Block]) -> Block:
        *others, (_, found) = options.items()
        for axis, option in others:
            found = option.only(self.levels.axis == axis, found)
        return found

    def _beside(self, block: Block, step: int) -> Block:
        return self._along({axis: beside(block, axis, step) for axis in self._shop.axes})

    def _gathered(self, block: Block) -> Block:
        """An even cell's own, and its shares of the odd ones beside it."""
        shares = _kept(self._eliminating @ block, "share")
        return (
            block + self._lower @ self._beside(shares, -1) + self._upper @ self._beside(shares, 1)
        )

    def _interpolated(self, below: Block) -> Block:
        """An odd cell has the value of the one before it, to start from."""
        rise = self._upper @ (self._beside(below, 1) - below) - self._leak @ below
        found, has_row = below + self._eliminating @ rise, self._eliminating.has_row
        return Block(
            {
                key: choice(any_of([~self._odd, has_row(key[0])]), x, 0)
                for key, x in found.entries.items()
            }
        )

    # The kernels

    def _coarser(self) -> list[Store]:
        star, levels, weights = self._star, self.levels, {}
        for (axis, step), own in star.stored.items():
            through = own @ beside(self._eliminating @ own, axis, step)
            is_next_odd = beside(Block.column([self._odd]), axis, step)[0, 0]
            across = self._across(own, axis) if star.is_symmetric else self._gathered(own)
            seam = own.each(lambda x: x * _SEAM) if axis in self._cyclic else own
            found = through.only(is_next_odd, seam).only(levels.axis == axis, across)
            weights[axis, step] = found.only(levels.next_extent(axis) > 1)
        # A cell on its own is solved on this level, and must not hold down others on the next.
        is_joined = any_of(
            [x != 0 for each in star.weights.values() for x in each.entries.values()]
        )
        return levels.pass_down(star.paired(self._gathered(star.excess.only(is_joined)), weights))

    def _across(self, weight: Block, axis: int) -> Block:
        """Each end of a face has its share. The larger does best where regions meet at a corner."""
        shares = (
            self._shares[step].each(maximum, beside(self._shares[step], axis, -1))
            for step in (-1, 1)
        )
        return weight + total(
            x @ self._beside(weight, step) for x, step in zip(shares, (-1, 1), strict=True)
        )

    @cached_property
    def _shares(self) -> dict[int, Block]:
        """Those that an even cell has of the odd one on each side."""
        inverse, own = _kept(self._eliminating, "inverse"), {-1: self._lower, 1: self._upper}
        return {step: _kept(x @ self._beside(inverse, step), "share") for step, x in own.items()}

    def _red(self) -> Block:
        """The first half of a sweep from zero."""
        return Block().only(self._black, self._inverse @ self._given)

    def _smoothed(self) -> Block:
        red = _kept(self._red(), "red")
        return (self._inverse @ (self._given + self._star.neighbours(red))).only(self._black, red)

    def _restricted(self) -> list[Store]:
        left = self._given - self._star.product(_kept(self._smoothed(), "smoothed"))
        coarse = self._gathered(_kept(left, "residual")).rows(len(self.given))
        return self.levels.pass_down(zip(self.given, coarse, strict=True))

    def _corrected(self) -> list[Store]:
        """The black cells are about to be replaced. They count only if two meet round an axis."""

        def relaxed(x: Block) -> Block:
            return x + self._inverse @ (self._given - self._star.product(x))

        below = _kept(Block.column(self.levels.below(self.found)), "below")
        x = self._smoothed() if self._cyclic else self._red()
        x = _kept(x + self._interpolated(below), "corrected")
        x = _kept(relaxed(x).only(self._black, x), "relaxed")
        return each_gets(self.found, x.only(self._black, relaxed(x)).rows(len(self.found)))


def _kept(block: Block, name: str) -> Block:
    return block.each(lambda entry: kept(entry, name))
