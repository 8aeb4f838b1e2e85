"""Makes nodes. Every conversion becomes explicit here, so later passes know no promotion."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, cast

import numpy as np

from .. import limits
from ..arguments import whole_number
from ..errors import WrongTypeError, WrongValueError, user_line
from .ir import dtypes
from .ir.axes import OwnAxis
from .ir.dtypes import (
    BOOL,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    DType,
    Type,
    is_complex,
    is_inexact,
    is_integer,
    kind,
    real_part,
)
from .ir.graph import (
    Apply,
    Cast,
    Component,
    Const,
    Elementwise,
    Gather,
    Instruction,
    Lookup,
    Marker,
    Node,
    Origin,
    Reduce,
    Scatter,
    Total,
)
from .ir.operations import COMPARISONS, ON_COMPLEX, OPERATIONS, TO_REAL, evaluate
from .ir.statics import Owner, check_owner

# The builder whose kernel is being declared. Numbers alone have no machine to name their axes.
recording: ContextVar[Any] = ContextVar("recording", default=None)


def gathered(op: Gather | Lookup, value: Node, positions: Sequence[Node]) -> Node:
    """It varies as the positions do."""
    node = derived(op, [value, *positions])
    return replace(node, axes=frozenset().union(*(each.axes for each in positions)))


def leaf(
    op: Instruction,
    type: Type,
    owner: Owner | None = None,
    axes: Sequence[int] = (),
    own_axis: OwnAxis | None = None,
) -> Node:
    return Node(op, (), type, frozenset(axes), own_axis, owner, Origin(user_line()))


def derived(
    op: Instruction, args: Sequence[Node], type: Type | None = None, drop: Sequence[int] = ()
) -> Node:
    """A node with the axes, components and machine of its operands."""
    if isinstance(op, Component | Marker) and (precise := unrounded(args[0])) is not args[0]:
        return _provisional(derived(op, [precise, *args[1:]]))
    limits.count_operation()
    carried = any(arg.carried for arg in args)
    if carried and not isinstance(op, Elementwise):
        raise WrongValueError(
            "the carry of a scan cannot be shifted, filled, reduced or gathered: it is "
            "known only in the present cell, one level at a time.",
            "shift or reduce the scan's inputs or its result. To look two levels back, carry both.",
        )
    owners = [arg.owner for arg in args if arg.owner is not None]
    for owner in owners[1:]:
        check_owner(owner, owners[0], "an operand")
    is_single = isinstance(op, Component | Scatter | Total)
    own_axes = [] if is_single else [x.own_axis for x in args if x.own_axis]
    if any(arg.row for arg in _on_grid(op, args)):
        raise WrongTypeError(
            "a row has one number for each entry of a table, not for each cell. It cannot be "
            "shifted, scanned or combined with a value on the grid.",
            "read it with om.take(table, index), or move between points and the grid with "
            "om.sample and om.scatter.",
        )
    return Node(
        op,
        tuple(args),
        type or args[0].type,
        frozenset().union(*(arg.axes for arg in args)).difference(drop),
        own_axes[0] if own_axes else None,
        owners[0] if owners else None,
        Origin(user_line()),
        carried,
    )


def _on_grid(op: Instruction, args: Sequence[Node]) -> Sequence[Node]:
    """The operands that it takes cell by cell."""
    if isinstance(op, Gather | Lookup):
        return args if any(x.axes for x in args[1:]) else args[:1]
    if isinstance(op, Scatter | Total):
        return ()
    is_off_grid = isinstance(op, Elementwise) and not any(x.axes or x.carried for x in args)
    return () if is_off_grid else args


def constant(number: Any) -> Node:
    """Python's numbers are weak, and NumPy's keep their type."""
    if isinstance(number, np.generic | np.ndarray) and number.ndim == 0:
        return leaf(Const(number.item()), Type(dtypes.as_dtype(number.dtype)))
    if isinstance(number, bool):
        return leaf(Const(number), Type(BOOL, weak=True))
    if isinstance(number, numbers.Integral):
        return leaf(Const(int(number)), Type(INT64, weak=True))
    is_symbolic = getattr(number, "is_number", False) is True
    if isinstance(number, complex) or (is_symbolic and number.is_extended_real is False):
        return leaf(Const(cast(float, complex(number))), Type(COMPLEX128, weak=True))
    if isinstance(number, numbers.Real) or is_symbolic:
        return leaf(Const(float(number)), Type(FLOAT64, weak=True))
    if callable(number) and hasattr(number, "coefficients"):
        raise WrongTypeError("a stencil is not a value.", "apply it to one: rate * laplace(u).")
    if hasattr(number, "free_symbols"):
        raise WrongTypeError(f"the SymPy expression {number} is not a value.", "use om.discretize.")
    raise WrongTypeError(
        f"{type(number).__name__} is not a value.",
        "use a number or the result of b.load; data enters a kernel through m.array.",
    )


def literal(node: Node) -> dtypes.Number | None:
    return node.op.value if isinstance(node.op, Const) else None


def bare(node: Node) -> Node:
    """`node` before it was promoted."""
    while node.op == Cast("promoted"):
        node = node.args[0]
    return node


def unrounded(node: Node) -> Node:
    """`node` with all the digits that a scalar can have of it."""
    return node.args[0] if node.op == Cast("provisional") else node


def _provisional(precise: Node) -> Node:
    return derived(Cast("provisional"), [precise], Type(FLOAT32))


def converted(node: Node, target: Type) -> Node:
    """`node` in the type that it must take. A Python number that does not fit is refused."""
    number = literal(node)
    if number is not None and node.type.weak and kind(node.dtype) <= kind(target.dtype):
        limits.count_operation()
        op = Const(dtypes.rounded(number, target.dtype))
        return Node(op, (), target, node.axes, None, None, node.origin)
    node = unrounded(node) if target.dtype in (FLOAT64, COMPLEX128) else node
    return node if node.type == target else derived(Cast("promoted"), [node], target)


def settled(node: Node) -> Node:
    """`node` in its own type, which a very large Python integer does not fit."""
    return converted(node, node.type)


def truth(node: Node) -> Node:
    return converted(settled(node), Type(BOOL, node.type.weak))


def apply(name: str, *args: Node) -> Node:
    conditions, numbers = (args[:1], args[1:]) if name == "where" else ((), args)
    is_scalar = not any(arg.axes or arg.row or arg.carried for arg in args)
    if is_scalar and name != "nextafter" and _would_lose_digits(name, numbers):
        precise = _apply(name, *conditions, *(converted(x, Type(FLOAT64)) for x in numbers))
        return precise if precise.dtype == BOOL else _provisional(precise)
    return _apply(name, *args)


def _would_lose_digits(name: str, scalars: Sequence[Node]) -> bool:
    """A clock that is rounded to the float32 of its time step soon stands still.

    A comparison rounds a bare untyped scalar, or a float32 would differ from the 0.1 that set it.
    """
    is_untyped = (x.type == Type(FLOAT64, weak=True) and literal(x) is None for x in scalars)
    is_precise = any(unrounded(x) is not x for x in scalars)
    is_precise |= any(is_untyped) and name not in COMPARISONS
    return is_precise and dtypes.promote([x.type for x in scalars]) == Type(FLOAT32)


def _apply(name: str, *args: Node) -> Node:
    if name == "where":
        common = dtypes.promote([arg.type for arg in args[1:]])
        branches = [converted(arg, common) for arg in args[1:]]
        return derived(Apply(name), [truth(args[0]), *branches], common)
    if name in COMPARISONS and max(kind(arg.dtype) for arg in args) == 1:
        return _compare_integers(name, *args)
    common = _operand_type(name, dtypes.promote([arg.type for arg in args]))
    operands = [converted(arg, common) for arg in args]
    if name == "power" and (product := _simple_power(*operands)):
        return product
    result = real_part(common.dtype) if name in TO_REAL else common.dtype
    result = BOOL if OPERATIONS[name].gives_bool else result
    return derived(Apply(name), operands, Type(result, common.weak))


def _operand_type(name: str, common: Type) -> Type:
    takes, found = OPERATIONS[name].takes, kind(common.dtype)
    if is_complex(common.dtype) and name not in ON_COMPLEX:
        raise _not_for_complex(name)
    if takes == "float" and found < 2:
        return Type(FLOAT64, common.weak)
    if takes in ("counting", "shifts") and found == 0:
        return Type(INT64 if common.weak else np.dtype("int8"), common.weak)
    if takes == "numbers" and found == 0:
        raise WrongTypeError(
            f"{name} is not defined for bool.", 'use ^ or ~, or om.cast(v, "int32") first.'
        )
    if takes in ("bits", "shifts") and found == 2:
        raise WrongTypeError(
            f"{name} is not defined for operands that meet as {common.dtype}.",
            "bracket comparisons, as in (a < b) & (b < c), or om.cast to one integer type.",
        )
    return common


def _not_for_complex(what: str) -> WrongTypeError:
    return WrongTypeError(
        f"{what} is not defined for complex numbers.", "take v.real, v.imag or abs(v) first."
    )


def part_of(name: str, node: Node) -> Node:
    """Its "real" or "imag" part, or its "conj", whatever its type."""
    if is_complex(node.dtype):
        return apply(name, node)
    return converted(constant(False), node.type) if name == "imag" else node


def _simple_power(base: Node, exponent: Node) -> Node | None:
    """Small constant powers, without a call to pow."""
    number = literal(exponent)
    if number is not None and is_integer(base.dtype) and number < 0:
        raise WrongValueError(
            "an integer cannot be raised to a negative power.", "make the exponent a float."
        )
    if number == 1:
        return base
    if number == 0.5:
        return apply("sqrt", base)
    if number == -1:
        return apply("divide", constant(1), base)
    if number in (2, 3, 4):
        square = apply("multiply", base, base)
        return square if number == 2 else apply("multiply", square, base if number == 3 else square)
    return None


def _compare_integers(name: str, left: Node, right: Node) -> Node:
    """Exact for any two integer types, and for Python integers of any size."""
    result = Type(BOOL, left.type.weak and right.type.weak)

    def compare(name: str, dtype: DType, *args: Node) -> Node:
        return derived(Apply(name), [converted(arg, Type(dtype)) for arg in args], result)

    def outcome(left: dtypes.Number, right: dtypes.Number) -> bool:
        return bool(evaluate(name, np.array(left, object), np.array(right, object)))

    for one, other in ((left, right), (right, left)):
        if (number := literal(one)) is not None:
            dtype = other.dtype if is_integer(other.dtype) else INT64
            if dtypes.fits(number, dtype):
                return compare(name, dtype, left, right)
            always = outcome(number, 0) if one is left else outcome(0, number)
            return compare("equal" if always else "not_equal", dtype, other, other)
    common = np.result_type(left.dtype, right.dtype)
    if is_integer(common):
        return compare(name, common, left, right)
    signed = left if left.dtype.kind == "i" else right
    negative = compare("less", signed.dtype, signed, constant(0))
    if_negative = constant(outcome(-1, 0) if signed is left else outcome(0, -1))
    wrapped = (derived(Cast(), [x], Type(UINT64)) if x is signed else x for x in (left, right))
    return apply("where", negative, if_negative, compare(name, UINT64, *wrapped))


def owner_of(among: Sequence[Node]) -> Owner | None:
    builder = recording.get()
    return next((node.owner for node in among if node.owner), builder and builder._owner)


def numbered(axes: Any, among: Sequence[Node]) -> Any:
    """An axis or several, with numbers in place of names."""
    return owner.numbered(axes) if (owner := owner_of(among)) else axes


def axis_of(axis: object, among: Sequence[Node]) -> int:
    """Numbers alone belong to no machine yet, so their axes cannot be counted from the end."""
    owner, axis = next((node.owner for node in among if node.owner), None), numbered(axis, among)
    return owner.axis(axis) if owner else whole_number(axis, "an axis", least=0)


REDUCTIONS = {"sum": "add", "min": "minimum", "max": "maximum", "any": "maximum", "all": "minimum"}


def reduction(node: Node, name: str, axes: tuple[int, ...] | None, interior: bool | None) -> Node:
    node = truth(node) if name in ("any", "all") else settled(node)
    result = node.type
    if is_complex(node.dtype) and name != "sum":
        raise _not_for_complex(name)
    if name == "sum":
        total = {"c": COMPLEX128, "f": FLOAT64, "u": UINT64}.get(node.dtype.kind, INT64)
        node = converted(node, Type(total, result.weak))
        result = result if is_inexact(total) else node.type
    if node.row:
        return converted(derived(Total(REDUCTIONS[name]), [node]), result)
    op = Reduce(REDUCTIONS[name], axes, bool(interior), is_unsaid=interior is None)
    dropped = node.axes if axes is None else [axis_of(axis, [node]) for axis in axes if node.axes]
    if node.owner:
        op.along(node.owner.ndim)
    return converted(derived(op, [node], drop=tuple(dropped)), result)
