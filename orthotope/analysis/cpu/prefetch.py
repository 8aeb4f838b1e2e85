"""Which rows a stage is the first to touch, and which of its loops should fetch them ahead."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from operator import sub
from typing import NamedTuple

from ...builder.ir.graph import Offset
from ..boxes import moved
from ..ir.buffers import Buffer, Part
from ..ir.counts import nest_operations
from ..ir.exprs import Read
from ..ir.stages import Nest, Stage

_HEAVY = 30  # operations for each row, in which time the next can arrive


class Fetch(NamedTuple):
    buffer: Buffer
    part: Part
    offset: Offset  # from the cell of results that is being made


def prefetches(stage: Stage, loops: Sequence[Nest]) -> tuple[list[list[Fetch]], bool]:
    """Those of each loop, and whether they are of the next rows, and not further along these.

    Where arithmetic sets the pace, the loops that read and write arrays are short, and would wait.
    So the long ones fetch for them, results included.
    """
    leading: dict[tuple[Buffer, Part], tuple[Offset, int]] = {}
    for number, nest in enumerate(loops):
        for source, offset in nest.accesses():
            if isinstance(source, Read) and _is_streamed(source.buffer, stage):
                key, ahead = (source.buffer, source.part), moved(nest.reach, offset)
                found = (*(high for _, high in ahead[: stage.axes[-1]]),), -number
                leading[key] = max(leading.get(key, found), found)
    rest = (0,) * (len(stage.domain) - stage.axes[-1])
    fetches = [  # a loop that makes several rows comes to as many new ones
        (Fetch(*key, tuple(map(sub, offset + rest, point))), -number)
        for key, (offset, number) in leading.items()
        for point in loops[-number].points or [(0,) * len(stage.domain)]
    ]
    zero, work = (0,) * len(stage.domain), list(accumulate(map(nest_operations, loops)))
    results = [
        Fetch(x.buffer, x.part, zero) for x in stage.outputs if _is_streamed(x.buffer, stage)
    ]
    rows = [fetch for fetch, _ in fetches] + results
    is_early = len(stage.axes) > 1 and len(loops) > 1 and stage.sweep is None
    if is_early := is_early and work[-1] >= _HEAVY * len(rows):
        fetches = [(x, bisect(work, (k + 0.5) * work[-1] / len(rows))) for k, x in enumerate(rows)]
    return [[x for x, its in fetches if its == number] for number in range(len(loops))], is_early


def _is_streamed(buffer: Buffer, stage: Stage) -> bool:
    return buffer.axes == stage.axes and buffer.row_step(stage.axes[-1]) is not None
