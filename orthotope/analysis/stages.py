"""The stage graph: passes over the grid, and the values that are kept in and between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import networkx as nx

from ..builder.errors import Location
from ..builder.graph import Apply, Const, Offset, operands_first
from ..builder.operations import identity
from .boxes import Box, Reach, Region, here, hull, moved, spans_of, whole
from .places import Loop, Place, Placement
from .terms import Buffer, Entries, Lookup, Output, Read, Ref, Solved, Term


@dataclass(frozen=True)
class Ring:
    """A term that is kept for one tile, in as few planes as its readers need."""

    term: Term
    reach: Reach


@dataclass(frozen=True, eq=False)
class Group:
    """One loop over a tile, grown by `reach`. It fills rings, or makes the stage's outputs."""

    reach: Reach
    steps: tuple[Ref, ...]  # what it computes in a cell, each after its operands
    inputs: Mapping[Term, Read | Ring]  # the terms that it reads instead
    rings: tuple[Ring, ...] = ()
    outputs: tuple[Output, ...] = ()
    depth: int = 0  # the shifts between it and the outputs
    points: tuple[Offset, ...] = ()  # the cells that it makes at once, if there are several
    known: Mapping[Ref, bool] = field(default_factory=dict)  # tests whose outcome is settled
    same: Mapping[Term, Ref] = field(default_factory=dict)  # values of its sweep, just made
    wanted: tuple[Ref, ...] = ()  # results that it stores nowhere
    reverse: bool = False  # whether it runs backwards along its stage's sweep

    @property
    def results(self) -> list[Ref]:
        zero = (0,) * len(self.reach)
        refs = [Ref(ring.term, zero) for ring in self.rings]
        refs += [ref for output in self.outputs for ref in output.needs] + list(self.wanted)
        return [ref.moved(point) for point in self.points or [zero] for ref in refs]

    def operands(self, ref: Ref) -> list[Ref]:
        """Those of a step. A choice whose condition is known has only the branch that it takes."""
        if ref.term in self.inputs or ref in self.known:
            return []
        if ref.term in self.same:
            return [self.same[ref.term]]
        args = ref.operands
        if ref.term.op == Apply("where") and args[0] in self.known:
            return [args[1 if self.known[args[0]] else 2]]
        return args

    def repeated(self, points: Sequence[Offset]) -> Group:
        """The work for several cells, which share what they have in common."""
        return replace(self, points=tuple(points))._with_steps()

    def followed_by(self, user: Group) -> Group:
        """One loop for a sweep and for what reads it at the same level."""
        made = {output.buffer: output.value for output in self.outputs}
        reads = ((t, source) for t, source in user.inputs.items() if isinstance(source, Read))
        same = {term: made[read.buffer] for term, read in reads if read.buffer in made}
        inputs = {t: s for t, s in {**self.inputs, **user.inputs}.items() if t not in same}
        outputs = self.outputs + user.outputs
        return replace(self, inputs=inputs, outputs=outputs, same=same)._with_steps()

    def knowing(self, known: Mapping[Ref, bool]) -> Group:
        return replace(self, known=known)._with_steps() if known else self

    def _with_steps(self) -> Group:
        return replace(self, steps=operands_first(self.results, self.operands))

    def accesses(self) -> Iterator[tuple[Read | Ring, Offset]]:
        return ((self.inputs[term], offset) for term, offset in self.steps if term in self.inputs)


