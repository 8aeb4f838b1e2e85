"""Unroll and jam: makes several rows in one loop, where they share enough loads to repay that."""

from __future__ import annotations

from ..boxes import WHOLE
from ..ir.counts import nest_operations
from ..ir.exprs import Read
from ..ir.stages import Nest, Stage

_MOST_ROWS = 4
_LONGEST = 100  # operations
_POINTERS = 11  # that stay in registers; each further one costs a load
_CLEARLY = 0.85


def jammed(stage: Stage, nest: Nest) -> Nest:
    """For a stage that has this one loop, and overwrites nothing that it reads."""
    if not _is_plain(stage, nest) or nest_operations(nest) > _LONGEST:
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

    best = min(map(rows, range(2, _MOST_ROWS + 1)), key=loads)
    return best if loads(best) < _CLEARLY * loads(rows(1)) else nest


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
