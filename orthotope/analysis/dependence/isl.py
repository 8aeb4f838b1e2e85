"""The last resort, which always decides: the Integer Set Library."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from ...errors import needs_extra
from .elimination import Point, Row


def sample(rows: Sequence[Row], width: int) -> Point | Literal["no"]:
    """An integer point at which no row is negative."""
    with needs_extra():
        import islpy  # slow to import, and stencils do not need it
    names = [f"x{n}" for n in range(1, width)]
    bounds = [
        "".join(f"{a}*{name} + " for a, name in zip(row[1:], names, strict=True) if a)
        + f"{row[0]} >= 0"
        for row in rows
    ]
    point = islpy.Set(f"{{ [{', '.join(names)}] : {' and '.join(bounds)} }}").sample_point()
    if point.is_void():
        return "no"
    values = (point.get_coordinate_val(islpy.dim_type.set, n) for n in range(width - 1))
    return [1, *(int(str(value)) for value in values)]
