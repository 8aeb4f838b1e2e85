"""Running in the caller's arrays."""

import numpy as np
import pytest
from helpers.numbers import RANDOM
from numpy.testing import assert_array_equal

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")


def leapfrog():
    m = om.Machine("Leapfrog", 2)
    u, old, c, out = (m.array(name) for name in ("u", "old", "c", "out"))

    @m.kernel
    def step(b):
        b.store(u, b.load(c) * b.load(u)[1, 1] - b.load(old))
        b.store(old, b.load(u))

    m.kernel(lambda b: b.store(out, b.load(c)[0, 1]), name="move")
    m.kernel(lambda b: b.store(u, b.load(u)[1, 0]), name="roll")
    return m


@pytest.mark.parametrize("order", ["C", "F", "device"])
def test_a_run_starts_from_bound_arrays_and_ends_in_them(backend, cuda, order):
    if order == "device" and backend != "cuda":
        pytest.skip("only the cuda back end takes device arrays")
    u, old, c = RANDOM.random((3, 5, 8))
    place = cuda.asarray if order == "device" else lambda x: np.array(x, order=order)
    mine = {"u": place(u.copy()), "c": place(c.copy())}
    sim = leapfrog().build((5, 8), "cyclic", backend=backend, math="strict")
    sim["old"] = old
    for name, array in mine.items():
        sim.bind(name, array)
    for steps in (1, 2, 3):
        mine["u"][2, 3] = u[2, 3] = steps
        sim.run("step", steps)
        sim.run("roll")
        for _ in range(steps):
            u, old = c * np.roll(u, (-1, -1), (0, 1)) - old, u
        u = np.roll(u, -1, 0)
        assert_array_equal(cuda.asnumpy(mine["u"]), u)
        assert_array_equal(sim["old"], old)
    sim["u"] = 7
    sim.bind("u", None)
    sim.run("roll")
    sim.view("u")[0] = 1
    assert (cuda.asnumpy(mine["u"]) == 7).all() and sim["u"][:2, 0].tolist() == [1, 7]


def test_reading_one_bound_array_and_writing_another_copies_nothing(monkeypatch):
    sim = leapfrog().build((5, 8), "cyclic")
    c, out = RANDOM.random((5, 8)), np.zeros((5, 8))
    c.flags.writeable = False
    sim.bind("c", c)
    sim.bind("out", out)
    monkeypatch.setattr("orthotope.runtime.engines.compiled._copy", None)
    monkeypatch.setattr("orthotope.runtime.engines.cpp.CppEngine.assign", None)
    sim.run("move")
    assert_array_equal(out, np.roll(c, -1, 1))


def test_a_wrong_array_is_refused_and_the_old_one_stays():
    sim = leapfrog().build((5, 8), "cyclic")
    memory, frozen = np.zeros(60), np.broadcast_to(np.zeros((5, 8)), (5, 8))
    sim.bind("c", memory[:40].reshape(5, 8))
    sim["u"] = 3
    sim.run("roll")
    for array, words in [
        (sim.view("u").reshape(8, 5).T, "simulation's own storage"),
        (np.zeros((5, 8), "float32"), "float32 memory"),
        (np.zeros((5, 8), ">f8"), ">f8 memory"),
        (np.zeros((8, 5)), "shape"),
        (np.zeros((5, 16))[:, ::2], "has gaps"),
        (frozen, "read-only"),
        (memory[20:].reshape(5, 8), "overlaps the storage of 'c'"),
        (sim.view("old"), "overlaps the storage of 'old'"),
        ([[0.0] * 8] * 5, "list cannot be bound"),
    ]:
        with pytest.raises(om.OrthotopeError, match=words):
            sim.bind("u", array)
    assert (sim["u"] == 3).all()
