"""Refuses rules and regions that do not fit, before anything is compiled or allocated."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..builder import limits
from ..builder.dtypes import DType, fits, kind
from ..builder.errors import Location, WrongTypeError, WrongValueError, warn
from ..builder.graph import Fill, Length, Load, Reduce
from ..builder.kernels import Program, loaded_by, stored_by
from ..builder.rules import (
    Boundary,
    Dirichlet,
    Fixed,
    Mirror,
    Neumann,
    Rule,
    Sides,
    amount_of,
    statics_of,
)
from ..builder.statics import Static, check_owner
from .boxes import Reach
from .coordinates import check_coordinates
from .grid import Grid
from .regions import needs


class Padded(NamedTuple):
    """Something that a rule extends."""

    name: str
    dtype: DType
    axes: frozenset[int]
    at: Location | None = None

    @classmethod
    def of(cls, static: Static, part: int | None) -> Padded:
        return cls(repr(static.label(part)), static.dtype, frozenset(static.axes))


def check(program: Program, grid: Grid) -> None:
    for boundary in (grid.boundary, *grid.overrides.values()):
        _check_statics(program, boundary)
    _check_some_array_fits(program, grid.boundary)
    check_coordinates(program, grid)
    for (static, part), boundary in grid.overrides.items():
        for axis, rule in _rules(boundary, frozenset(static.axes)):
            _check_fit(rule, axis, Padded.of(static, part))
    by_default: dict[Static, Rule] = {}
    for kernel in program.kernels:
        for store in kernel.graph.stores:
            if store.region is not None:
                grid.strides(store)
            if row := store.values[0].row:
                _check_rows([row, Length(store.static, len(store.index))], grid, store.at)
        for node in kernel.graph.nodes:
            _check_rows([arg.row for arg in node.args if arg.row], grid, node.origin.at)
            if isinstance(node.op, Reduce) and node.op.level is not None:
                grid.level(node)
        for node, reach in needs(kernel.graph, grid.axes("filled"), grid.axes("open")).items():
            farthest = max(abs(n) for ends in reach for n in ends)
            fix = "shift less far, or make the axis cyclic."
            what = "the kernel reaches # cells past the end of an axis"
            limits.check(farthest, limits.REACH, what, fix, kernel.at)
            for part in node.parts if isinstance(node.op, Load | Fill) else ():
                if isinstance(node.op, Fill) and isinstance(node.op.rules, Static):
                    check_owner(node.op.rules.owner, program.owner, "the static in om.fill")
                boundary = grid.rules_at(node, part)
                if isinstance(node.op, Load):
                    padded = Padded.of(node.op.static, part)
                else:
                    _check_statics(program, boundary)
                    padded = Padded("the value in om.fill", node.dtype, node.axes, node.origin.at)
                for axis, rule in _rules(boundary, reached_axes(reach)):
                    _check_fit(rule, axis, padded)
                if isinstance(node.op, Load) and (node.op.static, part) not in grid.overrides:
                    for rule in filter(_sets_a_value, _sides_reached(boundary, reach)):
                        by_default[node.op.static] = rule
    _warn_about_coefficients(program, by_default)


def _check_rows(rows: list[Length], grid: Grid, at: Location) -> None:
    for one, other in itertools.pairwise(rows):
        if grid.length(one) != grid.length(other):
            raise WrongValueError(
                f"{grid.length(one)} entries from {one.table.name!r} meet {grid.length(other)} "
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


def _sides_reached(boundary: Boundary, reach: Reach) -> Iterator[Rule]:
    for sides, (low, high) in zip(boundary, reach, strict=True):
        if isinstance(sides, Sides):
            yield from [sides.lower] * (low < 0) + [sides.upper] * (high > 0)


def _check_statics(program: Program, boundary: Boundary) -> None:
    for static in statics_of(boundary):
        check_owner(static.owner, program.owner, f"the boundary's static {static.name!r}")
    for axis, rule in _rules(boundary, frozenset(range(len(boundary)))):
        profile = amount_of(rule)
        if isinstance(profile, Static) and axis in profile.axes:
            raise WrongValueError(
                f"{rule!r} is on axis {axis}, but its profile {profile.name!r} varies along it.",
                f"declare the profile with axes=... that leave out axis {axis}.",
            )
        if isinstance(profile, Static) and profile.table:
            raise WrongValueError(
                f"{rule!r} cannot read the table {profile.name!r}.",
                "store the entry in a scalar, or use an array that lacks this axis.",
            )
        if isinstance(profile, Static) and profile.components:
            raise WrongValueError(
                f"the profile {profile.name!r} of {rule!r} has components.",
                'declare one profile for each, and give them with override={("name", k): ...}.',
            )


def _check_some_array_fits(program: Program, boundary: Boundary) -> None:
    """A mask or a counter that is never shifted may not fit a rule, but some array must."""
    for axis, rule in _rules(boundary, frozenset(range(len(boundary)))):
        arrays = [Padded.of(static, None) for static in program.statics if axis in static.axes]
        if arrays and all(_misfit(rule, array) for array in arrays):
            _check_fit(rule, axis, arrays[0])


def _check_fit(rule: Rule, axis: int, padded: Padded) -> None:
    if reason := _misfit(rule, padded):
        raise MisfitError(
            f"{rule!r} on axis {axis} does not fit {padded.name}: {reason}.",
            "give it a rule that does, for an array through override={name: ...}.",
            padded.at,
        )


class MisfitError(WrongTypeError, WrongValueError):
    """A boundary rule does not suit the type or the axes of what it pads."""


def _misfit(rule: Rule, padded: Padded) -> str | None:
    dtype, amount = padded.dtype, amount_of(rule)
    if isinstance(rule, Dirichlet | Neumann) and kind(dtype) == 0:
        return "bool has no subtraction"
    if isinstance(rule, Mirror) and rule.sign < 0 and dtype.kind in "bu":
        return f"{dtype} has no negative numbers"
    if isinstance(amount, Static):
        if kind(amount.dtype) > kind(dtype):
            return f"{amount.name!r} is {amount.dtype}, which {dtype} cannot hold"
        if extra := set(amount.axes) - padded.axes:
            return f"the profile varies along axis {min(extra)}, which it lacks"
    elif amount is not None:
        whole = kind(dtype) == 2 or (np.isfinite(float(amount)) and amount == int(amount))
        if not whole or not fits(amount, dtype) or (kind(dtype) == 0 and amount not in (0, 1)):
            return f"{dtype} cannot hold {amount}"
    return None


def _sets_a_value(rule: Rule) -> bool:
    return isinstance(rule, Fixed | Dirichlet) or (isinstance(rule, Neumann) and rule.amount != 0)


def _warn_about_coefficients(program: Program, reached: dict[Static, Rule]) -> None:
    written, loaded = stored_by(*program.kernels), loaded_by(*program.kernels)
    if not any(static.axes for static in written & loaded):
        return  # nothing evolves, so the rule was meant for the inputs
    for static, rule in reached.items():
        if static not in written:
            warn(
                f"{rule!r} also pads {static.name!r}, a coefficient that no kernel writes.",
                f"give it its own rule, such as override={{{static.name!r}: om.Clamp()}}; "
                "naming the same rule there keeps it.",
            )
