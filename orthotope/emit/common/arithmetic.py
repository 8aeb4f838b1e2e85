"""Spells each operation in C++, with NumPy's meaning."""

from __future__ import annotations

from collections.abc import Sequence

from ...builder.ir.dtypes import DType, is_bool, is_float, kind
from ...builder.ir.operations import COMPARISON_SIGNS
from ..syntax import cxx
from ..syntax.printer import c_type

_FLOAT = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_BOOL = {
    **dict.fromkeys(("add", "bitwise_or", "maximum", "fmax"), "|"),
    **dict.fromkeys(("multiply", "bitwise_and", "minimum", "fmin"), "&"),
    "bitwise_xor": "!=",
}
_RENAMED = {"absolute": "fabs", "power": "pow"}
# Float operations that <math.h> lacks, means otherwise, or does not vectorise.
_OUR_OWN = {"where", "minimum", "maximum", "fmin", "fmax", "sign", "floor_divide", "remainder"}
_OUR_OWN |= {"isnan", "isinf", "isfinite", "signbit", "hypot", "fma"}


def c_name(name: str) -> str:
    return _RENAMED.get(name, name)


def operation(name: str, dtype: DType, args: Sequence[cxx.Expr]) -> cxx.Expr:
    """`name` applied to operands of `dtype`."""
    if is_float(dtype) and name in ("add", "subtract"):
        args = [_hidden_if_zero(arg) for arg in args]
    if operator := COMPARISON_SIGNS.get(name) or [_BOOL, {}, _FLOAT][kind(dtype)].get(name):
        return cxx.Infix(operator, *args)
    if is_bool(dtype) and name in ("invert", "absolute"):
        return cxx.Prefix("!", args[0]) if name == "invert" else args[0]
    if is_float(dtype) and name == "negative":
        return cxx.Prefix("-", args[0])
    if is_float(dtype) and name not in _OUR_OWN:
        return cxx.call(c_name(name), *args)
    return cxx.call(f"om::{name}", *args)


def _hidden_if_zero(operand: cxx.Expr) -> cxx.Expr:
    """GCC's front end turns 0.0 - x into -x if x cannot be -0.0, which is wrong for x = 0.0."""
    is_zero = isinstance(operand, cxx.Constant) and operand.value == 0
    return cxx.call("om::exactly", operand) if is_zero else operand


def conversion(value: cxx.Expr, source: DType, target: DType) -> cxx.Expr:
    if source == target:
        return value
    if (kind(source), kind(target)) == (2, 1):
        return cxx.call(f"om::saturate<{c_type(target)}>", value)
    if is_bool(target):
        return cxx.Infix("!=", value, cxx.Constant(0, source))
    return cxx.call(c_type(target), value)
