"""Whole Jacobians, by rows and by columns, against central differences."""

import numpy as np
import pytest

import orthotope as om
from orthotope.testing import randomize
from orthotope.testing.comparison import restore, snapshot

pytestmark = pytest.mark.usefixtures("unoptimised")

WALLS = {
    "cyclic": "cyclic",
    "open": "open",
    "fixed": om.Fixed(0.3),
    "clamp": om.Clamp(),
    "mirrors": om.Sides(om.Mirror("face", -1), om.Mirror("cell")),
    "values": om.Sides(om.Dirichlet(2), om.Neumann(0.5)),
    "robin": om.Sides(om.Robin(1, 2, 3), om.Clamp()),
}


def check(sim, wrt, of, kernel="step", steps=2):
    """Each entry of the Jacobian of one static by another, in both modes."""
    start, first = snapshot(sim), sim[wrt]

    def units(like):
        return np.eye(like.size).reshape(like.size, *like.shape)

    def result(change):
        restore(sim, start)
        sim[wrt] = first + change
        sim.run(kernel, steps)
        return sim[of].ravel()

    def tangent(direction):
        restore(sim, start)
        return sim.jvp(kernel, steps, tangents={wrt: direction})[of].ravel()

    expected = np.transpose([(result(1e-6 * e) - result(-1e-6 * e)) / 2e-6 for e in units(first)])
    assert abs(expected).max() > 1e-3
    tolerance = {"rtol": 1e-6, "atol": 1e-7 * max(abs(expected).max(), abs(sim[of]).max())}
    np.testing.assert_allclose(np.transpose([*map(tangent, units(first))]), expected, **tolerance)
    restore(sim, start)
    pullback = sim.vjp(kernel, steps, wrt=wrt)
    rows = [pullback({of: e})[wrt].ravel() for e in units(sim[of])]
    np.testing.assert_allclose(rows, expected, **tolerance)
    restore(sim, start)


def built(m, shape, boundary, backend="numpy", **options):
    arrays = [x for x in m._statics.values() if x.axes]
    sim = m.build(
        shape, boundary, backend=backend, override=dict.fromkeys(arrays, boundary), **options
    )
    randomize(sim)
    return sim


def of_one_array(function, shape, boundary, **fields):
    m = om.Machine("Once", len(shape))
    u = m.array("u", **fields)
    m.kernel(lambda b: b.store(u, function(b.load(u), b)), name="step")
    return built(m, shape, boundary)


@pytest.mark.parametrize("shape", [(4, 3), (1, 2)], ids=str)
@pytest.mark.parametrize("wall", WALLS)
def test_a_stencil_wider_than_its_axis_and_through_corners(wall, shape):
    sim = of_one_array(lambda u, b: om.sin(u[3, -1] * u[-2, 2]) + u * u[0, -3], shape, WALLS[wall])
    check(sim, "u", "u", steps=1)


VALUES = {
    "fill": lambda u, b: om.fill(u * u[1, 0], om.Dirichlet(1))[-2, 1] * u,
    "sum": lambda u, b: u * om.reduce(u[1, 0] * u, "sum", axis=0, interior=True)[0, 1],
    "margins": lambda u, b: u[0, 1] * om.reduce(u[-1, 0] ** 2, "sum", interior=False),
    "max": lambda u, b: u[1, 0] * om.reduce(u * u, "max", axis=1, interior=True)[-1, 0],
    "level": lambda u, b: u * om.at(u[0, 1], -1, axis=0),
    "scan": lambda u, b: om.scan(lambda c, x: om.sin(c) * x, u, om.at(u, 0, axis=0), axis=0)[-1, 1],
    "pair": lambda u, b: om.scan(
        lambda c, x: (c[1] * x, c[0] + u[1, 0]), u, (1.0, 2.0), axis=1, reverse=True
    )[0][0, 1],
    "solve": lambda u, b: om.solve_tridiagonal(u / 3, 9 + u, -u[0, 1], u[1, 0], axis=0, fill=False)[
        1, 0
    ],
    "gather": lambda u, b: om.gather(u, [b.index(0) + om.sin(9 * u), b.index(1) - 0.4], reach=1)[
        0, 1
    ],
}


@pytest.mark.parametrize("wall", ["cyclic", "open", "values"])
@pytest.mark.parametrize("name", VALUES)
def test_each_instruction(name, wall):
    check(of_one_array(VALUES[name], (3, 2), WALLS[wall]), "u", "u", steps=1)


