"""The transposes of padding and of broadcasting: cells fold onto their images, and add up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from ...builder import nodes
from ...builder.formulas import CLAMPED
from ...builder.ir import graph as ops
from ...builder.ir.axes import ComponentAxis
from ...builder.ir.boundaries import Sides, Unread, ghost_of
from ...builder.ir.graph import Node, Offset
from ..boxes import hull
from ..expansion.padding import stacked
from ..semantics.bounds import along
from .cells import Cells, scatter
from .shapes import Shape, component, spread, step_along, where, zero_like
from .terms import Term, grouped, total, weighted

_Place = tuple[int, bool, int]  # an axis, whether it counts from the upper end, and a cell


def folded(
    terms: Sequence[Term], walls: Mapping[int, Sides], cells: Cells, interior: bool = False
) -> Term:
    """Right only between the walls, which lie at the ends of the allocation or of the `interior`.

    Each term folds on its own, and only where it can be other than zero, so that the result reads
    no further than the stencil did.
    """
    placed: dict[tuple[_Place, ...], list[Term]] = {(): [*terms]}
    for axis in sorted(walls, reverse=True):  # the later axes decided the corners
        margins = cells.grid.margins[axis]
        for places, alike in [(key, [*value]) for key, value in placed.items()]:
            for term in alike:
                for is_upper, cell, image in _images(term, axis, walls[axis], cells, interior):
                    place = axis, is_upper, cell - margins[is_upper] * (not interior)
                    placed.setdefault((*places, place), []).append(image)
    first = total(_merged(placed.pop(())))
    value = first.node if placed else None
    for places, alike in placed.items():
        assert value
        tests = (cells.is_at(*place) for place in places)
        is_there = reduce(lambda one, other: nodes.apply("bitwise_and", one, other), tests)
        value = where(is_there, weighted([(1, value), (1, total(alike).node)]), value)
    support = along(hull(term.support for term in terms), first.shape.axes.difference(walls))
    return replace(Term.of(value, first.shape, support) if value else first, support=support)


def _images(
    term: Term, axis: int, sides: Sides, cells: Cells, interior: bool
) -> Iterator[tuple[bool, int, Term]]:
    """For each cell outside: the end and the cell of its image, and the term as it stands there."""
    grid, (low, high) = cells.grid, term.support[axis]
    size = grid.shape[axis] if interior else grid.extents[axis]
    for end, depth in enumerate([-low, high]):
        rule = sides.rules[end]
        if isinstance(rule, Unread) or not ghost_of(rule).sign:
            continue
        for d in range(1, depth + 1 + grid.margins[axis][end] * interior):
            cell, sign = _image(d, sides, end, size)
            reflected = ghost_of(rule).image(d)
            cells.needs(axis, reflected + 1)
            if sign:
                by = step_along(axis, (d + cell) * (-1 if end else 1), grid.ndim)
                image = term.moved(by, cells.ended).times(sign)
                yield bool(end), cell, replace(image, support=term.support)


def _image(d: int, sides: Sides, end: int, size: int) -> tuple[int, int]:
    """Counted from that end. On a short axis it may lie past the other, and come back in."""
    sign, turns = 1, 0
    while True:
        ghost = ghost_of(sides.rules[(end + turns) % 2])
        cell, sign = 0 if size == 1 and ghost.about == "cell" else ghost.image(d), sign * ghost.sign
        if cell < size or not sign:
            return size - 1 - cell if turns % 2 else cell, sign
        d, turns = cell - size + 1, turns + 1


def _merged(terms: Sequence[Term]) -> list[Term]:
    """The corners of the same points become one scatter, which is right inside the allocation."""
    ndim = len(terms[0].offset)

    def points(term: Term) -> tuple[Node, ...]:
        return term.value.args[:ndim] if term.value.op == ops.Scatter(((0,) * ndim,)) else ()

    groups = grouped(terms, points)
    found = groups.pop((), [])
    for cell, alike in groups.items():
        amounts: dict[Offset, Node] = {
            offset: weighted((term.weight, term.value.args[-1]) for term in same)
            for offset, same in grouped(alike, lambda term: term.offset).items()
        }
        found.append(Term.of(scatter(cell, amounts), alike[0].shape, alike[0].support))
    return found


def fitted(terms: Sequence[Term], shape: Shape, cells: Cells) -> list[Term]:
    """Each summed along whatever it has, and a value of this shape lacks."""
    found = []
    for (own, part), alike in grouped(terms, lambda term: (term.shape, term.part)).items():
        if extra := own.axes - shape.axes:
            term = folded(alike, dict.fromkeys(extra & cells.ended, CLAMPED), cells)
            value = nodes.reduction(term.node, "sum", tuple(sorted(extra)), False)
            alike = [Term.of(value, own := own._replace(axes=shape.axes), term.support)]
        if own.own_axis and not shape.own_axis:
            term = total(alike)
            alike = [
                Term.of(
                    _across(spread(term.node, own._replace(axes=frozenset()))), shape, term.support
                )
            ]
        found += [replace(x, shape=shape if part is None else x.shape, part=part) for x in alike]
    return found


def _across(node: Node) -> Node:
    if node.row:
        return nodes.reduction(node, "sum", None, None)
    return weighted((1, component(node, k)) for k in range(node.width or 0))


def by_part(terms: Sequence[Term], width: int) -> list[list[Term]]:
    """Those of each component."""
    found: list[list[Term]] = [[] for _ in range(width)]
    for term in (each.cleaned for each in terms):
        for k in range(width) if term.part is None else [term.part]:
            shape = term.shape._replace(own_axis=None)
            found[k].append(replace(term, value=component(term.value, k), shape=shape, part=None))
    return found


def joined(parts: Sequence[Term | None]) -> Term:
    """The term of a vector."""
    present = [term for term in parts if term]
    value = stacked([term.node if term else zero_like(present[0].value) for term in parts])
    shape = present[0].shape._replace(own_axis=ComponentAxis(len(parts)))
    return Term.of(value, shape, hull(term.support for term in present))


def summed(terms: Sequence[Term], width: int | None) -> Term:
    if all(term.part is None for term in terms):
        return total(terms)
    return joined([total(each) if each else None for each in by_part(terms, width or 0)])
