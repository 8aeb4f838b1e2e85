"""Rebuilds a lowered kernel, one expression at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..ir.exprs import Expr, Ref
from ..ir.lowered import LoweredKernel
from .context import Context
from .simplify import ExprBuilder


def rewrite(
    kernel: LoweredKernel, context: Context, rule: Callable[[ExprBuilder, Ref], Ref]
) -> LoweredKernel:
    """`rule` gets each expression on its new operands, and gives what is to stand for it."""
    exprs, new = context.new_exprs(), dict[Expr, Ref]()

    def replaced(ref: Ref) -> Ref:
        return new[ref.expr].moved(ref.offset)

    for expr in kernel.exprs:
        new[expr] = rule(exprs, exprs.like(expr, [*map(replaced, expr.args)]))
    hints = {new[expr].expr: keep for expr, keep in kernel.hints.items() if expr in new}
    effects = tuple(effect.rewritten(replaced) for effect in kernel.effects)
    return replace(kernel, effects=effects, hints=hints)
