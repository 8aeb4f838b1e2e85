"""check=True names the step, the cell and the line."""

import inspect

import numpy as np
import pytest

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.mark.parametrize("boundary", ["open", om.Clamp()])
@pytest.mark.parametrize("shift", [-1, 1])
def test_check_follows_a_shifted_look_up(boundary, shift):
    m = om.Machine("Shifted", 1)
    k, u, line = m.array("k", "int8"), m.array("u"), m.table("line", 2)
    m.kernel(lambda b: b.store(u, om.take(b.load(line), b.load(k))[shift]), name="look")
    sim = m.build(4, boundary, backend="numpy", check=True)
    sim.run("look")
    sim["k"] = [0, 0, 9, 0]
    with pytest.raises(IndexError, match=r"\(9,\) in the cell \(2,\)"):
        sim.run("look")


@pytest.mark.parametrize(("name", "data", "words"), [
    ("sources", [[1, 1], [4, 0]], "point 1 of 'sources' lies outside"),
    ("receivers", [[-1, 0]], "point 0 of 'receivers' lies outside"),
    ("k", [[0], [0], [2], [0]], r"index \(2,\) in the cell \(2, 0\).*'line'"),
    ("n", 3, "index 3 .*'traces'"),
])  # fmt: skip
def test_check_names_what_is_out_of_range(name, data, words):
    m = om.Machine("Checked", 2)
    k, n, line = m.array("k", "int64"), m.scalar("n", "int64"), m.table("line", 2, "int64")
    sources, receivers = m.table("sources", (2, 2), "int8"), m.table("receivers", (1, 2), "int8")
    traces = m.table("traces", (3, 1))

    @m.kernel
    def step(b):
        value = om.take(b.load(line), b.load(k)) + om.scatter(b.load(sources), 0)
        b.store(k, value)
        b.store(traces, om.sample(value, b.load(receivers)), at=b.load(n))

    sim = m.build((4, 5), "open", backend="numpy", check=True)
    sim.run("step")
    sim[name] = data
    with pytest.raises(IndexError, match=words):
        sim.run("step")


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
