"""The terms of a cotangent, kept apart for as long as that saves work.

A cotangent lives on the endless grid, as its value does, and is zero outside a box. Where it is
zero it adds nothing, whatever it is multiplied by. That one rule serves the cells past the walls,
the cells outside a region, and the branch of a `where` that is not taken.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeVar

from ...builder import nodes
from ...builder.ir.dtypes import Type
from ...builder.ir.graph import Apply, Cast, Node, Offset
from ..boxes import Reach, here, hull, moved
from ..semantics.bounds import along
from .shapes import Shape, is_finite, shifted, where, zero_like

Key = TypeVar("Key", bound=Hashable)
_MODEST = 2.0**40  # weights between this and its inverse can be multiplied together in any type


@dataclass(frozen=True)
class Term:
    """`weight` times `value`, shifted by `offset`."""

    value: Node
    shape: Shape  # the value may vary along less
    support: Reach  # how far past the ends of the allocation it may be other than zero
    offset: Offset
    weight: float = 1
    source: Node | None = None  # where this is zero so is the term, though `value` may be NaN
    part: int | None = None  # the one component of a vector to which it belongs

    @classmethod
    def of(cls, value: Node, shape: Shape, support: Reach) -> Term:
        return cls(value, shape, along(support, shape.axes), (0,) * len(support))

    @property
    def node(self) -> Node:
        return weighted([(self.weight, shifted(self.cleaned.value, self.offset))])

    @property
    def cleaned(self) -> Term:
        if self.source is None:
            return self
        is_present = nodes.derived(Apply("not_equal"), [self.source, zero_like(self.source)], _BOOL)
        return replace(self, value=where(is_present, self.value), source=None)

    @property
    def _in_place(self) -> Term:
        return replace(self, value=shifted(self.value, self.offset), offset=(0,) * len(self.offset))

    def times(self, factor: Node | float) -> Term:
        number = nodes.literal(factor) if isinstance(factor, Node) else factor
        if number is not None and 1 / _MODEST < abs(self.weight * number) < _MODEST:
            return replace(self, weight=self.weight * number)
        assert isinstance(factor, Node)
        term = self._in_place
        product = nodes.derived(Apply("multiply"), [term.value, factor], Type(factor.dtype))
        source = term.source or (None if is_finite(factor) else term.value)
        return replace(term, value=product, source=source)

    def only(self, condition: Node, holds: bool = True) -> Term:
        if nodes.literal(condition) is holds:
            return self
        term = self.cleaned._in_place
        branches = [term.value, zero_like(term.value)]
        return replace(term, value=where(condition, *branches[:: 1 if holds else -1]))

    def cast(self, type: Type) -> Term:
        return replace(self, value=nodes.derived(Cast(), [self.value], Type(type.dtype)))

    def moved(self, by: Offset, ended: frozenset[int]) -> Term:
        by = tuple(n * (axis in self.shape.axes) for axis, n in enumerate(by))
        offset = tuple(a + b for a, b in zip(self.offset, by, strict=True))
        support = along(moved(self.support, by), ended)
        return replace(self.cleaned, offset=offset, support=support)


_BOOL = nodes.constant(True).type


def grouped(terms: Iterable[Term], key: Callable[[Term], Key]) -> dict[Key, list[Term]]:
    groups: dict[Key, list[Term]] = defaultdict(list)
    for term in terms:
        groups[key(term)].append(term)
    return groups


def total(terms: Sequence[Term]) -> Term:
    """Of some that have one shape. Those of one source share their test for zero."""
    if len(terms) == 1:
        return terms[0]
    zero, support = (0,) * len(terms[0].offset), hull(term.support for term in terms)
    first = replace(terms[0], support=support, offset=zero, weight=1)
    sources = grouped(terms, lambda term: term.source)
    pairs = [(term.weight, shifted(term.value, term.offset)) for term in sources.pop(None, ())]
    sums = [
        replace(first, value=weighted((x.weight, x.value) for x in alike), source=source)
        for source, alike in sources.items()
    ]
    if not pairs and len(sums) == 1:
        return sums[0]
    return replace(first, value=weighted([*pairs, *((1, x.node) for x in sums)]), source=None)


def weighted(pairs: Iterable[tuple[float, Node]]) -> Node:
    """Equal weights are applied once."""
    by_size: dict[float, list[tuple[bool, Node]]] = defaultdict(list)
    for weight, node in pairs:
        by_size[abs(weight)].append((weight < 0, node))
    products = []
    for size, signed in by_size.items():
        is_negative, node = _added(signed)
        if size != 1:
            factor = nodes.constant(node.dtype.type(-size if is_negative else size))
            is_negative, node = False, _apply("multiply", factor, node)
        products.append((is_negative, node))
    is_negative, node = _added(products)
    return _apply("negative", node) if is_negative else node


def _added(signed: Sequence[tuple[bool, Node]]) -> tuple[bool, Node]:
    (sign, first), *others = sorted(signed, key=lambda each: each[0])
    return sign, reduce(
        lambda x, y: _apply("add" if y[0] == sign else "subtract", x, y[1]), others, first
    )


def _apply(name: str, *args: Node) -> Node:
    return nodes.derived(Apply(name), args, Type(args[-1].dtype))


def nowhere_else(value: Node, shape: Shape, ndim: int) -> Term:
    """A term that is zero outside the allocation."""
    return Term.of(value, shape, here(ndim))
