"""A contender in a process of its own, where no other library's threads can disturb it."""

import ctypes
import math
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection

from workloads import named
from workloads.base import Fields, Peers, Runner, Shape, Workload, check, tiled
from workloads.gpu_peers import FOR_ALL
from workloads.peers import repeated

STEPS = 24
MANY, SINGLE = f"{STEPS} steps", "1 step"  # Orthotope, by the steps that it makes in a call
FAST = "fast math"  # as MANY, with math="fast"
OURS = (MANY, SINGLE, FAST)
TUNED_ON_GPU = ("pystencils",)  # the others time nothing while they prepare
GPU_PEERS = (*FOR_ALL, "pystencils", "gt4py")
CPU_PEERS = ("numba", "jax", "halide", "devito")
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def keep_pages() -> None:
    """Has malloc take all from the heap, and give none back.

    Orthotope keeps its memory between runs, and a peer should pay no more for new pages.
    """
    if tune := getattr(ctypes.CDLL(None), "mallopt", None):
        tune(M_MMAP_MAX, 0), tune(M_TRIM_THRESHOLD, -1)


class ContenderError(Exception):
    """A contender crashed, or its result was wrong."""


@dataclass(frozen=True)
class Setup:
    """Where the benchmark runs, and at what size."""

    gpu: bool
    small: bool

    @property
    def duration(self) -> float:
        """The seconds that one timing lasts."""
        return 0.05 if self.small else 0.2 if self.gpu else 0.6

    def shape(self, work: Workload) -> Shape:
        if self.small:
            return work.small
        return work.gpu_shape if self.gpu else work.shape

    def ours(self, work: Workload) -> list[str]:
        return [MANY, SINGLE, FAST] if self.gpu and work.fast_math else [MANY, SINGLE]

    def peers(self, work: Workload) -> Peers:
        return FOR_ALL | work.gpu_peers if self.gpu else work.peers


class Contender:
    """Starts to compile, check and tune at once, and then sleeps until it is asked for a rate."""

    def __init__(self, serve: Callable[..., None], *arguments: object) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=serve, args=(far_end, *arguments), daemon=True)
        self._process.start()
        far_end.close()

    def tuning(self, deadline: float | None = None) -> str:
        """Waits until it is ready, or until that time on the monotonic clock."""
        if not self._pipe.poll(deadline and max(deadline - time.monotonic(), 0)):
            self._process.kill()
            raise ContenderError("it was not ready in time")
        return str(self.answer())

    def rate(self) -> float:
        """Millions of cells a second."""
        time.sleep(0.1)  # lets the last contender's threads stop spinning
        self._pipe.send("time")
        return float(self.answer())

    def close(self) -> None:
        self._pipe.close()
        self._process.join()

    def answer(self) -> str | float:
        try:
            return self._pipe.recv()
        except EOFError:
            self._process.join()
            raise ContenderError(f"its process ended with code {self._process.exitcode}") from None


def serve(pipe: Connection, workload: str, name: str, setup: Setup) -> None:
    if setup.gpu:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of the memory
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # a daemon may not start a pool
    else:
        os.environ["JAX_PLATFORMS"] = "cpu"  # even where there is a GPU
    work = named(workload)
    best, cells = prepare(work, name, setup), math.prod(setup.shape(work))
    pipe.send(best.label)
    try:
        while pipe.recv():
            pipe.send(cells / seconds_per_step(best, setup.duration) / 1e6)
    except EOFError:
        return


def prepare(work: Workload, name: str, setup: Setup) -> Runner:
    """The fastest of a contender's tunings. Raises if any of them disagrees with NumPy."""
    # The grid repeats a small one, so NumPy can afford to check every step at the full size.
    seed, shape = work.fields(work.small), setup.shape(work)
    fields = tiled(seed, shape)
    if name in OURS:
        runners, steps, skip = orthotope(work, fields, name, setup.gpu), STEPS, None
    else:  # their padding goes stale, which spoils later steps and the outer cells
        runners, steps, skip = setup.peers(work)[name](work, fields), 1, work.halo
    if setup.gpu:  # waiting after every step would leave the device idle between them
        runners = (replace(runner, batch=STEPS) for runner in runners)
    expected = work.reference(seed, steps)

    def trial(runner: Runner) -> float:
        runner.advance(steps)
        check(runner.read(), tiled(expected, shape), skip)
        return seconds_per_step(runner, setup.duration / 2)

    return min(runners, key=trial)


def orthotope(work: Workload, fields: Fields, name: str, gpu: bool) -> Iterator[Runner]:
    options = {"math": "fast"} if name == FAST else {}
    sim = work.simulation(fields, backend="cuda" if gpu else "cpp", **options)

    def read() -> Fields:
        return work.read(sim, list(fields))

    if name == SINGLE:
        runner = Runner(repeated(lambda: sim.run("step")), read)
    else:
        runner = Runner(lambda steps: sim.run("step", steps), read, batch=STEPS)
    if gpu:
        import cupy

        runner = replace(runner, wait=cupy.cuda.Device().synchronize)
    yield runner


def seconds_per_step(runner: Runner, duration: float) -> float:
    """The mean over whole batches that together last at least `duration`."""
    runner.wait()
    steps, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < duration or not steps:
        runner.advance(runner.batch)
        runner.wait()
        steps += runner.batch
    return elapsed / steps
