"""What a pass knows, besides the kernel."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..ir.buffers import Buffer
from ..schedule import Schedule
from ..semantics.grid import Grid
from .simplify import ExprBuilder


class KeepPolicy(NamedTuple):
    """Which shifted values are kept, and which of those get rings."""

    choice: str  # as in Schedule.keep
    saving: int = 12  # the operations in each cell that keeping a value must save
    deepest: float = math.inf  # a value that lies more shifts before the outputs gets a stage

    @classmethod
    def of(cls, schedule: Schedule) -> KeepPolicy:
        return cls(schedule.keep, deepest=math.inf if schedule.split is None else schedule.split)


@dataclass(frozen=True, kw_only=True)
class Context:
    grid: Grid  # as the user wrote it
    schedule: Schedule  # the kernel's own
    math: str
    keeping: KeepPolicy | None = None  # in place of the schedule's
    # A store to a small region is merged into its whole array, or else has loops of its own. Those
    # mask the cells that it skips, or stride over them.
    regions: Literal["merged", "masked", "strided"] = "strided"
    reducing: tuple[int, ...] = ()  # the axes along which solves are by cyclic reduction
    contracts: bool = False  # whether fused multiply-adds are chosen here, and not by a compiler
    spares: tuple[Buffer, ...] = ()  # the memory that earlier kernels leave free

    def new_exprs(self) -> ExprBuilder:
        return ExprBuilder(self.grid.ndim, reciprocals=self.math == "fast")
