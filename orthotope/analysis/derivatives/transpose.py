"""Reverse mode: takes cotangents back through a linear graph, from its results to its loads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from ...builder import geometry, nodes
from ...builder.formulas import CLAMPED
from ...builder.ir import graph as ops
from ...builder.ir.boundaries import Boundary, Clamp, Fixed, Sides, Unread
from ...builder.ir.graph import Node, Store
from ...builder.ir.statics import Static
from ...builder.scans import carry_like, scanned
from ...errors import attributed_to
from ..boxes import hull
from . import points
from .cells import Cells
from .folds import by_part, fitted, folded, joined, summed
from .shapes import Shape, shifted, spread, step_along, zero_like
from .terms import Term, grouped, total, weighted

Flow = Iterable[tuple[Node, Term]]  # to each operand, one of its terms
_NOTHING = Sides(Fixed(0), Fixed(0))


def linear_nodes(among: Iterable[Node], tangents: Collection[Static]) -> set[Node]:
    """Those that depend on a tangent, in the bodies of scans too."""
    found: set[Node] = set()
    for node in among:
        match node.op:
            case ops.Load(static) | ops.Take(static) if static in tangents:
                found.add(node)
            case _ if found.isdisjoint(node.args):
                continue
            case ops.Scan(body=body):
                found.update(body.carries, body.steps)
        found.add(node)
    return found


def zero_outside(node: Node, cells: Cells) -> Node:
    """Past the walls. On an open axis it stays as it is."""
    if not node.axes & cells.filled:
        return node
    rules = tuple(_NOTHING if isinstance(each, Sides) else each for each in cells.grid.boundary)
    return nodes.derived(ops.Pad(_NOTHING, resolved=(rules,) * len(node.parts)), [node])


class Transposition:
    def __init__(self, cells: Cells, linear: Collection[Node]) -> None:
        self._cells, self._linear, self._ndim = cells, linear, cells.grid.ndim
        self._pending: dict[Node, list[Term]] = defaultdict(list)
        self.loaded: dict[Static, list[Term]] = defaultdict(list)  # right inside the allocation
        self.additions: list[Store] = []  # to tables

    def add(self, flow: Flow) -> None:
        for node, term in flow:
            if node in self._linear:
                self._pending[node].append(term)

    def run(self, among: Sequence[Node]) -> None:
        """They come each after its operands."""
        scans: dict[ops.Body, list[Node]] = defaultdict(list)
        for node in among:
            if isinstance(node.op, ops.Scan):
                scans[node.op.body].append(node)
        for node in reversed(among):
            with attributed_to(node.origin.at):
                if isinstance(node.op, ops.Scan):  # all its carries go back together
                    if node is (siblings := scans[node.op.body])[0]:
                        self.add(self._scan(node, node.op, siblings))
                elif terms := self._terms(node, Shape.of(node)):
                    self.add(self._flow(node, terms))

    def _terms(self, node: Node, shape: Shape) -> list[Term]:
        return fitted(self._pending.pop(node, []), shape, self._cells)

    def _flow(self, node: Node, terms: list[Term]) -> Flow:
        match node.op:
            case ops.Load(static):
                self.loaded[static] += terms
                return ()
            case ops.Shift() as op:
                back = tuple(-n for n in op.offset(self._ndim))
                sums = map(total, grouped(terms, lambda term: term.part).values())
                return ((node.args[0], x.moved(back, self._cells.ended)) for x in sums)
            case ops.Component(number) if not node.carried:
                return ((node.args[0], replace(term, part=number)) for term in terms)
            case ops.Stack():
                parts = zip(node.args, by_part(terms, len(node.args)), strict=True)
                return ((arg, term) for arg, alike in parts for term in alike)
            case ops.Hint():
                return ((node.args[0], term) for term in terms)
            case ops.Pad(resolved=rules):
                return [(node.args[0], self._pad(node, rules, terms))]
            case ops.Solve() as op:
                return [(node.args[3], self._solve(node, op, terms))]
        term = summed(terms, node.width)
        if node.origin.name and len(terms) > 1:
            term.value.origin.name = term.value.origin.name or node.origin.name
        return self._from_sum(node, term)

    def _from_sum(self, node: Node, term: Term) -> Flow:
        cells, args = self._cells, node.args
        match node.op:
            case ops.Apply("add"):
                return ((arg, term) for arg in args)
            case ops.Apply("negative"):
                return [(args[0], term.times(-1))]
            case ops.Apply("multiply"):
                return [(args[0], term.times(args[1]))]
            case ops.Apply("where"):
                return ((args[k], term.only(args[0], k == 1)) for k in (1, 2))
            case ops.Cast():
                return [(args[0], term.cast(args[0].type))]
            case ops.Component(number):
                return [(args[0], replace(term, part=number))]
            case ops.Total():
                return [(args[0], replace(term, shape=Shape.of(args[0])))]
            case ops.Reduce() as op:
                axes = op.along(self._ndim)
                return [(args[0], _along(term, axes).only(cells.inside(axes, op.interior)))]
            case ops.Gather((axis,), int(level)):
                cell = level + geometry.size(cells.owner, axis) if level < 0 else level
                is_there = geometry.index(cells.owner, axis) == cell
                return [(args[0], _along(term, [axis]).only(is_there._node))]
            case ops.Gather():
                return ((args[0], each) for each in points.gather(node, term, cells))
            case ops.Scatter(offsets):
                return points.scatter(node, offsets, term, cells)
            case ops.Take(table):
                self.additions += points.take(node, table, term, cells)
                return ()
        raise AssertionError(f"{node.op} is not linear")

    def _pad(self, node: Node, rules: Sequence[Boundary], terms: list[Term]) -> Term:
        def fold(terms: Sequence[Term], boundary: Boundary) -> Term:
            walls = {
                a: x for a, x in enumerate(boundary) if isinstance(x, Sides) and a in node.axes
            }
            return folded(terms, walls, self._cells)

        if len(set(rules)) == 1 and all(term.part is None for term in terms):
            term = fold(terms, rules[0])
        else:
            parts = zip(by_part(terms, len(rules)), rules, strict=True)
            term = joined([fold(alike, boundary) if alike else None for alike, boundary in parts])
        operand = node.args[0]
        while isinstance(operand.op, ops.Pad):
            operand = operand.args[0]
        if isinstance(operand.op, ops.Load):  # which takes only the cells inside
            return term
        value = zero_outside(spread(term.node, term.shape), self._cells)
        return Term.of(value, term.shape, term.support)

    # Columns

    def _in_column(self, terms: Sequence[Term], axis: int, ends: Sides, width: int | None) -> Term:
        """A column's result repeats its end values outside."""
        walls = {axis: ends} if axis in self._cells.ended else {}
        return folded([summed(terms, width)], walls, self._cells, interior=True)

    def _solve(self, node: Node, op: ops.Solve, terms: list[Term]) -> Term:
        term = self._in_column(terms, op.axis, CLAMPED, node.width)
        (lower, diagonal, upper, _), rhs = node.args, spread(term.node, term.shape)
        up, down = (step_along(op.axis, n, self._ndim) for n in (1, -1))
        # Its pivots are those of the first solve, which has tested them.
        rows = shifted(upper, up), diagonal, shifted(lower, down), rhs, nodes.constant(False)
        found = Term.of(replace(node, args=rows), term.shape, term.support)
        if any(each.axes - {op.axis} for each in rows[:3]):  # an unused column may be singular
            found = found.only(nodes.reduction(rhs, "any", (op.axis,), True))
        return found.only(self._cells.inside([op.axis], True))

    def _scan(
        self, node: Node, op: ops.Scan, siblings: Sequence[Node]
    ) -> Iterator[tuple[Node, Term]]:
        """A scan the other way, whose carries are the cotangents of the first one's."""
        body, cells, axis = op.body, self._cells, op.axis
        ends = Sides(*[Unread(), Clamp()][:: -1 if op.reverse else 1])
        index, size = geometry.index(cells.owner, axis), geometry.size(cells.owner, axis)
        start = size - 1 - index if op.reverse else index
        given: dict[int, Term] = {}
        for each in siblings:
            assert isinstance(each.op, ops.Scan)
            if terms := self._terms(each, Shape.of(each)):
                given[each.op.number] = self._in_column(terms, axis, ends, each.width)
                before = summed(terms, each.width)
                if before.support[axis] != (0, 0) or any(cells.grid.margins[axis]):
                    yield node.args[each.op.number], before.only((start < 0)._node)
        if not given:
            return
        support = hull(term.support for term in given.values())
        level = Transposition(cells, self._linear)

        def shape(of: Node) -> Shape:
            return Shape(node.axes, of.own_axis)

        def nothing(like: Node) -> Node:
            return spread(zero_like(like), Shape(frozenset(), like.own_axis))

        def cotangent(of: Node) -> Node:
            terms = level._terms(of, shape(of))
            return summed(terms, of.width).node if terms else zero_like(of)

        carries = [carry_like(nothing(each)) for each in body.carries]
        for k, (carry, result) in enumerate(zip(carries, body.results, strict=True)):
            value = weighted([(1, carry), (1, given[k].node)]) if k in given else carry
            level.add([(result, Term.of(value, shape(carry), support))])
        for step in reversed(body.steps):
            if terms := level._terms(step, shape(step)):
                level.add(level._flow(step, terms))
        results = [*map(cotangent, body.carries)]
        inputs = [*level._pending]
        results += map(cotangent, inputs)
        carries += (carry_like(nothing(each)) for each in inputs)
        running = scanned([*map(nothing, carries)], carries, results, [], axis, not op.reverse)
        is_first, is_inside = (start == 0)._node, cells.inside([axis], True)
        targets = [
            *((x, is_first) for x in node.args[: len(body.carries)]),
            *((x, is_inside) for x in inputs),
        ]
        for (target, counts), value in zip(targets, running, strict=True):
            yield target, Term.of(value, shape(value), support).only(counts)


def _along(term: Term, axes: Iterable[int]) -> Term:
    return replace(term, shape=term.shape._replace(axes=term.shape.axes.union(axes)))
