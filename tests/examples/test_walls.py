"""Outflow and walls for the Euler solver, the blast waves, and the lattice Boltzmann channel."""

import blast_waves
import euler
import numpy as np
import poiseuille
import pytest
import sod
from matplotlib.image import imread
from numpy.testing import assert_allclose


def test_a_shock_leaves_through_an_outflow():
    sim = sod.start(400, "outflow", "cpp")
    euler.advance(sim, 0.4)  # the shock reaches the end at 0.285
    error = euler.primitive(sim["state"]) - sod.exact(400, 0.4)
    assert abs(error).mean() < 4e-3
    assert abs(error[:, -10:]).max() < 0.04  # a wall would stop the gas, whose velocity is 0.93


@pytest.mark.parametrize("sides", [["wall"], ["wall", "wall"], ["cyclic", "wall"]], ids="-".join)
def test_a_wall_is_a_mirror_image_on_a_torus(sides):
    shape = (7, 9)[: len(sides)]
    w = doubled = 0.5 + np.random.default_rng(0).random((2 + len(sides), *shape))
    for axis, side in enumerate(sides):
        if side == "wall":
            image = np.flip(doubled, 1 + axis).copy()
            image[1 + axis] *= -1
            doubled = np.concatenate([doubled, image], 1 + axis)
    box = euler.start(w, 1, sides, "numpy")
    torus = euler.start(doubled, 1, ["cyclic"] * len(sides), "numpy")
    assert euler.advance(box, 2) == euler.advance(torus, 2)
    assert_allclose(box["state"], torus["state"][(..., *map(slice, shape))], atol=1e-12)


def test_the_blast_waves_begin_as_two_riemann_problems():
    size, time = 2000, 0.002  # nothing has reached a wall yet
    sim = blast_waves.start(size, "cpp")
    euler.advance(sim, time)
    left, middle, right = (sod.Gas(1, 0, pressure) for pressure in (1000, 0.01, 100))
    near, far = np.split(blast_waves.positions(size), 2)
    exact = np.hstack(
        [
            sod.riemann(left, middle, (near - 0.1) / time),
            sod.riemann(middle, right, (far - 0.9) / time),
        ]
    )
    error = abs(euler.primitive(sim["state"]) - exact).mean(axis=1)
    assert np.all(error < 0.025 * abs(exact).mean(axis=1))


def test_the_blast_waves_collide_as_they_are_known_to():
    size = 2000
    sim = blast_waves.start(size, "cpp")
    euler.advance(sim, blast_waves.END_TIME)
    mass, _, energy = sim["state"].mean(axis=1)
    assert (mass, energy) == pytest.approx((1, (100 + 0.008 + 10) / 0.4), rel=1e-12)

    x, (density, _, pressure) = blast_waves.positions(size), euler.primitive(sim["state"])
    assert density.min() > 0 and pressure.min() > 0
    # The converged solution: a peak of 6.5 at 0.78, between shocks at 0.65 and 0.865.
    assert density.max() == pytest.approx(6.5, abs=0.15)
    assert x[density.argmax()] == pytest.approx(0.78, abs=0.005)
    shocks = x[np.diff(pressure).argmax()], x[np.diff(pressure).argmin()]
    assert shocks == pytest.approx((0.65, 0.865), abs=0.005)


def test_the_blast_waves_agree_on_every_back_end(backend):
    found, expected = (blast_waves.start(20, each) for each in (backend, "numpy"))
    assert euler.advance(found, 0.004) == euler.advance(expected, 0.004)
    assert_allclose(found["state"], expected["state"], rtol=1e-10, atol=1e-10)


def test_the_blast_waves_are_drawn(tmp_path):
    blast_waves.main(["--size", "50", "--output", str(tmp_path / "blast.png")])
    assert imread(tmp_path / "blast.png").std() > 0


@pytest.mark.parametrize(("height", "viscosity"), [(16, 0.1), (5, 0.02), (11, 0.8)])
def test_a_channel_settles_to_the_poiseuille_parabola(height, viscosity):
    sim = poiseuille.start((height, 4), viscosity, 1e-5, "cpp")
    assert sim.run("settle", 20_000, until="steady") < 20_000
    from_centre = np.arange(height) - (height - 1) / 2
    parabola = 1e-5 / (2 * viscosity) * ((height / 2) ** 2 - from_centre**2)
    assert_allclose(sim["profile"], parabola, rtol=1e-8)
    assert_allclose(poiseuille.exact(height, viscosity, 1e-5), parabola)


def test_the_channel_keeps_its_mass_and_agrees_on_every_back_end(backend):
    found, expected = (poiseuille.start((5, 6), 0.1, 1e-3, each) for each in (backend, "numpy"))
    stirred = expected["populations"] * np.random.default_rng(0).uniform(0.9, 1.1, (9, 5, 6))
    for sim in (found, expected):
        sim["populations"] = stirred
        sim.run("settle", 4)
    assert found["populations"].sum() == pytest.approx(stirred.sum(), rel=1e-14)
    for name in ("populations", "profile"):
        assert_allclose(found[name], expected[name], atol=1e-14)
