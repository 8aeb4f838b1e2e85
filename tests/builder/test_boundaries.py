"""What a load finds past the ends, on every back end, by hand or by numpy.pad."""

import numpy as np
import pytest
from helpers.kernels import assert_all_same, assert_state, computed, whole_floats

import orthotope as om

# Three cells on each side of [1, 2, 4, 8].
RULES = [
    (om.Fixed(7), [7, 7, 7], [7, 7, 7]),
    (om.Clamp(), [1, 1, 1], [8, 8, 8]),
    (om.Mirror("face"), [4, 2, 1], [8, 4, 2]),
    (om.Mirror("cell"), [8, 4, 2], [4, 2, 1]),
    (om.Mirror("face", sign=-1), [-4, -2, -1], [-8, -4, -2]),
    (om.Mirror("cell", sign=-1), [-8, -4, -2], [-4, -2, -1]),
    (om.Dirichlet(10), [16, 18, 19], [12, 16, 18]),
    (om.Neumann(10), [54, 32, 11], [18, 34, 52]),
    (om.Sides(om.Fixed(-1), om.Neumann(1)), [-1, -1, -1], [9, 7, 7]),
]


@pytest.mark.quick
def test_the_table_of_rules(backend):
    m = om.Machine("Rules", 1)
    u, left, right = (m.array(name, components=len(RULES)) for name in ("u", "left", "right"))

    @m.kernel
    def look(b):
        b.store(left, b.load(u)[-3,])
        b.store(right, b.load(u)[3,])

    override = {("u", k): rule for k, (rule, _, _) in enumerate(RULES)}
    sim = m.build(4, om.Clamp(), override=override, backend=backend)
    sim["u"] = [1, 2, 4, 8]
    sim.run(look)
    assert sim.margins == ((0, 0),)
    assert_state(
        sim,
        left=[[*below, 1] for _, below, _ in RULES],
        right=[[8, *above] for _, _, above in RULES],
    )


def test_loads_are_padded_and_fill_pads_again(backend):
    u = np.array([1.0, 2, 4, 8])
    actual = computed(
        backend,
        {"u": u},
        lambda b, u: {
            "computed from the padded load": (u * u + 1)[1],
            "the index runs on": (u + b.index(0))[-2],
            "filled": om.fill(u * u + 1, om.Fixed(0))[1],
            "filled twice": om.fill(om.fill(u + 1, om.Clamp())[1], om.Mirror("cell"))[2],
        },
        om.Fixed(3),
    )
    expected = [[5.0, 17, 65, 10], [1.0, 2, 1, 3], [5.0, 17, 65, 0], [9.0, 9, 9, 5]]
    assert_all_same(actual, dict(zip(actual, np.array(expected), strict=True)))


def test_moving_walls_and_profiles_are_read_at_entry(backend):
    m = om.Machine("Walls", 2)
    u, inflow, lid = m.array("u"), m.array("inflow", axes=(1,)), m.scalar("lid", initial=5)

    @m.kernel
    def step(b):
        b.store(lid, b.load(lid) + 1)
        b.store(u, b.load(u)[-1, 1] + b.load(u)[1, 0])

    walls = om.Sides(om.Fixed(inflow), om.Dirichlet(lid))
    sim, cells = m.build((3, 4), [walls, "cyclic"], backend=backend), whole_floats(3, 4)
    sim["u"], sim["inflow"] = cells, [10, 20, 30, 40]
    sim.run(step, 3)
    for face in (5, 6, 7):
        padded = np.vstack([[10, 20, 30, 40], cells, 2 * face - cells[-1]])
        cells = np.roll(padded[:-2], -1, 1) + padded[2:]
    assert_state(sim, u=cells, lid=8)


PADDINGS = {
    "cyclic": {"mode": "wrap"},
    om.Fixed(7): {"mode": "constant", "constant_values": 7},
    om.Fixed(9): {"mode": "constant", "constant_values": 9},
    om.Clamp(): {"mode": "edge"},
    om.Mirror("face"): {"mode": "symmetric"},
    om.Mirror("cell"): {"mode": "reflect"},
}


