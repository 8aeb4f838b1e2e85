"""Named values are read back."""

import numpy as np
import pytest

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")


def named(with_names=True):
    m = om.Machine("Named", 2)
    u, points = m.array("u"), m.table("points", (2, 2), "int32")

    @m.kernel
    def step(b):
        t, name = b.load(u), b.name if with_names else lambda value, _: value
        slope = name(t[1, 0] - t, "slope")
        name(om.Vector([t[0, 3], b.index(1)]), "unused")
        name(om.reduce(t, "max", interior=True), "peak")
        name(om.sample(t, b.load(points)), "samples")
        b.store(u, t + slope)

    m.sequence("twice", step, step)
    return m


def test_named_values_are_read_back_and_change_nothing(backend):
    sim, plain = (named(x).build((3, 4), ["open", "cyclic"], backend=backend) for x in (1, 0))
    whole = np.arange(16.0).reshape(4, 4) ** 2
    sim.write("u", whole, margins=True)
    sim["points"] = [[0, 1], [2, 3]]
    u = whole[:3]
    assert np.array_equal(sim.peek("step", "slope"), np.diff(whole, axis=0))
    assert np.array_equal(sim.peek("step", "unused"), [np.roll(u, -3, 1), np.indices(u.shape)[1]])
    assert sim.peek("step", "peak") == u.max()
    assert sim.peek("step", "samples").tolist() == [u[0, 1], u[2, 3]]
    assert np.array_equal(sim["u"], u) and sim.margins == plain.margins and [*sim] == [*plain]


def test_mistakes_with_names_are_explained():
    sim = (m := named()).build((3, 4), "cyclic", backend="numpy")
    with pytest.raises(KeyError, match="did you mean 'slope'"):
        sim.peek("step", "slop")
    with pytest.raises(TypeError, match="calls other kernels"):
        sim.peek("twice", "slope")
    with pytest.raises(ValueError, match="already has a value 'x'"):
        m.kernel(lambda b: [b.name(1, "x"), b.name(2, "x")], name="again")
