"""How a loop along a row fills the CPU's vectors, and which rows it should fetch ahead."""

from __future__ import annotations

from collections.abc import Hashable

from ...builder.ir.dtypes import BOOL, DType, is_float
from ...builder.ir.graph import Apply, Cast, Offset
from ...builder.ir.operations import COMPARISONS
from ..boxes import Reach
from ..hardware import LINE
from ..ir.counts import nest_operations
from ..ir.exprs import Carried, Read, Ref, ScatterRead, literal
from ..ir.stages import Nest, Ring, Stage
from ..ir.windows import stream_axes

_ON_MASKS = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert"}
_ON_PACKS = {"add", "subtract", "multiply", "divide", "negative", "absolute", "fabs", "sqrt"}
_ON_PACKS |= {"where", "minimum", "maximum", "fmin", "fmax", "isnan", "exp", *COMPARISONS}
_ON_PACKS |= _ON_MASKS


def types(nest: Nest, inner: int) -> list[DType]:
    """Those that its loop holds in vectors, narrowest first. A bool counts only in memory."""
    along = (ref for ref in nest.steps if inner in ref.expr.axes)
    found = {x.expr.dtype for x in along if x.expr.dtype != BOOL or not nest.operands(x)}
    found.update(ring.expr.dtype for ring in nest.rings)
    found.update(output.buffer.type.dtype for output in nest.outputs)
    found.update(ref.expr.dtype for ref in nest.wanted)
    return sorted(found, key=lambda dtype: (dtype.itemsize, is_float(dtype), dtype.name))


def lanes(stage: Stage, nest: Nest) -> int:
    """The cells in one line of the narrowest type that the nest's loop handles."""
    return LINE // types(nest, stage.axes[-1])[0].itemsize


def can_pack(nest: Nest, inner: int) -> bool:
    """Whether its loop can be written with explicit vectors. Others are left to the compiler."""
    along = (ref for ref in nest.steps if inner in ref.expr.axes)
    computed = (ref for ref in along if ref.expr not in nest.inputs and ref not in nest.given)
    return all(ref in nest.known or _has_packed_form(ref) for ref in computed)


def _has_packed_form(ref: Ref) -> bool:
    match ref.expr.op:
        case Apply("left_shift" | "right_shift"):
            bits = literal(ref.expr.args[1])
            return bits is not None and 0 <= bits < 8 * ref.expr.dtype.itemsize
        case Apply(name):
            return name in (_ON_MASKS if ref.expr.args[-1].expr.dtype == BOOL else _ON_PACKS)
    return isinstance(ref.expr.op, Cast | ScatterRead | Carried)


def first_vector(nest: Nest, inner: int) -> int:
    """Where one starts, counted from the start of the tile.

    Where loads set the pace, aligning them with the arrays repays one more vector a row.
    """
    loads_dominate = nest_operations(nest) < 3 * sum(1 for _ in nest.accesses())
    return 0 if loads_dominate else nest.reach[inner][0]


def leading_reads(stage: Stage) -> set[tuple[Reach, Read | Ring, Offset]]:
    """The read that comes first to each array that spans the domain, and to a ring's old planes."""
    streams = stream_axes(stage)
    first: dict[Hashable, tuple[Offset, tuple[Reach, Read | Ring, Offset]]] = {}
    for nest in stage.nests:
        for source, offset in nest.accesses():
            ahead = tuple(n + high for n, (_, high) in zip(offset, nest.reach, strict=True))
            key: Hashable = None
            if isinstance(source, Read):
                key = (source.buffer, source.part) if source.buffer.axes == stage.axes else None
            elif len(streams) > 1 and stage.axes[-1] in source.expr.axes:
                plane, newest = ahead[streams[0]], source.reach[streams[0]][1]
                key = (source, plane) if plane < newest else None
            if key and (key not in first or ahead > first[key][0]):
                first[key] = ahead, (nest.reach, source, offset)
    return {read for _, read in first.values()}
