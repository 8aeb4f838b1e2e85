"""Finds memory for next states and kept values: an array that is dying, or a shared spare."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ..ir.buffers import Buffer, BufferType
from ..ir.host import Swap
from ..ir.plan import KernelPlan
from ..ir.stages import StagedKernel
from ..legality.checks import in_place_violation
from .context import Context


@dataclass
class _Spares:
    """The buffers that belong to no static. All kernels share them."""

    all: list[Buffer]
    busy: set[Buffer] = field(default_factory=set)

    def take(self, type: BufferType) -> Buffer:
        free = (each for each in self.all if each.type == type and each not in self.busy)
        if (spare := next(free, None)) is None:
            self.all.append(spare := Buffer(f"spare{len(self.all)}", type, "spare"))
        self.busy.add(spare)
        return spare


def assign_storage(kernel: StagedKernel, context: Context) -> KernelPlan:
    """Gives each next state and kept value a home, and lists the swaps that then end a call."""
    before, stages, renames = kernel.before, kernel.stages, kernel.renames
    grid, in_place = context.grid.in_loop_order, context.schedule.in_place
    spares = _Spares(list(context.spares))
    last_read = {buffer: n for n, stage in enumerate(stages) for buffer in stage.reads}
    computed = [replace(b, role="state") for s in before for b in s.writes if b.role == "next"]
    dying = [array for array in (*computed, *renames) if array not in renames.values()]
    homes: dict[Buffer, Buffer] = {}
    moves = dict(renames)
    for position, stage in enumerate(stages):
        for buffer in stage.writes:
            if buffer.role == "kept" and buffer not in homes:
                homes[buffer] = spares.take(buffer.type)
            elif buffer.role == "next":
                state = replace(buffer, role="state")
                free = (
                    array
                    for array in sorted(dying, key=lambda array: array != state)
                    if in_place
                    and array.type == buffer.type
                    and last_read.get(array, -1) <= position
                    and not in_place_violation(array, buffer, stage, grid)
                )
                if home := next(free, None):
                    dying.remove(home)
                else:
                    home = spares.take(buffer.type)
                homes[buffer] = moves[state] = home
        # Points are listed at once, while an earlier list may still have readers in a time tile.
        done = (b for b in stage.reads if b.role == "kept" and last_read[b] == position)
        spares.busy -= {homes[buffer] for buffer in done if buffer.axes}
    for spare in [home for home in moves.values() if home.role == "spare"]:
        moves[spare] = next(array for array in dying if array.type == spare.type)
        dying.remove(moves[spare])
    return KernelPlan(before, tuple(_swaps(moves)), kernel.after, renames, homes, (*spares.all,))


def _swaps(moves: dict[Buffer, Buffer]) -> Iterator[Swap]:
    """Exchanges after which each buffer of a permutation has the pointer of its source."""
    while moves:
        first, source = moves.popitem()
        holder = first
        while source != first:
            yield Swap(holder, source)
            holder, source = source, moves.pop(source)
