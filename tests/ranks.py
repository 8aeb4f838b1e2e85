"""What each rank runs under mpiexec: `python ranks.py CASE ARGUMENTS`. See runtime/mpi/."""

import errno
import itertools
import math
import os
import re
import signal
import sys
import threading
import time
import tracemalloc
from contextlib import nullcontext
from dataclasses import replace
from functools import partial, partialmethod
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import shim
import soak
from helpers.derivatives import Case
from helpers.solvers import Problem, chessboard, poisson, with_drift
from mpi4py import MPI
from tools import ROOT, cupy_with_gpu

import orthotope as om
from orthotope.runtime.toolchain import host
from orthotope.testing import randomize
from orthotope.testing.comparison import differences, snapshot

os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # other ranks need the cores
WORLD = MPI.COMM_WORLD


def groups(sizes):
    """The first so many ranks, for each size that this rank is among."""
    comms = [WORLD.Split(0 if WORLD.rank < size else MPI.UNDEFINED) for size in sizes]
    return [comm for comm in comms if comm != MPI.COMM_NULL]


def random_programs(backend, first, count, *sizes):
    """Each also on a larger grid, whose shares have an interior to compute during an exchange."""
    comms, cut = groups(map(int, sizes)), 0
    for seed in range(int(first), int(first) + int(count)):
        (program,) = soak.draw_batch(seed, 1)
        runs = list(soak.runs(seed, replace(program, bound=())))
        larger = tuple(n + (400, 70, 24, 5, 2, 1)[len(program.shape) - 1] for n in program.shape)
        for each in [*runs[backend == "cuda" :], replace(runs[-1], shape=larger)]:
            single = each.build(backend="numpy")
            single.run(each.kernel, each.steps)
            for comm in comms:
                sim = each.build(backend=backend, comm=comm, threads=1)
                sim.run(each.kernel, each.steps)
                cut += sim.part != single.part
                lines = differences(single, snapshot(sim), snapshot(single), each._rtol())
                assert not lines, f"{seed}: {lines}\n{sim.explain().splitlines()[0]}\n{each}"
    if WORLD.rank == 0:
        print(f"{cut} grids were cut")


def derivatives(backend, first, count):
    cut = 0
    for seed in range(int(first), int(first) + int(count)):
        case = Case(seed, max_cells=600, without=["bind", "inexact"])
        if not case.direction:
            continue
        sim = case.program.build(backend=backend, comm=WORLD, threads=1)
        with np.errstate(all="ignore"):
            expected = case.derivatives(case.sim)
            case.compare(case.derivatives(sim), expected, note=f"seed {seed}")
        cut += sim.part != case.sim.part
    if WORLD.rank == 0:
        print(f"{cut} grids were cut")


def solvers(backend):
    """With shares that start on odd cells and on even ones, and across each axis in turn."""
    problems = [(poisson, om.Neumann(0)), (with_drift, ["cyclic", om.Dirichlet(1)])]
    cuts = [WORLD, WORLD.Create_cart([1, WORLD.size])]
    for (equations, walls), comm in list(zip(problems, cuts, strict=True))[backend != "numpy" :]:
        problem, state = Problem(equations, (13, 10), walls), {"k": chessboard((13, 10), 3, 100)}
        single, sim = (
            problem.build(state=state),
            problem.build(backend, state, comm=comm, threads=1),
        )
        for each in (single, sim):
            each.run("solve")
        assert sim.part != single.part and problem.error(sim) <= 1e-8
        assert sim["solve_iterations"] == single["solve_iterations"]
        if equations is poisson:
            found, expected = (x.vjp("solve", wrt="k")({"u": single["f"]}) for x in (sim, single))
            np.testing.assert_allclose(found["k"], expected["k"], atol=1e-7)
        sim["f"] = np.nan
        with pytest.raises(om.ConvergenceError):
            sim.run("solve")
    print("ok\n" * (WORLD.rank == 0), end="")


