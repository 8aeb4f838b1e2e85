"""Algebra that is too large, or that would take a varying weight for a constant."""

import math

import numpy as np
import pytest
import sympy as sp
from helpers.mathematics import computed
from numpy.testing import assert_array_equal

import orthotope as om

x, y, z, nu = sp.symbols("x y z nu")
U = sp.Function("U")(x, y, z)
(S,) = om.Shift.units(1)
D = om.Stencil.derivative
LAPLACE = sum(D(3, axis, 2) for axis in range(3))


def discretized(expression):
    spacing = {x: 1, y: 1, z: 1}
    return computed(lambda v: om.discretize(expression, {U: v}, spacing), v=np.ones((2, 2, 2)))


def many_steps():
    m = om.Machine("Long", 3)
    v, dt = m.array("v"), m.scalar("dt")
    step = m.kernel(lambda b: b.store(v, om.advance(LAPLACE, b.load(v), b.load(dt))), "step")
    return om.stencil_of(m.loop("steps", step, 60))


@pytest.mark.parametrize("ask", [
    lambda: (S + 1) ** 100_000,
    lambda: (S / 3 + S.T / 7) ** 100_000,
    lambda: LAPLACE**100_000,
    lambda: (0.1 * LAPLACE) ** 100_000,
    lambda: (nu * LAPLACE + 1) ** 100_000,
    lambda: (3 * S) ** 10**10,
    lambda: S**10**5000,
    lambda: S * (x + y + 1) ** 100_000,
    lambda: S * sp.sin((x + 1) ** -100_000),
    lambda: math.prod(D(4, axis, 2, 100) for axis in range(4)),
    lambda: om.Shift.units(10**6),
    lambda: D(10**9, 0),
    lambda: (LAPLACE**12).accuracy(),
    lambda: om.Stencil(dict.fromkeys(range(30_000), 1)).symbol(),
    lambda: discretized(sp.Derivative(U, (x, 10**9))),
    lambda: discretized(sp.Derivative(U, (x, 120), (y, 120), (z, 120))),
    lambda: discretized(sp.Derivative(sp.exp(sp.sin(x) / (1 + x**2)), (x, 100))),
    many_steps,
])  # fmt: skip
def test_what_would_take_too_long_is_refused(ask):
    with pytest.raises(om.OrthotopeError, match="and the limit is"):
        ask()


def test_large_requests_that_have_a_quick_answer_get_it():
    assert (S**100_000).offset == (100_000,) and (nu * S) ** 100_000 == nu**100_000 * S**100_000
    assert ((S + 1) ** 500).coefficients == {(n,): math.comb(500, n) for n in range(501)}
    assert D(1, 0, 128, 1, side="forward") == (S - 1) ** 128
    assert D(1, 0, 1, 128).accuracy() == 128 and (LAPLACE**4).accuracy() == 2


def test_a_weight_that_no_float_holds_is_refused():
    with pytest.raises(ValueError, match="overflow"):
        (2.0 * S) ** 100_000
    with pytest.raises(ValueError, match="too large for a float"):
        computed((2 * S) ** 2000 / 3, v=np.ones(2))


@pytest.mark.parametrize("stencil", [S * (nu * S), (nu * S).T, (nu * S) ** 2 + 1, 1 / (nu * S)])
def test_a_weight_that_varies_is_not_taken_past_a_shift(stencil):
    with pytest.raises(ValueError, match="nu varies along axis 0"):
        computed(lambda v: stencil(v, {nu: v}), v=np.ones(3))
    assert computed(lambda v: stencil(v, {nu: 1}), v=np.ones(3)).min() >= 1


@pytest.mark.parametrize("stencil", [nu * S**2, S**2 * nu, (nu * S) * S, S**2 / (1 / nu)])
def test_a_weight_that_varies_can_multiply_a_stencil(stencil):
    data = np.arange(5.0)
    assert_array_equal(computed(lambda v: stencil(v, {nu: v}), v=data), data * np.roll(data, -2))


def test_a_shifted_index_is_read_back_as_shifted():
    m = om.Machine("Radial", 1)
    v = m.array("v")
    step = m.kernel(lambda b: b.store(v, (S - 1)(b.index(0) * b.load(v))), "step")
    i = sp.Symbol("i0")
    assert om.stencil_of(step).coefficients == {(0,): -i, (1,): i + 1}
