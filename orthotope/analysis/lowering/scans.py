"""Turns scans and solves into recurrences: expressions that read themselves, one level back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from ...builder.ir.dtypes import DType
from ...builder.ir.failures import Failure
from ...builder.ir.graph import Origin
from ...builder.scans import least_pivot, most_growth, tiniest
from ..ir.exprs import Carried, Previous, Recurrence, Ref, Solved, Sweep
from ..semantics.grid import Grid
from .simplify import ExprBuilder

# Makes a level's values from those of the one before, and then the alarm if it can fail.
Level = Callable[[list[Ref]], list[Ref]]


@dataclass(frozen=True)
class Columns:
    exprs: ExprBuilder
    grid: Grid
    axis: int
    axes: frozenset[int]  # along which the results vary
    origin: Origin

    def scan(
        self,
        firsts: Sequence[Ref],
        names: Sequence[str],
        reverse: bool,
        level: Level,
        shifted: bool,
        failure: Failure | None = None,
    ) -> list[Ref]:
        """With `shifted`, the results are right beyond the ends of the allocation too."""

        def from_first(previous: list[Ref]) -> list[Ref]:
            begun = self._past(1, reverse)
            carried = [self._where(begun, *pair) for pair in zip(previous, firsts, strict=True)]
            return self._within(self._within(level(carried), carried, False), carried, True)

        dtypes = [first.expr.dtype for first in firsts]
        results = self._sweep(list(zip(names, dtypes, strict=True)), reverse, from_first, failure)
        if not shifted or self.axis in self.grid.axes("cyclic"):
            return results
        begun = self._past(0, reverse)
        return [self._where(begun, *pair) for pair in zip(results, firsts, strict=True)]

    def solve(
        self, a: Ref, b: Ref, c: Ref, sides: Sequence[Ref], failure: Failure, mask: Sequence[Ref]
    ) -> list[Ref]:
        """For several right-hand sides, which share the elimination."""
        is_periodic = self.axis in self.grid.axes("cyclic")
        return (self._periodic if is_periodic else self._thomas)(a, b, c, sides, failure, mask)

    def reduce_cyclically(
        self, system: Sequence[Ref], failure: Failure, mask: Sequence[Ref]
    ) -> Ref:
        origin, tests = Origin(self.origin.at), list(mask)
        for axis in sorted(self.axes):
            ends = zip(("greater_equal", "less"), self.grid.interior(axis), strict=True)
            tests += [self.exprs.lies(axis, relation, end, origin) for relation, end in ends]
        watched = reduce(partial(self._apply, "bitwise_and"), tests)
        op, dtype = Solved(self.axis, self.grid.interior(self.axis), failure), system[1].expr.dtype
        return self.exprs.make(op, [*system, watched], dtype, self.origin, sorted(self.axes))

    def _alarm(self, pivot: Ref, row: Sequence[Ref], mask: Sequence[Ref]) -> Ref:
        """1 where a pivot is far larger than its row, or lost in its rounding.

        It is a float, so that the loop keeps its one type.
        """
        dtype, apply = pivot.expr.dtype, self._apply
        numbers = 0, 1, most_growth(dtype), least_pivot(dtype), tiniest(dtype)
        zero, one, most, least, tiny = (
            self.exprs.constant(n, dtype, Origin(self.origin.at)) for n in numbers
        )
        size = reduce(partial(apply, "add"), (apply("absolute", each) for each in row))
        magnitude = apply("absolute", pivot)
        has_grown = apply("greater", magnitude, apply("multiply", size, most))
        is_lost = apply("less", magnitude, apply("add", apply("multiply", size, least), tiny))
        tests = [apply("bitwise_or", has_grown, is_lost), *mask]
        return self._where(reduce(partial(apply, "bitwise_and"), tests), one, zero)

    def _thomas(
        self, a: Ref, b: Ref, c: Ref, sides: Sequence[Ref], failure: Failure, mask: Sequence[Ref]
    ) -> list[Ref]:
        """Row k becomes x[k] = rest − upper · x[k + 1]."""
        dtype, begun = b.expr.dtype, self._past(1, False)

        def eliminate(previous: list[Ref]) -> list[Ref]:
            pivot, *rests = (
                self._where(begun, self._less(own, a, above), own)
                for own, above in zip([b, *sides], previous, strict=True)
            )
            made = [self._apply("divide", each, pivot) for each in (c, *rests)]
            zero = self.exprs.constant(0, dtype, Origin(self.origin.at))
            alarm = self._alarm(pivot, [self._where(begun, a, zero), b], mask)
            return [*self._within(made, previous, True), alarm]

        def substitute(previous: list[Ref]) -> list[Ref]:
            made = [
                self._where(self._past(1, True), self._less(rest, upper, below), rest)
                for rest, below in zip(rests, previous, strict=True)
            ]
            return self._within(made, previous, False)

        names = ["upper"] + ["rest"] * len(sides)
        upper, *rests = self._sweep([(name, dtype) for name in names], False, eliminate, failure)
        return self._sweep([(self.origin.name or "x", dtype)] * len(sides), True, substitute)

    def _periodic(
        self, a: Ref, b: Ref, c: Ref, sides: Sequence[Ref], failure: Failure, mask: Sequence[Ref]
    ) -> list[Ref]:
        """Row k becomes x[k] = rest − upper · x[k + 1] − corner · z, where z is the last unknown.

        On the way, x[0] is kept as −(known + next · x[k] + last · z), so that the last row gives z.
        """
        dtype, count, less, where = b.expr.dtype, len(sides), self._less, self._where
        zero, minus_one = (self.exprs.constant(n, dtype, self.origin) for n in (0, -1))
        is_inner = self._past(1, True)

        def eliminate(carried: list[Ref]) -> list[Ref]:
            upper, corner, next_, last, *others = carried
            pivot = less(b, a, upper)
            closing = less(less(pivot, a, corner), c, self._apply("add", next_, last))
            pivot = where(is_inner, pivot, closing)
            row = [a, b, where(is_inner, zero, c)]
            alarm = self._alarm(pivot, row, mask)
            upper, corner = (self._apply("divide", x, pivot) for x in (c, less(zero, a, corner)))
            rests, knowns = [], []
            for d, above, known in zip(sides, others[:count], others[count:], strict=True):
                rest = less(d, a, above)
                rest = where(
                    is_inner, rest, self._apply("add", rest, self._apply("multiply", c, known))
                )
                rests.append(self._apply("divide", rest, pivot))
                knowns.append(self._apply("add", known, self._apply("multiply", next_, rests[-1])))
            return [
                upper,
                corner,
                less(zero, next_, upper),
                less(last, next_, corner),
                *rests,
                *knowns,
                alarm,
            ]

        def substitute(previous: list[Ref]) -> list[Ref]:
            pairs = list(zip(rests[:count], previous[:count], previous[count:], strict=True))
            xs = [where(is_inner, less(less(d, upper, x), corner, z), d) for d, x, z in pairs]
            return xs + [where(is_inner, z, d) for d, _, z in pairs]

        names = ["upper", "corner", "next", "last", *["rest"] * count, *["known"] * count]
        firsts = [zero, minus_one, minus_one, zero, *[zero] * 2 * count]
        upper, corner, _, _, *rests = self.scan(firsts, names, False, eliminate, False, failure)
        names = [self.origin.name or "x"] * count + ["z"] * count
        return self._sweep([(name, dtype) for name in names], True, substitute)[:count]

    def _sweep(
        self,
        values: Sequence[tuple[str, DType]],
        reverse: bool,
        level: Level,
        failure: Failure | None = None,
    ) -> list[Ref]:
        op = Recurrence(Sweep(self.axis, reverse), tuple(name for name, _ in values), failure)
        back = tuple((1 if reverse else -1) * (a == self.axis) for a in range(self.grid.ndim))
        make, axes, origin = self.exprs.make, sorted(self.axes), self.origin
        previous = [
            make(Previous(op, number), (), dtype, Origin(origin.at, name), axes).moved(back)
            for number, (name, dtype) in enumerate(values)
        ]
        whole = make(op, level(previous), values[0][1], origin, axes)
        return [
            make(Carried(number), [whole], dtype, Origin(origin.at, name))
            for number, (name, dtype) in enumerate(values)
        ]

    def _past(self, levels: int, from_end: bool) -> Ref:
        """Whether at least so many levels of the interior lie between here and one end."""
        lower, upper = self.grid.interior(self.axis)
        origin = Origin(self.origin.at)
        if from_end:
            return self.exprs.lies(self.axis, "less", upper.moved(-levels), origin)
        return self.exprs.lies(self.axis, "greater_equal", lower.moved(levels), origin)

    def _within(self, made: list[Ref], previous: list[Ref], end: bool) -> list[Ref]:
        """In the margin at that end, the values stay as they were."""
        if not self.grid.margins[self.axis][end]:
            return made
        return [self._where(self._past(0, end), *pair) for pair in zip(made, previous, strict=True)]

    def _apply(self, name: str, *args: Ref) -> Ref:
        return self.exprs.apply(name, args, Origin(self.origin.at))

    def _where(self, condition: Ref, a: Ref, b: Ref) -> Ref:
        return self._apply("where", condition, a, b)

    def _less(self, x: Ref, a: Ref, b: Ref) -> Ref:
        return self._apply("subtract", x, self._apply("multiply", a, b))
