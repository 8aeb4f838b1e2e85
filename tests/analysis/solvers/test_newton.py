"""Nonlinear problems, tolerances, and the ways in which a solver fails."""

import re

import numpy as np
import pytest
from helpers.solvers import Problem, diffusion, poisson, with_drift
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq

import orthotope as om

SHAPE, HERE = (7, 6), (0, 0)


def bratu(strength, size=64):
    m = om.Machine("Bratu", 1)
    u = m.array("u")
    m.solver(
        "solve",
        u,
        lambda b: diffusion(b.load(u), steps=[(1,)]) * size**2 + strength * om.exp(b.load(u)),
        steps=40,
    )
    return m.build(size, om.Dirichlet(0), backend="numpy")


def test_bratus_problem_has_its_exact_solution():
    (sim := bratu(3)).run("solve")
    theta, x = brentq(lambda t: t - 6**0.5 * np.cosh(t / 4), 0, 4), (np.arange(64) + 0.5) / 64
    assert_allclose(
        sim["u"], -2 * np.log(np.cosh((x - 0.5) * theta / 2) / np.cosh(theta / 4)), atol=1e-3
    )
    assert "the problem is nonlinear" in sim.explain() and "Newton's method" in sim.explain()


def test_past_its_turning_point_it_has_none():
    with pytest.raises(om.ConvergenceError, match="Its residual is"):
        bratu(4, 8).run("solve")


def test_a_jacobian_that_is_not_symmetric():
    problem = Problem(with_drift, SHAPE, om.Dirichlet(3))
    (sim := problem.build()).run("solve")
    assert problem.error(sim) <= 1e-8
    assert "coefficients: 'k'" in sim.explain()


@pytest.mark.parametrize(("function", "inverse"), [("atan", np.tan), ("log", np.exp)])
def test_the_line_search_shortens_steps_that_fly_off_or_leave_the_domain(function, inverse):
    problem = Problem(lambda xp, u, k, wet: getattr(xp, function)(u[HERE]), SHAPE, "cyclic")
    sim = problem.build(state={"u": 30, "f": 0.5})
    sim.run("solve")
    assert_allclose(sim["u"], inverse(0.5), 1e-6)


def failure(problem, words, **state):
    sim = problem.build(state={"u": 1, **state})
    with pytest.raises(om.ConvergenceError, match=words) as caught:
        sim.run("solve")
    assert caught.value.at.file.endswith("solvers.py")
    return sim, [
        float(x) for x in re.findall(r"(?:is|reach) (\d\S*)[,.](?: |$)", caught.value.cause)
    ]


def test_too_few_steps_leave_the_best_values_so_far():
    problem = Problem(poisson, SHAPE, om.Dirichlet(0), steps=2)
    sim, (reached, target) = failure(problem, "has not converged in 2 iteration")
    assert reached == pytest.approx(np.linalg.norm(problem.residual(sim)), 1e-2)
    assert target == pytest.approx(1e-8 * np.linalg.norm(sim["f"]), 1e-2)
    assert 1e-8 < problem.error(sim) < 0.1 and sim["solve_iterations"] == 2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sources_that_do_not_add_up_to_zero_between_closed_walls(dtype):
    source = np.cos(np.pi * (np.arange(6) + 0.5) / 6) + 1e-4
    _, (reached, _) = failure(
        Problem(poisson, SHAPE, om.Neumann(0), dtype), "has no solution", f=source
    )
    assert reached == pytest.approx(1e-4 * 42**0.5, 0.05)


def test_a_source_on_land():
    problem = Problem(
        lambda xp, u, k, wet: xp.where(wet[HERE], diffusion(u), 0), SHAPE, om.Dirichlet(0)
    )
    sim, _ = failure(problem, "has no solution", wet=np.arange(6) < 4)
    assert_array_equal(sim["u"][:, 4:], 1)


def test_a_tolerance_that_rounding_forbids():
    failure(Problem(poisson, SHAPE, om.Dirichlet(0), "float32", rtol=1e-10), "leave out rtol")


def test_a_nan_changes_nothing_and_the_next_solve_works():
    problem = Problem(poisson, SHAPE, om.Neumann(0))
    sim, _ = failure(problem, "is not finite", k=np.where(np.arange(6) == 2, np.nan, 1))
    assert_array_equal(sim["u"], 1)
    sim["k"] = 2
    sim.run("solve")
    assert problem.error(sim) <= 1e-8


def test_tolerances_and_a_warm_start():
    loose = Problem(poisson, SHAPE, om.Dirichlet(0), rtol=1e-3)
    (sim := loose.build()).run("solve")
    assert 1e-6 < loose.error(sim) <= 1e-3
    found = sim["u"]
    sim.run("solve")
    assert sim["solve_iterations"] == 1
    assert_allclose(sim["u"], found, atol=1e-2 * abs(found).max())
    (sim := Problem(poisson, SHAPE, om.Dirichlet(0), rtol=0, atol=1e-2).build()).run("solve")
    assert 1e-5 < sim["solve_residual"] <= 1e-2
    found = sim["u"]
    sim.run("solve")
    assert sim["solve_iterations"] == 0
    assert_array_equal(sim["u"], found)


