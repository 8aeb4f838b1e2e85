"""Running, reading and writing a simulation, on every back end."""

import functools

import numpy as np
import pytest
from helpers.kernels import assert_state

import orthotope as om


@functools.cache
def counter():
    m = om.Machine("Counter", 1)
    u, limit, done = m.array("u", "int64"), m.scalar("limit", "int64"), m.scalar("done", "bool")

    @m.kernel
    def grow(b):
        new = b.load(u)[-1] + b.index(0)
        b.store(u, new)
        b.store(done, om.reduce(new, "sum") >= b.load(limit))

    @m.kernel
    def double(b):
        b.store(u, 2 * b.load(u))

    m.sequence("nested", m.sequence("both", grow, "double"), grow)
    return m


def counted(*calls):
    u = np.zeros(4, int)
    for call in calls:
        u = np.roll(u, 1) + np.arange(4) if call == "grow" else 2 * u
    return u


@pytest.mark.parametrize("steps", [0, 1, 2, 7])
def test_steps_and_sequences_mean_their_calls(backend, steps):
    sim = counter().build(4, "cyclic", backend=backend)
    assert sim.run("grow", steps) == steps
    assert sim.run("nested", steps) == steps
    assert sim.run("double") == 1
    calls = ["grow"] * steps + ["grow", "double", "grow"] * steps
    assert_state(sim, u=counted(*calls, "double"))


@pytest.mark.parametrize("calls", [1, 2, 3, 8, 9, 101])
def test_until_ends_after_the_first_call_that_leaves_it_true(backend, calls):
    sim = counter().build(4, "cyclic", backend=backend)
    sim["limit"] = 6 * calls  # each call adds 0 + 1 + 2 + 3
    assert sim.run("grow", until="done") == calls
    assert_state(sim, u=counted(*["grow"] * calls), done=True)
    assert sim.run("grow", 5, until="done") == 1  # even if it was true before
    sim["limit"] = 10**9
    assert sim.run("grow", 5, until="done") == 5
    assert sim.run("grow", 0, until="done") == 0
    assert_state(sim, u=counted(*["grow"] * (calls + 6)), done=False)


def test_until_lets_a_sequence_finish(backend):
    sim = counter().build(4, "cyclic", backend=backend)
    sim["limit"] = 40  # the sums after `grow` are 6, 18 and 42
    assert sim.run("both", until="done") == 3
    assert_state(sim, u=counted(*["grow", "double"] * 3))


def test_progress_changes_nothing(backend, capsys):
    sim = counter().build(4, "cyclic", backend=backend)
    assert sim.run("grow", 11, progress=True) == 11
    assert "11/11" in capsys.readouterr().err
    assert_state(sim, u=counted(*["grow"] * 11))


def test_simulations_of_one_machine_share_nothing(backend):
    first, second = (counter().build(4, "cyclic", backend=backend) for _ in range(2))
    first.run("grow", 3)
    second.run("grow")
    assert_state(first, u=counted("grow", "grow", "grow"))
    assert_state(second, u=counted("grow"))


def test_read_write_and_view(backend):
    m = om.Machine("Access", 2)
    q, count = m.array("q", "float32", components=2), m.scalar("count", "int16", initial=-3)
    m.kernel(lambda b: b.store(q, b.load(q)[0, -1]), name="move")
    sim = m.build((2, 3), "open", backend=backend)
    assert (sim.backend, sim.shape, sim.margins) == (backend, (2, 3), ((0, 0), (1, 0)))
    assert type(sim["count"]) is np.int16
    assert_state(sim, q=np.zeros((2, 2, 3)), count=-3)

    sim.write("q", 9, margins=True)
    sim[q] = np.arange(6.0)[::-2]  # broadcast, strided, and of another type
    copy = sim["q"]
    assert (type(copy), copy.dtype, copy.flags.writeable) == (np.ndarray, "float32", False)
    assert sim.read(q, margins=True).tolist() == [[[9, 5, 3, 1]] * 2] * 2

    assert isinstance(sim.view("q"), np.ndarray) == (backend != "cuda")
    sim.view("q")[1, 0, 1] = -1
    sim.view(count)[...] = 4
    sim.run("move")
    assert_state(sim, q=[[[9, 5, 3], [9, 5, 3]], [[9, 5, -1], [9, 5, 3]]], count=4)
    assert copy.tolist() == [[[5, 3, 1]] * 2] * 2

    sim["q"] = sim.view("q")[::-1]
    assert_state(sim, q=[[[9, 5, -1], [9, 5, 3]], [[9, 5, 3], [9, 5, 3]]])