EXAMPLES = {
    "kelvin_helmholtz": [24],
    "blast_waves": [50],
    "dynamical_core": [(6, 9, 10)],
    "acoustic_shot": [64, 6],
    "ising": [12, 2.0],
    "basin": [12],
    "vortex": [32, 50],
}


def examples():
    """Each of their kernels in turn. Only float sums may differ, and only scalars hold those."""
    sys.path.append(str(ROOT / "examples"))
    build = om.Machine.build
    for name, arguments in EXAMPLES.items():
        states = []
        for comm in (None, WORLD):
            om.Machine.build = partialmethod(build, comm=comm)
            sim = import_module(name).start(*arguments, backend="numpy")
            for routine in sim._routines:
                sim.run(routine, 2)
            states.append(snapshot(sim))
        sums = {each.name: 1e-13 for each in sim._program.statics if each.is_scalar}
        assert not (lines := differences(sim, *states, sums)), (name, lines)
        assert sim.part != tuple(slice(0, n) for n in sim.shape)
    print("ok\n" * (WORLD.rank == 0), end="")


def neighbours(xp, u, ndim):
    shift = om.shift if xp is om else np.roll
    return sum(shift(u, n, axis=axis) for axis in range(ndim) for n in (1, -1)) / (2 * ndim)


def heat(shape, comm, boundary="cyclic", backend="numpy", **options):
    m = om.Machine("Heat", ndim=len(shape))
    u, _ = m.array("u"), m.scalar("rate")
    m.kernel(lambda b: b.store(u, neighbours(om, b.load(u), b.ndim)), name="step")
    return m.build(shape, boundary, backend=backend, comm=comm, **options)


def parts():
    start = np.arange(9 * 7.0).reshape(9, 7)
    sim = heat(start.shape, WORLD.Create_cart([1, 4]))
    assert sim.part == (slice(0, 9), slice(2 * WORLD.rank, min(2 * WORLD.rank + 2, 7)))
    sim.view("u")[...] = start[sim.part]
    assert np.array_equal(sim["u"], start)
    sim.run("step")
    expected = neighbours(np, start, 2)
    assert np.array_equal(sim.view("u"), expected[sim.part])
    with pytest.raises(ValueError, match=r"has shape \(9, 7\)"):
        sim["u"] = sim.view("u")[:5]
    with pytest.raises(ValueError, match="this rank's part"):
        sim.bind("u", start)
    with pytest.raises(ValueError, match="1 dimension"):
        heat((9, 7), WORLD.Create_cart([4]))
    print("ok\n" * (WORLD.rank == 0), end="")


def bound():
    """Each rank binds its part, which has the margins at the grid's own ends."""
    m = om.Machine("Bound", ndim=2)
    u, z, row = m.array("u"), m.array("z", "complex128", components=2), m.array("row", axes=(1,))

    @m.kernel
    def step(b):
        b.store(u, b.load(u)[1, 0] + b.load(u)[-1, 1] * b.load(row))
        b.store(z, 1j * b.load(z)[-1, 0])

    shape, walls = (11, 4), ["open", "cyclic"]
    single = m.build(shape, walls, backend="numpy")
    for backend, check in [("numpy", True), ("cpp", False)]:
        sim = m.build(shape, walls, backend=backend, comm=WORLD, math="strict", check=check)
        randomize(single, 0)
        first, last = sim.part[0].start, sim.part[0].stop
        rows = slice(first + (first > 0), last + 1 + (last == 11))
        wholes = {name: single.read(name, margins=True) for name in sim}
        parts = {
            name: (x if name == "row" else x[..., rows, :]).copy() for name, x in wholes.items()
        }
        for name, part in parts.items():
            sim.bind(name, part)
        for steps in (1, 3):
            for each in (single, sim):
                each.run("step", steps)
            for name in "uz":
                assert np.array_equal(parts[name], single.read(name, margins=True)[..., rows, :])
                assert np.array_equal(sim[name], single[name])
                assert np.shares_memory(sim.view(name), parts[name])
            parts["row"] *= 2
            single["row"] = 2 * single["row"]
        sim["u"] = 5
        sim.bind("u", None)
        assert (parts["u"][1:-1] == 5).all() and (sim["u"] == 5).all()
    print("ok\n" * (WORLD.rank == 0), end="")


