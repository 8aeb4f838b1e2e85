"""Gathers expressions into stages and loop nests, where `placement` has put them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import networkx as nx

from ...builder.ir.graph import Const, operands_first
from ...builder.ir.operations import identity
from ..boxes import here, spans_of, whole
from ..ir.effects import Output
from ..ir.exprs import Expr, Read, Ref
from ..ir.lowered import LoweredKernel
from ..ir.stages import Nest, Ring, Stage, StagedKernel
from .compute_levels import ComputeLevel, Placement, StageKey
from .context import Context, KeepPolicy
from .placement import place


def form_stages(lowered: LoweredKernel, context: Context) -> StagedKernel:
    policy = context.keeping or KeepPolicy.of(context.schedule)
    placement = place(lowered, context.grid.in_loop_order, policy)
    before: list[Stage] = []
    after: list[Stage] = []

    def order(key: StageKey) -> tuple[int, bool, int]:
        # What writes most comes last, when no other stage still needs the arrays it overwrites.
        stores = any(output.buffer.role == "next" for output in placement.outputs[key])
        return -key.generation, stores, 0 if key.entries else len(spans_of(key.domain))

    for key in sorted(placement.outputs, key=order):
        stage = _stage(key, placement)
        stages = before if key.generation >= 0 else after
        stages += [*map(_clearing, stage.outputs if key.reduced else ()), stage]
    return StagedKernel(tuple(before), tuple(after), lowered.renames)


def _stage(key: StageKey, placement: Placement) -> Stage:
    zero, kept = (0,) * len(key.domain), placement.rings[key]
    members: dict[ComputeLevel, list[Ring]] = defaultdict(list)
    for expr, level in reversed(kept.items()):
        members[level].append(Ring(expr, level.reach))
    last = ComputeLevel(0, here(len(zero)))

    def nest(
        level: ComputeLevel,
        rings: Sequence[Ring],
        outputs: Sequence[Output],
        wanted: tuple[Ref, ...] = (),
    ) -> Nest:
        inputs: dict[Expr, Read | Ring] = {}

        def operands(ref: Ref) -> list[Ref]:
            expr = ref.expr
            if isinstance(expr.op, Read):
                inputs[expr] = expr.op
            elif expr in placement.materialised and placement.materialised[expr][0] != key:
                inputs[expr] = placement.materialised[expr][1]
            elif kept.get(expr, level) != level:
                inputs[expr] = Ring(expr, kept[expr].reach)
            return [] if expr in inputs else ref.operands

        results = [Ref(ring.expr, zero) for ring in rings] + [r for o in outputs for r in o.needs]
        steps = operands_first([*results, *wanted], operands)
        made = Nest(level.reach, steps, inputs, tuple(rings), tuple(outputs), level.depth)
        return replace(made, wanted=wanted, reverse=bool(key.sweep and key.sweep.reverse))

    nests = {level: nest(level, rings, ()) for level, rings in members.items()}
    nests[last] = nest(last, (), placement.outputs[key])
    if key.entries:
        locator = [nest(last, (), (), key.entries.cell)] if key.entries.cell else []
        return Stage(key.domain, (*locator, nests[last]), entries=key.entries)
    feeds: nx.DiGraph[ComputeLevel] = nx.DiGraph()
    feeds.add_nodes_from(nests)
    for level, each in nests.items():
        feeds.add_edges_from((kept[expr], level) for expr in each.inputs if expr in kept)
    ordered = tuple(nests[level] for level in nx.topological_sort(feeds))
    sweep = key.sweep and key.sweep.axis
    return Stage(key.domain, ordered, key.reduced, key.batches, sweep, strides=key.strides)


def _clearing(total: Output) -> Stage:
    """Sets the array into which a stage reduces to the reduction of no cells."""
    assert total.combine is not None
    dtype, box, *_ = total.buffer.type
    start = Expr(Const(identity(total.combine, dtype)), (), dtype, frozenset(), total.origin)
    value = Ref(start, (0,) * len(box))
    output = Output(total.buffer, None, value, whole((), len(box)), total.origin)
    return Stage(box, (Nest(here(len(box)), (value,), {}, outputs=(output,)),))
