"""One call of `Machine.tune`: its state, its search, what it shows and what it remembers."""

from __future__ import annotations

import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from ..analysis.layouts import given_layouts
from ..analysis.schedule import Schedule
from ..analysis.semantics.grid import Grid
from ..backends import BACKENDS
from ..build import Options, simulate
from ..builder.ir.dtypes import is_inexact
from ..builder.ir.program import Program, Routine
from ..errors import BackendError, FileError, WrongTypeError, WrongValueError, warn
from ..knowledge.history import Case
from ..runtime.progress import Bar
from ..simulation import Simulation
from .measure import Task, state_file
from .search import Search, typical
from .search_space import SearchSpace
from .worker import Dropped, OutOfTime, Worker

Start = Mapping[Any, Any] | Callable[[Simulation], object] | None


def tune(
    program: Program,
    grid: Grid,
    options: Options,
    routine: Routine,
    seconds: float,
    steps: int,
    state: Start,
    progress: bool,
) -> Schedule:
    began, deadline = time.monotonic(), time.monotonic() + seconds
    target = BACKENDS[options.backend].target(options.target, options.threads, runs_here=True)
    case = Case(program, grid, options.backend, options.math, target, options.layout)
    seeds = [options.schedule] if options.schedule else [Schedule(), *case.similar(routine)]
    given = given_layouts(program, options.layout)
    free = [static for static in program.statics if static.axes and static not in given]
    chance = random.Random(len(case.history))  # a second search goes other ways
    space = SearchSpace(routine, grid, free, options.backend, steps, chance)
    with (
        _exiting_on_sigterm(),
        tempfile.TemporaryDirectory(prefix="orthotope-tuning-") as folder,
        Bar(f"{routine.name}: starting", seconds) if progress else nullcontext() as bar,
    ):

        def report(search: Search, news: str) -> None:
            if bar is None:
                return
            if news:
                bar.say(news)
            used = min(time.monotonic() - began, seconds)
            bar.update(used, f"{routine.name}: {used:.0f}/{seconds:.0f} s, {_standing(search)}")

        _save_start(simulate(program, grid, options._replace(backend="numpy")), state, Path(folder))
        task = Task(program, grid, options, routine, steps, Path(folder), seconds / 10, os.getpid())
        worker = Worker(task)
        search, verdict = None, None
        try:
            if not _started(worker, deadline, routine):
                return Schedule()
            search = Search(worker, space, chance, deadline, report)
            search.evolve(seeds)
            if not search.trials and (reason := search.dropped.get(seeds[0])):
                raise WrongValueError(
                    f"the starting schedule fails: {reason}", "start from another."
                )
            _, incumbent = case.verdicts(routine).get(steps > 1, (None, Schedule()))
            verdict = search.verdict(incumbent)
        finally:
            worker.stop()
            try:
                case.remember(routine, steps, search.trials if search else {}, verdict)
            except FileError as error:  # the caller still gets the winner
                warn(f"{error.cause} The results are not remembered.", error.fix)
        winner, news = Schedule(), "nothing clearly beats the default"
        if verdict and verdict[0] != winner:
            winner, gain = verdict[0], 1 / typical(verdict[1].pairs)
            news = f"{winner} has {gain:.2f} times the default's speed"
        report(search, news)
    if search.dropped and not progress:
        reasons = "; ".join(dict.fromkeys(search.dropped.values()))
        warn(
            f"{len(search.dropped)} candidate(s) were dropped: {reasons}.",
            "report a crash or a wrong result.",
        )
    return winner


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """A batch queue's signal would otherwise end the process before it saves anything."""
    is_ours = threading.current_thread() is threading.main_thread()
    if is_ours := is_ours and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _standing(search: Search) -> str:
    best = min((trial.ratio for trial in search.trials.values()), default=1)
    dropped = f", {len(search.dropped)} dropped" * bool(search.dropped)
    return f"{len(search.trials)} timed{dropped}, best {1 / best:.2f} × the default"


def _started(worker: Worker, deadline: float, routine: Routine) -> bool:
    give = "pass state= with numbers that the kernel can work on"
    try:
        for doubt in worker.start(deadline):
            warn(f"{routine.name!r} {doubt}, so a wrong candidate may go unseen.", f"{give}.")
    except OutOfTime:
        warn("the time ran out before the default schedule was checked.", "allow more seconds.")
        return False
    except Dropped as reason:
        raise BackendError(
            f"{routine.name!r} cannot be tuned, because under the default schedule {reason}.",
            f'if rounding alone can change its result that much, {give}, or math="strict".',
        ) from None
    return True


def _save_start(sim: Simulation, state: Start, folder: Path) -> None:
    """Zeros would make any schedule look right, so what `state` leaves out is random."""
    generator, statics = np.random.default_rng(0), sim._program.statics
    given = {sim._static(key) for key in state} if isinstance(state, Mapping) else set()
    for static in (static for static in statics if static not in given):
        if not static.is_scalar:
            shape = sim._grid.shape_of(static, margins=True)
            floats = is_inexact(static.dtype)
            data = generator.uniform(1, 1.2, shape) if floats else generator.integers(2, size=shape)
            sim.write(static, data.astype(static.dtype), margins=True)
        elif is_inexact(static.dtype) and not static.initial:
            sim[static] = 0.01
    if isinstance(state, Mapping):
        for name, data in state.items():
            sim[name] = data
    elif callable(state):
        state(sim)
    elif state is not None:
        raise WrongTypeError(
            f"state cannot be {type(state).__name__}.",
            "pass a dict from statics to data, or a function that assigns to a simulation.",
        )
    for static in statics:
        np.save(state_file(folder, "start", sim._program, static), sim.read(static, margins=True))
