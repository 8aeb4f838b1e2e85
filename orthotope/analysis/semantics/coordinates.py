"""Refuses a coordinate that could be measured from a wall or from the first cell."""

from __future__ import annotations

from collections.abc import Iterator

from ...builder.ir.boundaries import AxisRule, Dirichlet, Neumann, Robin, Rule, Sides
from ...builder.ir.graph import Index, Pad
from ...builder.ir.program import Program
from ...errors import WrongValueError
from .grid import Grid


def check_coordinates(program: Program, grid: Grid) -> None:
    for node in (node for kernel in program.kernels for node in kernel.graph.nodes):
        if isinstance(node.op, Index) and node.op.is_unplaced:
            (axis,) = node.axes
            along = (each for each in _rules(program, grid, axis) if isinstance(each, Sides))
            for wall in (rule for sides in along for rule in sides.rules if _is_on_face(rule)):
                raise WrongValueError(
                    f"the coordinate of axis {axis} could be 0 at the wall {wall!r} or at the "
                    "first cell, half a cell from it: om.discretize was given only a width.",
                    "give the first cell's centre too: {x: (h / 2, h)} puts 0 at the wall, and "
                    "{x: (0, h)} at that cell. Or pass the coordinates alone, and build a domain.",
                    node.origin.at,
                )


def _is_on_face(rule: Rule) -> bool:
    return isinstance(rule, Dirichlet | Neumann | Robin) or getattr(rule, "about", None) == "face"


def _rules(program: Program, grid: Grid, axis: int) -> Iterator[AxisRule]:
    yield grid.boundary[axis]
    yield from (rules[axis] for (array, _), rules in grid.overrides.items() if axis in array.axes)
    for node in (node for kernel in program.kernels for node in kernel.graph.nodes):
        if isinstance(node.op, Pad) and axis in node.axes:
            yield from (grid.rules_at(node, part)[axis] for part in node.parts)