def checked():
    """Every rank gets the message of one process, and keeps the state from before that call."""
    m = om.Machine("Drain", ndim=2)
    h, total = m.array("h"), m.scalar("total")

    @m.kernel
    def step(b):
        b.store(h, b.load(h)[0, 1] - om.sqrt(b.load(h)[1, 0]) / 2)
        b.store(total, om.reduce(b.load(h), "sum"))

    outcomes = []
    for comm in (None, WORLD):
        sim = m.build((30, 4), "cyclic", backend="numpy", comm=comm, check=True)
        sim["h"] = np.where(np.arange(30)[:, None] == 25, 2, 9)
        with pytest.raises(FloatingPointError, match=r"in step 3 .* cell \(24, 0\)") as caught:
            sim.run("step", 100)
        outcomes.append((str(caught.value), sim["h"].tolist()))
    assert outcomes[0] == outcomes[1]
    problem = Problem(poisson, (9, 6), om.Dirichlet(0))
    (sim := problem.build("numpy", comm=WORLD, check=True)).run("solve")
    assert problem.error(sim) <= 1e-8
    print("ok\n" * (WORLD.rank == 0), end="")


def profiled():
    """A rank that is late shows as the other's waiting."""
    m = om.Machine("Scaled", ndim=2)
    u = m.array("u")
    m.kernel(lambda b: b.store(u, b.load(u)[1, 0] / om.reduce(b.load(u), "max")), name="step")
    m.loop("thrice", "step", 3)
    sim = m.build((64, 32), "cyclic", backend="cpp", comm=WORLD)
    sim["u"] = start = np.random.default_rng(0).random(sim.shape)
    assert len(re.findall(r"stage \d+: .* in 3 call", sim.profile("thrice"))) == 2
    if WORLD.rank:
        timed = sim._engine.time_stages
        sim._engine.time_stages = lambda kernel: time.sleep(0.05) or timed(kernel)
    waiting = re.search(rf"waiting, on rank {WORLD.rank} of 2: (.*) ms", sim.profile("step"))
    assert WORLD.rank or float(waiting[1]) > 40
    assert np.array_equal(sim["u"], start)
    print("ok\n" * (WORLD.rank == 0), end="")


def long_messages():
    """Here 64 bytes stand for the most that one message may hold."""
    from orthotope.runtime.mpi import communicator

    def short(call):
        def checked(self, *arguments):
            assert all(len(x) <= 64 for x in arguments[:2] if isinstance(x, MPI.buffer))
            assert getattr(arguments[0], "nbytes", 0) <= 64
            return call(self, *arguments)

        return checked

    calls = {x: short(getattr(MPI.Intracomm, x)) for x in ("Bcast", "Send", "Isend", "Allgather")}
    limited, communicator._MESSAGE_BYTES = type("Limited", (MPI.Intracomm,), calls), 64
    communicator.Communicator.of(WORLD).comm = limited(WORLD.Dup())
    m = om.Machine("Columns", ndim=2)
    u, sums = m.array("u"), m.array("sums", axes=(1,))
    m.kernel(lambda b: b.store(sums, om.reduce(b.load(u)[1, 0], "sum", axis=0)), name="step")
    sim = m.build((6, 21), "cyclic", backend="numpy", comm=WORLD.Create_cart([2, 1]), check=True)
    sim["u"] = start = np.arange(6 * 21.0).reshape(6, 21)
    sim.run("step")
    assert np.array_equal(sim["u"], start) and np.array_equal(sim["sums"], start.sum(axis=0))
    print("ok\n" * (WORLD.rank == 0), end="")


