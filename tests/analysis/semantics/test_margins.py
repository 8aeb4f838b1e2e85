"""A reduction that could be meant with or without the margins must say which."""

import pytest

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")


def smallest(shifted=False, **options):
    m = om.Machine("Smallest", 1)
    u, v, least = m.array("u"), m.array("v"), m.scalar("least")

    @m.kernel
    def measure(b):
        value = b.load(u)[1] if shifted else b.load(u)
        b.store(least, om.reduce(value, "min", **options))

    m.kernel(lambda b: b.store(v, b.load(v)[1]), name="widen")
    sim = m.build(3, "open", backend="numpy")
    sim["u"] = 5
    return sim


def test_a_reduction_must_say_whether_margins_count():
    with pytest.raises(ValueError, match=r"(?s)margins \(0, 1\).*interior=True"):
        smallest()
    for sim, least in [(smallest(interior=True), 5), (smallest(interior=False), 0)]:
        sim.run("measure")
        assert sim["least"] == least
    assert smallest(shifted=True).margins == ((0, 1),)  # it is valid on the interior alone
