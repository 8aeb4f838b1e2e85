"""What the original Paraiso (0.3.1.5) printed for 23 small programs."""

import pytest
from helpers.golden import CASES, golden_machine

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_same_as_paraiso(case, backend):
    sim = golden_machine(case).build(case["shape"], case["boundary"], backend=backend)
    assert sim.margins == tuple(zip(case["lower_margin"], case["upper_margin"], strict=True))
    for call, expected in zip(case["calls"], case["after"], strict=True):
        sim.run(call)
        assert {name: sim.read(name, margins=True).tolist() for name in expected} == expected
