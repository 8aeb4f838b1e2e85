"""Refuses rules and regions that do not fit, before anything is compiled or allocated."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from operator import gt
from typing import Any, NamedTuple

import numpy as np

from ... import limits
from ...builder import nodes
from ...builder.ir.axes import TableAxis
from ...builder.ir.boundaries import (
    Boundary,
    Dirichlet,
    Formula,
    Mirror,
    Neumann,
    Robin,
    Rule,
    Sides,
    amounts_in,
    per_axis,
    statics_of,
)
from ...builder.ir.dtypes import DType, fits, is_bool, is_complex, is_inexact, is_integer, kind
from ...builder.ir.graph import Gather, Graph, Load, Lookup, Node, Pad, Reduce, Scan, Solve, Take
from ...builder.ir.program import Program
from ...builder.ir.statics import Static, check_owner
from ...errors import Location, OutOfRangeError, WrongTypeError, WrongValueError
from ..boxes import Reach
from .bounds import required_regions, valid_regions
from .coefficients import check_coefficients
from .coordinates import check_coordinates
from .grid import Grid
from .overflow import check_overflow
from .reads import Reads


class Extended(NamedTuple):
    """Something that a rule extends."""

    name: str
    dtype: DType
    axes: frozenset[int]
    at: Location | None = None

    @classmethod
    def of(cls, static: Static, part: int | None) -> Extended:
        return cls(repr(static.label(part)), static.dtype, frozenset(static.axes))


def check(program: Program, grid: Grid) -> None:
    for boundary in (grid.boundary, *grid.overrides.values()):
        _check_statics(program, boundary)
    _check_some_array_fits(program, grid)
    check_coordinates(program, grid)
    for (static, part), boundary in grid.overrides.items():
        for axis, rule in _rules(boundary, frozenset(static.axes)):
            check_fit(rule, axis, Extended.of(static, part), grid)
    for kernel in program.kernels:
        for pad in (x.op for x in kernel.graph.nodes if isinstance(x.op, Pad)):
            if isinstance(pad.rules, Static):
                check_owner(pad.rules.owner, program.owner, "the static in om.fill")
        has_lookups = any(isinstance(node.op, Lookup) for node in kernel.graph.nodes)
        reads = Reads.of(kernel.graph, grid) if grid.staggered or has_lookups else None
        for store in kernel.graph.stores:
            if store.region is not None:
                grid.strides(store)
            if store.index:
                _check_indices(store.static, store.index, grid, store.at)
            if row := store.values[0].row:
                _check_rows([row, TableAxis(store.static, len(store.index))], grid, store.at)
        for node in kernel.graph.nodes:
            _check_rows([arg.row for arg in node.args if arg.row], grid, node.origin.at)
            if isinstance(node.op, Gather) and node.op.level is not None:
                grid.level(node, reads.faces[node.args[0]] if reads else ())
            steps = node.op.body.steps if isinstance(node.op, Scan) else ()
            for step in (node, *steps):
                if isinstance(step.op, Take):
                    _check_indices(step.op.table, step.args, grid, step.origin.at)
        for node, reach in required_regions(
            kernel.graph, grid.axes("filled"), grid.axes("open")
        ).items():
            farthest = max(abs(n) for ends in reach for n in ends)
            fix = "shift less far, or make the axis cyclic."
            what = "the kernel reaches # cells past the end of an axis"
            limits.check(farthest, limits.REACH, what, fix, kernel.at)
            for part in node.parts if isinstance(node.op, Load | Pad) else ():
                boundary = grid.rules_at(node, part)
                if isinstance(node.op, Load):
                    padded = Extended.of(node.op.static, part)
                elif isinstance(node.op, Pad) and reads and isinstance(node.op.rules, Static):
                    padded = Extended.of(node.op.rules, part)._replace(dtype=node.dtype)
                else:
                    _check_statics(program, boundary)
                    _check_solve_has_walls(node, grid)
                    padded = Extended("the value in om.fill", node.dtype, node.axes, node.origin.at)
                passed = _rules(boundary, reached_axes(reach))
                for axis, rule in reads.walls_passed(node, part) if reads else passed:
                    check_fit(rule, axis, padded, grid)
        _check_margins(kernel.graph, grid)
    check_coefficients(program, grid)
    check_overflow(program, grid)


def _check_indices(table: Static, indices: Sequence[Node], grid: Grid, at: Location) -> None:
    for dimension, (index, size) in enumerate(zip(indices, grid.tables[table], strict=False)):
        if (number := nodes.literal(nodes.bare(index))) is not None and not 0 <= number < size:
            raise OutOfRangeError(
                f"the index {number} lies outside the table {table.name!r}, which has {size} "
                f"entries along dimension {dimension}. An index never counts from the end.",
                f"use 0 to {size - 1}.",
                at,
            )


def _check_solve_has_walls(padded: Node, grid: Grid) -> None:
    """`om.fill` leaves an open axis alone, but a solve would lose the wall that it was given."""
    match padded.op, padded.args[0].op:
        case Pad(rules), Solve(axis, walls="filled") if not isinstance(rules, Static):
            has_wall = isinstance(per_axis(rules, grid.ndim, padded.origin.at)[axis], Sides)
            if has_wall and axis in grid.axes("open"):
                raise WrongValueError(
                    f"the solve is given a wall on axis {axis}, which is open and so has none.",
                    "give that axis a wall in build too, or pass fill=False.",
                    padded.origin.at,
                )


def _check_margins(graph: Graph, grid: Grid) -> None:
    """Any kernel can widen the margins, and with them a reduction that never asked for them."""
    lost = valid_regions(graph, grid.axes("open")) if any(map(any, grid.margins)) else {}
    for node in lost:
        if isinstance(op := node.op, Reduce) and op.is_unsaid:
            (operand,) = node.args
            for axis in op.along(grid.ndim):
                counts = any(map(gt, grid.margins[axis], lost[operand][axis] or (0, 0)))
                if counts and (axis in operand.axes or op.combine == "add"):
                    raise WrongValueError(
                        f"this reduction would count the margins {grid.margins[axis]} of the open "
                        f"axis {axis}, which may hold anything.",
                        "pass interior=True to leave them out, or interior=False to count them.",
                        node.origin.at,
                    )


def _check_rows(rows: list[TableAxis], grid: Grid, at: Location) -> None:
    for one, other in itertools.pairwise(rows):
        if grid.size(one) != grid.size(other):
            raise WrongValueError(
                f"{grid.size(one)} entries from {one.table.name!r} meet {grid.size(other)} "
                f"from {other.table.name!r}.",
                "give both tables one entry for each point.",
                at,
            )


def reached_axes(reach: Reach) -> frozenset[int]:
    return frozenset(axis for axis, along in enumerate(reach) if along != (0, 0))


def _rules(boundary: Boundary, axes: frozenset[int]) -> Iterator[tuple[int, Rule]]:
    for axis, sides in enumerate(boundary):
        if axis in axes and isinstance(sides, Sides):
            yield from ((axis, rule) for rule in sides.rules)


def _check_statics(program: Program, boundary: Boundary) -> None:
    for static in statics_of(boundary):
        check_owner(static.owner, program.owner, f"the boundary's static {static.name!r}")
    for axis, rule in _rules(boundary, frozenset(range(len(boundary)))):
        for amount in amounts_in(rule):
            if isinstance(amount, Static):
                _check_profile(amount, rule, axis)
            elif isinstance(amount, Formula) and axis in amount.node.axes:
                raise WrongValueError(
                    f"a wall on {program.owner.label(axis)} has a formula that varies along it.",
                    "give each axis a rule of its own, and write the wall's position as a number; "
                    "om.at reads an array at the wall.",
                    amount.node.origin.at,
                )


def _check_profile(profile: Static, rule: Rule, axis: int) -> None:
    if axis in profile.axes:
        raise WrongValueError(
            f"{rule!r} is on axis {axis}, but its profile {profile.name!r} varies along it.",
            f"declare the profile with axes=... that leave out axis {axis}.",
        )
    if profile.table:
        raise WrongValueError(
            f"{rule!r} cannot read the table {profile.name!r}.",
            "store the entry in a scalar, or use an array that lacks this axis.",
        )
    if profile.components:
        raise WrongValueError(
            f"the profile {profile.name!r} of {rule!r} has components.",
            'declare one profile for each, and give them with override={("name", k): ...}.',
        )


def _check_some_array_fits(program: Program, grid: Grid) -> None:
    """A mask or a counter that is never shifted may not fit a rule, but some array must."""
    for axis, rule in _rules(grid.boundary, frozenset(range(grid.ndim))):
        arrays = [Extended.of(static, None) for static in program.statics if axis in static.axes]
        if arrays and all(_misfit(rule, axis, array, grid) for array in arrays):
            check_fit(rule, axis, arrays[0], grid)


def check_fit(rule: Rule, axis: int, padded: Extended, grid: Grid) -> None:
    if reason := _misfit(rule, axis, padded, grid):
        raise MisfitError(
            f"{rule!r} on axis {axis} does not fit {padded.name}: {reason}.",
            "give it a rule that does, for an array through override={name: ...}.",
            padded.at,
        )


class MisfitError(WrongTypeError, WrongValueError):
    """A boundary rule does not suit the type or the axes of what it pads."""


def _misfit(rule: Rule, axis: int, padded: Extended, grid: Grid) -> str | None:
    dtype, is_scaled = padded.dtype, isinstance(rule, Neumann) and rule.amount != 0
    if isinstance(rule, Dirichlet | Neumann | Robin) and is_bool(dtype):
        return "bool has no subtraction"
    if isinstance(rule, Mirror) and rule.sign < 0 and dtype.kind in "bu":
        return f"{dtype} has no negative numbers"
    if is_integer(dtype) and (isinstance(rule, Robin) or (is_scaled and grid.domain[axis])):
        return f"{dtype} has no fractions"
    return next(filter(None, (_misfit_of(amount, padded) for amount in amounts_in(rule))), None)


def _misfit_of(amount: Any, padded: Extended) -> str | None:
    dtype = padded.dtype
    if isinstance(amount, Static | Formula):
        value = amount if isinstance(amount, Static) else amount.node
        name, what = ("it", "formula") if isinstance(value, Node) else (repr(value.name), "profile")
        if kind(value.dtype) > kind(dtype):
            return f"{name} is {value.dtype}, which {dtype} cannot hold"
        if extra := set(value.axes) - padded.axes:
            return f"the {what} varies along axis {min(extra)}, which it lacks"
        return None
    if isinstance(amount, complex):
        return None if is_complex(dtype) else f"{dtype} cannot hold {amount}"
    whole = is_inexact(dtype) or (np.isfinite(float(amount)) and amount == int(amount))
    if not whole or not fits(amount, dtype) or (is_bool(dtype) and amount not in (0, 1)):
        return f"{dtype} cannot hold {amount}"
    return None
