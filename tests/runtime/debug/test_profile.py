"""The profile times each stage, and keeps the state."""

import re

import numpy as np
import pytest

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_the_profile_lists_each_stage_and_keeps_the_state(backend):
    m = om.Machine("Normalise", 2)
    u = m.array("u")
    m.kernel(lambda b: b.store(u, b.load(u)[1, 0] / om.reduce(b.load(u), "sum")), name="step")
    sim = m.build((40, 50), "cyclic", backend=backend)
    sim.bind("u", data := np.random.default_rng(0).random((40, 50)))
    start = data.copy()
    if backend == "numpy":
        with pytest.raises(ValueError, match="no stages"):
            sim.profile("step")
        return
    rows = re.findall(r"stage \d+: +(\S+) ms +(\S+) GB/s", sim.profile("step"))
    # The sum reads the array, and the store reads and writes it.
    moved = [float(ms) * float(rate) * 1e6 for ms, rate in rows]
    assert moved == pytest.approx([start.nbytes, 2 * start.nbytes], rel=0.02)
    assert np.array_equal(data, start) and np.array_equal(sim["u"], start)


def test_the_profile_of_a_loop_counts_every_call():
    m = om.Machine("Halving", 1)
    u, small = m.array("u"), m.scalar("small", "bool")

    @m.kernel
    def halve(b):
        b.store(u, b.load(u) / 2)
        b.store(small, om.reduce(b.load(u), "max") <= 2)

    m.kernel(lambda b: b.store(u, 2.0**7), name="start")
    m.sequence("step", "start", m.loop("solve", halve, 100, until=small))
    text = m.build(1000, "cyclic").profile("step")
    rows = re.findall(r"stage \d+: +(\S+) ms .* (\S+)% in (\d+) call", text)
    times, shares, calls = np.array(rows, float).T
    assert calls[0] == 1 and set(calls[1:]) == {7}
    assert shares == pytest.approx(100 * times / times.sum(), abs=0.2)
