"""A V-cycle, with red-black Gauss–Seidel before and after each coarser level.

Along the axis that is halved, the odd cells are eliminated exactly, as in cyclic reduction. So the
transfers follow the coefficients across jumps, and walls and odd sizes need no care.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ...builder.ir.graph import Store
from ...builder.ir.program import Kernel, Routine
from ...builder.values import Value
from ..derivatives.entries import all_of, any_of, choice, times
from .blocks import Block
from .levels import Levels
from .star import Star, beside
from .workshop import Variable, Workshop, each_gets, kept


class Multigrid:
    """It takes `given` to about the matrix's inverse of that, in `found`."""

    def __init__(
        self, shop: Workshop, star: Star, given: Sequence[Variable], found: Sequence[Variable]
    ) -> None:
        self._shop, self._star, self._given, self._found = shop, star, given, found
        self.levels = levels = Levels(shop, [*star.arrays, *given, *found])
        self._black, self._odd = levels.is_black(), levels.is_odd()
        self._lower, self._upper = (
            self._along({axis: star.weights[axis, step] for axis in shop.axes}) for step in (-1, 1)
        )
        self._inverse = _kept(star.diagonal.inverse(), "inverse")
        self._eliminating = self._elimination()

    def building(self) -> list[Routine]:
        """Makes the coarser matrices from the finest."""
        levels, (fine, coarse) = self.levels, self._on_both("coarsen", self._coarser())
        rest = self._shop.until(
            "coarsen_all", levels.is_bottom, levels.down, coarse, steps=levels.most
        )
        return [levels.top, fine, rest, levels.top]

    def cycle(self, also: Callable[[Sequence[Value]], Sequence[Store]]) -> Routine:
        """`also` gives more stores to make with the result."""
        shop, levels, result = self._shop, self.levels, self._corrected()
        first, down = self._on_both("restrict", self._restricted())
        stores = each_gets(self._found, result)
        last, up = self._on_both("correct", stores, also(result))
        return shop.sequence(
            "cycle",
            first,
            shop.until("descend", levels.is_bottom, levels.down, down, steps=levels.most),
            shop.until("ascend", levels.is_top, up, levels.up, steps=levels.most),
            last,
        )

    def _on_both(
        self, name: str, stores: Sequence[Store], more: Sequence[Store] = ()
    ) -> tuple[Kernel, Kernel]:
        """The same work for the finest level, and for all others."""
        coarse = self._shop.kernel(f"{name}_coarse", *stores, window=self.levels.window)
        return self._shop.kernel(name, *stores, *more), coarse

    # Along the axis that is halved

    def _along(self, options: Mapping[int, Block]) -> Block:
        *others, (_, found) = options.items()
        for axis, option in others:
            found = option.only(self.levels.axis == axis, found)
        return found

    def _beside(self, block: Block, step: int) -> Block:
        return self._along({axis: beside(block, axis, step) for axis in self._shop.axes})

    def _from_neighbours(self, block: Block) -> Block:
        return self._lower @ self._beside(block, -1) + self._upper @ self._beside(block, 1)

    def _elimination(self) -> Block:
        """The inverse of an odd cell's diagonal along it.

        The excess counts only where a wall closes the line, since elsewhere it belongs to others.
        """
        lower, upper, excess = self._lower, self._upper, {}
        for i, j in lower.entries:
            rows = (
                [x == 0 for (row, _), x in each.entries.items() if row == i]
                for each in (lower, upper)
            )
            excess[i, j] = choice(any_of([*map(all_of, rows)]), self._star.excess[i, j], 0)
        return (lower + upper + Block(excess)).inverse().only(self._odd)

    def _gathered(self, block: Block, name: str) -> Block:
        """An even cell's own, and its shares of the odd ones beside it."""
        return block + self._from_neighbours(_kept(self._eliminating @ block, name))

    # The kernels

    def _coarser(self) -> list[Store]:
        star, levels, weights = self._star, self.levels, {}
        across = {side: self._gathered(x, "share") for side, x in star.weights.items()}
        for (axis, step), own in star.stored.items():
            through = own @ beside(self._eliminating @ own, axis, step)
            is_next_odd = beside(Block.column([self._odd]), axis, step)[0, 0]
            other = across[axis, step]
            if star.is_symmetric:
                other = (other + beside(across[axis, 1], axis, -1)).each(lambda x: times(x, 0.5))
            found = through.only(is_next_odd, own).only(levels.axis == axis, other)
            weights[axis, step] = found.only(levels.next_extent(axis) > 1)
        return levels.pass_down(star.paired(self._gathered(star.excess, "share"), weights))

    def _swept(self, x: Block, is_black: bool) -> Block:
        new = self._inverse @ (Block.column(self._given) + self._star.neighbours(x))
        return new.only(self._black, x) if is_black else x.only(self._black, new)

    def _red(self) -> Block:
        """The first half of a sweep from zero."""
        return Block().only(self._black, self._inverse @ Block.column(self._given))

    def _smoothed(self) -> Block:
        return self._swept(_kept(self._red(), "red"), is_black=True)

    def _restricted(self) -> list[Store]:
        x = _kept(self._smoothed(), "smoothed")
        left = Block.column(self._given) - self._star.diagonal @ x + self._star.neighbours(x)
        coarse = self._gathered(_kept(left, "residual"), "share").rows(len(self._given))
        return self.levels.pass_down(zip(self._given, coarse, strict=True))

    def _corrected(self) -> list[Value]:
        """The black cells are about to be replaced. They count only where two meet round an axis."""
        x = self._smoothed() if set(self._shop.axes) - self._shop.cells.ended else self._red()
        coarse = _kept(Block.column(self.levels.below(self._found)), "coarse")
        x += (self._eliminating @ self._from_neighbours(coarse)).only(self._odd, coarse)
        x = self._swept(_kept(x, "corrected"), is_black=True)
        return self._swept(_kept(x, "black"), is_black=False).rows(len(self._found))


def _kept(block: Block, name: str) -> Block:
    return block.each(lambda entry: kept(entry, name))
