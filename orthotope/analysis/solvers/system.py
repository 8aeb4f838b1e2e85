"""The linear system of a Newton step: which cells take part, and its preconditioner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ...builder.functions import cast, maximum, where
from ...builder.ir import graph as ops
from ...builder.ir.graph import Node, Store
from ...builder.ir.program import Kernel, Routine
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
        # Conjugate gradients need one sign, and cells on their own may have the other.
        self.taking_part = self.live if self.is_symmetric else self.active
        # For a field that is fixed only up to a constant, one over its live cells; or else zero.
        self.shares, self.is_regular = shop.scalars("share"), shop.scalar("is_regular", bool)
        self.is_finite = shop.scalar("is_finite", bool)
        self._scale, self._is_built = shop.scalar("scale"), shop.scalar("is_built", bool)
        self._star = Star(shop, self.is_symmetric)
        self.multigrid = Multigrid(shop, self._star)

    def live_sums(self, values: Sequence[Any]) -> list[Value]:
        pairs = zip(self.live, values, strict=True)
        return [self._shop.jacobian.total(where(live, cast(x, float), 0)) for live, x in pairs]

    def without(self, means: Sequence[Any], values: Sequence[Any]) -> list[Value]:
        """With those taken from the live cells."""
        every = zip(values, self.live, means, strict=True)
        return [where(live, x - cast(mean, x.dtype), x) for x, live, mean in every]

    def preconditioned(self) -> list[Value]:
        """What the last cycle has found."""
        scale = self._shop.rounded(self._scale)
        pairs = zip(self.taking_part, self.multigrid.found, strict=True)
        return [where(test, x * scale, 0) for test, x in pairs]

    def agreement(self) -> Any:
        """The product of that with what the cycle was given."""
        return self._shop.jacobian.dot(self.multigrid.given, self.multigrid.found) * self._scale

    def solved_alone(self, residual: Sequence[Value]) -> list[Any]:
        """The correction in the active cells that take no part."""
        if not self.is_symmetric:
            return [0] * len(residual)
        is_alone, own = self.active[0] & ~self.live[0], self._star.excess[0, 0]
        return [where(is_alone, residual[0] / own * self._shop.rounded(self._scale), 0)]

    def update(self, is_constant: bool) -> Routine:
        """Makes the matrices those of the present Jacobian, unless they are already."""
        shop, is_built = self._shop, self._is_built
        building = *self.multigrid.building(), shop.kernel("built", is_built.gets(True))
        calls = self._classify(), self._assemble(), shop.unless("build", is_built, *building)
        return (
            shop.unless("update", is_built, *calls)
            if is_constant
            else shop.sequence("update", *calls)
        )

    def _classify(self) -> Kernel:
        jacobian = self._shop.jacobian
        sizes = (abs(x) for row in jacobian.rows for x in row.weights.values())
        largest = jacobian.total(cast(reduce(maximum, sizes, 0), self._shop.dtype), "max")
        scale = where(largest > 0, np.exp2(-np.ceil(np.log2(cast(largest, float)))), 1)
        masks = each_gets([*self.active, *self.live], [*jacobian.active(), *jacobian.live()])
        scalars = self._scale.gets(scale), self.is_finite.gets(largest < np.inf)
        return self._seldom("classify", *masks, *scalars)

    def _assemble(self) -> Kernel:
        shop, jacobian = self._shop, self._shop.jacobian
        stores = self._star.assembly(self.active, self.live, self._scale)
        new = {store.static: Value(store.values[0]) for store in stores}
        changed = any_of([new[array.static] != array for array in self._star.arrays])
        strengths = dict.fromkeys(shop.axes, cast(0, float))
        for (axis, _), weights in self._star.stored.items():
            sizes = (abs(new[array.static]) for array in weights.entries.values())
            strengths[axis] += jacobian.total(cast(reduce(plus, sizes, 0), float))
        counts, floats = self.live_sums([1] * len(self.live)), jacobian.floats(self.live)
        shares = [where(x & (n > 0), 1 / n, 0) for x, n in zip(floats, counts, strict=True)]
        return self._seldom(
            "assemble",
            *stores,
            *each_gets(self.shares, shares),
            self.is_regular.gets(reduce(maximum, shares) == 0),
            *self.multigrid.levels.weigh(strengths),
            self._is_built.gets(self._is_built & ~jacobian.total(changed, "any")),
        )

    def _seldom(self, name: str, *stores: Store) -> Kernel:
        """A kernel with no second loop for the cells away from walls, which compiles sooner."""

        def plain(_: Node, node: Node) -> Node:
            if isinstance(node.op, ops.Index | ops.Size):
                return replace(node, op=replace(node.op, is_local=False))
            return node

        kernel = self._shop.kernel(name, *stores)
        return replace(kernel, graph=kernel.graph.rewritten(plain))
