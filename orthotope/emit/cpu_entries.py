"""When and how the CPU runs a stage that is not on the grid, without ending a pass if it can."""

from __future__ import annotations

from collections import Counter

from ..analysis.boxes import here, whole
from ..analysis.plan import KernelPlan, Plan
from ..analysis.stages import Stage
from ..analysis.terms import Buffer, Listed
from . import loops as ir
from .cpu_stage import extents
from .cpu_workspace import BOX
from .entries import EntryStage
from .memory import BATCH, STATE
from .names import Globals

_MOST_WAITING = 16384  # points; each tile of a pass looks at them all


def lower_entries(stage: Stage, kernel: KernelPlan, names: Globals) -> list[ir.Statement]:
    lowering = EntryStage(stage, kernel, names)
    body, clear = lowering.entry(BOX), lowering.clear()
    if stage.entries:
        body = [*clear, ir.For(BATCH, 0, stage.entries.length, body, reverse=bool(clear))]
    arrays = {names[kernel.home(b)]: None for b in (*stage.reads, *stage.writes) if b.rank}
    views = [ir.Let("const auto", ir.Name(name), ir.Member(STATE, name)) for name in arrays]
    return [*extents(len(stage.domain)), *views, *lowering.memory.accessors, *body]


class Waiting:
    """Knows which stages of entries can run while earlier stages still wait for their pass."""

    def __init__(self, plan: Plan) -> None:
        graphs = [kernel.graph for kernel in plan.program.kernels]
        stores = Counter(store.static for graph in graphs for store in graph.stores)
        read = {table for graph in graphs for table in graph.tables_read}
        tables = {table: Buffer.on(plan.grid, table) for table in plan.grid.tables}
        self._unseen = {
            b for table, b in tables.items() if stores[table] == 1 and table not in read
        }
        self._constant = {buffer for table, buffer in tables.items() if not stores[table]}
        stages = (stage for kernel in plan.kernels.values() for stage in kernel.stages)
        terms = (term for stage in stages for group in stage.groups for term, _ in group.steps)
        listings = (t.op.listing(plan.grid.ndim) for t in terms if isinstance(t.op, Listed))
        self._has_copies = all(listing.copies > 1 for listing in listings)

    def allows(self, stage: Stage) -> bool:
        """Its writes must go where no waiting stage looks, and keep their order."""
        lists = {output.buffer for output in stage.outputs if output.at and self._has_copies}
        arrays = (buffer for buffer in stage.writes if buffer.rank)
        if not all(b in (lists if b.role == "kept" else self._unseen) for b in arrays):
            return False
        if not stage.entries or not stage.entries.cell:
            return True
        locator = Stage(stage.domain, stage.groups[:1])
        return stage.entries.length <= _MOST_WAITING and self._constant.issuperset(locator.reads)


def rides_along(stage: Stage, kernel: KernelPlan) -> bool:
    """Whether samples can be taken in each tile just before the next stage overwrites it."""
    zero, later = here(len(stage.domain)), kernel.stages[kernel.stages.index(stage) + 1 :]
    around = {kernel.home(b) for b, reach in stage.reads.items() if b.axes and reach != zero}
    following = next((each for each in later if each.on_grid and each in kernel.before), None)
    if following is None or following.domain != whole(range(len(zero)), len(zero)):
        return not around
    return around.isdisjoint(map(kernel.home, following.writes))
