"""What Orthotope costs besides its inner loops. Each figure is a ratio within this one run."""

import argparse
import ctypes
import math
import multiprocessing
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from timeit import Timer
from typing import Any

import numpy as np
import report
from choosing import parse_cases
from contender import STEPS
from workloads import WORKLOADS
from workloads.base import Shape, check, tiled

import orthotope as om
from orthotope.analysis.cpu.plan import plan_for_cpu
from orthotope.analysis.semantics.grid import make_grid
from orthotope.emit.cpu.module import emit_cpp
from orthotope.runtime.toolchain.host import this_cpu

Timing = Callable[[], float]  # measures something once, in seconds
Figures = Iterator[tuple[str, float, float]]  # a label, and the two sides of a ratio


@dataclass(frozen=True)
class Settings:
    rounds: int
    small: bool

    def compare(self, first: Timing, second: Timing) -> tuple[float, float]:
        """The medians of two timings, which take turns after one round to warm up."""
        _, *pairs = [(first(), second()) for _ in range(self.rounds + 1)]
        return median(a for a, _ in pairs), median(b for _, b in pairs)


def timing(call: Callable[[], object], per: float = 1) -> Timing:
    return lambda: Timer(call).timeit(1) / per


def per_cell(workload: str, shape: Shape, boundary: Any = "cyclic", **options: Any) -> Timing:
    work = WORKLOADS[workload]
    sim = work.simulation(work.fields(shape), boundary, backend="cpp", **options)
    return timing(lambda: sim.run("step", STEPS), per=STEPS * math.prod(shape))


def heat2d(shape: Shape, region: Any = None) -> om.Simulation:
    m = om.Machine("Heat", ndim=2)
    field = m.array("u")

    @m.kernel
    def step(b: om.Builder) -> None:
        u = b.load(field)
        b.store(field, 0.5 * u + 0.125 * (u[-1, 0] + u[1, 0] + u[0, -1] + u[0, 1]), region=region)

    sim = m.build(shape, "cyclic", backend="cpp")
    sim["u"] = np.random.default_rng(0).random(shape)
    return sim


def threads(settings: Settings) -> Figures:
    shape = (256, 256) if settings.small else (1024, 1024)
    one, two = (per_cell("euler2d", shape, threads=n) for n in (1, 2))
    yield "euler2d, time on one thread over two (the speed-up)", *settings.compare(one, two)


