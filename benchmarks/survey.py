"""Times many schedules on a GPU, for the cost model to be fitted to. Every result is checked."""

import argparse
import json
import math
import multiprocessing
import os
import random
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

from workloads import WORKLOADS
from workloads.base import TOLERANCE, Shape, tiled

import orthotope as om
from orthotope.analysis.gpu.plan import GpuPlan
from orthotope.analysis.ir.stages import Stage
from orthotope.runtime.toolchain.device import import_cupy, this_gpu

STEPS = 12  # a multiple of the steps in any pass
LIGHT = ("heat3d", "wave3d", "hdiff", "reaction2d", "life")  # these compile in a second or two
BLOCKS = [(1, 1, 32), (1, 1, 128), (1, 2, 64), (1, 4, 32), (1, 8, 16), (1, 8, 32), (1, 16, 16)]
CELLS = [(1, 1, 1), (1, 1, 2), (1, 2, 2), (1, 4, 2), (2, 2, 2), (1, 2, 4), (1, 8, 1)]
WORKER_BYTES = 8 * 2**30  # on the device

_alone: AbstractContextManager[Any] = nullcontext()  # whoever holds it has the device


class Case(NamedTuple):
    workload: str
    shape: Shape
    has_walls: bool
    schedule: dict[str, Any]

    @property
    def boundary(self) -> Any:
        return om.Dirichlet(0) if self.has_walls else "cyclic"


def cases(small: bool) -> Iterator[Case]:
    """Heat with each depth of fusion, with and without walls; and then random ones without end."""

    def case(name: str, has_walls: bool, **schedule: Any) -> Case:
        work = WORKLOADS[name]
        return Case(name, work.small if small else work.gpu_shape, has_walls, schedule)

    for has_walls in (False, True):
        yield from (case("heat3d", has_walls, steps_per_pass=n) for n in (1, 2, 3, 4))
    choose = random.Random(0).choice
    for name in cycle(LIGHT):
        ndim = len(WORKLOADS[name].halo)
        yield case(
            name,
            name == "heat3d" and choose([False, True]),
            block=choose(BLOCKS)[-ndim:],
            cells=choose(CELLS)[-ndim:],
            tile=(choose([1, 16, 32, 64, 128]),) * ndim,
            steps_per_pass=choose([1, 1, 2, 3, 4]),
        )


def launched(plan: GpuPlan) -> tuple[int, list[Stage]]:
    """The steps in a pass, and its stages on the grid."""
    step = plan.program.routine("step")
    tile = plan.time_tiles.get(step)
    stages = tile.kernel.stages if tile else [stage for _, stage in plan.stages_of(step)]
    return tile.steps if tile else 1, [stage for stage in stages if stage.on_grid]


def described(plan: GpuPlan) -> str:
    steps, stages = launched(plan)
    return f"{steps} step(s): " + "; ".join(
        x for stage in stages for x in plan.describe_stage(stage)
    )


@cache
def _ends(workload: str, shape: Shape, has_walls: bool) -> tuple[dict[str, Any], ...]:
    """The first and the last state on the device, by single steps of the default schedule."""
    work, case = WORKLOADS[workload], Case(workload, shape, has_walls, {})
    fields = tiled(work.fields(work.small), shape)
    single = om.Schedule(steps_per_pass=1)
    sim = work.simulation(fields, case.boundary, backend="cuda", schedule=single)
    first = {name: sim.view(name).copy() for name in sim}
    sim.run("step", STEPS)
    return first, {name: sim.view(name).copy() for name in sim}


def measure(case: Case) -> dict[str, Any]:
    cupy, machine = import_cupy(), WORKLOADS[case.workload].machine()
    first, last = _ends(*case[:3])
    sim = machine.build(
        case.shape, case.boundary, backend="cuda", schedule=om.Schedule(**case.schedule)
    )
    with _alone:
        for name, array in first.items():
            sim[name] = array
        sim.run("step", STEPS)
        is_right = all(
            float(abs(sim.view(name) - x).max()) <= TOLERANCE[x.dtype.name] * float(abs(x).max())
            for name, x in last.items()
        )
        times = []
        for _ in range(3):
            cupy.cuda.Device().synchronize()
            began = time.perf_counter()
            sim.run("step", STEPS)
            cupy.cuda.Device().synchronize()
            times.append((time.perf_counter() - began) / STEPS)
    plan = described(sim._engine.plan)
    return case._asdict() | {"plan": plan, "seconds": min(times), "is_right": is_right}


def _work(lock: Any, results: Any, names: list[str], share: slice, small: bool) -> None:
    """It keeps to few workloads, since it holds the states of each."""
    global _alone
    _alone, own = lock, (case for case in cases(small) if case.workload in names)
    for number, case in enumerate(own):
        if number % share.step == share.start:
            results.append(measure(case))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, metavar="FILE", help="for the timings")
    parser.add_argument("--seconds", type=float, default=100, help="100 by default")
    parser.add_argument("--small", action="store_true", help="small grids, as a quick check")
    args = parser.parse_args()
    deadline, context = time.monotonic() + args.seconds, multiprocessing.get_context("spawn")
    room = import_cupy().cuda.Device().mem_info[0] // WORKER_BYTES
    count = max(min(os.cpu_count() or 1, room), 1)
    with context.Manager() as manager:
        lock, results, groups = context.Lock(), manager.list(), min(count, len(LIGHT))
        workers = []
        for k in range(count):
            share = slice(k // groups, None, len(range(k % groups, count, groups)))
            arguments = lock, results, LIGHT[k % groups :: groups], share, args.small
            workers.append(context.Process(target=_work, args=arguments, daemon=True))
            workers[-1].start()
        while time.monotonic() < deadline and all(each.is_alive() for each in workers):
            time.sleep(0.1)
        has_crashed, timings = not all(each.is_alive() for each in workers), results[:]
        for each in workers:
            each.kill()
    args.json.write_text(json.dumps({"gpu": asdict(this_gpu()), "timings": timings}) + "\n")
    wrong = [each for each in timings if not each["is_right"]]
    print(f"{len(timings)} schedules were timed, and {len(wrong)} gave a wrong result.")
    for each in timings:
        if not each["is_right"] or "block" not in each["schedule"]:
            rate = math.prod(each["shape"]) / each["seconds"] / 1e9
            walls = " between walls" * each["has_walls"] + ", WRONG" * (not each["is_right"])
            print(f"{each['workload']}{walls}: {rate:.3g} Gcell/s with {each['plan']}")
    if wrong or has_crashed or not timings:
        raise SystemExit("FAILED")


if __name__ == "__main__":
    main()