@pytest.mark.parametrize("wall", ["cyclic", "fixed", "robin"])
def test_faces_and_a_solve_between_walls(wall):
    m = om.Machine("Faces", axes="x")
    h, v = m.array("h"), m.array("v", faces="x")

    @m.kernel
    def step(b):
        new = b.load(v) + b.load(h) * b.load(h)[-1] / b.spacing("x")
        b.store(v, new)
        b.store(h, om.solve_tridiagonal(-1, 4 + b.load(h), -1, new[1] - new, axis="x", fill=h))

    sim = built(m, 4, WALLS[wall], domain=[np.arange(5) ** 1.3])
    check(sim, "h", "v")
    check(sim, "v", "h")


@pytest.mark.parametrize("rule", [om.Fixed, om.Dirichlet, om.Neumann, lambda x: om.Robin(x, 1, x)])
def test_the_amounts_of_walls(rule):
    m = om.Machine("Amounts", 2)
    u, profile, level = m.array("u"), m.array("profile", axes=[1]), m.scalar("level", initial=0.7)

    @m.kernel
    def step(b):
        b.store(u, b.load(u)[-2, 1] * b.load(u)[1, -1])
        b.store(level, b.load(level) ** 2)

    sim = m.build((3, 2), [rule(profile), rule(level)], backend="numpy")
    randomize(sim)
    check(sim, "profile", "u")
    check(sim, "level", "u")


@pytest.mark.parametrize("wall", ["open", "clamp"])
def test_regions_and_components(wall):
    m = om.Machine("Regions", 1)
    q = m.array("q", components=2)

    @m.kernel
    def step(b):
        x, y = both = b.load(q)
        b.store(q, both[(1,)] * x, region=np.s_[::2])
        b.store(q, om.Vector([y[-1] * x, 1.0]), region=np.s_[-2:])

    check(built(m, 5, WALLS[wall]), "q", "q")


def test_a_long_vector_and_a_scalar_that_scales_it():
    m = om.Machine("Tracers", 1)
    q, rate = m.array("q", components=9), m.scalar("rate", initial=0.3)
    m.kernel(
        lambda b: b.store(q, (b.load(rate) * b.load(q) ** 2)[(1,)] + b.load(q)[3]), name="step"
    )
    sim = built(m, 2, om.Clamp(), backend="cpp")
    check(sim, "q", "q")
    check(sim, "rate", "q")


def test_tables_and_points(backend):
    m = om.Machine("Points", 2)
    u, n = m.array("u"), m.scalar("n", "int64")
    p, curve, traces = m.table("p", (2, 2)), m.table("curve", 4), m.table("traces", (2, 2))

    @m.kernel
    def step(b):
        t, now, places = b.load(u), b.load(n), b.load(p)
        found = om.sample_between(t, places)
        push = om.scatter_between(places, found * om.take(b.load(curve), now))
        b.store(u, om.interpolate(b.load(curve), t[1, 0]) + push)
        b.store(p, places + 0.05 * om.sin(found))
        b.store(curve, b.load(curve) * om.reduce(found, "max"))
        b.store(traces, found + om.take(b.load(traces), 0), at=now // 2)  # twice in one place
        b.store(traces, om.reduce(t, "sum"), at=(1, 0))
        b.store(n, now + 1)

    sim = built(m, (3, 3), om.Clamp(), backend)
    check(sim, "p", "traces", steps=3)
    if backend == "numpy":
        check(sim, "curve", "u", steps=3)
        check(sim, "u", "p", steps=3)
        check(sim, "traces", "traces", steps=3)


def test_a_point_that_lies_on_a_cell_has_the_slope_above_it():
    m = om.Machine("Knots", 1)
    u, p, curve = m.array("u"), m.table("p", (1, 1)), m.table("curve", 3)
    x, total = m.scalar("x", initial=1), m.scalar("total")

    @m.kernel
    def step(b):
        found = om.reduce(om.sample_between(b.load(u), b.load(p)), "sum")
        b.store(total, found + om.interpolate(b.load(curve), b.load(x)))

    sim = m.build(3, om.Clamp(), backend="numpy")
    sim["u"], sim["p"], sim["curve"] = [1, 4, 9], 1, [10, 20, 50]
    found = sim.gradient("step", of="total", wrt=["p", "x"])
    assert (found["p"].item(), found["x"]) == (5, 30)


@pytest.mark.parametrize("wall", ["cyclic", "fixed", "mirrors"])
def test_a_wide_scaled_stencil_whose_product_is_kept_between_calls(wall):
    m = om.Machine("Wide", 1)
    u, c = m.array("u"), m.array("c")

    @m.kernel
    def step(b):
        t = b.load(u)
        b.store(u, t + b.load(c) * sum(t[d] / (7 + d) for d in range(-4, 5)))

    sim = built(m, 6, WALLS[wall], backend="cpp" if wall == "fixed" else "numpy")
    check(sim, "c", "u", steps=3)
    assert "u_adjoint_scaled" in sim.explain()
