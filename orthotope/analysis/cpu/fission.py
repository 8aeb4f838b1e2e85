"""Splits the work of a nest on a row into several loops, which hand values on in short rows.

A core overlaps the iterations of a short loop, and so hides the latency of divisions and roots. A
short loop also has registers for all its values and rows, and it compiles quickly.
"""

from __future__ import annotations

from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

from ..ir.counts import operation_cost
from ..ir.effects import Output
from ..ir.exprs import Coordinate, Ref, is_elementwise
from ..ir.stages import Nest, Ring

_LOOP = 100  # operations
_WORTH_WIDENING = 6  # operations on narrow types, that repay a loop of their own
_MOST_HANDED_ON = 12  # more rows would leave the first cache, where spilled registers stay
_STREAMS = 4  # a core combines the stores to only a few rows at a time


def hoisted(nest: Nest, inner: int) -> tuple[Nest, Nest]:
    """What is the same in every row, being made of the coordinate along it; and then the rest."""
    fixed: set[Ref] = set()
    needed: dict[Ref, None] = {}
    for ref in nest.steps:
        args = [arg for arg in nest.operands(ref) if arg.expr.axes]
        is_pure = isinstance(ref.expr.op, Coordinate) or (args and is_elementwise(ref.expr))
        if is_pure and ref.expr.axes == {inner} and fixed.issuperset(args):
            fixed.add(ref)
        else:
            needed |= dict.fromkeys(fixed.intersection(args))
    needed |= dict.fromkeys(ref for ref in nest.results if ref in fixed)
    made = [ref for ref in nest.steps if ref in needed]
    return nest.making(made), nest.making([*nest.rings, *nest.outputs], made) if made else nest


def split(nest: Nest, inner: int, overwrites: bool) -> list[Nest]:
    """If it `overwrites` what it reads, its outputs wait for the last loop."""
    operands = {ref: nest.operands(ref) for ref in nest.steps if inner in ref.expr.axes}
    steps = [ref for ref, args in operands.items() if any(arg in operands for arg in args)]
    narrow = _narrow(operands)
    steps.sort(key=lambda ref: ref not in narrow)
    place = {ref: number for number, ref in enumerate(steps)}
    results: dict[int, list[Ring | Output]] = defaultdict(list)
    last_use = list(range(len(steps)))
    for ring in nest.rings:
        results[place.get(Ref(ring.expr, (0,) * len(nest.reach)), 0)].append(ring)
    for output in nest.outputs:
        number = len(steps) - 1 if overwrites else place.get(output.value, 0)
        results[number].append(output)
        if output.value in place:
            last_use[place[output.value]] = number
    for number, ref in enumerate(steps):
        for made in (place[arg] for arg in operands[ref] if arg in place):
            last_use[made] = max(last_use[made], number)

    def cost(number: int, ref: Ref) -> int:
        streams = sum(isinstance(each, Output) and not overwrites for each in results[number])
        return operation_cost(ref.expr) + streams * _LOOP // _STREAMS // 2

    cuts = _cuts([cost(*each) for each in enumerate(steps)], last_use)
    if _WORTH_WIDENING <= (count := len(narrow.intersection(steps))) < len(steps):
        cuts = sorted({*cuts, count})
    if len(cuts) <= 2:
        return [nest]
    loops, given = [], list(nest.given)
    for start, stop in pairwise(cuts):
        handed_on = [steps[k] for k in range(start, stop) if last_use[k] >= stop]
        own = [each for k in range(start, stop) for each in results[k]]
        loops.append(nest.making([*own, *handed_on], given))
        given += handed_on
    return loops


def _narrow(operands: Mapping[Ref, Sequence[Ref]]) -> set[Ref]:
    """The steps that need nothing of the widest type. Apart from it, more cells fit a vector."""
    widest, found = max((ref.expr.dtype.itemsize for ref in operands), default=0), set[Ref]()
    for ref, args in operands.items():
        if ref.expr.dtype.itemsize < widest and all(x in found for x in args if x in operands):
            found.add(ref)
    return found


def _cuts(costs: Sequence[int], last_use: Sequence[int]) -> list[int]:
    """Loops of about the same cost, each ending where fewest values are still needed."""
    before = [0, *accumulate(costs)]
    changes = [0] * (len(costs) + 1)
    for made, used in enumerate(last_use):
        changes[made + 1] += 1
        changes[used + 1] -= 1
    live, cuts = list(accumulate(changes)), [0]
    while (count := round((before[-1] - before[cuts[-1]]) / _LOOP)) > 1:
        share = (before[-1] - before[cuts[-1]]) / count
        first, last = (bisect(before, before[cuts[-1]] + part * share) for part in (0.65, 1.35))
        if first >= len(costs):
            break
        cuts.append(min(range(first, min(last + 1, len(costs))), key=live.__getitem__))
    return [*(cut for cut in cuts if live[cut] <= _MOST_HANDED_ON), len(costs)]
