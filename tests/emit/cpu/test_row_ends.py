"""Packs at the ends of a row, and packs of every type, give what the interpreter gives."""

import numpy as np
import pytest
from helpers.plans import packs, plan_of, row_loops

import orthotope as om

RULES = [
    om.Clamp(),
    om.Fixed(3),
    om.Mirror("face", -1),
    om.Mirror("cell"),
    om.Sides(om.Dirichlet(2), om.Neumann(1)),
    om.Sides(om.Neumann(3), om.Mirror("cell", -1)),
]
LENGTHS = [*range(1, 20), 23, 24, 25, 31, 32, 33, 34, 47, 63, 64, 65, 66, 97, 129, 130, 200, 417]


def agree(m, shape, boundary, steps=2, **options):
    sims = [
        m.build(shape, boundary, backend=backend, math="strict", **options)
        for backend in ("numpy", "cpp")
    ]
    for name in sims[0]:
        held = sims[0][name]
        data = np.random.default_rng([*name.encode()]).uniform(0, 100, held.shape)
        sims[0][name] = sims[1][name] = data < 50 if held.dtype == bool else data.astype(held.dtype)
    for sim in sims:
        sim.run("step", steps)
    for name in sims[0]:
        np.testing.assert_array_equal(sims[1][name], sims[0][name], err_msg=f"{name} on {shape}")
    return sims[1]


def one_array_for_each(count, dtype, update):
    m = om.Machine("Ends", 2)
    arrays = [m.array(f"u{k}", dtype) for k in range(count)]
    for k, array in enumerate(arrays):
        m.kernel(lambda b, array=array: b.store(array, update(b.load(array))), name=f"k{k}")
    m.sequence("step", *(f"k{k}" for k in range(count)))
    return m


def uneven(u):
    return u[0, -3] - u[1, 1] + u[-1, 2] * 2


def kept(u):
    square = om.buffered(u[0, 1] * u[-1, -1])
    return om.minimum(square[0, -2] - square[1, 3], u)


@pytest.mark.parametrize(
    ("dtype", "update"), [("float32", uneven), ("float64", kept), ("int8", uneven)]
)
def test_every_rule_on_every_length_of_row(compiler, dtype, update):
    walled, override = one_array_for_each(len(RULES), dtype, update), dict(enumerate(RULES))
    override = {f"u{k}": rule for k, rule in override.items()}
    cyclic = one_array_for_each(1, dtype, update)
    for length in LENGTHS:
        agree(walled, (4, length), om.Clamp(), override=override)
        sim = agree(cyclic, (4, length), "cyclic")
    assert all(loop.is_packed and loop.in_place for loop in row_loops(plan_of(sim)))


@pytest.mark.parametrize("boundary", ["cyclic", om.Dirichlet(1), "open"])
def test_a_result_that_overwrites_its_input_is_made_once_in_each_cell(boundary):
    m = om.Machine("InPlace", 2)
    u, v = m.array("u", "float32"), m.array("v", "float32")

    @m.kernel
    def step(b):
        b.store(v, b.load(v) * 2 + b.load(u)[0, 5] - b.load(u)[0, -1])
        b.store(u, b.load(u) + 1, region=np.s_[0, :])

    for length in LENGTHS:
        for tile in (None, (2, 13), (3, 40)):
            agree(m, (3, length), boundary, schedule=om.Schedule(tile=tile))


@pytest.mark.parametrize("boundary", ["cyclic", om.Neumann(1)])
def test_far_reads_take_a_padded_copy(boundary):
    m = one_array_for_each(1, "float64", lambda u: u[0, 70] - u[0, -1] + u[1, -45])
    for length in (1, 5, 44, 46, 71, 200):
        agree(m, (3, length), boundary)


def test_loops_that_mix_types_are_packed(compiler):
    m = om.Machine("Mixed", 2)
    types = ["bool", "uint8", "int16", "uint32", "int64", "float32", "float64"]
    arrays = [m.array(dtype, dtype) for dtype in types]

    @m.kernel
    def step(b):
        flag, byte, short, word, long, single, double = map(b.load, arrays)
        inside = (b.index(1) > 2) & (b.index(0) < 2) | flag[0, 1]
        results = [
            (single > 50) ^ (byte[0, -1] < 50) & ~(long >= 30),
            om.where(double[0, 1] < single, byte * 7 >> 1, om.cast(single * 9 - 300, "uint8")),
            abs(om.cast(byte, "int16") * -400 + short) << 3,
            om.maximum(word[0, 2] ^ ~word, om.cast(flag, "uint32")) - 90,
            om.where(inside, long * -long, om.cast(double * 1e18, "int64")),
            om.cast(short, "float32") + om.cast(double, "float32") * om.cast(b.index(1), "float32"),
            om.cast(word, "float64") - om.cast(single[0, -1], "float64") * flag + long,
        ]
        for array, value in zip(arrays, results, strict=True):
            b.store(array, value)

    for length in (3, 16, 37, 150):
        sim = agree(m, (3, length), om.Clamp())
    assert all(loop.is_packed or loop.is_hoisted for loop in row_loops(plan_of(sim)))


@pytest.mark.parametrize("in_place", [True, False])
def test_a_long_loop_is_split_and_keeps_its_bits(in_place):
    m = om.Machine("Long", 2)
    u, v, w = (m.array(name, "float32") for name in "uvw")

    @m.kernel
    def step(b):
        x, y = b.load(u), b.load(v)
        is_larger, first = x > b.load(w)[0, 1], x * 3
        for _ in range(6):
            x, y = om.sqrt(x + y) / (1 + y), om.where(is_larger, y / (2 + x), x)
        b.store(u, first)
        b.store(v, x + y + first)

    for length in (2, 9, 100):
        sim = agree(m, (3, length), "cyclic", schedule=om.Schedule(in_place=in_place))
    assert len(row_loops(plan_of(sim))) > 2
    assert packs(plan_of(sim)) == {np.dtype("float32")}


@pytest.mark.parametrize("boundary", ["cyclic", om.Dirichlet(1), om.Mirror("cell")])
def test_rows_that_are_made_together_cover_any_number_of_rows(boundary):
    weights = np.random.default_rng(0).random((5, 2), "float32")
    m = one_array_for_each(
        1, "float32", lambda u: sum(w * u[i - 1, j - 1] for (i, j), w in np.ndenumerate(weights))
    )
    for rows in (1, 2, 3, 4, 5, 6, 7, 9, 30):
        for schedule in (None, om.Schedule(tile=(5, 24), steps_per_pass=3)):
            sim = agree(m, (rows, 41), boundary, steps=3, schedule=schedule)
    assert [len(loop.nest.points) > 1 for loop in row_loops(plan_of(sim))] == [True]


def test_a_swap_between_layouts_reads_no_cell_that_it_has_written():
    m = om.Machine("Swap", 1)
    u, v = m.array("u", "float32"), m.array("v", "float32")
    m.kernel(lambda b: (b.store(u, b.load(v)), b.store(v, b.load(u)))[0], name="step")
    for length in (13, 21, 45):
        agree(m, length, "cyclic", steps=1, layout={"v": om.Layout(stride=2)})


def test_loops_hand_values_on_at_a_stride_in_a_tile_far_along_the_row():
    m = om.Machine("Phases", 2)
    u = m.array("u", "int64")
    m.kernel(lambda b: b.store(u, b.load(u)[1, 0] + b.index(1) ** 2), name="step")
    options = {"layout": om.Layout(stride=3), "schedule": om.Schedule(tile=(2, 2048))}
    agree(m, (3, 60_000), "cyclic", **options)
