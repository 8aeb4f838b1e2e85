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

    def make(exprs: ExprBuilder, expr: Expr, new: Callable[[Ref], Ref]) -> Ref:
        return rule(exprs, exprs.like(expr, [*map(new, expr.args)]))

    return rebuild(kernel, context, make)


def rebuild(
    kernel: LoweredKernel,
    context: Context,
    make: Callable[[ExprBuilder, Expr, Callable[[Ref], Ref]], Ref],
) -> LoweredKernel:
    """`make` gets each expression as it was, and a function from what is under it to the new."""
    exprs, new = context.new_exprs(), dict[Expr, Ref]()

    def replaced(ref: Ref) -> Ref:
        return new[ref.expr].moved(ref.offset)

    for expr in kernel.exprs:
        new[expr] = make(exprs, expr, replaced)
    effects = tuple(effect.rewritten(replaced) for effect in kernel.effects)
    return replace(kernel.with_exprs({old: ref.expr for old, ref in new.items()}), effects=effects)
