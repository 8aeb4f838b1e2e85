"""The walls of a tridiagonal system: each rule, and when a solve must say that it has none."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")


def implicit(fill, lower=-1.0, components=None):
    m = om.Machine("Implicit", 2)
    u, given = m.array("u", components=components), m.array("given")
    statics = {
        "u": u,
        "level": m.scalar("level", initial=3),
        "profile": m.array("profile", axes=(1,)),
    }

    @m.kernel
    def step(b):
        a = b.load(given) if lower == "given" else lower(b) if callable(lower) else lower
        c = om.where(b.index(0) == b.size(0) - 1, 0, -0.5) if lower != -1 else -0.5
        options = {} if fill is None else {"fill": fill(statics) if callable(fill) else fill}
        b.store(u, om.solve_tridiagonal(a, 3, c, b.load(u), axis=0, **options))

    return m, statics


def residual(x, rhs, below, above):
    padded = np.concatenate([below[None], x, above[None]])
    return -padded[:-2] + 3 * x - 0.5 * padded[2:] - rhs


GHOSTS = [
    (om.Fixed(2), lambda edge, inner: 2 + 0 * edge),
    (om.Clamp(), lambda edge, inner: edge),
    (om.Mirror("face", -1), lambda edge, inner: -edge),
    (om.Mirror("cell"), lambda edge, inner: inner),
    (om.Mirror("cell", -1), lambda edge, inner: -inner),
    (om.Dirichlet(2), lambda edge, inner: 4 - edge),
    (om.Neumann(2), lambda edge, inner: edge + 2),
]


@pytest.mark.parametrize("levels", [1, 2, 7])
@pytest.mark.parametrize("first", range(len(GHOSTS)))
def test_a_solve_meets_the_walls_that_it_is_given(first, levels):
    (lower, below), (upper, above) = GHOSTS[first], GHOSTS[first - 2]
    walls = [om.Sides(lower, upper), "cyclic"]
    for fill, boundary in [(lambda s: s["u"], walls), (walls, [om.Clamp(), "cyclic"])]:
        sim = implicit(fill)[0].build((levels, 3), boundary, backend="numpy")
        sim["u"] = rhs = np.random.default_rng(0).random((levels, 3))
        sim.run("step")
        x, inner = sim["u"], min(levels - 1, 1)
        ghosts = below(x[0], x[inner]), above(x[-1], x[-1 - inner])
        assert_allclose(residual(x, rhs, *ghosts), 0, atol=1e-14)


def test_each_component_of_a_solve_has_its_own_walls_which_may_be_statics(backend):
    m, statics = implicit(lambda s: s["u"], components=10)
    walls = om.Sides(om.Dirichlet(statics["profile"]), om.Fixed(statics["level"]))
    override = {("u", 4): om.Neumann(0)}
    sim = m.build((5, 20), [walls, om.Clamp()], override=override, backend=backend)
    sim["u"] = rhs = np.random.default_rng(0).random((10, 5, 20))
    sim["profile"] = profile = np.arange(20.0)
    sim.run("step")
    for k, x in enumerate(sim["u"]):
        ghosts = (x[0], x[-1]) if k == 4 else (2 * profile - x[0], np.full(20, 3))
        assert_allclose(residual(x, rhs[k], *ghosts), 0, atol=1e-13)


@pytest.mark.parametrize("wall", [om.Neumann(0), om.Dirichlet(1)], ids=repr)
def test_a_solve_that_reaches_a_wall_must_say_whether_it_applies(wall):
    def solved(**options):
        m = om.Machine("Ones", 1)
        u = m.array("u")
        options = {name: u if x == "u" else x for name, x in options.items()}
        m.kernel(
            lambda b: b.store(u, om.solve_tridiagonal(-1, 3, -1, 1, axis=0, **options)), "step"
        )
        sim = m.build(4, wall, backend="numpy")
        sim.run("step")
        return sim["u"]

    with pytest.raises(ValueError, match=r"(?s)reaches the wall.*fill=False") as caught:
        solved()
    assert caught.value.at.file == __file__
    assert_allclose(solved(fill="u"), 1)
    assert_allclose(solved(fill=False), [0.6, 0.8, 0.8, 0.6])


@pytest.mark.parametrize(("lower", "boundary"), [
    (-1, "open"),
    (-1, om.Fixed(0)),
    (lambda b: -om.where(b.index(0) == 0, 0, om.cos(b.index(1) * 0)), om.Dirichlet(1)),
    (lambda b: -1.0 * (b.index(0) > 0) * om.cos(b.index(1) * 0), om.Clamp()),
])  # fmt: skip
def test_a_solve_need_not_say_so_where_no_wall_would_change_it(lower, boundary):
    sim = implicit(None, lower)[0].build((4, 2), boundary, backend="numpy")
    sim["u"] = 1
    sim.run("step")
    assert_allclose(residual(sim["u"], 1, np.zeros(2), np.zeros(2)), 0, atol=1e-15)


def test_a_solve_cannot_have_a_wall_on_an_open_axis():
    with pytest.raises(ValueError, match="wall on axis 0, which is open"):
        implicit(om.Dirichlet(1))[0].build((4, 2), "open", backend="numpy")


def test_the_walls_of_an_array_that_the_solve_does_not_reach_are_no_matter():
    m = om.Machine("Two", 1)
    u, age = m.array("u"), m.array("age")

    @m.kernel
    def step(b):
        b.store(u, om.solve_tridiagonal(-1, 3, -1, 1, axis=0))
        b.store(age, b.load(age)[1] + 1)

    sim = m.build(4, om.Fixed(0), override={"age": om.Clamp()}, backend="numpy")
    sim.run("step")
    assert_allclose(sim["u"], [0.6, 0.8, 0.8, 0.6])


def test_end_rows_that_come_from_data_are_looked_at_in_the_run(backend):
    sim = implicit(None, "given")[0].build((4, 2), om.Clamp(), backend=backend)
    sim["u"], sim["given"] = 1, [[0, -1]] + [[-1, -1]] * 3
    with pytest.raises(ValueError, match="reaches the wall"):
        sim.run("step")
    assert_array_equal(sim["u"], 1)
    sim.view("given")[0] = 0
    sim.run("step")
    assert_allclose(residual(sim["u"], 1, np.zeros(2), np.zeros(2)), 0, atol=1e-15)
