"""How a loop along a row fills the CPU's vectors."""

from __future__ import annotations

from ...builder.ir.dtypes import BOOL, DType, is_float
from ...builder.ir.graph import Apply, Cast
from ...builder.ir.operations import COMPARISONS
from ..hardware import LINE
from ..ir.counts import nest_operations
from ..ir.exprs import Carried, Fetch, Gather, Read, Ref, ScatterRead, literal
from ..ir.stages import Nest, Stage

_ON_MASKS = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert"}
_ON_PACKS = {"add", "subtract", "multiply", "divide", "negative", "absolute", "fabs", "sqrt"}
_ON_PACKS |= {"where", "minimum", "maximum", "fmin", "fmax", "isnan", "exp", *COMPARISONS}
_ON_PACKS |= {"fma", "floor", "ceil", "trunc", *_ON_MASKS}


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
    return all(ref in nest.known or _has_packed_form(ref, nest) for ref in computed)


def _has_packed_form(ref: Ref, nest: Nest) -> bool:
    match ref.expr.op:
        case Fetch():
            array = nest.inputs[ref.expr.args[0].expr]
            return isinstance(array, Read) and array.buffer.type.layout[1:] == (0, 1)
        case Apply("left_shift" | "right_shift"):
            bits = literal(ref.expr.args[1])
            return bits is not None and 0 <= bits < 8 * ref.expr.dtype.itemsize
        case Apply(name):
            return name in (_ON_MASKS if ref.expr.args[-1].expr.dtype == BOOL else _ON_PACKS)
    return isinstance(ref.expr.op, Cast | ScatterRead | Carried | Gather)


def first_vector(nest: Nest, inner: int) -> int:
    """Where one starts, counted from the start of the tile.

    Where loads set the pace, aligning them with the arrays repays one more vector a row.
    """
    return 0 if loads_dominate(nest) else nest.reach[inner][0]


def loads_dominate(nest: Nest) -> bool:
    return nest_operations(nest) < 3 * sum(1 for _ in nest.accesses())
