"""Which cells of which arrays a value reads."""

from __future__ import annotations

from collections.abc import Iterator

from ..boxes import Reach, Region
from ..ir.bounds import expr_reaches
from ..ir.buffers import Batched, Buffer
from ..ir.exprs import Expr, Read, Ref, Solved, is_elementwise
from .queries import Footprint


def reads_under(*values: Ref) -> Iterator[tuple[Expr, Read, Reach]]:
    """The reads that a stage would make for these, were it to keep nothing for later."""
    needed = expr_reaches(values, lambda x: is_elementwise(x) or isinstance(x.op, Solved))
    for expr, reaches in needed.items():
        if isinstance(expr.op, Read):
            yield from ((expr, expr.op, reach) for reach in reaches)


def footprints_of(
    expr: Expr, read: Read, reach: Reach, region: Region, batches: int
) -> Iterator[tuple[Buffer, Footprint]]:
    """Those of one read, and of the scalars and profiles in its rules."""
    buffer, at = read.buffer, expr.origin.at
    own = tuple(along if axis in buffer.axes else (0, 0) for axis, along in enumerate(reach))
    # Each batch has its own components, but all of them read a component that is named outright.
    is_shared = batches > 1 and not isinstance(read.part, Batched)
    yield (
        buffer,
        Footprint(buffer.name, buffer.axes, region, None if is_shared else own, at, read.rules),
    )
    for amount in read.amounts:
        yield amount, Footprint(amount.name, amount.axes, region, None, at)
