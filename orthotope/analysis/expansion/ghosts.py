"""What a wall puts in the cells outside, in terms of those inside.

Dirichlet's, Neumann's and Robin's walls are one condition, a·u + b·∂u/∂n = c. A cell outside gets
the value of the polynomial that meets it and passes through some entries inside: the mirror image
alone, or as many as the order of a scheme needs.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from ...builder import geometry, nodes
from ...builder.functions import cast, maximum, where
from ...builder.ir.boundaries import Clamp, Dirichlet, Fixed, Mirror, Neumann, Robin, Rule
from ...builder.ir.dtypes import Type
from ...builder.values import Value
from ...errors import WrongValueError
from ...mathematics.weights import lagrange
from ..semantics.grid import Grid
from ..semantics.reads import holds


def is_number(x: Any, number: int) -> bool:
    return not isinstance(x, Value) and x == number


def typed(x: Any, type: Type) -> Value:
    if isinstance(x, Fraction):
        x = int(x) if x.denominator == 1 and abs(x) < 2**62 else float(x)
    return Value(nodes.converted(cast(x, type.dtype)._node, type))


def _times(x: Any, y: Any) -> Any:
    return 0 if is_number(x, 0) or is_number(y, 0) else x * y


class Extension(NamedTuple):
    """factor · u[first] + Σ slope · (u[k] − u[first]) + rest, where u[0] is next to the wall.

    Differences keep a constant exact, however large the weights.
    """

    first: int
    factor: Any
    slopes: Mapping[int, Any]
    rest: Any = None

    def weight(self, k: int) -> Any:
        return self.factor - sum(self.slopes.values()) if k == self.first else self.slopes.get(k, 0)

    def value(self, entry: Callable[[int], Any], type: Type) -> Any:
        if is_number(self.factor, 0) and not self.slopes:
            return typed(self.rest, type)
        first = entry(self.first)
        if is_number(self.factor, -1):
            total = -first if self.rest is None else self.rest - first
        else:
            total = first if is_number(self.factor, 1) else typed(self.factor, type) * first
            total = total if self.rest is None else total + self.rest
        for k, slope in self.slopes.items():
            total = total + typed(slope, type) * (entry(k) - first)
        return total


@dataclass(frozen=True, eq=False)
class Wall:
    """One end of an axis, as one value meets it."""

    rule: Rule
    grid: Grid
    axis: int
    is_upper: bool
    on_faces: bool
    type: Type
    amount: Callable[[Any], Any]  # gives a rule's amount as a number or a value
    accuracy: int = 0  # of the scheme whose order it must keep

    @property
    def entries(self) -> int:
        return self.grid.shape[self.axis] + self.on_faces

    @cached_property
    def _condition(self) -> tuple[Any, Any, Any]:
        """With lengths in cells, unless the axis is stretched."""
        rule, ruler = self.rule, self.grid.domain[self.axis]
        assert isinstance(rule, Fixed | Dirichlet | Neumann | Robin)
        *factors, c = map(self.amount, rule.amounts)
        width = geometry.measure(self.axis, "width", 0) if ruler and not ruler.stretched else None
        if isinstance(rule, Neumann):
            return 0, 1, c if width is None else _times(c, width)
        a, b = factors or (1, 0)
        return a, b if width is None else _times(b, 1 / width), c

    @cached_property
    def held(self) -> tuple[Any, Value] | None:
        """Where it sets the entry that lies on it, and to what."""
        if not self.on_faces or isinstance(self.rule, Clamp | Mirror | Neumann):
            return None
        a, b, c = self._condition
        if is_number(a, 0) or not (holds(self.rule) or isinstance(b, Value)):
            return None
        return b == 0, typed(c if is_number(a, 1) else c / a, self.type)

    def value(self, d: int, entry: Callable[[int], Any]) -> Any:
        """That of the cell d places outside."""
        found = self.extension(d).value(entry, self.type)
        if isinstance(self.rule, Clamp) and self.accuracy and self.entries > 2:
            return self._limited(d, found, entry)
        if self.held and isinstance(self.held[0], Value):
            fixed = replace(self, rule=Dirichlet(0), amount=lambda _: self.held and self.held[1])
            return where(self.held[0], fixed.value(d, entry), found)
        return found

    def _limited(self, d: int, smooth: Any, entry: Callable[[int], Any]) -> Any:
        """Past a jump near the wall, a polynomial would make a coefficient negative or vast."""
        line = [entry(k) for k in range(min(max(self.accuracy, 3), self.entries))]
        slopes = highest = [one - other for one, other in itertools.pairwise(line)]
        near, far, *_ = slopes
        cautious = line[0] + d * where(near * far > 0, where(abs(near) < abs(far), near, far), 0)
        while len(highest) > 1:
            highest = [one - other for one, other in itertools.pairwise(highest)]
        is_smooth = 2 * abs(highest[0]) <= functools.reduce(maximum, map(abs, slopes))
        return cautious if self.accuracy == 2 else where(is_smooth, smooth, cautious)

    def anywhere(self, d: Any, image: Any, value: Any) -> Any:
        """That of a cell whose depth d is a value, from the `value` of the entry `image`."""
        if isinstance(self.rule, Mirror):
            return -value
        a, b, c = self._condition
        if isinstance(self.rule, Fixed):
            return typed(c, self.type)
        if is_number(b, 0):
            return 2 * typed(c if is_number(a, 1) else c / a, self.type) - value
        if self.grid.ruler(self.axis).stretched:
            apart = 2 * self._distance(image, True)
        else:
            apart = d + image
        if is_number(a, 0):
            return value + typed(apart, self.type) * typed(
                c if is_number(b, 1) else c / b, self.type
            )
        if self.on_faces:
            raise WrongValueError(
                f"a gather cannot read through {self.rule!r}, in a value that lies on that wall.",
                "give the value other walls for it, as in om.gather(om.fill(v, om.Clamp()), ...).",
            )
        share = apart / (b + a * apart / 2)
        return value + typed(share, self.type) * (typed(c, self.type) - typed(a, self.type) * value)

    def extension(self, d: int) -> Extension:
        match self.rule:
            case Fixed():
                return Extension(0, 0, {}, self._condition[2])
            case Clamp():
                through = range(min(self.accuracy, self.entries) or 1)
                arms = [
                    self._distance(k, len(through) > 1) - self._distance(-d, len(through) > 1)
                    for k in through
                ]
                return Extension(0, 1, dict(zip(through[1:], lagrange(0, arms)[1:], strict=True)))
            case Mirror(about, sign):
                is_between = not self.on_faces and about == "face"
                return Extension((d - is_between) * (is_between or self.entries > 1), sign, {})
        return self._polynomial(d)

    def _polynomial(self, d: int) -> Extension:
        (a, b, c), through = self._condition, self._through(d)
        is_to_scale = self.accuracy > 0 or not (
            is_number(b, 0) or is_number(a, 0) & is_number(c, 0)
        )
        ghost, *inside = (self._distance(k, is_to_scale) for k in (-d, *through))
        # The polynomial through those entries, plus a multiple of the one that vanishes at them.
        at_wall = math.prod(-s for s in inside)
        slope = sum(math.prod(-s for s in inside if s is not skipped) for skipped in inside)
        if is_number(divisor := _times(a, at_wall) - _times(b, slope), 0):
            raise WrongValueError(
                f"no cell past the wall can meet {self.rule!r}, with cells of this width.",
                "check the signs: n points outwards, so a and b agree where the wall drains.",
            )
        share = math.prod(ghost - s for s in inside) / divisor
        columns = lagrange(0, [s - ghost for s in inside]), lagrange(0, inside), lagrange(1, inside)
        weights = {
            k: plain + _times(share, _times(b, rise) - _times(a, level))
            for k, plain, level, rise in zip(through, *columns, strict=True)
        }
        first, *others = through
        slopes = {k: weights[k] for k in others if not is_number(weights[k], 0)}
        rest = typed(share, self.type) * typed(c, self.type)
        return Extension(first, 1 - _times(share, a), slopes, rest)

    def _through(self, d: int) -> Sequence[int]:
        is_value = is_number(self._condition[1], 0)
        if not self.accuracy:
            return [d - 1] if not self.on_faces else [d] if is_value else [d, 0]
        # A value on the wall needs one degree less. Above 5, waves would grow there.
        degree, first = max(self.accuracy - is_value, 4), int(self.on_faces and is_value)
        return range(first, min(first + degree, self.entries))

    def _distance(self, k: int, is_to_scale: bool) -> Any:
        """Of an entry from the wall, inwards."""
        if not (is_to_scale and self.grid.ruler(self.axis).stretched):
            return k + Fraction(not self.on_faces, 2)
        wall, number = (
            (self.grid.shape[self.axis], self.entries - 1 - k) if self.is_upper else (0, k)
        )
        entry = geometry.measure(self.axis, "face" if self.on_faces else "centre", number)
        return (entry - geometry.measure(self.axis, "face", wall)) * (-1 if self.is_upper else 1)
