"""The grid that back ends get: wider where it has faces, and with only the rules that they know."""

from __future__ import annotations

from dataclasses import replace

from ... import limits
from ...builder.formulas import UNREAD
from ...builder.ir import graph as ops
from ...builder.ir.boundaries import (
    Boundary,
    Neumann,
    Sides,
    has_normal_form,
)
from ...builder.ir.graph import Node
from ..semantics.grid import Grid
from .closures import Closures
from .ghosts import Wall


class CoreGrid:
    def __init__(self, grid: Grid, closures: Closures) -> None:
        self.grid, self.closures = grid, closures
        fixed = (axis for axis in range(grid.ndim) if grid.ruler(axis).stretched)
        self.sizes = {axis: range(grid.shape[axis], grid.shape[axis] + 1) for axis in fixed}
        self.core = replace(
            grid,
            shape=tuple(n + (axis in grid.staggered) for axis, n in enumerate(grid.shape)),
            boundary=self._native(grid.boundary),
            overrides={key: self._native(rules) for key, rules in grid.overrides.items()},
            staggered=frozenset(),
            widened=grid.staggered,
            expanded_from=grid,
        )

    def _native(self, boundary: Boundary) -> Boundary:
        """Where a back end cannot pad, it may put anything outside."""
        return tuple(
            UNREAD if isinstance(each, Sides) and not self._is_native(each, axis) else each
            for axis, each in enumerate(boundary)
        )

    def _is_native(self, sides: Sides, axis: int) -> bool:
        is_scaled = any(isinstance(x, Neumann) and x.amount != 0 for x in sides.rules)
        is_plain = axis not in self.grid.staggered and not (is_scaled and self.grid.domain[axis])
        return is_plain and all(map(has_normal_form, sides.rules))

    def is_padded_here(self, node: Node) -> bool:
        if not isinstance(node.op, ops.Load | ops.Pad):
            return False
        axes = node.axes & self.grid.axes("filled")
        every = ((self.grid.rules_at(node, k)[axis], axis) for k in node.parts for axis in axes)
        is_native = all(self._is_native(x, axis) for x, axis in every if isinstance(x, Sides))
        return not is_native or bool(getattr(node.op, "accuracy", 0))

    def needs(self, wall: Wall, entry: int) -> None:
        """An export must have that entry. If it is the last or beyond, the size cannot change."""
        cells, known = self.grid.shape[wall.axis], self.sizes.get(wall.axis, range(limits.CELLS))
        is_fixed = entry >= wall.entries - bool(wall.accuracy or wall.on_faces)
        least = cells if is_fixed else max(known.start, entry + 1)
        self.sizes[wall.axis] = range(least, cells + 1 if is_fixed else known.stop)
