"""om.gather, against NumPy and SciPy."""

import itertools

import numpy as np
import pytest
from helpers.walls import RULES, entry
from scipy import ndimage

import orthotope as om

RANDOM = np.random.default_rng(0)


def gathered(
    data, positions, boundary, backend="numpy", of=lambda v, b: v, faces=(), build=None, **options
):
    m = om.Machine("Gather", data.ndim)
    u = m.array("u", data.dtype, faces=faces)
    places = m.array("places", positions.dtype, components=data.ndim)

    @m.kernel
    def step(b):
        found = om.gather(of(b.load(u), b), b.load(places), **options)
        b.store(m.array("found", found.dtype), found)

    sim = m.build(positions.shape[1:], boundary, backend=backend, **build or {})
    sim["u"], sim["places"] = data, positions
    sim.run("step")
    return sim["found"]


@pytest.mark.parametrize("faces", [(), 0])
@pytest.mark.parametrize("size", [1, 2, 9])
@pytest.mark.parametrize(("lower", "upper"), [*itertools.product(RULES, repeat=2)])
def test_integers_read_through_the_walls(lower, upper, size, faces):
    rules, on_faces = (RULES[lower], RULES[upper]), faces == 0
    if on_faces and "robin" in (lower, upper):
        with pytest.raises(ValueError, match="cannot read through Robin"):
            gathered(np.ones(size + 1), np.zeros((1, size), int), om.Sides(*rules), faces=0)
        return
    repeats = {lower, upper} <= {"even", "odd"} or {lower, upper} & {"clamp", "fixed"}
    far = 5 * size if repeats else size
    data, cells = RANDOM.random(size + on_faces), np.arange(-far, size + far).reshape(-1, size)
    m = om.Machine("Gather", 2)
    u, found = m.array("u", axes=1, faces=1 if on_faces else ()), m.array("found")
    m.kernel(
        lambda b: b.store(found, om.gather(b.load(u), {1: b.index(0) * size + b.index(1) - far})),
        name="step",
    )
    sim = m.build(cells.shape, ["cyclic", om.Sides(*rules)], backend="numpy")
    sim["u"] = data
    sim.run("step")
    expected = [entry(data, i, rules, on_faces) for i in cells.flat]
    np.testing.assert_allclose(sim["found"].ravel(), expected, rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize("reach", [None, 3])
@pytest.mark.parametrize(
    ("boundary", "mode"),
    [
        ("cyclic", "grid-wrap"),
        (om.Clamp(), "nearest"),
        (om.Mirror("face"), "reflect"),
        (om.Fixed(2), "grid-constant"),
    ],
    ids=str,
)
def test_floats_interpolate_as_scipy_does(backend, boundary, mode, reach):
    data = RANDOM.random((7, 45))
    positions = np.indices(data.shape) + RANDOM.uniform(-1, 1, (2, 7, 45)) * (reach or 100)
    expected = ndimage.map_coordinates(data, positions, order=1, mode=mode, cval=2)
    np.testing.assert_allclose(
        gathered(data, positions, boundary, backend, reach=reach), expected, rtol=1e-12
    )


def test_order_three_is_exact_for_cubics(backend):
    def cubic(y, x):
        return (y**3 - y) * (x**3 + 2 * x * x + 1)

    positions = RANDOM.uniform(1, 5, (2, 8, 20)).astype("float32")
    found = gathered(
        cubic(*np.indices((8, 20), "float32")), positions, om.Clamp(), backend, order=3
    )
    assert found.dtype == "float32"
    np.testing.assert_allclose(found, cubic(*positions.astype(float)), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("boundary", ["cyclic", "open", [om.Dirichlet(1), om.Neumann(2)]], ids=str)
def test_a_computed_value_is_read_as_a_shift_reads_it(backend, boundary):
    m = om.Machine("Same", 2)
    u, weight = m.array("u", components=2), m.array("weight", axes=1)

    @m.kernel
    def step(b):
        v = b.load(u)
        values = [
            v[0] * v[1][1, 0] + b.index(1) * b.load(weight),
            om.fill(v * v, u)[1],
            b.load(weight),
        ]
        b.store(m.array("shifted", components=3), om.Vector(values)[-2, 3])
        b.store(
            m.array("gathered", components=3),
            om.gather(values, [b.index(0) - 2, b.index(1) + 3], reach=3),
        )

    sim = m.build((5, 21), boundary, backend=backend, math="strict")
    for name in ("u", "weight"):
        sim.write(name, RANDOM.random(sim.read(name, True).shape), margins=True)
    sim.run("step")
    np.testing.assert_array_equal(sim["gathered"], sim["shifted"])


def test_a_wall_with_a_profile_decides_corners_as_for_a_shift():
    m = om.Machine("Corners", 2)
    u, top, side = m.array("u"), m.array("top", axes=1), m.array("side", axes=0)
    offsets = [*itertools.product((-2, 0, 1), repeat=2)]

    @m.kernel
    def step(b):
        b.store(m.array("shifted", components=9), [b.load(u)[each] for each in offsets])
        b.store(
            m.array("gathered", components=9),
            [om.gather(b.load(u), [b.index(0) + i, b.index(1) + j]) for i, j in offsets],
        )

    sim = m.build((3, 4), [om.Dirichlet(top), om.Neumann(side)], backend="numpy")
    for name in ("u", "top", "side"):
        sim[name] = RANDOM.random(sim[name].shape)
    sim.run("step")
    np.testing.assert_allclose(sim["gathered"], sim["shifted"], rtol=1e-14)


@pytest.mark.parametrize(
    "schedule", [None, om.Schedule(tile=(2, 8), steps_per_pass=4, order=(1, 0))]
)
def test_an_array_is_not_overwritten_while_it_is_gathered(backend, schedule):
    m = om.Machine("Transpose", 2)
    u, corner, part = m.array("u", "int32"), m.scalar("corner", "int32"), m.array("part", "int32")

    @m.kernel
    def step(b):
        turned = [b.size(0) - 1 - b.index(1), b.index(0)]
        b.store(u, om.gather(om.gather(b.load(u), turned) + 1, [b.index(0), -1 - b.index(1)]))
        b.store(part, om.gather(b.load(part), turned), region=np.s_[:5])
        b.store(corner, om.gather(b.load(u), [0, b.load(corner) * 0 + 1]))

    sim = m.build((33, 33), "cyclic", backend=backend, schedule=schedule)
    sim["u"] = sim["part"] = u = np.arange(33 * 33).reshape(33, 33)
    part = u.copy()
    for _ in range(5):
        corner, u, part[:5] = u[0, 1], (np.rot90(u, -1) + 1)[:, ::-1], np.rot90(part, -1)[:5].copy()
    sim.run("step", 5)
    assert (sim["u"].tolist(), sim["part"].tolist(), sim["corner"]) == (
        u.tolist(),
        part.tolist(),
        corner,
    )


def test_a_broken_reach_is_a_failure_that_changes_nothing(backend):
    m = om.Machine("Drift", 1)
    u, speed = m.array("u"), m.scalar("speed", initial=1)

    @m.kernel
    def step(b):
        b.store(u, om.gather(b.load(u), b.index(0) - b.load(speed), reach=2.5))
        b.store(speed, b.load(speed) + 1)

    sim = m.build(8, "cyclic", backend=backend)
    sim["u"] = np.arange(8)
    with pytest.raises(IndexError, match=r"test_lookups.py.*reach of 2\.5"):
        sim.run("step", 5)
    assert (sim["u"].tolist(), sim["speed"]) == (np.roll(np.arange(8), 3).tolist(), 3)


def test_positions_that_are_not_finite_read_nothing_outside(backend):
    positions = np.array([[np.nan, np.inf, -np.inf, 1e300, 1]])
    for boundary in ("cyclic", om.Mirror("cell")):
        found = gathered(np.arange(5.0), positions, boundary, backend)
        assert np.isnan(found[:3]).all() and 0 <= found[3] <= 4 and found[4] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 2}, "order 2"),
        ({"reach": -1}, "reach cannot be"),
        ({"boundary": "open"}, "pass reach="),
        ({"boundary": om.Dirichlet(1)}, "twice the length"),
        ({"of": lambda v, b: om.scan(lambda c, x: c + x, v, 0, axis=0)}, "om.fill"),
    ],
)
def test_what_is_refused(options, message):
    with pytest.raises(om.OrthotopeError, match=message):
        gathered(np.ones(3), np.array([[0, 1, 50]]), **{"boundary": om.Clamp(), **options})


def test_a_gather_beside_a_scan_reads_a_whole_array(backend):
    m = om.Machine("Beside", 1)
    u, found = m.array("u"), m.array("found")

    @m.kernel
    def step(b):
        b.store(found, om.gather(b.load(u) ** 2, b.size(0) - 1 - b.index(0)))
        b.store(u, om.scan(lambda total, x: total + x, b.load(u), 0, axis=0))

    sim = m.build(9, "cyclic", backend=backend)
    sim["u"] = start = np.arange(9.0)
    sim.run("step")
    assert sim["found"].tolist() == [*start[::-1] ** 2] and sim["u"].tolist() == [*start.cumsum()]