def resident_bytes() -> int:
    """The most memory that this process has held. Only Linux tells it this way."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def cube(side: int) -> om.Simulation:
    sim = WORKLOADS["heat3d"].machine().build((side,) * 3, "cyclic", backend="cpp")
    sim["u"] = 1  # no NumPy array, which would count as memory
    return sim


def memory_of_cube(side: int) -> int:
    before = resident_bytes()
    cube(side).run("step", STEPS)
    return resident_bytes() - before


def scaling(settings: Settings) -> Figures:
    large, base = sides = (138, 64) if settings.small else (500, 232)  # 10.0 times the cells
    runs = [timing(partial(cube(side).run, "step", STEPS)) for side in sides]
    yield f"heat3d, time of {large}³ over {base}³", *settings.compare(*runs)
    if sys.platform == "linux":
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh_processes:
            yield (
                f"heat3d, bytes of {large}³ over {base}³",
                *fresh_processes.map(memory_of_cube, sides),
            )


def sizes(settings: Settings) -> Figures:
    def heat2d_per_cell(shape: Shape) -> Timing:
        return timing(partial(heat2d(shape).run, "step", 20 * STEPS), 20 * STEPS * math.prod(shape))

    side, plane = (64, 128) if settings.small else (256, 1024)
    cases = [
        ("heat3d", partial(per_cell, "heat3d"), 3, side, [side + 1]),
        ("heat2d", heat2d_per_cell, 2, plane, [plane - 24, plane - 1]),
        ("euler2d", partial(per_cell, "euler2d"), 2, plane, [plane - 24, plane - 1]),
    ]
    for name, prepare, ndim, even, awkward in cases:
        baseline = prepare((even,) * ndim)
        for n in awkward:
            label = f"{name}, time per cell with sides of {n} over {even}"
            yield label, *settings.compare(prepare((n,) * ndim), baseline)


def heat_on(shape: Shape, extra: Callable[..., Any] | None = None) -> Timing:
    """The time per cell of 3-D heat in float32. `extra` stores more."""
    m, work = om.Machine("Heat", ndim=3), WORKLOADS["heat3d"]
    field, total, profile = (
        m.array("u", "float32"),
        m.scalar("total"),
        m.array("profile", axes=(0,)),
    )

    @m.kernel
    def step(b: om.Builder) -> None:
        new = work.step(om, b.load(field))["u"]
        b.store(field, new)
        if extra:
            extra(b, new, total, profile)

    seed = {"u": np.random.default_rng(0).random((8, 8, 8), "float32")}
    sim = m.build(shape, "cyclic", backend="cpp")
    sim["u"] = tiled(seed, shape)["u"]
    sim.run("step", STEPS)
    check({"u": sim["u"]}, tiled(work.reference(seed, STEPS), shape))
    steps = STEPS * max(2**24 // math.prod(shape), 1)
    return timing(partial(sim.run, "step", steps), steps * math.prod(shape))


def rows(settings: Settings) -> Figures:
    """On half a million cells, which stay in the cache."""
    long = heat_on((32, 32, 512))
    for shape in [(128, 256, 16), (128, 128, 32), (128, 64, 64)]:
        label = f"heat3d, time per cell with rows of 512 over {shape[-1]}"
        yield label, *settings.compare(long, heat_on(shape))


def diagnostics(settings: Settings) -> Figures:
    shape = (64 if settings.small else 384,) * 3
    extras = {
        "a maximum": lambda b, u, total, _: b.store(total, om.reduce(u, "max")),
        "a sum": lambda b, u, total, _: b.store(total, om.reduce(u, "sum")),
        "a profile": lambda b, _, __, profile: b.store(profile, b.load(profile) + 1),
    }
    plain = heat_on(shape)
    for name, extra in extras.items():
        label = f"heat3d, time with {name} in each step over without"
        yield label, *settings.compare(heat_on(shape, extra), plain)


def boundaries(settings: Settings) -> Figures:
    shape = (64 if settings.small else 256,) * 3
    rules = {
        "cyclic": "cyclic",
        "Fixed": om.Fixed(0.5),
        "Clamp": om.Clamp(),
        "Mirror (face)": om.Mirror("face"),
        "Mirror (cell)": om.Mirror("cell"),
        "Dirichlet": om.Dirichlet(0.5),
        "Neumann": om.Neumann(0.01),
    }
    baseline = per_cell("heat3d", shape, "open")
    for name, rule in rules.items():
        times = settings.compare(per_cell("heat3d", shape, rule), baseline)
        yield f"heat3d, time with {name} over open", *times


def strip(settings: Settings) -> Figures:
    def steps(region: Any) -> Timing:
        sim = heat2d((512, 512) if settings.small else (4096, 4096), region)
        return timing(partial(sim.run, "step", STEPS), per=STEPS)

    whole = steps(None)
    for name, region in [("row", np.s_[0, :]), ("column", np.s_[:, 0])]:
        yield (
            f"time to store one {name} over the whole grid",
            *settings.compare(steps(region), whole),
        )


PLAIN_LOOP = """
extern "C" void heat(double* a, double* b, long ny, long nx, long steps) {
    for (long step = 0; step < steps; ++step) {
        for (long i = 0; i < ny; ++i) {
            const double* up = a + (i == 0 ? ny - 1 : i - 1) * nx;
            const double* down = a + (i == ny - 1 ? 0 : i + 1) * nx;
            const double* row = a + i * nx;
            double* __restrict out = b + i * nx;
            const long last = nx - 1;
            out[0] = 0.5 * row[0] + 0.125 * (up[0] + down[0] + row[last] + row[1]);
            for (long j = 1; j < last; ++j)
                out[j] = 0.5 * row[j] + 0.125 * (up[j] + down[j] + row[j - 1] + row[j + 1]);
            out[last] = 0.5 * row[last] + 0.125 * (up[last] + down[last] + row[last - 1] + row[0]);
        }
        double* swap = a;
        a = b;
        b = swap;
    }
}
"""


def loop(settings: Settings) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        compiler, library = shlex.split(os.environ.get("CXX") or "c++"), f"{folder}/heat.so"
        flags = ["-O3", "-march=native", "-shared", "-fPIC", "-xc++", "-", "-o", library]
        subprocess.run([*compiler, *flags], input=PLAIN_LOOP, text=True, check=True)
        heat = ctypes.CDLL(library).heat
    heat.argtypes = [np.ctypeslib.ndpointer("float64")] * 2 + [ctypes.c_long] * 3

    sim, steps = heat2d((32, 32)), 200_000
    a, b = sim["u"].copy(), np.zeros(sim.shape)
    sim.run("step", 10)
    heat(a, b, *sim.shape, 10)
    check({"u": a}, {"u": sim["u"]})
    ours = timing(partial(sim.run, "step", steps), per=steps)
    plain = timing(partial(heat, a, b, *sim.shape, steps), per=steps)
    yield "32², time of a step inside steps= over a plain C loop", *settings.compare(ours, plain)


def call(settings: Settings) -> Figures:
    names = {"sim": heat2d((4, 4)), "np": np, "empty": np.empty(0)}

    def statement(text: str, number: int = 100_000) -> Timing:
        return lambda: Timer(text, globals=names).timeit(number) / number

    times = settings.compare(statement("sim.run('step')"), statement("np.add(empty, empty, empty)"))
    yield "4², time of a call from Python over an empty ufunc's", *times


ORTHOTOPE_SCRIPT = """
import orthotope as om

