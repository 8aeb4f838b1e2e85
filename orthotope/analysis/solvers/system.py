"""The linear system of a Newton step: which cells take part, and its preconditioner."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from ...builder.functions import cast, maximum, where
from ...builder.ir.program import Routine
from ...builder.values import Value
from ..derivatives.entries import any_of, plus
from .multigrid import Multigrid
from .probing import Probe
from .star import Star
from .workshop import Workshop, each_gets


class System:
    def __init__(self, shop: Workshop) -> None:
        self._shop, jacobian = shop, shop.jacobian
        self.is_symmetric = (
            len(jacobian.fields) == 1
            and jacobian.is_local
            and Probe(shop.cells.grid, near_walls=True).is_symmetric(jacobian.rows[0])
        )
        self.residual, self.work = shop.arrays("residual"), shop.arrays("work")
        self.active, self.live = shop.arrays("active", bool), shop.arrays("live", bool)
        # For a field that is fixed only up to a constant, one over its live cells; or else zero.
        self.shares, self.is_regular = shop.scalars("share"), shop.scalar("is_regular", bool)
        self.star = Star(shop, self.is_symmetric)
        self.multigrid = Multigrid(shop, self.star, self.residual, self.work)

    def live_sums(self, values: Sequence[Any]) -> list[Value]:
        pairs = zip(self.live, values, strict=True)
        return [self._shop.jacobian.total(where(live, cast(x, float), 0)) for live, x in pairs]

    def without(self, means: Sequence[Any], values: Sequence[Any]) -> list[Value]:
        """With those taken from the live cells."""
        every = zip(values, self.live, map(self._shop.rounded, means), strict=True)
        return [where(live, x - mean, x) for x, live, mean in every]

    def update(self, is_constant: bool) -> Routine:
        """Makes the matrices those of the present Jacobian, unless they are already."""
        shop, jacobian, is_built = (
            self._shop,
            self._shop.jacobian,
            self._shop.scalar("is_built", bool),
        )
        masks = each_gets([*self.active, *self.live], [*jacobian.active(), *jacobian.live()])
        stores = self.star.assembly(self.active, self.live)
        new = {store.static: Value(store.values[0]) for store in stores}
        changed = any_of([new[array.static] != array for array in self.star.arrays])
        strengths = dict.fromkeys(shop.axes, cast(0, float))
        for (axis, _), weights in self.star.stored.items():
            sizes = (abs(new[array.static]) for array in weights.entries.values())
            strengths[axis] += jacobian.total(cast(reduce(plus, sizes, 0), float))
        counts, floats = self.live_sums([1] * len(self.live)), jacobian.floats(self.live)
        shares = [where(x & (n > 0), 1 / n, 0) for x, n in zip(floats, counts, strict=True)]
        assemble = shop.kernel(
            "assemble",
            *stores,
            *each_gets(self.shares, shares),
            self.is_regular.gets(reduce(maximum, shares) == 0),
            *self.multigrid.levels.weigh(strengths),
            is_built.gets(is_built & ~jacobian.total(changed, "any")),
        )
        building = *self.multigrid.building(), shop.kernel("built", is_built.gets(True))
        calls = shop.kernel("classify", *masks), assemble, shop.unless("build", is_built, *building)
        return (
            shop.unless("update", is_built, *calls)
            if is_constant
            else shop.sequence("update", *calls)
        )
