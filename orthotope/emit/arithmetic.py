"""Spells each operation in C++, with NumPy's meaning."""

from __future__ import annotations

from collections.abc import Sequence

from ..builder.dtypes import DType, kind
from ..builder.operations import COMPARISON_SIGNS
from . import loops as ir
from .printer import c_type

_FLOAT = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_BOOL = {
    **dict.fromkeys(("add", "bitwise_or", "maximum", "fmax"), "|"),
    **dict.fromkeys(("multiply", "bitwise_and", "minimum", "fmin"), "&"),
    "bitwise_xor": "!=",
}
_RENAMED = {"absolute": "fabs", "power": "pow"}
# Float operations that <math.h> lacks, means otherwise, or does not vectorise.
_OUR_OWN = {"where", "minimum", "maximum", "fmin", "fmax", "sign", "floor_divide", "remainder"}
_OUR_OWN |= {"isnan", "isinf", "isfinite", "signbit", "hypot"}


def c_name(name: str) -> str:
    return _RENAMED.get(name, name)


def operation(name: str, dtype: DType, args: Sequence[ir.Expr]) -> ir.Expr:
    """`name` applied to operands of `dtype`."""
    if kind(dtype) == 2 and name in ("add", "subtract"):
        args = [_hidden_if_zero(arg) for arg in args]
    if operator := COMPARISON_SIGNS.get(name) or [_BOOL, {}, _FLOAT][kind(dtype)].get(name):
        return ir.Infix(operator, *args)
    if kind(dtype) == 0 and name in ("invert", "absolute"):
        return ir.Prefix("!", args[0]) if name == "invert" else args[0]
    if kind(dtype) == 2 and name == "negative":
        return ir.Prefix("-", args[0])
    if kind(dtype) == 2 and name not in _OUR_OWN:
        return ir.call(c_name(name), *args)
    return ir.call(f"om::{name}", *args)


def _hidden_if_zero(operand: ir.Expr) -> ir.Expr:
    """GCC's front end turns 0.0 - x into -x if x cannot be -0.0, which is wrong for x = 0.0."""
    is_zero = isinstance(operand, ir.Constant) and operand.value == 0
    return ir.call("om::exactly", operand) if is_zero else operand


def conversion(value: ir.Expr, source: DType, target: DType) -> ir.Expr:
    if source == target:
        return value
    if (kind(source), kind(target)) == (2, 1):
        return ir.call(f"om::saturate<{c_type(target)}>", value)
    if kind(target) == 0:
        return ir.Infix("!=", value, ir.Constant(0, source))
    return ir.call(c_type(target), value)
