"""Which cells of which arrays a value reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...errors import Location
from ..boxes import Reach, Region
from ..ir.bounds import expr_reaches
from ..ir.buffers import Batched, Buffer
from ..ir.exprs import Expr, Indexable, Pad, Read, Ref, Solved, is_elementwise, plain_read
from .queries import Footprint


def _needed(values: Iterable[Ref]) -> dict[Expr, list[Reach]]:
    """What a stage would evaluate for these, were it to keep nothing for later."""
    return expr_reaches(values, lambda x: is_elementwise(x) or isinstance(x.op, Solved))


def reads_under(*values: Ref) -> Iterator[tuple[Read, Reach]]:
    for expr, reaches in _needed(values).items():
        if isinstance(expr.op, Read):
            yield from ((expr.op, reach) for reach in reaches)


def footprints_under(
    value: Ref, region: Region, batches: int
) -> Iterator[tuple[Buffer, Footprint]]:
    """A padded value is made earlier, but its walls are read by whoever reads it."""
    for expr, reaches in _needed([value]).items():
        if isinstance(expr.op, Read):
            for reach in reaches:
                yield from footprints_of(expr, expr.op, reach, region, batches)
        elif isinstance(expr.op, Pad):
            yield from _anywhere(expr.op.amounts, region, expr.origin.at)
        elif isinstance(expr.op, Indexable) and (read := plain_read(expr.args[0])):
            yield from _anywhere([read.buffer], region, expr.origin.at)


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
    yield from _anywhere(read.amounts, region, at)


def _anywhere(
    buffers: Iterable[Buffer], region: Region, at: Location
) -> Iterator[tuple[Buffer, Footprint]]:
    return ((each, Footprint(each.name, each.axes, region, None, at)) for each in buffers)
