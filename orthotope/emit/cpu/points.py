"""Lowers a stage that is not on the grid to a C++ function."""

from __future__ import annotations

from ...analysis.ir.plan import KernelPlan
from ...analysis.ir.stages import Stage
from ..common.addressing import BATCH, STATE
from ..common.point_loops import EntryStage
from ..syntax import cxx
from ..syntax.names import Globals
from .scratch import BOX
from .stage import extents


def lower_entries(stage: Stage, kernel: KernelPlan, names: Globals) -> list[cxx.Statement]:
    lowering = EntryStage(stage, kernel, names)
    body, clear = lowering.entry(BOX), lowering.clear()
    if stage.entries:
        body = [*clear, cxx.For(BATCH, 0, stage.entries.length, body), *lowering.results()]
    arrays = {names[kernel.home(b)]: None for b in (*stage.reads, *stage.writes) if b.rank}
    views = [cxx.Let("const auto", cxx.Name(name), cxx.Member(STATE, name)) for name in arrays]
    return [*extents(len(stage.domain)), *views, *lowering.memory.accessors, *body]
