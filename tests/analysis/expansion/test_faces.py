"""Arrays on faces, against NumPy on arrays of n + 1 entries."""

import itertools

import numpy as np
import pytest
import sympy as sp
from helpers.walls import RULES, entry

import orthotope as om


def shifts(ndim=1, offsets=(-3, -1, 0, 1, 2)):
    """Stores each of two arrays, at each offset, in each of two places."""
    m = om.Machine("Shifts", axes=("y", "x")[-ndim:])
    sources = m.array("cells"), m.array("faces", faces="x")

    @m.kernel
    def step(b):
        for source, place in itertools.product(sources, ("", "x")):
            results = m.array(f"{source.name}{place}_", faces=place or (), components=len(offsets))
            b.store(results, [om.shift(b.load(source), -k, axis="x") for k in offsets])

    return m, offsets


@pytest.mark.parametrize("size", [1, 2, 7])
@pytest.mark.parametrize(("lower", "upper"), [*itertools.product(RULES, repeat=2)])
def test_each_rule_in_cells_and_on_faces(lower, upper, size):
    (m, offsets), rules = shifts(), (RULES[lower], RULES[upper])
    results = {"cellsx_": om.Clamp(), "facesx_": om.Clamp()}
    sim = m.build(size, om.Sides(*rules), override=results, backend="numpy")
    for name, count in [("cells", size), ("faces", size + 1)]:
        sim[name] = np.random.default_rng(count).random(count)
    sim.run("step")
    for name, place in itertools.product(("cells", "faces"), ("", "x")):
        line, found = sim[name], sim[f"{name}{place}_"]
        cells = range(size + bool(place))
        expected = [[entry(line, i + k, rules, name == "faces") for i in cells] for k in offsets]
        np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize("shape", [(3, 2), (5, 67)])
def test_compiled_back_ends_pad_faces_alike(backend, shape):
    (m, offsets), rules = shifts(2), (RULES["robin"], RULES["dirichlet"])
    boundary = {"x": om.Sides(*rules), "y": "cyclic"}
    sim = m.build(shape, boundary, backend=backend)
    sim["cells"], sim["faces"] = (
        np.random.default_rng(0).random((shape[0], shape[1] + k)) for k in (0, 1)
    )
    sim.run("step")
    for name in ("cells", "faces"):
        expected = [
            [
                [entry(row, i + k, rules, name == "faces") for i in range(shape[1])]
                for row in sim[name]
            ]
            for k in offsets
        ]
        np.testing.assert_allclose(sim[f"{name}_"], expected, rtol=1e-13)
        assert (sim[f"{name}x_"][..., -1] == 0.25).all()


def c_grid(dtype="float64"):
    m = om.Machine("Waves", axes=("y", "x"))
    h, u, v = m.array("h", dtype), m.array("u", dtype, faces="x"), m.array("v", dtype, faces="y")

    @m.kernel
    def step(b):
        old = b.load(h)
        east = om.fill(b.load(u) - 0.25 * (old - old[0, -1]), u)
        north = om.fill(b.load(v) - 0.25 * (old - old[-1, 0]), v)
        b.store(u, east)
        b.store(v, north)
        b.store(h, old - 0.25 * (east[0, 1] - east + north[1, 0] - north))

    walls = {"u": {"x": om.Dirichlet(0)}, "v": {"y": om.Fixed(0)}}
    return m, {"boundary": om.Mirror("face"), "override": walls}


@pytest.mark.parametrize("schedule", [None, om.Schedule(tile=(4, 16), steps_per_pass=3)])
def test_a_c_grid(backend, schedule):
    m, walls = c_grid()
    sim = m.build((19, 45), **walls, backend=backend, schedule=schedule, math="strict")
    sim["h"] = h = np.random.default_rng(0).random((19, 45))
    u, v = np.zeros((19, 46)), np.zeros((20, 45))
    for _ in range(7):
        u[:, 1:-1] -= 0.25 * np.diff(h, axis=1)
        v[1:-1] -= 0.25 * np.diff(h, axis=0)
        h = h - 0.25 * (np.diff(u, axis=1) + v[1:] - v[:-1])
    sim.run("step", 7)
    assert sim.shape == (19, 45)
    for name, expected in {"h": h, "u": u, "v": v}.items():
        np.testing.assert_array_equal(sim[name], expected)


