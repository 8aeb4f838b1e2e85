"""Which walls need more than their usual cells outside, to keep the order of a scheme."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ...builder.ir.boundaries import Clamp, Dirichlet, Neumann, Robin, Rule, Sides
from ...builder.ir.dtypes import is_float, is_inexact
from ...builder.ir.graph import Node, Pad
from ...builder.ir.program import Program
from ...builder.ir.statics import Static
from ..semantics.coefficients import evolving
from ..semantics.grid import Grid


@dataclass(frozen=True)
class Closures:
    program: Program
    grid: Grid

    def are_needed(self, fill: Node) -> bool:
        every = (self.grid.rules_at(fill, part) for part in fill.parts)
        along = ((x[axis], axis) for x in every for axis in fill.axes)
        ends = (
            (x.rules[end], axis, end) for x, axis in along if isinstance(x, Sides) for end in (0, 1)
        )
        return any(self.accuracy(fill, *each) for each in ends)

    def accuracy(self, node: Node, rule: Rule, axis: int, end: int) -> int:
        """That which one wall of a fill must have, or 0 if its usual cells will do."""
        if not isinstance(op := node.op, Pad) or not op.accuracy:
            return 0
        if not isinstance(rule, Clamp):
            is_high = op.accuracy > 2 and is_inexact(node.dtype)
            return op.accuracy * (is_high and isinstance(rule, Dirichlet | Neumann | Robin))
        # A coefficient that repeats its end is off by a cell's width, in the flux through the wall.
        others = (each[axis] for each in (self.grid.boundary, *self.grid.overrides.values()))
        walls = (each.rules[end] for each in others if isinstance(each, Sides))
        matters = any(_feels_coefficients(each, op.accuracy) for each in walls)
        is_coefficient = matters and isinstance(op.rules, Static) and op.rules not in self._evolving
        return op.accuracy * (is_coefficient and is_float(node.dtype))

    @cached_property
    def _evolving(self) -> set[Static]:
        return evolving(self.program)


def _feels_coefficients(wall: Rule, accuracy: int) -> bool:
    if accuracy > 2:
        return isinstance(wall, Dirichlet | Neumann | Robin)
    return isinstance(wall, Robin) or (isinstance(wall, Neumann) and wall.amount != 0)
