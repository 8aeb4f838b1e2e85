"""What a plan needs from the maths library, and which of that glibc has in vector form."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..analysis.plan import Plan
from ..analysis.terms import Term
from ..builder.dtypes import kind
from ..builder.graph import Apply
from ..builder.operations import COMPARISONS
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


_PLAIN = {"add", "subtract", "multiply", "divide", "negative", "where", "minimum", "maximum"}
_PLAIN |= {"bitwise_and", "bitwise_or", "bitwise_xor", "invert", "philox", *COMPARISONS}


def _applications(plan: Plan) -> Iterator[tuple[str, Term]]:
    stages = [stage for kernel in plan.kernels.values() for stage in kernel.stages]
    terms = (term for stage in stages for group in stage.groups for term, _ in group.steps)
    return ((term.op.name, term) for term in terms if isinstance(term.op, Apply))


def needs_library(plan: Plan) -> bool:
    """Its header takes as long to compile as a small kernel, so that one goes without."""
    return any(name not in _PLAIN for name, _ in _applications(plan))


def vector_forms(plan: Plan) -> dict[str, VectorForm]:
    """Those that the plan's loops call."""
    called = {c_name(name) for name, t in _applications(plan) if t.axes and kind(t.dtype) == 2}
    return {name: form for name, form in _FORMS.items() if name in called}
