"""The offsets at which expressions are needed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator

from ...builder.ir.graph import operands_first
from ..boxes import Reach, here, hull, moved
from ..semantics.bounds import propagate
from .exprs import Expr, Indexable, Ref, Sampled

_MOST_OFFSETS = 32  # of an expression; more are taken as the box around them


def expr_reaches(
    roots: Iterable[Ref], passes_on: Callable[[Expr], bool] = lambda _: True
) -> dict[Expr, list[Reach]]:
    """Each expression comes before its operands, which count only if it `passes_on` to them."""

    def operands(expr: Expr) -> tuple[Ref, ...]:
        return expr.args if passes_on(expr) else ()

    def transfer(expr: Expr, reach: Reach) -> Iterator[tuple[Expr, Reach]]:
        reach = here(len(reach)) if isinstance(expr.op, Sampled | Indexable) else reach
        return ((arg.expr, moved(reach, arg.offset)) for arg in operands(expr))

    def merge(boxes: Collection[Reach]) -> Iterable[Reach]:
        return [hull(boxes)] if len(boxes) > _MOST_OFFSETS else boxes

    asked = [(expr, moved(here(len(offset)), offset)) for expr, offset in roots]
    order = operands_first([x for x, _ in asked], lambda x: [arg.expr for arg in operands(x)])
    return propagate(reversed(order), asked, transfer, merge)
