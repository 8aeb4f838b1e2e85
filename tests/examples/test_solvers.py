"""Rayleigh–Bénard convection and the Allen–Cahn equation."""

import allen_cahn
import numpy as np
import pytest
import rayleigh_benard
from matplotlib.image import imread


def test_convection_sets_in_at_1708(tmp_path):
    coarse, fine = (rayleigh_benard.onset(layers, "cpp") for layers in (16, 32))
    assert fine == pytest.approx(1708, 0.01)
    assert (4 * fine - coarse) / 3 == pytest.approx(1707.76, abs=1)
    sim = rayleigh_benard.start(16, 10_000, "cpp")
    sim.run("step", 1000)
    rayleigh_benard.draw(sim, tmp_path / "rolls.png")
    assert imread(tmp_path / "rolls.png").std() > 0


def test_allen_cahn_comes_to_scipys_bdf_at_second_order(tmp_path, unoptimised):
    errors, expected = [], allen_cahn.by_bdf(32)
    for dt in (0.2, 0.1):
        sim = allen_cahn.start(32, "cpp")
        sim["dt"] = dt
        sim.run("step", round(allen_cahn.END / dt))
        errors.append(abs(sim["u"] - expected).max())
    assert abs(expected).max() > 0.3 and errors[1] < 2e-3
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.1)
    allen_cahn.draw(sim, tmp_path / "phases.png")
    assert imread(tmp_path / "phases.png").std() > 0
