"""Decides where each term is computed: again for each reader, once in a ring, or in a stage.

One walk from the results back to the loads carries each term's demands: the stages and loops that
read it, and at which offsets. Terms of one generation and domain share a stage, and terms of one
depth and reach share a loop. A term always lands before its readers, so neither can form a cycle.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from ..builder.graph import Apply
from ..builder.operations import OPERATIONS
from .boxes import whole
from .flat import Flat
from .grid import Grid
from .places import Loop, Place, Placement, loop_for
from .schedule import Schedule
from .spills import Demands, Spills
from .terms import (
    Carried,
    Entries,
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
    Term,
    Total,
    is_elementwise,
    terms_under,
)


class Keeping(NamedTuple):
    """Which shifted values are kept, and which of those get rings."""

    choice: str  # as in Schedule.keep
    saving: int = 12  # the operations in each cell that keeping a value must save
    deepest: float = math.inf  # a value that lies more shifts before the outputs gets a stage

    @classmethod
    def of(cls, schedule: Schedule) -> Keeping:
        return cls(schedule.keep, deepest=math.inf if schedule.split is None else schedule.split)


_SPILL_SAVING = 100  # the operations that a value must cost to be kept for a later stage
_WIDEST_RING = 12  # cells by which a kept value may outgrow its tile


def operation_cost(term: Term) -> int:
    if not term.axes:
        return 0
    return OPERATIONS[term.op.name].cost if isinstance(term.op, Apply) else 1


def place(flat: Flat, grid: Grid, keeping: Keeping) -> Placement:
    return _Placer(flat, grid, keeping).placement


def _batches(output: Output) -> int:
    return output.part.batches if isinstance(output.part, Lane) else 1


class _Placer:
    def __init__(self, flat: Flat, grid: Grid, keeping: Keeping) -> None:
        self.grid, self.keeping, self.hints = grid, keeping, flat.hints
        self.spills = spills = Spills(grid)
        self.placement, self.demands = spills.placement, spills.demands
        self.carried: dict[Term, list[Term]] = defaultdict(list)  # by recurrence
        self.swept: dict[Recurrence, list[Read]] = {}
        for row, output in flat.guards:  # a generation before anything changes
            spills.add(Place(1, spills.nowhere, entries=row), output)
        for output in flat.writes:
            spills.add(Place(0, output.buffer.form.box, batches=_batches(output)), output)
        for entries, output in flat.records:
            spills.add(spills.at_entries(0, entries), output)
        for round_, strips in enumerate(flat.strips):
            for box, lattice, output in strips:
                place = Place(-1 - round_, box, batches=_batches(output), lattice=lattice)
                spills.add(place, output)
        last = -1 - len(flat.strips)
        for output in flat.scalars:
            spills.add(Place(last, spills.nowhere), output)
        for turn, (entries, output) in enumerate(flat.updates, start=1):
            spills.add(spills.at_entries(last - turn, entries), output)
        terms = terms_under(Ref(term, spills.zero) for term in list(self.demands))
        self.costs = self._recomputing_costs(terms)
        for term in reversed(terms):
            self._place(term, self.demands.pop(term))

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

    def _place(self, term: Term, demands: Demands) -> None:
        spills, spilled = self.spills, self.placement.spilled
        match op := term.op:
            case Listed():
                spills.spill_listing(term, op, demands)
            case Held(entries=entries) if entries:
                spills.spill_row(term, op, demands)
            case Sampled(n) if any(each.entries != Entries(n, term.args[1:]) for each in demands):
                spills.spill_row(term, op, demands)
            case Total() | Padded() | Held():
                spills.spill(term, term.args[0], demands)
            case Recurrence():
                self.swept[op] = reads = spills.sweep(term, op, demands)
                for carried in self.carried.pop(term):
                    assert isinstance(carried.op, Carried)
                    spilled[carried] = None, reads[carried.op.number]
            case Previous(recurrence, number):
                spilled[term] = None, self.swept[recurrence][number].unruled
            case _:
                if isinstance(op, Carried):
                    self.carried[term.args[0].term].append(term)
                for place, demand in self._where_made(term, demands).items():
                    for arg in term.args:
                        asked = {(loop, arg.moved(offset).offset) for loop, offset in demand}
                        self.demands[arg.term][place] |= asked

    def _where_made(self, term: Term, demands: Demands) -> Demands:
        """In its readers' own loops, in rings, or in an earlier stage."""
        on_grid = {place: demand for place, demand in demands.items() if not place.entries}
        loops = {
            place: loop_for(demand)
            for place, demand in on_grid.items()
            if self._worth_keeping(term, self.costs[term], len(demand))
        }
        if (
            any(p.sweep or p.lattice or self._outgrows_tiles(loop) for p, loop in loops.items())
            or self._costly_in_several(term, len(on_grid))
            or self._solves_apart(term, demands)
        ):
            place = self.spills.spill(term, Ref(term, self.spills.zero), demands)
            return {place: self.demands.pop(term)[place]}
        for place, loop in loops.items():
            self.placement.rings[place][term] = loop
        return demands | {place: {(loop, self.spills.zero)} for place, loop in loops.items()}

    def _solves_apart(self, term: Term, demands: Demands) -> bool:
        """Cyclic reduction needs a thread for each cell of a column, all at the same point."""
        if not isinstance(term.op, Solved):
            return False
        generation = next(iter(demands)).generation
        plain = Place(generation, whole(term.axes, self.grid.ndim), batches=term.batches)
        is_in_step = demands == {plain: self.spills.own_cell}
        return not (is_in_step and self.spills.may_solve(plain, term.op.axis))

    def _outgrows_tiles(self, loop: Loop) -> bool:
        """Whether a ring would be mostly rim: along one axis, or over many together."""
        widths = [high - low for low, high in loop.reach]
        too_wide = max(widths) > _WIDEST_RING or math.prod(1 + n / 8 for n in widths) > 16
        return too_wide or loop.depth > self.keeping.deepest

    def _costly_in_several(self, term: Term, stages: int) -> bool:
        cost = self.costs[term]
        costly = self.hints.get(term, (stages - 1) * cost > _SPILL_SAVING)
        return costly and self._worth_keeping(term, cost, stages)