def test_a_c_grid_keeps_its_time_tiles():
    m, walls = c_grid()
    plan = m.build((2048, 2048), **walls, backend="cpp")._engine.plan
    assert not plan.barriers(step := plan.program.routine("step"))
    assert plan.tilings[step][1].steps > 1


def test_a_cyclic_axis_has_as_many_faces_as_cells():
    sim = c_grid()[0].build((3, 4), ["cyclic", om.Clamp()], backend="numpy")
    assert [sim[name].shape for name in "huv"] == [(3, 4), (3, 5), (3, 4)]


@pytest.mark.parametrize("boundary", [om.Clamp(), "open"])
def test_reductions_count_the_entries_of_their_own_place(backend, boundary):
    m = om.Machine("Totals", axes=("y", "x"))
    h, u, depth = m.array("h"), m.array("u", faces="x"), m.array("depth", axes="y")
    values = {
        "cells": (lambda b: b.load(h), lambda h, u: h),
        "faces": (lambda b: b.load(u) * b.load(depth), lambda h, u: 2 * u),
        "mixed": (lambda b: b.load(u) * b.load(h), lambda h, u: u[:, :-1] * h),
        "shifted": (lambda b: b.load(u)[0, 1], lambda h, u: u[:, 1:]),
        "count": (lambda b: 1.0, lambda h, u: np.ones_like(h)),
        "size": (lambda b: b.size("x") + b.load(u), lambda h, u: u + 5),
    }

    @m.kernel
    def step(b):
        for name, (value, _) in values.items():
            b.store(m.scalar(name), om.reduce(value(b), "sum", interior=True))
            b.store(
                m.array(f"{name}_", axes="y"), om.reduce(value(b), "min", axis="x", interior=True)
            )
            b.store(m.array(f"{name}_last", axes="y"), om.at(value(b), -1, axis="x"))

    sim = m.build((3, 5), boundary, backend=backend)
    sim["h"], sim["u"], sim["depth"] = (
        1 + np.arange(15).reshape(3, 5),
        30 - np.arange(18).reshape(3, 6),
        2,
    )
    sim.run("step")
    for name, (_, value) in values.items():
        expected = value(sim["h"], sim["u"])
        assert sim[name] == expected.sum()
        assert sim[f"{name}_"].tolist() == expected.min(1).tolist()
        assert sim[f"{name}_last"].tolist() == expected[:, -1].tolist()


def test_an_open_axis_has_margins_beyond_the_last_face(backend):
    m = om.Machine("Open", 1)
    h, u, total = m.array("h"), m.array("u", faces=0), m.scalar("total")

    @m.kernel
    def step(b):
        b.store(u, b.load(h) - b.load(h)[-1])
        b.store(h, b.load(u)[1] - b.load(u))
        b.store(total, om.reduce(b.load(h), "sum", interior=False))

    sim = m.build(3, "open", backend=backend)
    assert sim.margins == ((1, 1),)
    sim.write("h", [1, 2, 4, 8, 16], margins=True)
    sim["u"] = [0, 1, 3, 6]
    sim.run("step")
    assert sim.read("u", margins=True).tolist() == [0, 1, 2, 4, 8, 0]
    assert (sim["h"].tolist(), sim["total"]) == ([1, 2, 3], 31)


@pytest.mark.parametrize(
    "region", np.s_[:, -1, 4, 1:-1, -2:, ::-2, 5:1:-1, -1:-4:-1, -5:5:3], ids=str
)
def test_a_region_counts_from_the_end_of_its_own_array(region):
    m = om.Machine("Regions", 1)
    arrays = m.array("h"), m.array("u", faces=0)
    m.kernel(lambda b: [b.store(x, 1 + b.index(0), region=region) for x in arrays], name="step")
    sim = m.build(5, om.Clamp(), backend="numpy")
    sim.run("step")
    for name, count in [("h", 5), ("u", 6)]:
        expected = np.zeros(count)
        expected[region] = (1 + np.arange(count))[region]
        assert sim[name].tolist() == expected.tolist()


