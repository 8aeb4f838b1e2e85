"""Where work is done: in which stage, and in which of its loops."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ...builder.ir.graph import Offset
from ..boxes import Box, Reach, Region, hull, moved
from ..ir.effects import Output, PointDomain
from ..ir.exprs import Expr, Read, Sweep


class StageKey(NamedTuple):
    """A stage. Higher generations run first; those below 0 run once the arrays have changed."""

    generation: int
    domain: Box
    reduced: frozenset[int] = frozenset()  # the axes along which it reduces into arrays
    batches: int = 1
    sweep: Sweep | None = None
    entries: PointDomain | None = None
    strides: Region = ()  # the cells that it visits, if it skips any


class ComputeLevel(NamedTuple):
    """A loop of a stage. It lies `depth` shifts before the outputs, and is needed on `reach`."""

    depth: int
    reach: Reach


Uses: TypeAlias = set[tuple[ComputeLevel, Offset]]


@dataclass
class Placement:
    outputs: dict[StageKey, list[Output]] = field(default_factory=lambda: defaultdict(list))
    rings: dict[StageKey, dict[Expr, ComputeLevel]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    # What is kept between stages: the stage that makes each, and how the others read it.
    materialised: dict[Expr, tuple[StageKey | None, Read]] = field(default_factory=dict)


def level_for(uses: Uses) -> ComputeLevel:
    """The loop that would make an expression for all of these readers."""
    return ComputeLevel(
        max(level.depth + any(offset) for level, offset in uses),
        hull(moved(level.reach, offset) for level, offset in uses),
    )
