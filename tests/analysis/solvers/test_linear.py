"""Linear problems of many kinds, against their matrices in NumPy."""

import numpy as np
import pytest
from helpers.solvers import STEPS, Problem, chessboard, diffusion, poisson
from numpy.testing import assert_allclose, assert_array_equal

import orthotope as om

SHAPE, HERE = (11, 13), (0, 0)
ISLAND = np.hypot(*(np.indices(SHAPE) - 5)) < 2.5


def solved(problem, most, method=None, **state):
    sim = problem.build(state=state)
    sim.run("solve")
    assert 0 < sim["solve_iterations"] <= most
    assert problem.error(sim) <= 1e-8
    assert sim["solve_residual"] == pytest.approx(
        np.linalg.norm(problem.residual(sim)), 1e-2, 1e-13
    )
    assert not method or f"{method} with a multigrid V-cycle" in sim.explain()
    return sim


def check(problem, most, method=None, **state):
    sim = solved(problem, most, method, **state)
    expected = problem.least_solution(sim)
    assert_allclose(sim["u"], expected, 0, 1e-6 * abs(expected).max())


@pytest.mark.parametrize(
    "walls",
    [
        om.Dirichlet(1),
        om.Neumann(0),
        om.Fixed(2),
        om.Clamp(),
        om.Robin(1, 2, 3),
        "cyclic",
        ["cyclic", om.Sides(om.Neumann(1), om.Dirichlet(0))],
    ],
    ids=str,
)
def test_every_wall(walls):
    """The start is far from a solution, and from a mean of zero."""
    check(Problem(poisson, SHAPE, walls), 11, "conjugate gradients", u=np.arange(13) + 5)


def test_a_wall_that_spoils_the_symmetry():
    check(Problem(poisson, SHAPE, om.Mirror("cell", -1)), 7, "BiCGStab")


@pytest.mark.parametrize("shape", [(1, 2), (2, 3), (1, 17), (29, 1), (3, 5, 7)], ids=str)
@pytest.mark.parametrize("walls", [om.Dirichlet(1), "cyclic"], ids=str)
def test_any_size(shape, walls):
    def equations(xp, u, k, wet):
        return diffusion(u, steps=STEPS[len(shape)])

    check(Problem(equations, shape, walls), 11)


@pytest.mark.parametrize("walls", [om.Dirichlet(0), om.Neumann(0)], ids=str)
def test_coefficients_that_jump(walls):
    check(Problem(poisson, (20, 23), walls), 16, k=chessboard((20, 23), 3))


@pytest.mark.parametrize("axis", [0, 1])
def test_flat_cells_whose_shape_is_known_only_in_the_run(axis):
    def equations(xp, u, k, wet):
        along, across = STEPS[2][:: 1 - 2 * axis]
        return diffusion(u, k, steps=[along]) + diffusion(u, steps=[across])

    problem = Problem(equations, (19, 20), om.Neumann(0))
    sim = solved(problem, 10, k=1e4)
    sim["k"], sim["u"] = 1e-4, 0
    sim.run("solve")
    assert sim["solve_iterations"] <= 10 and problem.error(sim) <= 1e-8


def sea(xp, u, k, wet):
    return diffusion(u, None, xp.where, wet)


def sea_source():
    source = np.random.default_rng(1).standard_normal(SHAPE)
    return np.where(ISLAND, 0, source - source[~ISLAND].mean())


def test_land_keeps_its_values_and_the_sea_has_a_mean_of_zero():
    problem, land = Problem(sea, SHAPE, om.Neumann(0)), np.where(ISLAND, np.nan, 3)
    land[5, 5] = 7
    sim = solved(problem, 11, wet=~ISLAND, f=sea_source(), u=land)
    assert_array_equal(sim["u"][ISLAND], land[ISLAND])
    assert_allclose(sim["u"][~ISLAND], problem.least_solution(sim)[~ISLAND], atol=1e-6)


