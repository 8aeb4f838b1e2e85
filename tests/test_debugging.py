"""check=True, named values and the profile."""

import inspect
import re

import numpy as np
import pytest

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")


def checked(update, data, boundary="cyclic", backend="numpy", **store):
    data = np.asarray(data, float)
    m = om.Machine("Checked", data.ndim)
    u = m.array("u")
    m.kernel(lambda b: b.store(u, update(b.load(u)), **store), name="step")
    sim = m.build(data.shape, boundary, backend=backend, check=True)
    sim.write("u", 1, margins=True)
    sim["u"] = data
    return sim


def test_the_first_nan_names_its_step_cell_and_line(backend):
    def update(u):
        root = om.sqrt(u)
        return u - 1 + 0 * root[1, -1]

    start = np.full((4, 5), 9.0)
    start[3, 1] = 2.5
    sim = checked(update, start, backend=backend)
    sim.run("step")
    message = r"in step 4 of 'step', sqrt\(-0.5\) gives nan in the cell \(3, 1\), .* reaches 'u'"
    with pytest.raises(FloatingPointError, match=message) as caught:
        sim.run("step", 10)
    assert caught.value.at == (__file__, inspect.getsourcelines(update)[1] + 1)
    assert np.array_equal(sim["u"], start - 3)


@pytest.mark.parametrize(
    ("update", "data", "boundary", "message"),
    [
        (lambda u: 1 / u, [1, 0], "cyclic", r"divide\(1.0, 0.0\) gives inf in the cell \(1\)"),
        (lambda u: om.log(u)[-1], [1, 1], om.Fixed(0), r"gives -inf in the cell \(-1\)"),
        (lambda u: om.log(u)[1] + u[-2], [1, 1, 0, 1], "open", r"-inf in the cell \(2\)"),
        (lambda u: om.at(om.sqrt(u), 1, axis=0), [1, -1, -2], "cyclic", r"cell \(1\)"),
        (
            lambda u: om.reduce(u, "sum", axis=0),
            [[1e308, np.nan], [1e308, 1]],
            "cyclic",
            r"\(:, 0\)",
        ),
        (lambda u: u - u, [1, np.inf], "cyclic", r"subtract\(inf, inf\) gives nan"),
        (lambda u: om.sqrt(u), [np.nan, 1, -1], "cyclic", r"in the cell \(2\)"),
        (lambda u: om.reduce(om.log(u), "sum"), [1, -1], "cyclic", r"log.* in the cell \(1\)"),
        (lambda u: om.reduce(u, "sum"), [1e308, 1e308], "cyclic", "the reduce gives inf,"),
        (lambda u: om.cast(u, "float32"), [1e300], "cyclic", r"cast\(1e\+300\) gives inf"),
        (lambda u: om.scan(lambda c, x: c / x, u, 1.0, axis=0), [1, 0, 1], "cyclic", r"\(1\)"),
    ],
)
def test_what_a_kernel_makes_is_traced_to_its_source(update, data, boundary, message):
    with pytest.raises(FloatingPointError, match=message):
        checked(update, data, boundary).run("step")


@pytest.mark.parametrize(
    ("update", "data", "store", "expected"),
    [
        (lambda u: om.where(u > 0, 1 / u, u), [0, 2, np.nan], {}, [0, 0.5, np.nan]),
        (lambda u: u * (1 / om.where(u > 0, u, 0)), [2, np.nan], {}, [1, np.nan]),
        (lambda u: u[1] + 1, [np.nan, np.inf], {}, [np.inf, np.nan]),
        (lambda u: om.where(u > 0, 1 / u, np.inf), [0, 2], {}, [np.inf, 0.5]),
        (lambda u: om.exp(-1 / u), [0, np.nan], {}, [0, np.nan]),
        (lambda u: 1 / u, [0, 2, np.nan], {"region": np.s_[1:]}, [0, 0.5, np.nan]),
    ],
)
def test_what_is_given_or_dropped_passes(update, data, store, expected):
    sim = checked(update, data, **store)
    sim.run("step")
    np.testing.assert_array_equal(sim["u"], expected)


