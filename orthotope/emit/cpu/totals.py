"""Reductions to scalars on the CPU. Each thread keeps a total of its own for each waiting call."""

from __future__ import annotations

from ...analysis.ir.effects import Output
from ...analysis.ir.exprs import DEEPEST
from ...builder.ir.operations import identity
from ..common.addressing import STATE, loaded
from ..common.arithmetic import operation
from ..syntax import cxx
from ..syntax.printer import stored_type
from .scratch import WORKER

MOST_TASKS = 64  # that wait for a time tile to end


def member(output: Output, home: str) -> tuple[str, str]:
    """The name and the type of a worker's totals."""
    if output.is_float_sum:
        return f"{home}sum", "om::ExactSum"
    return home, stored_type(output.buffer.type.dtype)


def own_total(output: Output, home: str) -> cxx.Expr:
    copy = cxx.call(f"om::copy_number<{DEEPEST + 1}>", STATE)
    return cxx.Subscript(cxx.Member(WORKER, member(output, home)[0]), copy)


def nothing(output: Output) -> cxx.Expr:
    assert output.combine is not None
    dtype = output.buffer.type.dtype
    return cxx.Constant(identity(output.combine, dtype), dtype)


def combined(output: Output, total: cxx.Expr, value: cxx.Expr) -> cxx.Statement:
    assert output.combine is not None
    dtype = output.buffer.type.dtype
    if output.is_float_sum and not output.buffer.axes:
        return cxx.Do(cxx.call(cxx.Member(total, "add"), value))
    operands = [loaded(each, dtype) for each in (total, value)]
    return cxx.Assign(total, operation(output.combine, dtype, operands))
