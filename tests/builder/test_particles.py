"""Tables of shape (P, k) as values."""

import numpy as np
import pytest
from scipy import ndimage

import orthotope as om

RANDOM = np.random.default_rng(0)


def test_a_table_takes_part_in_arithmetic_and_is_reduced_as_in_numpy(backend):
    m = om.Machine("Tables", 1)
    p, mass, path = m.table("p", (None, 3)), m.table("mass", None), m.table("path", (2, None, 3))
    counts = m.table("counts", (None, 2), "int8")

    @m.kernel
    def step(b):
        old = b.load(p)
        b.store(p, om.where(old > 0.5, om.sqrt(old), 2 * old) * b.load(mass) + [1, 2, 3])
        b.store(path, old, at=1)
        b.store(mass, om.reduce(old, "max", axis=1) + old[:, -1])
        b.store(m.scalar("total"), om.reduce(old**2, "sum"))
        b.store(m.scalar("least"), om.reduce(old, "min", axis=0)[1])
        b.store(
            m.scalar("count", "int64"), om.reduce(b.load(counts), "sum") + om.reduce(old > 2, "any")
        )
        b.store(counts, 7)

    sim = m.build(
        1,
        "cyclic",
        sizes={"p": (300, 3), "mass": 300, "path": (2, 300, 3), "counts": (5, 2)},
        backend=backend,
    )
    sim["p"], sim["mass"], sim["counts"] = old, mass, _ = (
        RANDOM.random((300, 3)),
        RANDOM.random(300),
        100,
    )
    sim.run("step")
    np.testing.assert_allclose(
        sim["p"], np.where(old > 0.5, np.sqrt(old), 2 * old) * mass[:, None] + [1, 2, 3]
    )
    np.testing.assert_array_equal(sim["path"], [0 * old, old])
    np.testing.assert_array_equal(sim["mass"], old.max(1) + old[:, -1])
    np.testing.assert_allclose(sim["total"], (old**2).sum())
    assert (sim["least"], sim["count"]) == (old[:, 1].min(), 1000) and (sim["counts"] == 7).all()


@pytest.mark.parametrize("count", [5, 3000])
def test_particles_move_and_deposit(backend, count):
    m = om.Machine("Particles", 2)
    velocity, density = m.array("velocity", components=2), m.array("density")
    p, crowd = m.table("p", (count, 2)), m.table("crowd", count)

    @m.kernel
    def step(b):
        new = om.advance(lambda x: om.sample_between(b.load(velocity), x), b.load(p), 0.5, "ssprk2")
        deposit = om.scatter_between(new, 2.0)
        b.store(p, new)
        b.store(density, deposit[0, 1])
        b.store(crowd, om.gather(deposit, new))

    sim = m.build((6, 2100), "cyclic", backend=backend)
    sim["velocity"], sim["p"] = flow, x = (
        RANDOM.normal(size=(2, 6, 2100)),
        RANDOM.random((count, 2)) * [6, 2100],
    )

    def at(field, x):
        return ndimage.map_coordinates(field, x.T, order=1, mode="grid-wrap")

    for _ in range(2):
        first = np.transpose([at(each, x) for each in flow])
        x = x + (first + np.transpose([at(each, x + first / 2) for each in flow])) / 4
    expected = np.zeros((6, 2100))
    for corner in np.ndindex(2, 2):
        cells = (np.floor(x).astype(int) + corner) % expected.shape
        np.add.at(expected, tuple(cells.T), 2 * np.where(corner, x % 1, 1 - x % 1).prod(1))
    sim.run("step", 2)
    np.testing.assert_allclose(sim["p"], x, atol=1e-11)
    np.testing.assert_allclose(sim["density"], np.roll(expected, -1, 1), atol=1e-10)
    np.testing.assert_allclose(sim["crowd"], at(expected, x), atol=1e-10)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda b, p, wide: b.load(p)[0], "a row or a column"),
        (lambda b, p, wide: b.store(p, [1, 2, 3]), "one component for each column"),
        (lambda b, p, wide: b.load(wide) + 1, "declares the size of the last"),
        (lambda b, p, wide: b.load(p) + b.index(0), "not for each cell"),
        (lambda b, p, wide: om.sample_between(1.0, b.load(p) * 2), "a row for each axis"),
        (lambda b, p, wide: om.reduce(b.load(p), "sum", axis=2), "no axis 2"),
    ],
)
def test_what_is_refused(action, message):
    m = om.Machine("Wrong", 1)
    tables = m.table("p", (4, 2)), m.table("wide", (4, None))
    with pytest.raises(om.OrthotopeError, match=message):
        m.kernel(lambda b: action(b, *tables), name="step")
