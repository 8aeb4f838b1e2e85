"""Joins the stages around a sweep, so that a tile of columns goes through them all in the cache."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import networkx as nx

from ..ir.buffers import Buffer
from ..ir.stages import Stage, StagedKernel
from ..legality.checks import fusion_violation
from ..semantics.grid import Grid
from .context import Context


def fuse_scans(kernel: StagedKernel, context: Context) -> StagedKernel:
    grid = context.grid.in_loop_order
    readers = Counter(buffer for stage in kernel.stages for buffer in stage.reads)
    joined = []
    for chain in _chains(kernel.before, grid):
        axis = next((stage.sweep for stage in chain if stage.sweep is not None), None)
        inside = Counter(buffer for stage in chain for buffer in stage.reads)
        kept = (b for stage in chain for b in stage.writes if b.role == "kept" and b.axes)
        local = frozenset(buffer for buffer in kept if inside[buffer] == readers[buffer])
        nests = tuple(nest for stage in chain for nest in stage.nests)
        if len(chain) > 1 and _can_follow(chain[-1], chain[-2], grid):
            nests = (*nests[:-2], nests[-2].followed_by(nests[-1]))
        joined.append(replace(chain[0], nests=nests, sweep=axis, local=local))
    return replace(kernel, before=tuple(joined))


def _chains(stages: Sequence[Stage], grid: Grid) -> list[list[Stage]]:
    """Contracts each stage with those that feed it, as long as that leaves no cycle."""
    if all(stage.sweep is None for stage in stages):
        return [[stage] for stage in stages]
    feeds: nx.DiGraph[int] = nx.DiGraph()
    writers: dict[Buffer, int] = {}
    for number, stage in enumerate(stages):
        feeds.add_node(number)
        used = (buffer for buffer in (*stage.reads, *stage.writes) if buffer in writers)
        feeds.add_edges_from((writers[buffer], number) for buffer in used)
        if any(buffer.role != "kept" for buffer in stage.writes):
            feeds.add_edges_from((k, number) for k in range(number) if stages[k].is_guard)
        writers |= {buffer: number for buffer in stage.writes if buffer.role == "kept"}
    members = {number: [number] for number in feeds}  # by the last of each chain
    for number in range(len(stages)):
        for earlier in sorted(feeds.pred[number], reverse=True):
            chain = sorted(members[earlier] + members[number])
            detours = (other for other in feeds.succ[earlier] if other != number)
            if _can_join([stages[k] for k in chain], grid) and not any(
                nx.has_path(feeds, other, number) for other in detours
            ):
                nx.contracted_nodes(feeds, number, earlier, self_loops=False, copy=False)
                members[number] = chain
    return [
        [stages[k] for k in members[last]] for last in nx.lexicographical_topological_sort(feeds)
    ]


def _can_follow(user: Stage, sweep: Stage, grid: Grid) -> bool:
    """Whether it can take each level as the sweep makes it. One along rows stores no results."""
    is_across_rows = user.sweep is None and sweep.sweep not in (None, sweep.axes[-1])
    return is_across_rows and not fusion_violation(sweep, user, sweep.axes, grid)


def _can_join(chain: Sequence[Stage], grid: Grid) -> bool:
    """Whether all work on the same columns, and each needs only its own column of the others."""
    axes = {stage.sweep for stage in chain} - {None}
    if len(axes) != 1 or len({(stage.domain, stage.batches) for stage in chain}) > 1:
        return False
    if any(x.rings or x.reduced or x.solves or x.entries or x.gathered for x in chain):
        return False
    # A GPU combines totals over whole warps, and a single column has only one thread.
    may_not_reduce = chain[:-1] if len(chain[0].axes) > 1 else chain
    columns = tuple(axis for axis in chain[0].axes if axis not in axes)
    return not any(stage.scalar_totals for stage in may_not_reduce) and not any(
        fusion_violation(maker, user, columns, grid)
        for maker, user in itertools.combinations(chain, 2)
    )
