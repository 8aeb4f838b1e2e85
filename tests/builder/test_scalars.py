"""Scalars that have no type, beside values that have one."""

import math

import numpy as np
import pytest

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.mark.parametrize("advance", [
    lambda time, dt: time + dt,
    lambda time, dt: time + dt / 2 + dt / 2,
    lambda time, dt: om.minimum(om.where(dt > 0, time + dt, time), 1e12),
    lambda time, dt: om.cast(time + dt, "float64"),
])  # fmt: skip
def test_a_clock_keeps_its_digits_beside_a_float32_time_step(backend, advance):
    m = om.Machine("Clock", 1)
    speed, time, late = m.array("speed", "float32"), m.scalar("time"), m.scalar("late", "bool")

    @m.kernel
    def step(b):
        dt = 1 / om.reduce(b.load(speed), "max")
        b.store(time, advance(b.load(time), dt))
        b.store(late, b.load(time) + dt >= 2**25 + 99)
        assert (b.load(speed) * (b.load(time) + dt)).dtype == np.float32
        assert (b.index(0) * (b.load(time) * dt)).dtype == np.float32

    sim = m.build(3, "cyclic", backend=backend)
    sim["speed"], sim["time"] = 1, 2**25
    assert sim.run("step", 1000, until="late") == 99
    assert sim["time"] == 2**25 + 99


def test_a_float32_equals_the_untyped_scalar_that_set_it():
    m = om.Machine("Limit", 1)
    dt, most, hit = m.scalar("dt", "float32"), m.scalar("most"), m.scalar("hit", "bool")
    m.kernel(lambda b: b.store(hit, b.load(dt) == b.load(most)), name="step")
    sim = m.build(1, "cyclic", backend="numpy")
    sim["dt"] = sim["most"] = 0.1
    sim.run("step")
    assert sim["hit"] == (np.float32(0.1) == 0.1)


def test_a_scalar_cannot_start_beyond_its_type():
    m = om.Machine("Start", 1)
    assert m.scalar("far", "float32", initial=math.inf).initial == math.inf
    with pytest.raises(OverflowError, match="1e\\+39"):
        m.scalar("huge", "float32", initial=1e39)
