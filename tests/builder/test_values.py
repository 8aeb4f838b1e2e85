"""Shifts, reductions, axes, vectors and regions, on every back end, against NumPy."""

import numpy as np
import pytest
from helpers.kernels import (
    FLOATS,
    INTEGERS,
    assert_all_same,
    assert_state,
    computed,
    special_values,
    whole_floats,
)

import orthotope as om


def test_shifts_are_roll_and_subscripts_look_the_other_way(backend):
    u = whole_floats(4, 5)
    actual = computed(
        backend,
        {"u": u},
        lambda b, u: {
            "offset": om.shift(u, (1, -2)),
            "axis": om.shift(u, 3, axis=-1),
            "subscript": u[1, 0],
            "composed": om.shift(u[0, 1] * u, 1, axis=0)[2, 2],
            "buffered": om.buffered(u * u)[1, 1] + om.inlined(u + u)[-1, 0],
        },
    )
    expected = {
        "offset": np.roll(u, (1, -2), (0, 1)),
        "axis": np.roll(u, 3, 1),
        "subscript": np.roll(u, -1, 0),
        "composed": np.roll(np.roll(u, -1, 1) * u, (-1, -2), (0, 1)),
        "buffered": np.roll(u * u, (-1, -1), (0, 1)) + np.roll(u + u, 1, 0),
    }
    assert_all_same(actual, expected)


def test_six_dimensions(backend):
    u, offset = whole_floats(2, 3, 1, 2, 4, 3), (1, 0, 2, 0, 0, -1)
    actual = computed(backend, {"u": u}, lambda b, u: {"v": om.shift(u, offset) + b.index(4)})
    assert_all_same(actual, {"v": np.roll(u, offset, range(6)) + np.indices(u.shape)[4]})


def run_reductions(backend, math="strict"):
    inputs = {dtype: np.resize(special_values(dtype), 1100) for dtype in ("bool", *INTEGERS)}
    inputs |= {dtype: whole_floats(1100).astype(dtype) for dtype in FLOATS}
    labels = [(dtype, op) for dtype in inputs for op in ("sum", "min", "max")]
    labels += [(dtype, op) for dtype in ("bool", "int8", "float32") for op in ("any", "all")]

    def results(b, *values):
        v = dict(zip(inputs, values, strict=True))
        return {(dtype, op): om.reduce(v[dtype], op) for dtype, op in labels}

    return inputs, computed(backend, inputs, results, scalars=labels, math=math)


def test_reductions_of_every_type(backend):
    inputs, actual = run_reductions(backend)
    assert_all_same(actual, {(dtype, op): getattr(np, op)(inputs[dtype]) for dtype, op in actual})


def test_reductions_along_axes(backend):
    m = om.Machine("Axes", 3)
    u, anomaly = m.array("u"), m.array("anomaly")
    floor, wall = m.array("floor", axes=(1, 2)), m.array("wall", axes=(0, 1))
    column, total = m.array("column", "int64", axes=(1,)), m.scalar("total")

    @m.kernel
    def step(b):
        v = b.load(u)
        b.store(floor, om.reduce(v, "sum", axis=0))
        b.store(wall, om.reduce(v, "min", axis=-1)[1, 0, 5])
        b.store(column, om.reduce(v > 20, "sum", axis=(0, 2)))
        b.store(anomaly, v - om.reduce(v, "sum", axis=0))
        b.store(total, om.reduce(om.reduce(v, "min", axis=-1), "sum"))

    sim, data = m.build((3, 5, 70), "cyclic", backend=backend), whole_floats(3, 5, 70)
    sim["u"] = data
    sim.run(step)
    assert_state(
        sim,
        floor=data.sum(0),
        wall=np.roll(data.min(2), -1, 0),
        column=(data > 20).sum((0, 2)),
        anomaly=data - data.sum(0),
        total=70 * data.min(2).sum(),  # a reduction counts every cell of the grid
    )


