"""Turns the stores to arrays and scalars into whole next states, or into region updates."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

from ...builder.ir.dtypes import BOOL
from ...builder.ir.graph import Origin, Store
from ...builder.ir.statics import Static
from ..boxes import WHOLE, Bound, Box, Region, Stride, dense, here, shape_of, whole
from ..dependence import Violation
from ..ir.buffers import Batched, Buffer, Part
from ..ir.effects import Effect, Output, Turn, Update
from ..ir.exprs import Ref, Saved
from ..legality import queries
from ..legality.checks import axes_of, first
from ..legality.footprints import footprints_under
from ..legality.queries import Footprint
from ..semantics.grid import Grid
from .context import Context
from .simplify import ExprBuilder


@dataclass
class Stores:
    """`value` gives a store's value and its valid cells, and `load` an array's present state."""

    context: Context
    exprs: ExprBuilder
    stores: Mapping[Static, Sequence[Store]]
    parts: Mapping[Static, Sequence[Part]]
    value: Callable[[Store, Part], tuple[Ref, Box]]
    load: Callable[[Static, Part, Origin], Ref]
    _buffers: dict[Buffer, Static] = field(init=False)  # the arrays that change
    _merged: dict[Static, int] = field(init=False)  # how many stores make a whole next state

    @property
    def grid(self) -> Grid:
        return self.context.grid

    def effects(self) -> Iterator[Effect]:
        self._buffers = {self._buffer(static): static for static in self.stores if static.axes}
        self._merged = {static: self._count_large(static) for static in self.stores}
        sparse = {static: self._merged[static] for static in filter(self._is_sparse, self.stores)}
        self._merged |= dict.fromkeys(sparse, 0)
        # Setting a large region aside would cost more than merging it.
        self._merged |= {
            static: count
            for static, count in sparse.items()
            if any(self._obstacle(s, p) for s in self.stores[static] for p in self.parts[static])
        }
        for static, stores in self.stores.items():
            count, turn = self._merged[static], Turn.ARRAYS if static.axes else Turn.SCALARS
            for part in self.parts[static] if count else ():
                output = self._whole(static, part, stores[:count])
                yield Effect(turn, output, output.buffer.type.box)
            for round_, store in enumerate(stores[count:]):
                yield from (self._region_update(store, x, round_) for x in self.parts[static])

    def _buffer(self, static: Static) -> Buffer:
        return Buffer.on(self.grid, static)

    def _region(self, store: Store) -> Region:
        strides = self.grid.strides(store)
        return tuple(strides.get(axis) for axis in range(self.grid.ndim))

    def _box(self, store: Store) -> Box:
        return tuple(stride and stride.span for stride in self._region(store))

    def _share(self, store: Store) -> float:
        """The part of its array that the box around its region covers."""
        if store.region is None or self.context.regions == "merged":
            return math.inf
        cells = math.prod(shape_of(self._box(store), self.grid.extents))
        return cells / math.prod(self.grid.shape[axis] for axis in store.static.axes)

    def _count_large(self, static: Static) -> int:
        """Up to the last one for which a pass over the whole array is as cheap as its own."""
        large = (n for n, store in enumerate(self.stores[static], 1) if self._share(store) > 0.5)
        return max(large, default=0)

    def _is_sparse(self, static: Static) -> bool:
        """Whether large regions skip so many cells that loops which skip them too are cheaper."""
        if not (
            self.context.regions == "strided"
            and self.context.schedule.in_place
            and self._merged[static]
        ):
            return False
        if any(store.region is None for store in self.stores[static]):
            return False
        visited = (
            self._share(store) / math.prod(each.step for each in self.grid.strides(store).values())
            for store in self.stores[static]
        )
        return sum(visited) <= 0.5

    def _whole(self, static: Static, part: Part, stores: Sequence[Store]) -> Output:
        origin, updates = Origin(stores[-1].at), []
        value, valid = self.load(static, part, origin), whole(static.axes, self.grid.ndim)
        for store in stores:
            new, its_valid = self.value(store, part)
            if store.region is None:
                value, valid = new, its_valid
            else:
                mask = self._mask(store, bounds=True) or self.exprs.constant(True, BOOL, origin)
                value = self.exprs.apply("where", [mask, new, value], origin)
                updates.append(Update(self._region(store), new, store.at))
        buffer = Buffer.on(self.grid, static, "next" if static.axes else "state")
        only = tuple(updates) if len(updates) == len(stores) else ()
        return Output(buffer, part, value, valid, origin, updates=only)

    def _region_update(self, store: Store, part: Part, round_: int) -> Effect:
        box, region, origin = self._box(store), self._region(store), Origin(store.at)
        (value, _), static = self.value(store, part), store.static
        if obstacle := self._obstacle(store, part):
            value = self.exprs.make(Saved(box), [value], value.expr.dtype, origin, static.axes)
        skips = self.context.regions == "strided" and any(
            stride and stride.step > 1 for stride in region
        )
        output = Output(
            self._buffer(static),
            part,
            value,
            whole(static.axes, self.grid.ndim),
            origin,
            mask=None if skips else self._mask(store, bounds=False),
            updates=(Update(region, value, store.at),),
            waits_for=obstacle,
        )
        return Effect(Turn.REGIONS, output, box, strides=region if skips else (), round=round_)

    def _reads(self, store: Store, part: Part) -> Iterator[tuple[Static, Footprint]]:
        """Those of arrays that the kernel changes."""
        batches = part.batches if isinstance(part, Batched) else 1
        value, _ = self.value(store, part)
        for buffer, footprint in footprints_under(value, self._region(store), batches):
            if buffer in self._buffers:
                yield self._buffers[buffer], footprint

    def _obstacle(self, store: Store, part: Part) -> Violation | None:
        """Why a region update's value must be set aside: what it reads will have changed."""
        axes, zero = axes_of(self.grid, any_size=False), here(self.grid.ndim)

        def clash(read: Footprint, other: Store) -> Violation | None:
            static, is_whole = other.static, self._merged[other.static]
            region = dense(self._buffer(static).type.box) if is_whole else self._region(other)
            write = Footprint(static.name, static.axes, region, zero, other.at)
            if other is store and read.reach and self.context.schedule.in_place and not is_whole:
                return queries.across(write, read, static.axes, axes, reads_first=True)
            return queries.overlap(write, read, axes)

        reads = dict.fromkeys(self._reads(store, part))
        return first(clash(read, other) for static, read in reads for other in self.stores[static])

    def _mask(self, store: Store, bounds: bool) -> Ref | None:
        origin = Origin(store.at, "region")
        tests = [
            test
            for axis, stride in self.grid.strides(store).items()
            for test in self._tests(axis, stride, bounds, origin)
        ]
        if not tests:
            return None
        return reduce(lambda a, b: self.exprs.apply("bitwise_and", [a, b], origin), tests)

    def _tests(self, axis: int, stride: Stride, bounds: bool, origin: Origin) -> list[Ref]:
        position = self.exprs.coordinate(axis, axis in self.grid.axes("cyclic"), origin)

        def against(name: str, bound: Bound) -> Ref:
            return self.exprs.apply(name, [position, self.exprs.bound(bound, axis, origin)], origin)

        ends = zip(("greater_equal", "less"), stride.span, WHOLE, strict=True)
        tests = [against(name, bound) for name, bound, end in ends if bounds and bound != end]
        if (step := stride.step) > 1:
            distance = against("subtract", stride.anchor)
            phase = (
                self.exprs.with_number(distance, "remainder", step)
                if step & (step - 1)
                else self.exprs.with_number(distance, "bitwise_and", step - 1)
            )
            tests.append(self.exprs.with_number(phase, "equal", 0))
        return tests