def huge_share():
    """Each of two is past 2 GiB. It takes 15 GB in all."""
    (m := om.Machine("Huge", ndim=1)).array("u", "uint8")
    sim = m.build(2**32 + 2**20, "cyclic", backend="numpy", comm=WORLD)
    sim.view("u")[[0, -1]] = WORLD.rank + 1
    assert np.flatnonzero(sim["u"]).tolist() == [
        0,
        2**31 + 2**19 - 1,
        2**31 + 2**19,
        sim.shape[0] - 1,
    ]
    print("ok\n" * (WORLD.rank == 0), end="")


def counted_messages():
    """What is really sent on 2 to 8 ranks, against the formula that predicts the scaling."""
    sys.path.append(str(ROOT / "benchmarks"))
    from scaling import traffic

    sizes = []

    class Counting(MPI.Intracomm):
        def Isend(self, data, rank):
            sizes.append(len(data))
            return super().Isend(data, rank)

    for counts in [(2, 1, 1), (3, 1, 1), (2, 2, 1), (3, 2, 1), (2, 2, 2), (4, 2, 1), (1, 1, 8)]:
        for comm, calls in itertools.product(groups([math.prod(counts)]), (1, 2, 3)):
            share, schedule = (7, 8, 9), om.Schedule(steps_per_pass=calls)
            sim = heat(np.multiply(counts, share), comm.Create_cart(counts), schedule=schedule)
            sim._ranks._exchange.comm = Counting(sim._ranks._exchange.comm)
            sizes.clear()
            sim.run("step", 2 * calls)
            messages, cells = traffic(counts, share, calls)
            assert (len(sizes), sum(sizes)) == (2 * messages, 2 * 8 * cells), (counts, calls)
            assert f"sends {messages} message(s), {8 * cells} bytes in all" in sim.explain()
    print("ok\n" * (WORLD.rank == 0), end="")


def overlap(backend):
    """By the time that a halo is waited for, the interior has been computed and the rim has not."""
    from orthotope.runtime.mpi.exchange import HaloExchange

    finish, seen = HaloExchange.finish, []

    def watched(exchange):
        engine = exchange._engine
        arrays = [engine.storage(sim._static("u")), *engine.spares()]
        seen.append([engine.to_host(each) for each in arrays])
        finish(exchange)

    HaloExchange.finish = watched
    start = np.random.default_rng(0).random((200, 256))
    for counts, calls, threads in [((2, 1), 1, 1), ((2, 1), 3, 2), ((1, 2), 2, 1)]:
        schedule = om.Schedule(steps_per_pass=calls, tile=(8, 32))
        options = {"schedule": schedule, "threads": threads, "math": "strict"}
        sim = heat(start.shape, WORLD.Create_cart(counts), backend=backend, **options)
        sim["u"], expected = start, start
        for _ in range(2):
            seen.clear()
            sim.run("step", calls)
            for _ in range(calls):
                expected = neighbours(np, expected, 2)
            assert np.array_equal(sim["u"], expected)
            done = np.isin(expected[sim.part], seen).mean()
            assert 0.1 < done < 1, (counts, calls, done)
    if backend == "cuda" and not cupy_with_gpu():
        assert bool(shim.counts["pinned"]) == (os.environ["ORTHOTOPE_CUDA_AWARE_MPI"] == "0")
    print("ok\n" * (WORLD.rank == 0), end="")


