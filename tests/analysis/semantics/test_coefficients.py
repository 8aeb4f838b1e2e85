"""A wall that could be meant for a coefficient too is refused, until it is said which."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")


def conduction(region=None, set_by_kernel=False):
    m = om.Machine("Conduction", 1)
    u, kappa, source = m.array("u"), m.array("kappa"), m.array("source")

    @m.kernel
    def step(b):
        t, k = b.load(u), b.load(kappa)
        flux = (k + k[1]) / 2 * (t[1] - t)
        b.store(u, t + 0.125 * (flux - flux[-1]) + b.load(source), region)

    if set_by_kernel:
        m.kernel(lambda b: b.store(kappa, 1.0 + b.index(0)), name="start")
    return m


@pytest.mark.parametrize("set_by_kernel", [False, True])
@pytest.mark.parametrize(
    "rule", [om.Fixed(0), om.Dirichlet(0), om.Neumann(1), om.Mirror("face", -1)], ids=repr
)
def test_a_wall_that_would_set_a_coefficient_is_refused(rule, set_by_kernel):
    with pytest.raises(ValueError, match="'kappa', a coefficient") as caught:
        conduction(set_by_kernel=set_by_kernel).build(4, rule, backend="numpy")
    assert caught.value.at.file == __file__
    assert "om.Clamp()" in caught.value.fix and f"om.{rule!r}" in caught.value.fix


@pytest.mark.parametrize(("own", "ends"), [(om.Clamp(), 0.75), (om.Dirichlet(0), 1)])
def test_a_coefficient_takes_the_rule_that_it_is_given(own, ends):
    sim = conduction().build(3, om.Dirichlet(0), override={"kappa": own}, backend="numpy")
    sim["u"] = sim["kappa"] = 1
    sim.run("step")
    assert sim["u"].tolist() == [ends, 1, ends]


@pytest.mark.parametrize(("rule", "region"), [
    (om.Clamp(), None),
    (om.Mirror("face"), None),
    (om.Neumann(0), None),
    (om.Dirichlet(0), np.s_[1:-1]),
    (om.Sides(om.Dirichlet(0), om.Clamp()), np.s_[1:]),
])  # fmt: skip
def test_a_coefficient_needs_no_rule_if_no_value_is_read_past_a_wall(rule, region):
    sim = conduction(region).build(3, rule, backend="numpy")
    sim["u"] = sim["kappa"] = 1
    sim.run("step")
    assert sim["u"].tolist() == [1, 1, 1]


def test_a_mask_is_false_past_a_wall_of_zeros_so_a_basin_keeps_its_water():
    m = om.Machine("Basin", 1)
    h, wet = m.array("h"), m.array("wet", "bool")

    @m.kernel
    def step(b):
        flux = om.where(b.load(wet) & b.load(wet)[1], b.load(h)[1] - b.load(h), 0)
        b.store(h, b.load(h) + (flux - flux[-1]) / 4)

    sim = m.build(4, om.Fixed(0), backend="numpy")
    sim["h"], sim["wet"] = [4, 0, 0, 0], True
    sim.run("step", 200)
    assert_allclose(sim["h"], 1)
