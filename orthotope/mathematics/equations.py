"""Turns SymPy expressions into values.

An expression is evaluated at the cells, or at the faces half a cell above them along some axes.
A flux is evaluated at the faces, which makes its divergence compact and conservative.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef, UndefinedFunction

from ..builder import functions, nodes
from ..builder.arguments import whole_number
from ..builder.dtypes import INT64, Type
from ..builder.errors import OrthotopeError, UnknownNameError, WrongTypeError, WrongValueError
from ..builder.graph import Index
from ..builder.limits import check
from ..builder.statics import Static
from ..builder.values import Value, Vector, as_operand, elementwise, nodes_of
from . import limits
from .jumps import exact_derivative
from .origins import bare_coordinates
from .stencils import Shift, Stencil, signed_sum, widened

Faces = frozenset[int]  # the axes along which a value sits at +½
_CELLS: Faces = frozenset()
_LONGEST_PRODUCT = 16  # a higher power calls pow

_SAME_NAMES = (
    "exp log sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc floor"
)
_OPERATIONS = {getattr(sp, name): name for name in _SAME_NAMES.split()} | {
    sp.Abs: "absolute",
    sp.sign: "sign",
    sp.ceiling: "ceil",
    sp.Mod: "remainder",
    sp.gamma: "tgamma",
    sp.loggamma: "lgamma",
    sp.Min: "minimum",
    sp.Max: "maximum",
    sp.Lt: "less",
    sp.Le: "less_equal",
    sp.Gt: "greater",
    sp.Ge: "greater_equal",
    sp.Eq: "equal",
    sp.Ne: "not_equal",
}
_LOGIC = {sp.And: operator.and_, sp.Or: operator.or_, sp.Xor: operator.xor}
_RECIPROCALS = {
    sp.sec: "cos",
    sp.csc: "sin",
    sp.cot: "tan",
    sp.sech: "cosh",
    sp.csch: "sinh",
    sp.coth: "tanh",
}


class Discretization:
    def __init__(self, fields: Any, spacing: Any, accuracy: Any) -> None:
        self._accuracy = whole_number(accuracy, "the accuracy", least=1)
        self._fields = {_key(key): as_operand(value) for key, value in _items(fields, "fields")}
        self._widths: dict[Any, Any] = {}
        self._firsts: dict[Any, Any] = {}  # the positions of the first cells, where they are given
        self._bare: set[Any] = set()
        for x, given in _items(spacing, "spacing"):
            self._place(x, given)
        self._axes = {x: axis for axis, x in enumerate(self._widths)}
        owners = (node.owner for each in self._fields.values() for node in nodes_of(each))
        self._owner = next(filter(None, owners), None)
        if self._owner and len(self._axes) not in (0, self._owner.ndim):
            raise WrongValueError(
                f"the spacing has {len(self._axes)} coordinates for {self._owner.ndim} axes.",
                "list one for each axis, in their order.",
            )
        self._ndim = self._owner.ndim if self._owner else len(self._axes)
        for x in (x for x, e in (*self._widths.items(), *self._firsts.items()) if self._varies(e)):
            raise WrongValueError(
                f"the spacing of {x} varies over the grid.", "keep the cells all of one size."
            )
        self._known: dict[tuple[Any, Faces], Any] = {}

    def _place(self, x: Any, given: Any) -> None:
        if not isinstance(x, sp.Symbol) or x in self._fields:
            raise WrongTypeError(
                f"{x!r} cannot be a coordinate.", "use a SymPy symbol that is not a field."
            )
        is_pair = isinstance(given, tuple | list) and len(given) == 2
        first, width = map(self._length, given if is_pair else (0, given))
        if first is None or width is None or width.is_positive is False:
            raise WrongValueError(
                f"the spacing of {x} cannot be {given!r}.",
                "give a positive width, or (first, width), as numbers, symbols or loaded scalars: "
                "cells are all of one size.",
            )
        self._widths[x] = width
        if is_pair:
            self._firsts[x] = first

    def _length(self, given: Any) -> Any:
        """As an expression, or None if it is not one finite number."""
        if isinstance(given, Static):
            given.refuse_as_value()
        if isinstance(given, Value) and not given._node.axes:
            # One symbol for one value lets the terms of a Laplacian share a factor.
            known = (key for key, each in self._fields.items() if each is given)
            self._fields[symbol := next(known, None) or sp.Dummy("h")] = given
            return symbol
        if isinstance(given, Value | Vector | str | tuple | list):
            return None
        length = _expression(given)
        return None if length.is_finite is False or length is sp.nan else length

    def result(self, expression: Any) -> Any:
        tree = _expressions(expression)
        self._bare = bare_coordinates(tree, self._widths, self._fields) - self._firsts.keys()
        return self._operand(tree)

    def _operand(self, tree: Any) -> Any:
        if isinstance(tree, sp.Tuple):
            return Vector([self._operand(each) for each in tree])
        return as_operand(self.value(tree))

    def value(self, expression: Any, faces: Faces = _CELLS) -> Any:
        if (key := (expression, faces)) not in self._known:
            self._known[key] = self._evaluate(expression, faces)
        return self._known[key]

    def _evaluate(self, e: Any, faces: Faces) -> Any:
        def operands() -> list[Any]:
            return [self.value(arg, faces) for arg in e.args]

        if e in (sp.true, sp.false):
            return bool(e)
        if e.is_number and not e.atoms(AppliedUndef, sp.Integral, sp.Lambda):
            if e is not sp.nan and not e.is_extended_real:
                raise WrongValueError(f"{e} is not a real number.", "split it into two fields.")
            return int(e) if e.is_Integer and abs(e) < 2**63 else float(e)
        if e in self._axes:
            return self._coordinate(e, faces)
        if isinstance(e, sp.Symbol | AppliedUndef):
            return self._field(e, faces)
        if isinstance(e, sp.Add | sp.Derivative):
            return self._sum(sp.Add.make_args(e), faces)
        if isinstance(e, sp.Mul | sp.Pow):
            return self._product(e, faces)
        if isinstance(e, sp.Piecewise):
            result = math.nan  # where no case holds
            for case, condition in reversed(e.args):
                case = self.value(case, faces)
                is_last = condition == sp.true
                result = (
                    case if is_last else functions.where(self.value(condition, faces), case, result)
                )
            return result
        if isinstance(e, sp.Not):
            return as_operand(operands()[0]) == 0
        if type(e) in _LOGIC:
            return reduce(_LOGIC[type(e)], (as_operand(each) != 0 for each in operands()))
        if isinstance(e, sp.ITE | sp.Implies | sp.Equivalent):
            return self.value(e.to_nnf(simplify=False), faces)
        if isinstance(e, sp.Heaviside):
            x, at_zero = operands()
            neither = functions.where(x == 0, at_zero, math.nan)
            return functions.where(x > 0, 1.0, functions.where(x < 0, 0.0, neither))
        if isinstance(e, sp.UnevaluatedExpr):
            return operands()[0]
        if type(e) in _RECIPROCALS:
            return 1 / elementwise(_RECIPROCALS[type(e)], *operands())
        if name := _OPERATIONS.get(type(e)):
            first, *others = operands()
            return reduce(_binary(name), others, first) if others else elementwise(name, first)
        raise WrongValueError(
            f"{e} cannot be discretized: {type(e).__name__} is not supported.",
            "declare the fields with real=True."
            if isinstance(e, sp.re | sp.im)
            else "rewrite it with the functions of <cmath>, call .doit(), or pass it in `fields`.",
        )

    def _coordinate(self, x: Any, faces: Faces) -> Any:
        axis = self._axes[x]
        op = Index(axis, is_unplaced=x in self._bare)
        index = Value(nodes.leaf(op, Type(INT64, weak=True), self._owner, [axis]))
        distance = (index + 0.5 if axis in faces else index * 1.0) * self.value(self._widths[x])
        return distance + self.value(first) if (first := self._firsts.get(x, 0)) != 0 else distance

    def _lookup(self, e: Any) -> Any:
        """The key u serves u(x, y) with any arguments."""
        return self._fields.get(e, self._fields.get(e.func))

    def _field(self, e: Any, faces: Faces) -> Any:
        if not all(arg.is_Symbol for arg in e.args):
            raise WrongValueError(
                f"{e} cannot be discretized: a field's arguments must be plain symbols.",
                "pass a shifted value as another field, or look it up with om.interpolate.",
            )
        axes = [self._axes[x] for x in e.args if x in self._axes]
        if axes != sorted(set(axes)):
            raise WrongValueError(
                f"the coordinates of {e} are not in the order of the axes, {[*self._axes]}.",
                "write them in that order: a field cannot be transposed.",
            )
        if (found := self._lookup(e)) is None:
            twins = any(str(key) in (str(e), str(e.func)) for key in (*self._fields, *self._axes))
            hint = " One of that name is there, but its assumptions differ." * twins
            raise UnknownNameError(
                f"{e} has no value.{hint}", "map it to one in `fields`, or list it in `spacing`."
            )
        varies = frozenset().union(*(node.axes for node in nodes_of(found)))
        if axes and (extra := varies.difference(axes)):
            raise WrongValueError(
                f"{e} varies along {[*self._axes][min(extra)]}, which it does not name.",
                "write the coordinate of each of its axes.",
            )
        found = widened(found, 1.0)  # mathematics does not wrap
        for axis in sorted(faces & varies):
            found = self._stencil(e, axis, 0, staggered=True)(found)
        return found

    def _product(self, e: Any, faces: Faces) -> Any:
        above, below = [], []
        # Factors that are the same in every cell come first, so that they are multiplied once.
        for factor in sorted(sp.Mul.make_args(e), key=self._varies):
            base, exponent = factor.as_base_exp() if factor.is_Pow else (factor, sp.S.One)
            if factor.is_number:
                above.append(self.value(factor, faces))
            elif not (exponent.is_number and exponent.is_real):
                above.append(self._power(base, exponent, faces))
            elif exponent < 0 and self._varies(base):
                below.append(self._power(base, -exponent, faces))
            elif exponent < 0:
                above.append(1 / self._power(base, -exponent, faces))
            else:
                above.append(self._power(base, exponent, faces))
        result = reduce(operator.mul, above or [1])
        return result / reduce(operator.mul, below) if below else result

    def _power(self, base: Any, exponent: Any, faces: Faces) -> Any:
        x = widened(self.value(base, faces), 1.0)
        if exponent == sp.S.Half or not (exponent.is_Integer and exponent <= _LONGEST_PRODUCT):
            return x ** self.value(exponent, faces)
        if exponent == 1:
            return x
        half = self._power(base, exponent // 2, faces)
        return half * half * x if exponent % 2 else half * half

    def _varies(self, e: Any) -> bool:
        fields = map(self._lookup, e.atoms(sp.Symbol, AppliedUndef))
        nodes_ = (node for each in fields if each is not None for node in nodes_of(each))
        return bool(e.free_symbols & self._axes.keys()) or any(node.axes for node in nodes_)

    def _sum(self, terms: tuple[Any, ...], faces: Faces) -> Any:
        """Derivatives of one operand with one factor join into one stencil, as in a Laplacian."""
        stencils: dict[tuple[Any, Faces, Any], Any] = defaultdict(int)
        parts: list[tuple[bool, Any]] = []
        for term in terms:
            varying = [
                each for each in sp.Mul.make_args(term) if self._varies(each) or each.is_Derivative
            ]
            if len(varying) == 1 and varying[0].is_Derivative:
                operand, where, stencil, scale = self._derivative(varying[0], faces)
                weight, factor = (term / varying[0] * scale).as_coeff_Mul(rational=True)
                stencils[operand, where, factor] += stencil * weight
            else:
                is_negative = term.could_extract_minus_sign()
                parts.append((is_negative, self.value(-term if is_negative else term, faces)))
        for (operand, where, factor), stencil in stencils.items():
            # Whole weights are exact, so a constant has no derivative in any precision.
            unit = sp.Rational(1, math.lcm(*(a.denominator for a in stencil.coefficients.values())))
            unit *= math.gcd(*(int(a / unit) for a in stencil.coefficients.values())) or 1
            change = (stencil / unit)(self.value(operand, where))
            parts.append((False, self.value(factor * unit) * 1.0 * change))
        is_negative, total = signed_sum(parts)
        return -total if is_negative else total

    def _derivative(self, e: Any, faces: Faces) -> tuple[Any, Faces, Stencil, Any]:
        """Its operand, where that is needed, the stencil to apply, and a factor for the spacing."""
        operand, orders = e.expr, defaultdict[Any, int](int)
        for x, count in e.variable_count:
            if x not in self._axes or not count.is_Integer:
                raise WrongValueError(
                    f"{e} cannot be discretized: {x} is not among the coordinates {[*self._axes]}."
                    if count.is_Integer
                    else f"{e} cannot be discretized: its order is not a number.",
                    "list it in `spacing`; for time, pass the discretized rate to om.advance.",
                )
            orders[x] += int(count)
            check(orders[x], limits.POINTS - 1, "a derivative has the order #", "use a lower one.")
        stencil, scale = Stencil({(0,) * self._ndim: 1}), sp.S.One
        fields = operand.atoms(sp.Symbol, AppliedUndef) - self._axes.keys()
        if not any(map(self._varies, fields)) and (known := exact_derivative(e)) is not None:
            return known, faces, stencil, scale
        for x, order in orders.items():
            axis, scale = self._axes[x], scale / self._widths[x] ** order
            inner = (dict(each.variable_count).get(x, 0) for each in operand.atoms(sp.Derivative))
            crosses = bool(order % 2) and (axis in faces or any(n % 2 for n in inner))
            stencil *= self._stencil(e, axis, order, crosses)
            if crosses:
                stencil /= 1 if axis in faces else Shift.units(self._ndim)[axis]
                faces ^= {axis}
        return operand, faces, stencil, scale

    def _stencil(self, term: Any, axis: int, order: int, staggered: bool) -> Stencil:
        try:
            return Stencil.derivative(self._ndim, axis, order, self._accuracy, staggered)
        except OrthotopeError as error:
            raise WrongValueError(
                f"in {term}, {error.cause}", "use a small even accuracy, such as 2 or 4."
            ) from None


def _binary(name: str) -> Callable[[Any, Any], Any]:
    return lambda left, right: elementwise(name, left, right)


def _items(mapping: Any, what: str) -> Any:
    if not isinstance(mapping, Mapping):
        raise WrongTypeError(f"{what} cannot be {mapping!r}.", "pass a dict with SymPy keys.")
    return mapping.items()


def _key(key: Any) -> Any:
    if not isinstance(key, sp.Symbol | AppliedUndef | UndefinedFunction):
        raise WrongTypeError(
            f"{key!r} cannot be a key of `fields`.", "use a SymPy symbol, or a Function such as u."
        )
    return key


def _expressions(thing: Any) -> Any:
    if isinstance(thing, list | tuple | sp.Tuple | sp.MatrixBase):
        return sp.Tuple(*map(_expressions, thing))
    return _expression(thing)


def _expression(thing: Any) -> Any:
    try:
        found = sp.sympify(thing, strict=True)
    except (sp.SympifyError, OrthotopeError):
        found = None
    if not isinstance(found, sp.Expr | sp.logic.boolalg.Boolean):
        raise WrongTypeError(
            f"{thing!r} is not a SymPy expression.", "build one from symbols, and u(x) for a field."
        )
    return found
