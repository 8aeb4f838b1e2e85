"""Ranks of one thread, against as many threads in one process. Start it with `mpiexec -n 2`."""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np
import report
from contender import STEPS
from mpi4py import MPI
from workloads import WORKLOADS
from workloads.base import Fields, Workload, check, tiled
from workloads.heat3d import RATE

WORLD = MPI.COMM_WORLD


def meet() -> None:
    """MPI's own barrier would spin on a core that the threads need."""
    request = WORLD.Ibarrier()
    while not request.Test():
        time.sleep(0.005)


def seconds(run: Callable[[], object]) -> float:
    """Until the slowest rank is done."""
    meet()
    began = time.perf_counter()
    run()
    spent = time.perf_counter() - began
    meet()
    return max(WORLD.allgather(spent))


def with_devito(work: Workload, fields: Fields, expected: Fields) -> Callable[[], object]:
    """heat3d in the fastest of its MPI modes and block sizes. It has no cyclic boundary."""
    import devito

    devito.configuration["log-level"] = "ERROR"
    runs = []
    for mode in ("basic", "diag2", "full"):
        devito.configuration["mpi"] = mode
        extent = tuple(n - 1.0 for n in work.shape)
        grid = devito.Grid(work.shape, extent=extent, dtype=np.float64, comm=WORLD)
        u = devito.TimeFunction(name="u", grid=grid, space_order=2)
        op = devito.Operator(devito.Eq(u.forward, u + RATE * u.laplace), subs=grid.spacing_map)
        names = [p.name for p in op.parameters if p.name.endswith("_size") and "_blk" in p.name]
        u.data[0] = fields["u"]
        op.apply(time_m=0, time_M=STEPS - 1)
        if (whole := u.data_gather(rank=0)) is not None:
            check({"u": np.asarray(whole[STEPS % 2])}, expected, skip=(STEPS,) * 3)
        for x, y in [(8, 8), (32, 16), (80, 16), (158, 32)]:
            sizes = {name: x if name[0] == "x" else y for name in names}
            runs.append(partial(op.apply, time_m=0, time_M=STEPS - 1, **sizes))
    return min(runs, key=seconds)


def compare(name: str, rounds: int, devito: bool) -> None:
    work = WORKLOADS[name]
    seed = work.fields(work.small)
    fields, expected = tiled(seed, work.shape), tiled(work.reference(seed, STEPS), work.shape)
    spread = work.simulation(fields, backend="cpp", threads=1, comm=WORLD)
    single = None if WORLD.rank else work.simulation(fields, backend="cpp", threads=WORLD.size)
    runs = {}
    for label, sim in (("ranks", spread), ("threads", single)):
        runs[label] = partial(sim.run, "step", STEPS) if sim else dict
        seconds(runs[label])
        if sim is not None:
            check(work.read(sim, list(seed)), expected)
    if devito and name == "heat3d":
        runs["Devito"] = with_devito(work, fields, expected)
    times = [{label: seconds(run) for label, run in runs.items()} for _ in range(rounds)]
    for label in () if WORLD.rank else runs:
        rate = math.prod(work.shape) * STEPS / median(each[label] for each in times) / 1e6
        ratio = median(each[label] / each["ranks"] for each in times)
        print(f"{name:12}{label:10}{rate:10.1f}{ratio:18.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--devito", action="store_true", help="race its MPI mode too, on heat3d")
    args = parser.parse_args()
    if not WORLD.rank:
        print(f"{report.hardware()}\n{'Mcell/s':>32}{'ranks over this':>18}")
    for name in args.workloads:
        compare(name, args.rounds, args.devito)


if __name__ == "__main__":
    main()