def test_a_nan_in_a_component_or_a_table_is_found():
    m = om.Machine("Parts", 1)
    q, log = m.array("q", components=2), m.table("log", 3)
    m.kernel(lambda b: b.store(q, om.sqrt(b.load(q))), name="roots")
    m.kernel(lambda b: b.store(log, om.reduce(1 / b.load(q)[0], "max"), at=1), name="record")
    sim = m.build(3, "cyclic", backend="numpy", check=True)
    sim["q"] = [[1, 0, 1], [1, 1, -1]]
    with pytest.raises(FloatingPointError, match=r"component 1 in the cell \(2\)"):
        sim.run("roots")
    with pytest.raises(FloatingPointError, match=r"cell \(1\), and that reaches 'log'"):
        sim.run("record")


def named(with_names=True):
    m = om.Machine("Named", 2)
    u, points = m.array("u"), m.table("points", (2, 2), "int32")

    @m.kernel
    def step(b):
        t, name = b.load(u), b.name if with_names else lambda value, _: value
        slope = name(t[1, 0] - t, "slope")
        name(om.Vector([t[0, 3], b.index(1)]), "unused")
        name(om.reduce(t, "max", interior=True), "peak")
        name(om.sample(t, b.load(points)), "samples")
        b.store(u, t + slope)

    m.sequence("twice", step, step)
    return m


def test_named_values_are_read_back_and_change_nothing(backend):
    sim, plain = (named(x).build((3, 4), ["open", "cyclic"], backend=backend) for x in (1, 0))
    whole = np.arange(16.0).reshape(4, 4) ** 2
    sim.write("u", whole, margins=True)
    sim["points"] = [[0, 1], [2, 3]]
    u = whole[:3]
    assert np.array_equal(sim.peek("step", "slope"), np.diff(whole, axis=0))
    assert np.array_equal(sim.peek("step", "unused"), [np.roll(u, -3, 1), np.indices(u.shape)[1]])
    assert sim.peek("step", "peak") == u.max()
    assert sim.peek("step", "samples").tolist() == [u[0, 1], u[2, 3]]
    assert np.array_equal(sim["u"], u) and sim.margins == plain.margins and [*sim] == [*plain]


def test_mistakes_with_names_are_explained():
    sim = (m := named()).build((3, 4), "cyclic", backend="numpy")
    with pytest.raises(KeyError, match="did you mean 'slope'"):
        sim.peek("step", "slop")
    with pytest.raises(TypeError, match="calls other kernels"):
        sim.peek("twice", "slope")
    with pytest.raises(ValueError, match="already has a value 'x'"):
        m.kernel(lambda b: [b.name(1, "x"), b.name(2, "x")], name="again")


def test_the_profile_lists_each_stage_and_keeps_the_state(backend):
    m = om.Machine("Normalise", 2)
    u = m.array("u")
    m.kernel(lambda b: b.store(u, b.load(u)[1, 0] / om.reduce(b.load(u), "sum")), name="step")
    sim = m.build((40, 50), "cyclic", backend=backend)
    sim.bind("u", data := np.random.default_rng(0).random((40, 50)))
    start = data.copy()
    if backend == "numpy":
        with pytest.raises(ValueError, match="no stages"):
            sim.profile("step")
        return
    rows = re.findall(r"stage \d+: +(\S+) ms +(\S+) GB/s", sim.profile("step"))
    # The sum reads the array, and the store reads and writes it.
    moved = [float(ms) * float(rate) * 1e6 for ms, rate in rows]
    assert moved == pytest.approx([start.nbytes, 2 * start.nbytes], rel=0.02)
    assert np.array_equal(data, start) and np.array_equal(sim["u"], start)


def test_the_profile_of_a_loop_counts_every_call():
    m = om.Machine("Halving", 1)
    u, small = m.array("u"), m.scalar("small", "bool")

    @m.kernel
    def halve(b):
        b.store(u, b.load(u) / 2)
        b.store(small, om.reduce(b.load(u), "max") <= 2)

    m.kernel(lambda b: b.store(u, 2.0**7), name="start")
    m.sequence("step", "start", m.loop("solve", halve, 100, until=small))
    text = m.build(1000, "cyclic").profile("step")
    rows = re.findall(r"stage \d+: +(\S+) ms .* (\S+)% in (\d+) call", text)
    times, shares, calls = np.array(rows, float).T
    assert calls[0] == 1 and set(calls[1:]) == {7}
    assert shares == pytest.approx(100 * times / times.sum(), abs=0.2)