def test_land_with_an_equation_of_the_other_sign():
    def equations(xp, u, k, wet):
        return xp.where(wet[HERE], sea(xp, u, k, wet), u[HERE] - 7)

    check(Problem(equations, SHAPE, om.Neumann(0)), 11, wet=~ISLAND, f=sea_source())


def test_an_electrode_is_given_by_its_values_or_by_an_equation():
    def held(xp, u, k, wet):
        return xp.where(wet[HERE], diffusion(u), 0)

    def stated(xp, u, k, wet):
        return xp.where(wet[HERE], 1000 * diffusion(u), u[HERE] - 1)

    problem = Problem(stated, SHAPE, om.Dirichlet(0))
    expected = problem.least_solution(sim := solved(problem, 12, wet=~ISLAND, f=0))
    assert_allclose(sim["u"], expected, atol=1e-7)
    sim = Problem(held, SHAPE, om.Dirichlet(0)).build(state={"wet": ~ISLAND, "f": 0, "u": ISLAND})
    sim.run("solve")
    assert_allclose(sim["u"], expected, atol=1e-7)


def fourth_order(xp, u, k, wet):
    weights = dict(zip(range(-2, 3), np.array([-1, 16, -30, 16, -1]) / 12, strict=True))
    return sum(float(x) * (u[n, 0] + u[0, n]) for n, x in weights.items())


def nine_points(xp, u, k, wet):
    return sum(u[i, j] - u[HERE] for i in (-1, 0, 1) for j in (-1, 0, 1))


@pytest.mark.parametrize("equations", [fourth_order, nine_points])
@pytest.mark.parametrize("walls", [om.Dirichlet(1), om.Neumann(0)], ids=str)
def test_wide_stencils(equations, walls):
    check(Problem(equations, SHAPE, walls), 16, "conjugate gradients")


def upwind(xp, u, k, wet):
    return diffusion(u) - 50 * (u[HERE] - u[-1, 0]) - 20 * (u[HERE] - u[0, 1])


def central(xp, u, k, wet):
    return diffusion(u) - 1.5 * (u[1, 0] - u[-1, 0])


@pytest.mark.parametrize("equations", [upwind, central])
def test_advection(equations):
    check(Problem(equations, SHAPE, om.Dirichlet(1)), 14, "BiCGStab")


def test_rows_of_their_own_sizes_with_no_fixed_level():
    """As on a stretched grid, the source need not have a mean of zero to fit."""

    def equations(xp, u, k, wet):
        return k[HERE] * diffusion(u)

    k = np.exp(np.arange(13) / 3) * np.ones(SHAPE)
    check(Problem(equations, SHAPE, om.Neumann(0)), 9, "BiCGStab", k=k, f=k * sea_source())


def reactions(xp, u, k, wet):
    (a, b), (of_a, of_b) = u[HERE], diffusion(u)
    return [of_a - 50 * (a - b), 0.01 * of_b + 50 * (a - b)]


def elasticity(xp, u, k, wet):
    mixed = (u[1, 1] + u[-1, -1] - u[1, -1] - u[-1, 1]) / 4
    along = [diffusion(u, steps=[step])[axis] for axis, step in enumerate(STEPS[2])]
    return [diffusion(u)[axis] + 2 * (along[axis] + mixed[1 - axis]) for axis in (0, 1)]


def plate(xp, u, k, wet):
    """Neither equation holds its own unknown, so each cell's block needs a pivot."""
    return [diffusion(u)[1], diffusion(u)[0] - u[HERE][1]]


@pytest.mark.parametrize("equations", [reactions, elasticity, plate])
def test_vectors(equations):
    check(Problem(equations, (7, 9), om.Dirichlet(0), components=2), 10)


@pytest.mark.parametrize(("factor", "mass"), [(1, 0), (-100j, 1), (1, 0.4 + 0.1j)])
def test_complex_numbers(factor, mass):
    def equations(xp, u, k, wet):
        return factor * diffusion(u) + mass * u[HERE]

    check(Problem(equations, (8, 9), om.Dirichlet(1j), "complex128"), 18)


