"""Derivatives of solves and of implicit steps, against finite differences."""

import numpy as np
import pytest
from helpers.drivers import build, program
from helpers.solvers import diffusion
from numpy.testing import assert_allclose

import orthotope as om
from orthotope.testing import assert_gradient_correct

SHAPE, WALL = (2, 3), om.Dirichlet(1)


def machine(equations, method=None, **options):
    m = om.Machine("Problem", 2)
    u, f, k, wet = (
        m.array("u", **options),
        m.array("f", **options),
        m.array("k"),
        m.array("wet", "bool"),
    )
    t, dt = m.scalar("t"), m.scalar("dt", initial=0.3)

    def rate(b, v):
        return equations(v, b.load(k), b.load(wet), b.load(f))

    if method:
        m.implicit(
            "step",
            u,
            rate,
            dt,
            method,
            explicit=lambda b, v: om.sin(v + b.load(t)),
            time=t,
            rtol=1e-13,
        )
    else:
        m.solver("step", u, lambda b: rate(b, b.load(u)), rtol=1e-13)
    return m


def start(sim):
    random = np.random.default_rng(0)
    sim["k"], sim["wet"] = 1 + random.random(SHAPE), [True, True, False]
    sim["f"], sim["u"] = random.standard_normal((2, *sim["u"].shape))


def check(m, boundary, wrt, steps=1, backend="numpy"):
    plain = boundary if isinstance(boundary, str) else om.Clamp()
    options = {"override": dict.fromkeys(("k", "wet", "f"), plain), "backend": backend}
    assert_gradient_correct(
        m, "step", SHAPE, boundary, wrt=wrt, steps=steps, state=start, **options
    )


def poisson(u, k, wet, f):
    return diffusion(u, k) - f


CASES = {
    "walls": (poisson, WALL, "kf", {}),
    "no fixed level": (
        lambda u, k, wet, f: diffusion(u, k) - diffusion(f),
        om.Neumann(0),
        "kf",
        {},
    ),
    "margins": (poisson, "open", "k", {}),
    "land": (lambda u, k, wet, f: om.where(wet, diffusion(u, k) - f, 0), WALL, "uf", {}),
    "nonlinear": (lambda u, k, wet, f: diffusion(u, k) - f - u**3 + 0.3 * u[1, 0], WALL, "k", {}),
    "complex": (lambda u, k, wet, f: diffusion(u, k) + 1j * u - f, WALL, "f", {"dtype": complex}),
    "faces": (lambda u, k, wet, f: diffusion(u) - f * f * u, WALL, "f", {"faces": 0}),
    "vector": (
        lambda u, k, wet, f: diffusion(u, k) - om.Vector([u[1], f[0]]),
        WALL,
        "k",
        {"components": 2},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_solve(case):
    equations, boundary, wrt, options = CASES[case]
    check(machine(equations, **options), boundary, tuple(wrt))


def test_implicit_steps_with_a_tape_in_compiled_code(unoptimised):
    check(machine(poisson, "sdirk2"), WALL, ("u", "k", "dt", "t"), 2, "cpp")


def test_it_is_not_taken_through_the_iterations():
    """From the solution itself there is one at most, and the derivative is the same."""
    sim = machine(poisson).build(SHAPE, WALL, override={"k": om.Clamp()}, backend="numpy")
    start(sim)
    cold, warm = (sim.vjp("step", wrt=("k", "u"))({"u": 1}) for _ in range(2))
    assert sim["step_iterations"] <= 1 and not cold["u"].any()
    assert_allclose(warm["k"], cold["k"], 1e-10)


def test_a_nan_on_land_reaches_no_gradient():
    found, options = [], {"override": {"k": om.Clamp()}, "backend": "numpy"}
    sim = machine(lambda u, k, wet, f: om.where(wet, k * diffusion(u) - f, 0)).build(
        SHAPE, WALL, **options
    )
    for land in (1, np.nan):
        start(sim)
        sim["k"] = [2, 3, land]
        found.append(sim.vjp("step", wrt=("k", "u"))({"u": 1}))
    assert found[0]["k"].any()
    np.testing.assert_equal(*found)


def test_an_exported_adjoint(tmp_path):
    m = om.Machine("Rod", 1)
    u, f = m.array("u"), m.array("f")
    m.solver("solve", u, lambda b: diffusion(b.load(u), steps=[(1,)]) + b.load(f))
    m.export(tmp_path, 5, om.Fixed(0), adjoint="solve", wrt="f")
    lines = """
        Rod sim;
        for (int i = 0; i < 5; ++i) sim.u_adjoint(i) = 2;
        sim.solve_adjoint();
        for (int i = 0; i < 5; ++i) std::printf("%.17g ", sim.f_adjoint(i));"""
    found = build("clang", tmp_path, program(["Rod"], [lines]))().split()
    assert_allclose([*map(float, found)], [5, 8, 9, 8, 5], 1e-7)


def test_an_adjoint_is_not_taken_for_symmetric_when_a_coefficient_makes_a_drift():
    m = machine(lambda u, k, wet, f: diffusion(u) - k * (u - u[-1, 0]) - f)
    sim = m.build((19, 13), om.Fixed(0), override={"k": om.Clamp()}, backend="numpy")
    sim["k"], sim["f"], weights = 1, 1, np.random.default_rng(0).standard_normal(sim.shape)
    found = sim.vjp("step", 1, wrt="f")({"u": weights})["f"]
    assert found.sum() == pytest.approx((weights * sim["u"]).sum(), 1e-9)  # u is linear in f
