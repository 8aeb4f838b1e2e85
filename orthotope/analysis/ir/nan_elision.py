"""Finds the minima and maxima that need not look for a NaN in both operands.

The processor's own instruction passes on a NaN from one side, and the other side costs two more.
In a limiter such as max((a + b) / 2, min(a, b)), the sum already passes on any that a or b holds.
"""

from __future__ import annotations

import math
from collections import Counter

from ...builder.ir.dtypes import is_float
from ...builder.ir.graph import Apply
from .exprs import Ref, literal
from .stages import Nest

_EXTREMES = {"minimum", "maximum"}
_PASS_NANS_ON = {"add", "subtract", "multiply", "divide", "fma", "negative", "absolute"}
_PASS_NANS_ON |= _EXTREMES
_DEPTH = 4  # how far down each operand is searched


def one_sided(nest: Nest) -> dict[Ref, int]:
    """Each such step, with the number of the operand whose NaN it must still pass on."""
    operands = {ref: nest.operands(ref) for ref in nest.steps}
    uses = Counter([*nest.results, *(arg for args in operands.values() for arg in args)])

    def name(ref: Ref) -> str | None:
        # A scalar is shared with the stage's other nests, whose uses are not counted here.
        is_arithmetic = ref.expr.axes and operands[ref] and is_float(ref.expr.dtype)
        return ref.expr.op.name if is_arithmetic and isinstance(ref.expr.op, Apply) else None

    def passed_on(ref: Ref, depth: int) -> set[Ref]:
        """Steps whose NaN makes this one a NaN."""
        below = operands[ref] if depth and name(ref) in _PASS_NANS_ON else []
        return {ref}.union(*(passed_on(arg, depth - 1) for arg in below))

    def covered(ref: Ref, by: set[Ref], depth: int) -> list[Ref] | None:
        """If a NaN can enter `ref` only from `by`: the steps in between, which may then drop it."""
        number = literal(ref)
        if ref in by or (number is not None and not math.isnan(number)):
            return []
        scales = name(ref) == "multiply" and any(map(_is_factor, operands[ref]))
        if not depth or uses[ref] > 1 or not (scales or name(ref) in _EXTREMES):
            return None
        below = [covered(arg, by, depth - 1) for arg in operands[ref]]
        return None if None in below else [ref, *(each for part in below for each in part or ())]

    found: dict[Ref, int] = {}
    for ref in reversed(nest.steps):
        for side in (0, 1) if name(ref) in _EXTREMES and ref not in found else ():
            passes, other = operands[ref][side], operands[ref][1 - side]
            if (careless := covered(other, passed_on(passes, _DEPTH), _DEPTH)) is not None:
                found[ref] = side
                found |= {each: 0 for each in careless if name(each) in _EXTREMES}
                break
    return found


def _is_factor(ref: Ref) -> bool:
    """Whether multiplying by it makes no NaN of a number."""
    return 0 < abs(literal(ref) or 0) < math.inf