m = om.Machine("Heat", ndim=3)
field = m.array("u")

@m.kernel
def step(b):
    u = b.load(field)
    around = sum(om.shift(u, n, axis) for axis in range(3) for n in (1, -1))
    b.store(field, u + 0.125 * (around - 6 * u))

sim = m.build((64, 64, 64), "cyclic", backend="cpp")
sim.view("u")[32, 32, 32] = 1
sim.run("step")
print(sim["u"][32, 32, 32], flush=True)
"""

DEVITO_SCRIPT = """
import numpy as np
from devito import Eq, Grid, Operator, TimeFunction

grid = Grid((64, 64, 64), extent=(63.0, 63.0, 63.0), dtype=np.float64)
u = TimeFunction(name="u", grid=grid, space_order=2)
u.data[0, 32, 32, 32] = 1
Operator(Eq(u.forward, u + 0.125 * u.laplace), subs=grid.spacing_map).apply(time_M=0)
print(u.data[1, 32, 32, 32], flush=True)
"""


def first_result(script: str, caches: str, cold: bool) -> float:
    """The time from starting Python until the script prints. Devito's cache lies in TMPDIR."""
    cache = tempfile.mkdtemp(dir=caches) if cold else caches
    environment = os.environ | {"ORTHOTOPE_CACHE": cache, "TMPDIR": cache}
    environment |= {"DEVITO_LANGUAGE": "openmp", "DEVITO_LOGGING": "ERROR"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    command, began = [sys.executable, "-c", script], time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        answer, seconds = process.stdout.readline(), time.perf_counter() - began
    check({"centre": np.array([float(answer)])}, {"centre": np.array([0.25])})
    return seconds


def startup(settings: Settings) -> Figures:
    if not find_spec("devito"):
        print("devito is not installed, so startup is skipped")
        return
    with tempfile.TemporaryDirectory() as caches:
        for state in ("cold", "warm"):
            ours, devito = (
                partial(first_result, script, caches, cold=state == "cold")
                for script in (ORTHOTOPE_SCRIPT, DEVITO_SCRIPT)
            )
            label = f"heat3d on 64³, time to a first result over Devito's, {state}"
            yield label, *settings.compare(ours, devito)


def large_machine(nodes: int, shifted: bool) -> om.Machine:
    """A chain of nonlinear terms, of ten nodes each. Shifts give the planner more to decide."""
    m = om.Machine("Large", ndim=2)
    field = m.array("u")

    @m.kernel
    def step(b: om.Builder) -> None:
        total = u = b.load(field)
        for n in range(nodes // 10):
            term = om.sqrt(u * u + (n + 2))
            other = om.shift(term, 1, n % 2) if shifted else abs(term)
            total = om.maximum(total * (n + 0.5) + (term - other), term) / term
        b.store(field, total)

    return m


def analysis(settings: Settings) -> Figures:
    def plan_and_emit(machine: om.Machine) -> None:
        program = machine._program()  # `build` would go on to the C++ compiler
        grid = make_grid(program, (1024, 1024), "cyclic", None)
        emit_cpp(plan_for_cpu(program, grid, this_cpu(None), om.Schedule(), "fused"))

    counts = (5000, 500) if settings.small else (50_000, 5000)
    for name, shifted in [("pointwise", False), ("shifted", True)]:
        runs = [timing(partial(plan_and_emit, large_machine(n, shifted))) for n in counts]
        label = f"time to plan and emit {counts[0]} nodes over {counts[1]}, {name}"
        yield label, *settings.compare(*runs)


ITEMS = {
    item.__name__: item
    for item in (
        threads,
        scaling,
        sizes,
        rows,
        diagnostics,
        boundaries,
        strip,
        loop,
        call,
        startup,
        analysis,
    )
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    args = parse_cases(parser, argv, "item", ITEMS)

    print(f"{report.hardware()}; the median of {args.rounds} round(s); times in seconds")
    for name in args.cases:
        for label, first, second in ITEMS[name](Settings(args.rounds, args.small)):
            print(
                f"{name:12}{label:60}{first / second:#9.3g} = {first:.2e} / {second:.2e}",
                flush=True,
            )


if __name__ == "__main__":
    main()
