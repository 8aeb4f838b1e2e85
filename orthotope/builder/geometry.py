"""Values that say where a cell is."""

from __future__ import annotations

from typing import Any, Literal

from . import nodes
from .ir.dtypes import BOOL, FLOAT64, INT64, Type
from .ir.graph import Geometry, Index, Size, Stretched
from .ir.statics import Owner
from .values import Value, as_operand, nodes_of

_WHOLE = Type(INT64, weak=True)


def index(owner: Owner | None, axis: int, is_local: bool = False) -> Value:
    return Value(nodes.leaf(Index(axis, is_local=is_local), _WHOLE, owner, [axis]))


def size(owner: Owner | None, axis: int, is_local: bool = False) -> Value:
    return Value(nodes.leaf(Size(axis, is_local), _WHOLE, owner))


def measure(axis: int, of: Literal["centre", "face", "width"], cell: Any) -> Value:
    """Of the cell with that index."""
    cells = nodes_of(as_operand(cell))
    return Value(nodes.derived(Geometry(axis, of), cells, Type(FLOAT64, weak=True)))


def is_stretched(axis: int) -> Value:
    return Value(nodes.leaf(Stretched(axis), Type(BOOL, weak=True)))
