"""Sliding windows: the few planes of a value that are held while a loop moves along an axis."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ...builder.ir.graph import Offset
from ..boxes import moved
from .stages import Ring, Stage


class Window(NamedTuple):
    lead: int  # the plane that enters it, counted from the plane of results
    depth: int  # the planes that it holds

    @classmethod
    def covering(cls, lead: int, read: Iterable[int]) -> Window:
        """From `lead` back to the oldest of these planes."""
        return cls(lead, lead - min(read) + 1)


def stream_axes(stage: Stage) -> tuple[int, ...]:
    """Those along which its nests advance together, a row at a time. The last is for vectors."""
    outer = stage.axes[:-1]
    shifted = (k for k, a in enumerate(outer) if any(n.reach[a] != (0, 0) for n in stage.nests))
    return outer[next(shifted, len(outer)) :]


def ring_reads(stage: Stage) -> dict[Ring, set[Offset]]:
    """Where each ring is read, counted from the cell of results that is being made."""
    found: dict[Ring, set[Offset]] = {ring: set() for ring in stage.rings}
    for nest in stage.nests:
        for source, offset in nest.accesses():
            if isinstance(source, Ring):
                found[source].add(tuple(high for _, high in moved(nest.reach, offset)))
    return found


def ring_windows(stage: Stage) -> dict[Ring, Window]:
    """Along the outermost axis that streams."""
    if not (axes := stream_axes(stage)):
        return dict.fromkeys(stage.rings, Window(0, 1))
    return {
        ring: Window.covering(ring.reach[axes[0]][1], (offset[axes[0]] for offset in offsets))
        for ring, offsets in ring_reads(stage).items()
    }