@dataclass(frozen=True, eq=False)
class Stage:
    domain: Box
    groups: tuple[Group, ...]
    reduced: frozenset[int] = frozenset()  # the axes along which it reduces into arrays
    batches: int = 1
    # With a sweep it has no rings. Each group goes along the whole of this axis before the next.
    sweep: int | None = None
    local: frozenset[Buffer] = frozenset()  # what those groups hand on, within a tile of columns
    # With a cell to sample, its first group finds that cell, and its domain is where that may lie.
    entries: Entries | None = None
    lattice: Region = ()  # the cells that it visits, if it skips any; then it has no rings

    @property
    def on_grid(self) -> bool:
        return bool(self.axes) and self.entries is None

    @cached_property
    def outputs(self) -> tuple[Output, ...]:
        return tuple(
            o for group in self.groups for o in group.outputs if o.buffer not in self.local
        )

    @property
    def undivided(self) -> frozenset[int]:
        """The axes of which one thread must take the whole."""
        return self.reduced if self.sweep is None else frozenset([self.sweep])

    @cached_property
    def phases(self) -> list[Stage]:
        """The groups of a sweep, each as a stage of its own."""
        if self.sweep is None:
            return [self]
        return [replace(self, groups=(group,), local=frozenset()) for group in self.groups]

    @property
    def is_guard(self) -> bool:
        """Whether the kernel goes no further if it has failed."""
        return not self.axes and any(output.failure for output in self.outputs)

    @property
    def lists(self) -> bool:
        """Whether it lists points for a later stage to scatter."""
        return any(output.at and output.buffer.role == "kept" for output in self.outputs)

    @cached_property
    def handed_on(self) -> list[Buffer]:
        """The local buffers that a later group reads, widest first. The others need one level."""
        read = (b for phase in self.phases for b in phase.reads if b not in phase.writes)
        local = [buffer for buffer in dict.fromkeys(read) if buffer in self.local]
        return sorted(local, key=lambda buffer: -buffer.form.dtype.itemsize)

    @cached_property
    def solves(self) -> set[int]:
        """The axes along which it solves by cyclic reduction."""
        made = (term.op for g in self.groups for term, _ in g.steps if term not in g.inputs)
        return {op.axis for op in made if isinstance(op, Solved)}

    @property
    def scalar_totals(self) -> list[Output]:
        """The outputs that reduce the whole domain to one number."""
        return [output for output in self.outputs if output.combine and not output.buffer.axes]

    @property
    def at(self) -> Location:
        return self.groups[-1].outputs[0].origin.at

    @property
    def rings(self) -> list[Ring]:
        return [ring for group in self.groups for ring in group.rings]

    @cached_property
    def axes(self) -> tuple[int, ...]:
        return tuple(spans_of(self.domain))

    @cached_property
    def stream(self) -> int | None:
        """The axis along which its rings turn. The last one is left for vectors."""
        shifted = (a for a in self.axes[:-1] if any(g.reach[a] != (0, 0) for g in self.groups))
        return next(shifted, None)

    @cached_property
    def fronts(self) -> tuple[int, ...]:
        """The axes along which its groups advance together, a row at a time."""
        return () if self.stream is None else self.axes[self.axes.index(self.stream) : -1]

    @cached_property
    def ages(self) -> dict[Ring, set[Offset]]:
        """How far behind a ring's newest cell each of its reads lies."""
        ages: dict[Ring, set[Offset]] = {ring: set() for ring in self.rings}
        for group in self.groups:
            for source, offset in group.accesses():
                if isinstance(source, Ring):
                    ends = zip(source.reach, group.reach, offset, strict=True)
                    ages[source].add(tuple(made - read - n for (_, made), (_, read), n in ends))
        return ages

    @cached_property
    def planes(self) -> dict[Ring, int]:
        """How many planes each ring spans: from the newest back to the oldest still read."""
        if (axis := self.stream) is None:
            return dict.fromkeys(self.ages, 1)
        return {ring: 1 + max(age[axis] for age in ages) for ring, ages in self.ages.items()}

    @cached_property
    def reads(self) -> dict[Buffer, Reach]:
        """Each buffer that it reads, and at which offsets from the cell that it writes."""
        found: dict[Buffer, list[Reach]] = defaultdict(list)
        for group in self.groups:
            for source, offset in group.accesses():
                if isinstance(source, Read) and source.buffer not in self.local:
                    for buffer in (source.buffer, *source.amounts):
                        found[buffer].append(moved(group.reach, offset))
            for term, _ in group.steps:
                if isinstance(term.op, Lookup) and term not in group.inputs:
                    found[term.op.table].append(group.reach)
        return {buffer: hull(reaches) for buffer, reaches in found.items()}

    @cached_property
    def writes(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(o.buffer for o in self.outputs if not o.failure))

    @cached_property
    def shares_passes(self) -> bool:
        """Whether it writes only cells of the grid, each from its neighbours, as tiling needs."""
        within = all(span is not None and span.overhang == (0, 0) for span in self.domain)
        return within and not self.undivided

    @cached_property
    def radius(self) -> tuple[int, ...]:
        """The farthest that it reads along each axis, in either direction."""
        reaches = [reach for buffer, reach in self.reads.items() if buffer.axes]
        return tuple(max(-low, high) for low, high in hull([here(len(self.domain)), *reaches]))


