"""Turns SymPy expressions with coordinates and derivatives into values.

An expression is evaluated in the cells, or on the faces along some axes. A flux is evaluated half a
cell away from its divergence, which makes that compact and conservative.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from ..arguments import whole_number
from ..builder import geometry, nodes
from ..builder.ir.dtypes import INT64, Type
from ..builder.ir.graph import Closure, Index, Node, Placed
from ..builder.ir.statics import Static
from ..builder.places import faces_of, unclear_axes
from ..builder.values import Value, Vector, as_operand, lift, nodes_of
from ..errors import OrthotopeError, WrongTypeError, WrongValueError
from ..limits import check
from . import limits
from .differences import along_domain, whole_weights
from .evaluator import Evaluator, Faces
from .jumps import exact_derivative
from .origins import bare_coordinates
from .stencils import Shift, Stencil
from .sums import signed_sum, widened


class Discretization(Evaluator):
    def __init__(self, fields: Any, spacing: Any, accuracy: Any, on: Any) -> None:
        self._accuracy = whole_number(accuracy, "the accuracy", least=1)
        super().__init__(fields)
        self._widths: dict[Any, Any] = {}  # none, if the domain has them
        self._firsts: dict[Any, Any] = {}  # the positions of the first cells, where they are given
        self._bare: set[Any] = set()
        coordinates = list(_coordinates(spacing, self._fields))
        for x, given in spacing.items() if isinstance(spacing, Mapping) else ():
            self._place(x, given)
        self._axes = {x: axis for axis, x in enumerate(coordinates)}
        values = [node for each in self._fields.values() for node in nodes_of(each)]
        self._owner = next(filter(None, (node.owner for node in values)), None)
        if self._owner and len(self._axes) not in (0, self._owner.ndim):
            raise WrongValueError(
                f"the spacing has {len(self._axes)} coordinates for {self._owner.ndim} axes.",
                "list one for each axis, in their order.",
            )
        self._on, self._places = _place_of(on), faces_of(values)
        # Entry i of a face array lies below cell i. With none, fluxes may as well lie above it.
        is_staggered = self._on or any(self._places[node] for node in values)
        self._is_below = bool(is_staggered or not self._widths)
        self._ndim = self._owner.ndim if self._owner else len(self._axes)
        for x in (x for x, e in (*self._widths.items(), *self._firsts.items()) if self._varies(e)):
            raise WrongValueError(
                f"the spacing of {x} varies over the grid.", "keep the cells all of one size."
            )

    def _place(self, x: Any, given: Any) -> None:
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
        found = as_operand(self.value(tree, self._on))
        return lift(self._placed, found) if self._on or any(self._places.values()) else found

    def _placed(self, node: Node) -> Node:
        return node if node.carried or not node.axes else nodes.derived(Placed(self._on), [node])

    def _evaluate(self, e: Any, faces: Faces) -> Any:
        if e in self._axes:
            return self._coordinate(e, faces)
        if isinstance(e, sp.Derivative):
            return self._sum((e,), faces) if self._widths else self._in_domain(e, faces)
        return super()._evaluate(e, faces)

    def _field(self, e: Any, faces: Faces) -> Any:
        found = super()._field(e, faces)
        for node in nodes_of(found) if any(self._places.values()) else ():
            for axis in unclear_axes(node):
                assert node.owner
                raise WrongValueError(
                    f"nothing says whether {e} lies in the cells of {node.owner.label(axis)} or on "
                    "its faces, since it is made from both, or shifted.",
                    "pass om.fill(v, u) for a value v that lies where the array u does.",
                )
        found = lift(self._closed, found)
        varies = frozenset().union(*(node.axes for node in nodes_of(found)))
        for axis in sorted((faces ^ self._faces_of(e)) & varies):
            stencil = self._stencil(e, axis, 0, axis in faces)
            found = self._apply(found, stencil, 0, axis, (axis not in faces, axis in faces))
        return found

    def _closed(self, node: Node) -> Node:
        is_plain = node.carried or not node.axes
        return node if is_plain else nodes.derived(Closure(self._accuracy), [node])

    def _faces_of(self, field: Any) -> Faces:
        found = self._lookup(field)
        places = (
            {self._places.get(node, frozenset()) for node in nodes_of(found)}
            if found is not None
            else set()
        )
        if len(places) > 1:
            raise WrongValueError(
                f"the components of {field} lie on different faces.",
                "make each a field of its own.",
            )
        return places.pop() if places else frozenset()

    def _apply(self, v: Any, stencil: Stencil, order: int, axis: int, faces: Any) -> Any:
        return (
            stencil(v)
            if self._widths
            else along_domain(v, stencil, order, axis, faces, self._owner)
        )

    def _coordinate(self, x: Any, faces: Faces) -> Any:
        axis = self._axes[x]
        op = Index(axis, is_unplaced=x in self._bare)
        index = Value(nodes.leaf(op, Type(INT64, weak=True), self._owner, [axis]))
        if not self._widths:
            return geometry.measure(axis, "face" if axis in faces else "centre", index)
        half = -0.5 if self._is_below else 0.5
        distance = (index + half if axis in faces else index * 1.0) * self.value(self._widths[x])
        return distance + self.value(first) if (first := self._firsts.get(x, 0)) != 0 else distance

    def _sum(self, terms: tuple[Any, ...], faces: Faces) -> Any:
        """Derivatives of one operand with one factor join into one stencil, as in a Laplacian."""
        stencils: dict[tuple[Any, Faces, Any], Any] = defaultdict(int)
        parts: list[tuple[bool, Any]] = []
        for term in terms:
            varying = [
                each for each in sp.Mul.make_args(term) if self._varies(each) or each.is_Derivative
            ]
            if len(varying) == 1 and varying[0].is_Derivative and self._widths:
                operand, where, steps = self._derivative(varying[0], faces)
                stencil, scale = Stencil({(0,) * self._ndim: 1}), sp.S.One
                for x, order, each in steps:
                    stencil, scale = stencil * each, scale / self._widths[x] ** order
                weight, factor = (term / varying[0] * scale).as_coeff_Mul(rational=True)
                stencils[operand, where, factor] += stencil * weight
            else:
                parts.append(self._signed(term, faces))
        for (operand, where, factor), stencil in stencils.items():
            unit = sp.Rational(whole_weights(stencil))
            change = (stencil / unit)(self.value(operand, where))
            parts.append((False, self.value(factor * unit) * 1.0 * change))
        is_negative, total = signed_sum(parts)
        return -total if is_negative else total

    def _in_domain(self, e: Any, faces: Faces) -> Any:
        operand, where, steps = self._derivative(e, faces)
        found = widened(self.value(operand, where), 1.0)
        for x, order, stencil in steps:
            axis = self._axes[x]
            found = self._apply(found, stencil, order, axis, (axis in where, axis in faces))
        return found

    def _derivative(
        self, e: Any, faces: Faces
    ) -> tuple[Any, Faces, list[tuple[Any, int, Stencil]]]:
        """Its operand, where that is needed, and an order and a stencil for each coordinate."""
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
        fields = operand.atoms(sp.Symbol, AppliedUndef) - self._axes.keys()
        if not any(map(self._varies, fields)) and (known := exact_derivative(e)) is not None:
            return known, faces, []
        steps = []
        for x, order in orders.items():
            axis = self._axes[x]
            crosses = bool(order % 2) and self._crosses(operand, x, axis in faces)
            steps.append(
                (x, order, self._stencil(e, axis, order, axis in faces if crosses else None))
            )
            faces ^= {axis} if crosses else set()
        return operand, faces, steps

    def _crosses(self, operand: Any, x: Any, to_faces: bool) -> bool:
        """Whether an odd derivative is best taken from half a cell away."""
        fields = operand.atoms(sp.Symbol, AppliedUndef) - self._axes.keys()
        if any(self._axes[x] in self._faces_of(each) for each in fields):
            return (not to_faces) in self._sides(operand, x)
        inner = (dict(each.variable_count).get(x, 0) for each in operand.atoms(sp.Derivative))
        return to_faces or any(n % 2 for n in inner)

    def _sides(self, e: Any, x: Any) -> set[bool]:
        """Whether each of its parts would lie on the faces of x, if nothing were interpolated."""
        if isinstance(e, sp.Derivative):
            is_odd = bool(sum(n for each, n in e.variable_count if each == x) % 2)
            return {side != is_odd for side in self._sides(e.expr, x)}
        if isinstance(e, sp.Symbol | AppliedUndef):
            found = self._lookup(e)
            varies = found is not None and any(self._axes[x] in n.axes for n in nodes_of(found))
            return {self._axes[x] in self._faces_of(e)} if varies else set()
        return set().union(*(self._sides(arg, x) for arg in e.args))

    def _stencil(self, term: Any, axis: int, order: int, to_faces: bool | None) -> Stencil:
        """One that goes to the faces or to the cells from the other, or else stays where it is."""
        try:
            is_staggered = to_faces is not None
            found = Stencil.derivative(self._ndim, axis, order, self._accuracy, is_staggered)
            return found / Shift.units(self._ndim)[axis] if to_faces == self._is_below else found
        except OrthotopeError as error:
            raise WrongValueError(
                f"in {term}, {error.cause}", "use a small even accuracy, such as 2 or 4."
            ) from None


def _coordinates(spacing: Any, fields: Mapping[Any, Any]) -> list[Any]:
    given = [spacing] if isinstance(spacing, sp.Symbol) else spacing
    if not isinstance(given, Mapping | tuple | list | sp.Tuple):
        raise WrongTypeError(
            f"spacing cannot be {spacing!r}.",
            "pass the coordinates, as in (y, x), or a dict with SymPy keys.",
        )
    for number, x in enumerate(found := list(given)):
        if not isinstance(x, sp.Symbol) or x in fields or x in found[:number]:
            raise WrongTypeError(
                f"{x!r} cannot be a coordinate.", "use a SymPy symbol that is not a field, once."
            )
    return found


def _place_of(on: Any) -> Faces:
    if isinstance(on, Value | Vector):
        return faces_of(nodes_of(on))[nodes_of(on)[0]]
    if on is not None and not (isinstance(on, Static) and on.axes):
        raise WrongTypeError(f"`on` cannot be {on!r}.", "pass what m.array returned.")
    return on.faces if on else frozenset()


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
