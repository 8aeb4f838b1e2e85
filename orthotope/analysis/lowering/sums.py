"""Regroups weighted sums of shifted values, so that they take fewer operations.

Equal weights are applied once, slices of a stencil that are multiples of each other become one
partial sum at several offsets, and long chains are broken. Nothing here depends on a schedule.
No weight is multiplied into a sum, and no two are added, so `u + dt * (...)` keeps its form.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from ...builder.ir.dtypes import DType, is_float
from ...builder.ir.graph import Apply, Offset, Origin
from ..ir.exprs import Expr, Ref, literal
from ..ir.lowered import LoweredKernel
from .context import Context
from .rewriting import rebuild
from .simplify import ExprBuilder

_CHAIN = 6  # terms that are added one after another
_SMALL = 2**12  # whole weights up to this size stay whole, and so exact


class Weight(NamedTuple):
    number: float
    scalar: Ref | None = None  # a further factor, which is the same in all cells

    def times(self, factor: float) -> Weight:
        return Weight(self.number * factor, self.scalar)


class Term(NamedTuple):
    sign: int
    value: Ref


Stencil: TypeAlias = dict[Offset, Weight]


class Sum(NamedTuple):
    stencils: Mapping[Expr, Stencil]  # by the value that each is applied to
    others: Sequence[Term]  # in the order in which they were written


def regroup_sums(kernel: LoweredKernel, context: Context) -> LoweredKernel:
    sums = {} if context.math == "strict" else _find_sums(kernel)
    siblings: list[tuple[Expr, ...]] = []

    def make(exprs: ExprBuilder, expr: Expr, new: Callable[[Ref], Ref]) -> Ref:
        if expr not in sums:
            return exprs.like(expr, [*map(new, expr.args)])
        build = _Builder(exprs, new, expr.dtype, expr.origin, siblings)
        stencils, others = sums[expr]
        terms = [term for each in stencils.items() for term in build.applied(*each)]
        terms = [build.total(terms)] if terms else []
        terms += [Term(sign, new(value)) for sign, value in others]
        return build.unsigned(build.chain(terms), expr.origin.name)

    return replace(rebuild(kernel, context, make), siblings=tuple(siblings)) if sums else kernel


def _find_sums(kernel: LoweredKernel) -> dict[Expr, Sum]:
    """Those that gain. A sum with several users is a value of its own."""
    uses = Counter(arg.expr for expr in kernel.exprs for arg in expr.args)
    uses.update(ref.expr for effect in kernel.effects for ref in effect.roots)
    sums = {expr: None for expr in kernel.exprs if _is_sum(expr)}
    inner = {a.expr for expr in sums for a in expr.args if a.expr in sums and uses[a.expr] == 1}
    found, pending = {}, [expr for expr in sums if expr not in inner]
    while pending:
        root = pending.pop()
        terms = _terms(root, inner, opens_brackets=True)
        if len({_weighted(term.value)[1] for term in terms}) < len(terms):
            # As in u + (a * u[1] + b * u), where the brackets keep a small change accurate.
            terms = _terms(root, inner, opens_brackets=False)
            pending += (term.value.expr for term in terms if term.value.expr in inner)
        parsed = _parsed([term for term in terms if literal(term.value) != 0])
        if parsed.stencils or literal(terms[0].value) == 0:  # with which Python's `sum` starts
            found[root] = parsed
    return found


def _is_sum(expr: Expr) -> bool:
    """A difference of two terms of one weight, or from which a sum is taken, stays whole."""
    if not expr.axes or not is_float(expr.dtype):
        return False
    if expr.op != Apply("subtract"):
        return expr.op == Apply("add")
    left, right = expr.args
    if _is_addition(right.expr):
        return False
    return _is_addition(left.expr) or _weighted(left)[0] != _weighted(right)[0]


def _is_addition(expr: Expr) -> bool:
    return expr.op in (Apply("add"), Apply("subtract"))


def _terms(root: Expr, inner: Collection[Expr], opens_brackets: bool) -> list[Term]:
    terms, pending = [], [(1, Ref(root, (0,) * len(root.args[0].offset)), True)]
    while pending:
        sign, ref, may_open = pending.pop()
        if ref.expr is root or (may_open and ref.expr in inner):
            (left, right), adds = ref.operands, ref.expr.op == Apply("add")
            pending += [(sign if adds else -sign, right, opens_brackets), (sign, left, True)]
        else:
            terms.append(Term(sign, ref))
    return terms


def _weighted(ref: Ref) -> tuple[Weight, Ref]:
    if ref.expr.op == Apply("negative"):
        weight, value = _weighted(ref.operands[0])
        return weight.times(-1), value
    if ref.expr.op == Apply("multiply"):
        factor, value = sorted(ref.operands, key=lambda each: bool(each.expr.axes))
        if (number := literal(factor)) is None and not factor.expr.axes:
            return Weight(1.0, factor), value
        if number and 2.0**-60 < abs(number) < 2.0**60:
            return Weight(number), value
    return Weight(1.0), ref


def _parsed(terms: Sequence[Term]) -> Sum:
    stencils: dict[Expr, Stencil] = defaultdict(dict)
    sources: list[Expr | None] = []
    for sign, ref in terms:
        weight, (expr, offset) = _weighted(ref)
        sources.append(None if offset in stencils[expr] else expr)
        stencils[expr].setdefault(offset, weight.times(sign))
    gaining = {expr: stencil for expr, stencil in stencils.items() if _gains(stencil)}
    return Sum(gaining, [t for t, expr in zip(terms, sources, strict=True) if expr not in gaining])


def _gains(stencil: Stencil) -> bool:
    factors = Counter(Weight(abs(number), scalar) for number, scalar in stencil.values())
    repeats = any(count > 1 for weight, count in factors.items() if weight != Weight(1.0))
    return len(stencil) > _CHAIN + 1 or (len(stencil) > 2 and repeats)


@dataclass(frozen=True)
class _Builder:
    exprs: ExprBuilder
    new: Callable[[Ref], Ref]
    dtype: DType
    origin: Origin
    siblings: list[tuple[Expr, ...]]
    _own: set[Origin] = field(default_factory=set)

    def applied(self, source: Expr, stencil: Stencil) -> Iterator[Term]:
        """Partial sums are shared along the last axis first, where they need only one row."""
        rest, value = dict(stencil), self.new(Ref(source, (0,) * len(min(stencil))))
        for axis in sorted(source.axes, reverse=True):
            classes = _alike_slices(rest, axis, float(np.finfo(self.dtype).eps))
            siblings: dict[tuple[Offset, ...], list[Expr]] = defaultdict(list)
            for pattern, factors in classes:
                # Several patterns share their unweighted sums. One alone may be separable again.
                is_alone = len(classes) == 1
                terms = (
                    self.applied(source, pattern) if is_alone else self._by_weight(value, pattern)
                )
                partial = self.unsigned(self.total([*terms]), "partial_sum")
                siblings[tuple(pattern)].append(partial.expr)
                yield from self._by_weight(partial, factors)
                places = {offset[axis] for offset in factors}
                rest = {offset: each for offset, each in rest.items() if offset[axis] not in places}
            self.siblings.extend(tuple(each) for each in siblings.values() if len(each) > 1)
        yield from self._by_weight(value, rest)

    def _by_weight(self, value: Ref, stencil: Stencil) -> Iterator[Term]:
        """A column at a time. Opposite cells meet first, so that a difference is taken at once."""
        centre = [min(along) + max(along) for along in zip(*stencil, strict=True)]
        groups: dict[Weight, dict[Offset, list[Term]]] = defaultdict(lambda: defaultdict(list))
        for offset in sorted(stencil, key=lambda offset: (offset[-1], offset)):
            number, scalar = stencil[offset]
            pair = min(offset, tuple(c - n for c, n in zip(centre, offset, strict=True)))
            term = Term(1 if number > 0 else -1, value.moved(offset))
            groups[Weight(abs(number), scalar)][pair].append(term)
        for (number, scalar), pairs in groups.items():
            sign, total = self.total([self.chain(each) for each in pairs.values()])
            weight = self.exprs.constant(number, self.dtype, Origin(self.origin.at))
            weight = self._apply("multiply", weight, self.new(scalar)) if scalar else weight
            yield Term(sign, self._apply("multiply", weight, total))

    def total(self, terms: Sequence[Term]) -> Term:
        if (count := -(-len(terms) // _CHAIN)) == 1:
            return self.chain(terms)
        ends = [len(terms) * k // count for k in range(count + 1)]
        return self.total([self.chain(terms[a:b]) for a, b in pairwise(ends)])

    def chain(self, terms: Sequence[Term]) -> Term:
        (sign, total), *others = terms
        for its_sign, value in others:
            if its_sign == sign:
                total = self._apply("add", total, value)
            else:
                sign, total = 1, self._apply("subtract", *(total, value)[::sign])
        return Term(sign, total)

    def unsigned(self, term: Term, name: str | None) -> Ref:
        value = term.value if term.sign > 0 else self._apply("negative", term.value)
        if value.expr.origin in self._own:  # and not one that the user has made too
            value.expr.origin.name = name
        return value

    def _apply(self, name: str, *args: Ref) -> Ref:
        self._own.add(origin := Origin(self.origin.at))
        return self.exprs.apply(name, args, origin)


def _alike_slices(stencil: Stencil, axis: int, epsilon: float) -> list[tuple[Stencil, Stencil]]:
    """Each pattern of which several slices across the axis are multiples, and those multiples."""
    slices: dict[Offset, Stencil] = defaultdict(dict)
    for offset, weight in sorted(stencil.items()):
        along = tuple(n * (a == axis) for a, n in enumerate(offset))
        slices[along][(*offset[:axis], 0, *offset[axis + 1 :])] = weight
    classes: list[tuple[Stencil, Stencil]] = []
    for along, each in sorted(slices.items(), key=lambda x: -abs(x[1][min(x[1])].number)):
        known = (pair for pair in classes if _is_multiple(each, pair[0], epsilon))
        if (match := next(known, None)) is None:
            classes.append(match := (_in_lowest_terms(each), {}))
        match[1][along] = Weight(_ratios(each, match[0])[0])
    # One that comes only once counts too, if another takes the same cells.
    shared = {
        tuple(pattern) for pattern, factors in classes if len(factors) > 1 and len(pattern) > 2
    }
    return [(pattern, factors) for pattern, factors in classes if tuple(pattern) in shared]


def _ratios(stencil: Stencil, pattern: Stencil) -> list[float]:
    return [stencil[offset].number / pattern[offset].number for offset in pattern]


def _is_multiple(stencil: Stencil, pattern: Stencil, epsilon: float) -> bool:
    """To within the rounding of the weights. Whole ones have had none."""
    if [(k, x.scalar) for k, x in stencil.items()] != [(k, x.scalar) for k, x in pattern.items()]:
        return False
    is_exact = all(x.number % 1 == 0 and abs(x.number) <= _SMALL for x in stencil.values())
    first, *others = _ratios(stencil, pattern)
    return all(math.isclose(first, each, rel_tol=0 if is_exact else 2 * epsilon) for each in others)


def _in_lowest_terms(stencil: Stencil) -> Stencil:
    """As small whole numbers, if it is an exact multiple of some."""
    fractions = [weight.number.as_integer_ratio() for weight in stencil.values()]
    common = max(denominator for _, denominator in fractions)
    numbers = [numerator * common // denominator for numerator, denominator in fractions]
    divisor = math.gcd(*numbers) * (1 if numbers[0] > 0 else -1)
    if max(map(abs, numbers)) > _SMALL * abs(divisor):
        return stencil
    pairs = zip(stencil.items(), numbers, strict=True)
    return {offset: Weight(number / divisor, each.scalar) for (offset, each), number in pairs}
