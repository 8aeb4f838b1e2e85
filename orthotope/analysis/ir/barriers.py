"""What ends a time tile, on any back end."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ...errors import Location
from .stages import Stage


class Barrier(NamedTuple):
    what: str
    at: Location
    is_global: bool = True  # whether a cell depends on cells at any distance


def barrier(stage: Stage) -> Barrier | None:
    """Why the stages after this one cannot start on a tile as soon as it has finished that."""
    if not stage.on_grid:
        return None
    if stage.sweep is not None or stage.solves:
        return Barrier("a scan or a solve", stage.at)
    if total := next((output for output in stage.outputs if output.combine), None):
        return Barrier("a reduction", total.origin.at)
    if None in stage.domain:
        return Barrier("a value that lacks an axis", stage.at, is_global=False)
    if not stage.is_tileable:
        return Barrier("a value that is kept past the end of an axis", stage.at, is_global=False)
    return None


def barriers(stages: Iterable[Stage]) -> list[Barrier]:
    return list(dict.fromkeys(filter(None, map(barrier, stages))))
