"""Decides where each expression is computed: again for each reader, once in a ring, or in a stage.

One walk from the results back to the loads carries each expression's uses: the stages and loops
that read it, and at which offsets. Those of one generation and domain share a stage, and those of
one depth and reach share a loop nest. Each lands before its readers, so no cycle can form.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

from ...builder.ir.graph import operands_first
from ..boxes import whole
from ..ir.counts import operation_cost
from ..ir.effects import PointDomain, Turn
from ..ir.exprs import (
    Carried,
    Expr,
    Indexable,
    Pad,
    Previous,
    Read,
    Recurrence,
    Reduction,
    Ref,
    RowTotal,
    Sampled,
    Saved,
    ScatterIndex,
    Solved,
    is_elementwise,
    plain_read,
)
from ..ir.lowered import LoweredKernel
from ..semantics.grid import Grid
from .compute_levels import ComputeLevel, Placement, StageKey, level_for
from .context import KeepPolicy
from .materialise import Materialiser, UsesByStage

_STAGE_SAVING = 100  # the operations that a value must cost to be kept for a later stage
_WIDEST_RING = 12  # cells by which a kept value may outgrow its tile


def place(lowered: LoweredKernel, grid: Grid, policy: KeepPolicy) -> Placement:
    return _Placer(lowered, grid, policy).placement


class _Placer:
    def __init__(self, lowered: LoweredKernel, grid: Grid, policy: KeepPolicy) -> None:
        self.grid, self.policy, self.hints = grid, policy, lowered.hints
        self.materialiser = materialiser = Materialiser(grid)
        self.placement, self.by_stage = materialiser.placement, materialiser.by_stage
        self.carried: dict[Expr, list[Expr]] = defaultdict(list)  # by recurrence
        self.swept: dict[Recurrence, list[Read]] = {}
        late = ((x.turn, x.round) for x in lowered.effects if x.turn >= Turn.RECORDS)
        generations = {when: -count for count, when in enumerate(dict.fromkeys(late), start=1)}
        for turn, output, domain, entries, strides, round_ in lowered.effects:
            generation = generations.get((turn, round_), int(turn == Turn.GUARDS))
            key = StageKey(generation, domain, batches=output.batches, entries=entries)
            materialiser.add(key._replace(strides=strides), output)
        self.siblings = {expr: each for each in lowered.siblings for expr in each}
        self.together: dict[tuple[Expr, ...], dict[StageKey, ComputeLevel]] = {}

        def operands(expr: Expr) -> Iterator[Expr]:
            """With their siblings, so that the uses of all are known when one is placed."""
            return (x for arg, _ in expr.args for x in self.siblings.get(arg, [arg]))

        exprs = operands_first(list(self.by_stage), operands)
        self.costs = self._recomputing_costs(exprs)
        for expr in reversed(exprs):
            self._place(expr, self.by_stage.pop(expr, {}))  # a gathered array may have none

    def _recomputing_costs(self, exprs: tuple[Expr, ...]) -> dict[Expr, int]:
        """What one more copy of each expression costs, down to those that will be kept anyway."""
        offsets = defaultdict(set)
        for expr in exprs:
            for arg in expr.args:
                offsets[arg.expr].add(arg.offset)
        costs: dict[Expr, int] = {}
        to_reader: dict[Expr, int] = {}
        for expr in exprs:
            cost = operation_cost(expr)
            if is_elementwise(expr):
                cost += sum(to_reader[arg.expr] for arg in set(expr.args))
            costs[expr] = min(cost, 10_000)
            kept = self._worth_keeping(expr, costs[expr], len(offsets[expr]))
            to_reader[expr] = 1 if kept else costs[expr]
        return costs

    def _worth_keeping(self, expr: Expr, cost: int, readers: int) -> bool:
        if readers < 2 or not expr.axes or not is_elementwise(expr):
            return False
        if expr in self.hints:
            return self.hints[expr]
        if self.policy.choice != "auto":
            return self.policy.choice == "all"
        return (readers - 1) * cost - readers > self.policy.saving

    def _place(self, expr: Expr, by_stage: UsesByStage) -> None:
        materialiser, materialised = self.materialiser, self.placement.materialised
        match op := expr.op:
            case ScatterIndex():
                materialiser.materialise_index(expr, op, by_stage)
            case Saved(entries=entries) if entries:
                materialiser.materialise_row(expr, op, by_stage)
            case Sampled(n) if any(
                each.entries != PointDomain(n, expr.args[1:]) for each in by_stage
            ):
                materialiser.materialise_row(expr, op, by_stage)
            case RowTotal():
                materialiser.materialise_total(expr, op, by_stage)
            case Indexable() if (read := plain_read(expr.args[0])) is not None:
                materialised[expr] = None, read.unruled
            case Reduction() | Pad() | Saved() | Indexable():
                materialiser.materialise(expr, expr.args[0], by_stage)
            case Recurrence():
                self.swept[op] = reads = materialiser.sweep(expr, op, by_stage)
                for carried in self.carried.pop(expr):
                    assert isinstance(carried.op, Carried)
                    materialised[carried] = None, reads[carried.op.number]
            case Previous(recurrence, number):
                materialised[expr] = None, self.swept[recurrence][number].unruled
            case _:
                if isinstance(op, Carried):
                    self.carried[expr.args[0].expr].append(expr)
                for key, uses in self._where_made(expr, by_stage).items():
                    for arg in expr.args:
                        asked = {(level, arg.moved(offset).offset) for level, offset in uses}
                        self.by_stage[arg.expr][key] |= asked

    def _where_made(self, expr: Expr, by_stage: UsesByStage) -> UsesByStage:
        """In its readers' own loops, in rings, or in an earlier stage."""
        on_grid = {key: uses for key, uses in by_stage.items() if not key.entries}
        levels = self._levels(expr, on_grid)
        if (
            any(p.sweep or p.strides or self._outgrows_tiles(level) for p, level in levels.items())
            or self._costly_in_several(expr, len(on_grid))
            or self._solves_apart(expr, by_stage)
        ):
            key = self.materialiser.materialise(expr, Ref(expr, self.materialiser.zero), by_stage)
            return {key: self.by_stage.pop(expr)[key]}
        for key, level in levels.items():
            self.placement.rings[key][expr] = level
        return by_stage | {key: {(level, self.materialiser.zero)} for key, level in levels.items()}

    def _levels(self, expr: Expr, by_stage: UsesByStage) -> dict[StageKey, ComputeLevel]:
        """The stages that keep it, and the loop that makes it in each. Siblings share that."""
        group = self.siblings.get(expr, (expr,))
        if group not in self.together:
            uses = {x: by_stage if x is expr else self.by_stage[x] for x in group}
            self.together[group] = {
                key: level_for({use for each in uses.values() for use in each.get(key, ())})
                for x in group
                for key, own in uses[x].items()
                if self._worth_keeping(x, self.costs[x], len(own))
            }
        return {key: level for key, level in self.together[group].items() if key in by_stage}

    def _solves_apart(self, expr: Expr, by_stage: UsesByStage) -> bool:
        """Cyclic reduction needs a thread for each cell of a column, all at the same point."""
        if not isinstance(expr.op, Solved):
            return False
        generation = next(iter(by_stage)).generation
        plain = StageKey(generation, whole(expr.axes, self.grid.ndim), batches=expr.batches)
        is_in_step = by_stage == {plain: self.materialiser.own_cell}
        return not (is_in_step and self.materialiser.may_solve(plain, expr.op.axis))

    def _outgrows_tiles(self, level: ComputeLevel) -> bool:
        """Whether a ring would be mostly overlap: along one axis, or over many together."""
        widths = [high - low for low, high in level.reach]
        too_wide = max(widths) > _WIDEST_RING or math.prod(1 + n / 8 for n in widths) > 16
        return too_wide or level.depth > self.policy.deepest

    def _costly_in_several(self, expr: Expr, stages: int) -> bool:
        cost = self.costs[expr]
        costly = self.hints.get(expr, (stages - 1) * cost > _STAGE_SAVING)
        return costly and self._worth_keeping(expr, cost, stages)
