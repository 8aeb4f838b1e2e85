"""Cuts a run into batches. Native code comes back after each, so that Ctrl-C is heard."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

from ..builder.ir.program import Routine
from ..builder.ir.statics import Static
from .engines.base import Engine, call_in_parts

_BATCH_SECONDS = 0.1  # how long Ctrl-C and the progress bar may have to wait

Between = Callable[[int, bool], None]  # hears after a batch: the calls so far, and if they are all
Before = Callable[[], None]  # comes before each call, and so keeps batches to one
Driver = Callable[[Engine, Routine, int | None, Static | None, Between | None, Before | None], int]


def run_in_batches(
    engine: Engine,
    routine: Routine,
    steps: int | None,
    flag: Static | None,
    between: Between | None = None,
    before: Before | None = None,
) -> int:
    limit = sys.maxsize if steps is None else steps
    done, batch = 0, (least := engine.batch(routine))
    while done < limit:
        if before:
            before()
        start = time.perf_counter()
        if routine in engine.long:
            call_in_parts(
                engine, routine, lambda x: run_in_batches(engine, x.routine, x.steps, x.until)
            )
            calls = 1
        else:
            calls = engine.run(routine, 1 if before else min(batch, limit - done), flag)
        done += calls
        is_met = flag is not None and bool(engine.storage(flag))
        if between:
            between(done, is_met or done == limit)
        if is_met or done == limit:
            break
        engine.keep_pace()
        seconds = time.perf_counter() - start
        if seconds > 2 * _BATCH_SECONDS:
            batch = max(batch // 2, least)
        elif seconds < _BATCH_SECONDS / 2 and calls == batch:
            batch *= 2
    return done
