"""Differentiates formulas in the coordinates, unless that would lose a jump."""

from __future__ import annotations

from typing import Any

import sympy as sp

from . import limits

_STEPS = (sp.Heaviside, sp.DiracDelta, sp.sign, sp.floor, sp.ceiling, sp.Mod)
_FOLDS = {sp.asin: (sp.sin, sp.cos), sp.acos: (sp.sin, sp.cos), sp.atan: (sp.tan, sp.cot)}


def exact_derivative(e: Any) -> Any:
    """None where differences must do. SymPy takes each piece apart, and drops what joins them."""
    # For real symbols, SymPy sees that sqrt(x**2) is Abs(x), and that its slope is a step.
    real = e.xreplace({x: sp.Dummy(real=True) for x in e.free_symbols if not x.is_real})
    inner_first = (x for x in sp.postorder_traversal(real) if isinstance(x, sp.Derivative))
    if any(map(_meets_a_jump, inner_first)):
        return None
    found = e.doit()
    return None if found.has(sp.Derivative, sp.DiracDelta, sp.re, sp.im) else found


def _meets_a_jump(derivative: Any) -> bool:
    formula, made = derivative.expr.doit(), 0
    for number, x in enumerate(derivative.variables):
        if any(_may_jump(each, x) for each in formula.atoms(sp.Function)) or _has_sign(formula, x):
            return True
        if number:
            made += sum(1 for _ in sp.preorder_traversal(formula))
            limits.check_formula(made)
        formula = formula.diff(x)
    return False


def _may_jump(e: Any, x: Any) -> bool:
    if isinstance(e, sp.Piecewise):
        return any(condition.has(x) for _, condition in e.args)
    if isinstance(e, sp.atan2 | sp.arg):  # across the negative real axis
        return bool(e.has(x)) and not (isinstance(e, sp.atan2) and e.args[1].is_positive)
    is_folded = isinstance(e.args[0], _FOLDS.get(type(e), ())) if e.args else False  # a sawtooth
    return (isinstance(e, _STEPS) or is_folded) and e.has(x)


def _has_sign(formula: Any, x: Any) -> bool:
    """Spelled as |a| / a or a / |a|."""
    divisors = {each.base for each in formula.atoms(sp.Pow) if each.exp.is_negative}
    sizes = (each for each in formula.atoms(sp.Abs) if each.has(x))
    return any({each, each.args[0], -each.args[0]} & divisors for each in sizes)
