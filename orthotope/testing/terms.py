"""Expressions with their types, combined in ways that the builder accepts."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..builder.ir.dtypes import BOOL, FLOAT64, INT64, DType, Number, Type, fits, kind, promote
from ..builder.ir.operations import OPERATIONS
from .syntax import OPERATORS, Apply, Cast, Constant, Expression, Hint, Index, Load, Size, Variable


@dataclass(frozen=True)
class Term:
    expression: Expression
    type: Type
    axes: frozenset[int] = frozenset()  # those along which some component varies
    common_axes: frozenset[int] = frozenset()  # those along which every component does
    width: int | None = None  # the number of components of a vector
    reach: int = 0  # the furthest that it reads along an axis that is not cyclic
    row: int | None = None  # the number of entries of a row

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def kind(self) -> int:
        return kind(self.dtype)


def derived(expression: Expression, type: Type, *operands: Term) -> Term:
    return Term(
        expression,
        type,
        frozenset().union(*(each.axes for each in operands)),
        frozenset().union(*(each.common_axes for each in operands)),
        next((each.width for each in operands if each.width), None),
        max((each.reach for each in operands), default=0),
        next((each.row for each in operands if each.row), None),
    )


def constant(number: Number, dtype: DType | None = None) -> Term:
    if dtype is None:
        return Term(Constant((), number), Type(np.dtype(type(number)), weak=True))
    return Term(Constant((), number, dtype.name), Type(dtype))


def cast(term: Term, dtype: DType) -> Term:
    return replace(term, expression=Cast((term.expression,), dtype.name), type=Type(dtype))


def load(variable: Variable) -> Term:
    type, axes = Type(np.dtype(variable.dtype), variable.dtype is None), frozenset(variable.axes)
    return Term(Load((), variable), type, axes, axes, variable.components)


def computed(expression: Expression) -> Expression:
    """The same value, but not as a bare number."""
    return Hint((expression,), "inlined") if expression.is_number else expression


def hidden(term: Term) -> Term:
    """For an index, which would be refused if it were a constant out of range."""
    is_bare = isinstance(term.expression, Cast | Apply | Constant) and not term.axes
    return replace(term, expression=Hint((term.expression,), "inlined")) if is_bare else term


def fitted(term: Term, dtype: DType) -> Term:
    """`term`, if it is no weak integer that `dtype` may be unable to hold."""
    if term.type != Type(INT64, weak=True) or kind(dtype) != 1:
        return term
    if isinstance(term.expression, Constant):
        number = term.expression.number
        return term if fits(number, dtype) else constant(abs(number) % 100)
    is_roomy = dtype.itemsize > 1 and dtype.kind == "i"  # an index is negative past a wall
    is_safe = dtype == INT64 or (isinstance(term.expression, Index | Size) and is_roomy)
    return term if is_safe else cast(term, dtype)


def storable(term: Term, dtype: DType) -> Term:
    narrowed = term.type == Type(FLOAT64) and dtype != FLOAT64
    return cast(term, dtype) if term.kind > kind(dtype) or narrowed else fitted(term, dtype)


def apply(function: str, *operands: Term) -> Term:
    """An elementwise operation, with casts where it does not take the operands' types."""
    takes = OPERATIONS[function].takes
    conditions = operands[: function == "where"]
    operands = operands[len(conditions) :]
    common = promote([each.type for each in operands])
    if takes in ("bits", "shifts") and kind(common.dtype) == 2:
        return apply(function, *(cast(each, np.dtype("int32")) for each in operands))
    if takes == "numbers" and common.dtype == BOOL:
        return apply(function, cast(operands[0], np.dtype("int16")), *operands[1:])
    if takes == "float" and kind(common.dtype) < 2:
        common = Type(FLOAT64, common.weak)
    if takes in ("counting", "shifts") and common.dtype == BOOL:
        common = Type(INT64 if common.weak else np.dtype("int8"), common.weak)
    if OPERATIONS[function].gives_bool:
        common = Type(BOOL, all(each.type.weak for each in operands))
    else:
        operands = tuple(fitted(each, common.dtype) for each in operands)
    operands = conditions + operands
    first, *rest = (each.expression for each in operands)
    if function in (*OPERATORS, "sign") and all(each.is_number for each in (first, *rest)):
        first = computed(first)  # or Python would do the arithmetic
    return derived(Apply((first, *rest), function), common, *operands)


# What follows removes the few freedoms that math="strict" leaves to a back end, inside the program
# itself, so that its results can be compared bit for bit.


def without_negative_zero(term: Term) -> Term:
    """For the result of a minimum or a maximum, whose zero may have either sign."""
    return apply("add", term, constant(0.0)) if term.kind == 2 else term


def without_nan(term: Term) -> Term:
    """For an operand whose sign is read, because a NaN may have either."""
    return apply("where", apply("isnan", term), constant(1), term) if term.kind == 2 else term


def summable(term: Term, keep_nan: bool) -> Term:
    """Whole numbers whose sum is exact in float64, in any order, but not in float32."""
    larger, smaller = ("maximum", "minimum") if keep_nan else ("fmax", "fmin")
    whole = apply("rint", apply("multiply", term, constant(1e6)))
    bounded = apply(smaller, apply(larger, whole, constant(-1e9)), constant(1e9))
    return without_negative_zero(bounded)
