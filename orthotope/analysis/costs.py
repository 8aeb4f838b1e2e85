"""What a stage costs in each cell of its domain."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from operator import mod
from typing import TypeAlias

from ..builder.graph import Apply
from ..builder.kernels import Routine, loops_in
from .boxes import shape_of
from .placement import operation_cost
from .plan import KernelPlan, Plan
from .stages import Group, Stage
from .terms import Buffer, Lane, Part, Read

Stream: TypeAlias = tuple[Buffer, Part]  # one component of an array, or one in each batch


def group_operations(group: Group) -> int:
    """Its time, in additions."""
    costs = (1 if term in group.inputs else operation_cost(term) for term, _ in group.steps)
    return sum(costs) + len(group.rings) + len(group.outputs)


def operations(stage: Stage) -> int:
    return stage.batches * sum(map(group_operations, stage.groups))


def arithmetic(stage: Stage) -> int:
    """The number of its operations, whatever each costs."""
    return stage.batches * sum(
        isinstance(term.op, Apply) and bool(term.axes) and term not in group.inputs
        for group in stage.groups
        for term, _ in group.steps
    )


def streams(stage: Stage, kernel: KernelPlan) -> tuple[set[Stream], ...]:
    """The components of arrays that it reads, and those that it writes, that span its domain."""
    sources = [source for group in stage.groups for source, _ in group.accesses()]
    reads = [(source.buffer, source.part) for source in sources if isinstance(source, Read)]
    writes = [(output.buffer, output.part) for output in stage.outputs]
    return tuple(
        {
            (kernel.home(b), part)
            for b, part in each
            if b.axes == stage.axes and b not in stage.local
        }
        for each in (reads, writes)
    )


def other_phases(stage: Stage) -> int:
    """On a lattice, the bytes that it reads in a cell beyond one of each component."""
    steps = [stride.step if stride else 1 for stride in stage.lattice]
    reads = (each for group in stage.groups for each in group.accesses())
    phases = {
        (source.buffer, source.part, tuple(map(mod, offset, steps)))
        for source, offset in reads
        if isinstance(source, Read) and source.buffer.axes == stage.axes
    }
    return size_of(each[:2] for each in phases) - size_of({each[:2] for each in phases})


def size_of(streams: Iterable[Stream]) -> int:
    return sum(
        buffer.form.dtype.itemsize * (part.batches if isinstance(part, Lane) else 1)
        for buffer, part in streams
    )


def traffic(stage: Stage, kernel: KernelPlan) -> int:
    """The bytes that it must read and write."""
    return sum(map(size_of, streams(stage, kernel)))


def cell_count(stage: Stage, extents: Sequence[int]) -> int:
    if stage.entries:
        return stage.entries.length
    skipped = math.prod(stride.step for stride in stage.lattice if stride)
    return -(-math.prod(shape_of(stage.domain, extents)) // skipped)


def most_work(plan: Plan, routine: Routine, overhead: int = 1000) -> int:
    """The operations in one call, at most. Each turn of a loop costs `overhead` besides."""
    stages = [stage for _, stage in plan.stages_of(routine)]
    work = overhead + sum(
        operations(stage) * cell_count(stage, plan.grid.extents) for stage in stages
    )
    return work * math.prod(max(loop.steps, 1) for loop in loops_in(routine))


def long_routines(plan: Plan, work: int, overhead: int = 1000) -> frozenset[Routine]:
    """Those with loops that can make one call take more operations than this."""
    looping = (routine for routine in plan.program.routines if loops_in(routine))
    return frozenset(routine for routine in looping if most_work(plan, routine, overhead) > work)
