"""The dependences of a stage as text, each with the test that settled it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..boxes import show_reach
from ..dependence import Report
from ..dependence.results import TESTS
from ..ir.plan import KernelPlan
from ..ir.stages import Stage
from ..legality import queries
from ..legality.checks import axes_of, dependent_pairs, parallel_violation
from ..legality.queries import Footprint
from ..semantics.grid import Grid

_MOST_LINES = 16


def dependences(stage: Stage, kernel: KernelPlan, grid: Grid) -> Iterator[str]:
    """Those within its own loops, and those that it would have if the kernel worked in place."""
    pairs: dict[str, list[tuple[Footprint, Footprint, bool]]] = defaultdict(list)
    for _, write, read, reverse in dependent_pairs(stage, kernel.stages):
        pairs[_label(read, write, grid)].append((write, read, reverse))
    axes = axes_of(grid, any_size=False)
    for label in list(pairs)[:_MOST_LINES]:
        reports = (queries.report(w, r, axes, back) for w, r, back in dict.fromkeys(pairs[label]))
        yield f"{label}: {_verdict(reports)}"
    if len(pairs) > _MOST_LINES:
        yield f"and {len(pairs) - _MOST_LINES} more pairs of a read and a write"
    if stage.on_grid:
        free = sorted(grid.numbers[a] for a in stage.axes if not parallel_violation(stage, a, grid))
        yield f"parallel axes: {', '.join(map(str, free)) or 'none'}"


def _label(read: Footprint, write: Footprint, grid: Grid) -> str:
    axes = sorted(read.axes, key=grid.numbers.__getitem__)
    cell = "[anywhere]" if read.reach is None else show_reach(read.reach[axis] for axis in axes)
    return f"{read.array}{cell} ({read.at}) and its write ({write.at})"


def _verdict(reports: Iterator[Report]) -> str:
    """A cell that is read just before it is written constrains nothing."""
    tests: set[str] = set()
    within = False
    for report in reports:
        for found in report.dependences:
            if set(found.direction) != {"="}:
                distance = ", ".join("*" if n is None else str(n) for n in found.distance)
                where = f" at distance ({distance})" if distance else ""
                return f"{found.kind} dependence{where}, {TESTS[found.test]}"
            within = True
            tests.add(found.test)
        tests.update(each.test for each in report.independences)
    verdict = "a dependence only within a cell" if within else "no dependence"
    return f"{verdict}, {TESTS[max(tests, key=list(TESTS).index)]}"  # the strongest that it took
