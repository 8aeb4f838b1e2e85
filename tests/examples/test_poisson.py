"""The red-black Poisson solver."""

import numpy as np
import poisson
import pytest
from helpers.plans import names, plan_of
from numpy.testing import assert_allclose


def by_numpy(f):
    """The solution, and the sweeps that it took."""
    h = 1 / (len(f) + 1)
    omega, u, sweeps = 2 / (1 + np.sin(np.pi * h)), np.zeros_like(f), 0

    def residual():
        p = np.pad(u, 1)
        return f + (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * u) / h**2

    while sweeps % poisson.SWEEPS or abs(residual()).max() >= poisson.TOLERANCE:
        for colour in (0, 1):
            u += (sum(np.indices(f.shape)) % 2 == colour) * omega / 4 * h**2 * residual()
        sweeps += 1
    return u, sweeps


def test_the_error_is_of_second_order():
    def error(size):
        sim = poisson.start(size, "numpy")
        poisson.solve(sim)
        return abs(sim["u"] - poisson.problem(size)[1]).max()

    assert error(15) / error(31) == pytest.approx(4, abs=0.1)


def test_it_sweeps_as_numpy_does_with_no_second_buffer(unoptimised):
    sim = poisson.start(31, "cpp")
    expected, sweeps = by_numpy(sim["f"])
    assert poisson.solve(sim) == sweeps
    assert_allclose(sim["u"], expected, rtol=0, atol=1e-13)
    assert names(plan_of(sim).arrays) == ["f", "u"]
