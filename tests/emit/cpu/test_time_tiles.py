"""Time tiles go on through reductions, profiles, scans and fills, and change no result."""

from fractions import Fraction

import numpy as np
import pytest
from helpers.plans import cpu_plan, plan_of

import orthotope as om


def smooth(u):
    return (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1]) / 4


def diagnosed():
    m = om.Machine("Diagnosed", 2)
    u, history = m.array("u"), m.table("history", 40)
    peak, highest, total, time = map(m.scalar, ["peak", "highest", "total", "time"])
    n = m.scalar("n", "int64")

    @m.kernel
    def step(b):
        new = smooth(b.load(u)) + b.load(time)
        top = om.reduce(new, "max")
        b.store(u, new)
        b.store(time, b.load(time) + 0.125)
        b.store(n, b.load(n) + 1)
        b.store(peak, top)
        b.store(highest, om.maximum(b.load(highest), b.load(peak) - b.load(time)))
        b.store(total, om.reduce(new, "sum"))
        b.store(history, top, at=b.load(n))

    @m.kernel
    def rescale(b):
        b.store(u, b.load(u) / b.load(peak))

    m.sequence("both", "step", "step", "rescale")
    return m


def with_profile():
    m = om.Machine("Profile", 2)
    u, forcing, top = m.array("u"), m.array("forcing", axes=(0,)), m.array("top", axes=(0,))

    @m.kernel
    def step(b):
        b.store(u, smooth(b.load(u)) + b.load(forcing)[1, 0] - b.load(top) / 8)
        b.store(forcing, b.load(forcing)[-1, 0] / 2 + 1)
        b.store(top, om.reduce(b.load(u)[1, 0], "max", axis=1))

    return m


def of_one_array(update):
    m = om.Machine("One", 2)
    u = m.array("u")
    m.kernel(lambda b: b.store(u, update(b.load(u))), name="step")
    return m


MACHINES = {
    "reductions": diagnosed,
    "profiles": with_profile,
    "a scan": lambda: of_one_array(lambda u: om.scan(om.maximum, smooth(u), 0, axis=1) / 2 + u),
    "a fill": lambda: of_one_array(lambda u: smooth(om.fill(smooth(u) + 1, om.Dirichlet(1)))),
    "a far value": lambda: of_one_array(lambda u: (x := om.buffered(smooth(u)))[0, 20] - x / 2),
}


def states(m, routine, steps, boundary, **options):
    for backend in ("numpy", "cpp"):
        sim = m.build((150, 70), boundary, backend=backend, math="strict", **options)
        sim["u"] = np.random.default_rng(0).random(sim.shape)
        sim.run(routine, steps)
        yield sim


def assert_same(expected, got):
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], 1e-13 * (name == "total"), 0)


@pytest.mark.parametrize("name", MACHINES)
def test_steps_share_a_time_tile_and_keep_their_results(name):
    m, walls = MACHINES[name](), om.Mirror("face")
    for boundary, depth, threads in [(walls, 5, 2), (["cyclic", walls], 16, 3), (walls, 2, 1)]:
        schedule = om.Schedule(tile=(7, 32), steps_per_pass=depth)
        expected, got = states(m, "step", 23, boundary, schedule=schedule, threads=threads)
        assert_same(expected, got)
        plan, step = plan_of(got), got._routine("step")
        assert (plan.tilings[step][1].steps, plan.barriers(step)) == (depth, [])


@pytest.mark.parametrize("name", MACHINES)
def test_the_cost_model_takes_such_time_tiles_on_a_large_grid(name):
    plan = cpu_plan(MACHINES[name](), (16384, 1024), om.Mirror("face"))
    assert plan.tilings[plan.program.named["step"]][1].steps > 1


def test_work_on_the_grid_waits_for_a_total_that_it_reads():
    schedule = om.Schedule(tile=(7, 32), steps_per_pass=4)
    expected, got = states(diagnosed(), "both", 9, om.Clamp(), schedule=schedule)
    assert_same(expected, got)
    assert [each.what for each in plan_of(got).barriers(got._routine("both"))] == ["a reduction"]


