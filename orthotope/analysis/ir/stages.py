"""The staged form: loops over the grid, and the values that are kept in and between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import networkx as nx

from ...builder.ir.graph import Apply, Offset, operands_first
from ...errors import Location
from ..boxes import Box, Reach, Region, here, hull, moved, spans_of
from .buffers import Buffer
from .effects import Output, PointDomain
from .exprs import Expr, Gather, Indexable, Read, Ref, Solved


@dataclass(frozen=True)
class Ring:
    """An expression that is kept for one tile, in as few planes as its readers need."""

    expr: Expr
    reach: Reach


@dataclass(frozen=True, eq=False)
class Nest:
    """One loop over a tile, grown by `reach`. It fills rings, or makes the stage's outputs."""

    reach: Reach
    steps: tuple[Ref, ...]  # what it computes in a cell, each after its operands
    inputs: Mapping[Expr, Read | Ring]  # the expressions that it reads instead
    rings: tuple[Ring, ...] = ()
    outputs: tuple[Output, ...] = ()
    depth: int = 0  # the shifts between it and the outputs
    points: tuple[Offset, ...] = ()  # the cells that it makes at once, if there are several
    known: Mapping[Ref, bool] = field(default_factory=dict)  # tests whose outcome is settled
    same: Mapping[Expr, Ref] = field(default_factory=dict)  # values of its sweep, just made
    wanted: tuple[Ref, ...] = ()  # results that it stores nowhere
    given: frozenset[Ref] = frozenset()  # steps that an earlier loop over the same cells has made
    reverse: bool = False  # whether it runs backwards along its stage's sweep

    @property
    def results(self) -> list[Ref]:
        zero = (0,) * len(self.reach)
        refs = [Ref(ring.expr, zero) for ring in self.rings]
        refs += [ref for output in self.outputs for ref in output.needs] + list(self.wanted)
        return [ref.moved(point) for point in self.points or [zero] for ref in refs]

    def operands(self, ref: Ref) -> list[Ref]:
        """Those of a step. A choice whose condition is known has only the branch that it takes."""
        if ref.expr in self.inputs or ref in self.known or ref in self.given:
            return []
        if ref.expr in self.same:
            return [self.same[ref.expr]]
        args = ref.operands
        if ref.expr.op == Apply("where") and args[0] in self.known:
            return [args[1 if self.known[args[0]] else 2]]
        return args

    def repeated(self, points: Sequence[Offset]) -> Nest:
        """The work for several cells, which share what they have in common."""
        return replace(self, points=tuple(points))._with_steps()

    def interleaved(self, points: Sequence[Offset]) -> Nest:
        """The same, with each step made for all the cells before the next."""
        steps = dict.fromkeys(ref.moved(point) for ref in self.steps for point in points)
        return replace(self, points=tuple(points), steps=tuple(steps))

    def followed_by(self, user: Nest) -> Nest:
        """One loop for a sweep and for what reads it at the same level."""
        made = {output.buffer: output.value for output in self.outputs}
        reads = ((each, source) for each, source in user.inputs.items() if isinstance(source, Read))
        same = {expr: made[read.buffer] for expr, read in reads if read.buffer in made}
        inputs = {each: s for each, s in {**self.inputs, **user.inputs}.items() if each not in same}
        outputs = self.outputs + user.outputs
        return replace(self, inputs=inputs, outputs=outputs, same=same)._with_steps()

    def making(self, results: Iterable[Ring | Output | Ref], given: Iterable[Ref] = ()) -> Nest:
        """The part of it that has these results."""
        results = list(results)
        rings = tuple(each for each in results if isinstance(each, Ring))
        outputs = tuple(each for each in results if isinstance(each, Output))
        wanted = tuple(each for each in results if isinstance(each, Ref))
        part = replace(self, rings=rings, outputs=outputs, wanted=wanted, given=frozenset(given))
        return part._with_steps()

    def knowing(self, known: Mapping[Ref, bool]) -> Nest:
        return replace(self, known=known)._with_steps() if known else self

    def _with_steps(self) -> Nest:
        return replace(self, steps=operands_first(self.results, self.operands))

    def accesses(self) -> Iterator[tuple[Read | Ring, Offset]]:
        """Its reads at fixed offsets."""
        reads = (ref for ref in self.steps if ref.expr in self.inputs)
        return ((self.inputs[x], offset) for x, offset in reads if not isinstance(x.op, Indexable))

    def indexed(self) -> Iterator[tuple[Expr, Buffer]]:
        """The tables and arrays that it may read anywhere."""
        for expr, _ in self.steps:
            source = self.inputs.get(expr)
            if isinstance(expr.op, Gather) and source is None:
                yield expr, expr.op.table
            elif isinstance(expr.op, Indexable) and isinstance(source, Read):
                yield expr, source.buffer


