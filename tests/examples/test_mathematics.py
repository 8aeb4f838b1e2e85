"""The examples of the Shift Calculus and of SymPy."""

from pathlib import Path

import gray_scott
import hyperdiffusion
import laplacian
import manufactured
import numpy as np
import pytest
import staggered_wave
from numpy.testing import assert_allclose

import orthotope as om


@pytest.mark.parametrize(
    "example", [gray_scott, hyperdiffusion, laplacian, manufactured, staggered_wave]
)
def test_each_is_under_40_lines(example):
    assert len(Path(example.__file__).read_text(encoding="utf-8").splitlines()) < 40


def test_the_laplacian_is_exact_on_a_cubic_and_stays_in_its_box(backend):
    assert laplacian.error(backend) == 0


@pytest.mark.parametrize("kernel", ["wide", "staged"])
def test_hyperdiffusion_damps_a_wave_as_its_symbol_says(kernel):
    k = 2 * np.pi / 32
    discrete = (1 - 0.02 * (8 * np.sin(k / 2) ** 2) ** 2) ** 1000
    expected = discrete / np.exp(-20 * (2 * k**2) ** 2) - 1
    assert hyperdiffusion.error(kernel, "cpp") == pytest.approx(expected, rel=1e-6)
    assert expected < 1e-3
    assert om.stability_limit(getattr(hyperdiffusion, kernel), "nu") == 1 / 32


def test_gray_scott_follows_its_equations(backend):
    def laplace(a):
        return sum(np.roll(a, n, axis) for n in (-1, 1) for axis in (0, 1)) - 4 * a

    sim = gray_scott.start(64, backend)
    u, v = sim["q"]
    assert v.any()
    sim.run("step", 50)
    for _ in range(50):
        du = 0.16 * laplace(u) - u * v * v + 0.035 * (1 - u)
        u, v = u + du, v + 0.08 * laplace(v) + u * v * v - 0.1 * v
    assert_allclose(sim["q"], [u, v], atol=1e-13)


def test_the_staggered_wave_converges_at_fourth_order():
    coarse, fine = (staggered_wave.error(size, "cpp") for size in (64, 128))
    assert np.log2(coarse / fine) == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("accuracy", [2, 4, 6])
def test_the_manufactured_solution_shows_its_order(accuracy):
    coarse, fine = (manufactured.residual(size, accuracy, "numpy") for size in (64, 128))
    assert np.log2(coarse / fine) == pytest.approx(accuracy, abs=0.1)