def test_a_failure_leaves_the_totals_of_the_last_whole_step():
    schedule, found = om.Schedule(tile=(7, 32), steps_per_pass=16), []
    for sim in states(diagnosed(), "step", 0, om.Clamp(), schedule=schedule):
        with pytest.raises(IndexError):
            sim.run("step", 50)
        found.append(sim)
    assert_same(*found)


def test_a_float_sum_has_the_same_bits_whatever_the_time_tiles_and_threads():
    totals = set()
    for depth, threads, calls in [(1, 1, [38]), (4, 2, [38]), (16, 3, [5, 32, 1]), (32, 2, [38])]:
        schedule = om.Schedule(tile=(7, 32), steps_per_pass=depth)
        sim = diagnosed().build((150, 70), om.Clamp(), schedule=schedule, threads=threads)
        sim["u"] = np.random.default_rng(0).standard_cauchy(sim.shape)
        for steps in calls:
            sim.run("step", steps)
        totals.add(float(sim["total"]))
    assert len(totals) == 1


@pytest.mark.parametrize("terms", [
    [1e308, 1.0, -1e308, 2.0**-1074],
    [-(2.0**-1074), -(2.0**-1060), 2.0**-1022],
    [-0.1, -1e30, 7.25, 1e30],
    [1.7e308, 1.7e308, -1.7e308],
    [1.7e308, 1.7e308],
    [np.inf, 1.0],
    [np.inf, -np.inf],
    [-0.0, -0.0],
    np.random.default_rng(0).standard_cauchy(5000) ** 9,
])  # fmt: skip
def test_the_sums_of_rows_are_added_exactly(terms):
    m = om.Machine("Sum", 2)
    u, total = m.array("u"), m.scalar("total")
    m.kernel(lambda b: b.store(total, om.reduce(b.load(u), "sum")), name="add")
    sim = m.build((len(terms), 1), "cyclic", backend="cpp")
    sim["u"] = np.reshape(terms, sim.shape)
    sim.run("add")
    exact = sum(map(Fraction, terms)) if np.isfinite(terms).all() else sum(terms)
    expected = np.inf if exact > np.finfo(float).max else float(exact)
    np.testing.assert_allclose(sim["total"], expected, rtol=2.0**-52)


def test_a_cell_has_the_same_bits_wherever_it_lies_in_a_tile(each_compiler):
    weights = np.random.default_rng(0).random((3, 3))

    def update(u):
        terms = (w * u[i - 1, j - 1] for (i, j), w in np.ndenumerate(weights))
        return om.exp(-sum(terms)) * u + u[0, 1] * u[1, 0]

    data, results = np.random.default_rng(1).random((11, 45)), set()
    for shift, tile in enumerate([None, None, (3, 45), (11, 21), (2, 2)]):
        sim = of_one_array(update).build(data.shape, "cyclic", schedule=om.Schedule(tile=tile))
        sim["u"] = np.roll(data, shift, (0, 1))
        sim.run("step", 2)
        results.add(np.roll(sim["u"], -shift, (0, 1)).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("sources", [4, 12])
def test_totals_that_wait_in_one_pass_keep_apart_whatever_comes_between(sources):
    m = om.Machine("Sources", 2)
    u, total, p = m.array("u", "int64"), m.scalar("total", "int64"), m.table("p", (1, 2), "int32")
    add = m.kernel(lambda b: b.store(u, b.load(u)[1, 0] + om.scatter(b.load(p), 1)), name="add")
    count = m.kernel(
        lambda b: b.store(total, b.load(total) + om.reduce(b.load(u), "sum")), name="c"
    )
    m.sequence("step", *[add] * sources, count)
    sim = m.build((16, 16), "cyclic", schedule=om.Schedule(steps_per_pass=16))
    sim.run("step", 30)
    assert sim["total"] == sources * sum(range(31))
