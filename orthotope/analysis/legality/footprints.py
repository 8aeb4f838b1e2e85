"""Which cells of which arrays a value reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ...builder.ir.graph import operands_first
from ..boxes import Reach, Region, here, hull, moved
from ..ir.buffers import Batched, Buffer
from ..ir.exprs import Expr, Read, Ref, Solved, is_elementwise
from .queries import Footprint

_MOST_OFFSETS = 32  # of an expression; more are taken as the box around them


def reads_under(*values: Ref) -> Iterator[tuple[Expr, Read, Reach]]:
    """The reads that a stage would make for these, were it to keep nothing for later."""

    def operands(expr: Expr) -> tuple[Ref, ...]:
        return expr.args if is_elementwise(expr) or isinstance(expr.op, Solved) else ()

    needed: dict[Expr, dict[Reach, None]] = defaultdict(dict)
    for expr, offset in values:
        needed[expr][moved(here(len(offset)), offset)] = None
    for expr in reversed(operands_first([*needed], lambda t: [a.expr for a in operands(t)])):
        reaches = list(needed.pop(expr))
        if len(reaches) > _MOST_OFFSETS:
            reaches = [hull(reaches)]
        for arg in operands(expr):
            needed[arg.expr] |= dict.fromkeys(moved(reach, arg.offset) for reach in reaches)
        if isinstance(expr.op, Read):
            yield from ((expr, expr.op, reach) for reach in reaches)


def footprints_of(
    expr: Expr, read: Read, reach: Reach, region: Region, batches: int
) -> Iterator[tuple[Buffer, Footprint]]:
    """Those of one read, and of the scalars and profiles in its rules."""
    buffer, at = read.buffer, expr.origin.at
    own = tuple(along if axis in buffer.axes else (0, 0) for axis, along in enumerate(reach))
    # Each batch has its own lanes, but all of them read a component that is named outright.
    is_shared = batches > 1 and not isinstance(read.part, Batched)
    yield (
        buffer,
        Footprint(buffer.name, buffer.axes, region, None if is_shared else own, at, read.rules),
    )
    for amount in read.amounts:
        yield amount, Footprint(amount.name, amount.axes, region, None, at)
