"""How a loop along a row fills the CPU's vectors, and which rows it should fetch ahead."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from ...builder.ir.dtypes import BOOL, DType, is_float
from ...builder.ir.graph import Apply, Cast, Offset
from ...builder.ir.operations import COMPARISONS
from ..boxes import Reach
from ..hardware import LINE
from ..ir.counts import nest_operations
from ..ir.exprs import Carried, Expr, Read, ScatterRead
from ..ir.stages import Nest, Ring, Stage
from ..ir.windows import stream_axes

_ON_MASKS = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert"}
_ON_PACKS = {"add", "subtract", "multiply", "divide", "negative", "absolute", "fabs", "sqrt"}
_ON_PACKS |= {"where", "minimum", "maximum", "fmin", "fmax", "isnan", "exp", *COMPARISONS}


class Vectors(NamedTuple):
    lanes: int
    pack: DType | None  # the type of its explicit vectors, or None if the compiler is to make them
    first: int  # where one of them starts, counted from the start of the tile


def vectorise(stage: Stage, nest: Nest, is_explicit: bool) -> Vectors:
    pack = _pack_type(stage, nest) if is_explicit else None
    return Vectors(lanes(stage, nest), pack, _first_vector(stage, nest))


def _along_row(stage: Stage, nest: Nest) -> list[Expr]:
    return [expr for expr, _ in nest.steps if stage.axes[-1] in expr.axes]


def _types(stage: Stage, nest: Nest) -> set[DType]:
    """The types that the loop holds in vectors. A bool counts only when it is in memory."""
    types = {t.dtype for t in _along_row(stage, nest) if t.dtype != BOOL or t in nest.inputs}
    types.update(ring.expr.dtype for ring in nest.rings)
    return types.union(output.buffer.type.dtype for output in nest.outputs)


def lanes(stage: Stage, nest: Nest) -> int:
    """The cells in one line of the narrowest type that the nest's loop handles."""
    return LINE // min(dtype.itemsize for dtype in _types(stage, nest))


def _pack_type(stage: Stage, nest: Nest) -> DType | None:
    """The float in which the loop can be written with explicit vectors, if there is one.

    Loops that mix types or call other functions are left to the compiler's vectoriser.
    """
    (dtype, *others) = _types(stage, nest)
    if others or not is_float(dtype):
        return None
    computed = [expr for expr in _along_row(stage, nest) if expr not in nest.inputs]
    return dtype if all(map(_has_packed_form, computed)) else None


def _has_packed_form(expr: Expr) -> bool:
    if isinstance(expr.op, Apply):
        return expr.op.name in (_ON_MASKS if expr.args[-1].expr.dtype == BOOL else _ON_PACKS)
    return isinstance(expr.op, Cast | ScatterRead | Carried)


def _first_vector(stage: Stage, nest: Nest) -> int:
    """Where loads set the pace, aligning them with the arrays repays one more vector a row."""
    loads_dominate = nest_operations(nest) < 3 * sum(1 for _ in nest.accesses())
    return 0 if loads_dominate else nest.reach[stage.axes[-1]][0]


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
