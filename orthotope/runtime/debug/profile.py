"""Times each stage on its own, and then whole calls."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

from ...analysis.ir.counts import cell_count, traffic
from ...analysis.ir.plan import Plan
from ...analysis.ir.stages import Stage
from ...analysis.report.explain import summary
from ...builder.ir.program import Kernel, Routine, kernel_calls, kernels_run, loops_in, stored_by
from ...errors import OrthotopeError, WrongValueError
from ..engines.base import Engine
from ..pacing import run_in_batches

_ROUNDS, _CALLS = 5, 24


class _Round(NamedTuple):
    """What one call of a routine was made of."""

    calls: Counter[Kernel]
    seconds: dict[Stage, float]


def profile(engine: Engine, routine: Routine) -> str:
    if engine.plan is None:
        raise WrongValueError("the numpy back end has no stages.", 'use "cpp" or "cuda".')
    saved = {static: engine.to_host(engine.storage(static)) for static in stored_by(routine)}

    def rewind() -> None:
        for static, data in saved.items():
            engine.assign(engine.storage(static), data)

    try:
        rounds = []
        for _ in range(1 if routine in engine.long else _ROUNDS):
            rounds.append(_one_call(engine, routine))
            rewind()
        seconds, calls = _whole_calls(engine, routine, rewind)
    finally:
        rewind()
    lines = [*_report(engine.plan, routine, rounds)]
    return "\n".join([*lines, f"a call of {routine.name!r} in a run of {calls}: {_ms(seconds)}\n"])


def _one_call(engine: Engine, routine: Routine) -> _Round:
    found = _Round(Counter(), defaultdict(float))
    for kernel in kernels_run(routine, engine.storage):
        found.calls[kernel] += 1
        for stage, seconds in engine.time_stages(kernel).items():
            found.seconds[stage] += seconds
    return found


def _whole_calls(engine: Engine, routine: Routine, rewind: Callable[[], None]) -> tuple[float, int]:
    """Later calls would see another state, where a loop may be shorter or a table full."""
    calls = 1 if loops_in(routine) else _CALLS
    while True:
        engine.wait()
        start = time.perf_counter()
        try:
            run_in_batches(engine, routine, calls, None)
        except OrthotopeError:
            if calls == 1:
                raise
            calls //= 2
            rewind()
        else:
            engine.wait()
            return (time.perf_counter() - start) / calls, calls


def _report(plan: Plan, routine: Routine, rounds: list[_Round]) -> Iterator[str]:
    times = {stage: median(x.seconds[stage] for x in rounds) for stage in rounds[0].seconds}
    for kernel in dict.fromkeys(kernel_calls(routine)):
        calls, own = rounds[0].calls[kernel], plan.kernels[kernel]
        yield f"kernel {kernel.name!r} ({kernel.at}), a stage at a time"
        for number, stage in enumerate(own.stages):
            if stage.axes and calls:
                size = calls * traffic(stage, own) * cell_count(stage, plan.grid.extents)
                seconds, share = times[stage], times[stage] / sum(times.values())
                figures = f"{_ms(seconds):>12} {size / seconds / 1e9:9.4g} GB/s {share:6.1%}"
                yield f"  stage {number}: {figures} in {calls} call(s)  {summary(stage)}"


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.4g} ms"
