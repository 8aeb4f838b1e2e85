"""Makes expressions: each only once, even at another offset, and folded where that is exact."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np

from ...builder.ir.dtypes import BOOL, INT64, DType, Number, is_float, rounded
from ...builder.ir.graph import Apply, Cast, Const, Offset, Origin
from ...builder.ir.operations import OPERATIONS, convert, evaluate
from ..boxes import Bound, spans_of
from ..ir.buffers import Batched
from ..ir.exprs import (
    Coordinate,
    Expr,
    Extent,
    Fetch,
    Gather,
    Indexable,
    Op,
    Read,
    Reduction,
    Ref,
    Sampled,
    is_elementwise,
    literal,
)


class ExprBuilder:
    def __init__(self, ndim: int, reciprocals: bool) -> None:
        self._zero = (0,) * ndim
        self._reciprocals = reciprocals  # whether x / c may become x * (1 / c) when that rounds
        self._known: dict[Hashable, tuple[Expr, Offset]] = {}

    def constant(self, number: Number, dtype: DType, origin: Origin) -> Ref:
        return self.make(Const(rounded(number, dtype)), (), dtype, origin)

    def apply(self, name: str, args: Sequence[Ref], origin: Origin) -> Ref:
        dtype = BOOL if OPERATIONS[name].gives_bool else args[-1].expr.dtype
        numbers = [literal(arg) for arg in args]
        if None not in numbers:
            operands = (np.array(n, arg.expr.dtype) for n, arg in zip(numbers, args, strict=True))
            return self.constant(evaluate(name, *operands).item(), dtype, origin)
        return self._shortcut(name, args, origin) or self.make(Apply(name), args, dtype, origin)

    def cast(self, arg: Ref, dtype: DType, origin: Origin) -> Ref:
        if arg.expr.dtype == dtype:
            return arg
        if (number := literal(arg)) is not None:
            converted = convert(np.array(number, arg.expr.dtype), dtype)
            return self.constant(converted.item(), dtype, origin)
        return self.make(Cast(), [arg], dtype, origin)

    def like(self, expr: Expr, args: Sequence[Ref]) -> Ref:
        """The same operation, on other operands."""
        if isinstance(expr.op, Apply):
            return self.apply(expr.op.name, args, expr.origin)
        if isinstance(expr.op, Cast):
            return self.cast(args[0], expr.dtype, expr.origin)
        axes = () if is_elementwise(expr) else sorted(expr.axes)
        return self.make(expr.op, args, expr.dtype, expr.origin, axes)

    def coordinate(self, axis: int, wraps: bool, origin: Origin, finds_walls: bool = False) -> Ref:
        return self.make(Coordinate(axis, wraps, finds_walls), (), INT64, origin, [axis])

    def bound(self, bound: Bound, axis: int, origin: Origin) -> Ref:
        if not bound.from_end:
            return self.constant(bound.offset, INT64, origin)
        extent, origin = self.make(Extent(axis), (), INT64, origin), Origin(origin.at)
        return self.apply("subtract", [extent, self.constant(-bound.offset, INT64, origin)], origin)

    def lies(self, axis: int, relation: str, bound: Bound, origin: Origin) -> Ref:
        """Compares the position on the endless lattice with a bound."""
        position = self.coordinate(axis, False, origin)
        return self.apply(relation, [position, self.bound(bound, axis, origin)], origin)

    def with_number(self, left: Ref, name: str, right: int) -> Ref:
        origin = Origin(left.expr.origin.at)
        return self.apply(name, [left, self.constant(right, INT64, origin)], origin)

    def clamped(self, x: Ref, low: Ref, high: Ref, origin: Origin) -> Ref:
        return self.apply("minimum", [self.apply("maximum", [x, low], origin), high], origin)

    def make(
        self, op: Op, args: Sequence[Ref], dtype: DType, origin: Origin, axes: Sequence[int] = ()
    ) -> Ref:
        anchor = self._anchor(args) if isinstance(op, Apply | Cast | Gather | Fetch) else self._zero
        back = tuple(-n for n in anchor)
        key = (op, dtype, *(arg.moved(back) for arg in args))
        if key not in self._known:
            varying = frozenset(axes).union(*(arg.expr.axes for arg in args))
            if isinstance(op, Reduction):
                varying = varying.difference(spans_of(op.counted))
            elif isinstance(op, Sampled | Indexable):
                varying = frozenset()
            part = (
                op.part
                if isinstance(op, Read) and isinstance(op.part, Batched)
                else Batched(0, 1, 1)
            )
            batches = max([part.batches, *(arg.expr.batches for arg in args)])
            self._known[key] = Expr(op, tuple(args), dtype, varying, origin, batches), anchor
        expr, first = self._known[key]
        return Ref(expr, tuple(a - b for a, b in zip(anchor, first, strict=True)))

    def _anchor(self, args: Sequence[Ref]) -> Offset:
        """An offset that moves with the operands, so that translated copies look alike from it."""
        return tuple(
            next((arg.offset[axis] for arg in args if axis in arg.expr.axes), 0)
            for axis in range(len(self._zero))
        )

    def _shortcut(self, name: str, args: Sequence[Ref], origin: Origin) -> Ref | None:
        """Identities that hold for every number: not x * 0, x - x or a float's x + 0."""
        if name == "where":
            condition = literal(args[0])
            return None if condition is None else args[1 if condition else 2]
        if len(args) != 2:
            return None
        left, right = args
        dtype, number = right.expr.dtype, literal(right)
        if name in ("add", "multiply", "minimum", "maximum") and literal(left) is not None:
            left, right, number = right, left, literal(left)
            if name in ("minimum", "maximum"):  # one test for NaN then folds away in C++
                return self.apply(name, [left, right], origin)
        if number is None:
            return None
        if name in ("multiply", "divide") and number == 1:
            return left
        if name in ("add", "subtract") and number == 0 and not is_float(dtype):
            return left
        if name == "divide" and 2.0**-100 < abs(number) < 2.0**100:
            power_of_two = abs(math.frexp(number)[0]) == 0.5
            if power_of_two or self._reciprocals:
                inverse = self.constant(1 / number, dtype, origin)
                return self.apply("multiply", [left, inverse], origin)
        return None
