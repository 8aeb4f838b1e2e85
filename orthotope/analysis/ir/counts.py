"""What a stage costs in each cell of its domain."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from operator import mod
from typing import TypeAlias

from ...builder.ir.dtypes import DType
from ...builder.ir.graph import Apply
from ...builder.ir.operations import OPERATIONS
from ...builder.ir.program import Routine, loops_in
from ..boxes import shape_of
from .buffers import Batched, Buffer, Part
from .exprs import Expr, Read, Ref
from .plan import KernelPlan, Plan
from .stages import Nest, Stage

Stream: TypeAlias = tuple[Buffer, Part]  # one component of an array, or one in each batch


def operation_cost(expr: Expr) -> int:
    if not expr.axes:
        return 0
    return OPERATIONS[expr.op.name].cost if isinstance(expr.op, Apply) else 1


def nest_operations(nest: Nest) -> int:
    """Its time, in additions."""
    costs = (1 if expr in nest.inputs else operation_cost(expr) for expr, _ in nest.steps)
    return sum(costs) + len(nest.rings) + len(nest.outputs)


def operations(stage: Stage) -> int:
    return stage.batches * sum(map(nest_operations, stage.nests))


def arithmetic(stage: Stage) -> int:
    """The number of its operations, whatever each costs. A fused multiply-add is two."""
    return stage.batches * sum(
        1 + (expr.op.name == "fma")
        for nest in stage.nests
        for expr, _ in nest.steps
        if isinstance(expr.op, Apply) and expr.axes and expr not in nest.inputs
    )


def streams(stage: Stage, kernel: KernelPlan) -> tuple[set[Stream], ...]:
    """The components of arrays that it reads, and those that it writes, that span its domain."""
    sources = [source for nest in stage.nests for source, _ in nest.accesses()]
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
    """With strides, the bytes that it reads in a cell beyond one of each component."""
    steps = [stride.step if stride else 1 for stride in stage.strides]
    reads = (each for nest in stage.nests for each in nest.accesses())
    phases = {
        (source.buffer, source.part, tuple(map(mod, offset, steps)))
        for source, offset in reads
        if isinstance(source, Read) and source.buffer.axes == stage.axes
    }
    return size_of(each[:2] for each in phases) - size_of({each[:2] for each in phases})


def size_of(streams: Iterable[Stream]) -> int:
    return sum(
        buffer.type.dtype.itemsize * (part.batches if isinstance(part, Batched) else 1)
        for buffer, part in streams
    )


def traffic(stage: Stage, kernel: KernelPlan) -> int:
    """The bytes that it must read and write."""
    return sum(map(size_of, streams(stage, kernel)))


def cell_count(stage: Stage, extents: Sequence[int]) -> int:
    if stage.entries:
        return stage.entries.length
    skipped = math.prod(stride.step for stride in stage.strides if stride)
    return -(-math.prod(shape_of(stage.domain, extents)) // skipped)


def most_work(plan: Plan, routine: Routine, overhead: int = 1000) -> int:
    """The operations in one call, at most or as usual. A loop's step costs `overhead` besides."""
    stages = [stage for _, stage in plan.stages_of(routine)]
    work = overhead + sum(
        operations(stage) * cell_count(stage, plan.grid.extents) for stage in stages
    )
    return work * math.prod(max(loop.usual or loop.steps, 1) for loop in loops_in(routine))


def long_routines(plan: Plan, work: int, overhead: int = 1000) -> frozenset[Routine]:
    """Those with loops that can make one call take more operations than this."""
    looping = (routine for routine in plan.program.routines if loops_in(routine))
    return frozenset(routine for routine in looping if most_work(plan, routine, overhead) > work)


def most_alive(nest: Nest, registers: Callable[[DType], int] = lambda _: 1) -> int:
    """The most registers that its values take at once, if each is made when it is first needed."""
    last: dict[Ref, int] = {}
    for position, ref in enumerate(nest.steps):
        last |= dict.fromkeys([ref, *nest.operands(ref)], position)
    changes = [0] * (len(nest.steps) + 1)
    for position, ref in enumerate(nest.steps):
        source = nest.inputs.get(ref.expr)
        if ref.expr.axes and (source is None or isinstance(source, Read)):
            changes[position] += registers(ref.expr.dtype)
            changes[last[ref] + 1] -= registers(ref.expr.dtype)
    return max(accumulate(changes))
