"""Composes several calls into one, so that the states between them never reach memory.

The joint between two calls is a whole store and load: invalid cells become zero, and a read past a
filled end chooses, by its position, what the rule makes of a cell nearby.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..builder.graph import Apply, Cast, Offset, Origin
from ..builder.rules import Clamp, Dirichlet, Fixed, Mirror, Rule, Sides
from ..builder.statics import Static
from .boxes import WHOLE, Bound, Reach, here, hull, moved, spans_of
from .flat import Flat, with_renames
from .grid import Grid
from .simplify import Terms
from .terms import (
    Buffer,
    Entries,
    Lookup,
    Output,
    Padded,
    Part,
    Read,
    Recurrence,
    Ref,
    Sampled,
    Scattered,
    Term,
    Total,
    terms_under,
)

_WITHIN = ("greater_equal", "less")
FARTHEST = 8  # cells past a filled end at which a joint can be read


class Unfusable(Exception):
    """A call needs a whole result of the one before, or reads it too far past an end."""


def fuse(calls: Sequence[Flat], grid: Grid, terms: Terms) -> tuple[Flat, tuple[int, ...]]:
    """One call that does the work of all, and the least extents for which it is right."""
    fusion = _Fusion(grid, terms)
    for call in calls:
        fusion.append(call)
    outputs = fusion.state.values()
    flat = Flat(
        guards=fusion.guards,
        writes=[output for output in outputs if output.buffer.axes],
        scalars=[output for output in outputs if not output.buffer.axes],
        records=fusion.records,
        hints=fusion.hints,
    )
    return with_renames(flat), tuple(fusion.least)


class _Fusion:
    def __init__(self, grid: Grid, terms: Terms) -> None:
        self.grid, self.terms, self.zero = grid, terms, (0,) * grid.ndim
        self.state: dict[tuple[Buffer, Part], Output] = {}
        self.hints: dict[Term, bool] = {}
        self.guards: list[tuple[Entries | None, Output]] = []
        self.records: list[tuple[Entries, Output]] = []
        self.tables_read: set[Buffer] = set()
        self.least = [1] * grid.ndim

    def append(self, call: Flat) -> None:
        outputs = call.writes + call.scalars
        results = [output.value for output in outputs]
        results += [
            ref for entries, output in call.records for ref in (*output.needs, *entries.cell)
        ]
        results += [ref for _, output in call.guards for ref in output.needs]
        order, zero = terms_under(results), here(self.grid.ndim)
        reaches, copies = _reaches(results, order), dict[Term, Ref]()

        def operand(ref: Ref, reach: Reach) -> Ref:
            op = ref.term.op
            if isinstance(op, Read) and (op.buffer, op.part) in self.state:
                return self._read(op, ref.offset, moved(reach, ref.offset), op.buffer.axes)
            return copies[ref.term].moved(ref.offset)

        for term in order:
            reach = zero if isinstance(term.op, Sampled) else reaches[term]
            copies[term] = self._copy(term, [operand(arg, reach) for arg in term.args])
            if term in call.hints:
                self.hints[copies[term].term] = call.hints[term]
        for row, output in call.guards:
            value, *at = (operand(ref, zero) for ref in output.needs)
            self.guards.append((row, replace(output, value=value, at=tuple(at))))
        for entries, output in call.records:
            assert output.mask
            entries = entries._replace(cell=tuple(operand(ref, zero) for ref in entries.cell))
            value, mask, *at = (operand(ref, zero) for ref in output.needs)
            self.records.append((entries, replace(output, value=value, mask=mask, at=tuple(at))))
        # One thread must make all the writes to an entry of a table, and no one may read them.
        places = {(output.buffer, entries) for entries, output in self.records}
        tables = {table for table, _ in places}
        if call.updates or len(places) > len(tables) or tables & self.tables_read:
            raise Unfusable
        written = {(replace(o.buffer, role="state"), o.part): o for o in outputs}
        for buffer, part in written:
            if self._has(buffer) and (buffer, part) not in self.state:
                raise Unfusable
        self.state |= {
            key: replace(output, value=operand(output.value, zero), updates=())
            for key, output in written.items()
        }

    def _copy(self, term: Term, args: list[Ref]) -> Ref:
        match term.op:
            case Apply(name):
                return self.terms.apply(name, args, term.origin)
            case Cast():
                return self.terms.cast(args[0], term.dtype, term.origin)
            case Total() | Padded() | Recurrence():
                raise Unfusable
            case Read() as read if any((amount, None) in self.state for amount in read.amounts):
                raise Unfusable
            case Read(buffer, part) if (buffer, part) not in self.state and self._has(buffer):
                raise Unfusable  # one call has lanes where the other has single components
            case Lookup(table):
                self.tables_read.add(table)
        if not args:
            return Ref(term, self.zero)
        axes = sorted(term.axes) if isinstance(term.op, Scattered) else []
        return self.terms.make(term.op, args, term.dtype, term.origin, axes)

    def _has(self, buffer: Buffer) -> bool:
        return any(buffer == written for written, _ in self.state)

    def _stored(self, output: Output) -> Ref:
        value, origin = output.value, Origin(output.origin.at)
        for axis, span in spans_of(output.valid).items():
            zero = self.terms.constant(0, value.term.dtype, origin)
            for relation, bound, end in zip(_WITHIN, span, WHOLE, strict=True):
                if bound != end:
                    value = self._choose(
                        self.terms.lies(axis, relation, bound, origin), value, zero
                    )
        self.hints[value.term] = True
        return value

    def _read(self, read: Read, offset: Offset, reach: Reach, axes: Sequence[int]) -> Ref:
        """A stored value at `offset`, padded along `axes`. The last of them is undone first."""
        output = self.state[read.buffer, read.part]
        if not axes:
            return self._stored(output).moved(offset)
        *others, axis = axes
        value, sides = self._read(read, offset, reach, others), read.rules[axis]
        if not isinstance(sides, Sides):
            return value
        before, after = max(-reach[axis][0], 0), max(reach[axis][1], 0)
        if max(before, after) > FARTHEST:
            raise Unfusable
        self.least[axis] = max(self.least[axis], 1 + before, 1 + after)
        origin = Origin(output.origin.at)
        for rule, depth, inwards in [(sides.lower, before, 1), (sides.upper, after, -1)]:
            layers = [value]
            for d in range(1, depth + 1):
                source = list(offset)
                source[axis] += inwards * _distance_to_image(rule, d)
                image = self._read(read, tuple(source), reach, others)
                layers.append(self._ghost(rule, d, image, offset, origin))
            value = layers.pop()
            for d, layer in reversed(list(enumerate(layers))):
                bound = Bound(-inwards * d, from_end=inwards < 0)
                test = self.terms.lies(axis, _WITHIN[inwards < 0], bound, origin)
                value = self._choose(test.moved(offset), layer, value)
        return value

    def _choose(self, test: Ref, inner: Ref, outer: Ref) -> Ref:
        chosen = self.terms.apply("where", [test, inner, outer], Origin(test.term.origin.at))
        self.hints.setdefault(chosen.term, False)  # most cells take it for nothing
        return chosen

    def _ghost(self, rule: Rule, d: int, image: Ref, at: Offset, origin: Origin) -> Ref:
        """What a rule puts in the cell that lies d places outside."""
        terms, dtype = self.terms, image.term.dtype
        if isinstance(rule, Clamp | Mirror):
            flips = isinstance(rule, Mirror) and rule.sign < 0
            return terms.apply("negative", [image], origin) if flips else image
        if isinstance(rule.amount, Static):
            amount = terms.cast(self._profile(rule.amount, origin).moved(at), dtype, origin)
        else:
            amount = terms.constant(rule.amount, dtype, origin)
        if isinstance(rule, Fixed):
            return amount
        factor = terms.constant(2 if isinstance(rule, Dirichlet) else 2 * d - 1, dtype, origin)
        scaled = terms.apply("multiply", [factor, amount], origin)
        if isinstance(rule, Dirichlet):
            return terms.apply("subtract", [scaled, image], origin)
        return terms.apply("add", [image, scaled], origin)

    def _profile(self, static: Static, origin: Origin) -> Ref:
        clamped = Sides(Clamp(), Clamp())
        rules = tuple(rule if rule == "cyclic" else clamped for rule in self.grid.boundary)
        read = Read(Buffer.on(self.grid, static), None, rules)
        return self.terms.make(read, (), static.dtype, origin, static.axes)


def _distance_to_image(rule: Rule, d: int) -> int:
    if isinstance(rule, Fixed | Clamp):
        return d
    return 2 * d - (not isinstance(rule, Mirror) or rule.about == "face")


def _reaches(results: Sequence[Ref], order: Sequence[Term]) -> dict[Term, Reach]:
    """The offsets from a stored cell at which each term is needed."""
    reaches: dict[Term, Reach] = {}

    def need(ref: Ref, reach: Reach) -> None:
        reach = moved(reach, ref.offset)
        reaches[ref.term] = hull([reach, reaches.get(ref.term, reach)])

    for ref in results:
        need(ref, here(len(ref.offset)))
    for term in reversed(order):
        for arg in term.args:
            need(arg, here(len(arg.offset)) if isinstance(term.op, Sampled) else reaches[term])
    return reaches
