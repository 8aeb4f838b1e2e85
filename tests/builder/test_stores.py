"""A kernel reads the old state, whatever the order of its loads and stores."""

import numpy as np
import pytest
from helpers.kernels import assert_state, whole_floats

import orthotope as om


@pytest.mark.parametrize("shape", [(3, 4), (70, 300)])  # one tile, and many
def test_stores_do_not_disturb_loads(backend, shape):
    m = om.Machine("Order", 2)
    u, v, w, s = m.array("u"), m.array("v"), m.array("w"), m.scalar("s", initial=2)

    @m.kernel
    def step(b):
        b.store(s, b.load(s) + 1)
        b.store(u, -1)
        b.store(u, b.load(u)[-1, 0] + b.load(u)[0, 1] - b.load(v))
        b.store(v, b.load(v) + b.load(s))
        b.store(w, b.load(u) + b.load(v)[1, -1] + b.load(w))

    sim = m.build(shape, "cyclic", backend=backend, threads=2)
    x, y, z = (whole_floats(*shape, seed=k) for k in range(3))
    sim["u"], sim["v"], sim["w"] = x, y, z
    sim.run(step, 3)
    for scalar in (2, 3, 4):
        z = x + np.roll(y, (-1, 1), (0, 1)) + z
        x, y = np.roll(x, 1, 0) + np.roll(x, -1, 1) - y, y + scalar
    assert_state(sim, u=x, v=y, w=z, s=5)


def test_a_store_waits_for_its_reductions(backend):
    m = om.Machine("Normalise", 1)
    u, old, total = m.array("u"), m.array("old"), m.scalar("total")

    @m.kernel
    def step(b):
        lifted = b.load(u) - om.reduce(b.load(u), "min")
        b.store(u, b.load(u) + b.load(total))
        b.store(total, om.reduce(lifted, "sum"))
        b.store(old, lifted - om.reduce(lifted, "sum"))

    sim, x = m.build(3000, "cyclic", backend=backend, threads=2), whole_floats(3000)
    sim["u"], sim["total"] = x, 7
    sim.run(step)
    assert_state(sim, u=x + 7, total=(x + 3).sum(), old=x + 3 - (x + 3).sum())


def test_bare_copies_never_share_a_buffer(backend):
    m = om.Machine("Copies", 1)
    x, y, z = map(m.array, "xyz")

    def copies(name, *pairs):
        m.kernel(lambda b: [b.store(to, b.load(source)) for to, source in pairs], name=name)

    copies("copy", (y, x))
    copies("twice", (x, z), (y, z))
    copies("swap", (x, y), (y, x))
    copies("rotate", (x, y), (y, z), (z, x))
    copies("itself", (x, x))
    m.kernel(lambda b: [b.store(y, b.load(x)), b.store(x, b.load(x) + 10)], name="leapfrog")
    sim = m.build(3, "cyclic", backend=backend)
    for kernel, steps, expected in [
        ("copy", 1, [1, 1, 3]),
        ("twice", 1, [3, 3, 3]),
        ("swap", 3, [2, 1, 3]),
        ("rotate", 2, [3, 1, 2]),
        ("itself", 1, [1, 2, 3]),
        ("leapfrog", 3, [31, 21, 3]),
    ]:
        sim["x"], sim["y"], sim["z"] = 1, 2, 3
        sim.run(kernel, steps)
        for k, name in enumerate("xyz"):
            sim.view(name)[k] = -1
        after = np.where(np.eye(3), -1, np.array(expected)[:, None])
        np.testing.assert_array_equal([sim[name] for name in "xyz"], after, err_msg=kernel)


def test_empty_kernels_sequences_and_machines(backend):
    om.Machine("Nothing", 1).build(3, "open", backend=backend)
    m = om.Machine("Empty", 2)
    u, done = m.array("u"), m.scalar("done", "bool")
    m.kernel(lambda b: None, name="empty")
    m.kernel(lambda b: b.load(u)[1, 1], name="no_store")
    m.sequence("no_calls")
    sim = m.build((2, 2), "open", backend=backend)
    sim["u"] = 5
    for kernel in ("empty", "no_store", "no_calls"):
        assert (sim.run(kernel), sim.run(kernel, 3), sim.run(kernel, 4, until=done)) == (1, 3, 4)
    assert sim.margins == ((0, 0), (0, 0))
    assert_state(sim, u=[[5, 5], [5, 5]])
