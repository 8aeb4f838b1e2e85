"""Differences and interpolation along one axis of the domain, which may be stretched."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from ..builder import geometry
from ..builder.functions import shift, where
from ..builder.ir.statics import Owner
from .stencils import Stencil
from .weights import lagrange


def whole_weights(stencil: Stencil) -> Fraction:
    """The unit that makes them whole. They are then exact, so a constant has no derivative."""
    weights = stencil.coefficients.values()
    unit = Fraction(1, math.lcm(*(a.denominator for a in weights)))
    return unit * (math.gcd(*(int(a / unit) for a in weights)) or 1)


def along_domain(
    v: Any, stencil: Stencil, order: int, axis: int, faces: tuple[bool, bool], owner: Owner | None
) -> Any:
    """What `stencil` does to even cells of width 1, on its points of the domain.

    `faces` says whether `v` lies on the faces, and whether the result does.
    """
    width = geometry.measure(axis, "width", geometry.index(owner, axis))
    unit = whole_weights(stencil)
    even = (
        float(unit) / math.prod([width] * order or [where(True, 1.0, width)]) * (stencil / unit)(v)
    )
    offsets = [offset[axis] for offset in stencil.coefficients]
    offsets = list(range(min(offsets), max(offsets) + 1))

    def position(cell: int, is_face: bool) -> Any:
        """From the lower face of the present cell. Positions would jump at a cyclic end."""
        between = sum(shift(width, -k, axis=axis) for k in range(min(cell, 0), max(cell, 0)))
        face = between if cell >= 0 else -between
        return face if is_face else face + shift(width, -cell, axis=axis) * 0.5

    weights = lagrange(order, [position(k, faces[0]) - position(0, faces[1]) for k in offsets])
    terms = [w * (shift(v, -k, axis=axis) - v) for k, w in zip(offsets, weights, strict=True) if k]
    return where(
        geometry.is_stretched(axis), sum(terms[1:], terms[0] if order else v + terms[0]), even
    )