def make_stages(placement: Placement) -> tuple[list[Stage], list[Stage]]:
    """The stages that run before the arrays take their next states, and those that run after."""
    before: list[Stage] = []
    after: list[Stage] = []

    def order(place: Place) -> tuple[int, bool, int]:
        # What writes most comes last, when no other stage still needs the arrays it overwrites.
        stores = any(output.buffer.role == "next" for output in placement.outputs[place])
        return -place.generation, stores, 0 if place.entries else len(spans_of(place.domain))

    for place in sorted(placement.outputs, key=order):
        stage = _stage(place, placement)
        stages = before if place.generation >= 0 else after
        stages += [*map(_clearing, stage.outputs if place.reduced else ()), stage]
    return before, after


def _stage(place: Place, placement: Placement) -> Stage:
    zero, kept = (0,) * len(place.domain), placement.rings[place]
    members: dict[Loop, list[Ring]] = defaultdict(list)
    for term, loop in reversed(kept.items()):
        members[loop].append(Ring(term, loop.reach))
    last = Loop(0, here(len(zero)))

    def group(
        loop: Loop, rings: Sequence[Ring], outputs: Sequence[Output], wanted: tuple[Ref, ...] = ()
    ) -> Group:
        inputs: dict[Term, Read | Ring] = {}

        def operands(ref: Ref) -> list[Ref]:
            term = ref.term
            if isinstance(term.op, Read):
                inputs[term] = term.op
            elif term in placement.spilled and placement.spilled[term][0] != place:
                inputs[term] = placement.spilled[term][1]
            elif kept.get(term, loop) != loop:
                inputs[term] = Ring(term, kept[term].reach)
            return [] if term in inputs else ref.operands

        results = [Ref(ring.term, zero) for ring in rings] + [r for o in outputs for r in o.needs]
        steps = operands_first([*results, *wanted], operands)
        made = Group(loop.reach, steps, inputs, tuple(rings), tuple(outputs), loop.depth)
        return replace(made, wanted=wanted, reverse=bool(place.sweep and place.sweep.reverse))

    groups = {loop: group(loop, rings, ()) for loop, rings in members.items()}
    groups[last] = group(last, (), placement.outputs[place])
    if place.entries:
        locator = [group(last, (), (), place.entries.cell)] if place.entries.cell else []
        return Stage(place.domain, (*locator, groups[last]), entries=place.entries)
    feeds: nx.DiGraph[Loop] = nx.DiGraph()
    feeds.add_nodes_from(groups)
    for loop, each in groups.items():
        feeds.add_edges_from((kept[term], loop) for term in each.inputs if term in kept)
    ordered = tuple(groups[loop] for loop in nx.topological_sort(feeds))
    sweep = place.sweep and place.sweep.axis
    return Stage(place.domain, ordered, place.reduced, place.batches, sweep, lattice=place.lattice)


def _clearing(total: Output) -> Stage:
    """Sets the array into which a stage reduces to the reduction of no cells."""
    assert total.combine is not None
    dtype, box, *_ = total.buffer.form
    start = Term(Const(identity(total.combine, dtype)), (), dtype, frozenset(), total.origin)
    value = Ref(start, (0,) * len(box))
    output = Output(total.buffer, None, value, whole((), len(box)), total.origin)
    return Stage(box, (Group(here(len(box)), (value,), {}, outputs=(output,)),))


def stage_graph(stages: Sequence[Stage]) -> nx.DiGraph[Stage | Buffer]:
    """Stages and the buffers that they write, with an edge for each write and each later read."""
    graph: nx.DiGraph[Stage | Buffer] = nx.DiGraph()
    for stage in stages:
        graph.add_node(stage)
        kept = (b for b in stage.reads if b.role == "kept" and b not in stage.writes)
        graph.add_edges_from((buffer, stage) for buffer in kept)
        graph.add_edges_from((stage, buffer) for buffer in stage.writes)
    return graph


def verify(stages: Sequence[Stage]) -> None:
    """Every kept value is written before it is read, and each ring covers what its readers need."""
    graph, position = stage_graph(stages), {stage: n for n, stage in enumerate(stages)}
    for buffer in graph:
        if isinstance(buffer, Buffer) and buffer.role == "kept":
            writers, readers = (
                [position[stage] for stage in ends if isinstance(stage, Stage)]
                for ends in (graph.pred[buffer], graph.succ[buffer])
            )
            assert writers and readers and max(writers) < min(readers), buffer
    for stage in stages:
        filled: set[Ring] = set()
        for group in stage.groups:
            for source, offset in group.accesses():
                if isinstance(source, Ring):
                    assert source in filled, source
                    assert hull([source.reach, moved(group.reach, offset)]) == source.reach
            filled.update(group.rings)
