"""Turns SymPy expressions that have no derivatives into values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef, UndefinedFunction

from ..builder import functions
from ..builder.values import as_operand, elementwise, nodes_of
from ..errors import UnknownNameError, WrongTypeError, WrongValueError
from .sums import signed_sum, widened

Faces = frozenset[int]  # the axes on whose faces a value lies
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
_PARTS: dict[Any, Any] = {sp.re: np.real, sp.im: np.imag, sp.conjugate: np.conj, sp.arg: np.angle}
_RECIPROCALS = {
    sp.sec: "cos",
    sp.csc: "sin",
    sp.cot: "tan",
    sp.sech: "cosh",
    sp.csch: "sinh",
    sp.coth: "tanh",
}


class Evaluator:
    def __init__(self, fields: Any) -> None:
        self._fields = {_key(key): as_operand(value) for key, value in items_of(fields, "fields")}
        self._axes: dict[Any, int] = {}  # by coordinate
        self._known: dict[tuple[Any, Faces], Any] = {}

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
            if e is sp.zoo:
                raise WrongValueError(f"{e} is not a number.", "look for a division by zero.")
            if e is not sp.nan and not e.is_extended_real:
                return complex(e)
            return int(e) if e.is_Integer and abs(e) < 2**63 else float(e)
        if isinstance(e, sp.Symbol | AppliedUndef):
            return self._field(e, faces)
        if isinstance(e, sp.Add):
            return self._sum(e.args, faces)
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
        if type(e) in _PARTS:
            return _PARTS[type(e)](as_operand(operands()[0]))
        if isinstance(e, sp.UnevaluatedExpr):
            return operands()[0]
        if type(e) in _RECIPROCALS:
            return 1 / elementwise(_RECIPROCALS[type(e)], *operands())
        if name := _OPERATIONS.get(type(e)):
            first, *others = operands()
            return reduce(_binary(name), others, first) if others else elementwise(name, first)
        raise WrongValueError(
            f"{e} cannot be discretized: {type(e).__name__} is not supported.",
            "rewrite it with the functions of <cmath>, call .doit(), or pass it in `fields`.",
        )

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
        return widened(found, 1.0)  # mathematics does not wrap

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
        is_negative, total = signed_sum([self._signed(term, faces) for term in terms])
        return -total if is_negative else total

    def _signed(self, term: Any, faces: Faces) -> tuple[bool, Any]:
        is_negative = term.could_extract_minus_sign()
        return is_negative, self.value(-term if is_negative else term, faces)


def _binary(name: str) -> Callable[[Any, Any], Any]:
    return lambda left, right: elementwise(name, left, right)


def items_of(mapping: Any, what: str) -> Any:
    if not isinstance(mapping, Mapping):
        raise WrongTypeError(f"{what} cannot be {mapping!r}.", "pass a dict with SymPy keys.")
    return mapping.items()


def _key(key: Any) -> Any:
    if not isinstance(key, sp.Symbol | AppliedUndef | UndefinedFunction):
        raise WrongTypeError(
            f"{key!r} cannot be a key of `fields`.", "use a SymPy symbol, or a Function such as u."
        )
    return key