def test_open_margins_and_what_reductions_count(backend):
    m = om.Machine("Open", 1)
    u, v = m.array("u", "int32"), m.array("v", "int32")
    names = ("whole", "valid", "interior", "cells", "none", "least")
    whole, valid, interior, cells, none, least = (m.scalar(name, "int64") for name in names)

    @m.kernel
    def step(b):
        x = b.load(u)
        b.store(v, x[-1] + x[2])
        b.store(whole, om.reduce(x, "sum", interior=False))
        b.store(valid, om.reduce(x[2], "sum", interior=False))
        b.store(interior, om.reduce(x, "sum", interior=True))
        b.store(cells, om.reduce(1, "sum", interior=False))
        b.store(none, om.reduce(x[9], "sum", interior=False))
        b.store(least, om.reduce(x[9], "min", interior=False))

    sim = m.build(3, "open", backend=backend)
    sim.write("u", [1, 2, 4, 8, 16, 32], margins=True)
    sim.write("v", -1, margins=True)
    sim.run(step)
    assert sim.margins == ((1, 2),)
    assert sim.read("v", margins=True).tolist() == [0, 9, 18, 36, 0, 0]
    assert_state(sim, u=[2, 4, 8], whole=63, valid=60, interior=14, cells=6, none=0)
    assert sim["least"] == 2**31 - 1


def test_arrays_with_fewer_axes(backend):
    m = om.Machine("Profiles", 3)
    row, sheet, u = m.array("row", axes=(2,)), m.array("sheet", axes=(0, 1)), m.array("u")

    @m.kernel
    def step(b):
        b.store(u, b.load(row)[7, 7, 1] + 100 * b.load(sheet)[-1, 0, 7])
        b.store(sheet, b.index(1))

    sim = m.build((2, 3, 4), ["cyclic", "open", om.Clamp()], backend=backend)
    sim["row"], sim["sheet"] = [1, 2, 3, 4], [[1, 2, 3], [4, 5, 6]]
    sim.run(step)
    assert sim.margins == ((0, 0),) * 3
    assert (sim["row"].shape, sim["sheet"].shape) == ((4,), (2, 3))
    hundreds = np.array([[400, 500, 600], [100, 200, 300]])
    assert_state(sim, u=hundreds[..., None] + [2, 3, 4, 4], sheet=[[0, 1, 2]] * 2)


def test_vectors(backend):
    m = om.Machine("Vectors", 1)
    colour, turned = m.array("colour", components=("r", "g", "b")), m.array("turned", components=3)
    grey, many = m.array("grey"), m.array("many", "int32", components=19)

    @m.kernel
    def step(b):
        q = b.load(colour)
        red, green, blue = q
        assert (len(q), q.names, q[1:].names) == (3, ("r", "g", "b"), ("g", "b"))
        b.store(colour, om.maximum(2 * q[1,] - q, red))
        b.store(turned, om.Vector([green, blue[-1], 7]) * [1, 10, 100] + q)
        b.store(grey, q["g"] + q[-1] + sum(q))
        b.store(many, b.load(many)[-1,] * 3 + b.load(many)[18])

    sim = m.build(5, "cyclic", backend=backend)
    q, n = whole_floats(3, 5), whole_floats(19, 5).astype("int32")
    sim["colour"], sim["many"] = q, n
    sim.run(step)
    assert_state(
        sim,
        colour=np.maximum(2 * np.roll(q, -1, 1) - q, q[0]),
        turned=q + np.stack([q[1], 10 * np.roll(q[2], 1), np.full(5, 700)]),
        grey=q[1] + q[2] + q.sum(0),
        many=np.roll(n, 1, 1) * 3 + n[18],
    )


@pytest.mark.quick
def test_regions_are_numpys_slices_of_the_interior(backend):
    regions = [np.s_[1:-1, ::2], np.s_[0], np.s_[..., -1], np.s_[::-2, 4:0:-3], np.s_[2:2]]
    m = om.Machine("Regions", 2)
    u, v = m.array("u"), m.array("v")

    @m.kernel
    def step(b):
        for k, region in enumerate(regions):
            b.store(u, b.load(u)[1, -1] + 100 * k, region=region)
        b.store(v, 1)
        b.store(v, b.index(1), region=np.s_[-2, 1::3])

    sim = m.build((5, 7), ["open", "cyclic"], backend=backend)
    before = whole_floats(6, 7)
    sim.write("u", before, margins=True)
    sim.run(step)
    after, ones = before.copy(), np.ones((6, 7))
    for k, region in enumerate(regions):
        after[:5][region] = (np.roll(before, 1, 1)[1:] + 100 * k)[region]
    ones[3, 1::3] = [1, 4]
    np.testing.assert_array_equal(sim.read("u", margins=True), after)
    np.testing.assert_array_equal(sim.read("v", margins=True), ones)
