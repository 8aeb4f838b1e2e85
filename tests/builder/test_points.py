"""Sources and receivers, on cells and between them, against NumPy."""

import numpy as np
import pytest
from helpers.numbers import RANDOM
from helpers.plans import plan_of
from numpy.testing import assert_array_equal

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")

SOURCES = [[3, 5], [0, 0], [3, 5], [39, 69], [40, 2], [-1, 3], [3, 5]]
RECEIVERS = [[3, 6], [0, 69], [39, 0], [99, -7], [20, 33]]


def shot():
    m = om.Machine("Shot", 2)
    u, old, n = m.array("u", "float32"), m.array("old", "float32"), m.scalar("n", "int64")
    sources, receivers = (m.table(name, (None, 2), "int32") for name in ("sources", "receivers"))
    wavelets = m.table("wavelets", (12, 7), "float32")
    traces, earlier = (m.table(name, (13, 5), "float32") for name in ("traces", "earlier"))

    @m.kernel
    def advance(b):
        now, t = b.load(n), b.load(u)
        pushed = om.scatter(b.load(sources), om.take(b.load(wavelets), now))
        new = (t[1, 0] + t[-1, 0] + t[0, 1] + t[0, -1]) / 2 - b.load(old) + pushed - pushed[0, -1]
        b.store(u, new)
        b.store(old, t)
        b.store(traces, om.sample(new, b.load(receivers)), at=now)

    @m.kernel
    def listen(b):
        b.store(earlier, om.sample(b.load(old)[1, 1], b.load(receivers)), at=b.load(n))
        b.store(n, b.load(n) + 1)

    m.sequence("step", advance, listen)
    return m


@pytest.mark.parametrize("boundary", ["cyclic", om.Fixed(0)], ids=["cyclic", "walls"])
def test_sources_and_receivers_share_passes_and_give_numpys_bits(backend, boundary):
    schedule = om.Schedule(tile=(4, 32), steps_per_pass=3, block=(1, 32), cells=(1, 2))
    sizes = {"sources": (7, 2), "receivers": (5, 2)}
    sim = shot().build(
        (40, 70),
        boundary,
        backend=backend,
        math="strict",
        sizes=sizes,
        schedule=schedule,
        threads=2,
    )
    sources, receivers = np.mod(SOURCES, (40, 70)), np.mod(RECEIVERS, (40, 70))
    sim["sources"] = SOURCES if boundary == "cyclic" else sources
    sim["receivers"] = RECEIVERS if boundary == "cyclic" else receivers
    sim["wavelets"] = wavelets = np.float32(RANDOM.normal(0, 10, (12, 7)) ** 3)
    sim["u"] = u = RANDOM.random((40, 70), "float32")
    sim.run("step", 13)

    def moved(field, down, right):
        padded = np.pad(field, 1, "wrap" if boundary == "cyclic" else "constant")
        return padded[1 + down : 41 + down, 1 + right : 71 + right]

    old, traces, earlier = 0 * u, [], []
    cells = tuple(receivers.T)
    for n in range(13):
        pushed = np.zeros_like(u)
        for (i, j), amount in zip(sources, wavelets[min(n, 11)], strict=True):
            pushed[i, j] += amount
        around = moved(u, 1, 0) + moved(u, -1, 0) + moved(u, 0, 1) + moved(u, 0, -1)
        u, old = around / 2 - old + pushed - moved(pushed, 0, -1), u
        traces.append(u[cells])
        earlier.append(moved(old, 1, 1)[cells])
    assert_array_equal(sim["u"], u)
    assert_array_equal(sim["traces"], traces)
    assert_array_equal(sim["earlier"], earlier)
    if backend != "numpy":
        plan, step = plan_of(sim), sim._routine("step")
        assert plan.choices(step, many_steps=True)[0].steps_per_pass == 3
        assert not plan.barriers(step) and (backend == "cuda" or not plan.waiting)


def test_a_later_scatter_leaves_the_points_of_a_waiting_stage_alone(backend):
    m = om.Machine("Twice", 1)
    u, points = m.array("u"), m.table("points", (1, 1), "int32")

    @m.kernel
    def step(b):
        v = om.scatter(b.load(points), 1.0)
        for _ in range(2):  # each ends a stage
            v = om.fill(v * 2, om.Clamp())[1]
        b.store(u, v + om.scatter(b.load(points), 5.0))

    sim = m.build(5, om.Clamp(), backend=backend, schedule=om.Schedule(steps_per_pass=2))
    sim["points"] = 3
    sim.run("step", 2)
    assert sim["u"].tolist() == [0, 4, 0, 5, 0]


@pytest.mark.quick
def test_points_between_cells_are_exact_for_a_plane_and_keep_the_total(backend):
    m = om.Machine("Between", 2)
    u, places, heard = m.array("u"), m.table("places", (3, 2)), m.table("heard", 3)

    @m.kernel
    def echo(b):
        found = om.sample_between(b.load(u), b.load(places))
        b.store(heard, found)
        b.store(u, om.scatter_between(b.load(places), found))

    sim = m.build((4, 6), [om.Clamp(), "cyclic"], backend=backend)
    sim["u"], sim["places"] = (
        np.add.outer(10 * np.arange(4), np.arange(6)),
        [[0.5, 1.25], [3, 2], [1, 5.5]],
    )
    sim.run("echo")
    assert sim["heard"].tolist() == [6.25, 32, 12.5]
    expected = np.zeros((4, 6))
    expected[:2, 1:3], expected[3, 2], expected[1, [5, 0]] = [6.25 * 3 / 8, 6.25 / 8], 32, 6.25
    assert_array_equal(sim["u"], expected)


def test_positions_on_a_cell_take_nothing_from_its_neighbours():
    m = om.Machine("Edges", 1)
    u, places, heard = m.array("u"), m.table("places", (4, 1)), m.table("heard", 4)

    @m.kernel
    def echo(b):
        b.store(heard, om.sample_between(b.load(u), b.load(places)))
        b.store(u, om.scatter_between(b.load(places), 1.0))

    sim = m.build(4, om.Clamp(), backend="numpy")
    sim["u"], sim["places"] = [5, 6, np.inf, 8], [[0], [1], [3], [1]]
    sim.run("echo")
    assert (sim["heard"].tolist(), sim["u"].tolist()) == ([5, 6, 8, 6], [1, 2, 0, 1])
