"""Which stages that are not on the grid can run without ending a time tile."""

from __future__ import annotations

from collections import Counter

from ..boxes import here, whole
from ..ir.buffers import Buffer
from ..ir.exprs import ScatterIndex
from ..ir.plan import KernelPlan, Plan
from ..ir.stages import Stage

_MOST_WAITING = 16384  # points; each tile of a time tile looks at them all


class Overtaking:
    """Knows which stages of entries can run while earlier stages still wait for their time tile."""

    def __init__(self, plan: Plan) -> None:
        graphs = [kernel.graph for kernel in plan.program.kernels]
        stores = Counter(store.static for graph in graphs for store in graph.stores)
        read = {table for graph in graphs for table in graph.tables_read}
        tables = {table: Buffer.on(plan.grid, table) for table in plan.grid.tables}
        self._unseen = {
            b for table, b in tables.items() if stores[table] == 1 and table not in read
        }
        self._constant = {buffer for table, buffer in tables.items() if not stores[table]}
        stages = [(kernel, stage) for kernel in plan.kernels.values() for stage in kernel.stages]
        self._in_tiles = {
            kernel.home(buffer)
            for kernel, stage in stages
            if stage.axes
            for buffer in (*stage.reads, *stage.writes)
        }
        exprs = (expr for _, stage in stages for nest in stage.nests for expr, _ in nest.steps)
        listings = (
            t.op.hash_table(plan.grid.ndim) for t in exprs if isinstance(t.op, ScatterIndex)
        )
        self._has_copies = all(listing.copies > 1 for listing in listings)

    def allows(self, stage: Stage, kernel: KernelPlan) -> bool:
        """Its writes must go where no waiting stage looks, and keep their order."""
        lists = {output.buffer for output in stage.outputs if output.index and self._has_copies}

        def is_free(buffer: Buffer) -> bool:
            if buffer.type.tape or buffer in (lists if buffer.role == "kept" else self._unseen):
                return True
            return not stage.axes and kernel.home(buffer) not in self._in_tiles

        collides = stage.axes and any(output.adds for output in stage.outputs)
        if stage.gathered or collides or not all(is_free(x) for x in stage.writes if x.rank):
            return False
        if not stage.entries or not stage.entries.cell:
            return True
        locator = Stage(stage.domain, stage.nests[:1])
        return stage.entries.length <= _MOST_WAITING and self._constant.issuperset(locator.reads)


def rides_along(stage: Stage, kernel: KernelPlan) -> bool:
    """Whether samples can be taken in each tile just before the next stage overwrites it."""
    zero, later = here(len(stage.domain)), kernel.stages[kernel.stages.index(stage) + 1 :]
    around = {kernel.home(b) for b, reach in stage.reads.items() if b.axes and reach != zero}
    following = next((each for each in later if each.on_grid and each in kernel.before), None)
    if following is None or following.domain != whole(range(len(zero)), len(zero)):
        return not around
    return around.isdisjoint(map(kernel.home, following.writes))
