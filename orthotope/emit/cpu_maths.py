"""The functions of the maths library that glibc has in vector form."""

from __future__ import annotations

from typing import NamedTuple

from ..analysis.plan import Plan
from ..builder.dtypes import kind
from ..builder.graph import Apply
from .arithmetic import c_name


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


def vector_forms(plan: Plan) -> dict[str, VectorForm]:
    """Those that the plan's loops call."""
    called = {
        c_name(term.op.name)
        for kernel in plan.kernels.values()
        for stage in kernel.stages
        for group in stage.groups
        for term, _ in group.steps
        if isinstance(term.op, Apply) and term.axes and kind(term.dtype) == 2
    }
    return {name: form for name, form in _FORMS.items() if name in called}
