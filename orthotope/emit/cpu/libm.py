"""What a plan needs from the maths library, and which of that glibc has in vector form."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ...analysis.ir.exprs import Expr
from ...analysis.ir.plan import Plan
from ...builder.ir.dtypes import is_float
from ...builder.ir.graph import Apply
from ...builder.ir.operations import COMPARISONS
from ..common.arithmetic import c_name


class VectorForm(NamedTuple):
    operands: int
    on_x86: int  # the minor version of glibc that first had it
    on_arm: int


_FORMS = {
    **dict.fromkeys(("exp", "log", "sin", "cos"), VectorForm(1, 22, 38)),
    **dict.fromkeys(("exp2", "expm1", "log2", "log10", "log1p"), VectorForm(1, 35, 39)),
    **dict.fromkeys(("tan", "asin", "acos", "atan"), VectorForm(1, 35, 39)),
    **dict.fromkeys(("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), VectorForm(1, 35, 40)),
    **dict.fromkeys(("cbrt", "erf", "erfc"), VectorForm(1, 35, 40)),
    "pow": VectorForm(2, 22, 40),
    "atan2": VectorForm(2, 35, 39),
    "hypot": VectorForm(2, 35, 40),
}


_PLAIN = {"add", "subtract", "multiply", "divide", "negative", "where", "minimum", "maximum"}
_PLAIN |= {"bitwise_and", "bitwise_or", "bitwise_xor", "invert", "philox", "fma", *COMPARISONS}


def _applications(plan: Plan) -> Iterator[tuple[str, Expr]]:
    stages = [stage for kernel in plan.kernels.values() for stage in kernel.stages]
    exprs = (expr for stage in stages for nest in stage.nests for expr, _ in nest.steps)
    return ((expr.op.name, expr) for expr in exprs if isinstance(expr.op, Apply))


def needs_library(plan: Plan) -> bool:
    """Its header takes as long to compile as a small kernel, so that one goes without."""
    return any(name not in _PLAIN for name, _ in _applications(plan))


def vector_forms(plan: Plan) -> dict[str, VectorForm]:
    """Those that the plan's loops call."""
    called = {c_name(name) for name, t in _applications(plan) if t.axes and is_float(t.dtype)}
    return {name: form for name, form in _FORMS.items() if name in called}
