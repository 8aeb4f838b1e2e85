"""Times each stage on its own, and then whole calls."""

from __future__ import annotations

import time
from collections.abc import Iterator
from statistics import median

from ..analysis.costs import cell_count, traffic
from ..analysis.explain import summary
from ..analysis.plan import Plan
from ..builder.errors import WrongValueError
from ..builder.kernels import Routine, kernel_calls, stored_by
from .engine import Engine
from .pacing import run_in_batches

_ROUNDS, _CALLS = 5, 24


def profile(engine: Engine, routine: Routine) -> str:
    if engine.plan is None:
        raise WrongValueError("the numpy back end has no stages.", 'use "cpp" or "cuda".')
    saved = {static: engine.to_host(engine.storage(static)) for static in stored_by(routine)}

    def rewind() -> None:
        for static, data in saved.items():
            engine.assign(engine.storage(static), data)

    try:
        lines = list(_stages(engine, engine.plan, routine))
        rewind()
        calls = 1 if routine in engine.long else _CALLS
        engine.wait()
        start = time.perf_counter()
        run_in_batches(engine, routine, calls, None)
        engine.wait()
        seconds = (time.perf_counter() - start) / calls
    finally:
        rewind()
    return "\n".join([*lines, f"a call of {routine.name!r} in a run of {calls}: {_ms(seconds)}\n"])


def _stages(engine: Engine, plan: Plan, routine: Routine) -> Iterator[str]:
    kernels = list(dict.fromkeys(kernel_calls(routine)))
    rounds = [{kernel: engine.time_stages(kernel) for kernel in kernels} for _ in range(_ROUNDS)]
    for kernel in kernels:
        yield f"kernel {kernel.name!r} ({kernel.at}), a stage at a time"
        for number, stage in enumerate(plan.kernels[kernel].stages):
            if stage.axes:
                seconds = median(each[kernel][stage] for each in rounds)
                size = traffic(stage, plan.kernels[kernel]) * cell_count(stage, plan.grid.extents)
                speed = f"{size / seconds / 1e9:9.4g} GB/s"
                yield f"  stage {number}: {_ms(seconds):>12} {speed}  {summary(stage)}"


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.4g} ms"
