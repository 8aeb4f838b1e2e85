"""Unroll and jam: makes several rows in one loop, where they share enough loads to repay that."""

from __future__ import annotations

from ..boxes import WHOLE
from ..hardware import Cpu
from ..ir.counts import most_alive, nest_operations
from ..ir.exprs import Read
from ..ir.stages import Nest, Stage
from .vectorise import loads_dominate

_MOST_ROWS = 4
_SHORT, _LONGEST = 30, 100  # operations. A core overlaps the turns of a short loop by itself
_POINTERS = 11  # that stay in registers; each further one costs a load
_CLEARLY = 0.85
_SHARED = 0.8  # of the loads for each row, at most


def jammed(stage: Stage, nest: Nest, cpu: Cpu) -> Nest:
    """For a stage that has this one loop, and overwrites nothing that it reads."""
    if stage.fills_table or not _is_plain(stage, nest) or nest_operations(nest) > _LONGEST:
        return nest
    *_, across, inner = stage.axes

    def rows(count: int) -> Nest:
        axes = range(len(stage.domain))
        return nest.interleaved([tuple(k * (a == across) for a in axes) for k in range(count)])

    def loads(each: Nest) -> float:
        """For each row. Every further row takes registers, and adds code."""
        reads = [x for x in each.steps if x.expr in each.inputs and inner in x.expr.axes]
        pointers = len({(x.expr, x.offset[:inner]) for x in reads}) + len(each.results)
        return (len(reads) + max(pointers - _POINTERS, 0)) / len(each.points) + len(each.points) / 2

    def is_free(each: Nest) -> bool:
        """Rows that fit in the registers save loads, and hide each other's latency."""
        shares = len([*each.accesses()]) <= _SHARED * len(each.points) * len([*nest.accesses()])
        return shares and most_alive(each) <= cpu.vector_registers + 1  # one can stay in memory

    options = [rows(count) for count in range(2, _MOST_ROWS + 1)]
    if loads_dominate(nest) and loads(best := min(options, key=loads)) < _CLEARLY * loads(rows(1)):
        return best  # a value that spills is only loaded again
    if nest_operations(nest) <= _SHORT:
        return nest
    return next(filter(is_free, reversed(options)), nest)


def _is_plain(stage: Stage, nest: Nest) -> bool:
    """Whether it takes whole rows as they lie in memory, and may read more than it needs."""
    if len(stage.axes) < 2 or stage.undivided or stage.strides:
        return False
    reads = (source.buffer for source, _ in nest.accesses() if isinstance(source, Read))
    arrays, inner = [*reads, *stage.writes], stage.axes[-1]
    boxes = [*(array.type.box for array in arrays), *(output.valid for output in nest.outputs)]
    return (
        all(array.row_step(inner) == 1 for array in arrays if inner in array.axes)
        and all(span in (None, WHOLE) for box in boxes for span in box)
        and not any(output.combine or output.failure for output in nest.outputs)
    )
