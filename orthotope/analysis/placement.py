"""Decides where each term is computed: again for each reader, once in a ring, or in a stage.

One walk from the results back to the loads carries each term's demands: the stages and loops that
read it, and at which offsets. Terms of one generation and domain share a stage, and terms of one
depth and reach share a loop. A term always lands before its readers, so neither can form a cycle.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ..builder.dtypes import INT64, DType
from ..builder.graph import Apply, Offset
from ..builder.operations import OPERATIONS
from ..builder.rules import Boundary, Clamp, Sides
from .boxes import WHOLE, Box, Reach, Span, here, hull, moved, spans_of, whole
from .flatten import Flat
from .grid import Grid
from .terms import (
    Buffer,
    Carried,
    Entries,
    Form,
    Held,
    Lane,
    Listed,
    Output,
    Padded,
    Previous,
    Read,
    Recurrence,
    Ref,
    Sampled,
    Solved,
    Sweep,
    Term,
    Total,
    is_elementwise,
    terms_under,
)


class Place(NamedTuple):
    """A stage. Higher generations run first; those below 0 run once the arrays have changed."""

    generation: int
    domain: Box
    reduced: frozenset[int] = frozenset()  # the axes along which it reduces into arrays
    batches: int = 1
    sweep: Sweep | None = None
    entries: Entries | None = None


class Loop(NamedTuple):
    """A loop of a stage. It lies `depth` shifts before the outputs, and is needed on `reach`."""

    depth: int
    reach: Reach


class Keeping(NamedTuple):
    """Which shifted values are kept, and which of those get rings."""

    choice: str  # as in Schedule.keep
    saving: int = 12  # the operations in each cell that keeping a value must save
    deepest: float = math.inf  # a value that lies more shifts before the outputs gets a stage


_SPILL_SAVING = 100  # the operations that a value must cost to be kept for a later stage
_WIDEST_RING = 12  # cells by which a kept value may outgrow its tile

Demand: TypeAlias = set[tuple[Loop, Offset]]


@dataclass
class Placement:
    outputs: dict[Place, list[Output]] = field(default_factory=lambda: defaultdict(list))
    rings: dict[Place, dict[Term, Loop]] = field(default_factory=lambda: defaultdict(dict))
    # Terms that are kept between stages: the stage that makes each, and how the others read it.
    spilled: dict[Term, tuple[Place | None, Read]] = field(default_factory=dict)


def operation_cost(term: Term) -> int:
    if not term.axes:
        return 0
    return OPERATIONS[term.op.name].cost if isinstance(term.op, Apply) else 1


def place(flat: Flat, grid: Grid, keeping: Keeping) -> Placement:
    return _Placer(flat, grid, keeping).placement


def _covering(counted: Span | None) -> Span | None:
    """Reductions that count nearly all of an axis share a stage on the whole of it."""
    return WHOLE if counted and counted.lower.from_end != counted.upper.from_end else counted


def _batches(output: Output) -> int:
    return output.part.batches if isinstance(output.part, Lane) else 1


def _column_axis(term: Term) -> int | None:
    if isinstance(term.op, Recurrence):
        return term.op.sweep.axis
    return term.op.axis if isinstance(term.op, Solved) else None


class _Placer:
    def __init__(self, flat: Flat, grid: Grid, keeping: Keeping) -> None:
        self.grid, self.keeping, self.hints = grid, keeping, flat.hints
        self.last = Loop(0, here(grid.ndim))
        self.placement, self.numbers = Placement(), itertools.count()
        self.demands: dict[Term, dict[Place, Demand]] = defaultdict(lambda: defaultdict(set))
        self.carried: dict[Term, list[Term]] = defaultdict(list)  # by recurrence
        self.previous: dict[Recurrence, list[Read]] = {}
        self.solving: dict[Place, int] = {}
        for output in flat.writes:
            self._add(Place(0, output.buffer.form.box, batches=_batches(output)), output)
        for round_, strips in enumerate(flat.strips):
            for box, output in strips:
                self._add(Place(-1 - round_, box, batches=_batches(output)), output)
        for output in flat.scalars:
            self._add(Place(-1 - len(flat.strips), whole((), grid.ndim)), output)
        for entries, output in flat.records:
            self._add(self._at_entries(0, entries), output)
        for turn, (entries, output) in enumerate(flat.updates):
            self._add(self._at_entries(-2 - len(flat.strips) - turn, entries), output)
        outputs = [output for each in self.placement.outputs.values() for output in each]
        cells = (ref for entries, _ in flat.records for ref in entries.cell)
        terms = terms_under([*(ref for output in outputs for ref in output.needs), *cells])
        self.costs = self._recomputing_costs(terms)
        for term in reversed(terms):
            self._place(term, self.demands.pop(term))

    def _add(self, place: Place, output: Output) -> None:
        self.placement.outputs[place].append(output)
        for term, offset in [*output.needs, *(place.entries.cell if place.entries else ())]:
            self.demands[term][place].add((self.last, offset))

    def _at_entries(self, generation: int, entries: Entries) -> Place:
        axes = range(self.grid.ndim if entries.cell else 0)
        return Place(generation, whole(axes, self.grid.ndim), entries=entries)

    def _recomputing_costs(self, terms: tuple[Term, ...]) -> dict[Term, int]:
        """What one more copy of each term costs, down to the terms that will be kept anyway."""
        offsets = defaultdict(set)
        for term in terms:
            for arg in term.args:
                offsets[arg.term].add(arg.offset)
        costs: dict[Term, int] = {}
        to_reader: dict[Term, int] = {}
        for term in terms:
            cost = operation_cost(term)
            if is_elementwise(term):
                cost += sum(to_reader[arg.term] for arg in set(term.args))
            costs[term] = min(cost, 10_000)
            kept = self._worth_keeping(term, costs[term], len(offsets[term]))
            to_reader[term] = 1 if kept else costs[term]
        return costs

    def _worth_keeping(self, term: Term, cost: int, readers: int) -> bool:
        if readers < 2 or not term.axes or not is_elementwise(term):
            return False
        if term in self.hints:
            return self.hints[term]
        if self.keeping.choice != "auto":
            return self.keeping.choice == "all"
        return (readers - 1) * cost - readers > self.keeping.saving

    def _place(self, term: Term, demands: dict[Place, Demand]) -> None:
        if self._is_own_row(term, demands):
            self._spill_row(term, demands)
            return
        if isinstance(term.op, Total | Padded | Held):
            self._spill(term, term.args[0], demands)
            return
        if isinstance(term.op, Recurrence):
            self._sweep(term, term.op, demands)
            return
        if isinstance(term.op, Carried):
            self.carried[term.args[0].term].append(term)
        if isinstance(term.op, Previous):
            self.placement.spilled[term] = None, self.previous[term.op.recurrence][term.op.number]
        loops = {
            place: self._loop_for(demand)
            for place, demand in demands.items()
            if not place.entries and self._worth_keeping(term, self.costs[term], len(demand))
        }
        no_ring = any(place.sweep or self._outgrows_tiles(loop) for place, loop in loops.items())
        if (
            no_ring
            or self._costly_in_several(term, sum(not place.entries for place in demands))
            or self._solves_apart(term, demands)
        ):
            itself = Ref(term, (0,) * self.grid.ndim)
            demands = {self._spill(term, itself, demands): {(self.last, itself.offset)}}
            del self.demands[term]
        else:
            for place, loop in loops.items():
                self.placement.rings[place][term] = loop
                demands[place] = {(loop, (0,) * self.grid.ndim)}
        for place, demand in demands.items():
            for arg in term.args:
                self.demands[arg.term][place] |= {
                    (loop, arg.moved(offset).offset) for loop, offset in demand
                }

    def _is_own_row(self, term: Term, demands: dict[Place, Demand]) -> bool:
        """Whether it needs a stage of entries that is not that of its readers."""
        if isinstance(term.op, Sampled):
            return any(
                place.entries != Entries(term.op.entries, term.args[1:]) for place in demands
            )
        return isinstance(term.op, Listed) or (isinstance(term.op, Held) and term.op.entries > 0)

    def _spill_row(self, term: Term, demands: dict[Place, Demand]) -> None:
        op, ndim, nowhere = term.op, self.grid.ndim, whole((), self.grid.ndim)
        assert isinstance(op, Sampled | Listed | Held)
        cell = term.args[1:] if isinstance(op, Sampled) else ()
        generation = max(0, 1 + max(place.generation for place in demands))
        place = self._at_entries(generation, Entries(op.entries, cell))
        form, part = Form(term.dtype, nowhere, op.entries), Lane(0, 1, op.entries)
        if isinstance(op, Listed):
            form = Form(INT64, nowhere, op.listing(ndim).words)
        name = term.origin.name or ("points" if isinstance(op, Listed) else "row")
        buffer = Buffer(name, form, "kept", next(self.numbers))
        self.placement.spilled[term] = place, Read(buffer, part, ())
        if isinstance(op, Listed):
            for first in range(0, len(term.args), ndim + 2):
                counts, amount, *at = term.args[first : first + ndim + 2]
                output = Output(
                    buffer, None, amount, nowhere, term.origin, mask=counts, at=tuple(at)
                )
                self._add(place, output)
        elif isinstance(op, Held):
            self._add(place, Output(buffer, part, term.args[0], nowhere, term.origin))
        else:
            self._add(place, Output(buffer, part, Ref(term, (0,) * ndim), nowhere, term.origin))
            del self.demands[term]
            self.demands[term.args[0].term][place].add((self.last, term.args[0].offset))

    def _solves_apart(self, term: Term, demands: dict[Place, Demand]) -> bool:
        """Cyclic reduction needs a thread for each cell of a column, all at the same point."""
        if not isinstance(term.op, Solved):
            return False
        (place, demand), *others = demands.items()
        is_plain = place == Place(
            place.generation, whole(term.axes, self.grid.ndim), batches=term.batches
        )
        if others or not is_plain or demand != {(self.last, (0,) * self.grid.ndim)}:
            return True
        return self.solving.setdefault(place, term.op.axis) != term.op.axis

    def _outgrows_tiles(self, loop: Loop) -> bool:
        """Whether a ring would be mostly rim: along one axis, or over many together."""
        widths = [high - low for low, high in loop.reach]
        too_wide = max(widths) > _WIDEST_RING or math.prod(1 + n / 8 for n in widths) > 16
        return too_wide or loop.depth > self.keeping.deepest

    def _costly_in_several(self, term: Term, stages: int) -> bool:
        cost = self.costs[term]
        costly = self.hints.get(term, (stages - 1) * cost > _SPILL_SAVING)
        return costly and self._worth_keeping(term, cost, stages)

    def _loop_for(self, demand: Demand) -> Loop:
        return Loop(
            max(loop.depth + any(offset) for loop, offset in demand),
            hull(moved(loop.reach, offset) for loop, offset in demand),
        )

    def _spill(self, term: Term, value: Ref, demands: dict[Place, Demand]) -> Place:
        """Gives the term a buffer, and a stage that fills it with `value`."""
        box = self._box_for(term, demands)
        rules = self._rules(term)
        domain, valid, combine = box, whole((), self.grid.ndim), None
        reduced: frozenset[int] = frozenset()
        if isinstance(term.op, Padded):
            rules = term.op.rules
        elif isinstance(term.op, Total):
            combine, valid = term.op.combine, term.op.counted
            domain = tuple(_covering(along) or span for along, span in zip(valid, box, strict=True))
            reduced = frozenset(spans_of(valid) if term.axes else ())

        # A stage that needs the term only in the cell where it works can make it on the way.
        is_ordinary = value.term is term and not isinstance(term.op, Solved)
        on_the_way = {(self.last, value.offset)} if is_ordinary else None
        place = Place(max(place.generation for place in demands), domain, reduced, term.batches)
        readers = {each: d for each, d in demands.items() if each.generation == place.generation}
        place = place._replace(
            generation=max(0, place.generation + (readers != {place: on_the_way}))
        )
        if isinstance(term.op, Solved):
            place = self._for_solving(place, term.op.axis)

        name = value.term.origin.name
        name = term.origin.name or (f"{name}_total" if name and combine else name)
        name = name or ("total" if combine else "kept")
        read = self._kept(name, term.dtype, box, term.batches, rules)
        self.placement.spilled[term] = place, read
        self._add(place, Output(read.buffer, read.part, value, valid, term.origin, combine))
        return place

    def _for_solving(self, place: Place, axis: int) -> Place:
        while self.solving.setdefault(place, axis) != axis:
            place = place._replace(generation=place.generation + 1)
        return place

    def _sweep(self, term: Term, op: Recurrence, demands: dict[Place, Demand]) -> None:
        """Gives each value of a recurrence a buffer, which its own stage reads a level back."""
        box, rules, valid = (
            self._box_for(term, demands),
            self._rules(term),
            whole((), self.grid.ndim),
        )
        generation = max(0, 1 + max(place.generation for place in demands))
        place = Place(generation, box, batches=term.batches, sweep=op.sweep)
        values = zip(op.names, term.args, strict=True)
        reads = [self._kept(name, v.term.dtype, box, term.batches, rules) for name, v in values]
        for read, value in zip(reads, term.args, strict=True):
            self._add(place, Output(read.buffer, read.part, value, valid, term.origin))
        for carried in self.carried.pop(term):
            assert isinstance(carried.op, Carried)
            self.placement.spilled[carried] = None, reads[carried.op.number]
        self.previous[op] = [read.unruled for read in reads]

    def _kept(self, name: str, dtype: DType, box: Box, batches: int, rules: Boundary) -> Read:
        form = Form(dtype, box, batches if batches > 1 else None)
        buffer = Buffer(name, form, "kept", next(self.numbers))
        return Read(buffer, Lane(0, 1, batches) if batches > 1 else None, rules)

    def _rules(self, term: Term) -> Boundary:
        """For a kept value. It repeats past the ends of a column; elsewhere its box suffices."""
        repeats, column = Sides(Clamp(), Clamp()), _column_axis(term)
        return tuple(
            "cyclic" if rule == "cyclic" else repeats if axis == column else "open"
            for axis, rule in enumerate(self.grid.boundary)
        )

    def _box_for(self, term: Term, demands: dict[Place, Demand]) -> Box:
        """The grid, and the cells beyond it that are read and that no rule supplies."""
        if isinstance(term.op, Held):
            return term.op.box
        supplied = self.grid.axes("cyclic")
        if isinstance(term.op, Padded):
            supplied |= self.grid.axes("filled")
        box = list(whole(term.axes, self.grid.ndim))
        for axis in term.axes - supplied - {_column_axis(term)}:
            before = after = 0
            for place, demand in demands.items():
                lower, upper = spans_of(place.domain)[axis].overhang
                low, high = self._loop_for(demand).reach[axis]
                before, after = max(before, lower - low), max(after, upper + high)
            box[axis] = Span.inset(-before, -after)
        return tuple(box)