def files(folder, suffix):
    """A checkpoint goes from each number of ranks to the next. No rank holds a whole array."""
    from orthotope.runtime.files import schema

    schema._BLOCK_BYTES, path = 16000, Path(folder, f"state{suffix}")
    m = om.Machine("Mixed", ndim=2)
    q, row = m.array("q", components=2), m.array("row", "bool", axes=(1,))
    m.scalar("time"), m.table("table", (3, 2), "int16")
    m.kernel(lambda b: b.store(q, b.load(q)[1, -2] * b.load(row)), name="step")
    single = m.build((201, 150), ["open", "cyclic"], backend="numpy")
    randomize(single, 0)
    if WORLD.rank == 0:
        single.save(path)
    for number, size in enumerate((4, 3, 1, 2)):
        WORLD.Barrier()
        for comm in groups([size]):
            sim = m.build(single.shape, ["open", "cyclic"], backend="numpy", comm=comm)
            sim.restore(path)
            assert not differences(sim, snapshot(sim), snapshot(single), {})
            sim.run("step")
            sim.save(path)  # which has imported all that it needs, before memory is counted
            tracemalloc.start()
            sim.save(path)
            assert tracemalloc.get_traced_memory()[1] < single["q"].nbytes / 2
            tracemalloc.stop()
            sim.series(Path(folder, f"series{suffix}"), "q", resume=True).append(number)
            with pytest.raises(FileNotFoundError, match="absent"):
                sim.restore(Path(folder, f"absent{suffix}"))
            with pytest.raises(OSError, match="cannot be written"):
                sim.save(Path(folder, "absent", path.name))
        single.run("step")
    WORLD.Barrier()
    if WORLD.rank == 0:
        import xarray

        with xarray.open_dataset(Path(folder, f"series{suffix}")) as series:
            assert np.array_equal(series["q"][3], single["q"])
        print("ok")


def before_each_chunk(action):
    """Calls it with the key of each chunk of a Zarr store that this rank is about to write."""
    from orthotope.runtime.files.zarr_stores import Folder

    store = Folder.set

    async def watched(folder, key, value):
        if key.startswith("u/c/"):
            action(key)
        await store(folder, key, value)

    Folder.set = watched


def side_by_side(folder):
    """Only the edges of chunks pass between ranks. One rank's full disk is an error on all."""
    from orthotope.runtime.files import schema
    from orthotope.runtime.mpi.communicator import Communicator

    schema._BLOCK_BYTES, path, keys, sent = 8000, Path(folder, "state.zarr"), [], []
    send, Communicator.send = Communicator.send, lambda x, *y: (sent.append(y[0].size), send(x, *y))
    before_each_chunk(keys.append)
    start = np.random.default_rng(0).random((203, 101))
    sim = heat(start.shape, WORLD.Create_cart([2, 2]))
    sim["u"] = start
    sim.save(path)
    counts, everyone = WORLD.allgather(len(keys)), WORLD.allreduce(keys)
    assert len(set(everyone)) == len(everyone) and min(counts) > 0.8 * max(counts) > 1
    other = heat(start.shape, WORLD.Create_cart([1, 4]))
    other.restore(path)
    assert WORLD.allreduce(sum(sent)) < start.size / 8
    assert np.array_equal(other["u"], start)

    def fail(_):
        raise OSError(errno.ENOSPC, "")

    if WORLD.rank == 2:
        before_each_chunk(fail)
    sim["u"] = 0
    with pytest.raises(OSError, match="the disk is full"):
        sim.save(path)
    sim.restore(path)
    assert np.array_equal(sim["u"], start) and os.listdir(folder) == ["state.zarr"]
    print("ok\n" * (WORLD.rank == 0), end="")


def killed(path, victim, how):
    from orthotope.runtime.files import schema

    schema._BLOCK_BYTES, sim, chunks = 1600, heat((90, 40), WORLD), itertools.count()
    write = partial(sim.save, path) if how == "save" else sim.series(path, "u").append
    sim["u"] = 1
    write()
    sim["u"] = 2
    if WORLD.rank == int(victim):
        before_each_chunk(lambda _: next(chunks) == 3 and os.kill(os.getpid(), signal.SIGKILL))
    write()


def recovered(path):
    (sim := heat((90, 40), WORLD)).restore(path)
    assert (sim["u"] == 1).all()
    sim.save(path)
    print("ok\n" * (WORLD.rank == 0), end="")


