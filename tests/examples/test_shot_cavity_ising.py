"""The acoustic shot, the lid-driven cavity and the Ising model."""

import acoustic_shot
import cavity
import ising
import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal


def test_the_traces_match_greens_function(tmp_path):
    sim = acoustic_shot.start(80, 360, "cpp")
    sim.run("step", 360)  # long enough for an echo from the walls
    assert acoustic_shot.misfit(sim) < 0.03
    acoustic_shot.draw(sim, tmp_path / "shot.png")
    assert imread(tmp_path / "shot.png").std() > 0


def test_the_walls_echo_without_the_absorbing_layer():
    sim = acoustic_shot.start(80, 360, "cpp")
    sim["damping"] = 0
    sim.run("step", 360)
    assert acoustic_shot.misfit(sim) > 0.2


def test_the_cavity_settles_to_the_flow_of_ghia_ghia_and_shin():
    sim = cavity.start(32, "cpp")
    assert sim.run("step", 5000, until="steady") < 5000
    y, u = cavity.centre_line(sim)
    assert u.min() == pytest.approx(-0.21, abs=0.005)
    assert_allclose(np.interp(list(cavity.GHIA), y, u), list(cavity.GHIA.values()), atol=0.01)


def test_each_step_of_the_cavity_leaves_no_divergence():
    sim = cavity.start(12, "cpp")
    for _ in range(5):
        sim.run("step")
        u, v = sim["velocity"]
        divergence = 12 * (np.diff(u, axis=0, append=0) + np.diff(v, axis=1, append=0))
        assert 0 < abs(divergence).max() < cavity.TOLERANCE


@pytest.mark.parametrize(("temperature", "expected", "noise"), [(2, 0.911, 0.004), (3, 0, 0.08)])
def test_the_magnetisation_is_onsagers(temperature, expected, noise):
    sim = ising.start(64, temperature, "cpp")
    sim.run("sweep", ising.SWEEPS)
    assert ising.magnetisation(sim) == pytest.approx(expected, abs=noise)
    assert ising.exact(temperature) == pytest.approx(expected, abs=5e-4)


def test_the_spins_agree_on_every_back_end(backend):
    found, expected = (ising.start(8, 2.5, each) for each in (backend, "numpy"))
    for sim in (found, expected):
        sim.run("sweep", 10)
    for name in ("spins", "history"):
        assert_array_equal(found[name], expected[name])


@pytest.mark.parametrize("example", [cavity, ising])
def test_a_picture_is_drawn(example, tmp_path):
    example.main(["--size", "16", "--output", str(tmp_path / "picture.png")])
    assert imread(tmp_path / "picture.png").std() > 0