def neighbour(u, offset, rules):
    """`u` at x + offset, by numpy.pad, axis 0 first."""
    for axis, (n, rule) in enumerate(zip(offset, rules, strict=True)):
        widths = [(abs(n), abs(n)) if each == axis else (0, 0) for each in range(u.ndim)]
        cells = np.arange(u.shape[axis]) + abs(n) + n
        u = np.pad(u, widths, **PADDINGS[rule]).take(cells, axis)
    return u


@pytest.mark.parametrize(
    "rules",
    [
        ("cyclic", "cyclic"),
        (om.Fixed(7), om.Fixed(9)),
        (om.Mirror("face"), om.Mirror("cell")),
        (om.Clamp(), "cyclic"),
    ],
    ids=str,
)
def test_corners_long_shifts_and_tiny_axes(backend, rules):
    offsets = [(1, 1), (-1, 1), (-1, -1), (11, -14)]
    for shape in [(4, 5), (1, 2), (2, 1)]:
        u = whole_floats(*shape)
        actual = computed(backend, {"u": u}, lambda b, u: {at: u[at] for at in offsets}, rules)
        assert_all_same(actual, {at: neighbour(u, at, rules) for at in offsets})


def test_an_image_past_the_far_end_takes_that_ends_rule(backend):
    walls = om.Sides(om.Dirichlet(10), om.Neumann(1))
    cells = {0: 1.0, 1: 2.0}
    for d in range(1, 7):
        cells[-d], cells[1 + d] = 20 - cells[d - 1], cells[2 - d] + 2 * d - 1
    offsets = (-6, -3, 3, 6)
    actual = computed(
        backend, {"u": np.array([1.0, 2])}, lambda b, u: {n: u[n] for n in offsets}, walls
    )
    assert_all_same(actual, {n: np.array([cells[n], cells[n + 1]]) for n in offsets})


def test_stores_of_different_reach_with_one_axis_open_and_one_cyclic(backend):
    m = om.Machine("Reach", 2)
    u, near, far, flat = map(m.array, ("u", "near", "far", "flat"))

    @m.kernel
    def step(b):
        b.store(near, b.load(u)[1, 1])
        b.store(far, b.load(u)[-3, -1] + b.load(u)[2, 0])
        b.store(flat, b.load(u)[0, 9])

    sim, data = m.build((2, 4), ["open", "cyclic"], backend=backend), whole_floats(7, 4)
    assert sim.margins == ((3, 2), (0, 0))
    for name in sim:
        sim.write(name, data, margins=True)
    sim.run(step)
    expected = {name: np.zeros((7, 4)) for name in ("near", "far")}
    expected["near"][:6] = np.roll(data, -1, 1)[1:]
    expected["far"][3:5] = np.roll(data, 1, 1)[:2] + data[5:]
    expected["flat"] = np.roll(data, -9, 1)
    assert_all_same({name: sim.read(name, margins=True) for name in expected}, expected)


@pytest.mark.parametrize(
    ("boundary", "index"),
    [("cyclic", [2, 3, 0, 1]), ("open", [-2, -1, 0, 1]), (om.Clamp(), [-2, -1, 0, 1])],
    ids=["cyclic", "open", "filled"],
)
def test_a_shifted_scalar_or_index(backend, boundary, index):
    m = om.Machine("Shifted", 1)
    u, v, s = m.array("u"), m.array("v"), m.scalar("s", initial=5)

    @m.kernel
    def step(b):
        b.store(u, om.shift(b.load(s), 7) + om.shift(b.size(0), -9) + om.shift(1, 3))
        b.store(v, om.shift(b.index(0), 2))

    sim = m.build(4, boundary, backend=backend)
    sim.run(step)
    assert_state(sim, u=[10] * 4, v=index)