def interrupted():
    """One rank hears Ctrl-C, and all stop at the same call, also in a loop that would never end."""
    m = om.Machine("Counter", ndim=1)
    u = m.array("u", "int64")
    m.loop("forever", m.kernel(lambda b: b.store(u, b.load(u)[1] + 1), name="step"), 2**62)
    sim = m.build(400, "cyclic", backend="numpy", comm=WORLD)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in ("step", "forever"):
        sim["u"] = 0
        with pytest.raises(KeyboardInterrupt):
            if WORLD.rank == 1:
                threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            sim.run(name, 2**62)
        assert len(set(sim["u"])) == 1 and sim["u"][0] > 0
    print("ok\n" * (WORLD.rank == 0), end="")


def compiling():
    """And ranks divide their cores, even where each has a simulation to itself."""
    for comm in (WORLD, MPI.COMM_SELF):
        sim = heat((16 if comm is WORLD else 6, 8), comm, backend="cpp")
        assert sim._engine.plan.cpu.threads == max(host.usable_threads() // WORLD.size, 1)
        if len(os.sched_getaffinity(0)) < os.cpu_count():
            break  # such a set of cores is taken to be the rank's own


def stops():
    """Every rank raises, even if the cause lies in one rank's cells, and the job can go on."""
    m = om.Machine("Stops", ndim=2)
    u, d, n, log = m.array("u"), m.array("d"), m.scalar("n", "int64"), m.table("log", (3, 1))
    points, done = m.table("points", (1, 2), "int32"), m.scalar("done", "bool")

    @m.kernel
    def solve(b):  # past the subdomain's ends, its diagonal would be singular
        diagonal = om.fill(b.load(d), om.Fixed(1))[0, 1] - (b.index(1) == b.size(1) - 1) * 9
        b.store(u, om.solve_tridiagonal(1, diagonal, 1, b.load(u)[0, 1], axis=0, fill=False))

    @m.kernel
    def record(b):
        b.store(log, om.sample(b.load(u), b.load(points)), at=b.load(n))
        b.store(n, b.load(n) + 1)

    @m.kernel
    def square(b):
        b.store(u, b.load(u) ** 2)
        b.store(done, False)

    m.loop("never", square, 2, until=done)
    for backend in ("numpy", "cpp"):
        sim = m.build((2, 200), om.Clamp(), backend=backend, comm=WORLD)
        sim["d"] = 4
        sim.run("solve", 20)
        sim["d"] = np.where(np.arange(200) == 190, 1, 4)
        with pytest.raises(ZeroDivisionError, match="pivot"):
            sim.run("solve", 20)
        with pytest.raises(IndexError, match="index 3 "):
            sim.run("record", 20)
        sim["n"], sim["points"] = 0, [[0, 200]]
        with pytest.raises(IndexError, match="from 0 to 199"):
            sim.run("record")
        sim["u"] = np.where(np.arange(200) == 190, 1.001, 0)
        with pytest.raises(om.ConvergenceError):
            sim.run("never")
        with pytest.raises(FloatingPointError, match="'u' stopped being finite"):
            sim.run("square", until="done")
        assert sim["n"] == 0
    print("ok\n" * (WORLD.rank == 0), end="")


def failure(how):
    if how == "constant":
        u = (m := om.Machine("Noise", ndim=1)).array("u")
        m.kernel(lambda b: b.store(u, WORLD.rank), name="step")
        m.build(8, "cyclic", backend="numpy", comm=WORLD)
    sim = heat((8, 8 if how != "shape" or WORLD.rank else -8), WORLD)
    if WORLD.rank and how == "name":
        sim["w"] = 1
    if WORLD.rank and how == "exit":
        sys.exit("bad input")
    if WORLD.rank and how == "alone":
        print(sim["u"])
    if how == "scalar":
        sim["rate"] = WORLD.rank
    if how == "finalize":
        MPI.Finalize() if WORLD.rank else sim["u"]
    else:
        sim.run("step", 5)


if __name__ == "__main__":
    with shim.installed() if "cuda" in sys.argv and not cupy_with_gpu() else nullcontext():
        globals()[sys.argv[1]](*sys.argv[2:])
