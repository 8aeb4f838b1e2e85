"""Settles the tests on position, such as k == 0, that come out the same away from the ends."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ...builder.ir.dtypes import BOOL, INT64
from ...builder.ir.graph import Apply, Const
from ...builder.ir.operations import COMPARISONS, evaluate
from ..boxes import Span
from .exprs import Coordinate, Extent, Ref
from .stages import Nest

_NEAR = 64  # cells from an end


class _Linear(NamedTuple):
    """position · i + extent · n + constant, along one axis."""

    axis: int | None = None
    position: int = 0
    extent: int = 0
    constant: int = 0

    def plus(self, other: _Linear, sign: int) -> _Linear | None:
        if None not in (self.axis, other.axis) and self.axis != other.axis:
            return None
        sums = (a + sign * b for a, b in zip(self[1:], other[1:], strict=True))
        return _Linear(other.axis if self.axis is None else self.axis, *sums)


def away_from_ends(
    nest: Nest, axes: Collection[int], overhang: int = 0
) -> tuple[Nest, dict[int, Span]]:
    """The nest without those tests, and where along each axis its first cell must then lie.

    That cell is at most `overhang` outside the grid, or else is not away from the ends.
    """
    forms: dict[Ref, _Linear | None] = {}
    known: dict[Ref, bool] = {}
    insets: dict[int, list[tuple[int, int]]] = {}
    wrapping: dict[int, list[tuple[int, int]]] = {}
    for ref in (ref for ref in nest.steps if ref.expr not in nest.inputs):
        args = nest.operands(ref)
        match ref.expr.op:
            case Const(value) if ref.expr.dtype == INT64 and abs(value) < 2**31:
                forms[ref] = _Linear(constant=int(value))
            case Extent(axis):
                forms[ref] = _Linear(axis, extent=1)
            case Coordinate(axis, wraps) if axis in axes and abs(ref.offset[axis]) <= _NEAR:
                forms[ref] = _Linear(axis, position=1, constant=ref.offset[axis])
                if wraps:
                    wrapping.setdefault(axis, []).append((-ref.offset[axis], ref.offset[axis]))
            case Apply(name) if args and all(arg in known for arg in args):
                if ref.expr.dtype == BOOL:
                    known[ref] = bool(evaluate(name, *(np.array(known[arg]) for arg in args)))
            case Apply(name) if len(args) == 2 and all(forms.get(arg) for arg in args):
                left, right = (forms[arg] or _Linear() for arg in args)
                form = left.plus(right, 1 if name == "add" else -1)
                if name in ("add", "subtract"):
                    forms[ref] = form
                elif name in COMPARISONS and form and (settled := _settled(name, form)):
                    known[ref], inset = settled
                    insets.setdefault(form.axis or 0, []).append(inset)
    spans = {
        axis: Span.inset(
            *map(max, zip(*each, *wrapping.get(axis, ()), (-overhang, -overhang), strict=True))
        )
        for axis, each in insets.items()
    }
    return nest.knowing(known), spans


def _settled(name: str, difference: _Linear) -> tuple[bool, tuple[int, int]] | None:
    """The outcome of comparing `difference` with zero, and the cells at an end that may differ."""
    _, slope, extent, constant = difference
    if abs(slope) != 1 or extent not in (0, -slope) or abs(constant) > _NEAR:
        return None
    sign = -slope if extent else slope
    outcome, at_zero = (bool(evaluate(name, np.array(x), np.array(0))) for x in (sign, 0))
    cells = (outcome != at_zero) - sign * constant - bool(extent)
    return outcome, (-2 * _NEAR, cells) if extent else (cells, -2 * _NEAR)
