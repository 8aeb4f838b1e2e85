"""Builds, checks and times candidates. It runs in a process of its own, which may crash."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import signal
import sys
import threading
import time
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..analysis.schedule import Schedule, Schedules
from ..analysis.semantics.grid import Grid
from ..build import Options, simulate
from ..builder.ir.dtypes import is_float, is_inexact
from ..builder.ir.program import Program, Routine, failures_in, kernel_calls, stored_by
from ..builder.ir.statics import Static
from ..errors import OrthotopeError
from ..runtime.engines.base import Engine
from ..simulation import Simulation

_SHORTEST = 0.02  # seconds in one timing
_HOPELESS = 4  # times the default's time
_ULPS = 16  # of rounding in a step
_MOST_CHECKED = 5  # steps of the reference: a GPU's deepest pass, and one more


class Task(NamedTuple):
    program: Program
    grid: Grid
    options: Options
    routine: Routine
    steps: int  # in a run
    folder: Path  # has the starting state, and keeps the reference's result for a restart
    patience: float  # the seconds that the reference may take
    parent: int  # the process that asks


class Trial(NamedTuple):
    """Each pair has the seconds of a step under the candidate, and under the default."""

    pairs: list[tuple[float, float]]  # none, if it gave the code of an earlier candidate
    chosen: Schedule
    identity: int

    @property
    def ratio(self) -> float:
        """Noise only ever slows a run."""
        return min(own for own, _ in self.pairs) / min(usual for _, usual in self.pairs)


class WrongResult(Exception):
    """A candidate differs from the reference."""


State = dict[Static, Any]


def state_file(folder: Path, label: str, program: Program, static: Static) -> Path:
    return folder / f"{label}{program.statics.index(static)}.npy"


class Bench:
    def __init__(self, task: Task) -> None:
        self.task, program = task, task.program
        self.written = [each for each in program.statics if each in stored_by(task.routine)]
        types = {node.dtype for each in kernel_calls(task.routine) for node in each.graph.nodes}
        self.precision = max((float(np.finfo(x).eps) for x in types if is_float(x)), default=0)
        self.default = self._build(Schedule())
        self.xp = self.default._engine.xp
        self.start = self._load("start", program.statics)
        self.expected = [self._with_leeways(*self._reference())]
        self._check(self.default)
        self._run(self.default, task.steps)
        self.expected.append(self._with_leeways(task.steps, self._result(self.default)))
        self.repeats = 1
        while (once := self._time(self.default)) * task.steps * self.repeats < _SHORTEST / 2:
            self.repeats = math.ceil(_SHORTEST / (once * task.steps))

    def _build(self, schedule: Schedule) -> Simulation:
        program, grid, options, routine = self.task[:4]
        return simulate(program, grid, options._replace(schedule=Schedules.of({routine: schedule})))

    def _load(self, label: str, statics: Any) -> State:
        files = {s: state_file(self.task.folder, label, self.task.program, s) for s in statics}
        return {static: self.xp.asarray(np.load(file)) for static, file in files.items()}

    def _reference(self) -> tuple[int, State]:
        """NumPy's result, after as many steps as there is time for."""
        program, grid, options, routine, steps, folder, patience, _ = self.task
        if not (count := folder / "steps").exists():
            sim, began, done = (
                simulate(program, grid, options._replace(backend="numpy")),
                time.monotonic(),
                0,
            )
            for static in program.statics:
                sim.write(
                    static, np.load(state_file(folder, "start", program, static)), margins=True
                )
            while done < min(steps, _MOST_CHECKED):
                done += sim.run(routine)
                if (time.monotonic() - began) / done * (done + 1) > patience:
                    break
            for static in self.written:
                np.save(state_file(folder, "end", program, static), sim.read(static, margins=True))
            count.write_text(str(done))
        return int(count.read_text()), self._load("end", self.written)

    def _with_leeways(self, steps: int, state: State) -> tuple[int, State, dict[Static, float]]:
        """Far less than what the steps change, but more than their rounding."""
        leeways = {}
        for static in (static for static in state if is_inexact(static.dtype)):
            size, change = self._sizes(static, state)
            rounding = _ULPS * self.precision * steps * size
            leeways[static] = min(math.sqrt(self.precision) * size, rounding + change / 100)
        return steps, state, leeways

    def _sizes(self, static: Static, state: State) -> tuple[float, float]:
        """The largest finite value, and the largest change."""
        start, end = (self.default._engine.to_host(each[static]) for each in (self.start, state))
        sizes = (np.abs(x) for x in (end, np.subtract(end, start, dtype=np.result_type(end, "f"))))
        size, change = (float(x.max(initial=0, where=np.isfinite(x))) for x in sizes)
        return size, change

    def _result(self, sim: Simulation) -> State:
        engine: Engine = sim._engine
        return {static: engine.unfolded(engine.storage(static)).copy() for static in self.written}

    def _run(self, sim: Simulation, steps: int, repeats: int = 1) -> float:
        if repeats > 1 and failures_in(self.task.routine):  # a longer run may fill a table
            return sum(self._run(sim, steps) for _ in range(repeats)) / repeats
        for static, data in self.start.items():
            sim.write(static, data, margins=True)
        sim._engine.wait()
        began = time.perf_counter()
        for _ in range(repeats):
            sim.run(self.task.routine, steps)
        sim._engine.wait()
        return (time.perf_counter() - began) / (steps * repeats)

    def _time(self, sim: Simulation) -> float:
        return self._run(sim, self.task.steps, self.repeats)

    def _check(self, sim: Simulation, runs: int = 2) -> None:
        """Against NumPy for a few steps, and for a whole run against the default, once checked."""
        for steps, state, leeways in self.expected[:runs]:
            self._run(sim, steps)
            for static, found in self._result(sim).items():
                if static in leeways:
                    leeway = {"rtol": 0, "atol": leeways[static]}
                    same = self.xp.allclose(found, state[static], **leeway, equal_nan=True)
                else:
                    same = self.xp.array_equal(found, state[static])
                if not same:
                    raise WrongResult(f"{static.name!r} is wrong after {steps} step(s)")

    def _far_behind(self, sim: Simulation) -> tuple[float, float] | None:
        """The times of one step, if whole runs would only spend the budget on a sure loser."""
        for _ in range(2):  # the first touches new memory
            own, usual = self._run(sim, 1), self._run(self.default, 1)
            if own < _HOPELESS * usual or own * self.task.steps < 1:
                return None
        return own, usual

    def doubts(self) -> list[str]:
        """Why the checks may mean little."""
        _, state, leeways = self.expected[-1]
        if not all(np.isfinite(self.default._engine.to_host(state[s])).all() for s in leeways):
            return ["makes NaN or infinity"]
        changes = (self._sizes(s, state)[1] > 2 * leeways.get(s, 0) for s in state if s.axes)
        return (
            [] if any(changes) or not any(s.axes for s in state) else ["barely changes the state"]
        )

    def trial(self, schedule: Schedule, seen: set[int], rounds: int, cutoff: float) -> Trial:
        """It stops timing a candidate that takes over `cutoff` times the default's time."""
        sim = self._build(schedule)
        assert sim._engine.plan
        chosen, details = sim._engine.plan.choices(self.task.routine, self.task.steps > 1)
        trial = Trial([], chosen, hash((sim.source, details)))
        if trial.identity in seen:
            return trial
        if pair := self._far_behind(sim):
            self._check(sim, runs=1)
            trial.pairs.append(pair)
        else:
            self._check(sim)
            while len(trial.pairs) < rounds and (not trial.pairs or trial.ratio < cutoff):
                usual = self._time(self.default)
                trial.pairs.append((self._time(sim), usual))
        return trial


def _end_with_parent(task: Task) -> None:
    """A parent that is killed cannot stop a candidate that hangs, nor clear up."""
    while os.getppid() == task.parent:
        time.sleep(0.5)
    shutil.rmtree(task.folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def serve() -> None:
    """Answers each request with a result, or with the text of what went wrong."""
    warnings.simplefilter("ignore")  # the parent has heard them
    pipe: Connection = Connection(int(sys.argv[1]))
    bench = None
    while True:
        try:
            request = pipe.recv()
        except EOFError:
            time.sleep(1)  # for `_end_with_parent`
            return
        try:
            if bench is None:
                threading.Thread(target=_end_with_parent, args=[request], daemon=True).start()
                bench = Bench(request)
                pipe.send(bench.doubts())
            else:
                pipe.send(bench.trial(*request))
        except Exception as error:
            cause = error.cause if isinstance(error, OrthotopeError) else str(error)
            with contextlib.suppress(BrokenPipeError):
                pipe.send(cause or repr(error))
