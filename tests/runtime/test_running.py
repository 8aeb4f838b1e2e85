"""Steps, `until`, loops and Ctrl-C."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import orthotope as om


@pytest.mark.usefixtures("unoptimised")
def test_loops_nest_and_a_cap_can_be_told_from_convergence(backend):
    m = om.Machine("Loops", 1)
    u, small, turns = m.array("u"), m.scalar("small", "bool"), m.scalar("turns", "int64")

    @m.kernel
    def halve(b):
        b.store(u, b.load(u)[1] / 2)
        b.store(small, om.reduce(b.load(u) / 2, "max") < 1)
        b.store(turns, b.load(turns) + 1)

    m.kernel(lambda b: b.store(u, b.load(u)[-1] * 2), name="double")
    shrink = m.loop("shrink", halve, 40, until=small, must_converge=False)
    m.sequence("step", m.loop("grow", "double", 5), shrink)
    m.loop("thrice", "step", 3)
    sim = m.build(3, "cyclic", backend=backend)
    sim["u"] = np.array([4, 2, 1]) * 2.0**40
    assert sim.run("step") == 1
    assert (sim["turns"], sim["small"]) == (40, False)
    assert sim.run("thrice", 9, until="small") == 1
    assert (sim["turns"], sim["small"]) == (40 + 13 + 5 + 5, True)
    assert sim["u"].tolist() == np.roll([0.5, 0.25, 0.125], 20 - 63).tolist()


@pytest.mark.parametrize("name", ["forever", "nested"])
def test_ctrl_c_stops_an_endless_loop_between_calls(backend, name, ctrl_c):
    m = om.Machine("Endless", 1)
    u, count, never = m.array("u", "int64"), m.scalar("count", "int64"), m.scalar("never", "bool")

    @m.kernel
    def step(b):
        b.store(u, b.load(u)[1] + 1)
        b.store(count, b.load(count) + 1)

    m.loop("forever", step, 2**62, until=never)
    m.loop("nested", m.sequence("inner", step, m.loop("long", step, 2**40)), 2**20)
    sim = m.build(5, "cyclic", backend=backend)
    with pytest.raises(KeyboardInterrupt):
        ctrl_c(0.2)
        sim.run(name)
    assert np.all(sim["u"] == sim["count"])


@pytest.fixture(scope="module")
def conveyor():
    """After n calls of "step", `u` has moved n cells and grown by n, and `count` is n."""
    m = om.Machine("Conveyor", ndim=1)
    u, done = m.array("u", "int64"), m.scalar("done", "bool")
    count, goal = m.scalar("count", "int64"), m.scalar("goal", "int64", initial=-1)
    m.kernel(lambda b: b.store(u, om.shift(b.load(u), 1)), name="move")

    @m.kernel
    def grow(b):
        b.store(u, b.load(u) + 1)
        b.store(count, b.load(count) + 1)
        b.store(done, b.load(count) + 1 == b.load(goal))

    m.sequence("step", "move", "grow")
    return m


START = np.arange(37) ** 2


@pytest.fixture
def sim(conveyor, backend):
    sim = conveyor.build(len(START), "cyclic", backend=backend)
    sim["u"] = START
    return sim


def assert_after(sim, calls):
    assert sim["count"] == calls
    assert_array_equal(sim["u"], np.roll(START, calls) + calls)


def test_run_makes_as_many_calls_as_it_says(sim):
    total = 0
    for steps, calls in [(None, 1), (0, 0), (1, 1), (2, 2), (33, 33), (100, 100)]:
        assert sim.run("step", steps) == calls
        total += calls
        assert_after(sim, total)


def test_until_stops_after_the_first_call_that_leaves_it_true(sim):
    total = 0
    for calls in (1, 2, 31, 32, 33, 97):  # each later run starts with the flag still true
        total += calls
        sim["goal"] = total
        assert sim.run("step", until="done") == calls
        assert sim["done"]
        assert_after(sim, total)


@pytest.mark.parametrize(("steps", "calls"), [(0, 0), (4, 4), (5, 5), (6, 5), (2**70, 5)])
def test_steps_or_until_ends_a_run_whichever_comes_first(sim, steps, calls):
    sim["goal"] = 5
    assert sim.run("step", steps, until="done") == calls
    assert_after(sim, calls)
    sim.run("step", 2)
    assert_after(sim, calls + 2)


def test_a_progress_bar_counts_the_calls(sim, capsys):
    assert sim.run("step", 70, progress=True) == 70
    assert "70/70" in capsys.readouterr().err
    assert_after(sim, 70)


@pytest.mark.parametrize("how", [{"steps": 2**62}, {"until": "done"}], ids=["steps", "until"])
def test_ctrl_c_leaves_a_whole_state_that_can_run_on(sim, how, ctrl_c):
    sim.run("step")
    with pytest.raises(KeyboardInterrupt):
        ctrl_c(0.2)
        sim.run("step", **how)
    calls = int(sim["count"])
    assert_after(sim, calls)
    sim["goal"] = calls + 3
    assert sim.run("step", until="done") == 3
    assert_after(sim, calls + 3)
