"""Turns SymPy expressions with coordinates and derivatives into values.

An expression is evaluated at the cells, or at the faces half a cell above them along some axes.
A flux is evaluated at the faces, which makes its divergence compact and conservative.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from ..arguments import whole_number
from ..builder import nodes
from ..builder.ir.dtypes import INT64, Type
from ..builder.ir.graph import Index
from ..builder.ir.statics import Static
from ..builder.values import Value, Vector, as_operand, nodes_of
from ..errors import OrthotopeError, WrongTypeError, WrongValueError
from ..limits import check
from . import limits
from .evaluator import Evaluator, Faces, items_of
from .jumps import exact_derivative
from .origins import bare_coordinates
from .stencils import Shift, Stencil
from .sums import signed_sum


class Discretization(Evaluator):
    def __init__(self, fields: Any, spacing: Any, accuracy: Any) -> None:
        self._accuracy = whole_number(accuracy, "the accuracy", least=1)
        super().__init__(fields)
        self._widths: dict[Any, Any] = {}
        self._firsts: dict[Any, Any] = {}  # the positions of the first cells, where they are given
        self._bare: set[Any] = set()
        for x, given in items_of(spacing, "spacing"):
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

    def _evaluate(self, e: Any, faces: Faces) -> Any:
        if e in self._axes:
            return self._coordinate(e, faces)
        if isinstance(e, sp.Derivative):
            return self._sum((e,), faces)
        return super()._evaluate(e, faces)

    def _field(self, e: Any, faces: Faces) -> Any:
        found = super()._field(e, faces)
        for axis in sorted(faces & frozenset().union(*(node.axes for node in nodes_of(found)))):
            found = self._stencil(e, axis, 0, staggered=True)(found)
        return found

    def _coordinate(self, x: Any, faces: Faces) -> Any:
        axis = self._axes[x]
        op = Index(axis, is_unplaced=x in self._bare)
        index = Value(nodes.leaf(op, Type(INT64, weak=True), self._owner, [axis]))
        distance = (index + 0.5 if axis in faces else index * 1.0) * self.value(self._widths[x])
        return distance + self.value(first) if (first := self._firsts.get(x, 0)) != 0 else distance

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
                parts.append(self._signed(term, faces))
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
