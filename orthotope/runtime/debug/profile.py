"""Times each stage on its own, and then whole calls."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any, cast

from ...analysis.ir.counts import cell_count, traffic
from ...analysis.ir.plan import Plan
from ...analysis.ir.stages import Stage
from ...analysis.report.explain import summary
from ...builder.ir.program import Kernel, Routine, kernels_run, loops_in, stored_by
from ...builder.ir.statics import Static
from ...errors import OrthotopeError, WrongValueError
from ..engines.base import Engine, PendingExchange
from ..pacing import Driver
from ..team import Team

_ROUNDS, _CALLS = 5, 24


class _Stopwatch:
    """Stands in for an engine during one call, in which each stage runs alone."""

    long = frozenset[Routine]()

    def __init__(self, engine: Engine) -> None:
        self._engine, self.calls = engine, Counter[Kernel]()
        self.seconds: dict[Stage, float] = defaultdict(float)
        self.outside = 0.0  # the seconds of the call that were not spent here

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def run(self, routine: Routine, steps: int, until: Static | None) -> int:
        start = time.perf_counter()
        for done in range(1, steps + 1):
            for kernel in kernels_run(routine, self._engine.storage):
                self.calls[kernel] += 1
                for stage, seconds in self._engine.time_stages(kernel).items():
                    self.seconds[stage] += seconds
            if until is not None and self._engine.storage(until):
                steps = done
                break
        self.outside -= time.perf_counter() - start
        return steps

    def run_during(
        self, pending: PendingExchange, routine: Routine, steps: int, until: Static | None
    ) -> int:
        pending.finish()
        return self.run(routine, steps, until)


def profile(engine: Engine, routine: Routine, drive: Driver, team: Team) -> str:
    if engine.plan is None:
        raise WrongValueError("the numpy back end has no stages.", 'use "cpp" or "cuda".')
    saved = {static: engine.to_host(engine.storage(static)) for static in stored_by(routine)}

    def rewind() -> None:
        for static, data in saved.items():
            engine.assign(engine.storage(static), data)

    is_long = routine in engine.long if team.is_alone else bool(loops_in(routine))
    try:
        rounds = []
        for _ in range(1 if is_long else _ROUNDS):
            rounds.append(_one_call(engine, routine, drive))
            rewind()
        seconds, calls = _whole_calls(engine, routine, drive, rewind)
    finally:
        rewind()
    lines = [*_report(engine.plan, rounds)]
    if not team.is_alone:
        waiting = _ms(median(each.outside for each in rounds))
        lines.append(f"messages and waiting, on rank {team.rank} of {team.size}: {waiting}")
    return "\n".join([*lines, f"a call of {routine.name!r} in a run of {calls}: {_ms(seconds)}\n"])


def _one_call(engine: Engine, routine: Routine, drive: Driver) -> _Stopwatch:
    watch, start = _Stopwatch(engine), time.perf_counter()
    drive(cast(Engine, watch), routine, 1, None, None, None)
    watch.outside += time.perf_counter() - start
    return watch


def _whole_calls(
    engine: Engine, routine: Routine, drive: Driver, rewind: Callable[[], None]
) -> tuple[float, int]:
    """Later calls would see another state, where a loop may be shorter or a table full."""
    calls = 1 if loops_in(routine) else _CALLS
    while True:
        engine.wait()
        start = time.perf_counter()
        try:
            drive(engine, routine, calls, None, None, None)
        except OrthotopeError:
            if calls == 1:
                raise
            calls //= 2
            rewind()
        else:
            engine.wait()
            return (time.perf_counter() - start) / calls, calls


def _report(plan: Plan, rounds: list[_Stopwatch]) -> Iterator[str]:
    times = {stage: median(x.seconds[stage] for x in rounds) for stage in rounds[0].seconds}
    for kernel, calls in rounds[0].calls.items():
        own = plan.kernels[kernel]
        yield f"kernel {kernel.name!r} ({kernel.at}), a stage at a time"
        for number, stage in enumerate(own.stages):
            if stage.axes:
                size = calls * traffic(stage, own) * cell_count(stage, plan.grid.extents)
                seconds, share = times[stage], times[stage] / sum(times.values())
                figures = f"{_ms(seconds):>12} {size / seconds / 1e9:9.4g} GB/s {share:6.1%}"
                yield f"  stage {number}: {figures} in {calls} call(s)  {summary(stage)}"


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.4g} ms"