@dataclass(frozen=True, eq=False)
class Stage:
    domain: Box
    nests: tuple[Nest, ...]
    reduced: frozenset[int] = frozenset()  # the axes along which it reduces into arrays
    batches: int = 1
    # With a sweep it has no rings. Each nest goes along the whole of this axis before the next.
    sweep: int | None = None
    local: frozenset[Buffer] = frozenset()  # what those nests hand on, within a tile of columns
    # With a cell to sample, its first nest finds that cell, and its domain is where that may lie.
    entries: PointDomain | None = None
    strides: Region = ()  # the cells that it visits, if it skips any; then it has no rings

    @property
    def on_grid(self) -> bool:
        return bool(self.axes) and self.entries is None

    @cached_property
    def outputs(self) -> tuple[Output, ...]:
        return tuple(o for nest in self.nests for o in nest.outputs if o.buffer not in self.local)

    @property
    def undivided(self) -> frozenset[int]:
        """The axes of which one thread must take the whole."""
        return self.reduced if self.sweep is None else frozenset([self.sweep])

    @cached_property
    def phases(self) -> list[Stage]:
        """The nests of a sweep, each as a stage of its own."""
        if self.sweep is None:
            return [self]
        return [replace(self, nests=(nest,), local=frozenset()) for nest in self.nests]

    @property
    def is_guard(self) -> bool:
        """Whether the kernel goes no further if it has failed."""
        return not self.axes and any(output.failure for output in self.outputs)

    @property
    def lists(self) -> bool:
        """Whether it lists points for a later stage to scatter."""
        return any(output.index and output.buffer.role == "kept" for output in self.outputs)

    @cached_property
    def handed_on(self) -> list[Buffer]:
        """The local buffers that a later nest reads, widest first. The others need one level."""
        read = (b for phase in self.phases for b in phase.reads if b not in phase.writes)
        local = [buffer for buffer in dict.fromkeys(read) if buffer in self.local]
        return sorted(local, key=lambda buffer: -buffer.type.dtype.itemsize)

    @cached_property
    def solves(self) -> set[int]:
        """The axes along which it solves by cyclic reduction."""
        made = (expr.op for nest in self.nests for expr, _ in nest.steps if expr not in nest.inputs)
        return {op.axis for op in made if isinstance(op, Solved)}

    @property
    def totals(self) -> list[Output]:
        return [output for output in self.outputs if output.combine]

    @property
    def scalar_totals(self) -> list[Output]:
        """The outputs that reduce the whole domain to one number."""
        return [output for output in self.totals if not output.buffer.axes]

    @property
    def at(self) -> Location:
        return self.nests[-1].outputs[0].origin.at

    @property
    def rings(self) -> list[Ring]:
        return [ring for nest in self.nests for ring in nest.rings]

    @cached_property
    def axes(self) -> tuple[int, ...]:
        return tuple(spans_of(self.domain))

    @cached_property
    def reads(self) -> dict[Buffer, Reach]:
        """Each buffer that it reads, and at which offsets from the cell that it writes."""
        found: dict[Buffer, list[Reach]] = defaultdict(list)
        for nest in self.nests:
            for source, offset in nest.accesses():
                if isinstance(source, Read) and source.buffer not in self.local:
                    for buffer in (source.buffer, *source.amounts):
                        found[buffer].append(moved(nest.reach, offset))
            for _, buffer in nest.indexed():  # of an array, `gathered` tells the true reach
                found[buffer].append(here(len(nest.reach)) if buffer.axes else nest.reach)
        return {buffer: hull(reaches) for buffer, reaches in found.items()}

    @cached_property
    def writes(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(o.buffer for o in self.outputs if not o.failure))

    @cached_property
    def uncut(self) -> frozenset[int]:
        """The axes that a time tile must span to hold it: also those that it lacks or outgrows."""
        odd = (a for a, span in enumerate(self.domain) if span is None or span.overhang != (0, 0))
        return self.undivided.union(odd, self.gathered, self.axes * self.fills_table)

    @property
    def fills_table(self) -> bool:
        """Whether it stores cells of the grid in one."""
        return self.on_grid and any(output.index for output in self.outputs)

    @cached_property
    def gathered(self) -> frozenset[int]:
        """The axes along which it may read any cell."""
        return frozenset(a for nest in self.nests for _, each in nest.indexed() for a in each.axes)

    @property
    def is_tileable(self) -> bool:
        """Whether it writes only cells of the grid, each from its neighbours."""
        return not self.uncut

    @cached_property
    def radius(self) -> tuple[int, ...]:
        """The farthest that it reads along each axis, in either direction."""
        reaches = [reach for buffer, reach in self.reads.items() if buffer.axes]
        return tuple(max(-low, high) for low, high in hull([here(len(self.domain)), *reaches]))


@dataclass(frozen=True)
class StagedKernel:
    before: tuple[Stage, ...]  # these read the state, and write next states and kept values
    after: tuple[Stage, ...]  # these run once the arrays have changed, and write in place
    renames: Mapping[Buffer, Buffer]

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.before + self.after


def stage_graph(stages: Sequence[Stage]) -> nx.DiGraph[Stage | Buffer]:
    """Stages and the buffers that they write, with an edge for each write and each later read."""
    graph: nx.DiGraph[Stage | Buffer] = nx.DiGraph()
    for stage in stages:
        graph.add_node(stage)
        kept = (b for b in stage.reads if b.role == "kept" and b not in stage.writes)
        graph.add_edges_from((buffer, stage) for buffer in kept)
        graph.add_edges_from((stage, buffer) for buffer in stage.writes)
    return graph
