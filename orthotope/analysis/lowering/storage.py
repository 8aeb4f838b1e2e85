"""Finds memory for next states and kept values: an array that is dying, or a shared spare."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..ir.buffers import Buffer, BufferType
from ..ir.lowered import LoweredKernel
from ..ir.plan import KernelPlan
from ..ir.stages import Stage
from ..legality.checks import in_place_violation
from ..schedule import Schedule
from ..semantics.grid import Grid


@dataclass
class Spares:
    """The buffers that belong to no static. All kernels share them."""

    by_type: dict[BufferType, list[Buffer]] = field(default_factory=lambda: defaultdict(list))

    def take(self, buffer_type: BufferType, busy: set[Buffer]) -> Buffer:
        spare = next((each for each in self.by_type[buffer_type] if each not in busy), None)
        if spare is None:
            spare = Buffer(f"spare{len(self.all())}", buffer_type, "spare")
            self.by_type[buffer_type].append(spare)
        busy.add(spare)
        return spare

    def all(self) -> list[Buffer]:
        return [spare for each in self.by_type.values() for spare in each]


def assign_storage(
    before: Sequence[Stage],
    after: Sequence[Stage],
    renames: Mapping[Buffer, Buffer],
    spares: Spares,
    grid: Grid,
    in_place: bool,
) -> tuple[dict[Buffer, Buffer], tuple[tuple[Buffer, Buffer], ...]]:
    """The home of each next state and kept value, and the pointers that then change places."""
    stages = [*before, *after]
    last_read = {buffer: n for n, stage in enumerate(stages) for buffer in stage.reads}
    computed = [replace(b, role="state") for s in before for b in s.writes if b.role == "next"]
    dying = [array for array in (*computed, *renames) if array not in renames.values()]
    homes: dict[Buffer, Buffer] = {}
    moves = dict(renames)
    busy: set[Buffer] = set()
    for position, stage in enumerate(stages):
        for buffer in stage.writes:
            if buffer.role == "kept" and buffer not in homes:
                homes[buffer] = spares.take(buffer.type, busy)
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
                    home = spares.take(buffer.type, busy)
                homes[buffer] = moves[state] = home
        # Points are listed at once, while the readers of an earlier list may still wait for a pass.
        done = (b for b in stage.reads if b.role == "kept" and last_read[b] == position)
        busy -= {homes[buffer] for buffer in done if buffer.axes}
    for spare in [home for home in moves.values() if home.role == "spare"]:
        moves[spare] = next(array for array in dying if array.type == spare.type)
        dying.remove(moves[spare])
    return homes, tuple(_swaps(moves))


def _swaps(moves: dict[Buffer, Buffer]) -> Iterator[tuple[Buffer, Buffer]]:
    """Exchanges after which each buffer of a permutation has the pointer of its source."""
    while moves:
        first, source = moves.popitem()
        holder = first
        while source != first:
            yield holder, source
            holder, source = source, moves.pop(source)


def with_storage(
    before: Sequence[Stage],
    after: Sequence[Stage],
    lowered: LoweredKernel,
    spares: Spares,
    grid: Grid,
    schedule: Schedule,
) -> KernelPlan:
    homes, swaps = assign_storage(
        before, after, lowered.renames, spares, grid, bool(schedule.in_place)
    )
    return KernelPlan(tuple(before), swaps, tuple(after), homes)
