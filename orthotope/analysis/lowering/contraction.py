"""Turns products that are only added to something into fused multiply-adds.

A C++ compiler would choose differently in each copy of a loop's body. A cell's last bits would then
depend on where in a tile it lies, and a restored run would not continue bit for bit.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from ...builder.ir.dtypes import is_float
from ...builder.ir.graph import Apply, Offset, Origin
from ..ir.exprs import Expr, Read, Ref
from ..ir.lowered import LoweredKernel
from .context import Context
from .rewriting import rebuild
from .simplify import ExprBuilder

_SUMS = (Apply("add"), Apply("subtract"))


def contract(kernel: LoweredKernel, context: Context) -> LoweredKernel:
    products = _products(kernel) if context.contracts and context.math != "strict" else set()

    def make(exprs: ExprBuilder, expr: Expr, new: Callable[[Ref], Ref]) -> Ref:
        def negative(ref: Ref) -> Ref:
            return exprs.apply("negative", [ref], Origin(expr.origin.at))

        fusable = (x.expr in products and x.expr.axes == expr.axes for x in expr.args)
        if not (sides := [side for side, fits in enumerate(fusable) if fits]):
            return exprs.like(expr, [*map(new, expr.args)])
        product, other = expr.args[sides[-1]], new(expr.args[1 - sides[-1]])
        a, b = sorted(map(new, product.operands), key=lambda ref: len(ref.expr.axes))
        if expr.op == Apply("subtract"):
            a, other = (negative(a), other) if sides[-1] else (a, negative(other))
        return exprs.apply("fma", [a, b, other], expr.origin)

    return rebuild(kernel, context, make) if products else kernel


def _products(kernel: LoweredKernel) -> set[Expr]:
    """Not a flux, which is read at several offsets: what leaves one cell must enter the next.

    A weighted read is none, unless it is subtracted from itself.
    """
    offsets: dict[Expr, set[Offset]] = defaultdict(set)
    needed = {ref.expr for effect in kernel.effects for ref in effect.roots}.union(kernel.hints)
    for expr in kernel.exprs:
        for arg, offset in expr.args:
            offsets[arg].add(offset)
            if expr.op not in _SUMS or _has_equal_terms(expr):
                needed.add(arg)
    return {
        expr
        for expr in kernel.exprs
        if expr.op == Apply("multiply") and is_float(expr.dtype) and expr.axes
        if expr not in needed and (len(offsets[expr]) == 1 or _is_weighted(expr))
    }


def _has_equal_terms(total: Expr) -> bool:
    """Those of a difference may be equal if they are one value at two offsets."""
    left, right = total.args
    return left.expr is right.expr if total.op == Apply("subtract") else left == right


def _is_weighted(product: Expr) -> bool:
    """Whether it is only a read of an array, times something that is the same in all cells."""
    weight, value = sorted((arg.expr for arg in product.args), key=lambda expr: len(expr.axes))
    return not weight.axes and isinstance(value.op, Read)