@pytest.mark.parametrize(
    ("function", "start", "root"),
    [
        (lambda xp, u: 1 / (u + 1e-12) - 2, 0.1, 0.5),
        (lambda xp, u: xp.exp((0.7 - u) / 0.026) - 1, 0.56, 0.7),
    ],
)
def test_a_residual_that_is_huge_at_zero_does_not_excuse_the_start(function, start, root):
    problem = Problem(lambda xp, u, k, wet: diffusion(u) + function(xp, u[HERE]), SHAPE, "cyclic")
    (sim := problem.build(state={"u": start, "f": 0})).run("solve")
    assert_allclose(sim["u"], root, 3e-6)


@pytest.mark.parametrize("start", [0, 1])
def test_an_electrode_does_not_outweigh_a_field_in_si_units(start):
    def equations(xp, u, k, wet):
        return xp.where(wet[HERE], k[HERE] * diffusion(u), u[HERE])

    problem, electrode = Problem(equations, SHAPE, om.Dirichlet(0)), np.eye(*SHAPE, 3) == 1
    sim = problem.build(state={"wet": ~electrode, "f": electrode, "u": start * electrode})
    expected, sim["k"] = problem.least_solution(sim), 8.85e-12
    sim.run("solve")
    assert_allclose(sim["u"], expected, atol=1e-6)


def test_a_hot_wall_on_a_conductor_does_not_hide_a_source():
    problem = Problem(poisson, (19, 13), om.Dirichlet(300), "float32")
    sim = problem.build(state={"k": np.where(np.arange(13) < 3, 1e4, 1), "f": -0.5, "u": 300})
    sim.run("solve")
    expected = problem.least_solution(sim)
    assert expected.max() > 303
    assert_allclose(sim["u"], expected, atol=0.01)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_lake_with_a_source_does_not_run_away(dtype):
    wet, source = np.ones((19, 13), bool), np.zeros((19, 13))
    wet[3:14, 2:11], wet[4:13, 3:10], source[4:13, 3:10] = False, True, 1
    lake = Problem(
        lambda xp, u, k, wet: diffusion(u, None, xp.where, wet),
        wet.shape,
        om.Dirichlet(0),
        dtype,
        steps=100,
    )
    sim, _ = failure(lake, "Its residual is", wet=wet, f=source)
    assert abs(sim["u"]).max() < 1e3


def test_a_solution_that_rounding_swamps_is_refused():
    def equations(xp, u, k, wet):
        return u[HERE] - 1e7 * (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u[HERE])

    state = 1 + np.random.default_rng(0).random((17, 13))
    problem = Problem(equations, state.shape, om.Neumann(0), "float32", steps=150)
    failure(problem, "does not settle", u=state, f=state)


def test_a_derivative_that_is_not_finite():
    def equations(xp, u, k, wet):
        return diffusion(u) - xp.sqrt((u[1, 0] - u[HERE]) ** 2)

    failure(Problem(equations, SHAPE, om.Dirichlet(0)), "no finite derivative")


def test_with_no_source_the_start_sets_the_scale():
    sim = Problem(poisson, SHAPE, om.Dirichlet(0)).build(state={"f": 0, "u": 1})
    sim.run("solve")
    assert abs(sim["u"]).max() < 1e-7


@pytest.mark.parametrize(
    ("unknown", "residual", "options", "words"),
    [
        ("n", "good", {}, "cannot be solved for"),
        ("dt", "good", {}, "cannot be solved for"),
        ("v", "good", {}, "has components"),
        ("u", "constant", {}, "does not depend on 'u'"),
        ("u", "nothing", {}, "returns nothing"),
        ("u", "storing", {}, "a residual or a rate"),
        ("u", "value", {}, "must be a function"),
        ("u", "of_two", {}, "a function of b alone"),
        ("u", "equation", {}, "true or false"),
        ("u", "complex", {}, "'u' is real"),
        ("u", "pair", {}, "has no components"),
        (("u", "v"), "good", {}, "only one array"),
        ("u", "good", {"rtol": -1}, "rtol cannot be -1"),
        ("u", "good", {"rtol": np.nan}, "rtol cannot be nan"),
        ("u", "good", {"atol": "small"}, "atol cannot be 'small'"),
        ("u", "good", {"steps": 0}, "steps"),
    ],
)
def test_a_bad_declaration_is_refused_and_declares_nothing(unknown, residual, options, words):
    m = om.Machine("Problem", 1)
    u, _, dt, _ = m.array("u"), m.array("n", "int32"), m.scalar("dt"), m.array("v", components=2)
    functions = {
        "good": lambda b: b.load(u) - 1,
        "constant": lambda b: b.load(dt),
        "nothing": lambda b: None,
        "storing": lambda b: b.store(dt, 1),
        "value": 3,
        "of_two": lambda b, v: v,
        "equation": lambda b: b.load(u) == 1,
        "complex": lambda b: b.load(u) + 1j,
        "pair": lambda b: (b.load(u), b.load(u)),
    }
    with pytest.raises(om.OrthotopeError, match=words):
        m.solver("solve", unknown, functions[residual], **options)
    m.solver("solve", u, functions["good"])
    sim = m.build(3, "cyclic", backend="numpy")
    assert list(sim) == ["u", "n", "dt", "v", "solve_iterations", "solve_residual"]
    with pytest.raises(om.OrthotopeError, match="no kernel"):
        sim.run(sim._program.inner[0])