@pytest.mark.parametrize("reverse", [False, True])
def test_scans_run_over_the_entries_of_their_own_place(backend, reverse):
    m = om.Machine("Scans", axes=("z", "x"))
    h, w, edges = m.array("h"), m.array("w", faces="z"), m.array("edges", faces="z")

    @m.kernel
    def step(b):
        sums = [
            om.scan(lambda c, x: c + x, b.load(x), 0, axis="z", reverse=reverse) for x in (h, w)
        ]
        b.store(h, sums[0])
        b.store(w, sums[1])
        b.store(edges, sums[0] if reverse else sums[0][-1, 0])

    sim = m.build((4, 9), om.Clamp(), backend=backend)
    sim["h"], sim["w"] = h0, w0 = [np.random.default_rng(n).random((n, 9)) for n in (4, 5)]
    sim.run("step")
    order = slice(None, None, -1 if reverse else 1)
    for name, expected in {
        "h": h0,
        "w": w0,
        "edges": np.pad(h0[order], [(1, 0), (0, 0)])[order],
    }.items():
        np.testing.assert_allclose(sim[name], np.cumsum(expected[order], 0)[order], rtol=1e-14)


@pytest.mark.parametrize("faces", [(), "z", "x"])
@pytest.mark.parametrize("rule", ["dirichlet", "neumann", "robin", "even"])
def test_a_solve_meets_its_walls(backend, faces, rule):
    """The rows hold with the cells outside that a load of the solution finds."""
    m = om.Machine("Solve", axes=("z", "x"))
    u, k, _ = m.array("u", faces=faces), m.array("k", faces=faces), m.array("w", faces=("z", "x"))

    @m.kernel
    def step(b):
        b.store(u, om.solve_tridiagonal(-b.load(k), 3 * b.load(k), -1, b.load(u), axis="z", fill=u))

    rules = RULES[rule], RULES["robin"]
    sim = m.build(
        (6, 5), [om.Sides(*rules), om.Clamp()], override={"k": om.Clamp()}, backend=backend
    )
    sim["u"], sim["k"] = rhs, k0 = 1 + np.random.default_rng(0).random((2, *sim["u"].shape))
    sim.run("step")
    rows = range(len(rhs))
    x = np.array(
        [
            [entry(line, i, rules, faces == "z") for line in sim["u"].T]
            for i in (-1, *rows, len(rhs))
        ]
    )
    is_held = faces == "z" and rule == "dirichlet"
    np.testing.assert_allclose(
        (k0 * (3 * x[1:-1] - x[:-2]) - x[2:])[is_held:], rhs[is_held:], rtol=1e-12
    )


def test_views_bindings_and_peeks_show_each_place(backend):
    m = om.Machine("Places", 1)
    h, u = m.array("h"), m.array("u", faces=0)

    @m.kernel
    def step(b):
        b.store(u, b.name(b.load(u) + 1, "more"))
        b.store(h, b.name(b.load(u)[1] - b.load(u), "change"))

    sim = m.build(3, om.Clamp(), backend=backend)
    sim.bind("h", cells := np.zeros(3))
    sim.bind("u", faces := np.array([1.0, 2, 4, 8]))
    assert sim.peek("step", "more").tolist() == [2, 3, 5, 9]
    assert sim.peek("step", "change").tolist() == [1, 2, 4]
    sim.run("step")
    assert (cells.tolist(), faces.tolist()) == ([1, 2, 4], [2, 3, 5, 9])
    sim.bind("h", None)
    assert sim.view("h").shape == (3,) and sim["h"].tolist() == [1, 2, 4]


def test_a_point_may_lie_on_the_last_face(backend):
    m = om.Machine("Points", 1)
    u, where, found = m.array("u", faces=0), m.table("where", (3, 1)), m.table("found", 3)
    m.kernel(lambda b: b.store(found, om.sample_between(b.load(u), b.load(where))), name="step")
    sim = m.build(3, om.Mirror("face"), backend=backend)
    sim["u"], sim["where"] = [1, 2, 4, 8], [[2.5], [3], [3.25]]
    sim.run("step")
    assert sim["found"].tolist() == [6, 8, 7]


def test_mixing_up_places_is_refused():
    m, walls = c_grid()
    sim = m.build((3, 4), **walls, backend="numpy")
    with pytest.raises(ValueError, match=r"(?s)shape \(3, 5\).*lies on the faces of axis 'x'"):
        sim["u"] = np.zeros((3, 4))
    with pytest.raises(ValueError, match="lies in the cells"):
        sim["h"] = np.zeros((3, 5))
    with pytest.raises(ValueError, match="faces of axis 'y', which it lacks"):
        m.array("w", axes="x", faces="y")


