"""What could be meant in two ways is refused, and each way of saying it gives its own answer."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")

# Coefficients


def conduction(region=None, set_by_kernel=False):
    m = om.Machine("Conduction", 1)
    u, kappa, source = m.array("u"), m.array("kappa"), m.array("source")

    @m.kernel
    def step(b):
        t, k = b.load(u), b.load(kappa)
        flux = (k + k[1]) / 2 * (t[1] - t)
        b.store(u, t + 0.125 * (flux - flux[-1]) + b.load(source), region)

    if set_by_kernel:
        m.kernel(lambda b: b.store(kappa, 1.0 + b.index(0)), name="start")
    return m


@pytest.mark.parametrize("set_by_kernel", [False, True])
@pytest.mark.parametrize(
    "rule", [om.Fixed(0), om.Dirichlet(0), om.Neumann(1), om.Mirror("face", -1)], ids=repr
)
def test_a_wall_that_would_set_a_coefficient_is_refused(rule, set_by_kernel):
    with pytest.raises(ValueError, match="'kappa', a coefficient") as caught:
        conduction(set_by_kernel=set_by_kernel).build(4, rule, backend="numpy")
    assert caught.value.at.file == __file__
    assert "om.Clamp()" in caught.value.fix and f"om.{rule!r}" in caught.value.fix


@pytest.mark.parametrize(("own", "ends"), [(om.Clamp(), 0.75), (om.Dirichlet(0), 1)])
def test_a_coefficient_takes_the_rule_that_it_is_given(own, ends):
    sim = conduction().build(3, om.Dirichlet(0), override={"kappa": own}, backend="numpy")
    sim["u"] = sim["kappa"] = 1
    sim.run("step")
    assert sim["u"].tolist() == [ends, 1, ends]


@pytest.mark.parametrize(("rule", "region"), [
    (om.Clamp(), None),
    (om.Mirror("face"), None),
    (om.Neumann(0), None),
    (om.Dirichlet(0), np.s_[1:-1]),
    (om.Sides(om.Dirichlet(0), om.Clamp()), np.s_[1:]),
])  # fmt: skip
def test_a_coefficient_needs_no_rule_if_no_value_is_read_past_a_wall(rule, region):
    sim = conduction(region).build(3, rule, backend="numpy")
    sim["u"] = sim["kappa"] = 1
    sim.run("step")
    assert sim["u"].tolist() == [1, 1, 1]


def test_a_mask_is_false_past_a_wall_of_zeros_so_a_basin_keeps_its_water():
    m = om.Machine("Basin", 1)
    h, wet = m.array("h"), m.array("wet", "bool")

    @m.kernel
    def step(b):
        flux = om.where(b.load(wet) & b.load(wet)[1], b.load(h)[1] - b.load(h), 0)
        b.store(h, b.load(h) + (flux - flux[-1]) / 4)

    sim = m.build(4, om.Fixed(0), backend="numpy")
    sim["h"], sim["wet"] = [4, 0, 0, 0], True
    sim.run("step", 200)
    assert_allclose(sim["h"], 1)


# Margins


def smallest(shifted=False, **options):
    m = om.Machine("Smallest", 1)
    u, v, least = m.array("u"), m.array("v"), m.scalar("least")

    @m.kernel
    def measure(b):
        value = b.load(u)[1] if shifted else b.load(u)
        b.store(least, om.reduce(value, "min", **options))

    m.kernel(lambda b: b.store(v, b.load(v)[1]), name="widen")
    sim = m.build(3, "open", backend="numpy")
    sim["u"] = 5
    return sim


def test_a_reduction_must_say_whether_margins_count():
    with pytest.raises(ValueError, match=r"(?s)margins \(0, 1\).*interior=True"):
        smallest()
    for sim, least in [(smallest(interior=True), 5), (smallest(interior=False), 0)]:
        sim.run("measure")
        assert sim["least"] == least
    assert smallest(shifted=True).margins == ((0, 1),)  # it is valid on the interior alone


# Solves between walls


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


# Types


def numbered(value, dtype="uint8"):
    m = om.Machine("Numbered", 2)
    mask, out = m.array("mask", dtype), m.array("out", "int64")
    m.kernel(lambda b: b.store(out, value(b, b.load(mask))), name="step")
    return m


@pytest.mark.parametrize(("value", "dtype", "shape", "number"), [
    (lambda b, mask: mask * b.index(0), "uint8", (300, 1), 299),
    (lambda b, mask: mask + b.size(1), "int8", (1, 128), 128),
    (lambda b, mask: mask * (b.index(0) - 1), "uint32", (3, 1), -1),
    (lambda b, mask: mask * b.index(1)[0, 2], "uint8", (1, 255), 256),
    (lambda b, mask: mask * om.where(mask > 0, b.index(0), 0), "uint8", (300, 1), 299),
    (lambda b, mask: mask * (om.where(mask > 0, b.index(0), 0) + 9), "uint8", (250, 1), 258),
    (lambda b, mask: mask * om.reduce(b.size(1), "sum", axis=0), "uint8", (20, 20), 400),
    (lambda b, mask: (mask * b.index(1))[0, -1], "uint8", (1, 5), -1),
    (lambda b, mask: mask * (b.index(0) * b.size(1) + b.index(1)), "int16", (999, 999), 998000),
])  # fmt: skip
def test_an_index_that_would_wrap_round_is_refused(value, dtype, shape, number):
    with pytest.raises(OverflowError, match=f"reaches {number} ") as caught:
        numbered(value, dtype).build(shape, om.Clamp(), backend="numpy")
    assert caught.value.at.file == __file__


@pytest.mark.parametrize(("value", "expected"), [
    (lambda b, mask: mask * om.cast(b.index(0), "int64"), np.arange(300)),
    (lambda b, mask: mask * om.cast(b.index(0), "uint8"), np.arange(300) % 256),
    (lambda b, mask: mask * (b.index(0) % 7), np.arange(300) % 7),
    (lambda b, mask: mask * om.where(b.index(0) < 9, b.index(0), 0), [*range(9)] + [0] * 291),
])  # fmt: skip
def test_an_index_that_fits_or_is_cast_is_taken(value, expected):
    sim = numbered(value).build((300, 1), om.Clamp(), backend="numpy")
    sim["mask"] = 1
    sim.run("step")
    assert_array_equal(sim["out"][:, 0], expected)


def test_an_index_need_fit_only_where_it_is_stored():
    m = om.Machine("Corner", 1)
    u = m.array("u", "uint8")
    m.kernel(lambda b: b.store(u, b.load(u) * b.index(0), np.s_[:200]), name="step")
    sim = m.build(300, om.Clamp(), backend="numpy")
    sim["u"] = 1
    sim.run("step")
    assert sim["u"].tolist() == [*range(200)] + [1] * 100


def test_an_export_takes_no_size_at_which_an_index_would_wrap_round(tmp_path):
    folder = numbered(lambda b, mask: mask * b.index(1)).export(tmp_path, (4, 4), "cyclic")
    rows = [x.split("|") for x in (folder / "README.md").read_text().splitlines() if "cyclic" in x]
    assert [int(row[5]) for row in rows] == [2**31 - 1, 256]


@pytest.mark.parametrize("advance", [
    lambda time, dt: time + dt,
    lambda time, dt: time + dt / 2 + dt / 2,
    lambda time, dt: om.minimum(om.where(dt > 0, time + dt, time), 1e12),
    lambda time, dt: om.cast(time + dt, "float64"),
])  # fmt: skip
def test_a_clock_keeps_its_digits_beside_a_float32_time_step(backend, advance):
    m = om.Machine("Clock", 1)
    speed, time, late = m.array("speed", "float32"), m.scalar("time"), m.scalar("late", "bool")

    @m.kernel
    def step(b):
        dt = 1 / om.reduce(b.load(speed), "max")
        b.store(time, advance(b.load(time), dt))
        b.store(late, b.load(time) + dt >= 2**25 + 99)
        assert (b.load(speed) * (b.load(time) + dt)).dtype == np.float32
        assert (b.index(0) * (b.load(time) * dt)).dtype == np.float32

    sim = m.build(3, "cyclic", backend=backend)
    sim["speed"], sim["time"] = 1, 2**25
    assert sim.run("step", 1000, until="late") == 99
    assert sim["time"] == 2**25 + 99


def test_a_float32_equals_the_untyped_scalar_that_set_it():
    m = om.Machine("Limit", 1)
    dt, most, hit = m.scalar("dt", "float32"), m.scalar("most"), m.scalar("hit", "bool")
    m.kernel(lambda b: b.store(hit, b.load(dt) == b.load(most)), name="step")
    sim = m.build(1, "cyclic", backend="numpy")
    sim["dt"] = sim["most"] = 0.1
    sim.run("step")
    assert sim["hit"] == (np.float32(0.1) == 0.1)


def test_a_scalar_cannot_start_beyond_its_type():
    m = om.Machine("Start", 1)
    assert m.scalar("far", "float32", initial=math.inf).initial == math.inf
    with pytest.raises(OverflowError, match="1e\\+39"):
        m.scalar("huge", "float32", initial=1e39)


def test_a_box_that_is_inside_out_is_refused():
    with pytest.raises(ValueError, match="inside out"):
        om.Box((1, 1), (-1, -1))
    assert not om.Box(0, 2).grow(-3) and not om.Box(0, 2) & om.Box(5, 9) and not om.Box(1, 1)


# Random numbers


def drawn(backend, boundary, offset=(0, 0), seed=1, stream=0):
    m = om.Machine("Noise", 2)
    u, words = m.array("u"), [m.scalar(name, "int64") for name in ("seed", "stream")]

    @m.kernel
    def draw(b):
        b.store(u, b.random(3, seed=b.load(words[0]), stream=b.load(words[1]))[offset])

    sim = m.build((50, 40), boundary, backend=backend)
    sim["seed"], sim["stream"] = seed, stream
    sim.run("draw")
    return sim["u"]


def test_all_the_bits_of_a_seed_and_a_stream_count(backend):
    keys = [(1, 0), (1 + 2**32, 0), (1, 2**32), (1 + 2**33, 0), (1, 1), (1 + 2**32, 2**32)]
    numbers = [drawn(backend, "cyclic", seed=seed, stream=stream).ravel() for seed, stream in keys]
    assert abs(np.corrcoef(numbers) - np.eye(len(keys))).max() < 0.1


def test_cells_past_a_wall_have_random_numbers_of_their_own(backend):
    inside = drawn(backend, om.Clamp())
    assert_array_equal(inside, drawn(backend, "cyclic"))
    around = [
        drawn(backend, om.Clamp(), offset) for offset in [(0, 40), (0, -40), (50, 40), (-50, 0)]
    ]
    assert len(np.unique([inside, *around])) == 5 * inside.size
    assert_array_equal(drawn(backend, om.Clamp(), (0, 1))[:, :-1], inside[:, 1:])
