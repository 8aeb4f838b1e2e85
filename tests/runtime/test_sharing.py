"""A simulation beside its views, its copies, other threads and forked processes."""

import copy
import gc
import multiprocessing
import pickle
import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import xarray
from helpers.plans import plan_of
from numpy.testing import assert_array_equal

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")


def counting(ndim=1):
    m = om.Machine("Counting", ndim)
    u, old, n = m.array("u"), m.array("old"), m.scalar("n", "int64")

    @m.kernel
    def step(b):
        b.store(u, om.shift(b.load(u), -1, axis=0) + 1)
        b.store(old, b.load(u))
        b.store(n, b.load(n) + 1)

    m.scalar("stop", "bool")
    return m, u


# Views


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_view_stays_the_storage(backend, steps, check):
    sim = counting()[0].build(4, "cyclic", backend=backend, check=check)
    v, before = sim.view("u"), sim.view("old")
    for _ in range(4):
        v += 10
        sim.run("step", steps)
    assert_array_equal(sim["u"], 40 + 4 * steps)
    assert (float(v[0]), float(before[0])) == (40 + 4 * steps, 39 + 4 * steps)


def test_a_slice_of_a_view_is_enough_to_hold_it(backend):
    sim = counting()[0].build(4, "cyclic", backend=backend)
    part = sim.view("u")[1:][:1]
    gc.collect()
    sim.run("step")
    part += 10
    assert sim["u"].tolist() == [1, 11, 1, 1]


def test_a_view_that_was_dropped_costs_no_copy(monkeypatch):
    sim = counting()[0].build(4, "cyclic", backend="cpp")
    sim.view("u")[0] = 10
    monkeypatch.setattr("orthotope.runtime.engines.compiled._copy", None)
    sim.run("step")
    assert sim["u"].tolist() == [1, 1, 1, 11]


def test_a_view_stays_the_storage_under_a_layout_that_was_chosen():
    m = om.Machine("Colours", 1)
    u = m.array("u")
    m.kernel(lambda b: b.store(u, b.load(u) + 1, np.s_[::2]), name="step")
    sim = m.build(4096, "cyclic", backend="cpp")
    assert plan_of(sim).grid.layouts[u].stride == 2
    v = sim.view("u")
    for _ in range(3):
        v += 10
        sim.run("step")
    assert v[:2].tolist() == sim["u"][:2].tolist() == [33, 30]
    v[1] = 7
    del v
    sim.run("step")
    assert sim["u"][:2].tolist() == [34, 7]


# Copies


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_independent(backend, clone):
    m, u = counting()
    sim = m.build(3, "open", backend=backend)
    sim.bind("u", mine := np.array([1.0, 2, 3, 4]))
    sim["n"] = 7
    other = clone(sim)
    other.run("step")
    assert (other[u].tolist(), other["n"], other.backend) == ([3, 4, 5], 8, backend)
    assert (mine.tolist(), sim["n"]) == ([1, 2, 3, 4], 7)


def test_a_long_kernel_can_be_pickled():
    m = om.Machine("Long", 1)
    u = m.array("u")
    m.kernel(lambda b: b.store(u, sum([1] * 5000, b.load(u))), name="step")
    other = pickle.loads(pickle.dumps(m.build(1, "cyclic", backend="numpy")))
    other.run("step")
    assert other["u"] == 5000


# Threads


@contextmanager
def running(backend, bound=False):
    sim = counting(2)[0].build((256, 512), "cyclic", backend=backend, threads=2)
    if bound:
        sim.bind("u", np.zeros((256, 512), order="F"))
    thread = threading.Thread(target=sim.run, args=("step", 2**62), kwargs={"until": "stop"})
    thread.start()
    try:
        while not sim["n"]:
            pass
        yield sim
    finally:
        sim["stop"] = True
        thread.join()


def is_whole(state):
    n = int(state["n"])
    return bool((state["u"] == n).all() and (state["old"] == n - 1).all())


@pytest.mark.parametrize(("backend", "bound"), [("numpy", False), ("cpp", False), ("cpp", True)])
def test_another_thread_sees_whole_steps(backend, bound, tmp_path):
    with running(backend, bound) as sim:
        series = sim.series(tmp_path / "series.nc")
        for _ in range(3):
            assert np.ptp(sim["u"]) == 0 and is_whole(sim.to_xarray()) and is_whole(copy.copy(sim))
            sim.save(tmp_path / "state.nc")
            assert is_whole(xarray.load_dataset(tmp_path / "state.nc"))
            series.append()
    snapshots = xarray.load_dataset(tmp_path / "series.nc")
    assert all(is_whole(snapshots.isel(time=k)) for k in range(3))


@pytest.mark.parametrize(("backend", "bound"), [("numpy", False), ("cpp", False), ("cpp", True)])
def test_a_signal_handler_sees_a_whole_step_or_is_refused(backend, bound):
    sim = counting(2)[0].build((256, 512), "cyclic", backend=backend)
    if bound:
        sim.bind("u", np.zeros((256, 512), order="F"))
    sim.run("step")
    seen = []

    def look(*_):
        seen.append(is_whole(sim))
        if len(seen) == 5:
            raise InterruptedError
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)

    before = signal.signal(signal.SIGVTALRM, look)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
        with pytest.raises(ValueError if bound else InterruptedError):
            sim.run("step", 2**62)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert seen == [True] * (0 if bound else 5)


def go_on(sim):
    sim.run("step", 3)
    raise SystemExit(0 if is_whole(sim) else 1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_during_a_run_gets_a_whole_step_and_can_go_on():
    with running("cpp") as sim:
        child = multiprocessing.get_context("fork").Process(target=go_on, args=(sim,))
        child.start()
        child.join(120)
        child.kill()
    assert child.exitcode == 0