def test_a_wall_may_not_hold_a_coefficient_in_silence():
    m = om.Machine("Rod", 1)
    t, k = m.array("t"), m.array("k", faces=0)

    @m.kernel
    def step(b):
        flux = b.load(k) * (b.load(t) - b.load(t)[-1])
        b.store(t, b.load(t) + flux[1] - flux)

    with pytest.raises(ValueError, match="'k', a coefficient"):
        m.build(4, om.Dirichlet(0), backend="numpy")
    m.build(4, om.Dirichlet(0), override={"k": om.Neumann(1)}, backend="numpy")


def line(body, data, boundary="cyclic", backend="numpy"):
    """`body` gets the builder, the cells h, the faces u and the scalar s."""
    m = om.Machine("Line", axes="x")
    statics = m.array("h"), m.array("u", faces="x"), m.scalar("s")
    m.kernel(lambda b: body(b, *statics), name="step")
    sim = m.build(len(data["h"]), boundary, backend=backend)
    for name, values in data.items():
        sim[name] = values
    sim.run("step")
    return sim


def slope(v, **options):
    x = sp.Symbol("x")
    return om.discretize(sp.Function("f")(x).diff(x), {sp.Function("f"): v}, (x,), **options)


@pytest.mark.parametrize("boundary", ["cyclic", om.Mirror("face")], ids=str)
def test_what_is_discretized_on_faces_lies_there(backend, boundary):
    def step(b, h, u, s):
        new = b.load(u) - slope(b.load(h), on=u)
        b.store(h, slope(new))
        b.store(s, om.reduce(new, "max"))

    last = [9] * (boundary != "cyclic")
    sim = line(step, {"h": [0, 0, 1, 0, 0], "u": [0] * 5 + last}, boundary, backend)
    assert sim["h"].tolist() == [0, -1, 2, -1, sum(last)] and sim["s"] == max([1, *last])


def test_a_field_whose_place_is_unclear_is_refused():
    def divergence(flux):
        step = lambda b, h, u, _: b.store(h, slope(flux(b.load(h), b.load(u), u)))  # noqa: E731
        return line(step, {"h": [0, 0, 2, 0, 0], "u": 1})["h"].tolist()

    for flux in (lambda h, u, _: u * h[-1], lambda h, u, _: u * h, lambda h, u, _: u[1]):
        with pytest.raises(
            ValueError, match=r"nothing says whether f\(x\) lies in the cells of axis 'x'"
        ):
            divergence(flux)
    assert divergence(lambda h, u, faces: om.fill(u * h[-1], faces)) == [0, 0, 2, -2, 0]
    assert divergence(lambda h, u, _: h * (u + u[1]) / 2) == [0, 1, 0, -1, 0]


def test_a_scan_or_a_solve_that_is_stored_on_faces_makes_them_all(backend):
    def rise(b, h, u, _):
        below = om.fill(b.load(h), om.Fixed(0))[-1]
        b.store(u, 2 * om.scan(lambda total, x: total + x, below, 0, axis="x"))

    def solve(b, h, u, _):
        known = b.load(u) + b.load(h) - b.load(h)[-1]
        b.store(u, om.solve_tridiagonal(-1, 3, -1, known, axis="x", fill=False))

    data = {"h": [1, 2, 3], "u": [1, 1, 2, 9]}
    assert line(rise, data, om.Clamp(), backend)["u"].tolist() == [0, 2, 6, 12]
    np.testing.assert_allclose(line(solve, data, om.Clamp(), backend)["u"], [1, 2, 3, 4], 1e-14)


def test_the_spare_column_of_a_solve_cannot_fail(backend):
    m = om.Machine("Columns", 2)
    u, _ = m.array("u"), m.array("w", faces=0)

    @m.kernel
    def step(b):
        diagonal = 4e18 + b.load(u)
        b.store(u, om.solve_tridiagonal(1e18, diagonal, 0, diagonal, axis=1, fill=False))

    sim = m.build((2, 2), om.Clamp(), backend=backend)
    sim.run("step")
    np.testing.assert_allclose(sim["u"], [[1, 0.75]] * 2, 1e-15)
