"""A contender in a process of its own, where no other library's threads can disturb it."""

import math
import multiprocessing
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

from workloads import WORKLOADS
from workloads.base import Fields, Runner, Workload, check, tiled
from workloads.peers import repeated

STEPS = 24
MANY, SINGLE = f"{STEPS} steps", "1 step"  # Orthotope, by the steps that it makes in a call
PEERS = ("numba", "jax", "halide", "devito")


class ContenderError(Exception):
    """A contender crashed, or its result was wrong."""


class Contender:
    """Compiles, checks and tunes at once, and then sleeps until it is asked for a rate."""

    def __init__(self, workload: str, name: str, small: bool) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        arguments = (far_end, workload, name, small)
        self._process = context.Process(target=serve, args=arguments, daemon=True)
        self._process.start()
        far_end.close()
        self.tuning = str(self._answer())

    def rate(self) -> float:
        """Millions of cells a second."""
        time.sleep(0.1)  # lets the last contender's threads stop spinning
        self._pipe.send("time")
        return float(self._answer())

    def close(self) -> None:
        self._pipe.close()
        self._process.join()

    def _answer(self) -> str | float:
        try:
            return self._pipe.recv()
        except EOFError:
            self._process.join()
            raise ContenderError(f"its process ended with code {self._process.exitcode}") from None


def serve(pipe: Connection, workload: str, name: str, small: bool) -> None:
    work = WORKLOADS[workload]
    shape, duration = (work.small, 0.05) if small else (work.shape, 0.6)
    # The grid repeats a small one, so NumPy can afford to check every step at the full size.
    seed = work.fields(work.small)
    fields = tiled(seed, shape)
    if name in PEERS:  # their padding goes stale, which spoils later steps and the outer cells
        runners, steps, skip = work.peers[name](work, fields), 1, work.halo
    else:
        runners, steps, skip = orthotope(work, fields, name), STEPS, None
    expected = work.reference(seed, steps)

    def trial(runner: Runner) -> float:
        runner.advance(steps)
        check(runner.read(), tiled(expected, shape), skip)
        return seconds_per_step(runner, duration / 2)

    best = min(runners, key=trial)
    pipe.send(best.label)
    try:
        while pipe.recv():
            pipe.send(math.prod(shape) / seconds_per_step(best, duration) / 1e6)
    except EOFError:
        return


def orthotope(work: Workload, fields: Fields, name: str) -> Iterator[Runner]:
    sim = work.simulation(fields, backend="cpp")

    def read() -> Fields:
        return work.read(sim, list(fields))

    if name == MANY:
        yield Runner(lambda steps: sim.run("step", steps), read, batch=STEPS)
    else:
        yield Runner(repeated(lambda: sim.run("step")), read)


def seconds_per_step(runner: Runner, duration: float) -> float:
    """The mean over whole batches that together last at least `duration`."""
    steps, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < duration or not steps:
        runner.advance(runner.batch)
        steps += runner.batch
    return elapsed / steps