@pytest.mark.parametrize("walls", [om.Dirichlet(0), om.Neumann(0)], ids=str)
def test_float32_goes_as_far_as_it_can(walls):
    """The source is smooth, so that rounding the solution leaves a residual far above 1e-6."""
    size, wave = 96, np.sin if walls == om.Dirichlet(0) else np.cos
    mode = np.outer(*[wave(np.pi * (np.arange(size) + 0.5) / size)] * 2)
    sim = Problem(poisson, (size, size), walls, "float32").build(state={"f": mode})
    sim.run("solve")
    exact = mode / (4 * np.cos(np.pi / size) - 4)
    assert_allclose(sim["u"], exact, atol=3e-7 * abs(exact).max())
    assert sim["solve_residual"] > 1e-5 * np.linalg.norm(mode)


def test_a_small_mass_is_not_taken_for_rounding():
    def equations(xp, u, k, wet):
        return u[HERE] - 1e8 * diffusion(u)

    sim = Problem(equations, SHAPE, om.Neumann(0), "float32").build(state={"f": 3})
    sim.run("solve")
    assert_allclose(sim["u"], 3, 1e-5)


@pytest.mark.parametrize(("k", "f"), [(1e-60, 1e-70), (1e60, 1e50)])
def test_any_units(k, f):
    check(Problem(poisson, SHAPE, om.Dirichlet(0)), 10, k=k, f=f * sea_source())


def machine(residual, ndim=2, **options):
    m = om.Machine("Problem", ndim)
    u = m.array("u", **options)
    m.solver("solve", u, lambda b: residual(b, b.load(u)), rtol=1e-12)
    return m


def test_the_walls_hold_the_faces_that_lie_on_them():
    m = machine(lambda b, u: diffusion(u) - 2, faces=(0, 1))
    sim = m.build(
        (6, 5), [om.Sides(om.Dirichlet(1), om.Dirichlet(37)), om.Neumann(0)], backend="numpy"
    )
    sim.run("solve")
    assert_allclose(sim["u"], 1 + np.arange(7.0)[:, None] ** 2 * np.ones(6), 1e-10)


def test_the_margins_of_an_open_axis_are_given():
    sim = machine(lambda b, u: diffusion(u)).build((6, 5), "open", backend="numpy")
    i, j = np.indices((8, 7))
    sim.write("u", harmonic := i**2 - j**2 + 0.0, margins=True)
    sim["u"] = 0
    sim.run("solve")
    assert_allclose(sim.read("u", margins=True), harmonic, atol=1e-9)


def test_an_unknown_that_lacks_an_axis():
    def residual(b, u):
        return om.reduce((b.index(1) + 1) * diffusion(u, steps=[(1, 0)]), "sum", axis=1) + 20

    sim = machine(residual, axes=0).build((9, 4), om.Fixed(0), backend="numpy")
    sim.run("solve")
    assert_allclose(sim["u"], np.arange(1, 10) * np.arange(9, 0, -1))
    assert sim["solve_iterations"] <= 2


def test_a_sum_over_the_grid_fixes_the_level():
    m = machine(lambda b, u: diffusion(u) - om.reduce(u, "sum") + 60)
    sim = m.build((5, 6), om.Neumann(0), backend="numpy")
    sim.run("solve")
    assert_allclose(sim["u"], 2)
    assert "leaves out what the residual takes from distant cells" in sim.explain()


def test_a_source_that_is_only_rounding_is_no_failure():
    m = om.Machine("Problem", 2)
    u, stream = m.array("u"), m.array("stream")

    def residual(b):
        s = b.load(stream)
        x, y = 0.3 * (s[0, 1] - s), 0.3 * (s - s[1, 0])
        return diffusion(b.load(u)) - (x[1, 0] - x + y[0, 1] - y)

    m.solver("solve", u, residual)
    sim = m.build(SHAPE, "cyclic", backend="numpy")
    sim["stream"] = np.random.default_rng(0).random(SHAPE)
    sim.run("solve")
    assert sim["solve_iterations"] > 0 and abs(sim["u"]).max() < 1e-14
