"""What ends a time tile, on any back end."""

from __future__ import annotations

from typing import NamedTuple

from ...errors import Location
from .stages import Stage


class Barrier(NamedTuple):
    what: str
    at: Location


def barrier(stage: Stage) -> Barrier | None:
    """Why the stages after this one cannot start on a tile as soon as it has finished that."""
    if not stage.on_grid:
        return None
    if stage.sweep is not None or stage.solves:
        return Barrier("a scan or a solve", stage.at)
    if total := next((output for output in stage.outputs if output.combine), None):
        return Barrier("a reduction", total.origin.at)
    if stage.gathered:
        return Barrier("a gather", stage.at)
    if stage.fills_table:
        return Barrier("a move to a coarser grid", stage.at)
    if None in stage.domain:
        return Barrier("a value that lacks an axis", stage.at)
    if not stage.is_tileable:
        return Barrier("a value that is kept past the end of an axis", stage.at)
    return None
