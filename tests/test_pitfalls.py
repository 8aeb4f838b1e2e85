"""Faults that users of other stencil systems have met: boundaries, order, numbers, size, names."""

import math
import os
import re
from pathlib import Path

import numpy as np
import pytest
from test_language import assert_all_same, assert_state, computed, whole_floats

import orthotope as om

# Boundaries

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


# Order


@pytest.mark.parametrize("shape", [(3, 4), (70, 300)])  # one tile, and many
def test_stores_do_not_disturb_loads(backend, shape):
    m = om.Machine("Order", 2)
    u, v, w, s = m.array("u"), m.array("v"), m.array("w"), m.scalar("s", initial=2)

    @m.kernel
    def step(b):
        b.store(s, b.load(s) + 1)
        b.store(u, -1)
        b.store(u, b.load(u)[-1, 0] + b.load(u)[0, 1] - b.load(v))
        b.store(v, b.load(v) + b.load(s))
        b.store(w, b.load(u) + b.load(v)[1, -1] + b.load(w))

    sim = m.build(shape, "cyclic", backend=backend, threads=2)
    x, y, z = (whole_floats(*shape, seed=k) for k in range(3))
    sim["u"], sim["v"], sim["w"] = x, y, z
    sim.run(step, 3)
    for scalar in (2, 3, 4):
        z = x + np.roll(y, (-1, 1), (0, 1)) + z
        x, y = np.roll(x, 1, 0) + np.roll(x, -1, 1) - y, y + scalar
    assert_state(sim, u=x, v=y, w=z, s=5)


def test_a_store_waits_for_its_reductions(backend):
    m = om.Machine("Normalise", 1)
    u, old, total = m.array("u"), m.array("old"), m.scalar("total")

    @m.kernel
    def step(b):
        lifted = b.load(u) - om.reduce(b.load(u), "min")
        b.store(u, b.load(u) + b.load(total))
        b.store(total, om.reduce(lifted, "sum"))
        b.store(old, lifted - om.reduce(lifted, "sum"))

    sim, x = m.build(3000, "cyclic", backend=backend, threads=2), whole_floats(3000)
    sim["u"], sim["total"] = x, 7
    sim.run(step)
    assert_state(sim, u=x + 7, total=(x + 3).sum(), old=x + 3 - (x + 3).sum())


def test_bare_copies_never_share_a_buffer(backend):
    m = om.Machine("Copies", 1)
    x, y, z = map(m.array, "xyz")

    def copies(name, *pairs):
        m.kernel(lambda b: [b.store(to, b.load(source)) for to, source in pairs], name=name)

    copies("copy", (y, x))
    copies("twice", (x, z), (y, z))
    copies("swap", (x, y), (y, x))
    copies("rotate", (x, y), (y, z), (z, x))
    copies("itself", (x, x))
    m.kernel(lambda b: [b.store(y, b.load(x)), b.store(x, b.load(x) + 10)], name="leapfrog")
    sim = m.build(3, "cyclic", backend=backend)
    for kernel, steps, expected in [
        ("copy", 1, [1, 1, 3]),
        ("twice", 1, [3, 3, 3]),
        ("swap", 3, [2, 1, 3]),
        ("rotate", 2, [3, 1, 2]),
        ("itself", 1, [1, 2, 3]),
        ("leapfrog", 3, [31, 21, 3]),
    ]:
        sim["x"], sim["y"], sim["z"] = 1, 2, 3
        sim.run(kernel, steps)
        for k, name in enumerate("xyz"):
            sim.view(name)[k] = -1
        after = np.where(np.eye(3), -1, np.array(expected)[:, None])
        np.testing.assert_array_equal([sim[name] for name in "xyz"], after, err_msg=kernel)


def test_empty_kernels_sequences_and_machines(backend):
    om.Machine("Nothing", 1).build(3, "open", backend=backend)
    m = om.Machine("Empty", 2)
    u, done = m.array("u"), m.scalar("done", "bool")
    m.kernel(lambda b: None, name="empty")
    m.kernel(lambda b: b.load(u)[1, 1], name="no_store")
    m.sequence("no_calls")
    sim = m.build((2, 2), "open", backend=backend)
    sim["u"] = 5
    for kernel in ("empty", "no_store", "no_calls"):
        assert (sim.run(kernel), sim.run(kernel, 3), sim.run(kernel, 4, until=done)) == (1, 3, 4)
    assert sim.margins == ((0, 0), (0, 0))
    assert_state(sim, u=[[5, 5], [5, 5]])


# Numbers. Operations on arrays of special values are in test_language.py.


@pytest.mark.parametrize("backend", ["cpp", "cuda"], indirect=True)
def test_float32_code_holds_no_double_and_no_pow(backend):
    m = om.Machine("Single", 1)
    u = m.array("u", "float32")

    @m.kernel
    def step(b):
        x = b.load(u)
        b.store(u, 0.1 * x**2 + x[1] ** 0.5 / 3 + om.where(x > 0.7, 1e-3, x**-1))

    sim = m.build(999, om.Dirichlet(0.3), backend=backend, math="strict")
    for digits in (r"0\.1\d*", r"0\.7\d*|0\.69\d*"):
        suffixes = re.findall(rf"\b(?:{digits})(\w*)", re.sub(r"//.*", "", sim.source))
        assert set(suffixes) == {"f"}
    assert not re.search(r"pow\w*\(\w*(u|x)\b.*\d", sim.source)
    x = np.random.default_rng(0).uniform(0.1, 0.5, 999).astype("float32") * 2
    x[-1] = 0.25
    sim["u"] = x
    sim.run(step)
    right = np.append(x[1:], 2 * np.float32(0.3) - x[-1])
    assert_state(sim, u=0.1 * x**2 + np.sqrt(right) / 3 + np.where(x > 0.7, 1e-3, 1 / x))


def test_constants_keep_every_bit(backend):
    numbers = {
        "float64": [0.1 + 0.2, math.pi, 5e-324, 1.7976931348623157e308, 1e22, -0.0, -math.inf],
        "float32": [0.1, 16777216.0, 1e-45, 3.4028235e38, math.inf, math.nan],
        "int64": [-(2**63), 2**63 - 1],
        "int32": [-(2**31)],
        "uint64": [2**64 - 1],
    }
    numbers["float64"].append(math.nan)
    constants = {
        (dtype, str(n)): np.dtype(dtype).type(n) for dtype in numbers for n in numbers[dtype]
    }
    actual = computed(
        backend,
        {"flag": np.array([True, False])},
        lambda b, flag: {label: om.where(flag, c, 1) for label, c in constants.items()},
    )
    assert_all_same(actual, {k: np.array([c, 1], c.dtype) for k, c in constants.items()})


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_constant_divisors_and_overflow(backend, dtype):
    """A compiler that sees the constants may trap, or assume that nothing overflows."""
    info = np.iinfo(dtype)

    def results(b, n):
        lowest = n * 0 + info.min
        return {
            **{f"n // {d}": n // d for d in (0, -1, 2, -3)},
            **{f"n % {d}": n % d for d in (0, -1, 2, -3)},
            "n / 0": n / 0,
            "lowest // n": lowest // n,
            "n + 1 > n": n + 1 > n,
            "n * 2 // 2": n * 2 // 2,
            "abs(n) < 0": abs(n) < 0,
            "-n == n": -n == n,
        }

    n = np.array([info.min, -7, -1, 0, 7, info.max], dtype)
    with np.errstate(all="ignore"):
        expected = results(None, n)
    assert_all_same(computed(backend, {"n": n}, results), expected)


@pytest.mark.parametrize("mode", ["strict", "fused", "fast"])
def test_no_mode_folds_a_nan_away(backend, mode):
    def results(b, x):
        return {
            "x * 0": x * 0,
            "x - x": x - x,
            "x / x": x / x,
            "x == x": x == x,
            "not (x < 1)": ~(x < 1),
            "isnan": np.isnan(x),
            "maximum": np.maximum(x, 0),
            "minimum": np.minimum(0, x),
        }

    x = np.resize([np.nan, np.inf, 2, -np.inf, -4], 67)
    with np.errstate(all="ignore"):
        expected = results(None, x)
    actual = computed(backend, {"x": x}, results, math=mode)
    assert_all_same(actual, expected, lambda _: {"signed_zeros": False})


@pytest.mark.parametrize("mode", ["strict", "fast"])
def test_extremes_start_from_nothing_and_keep_a_nan(backend, mode):
    m = om.Machine("Extremes", 1)
    u, low, high = m.array("u", "float32"), m.scalar("low", "float32"), m.scalar("high", "float32")

    @m.kernel
    def look(b):
        b.store(low, om.reduce(b.load(u), "min"))
        b.store(high, om.reduce(b.load(u), "max"))

    sim = m.build(5003, "cyclic", backend=backend, math=mode, threads=2)
    cases = [-1.0 - np.arange(5003), 1.0 + np.arange(5003), np.full(5003, -np.inf)]
    cases += [np.where(np.arange(5003) == k, np.nan, 1) for k in (0, 1, 77, 2501, 5002)]
    for data in cases:
        sim["u"] = data
        sim.run(look)
        assert_state(sim, low=data.min(), high=data.max())


def test_float32_sums_accumulate_in_float64_and_repeat(backend):
    m = om.Machine("Sums", 1)
    u, v = m.array("u", "float32"), m.array("v")
    exact, rounded = m.scalar("exact", "float32"), m.scalar("rounded")

    @m.kernel
    def add(b):
        b.store(exact, om.reduce(b.load(u), "sum"))
        b.store(rounded, om.reduce(b.load(v), "sum"))

    sim, totals = m.build(20002, "cyclic", backend=backend, threads=2), set()
    data = np.random.default_rng(0).random(20002)
    sim["u"], sim["v"] = [2.0**40] + [1] * 20000 + [-(2.0**40)], data
    for _ in range(6):
        sim.run(add)
        totals.add(sim["rounded"])
    assert sim["exact"] == 20000
    assert list(totals) == [pytest.approx(math.fsum(data), rel=1e-13)]


def test_zero_less_zero_is_not_negative(backend):
    m = om.Machine("Zeros", 1)
    n, x, y = m.array("n", "int8"), m.array("x"), m.array("y", components=4)

    @m.kernel
    def k(b):
        whole, size = om.cast(b.load(n), "float64"), abs(b.load(x))
        b.store(y, om.Vector([0.0 - b.load(n), -(whole * 2) + 0.0, 0.0 - size, 0 + -abs(size[1])]))

    sim = m.build(20, "cyclic", backend=backend, math="strict")
    sim.run("k")
    assert not np.signbit(sim["y"]).any()


def test_strict_neither_fuses_nor_reorders(backend):
    def results(b, x, y):
        return {
            "fused": x * x - 1,
            "reordered": (x + y) - y,
            "reciprocal": x / 10,
            "+ 0": -(x - x) + 0,
        }

    x, y = 1 + np.arange(1, 40) * 2.0**-30, np.full(39, 1e9)
    assert_all_same(computed(backend, {"x": x, "y": y}, results), results(None, x, y))


# Size


def available_bytes():
    """Memory that is free for this process, as far as Linux tells."""
    limits = [os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        path = Path("/sys/fs/cgroup", name)
        if path.exists() and path.read_text().strip().isdigit():
            limits.append(int(path.read_text()))
    return min(limits)


def test_more_cells_than_an_int_can_count():
    if "SC_AVPHYS_PAGES" not in os.sysconf_names or available_bytes() < 6 * 2**30:
        pytest.skip("two copies of 2**31 bytes need 6 GiB of free memory to be safe")
    rows, width = 2**15 + 1, 2**16
    m = om.Machine("Large", 2)
    u, total = m.array("u", "uint8"), m.scalar("total", "uint64")

    @m.kernel
    def step(b):
        new = b.load(u) + 1
        b.store(u, new)
        b.store(total, om.reduce(new, "sum"))

    sim = m.build((rows, width), "cyclic", backend="cpp")
    sim.view(u)[-1, -3:] = [10, 20, 30]
    sim.run(step)
    assert sim.view(u)[-1, -4:].tolist() == [1, 11, 21, 31]
    assert sim[total] == rows * width + 60


@pytest.mark.parametrize("shape", [(70000, 1, 1), (1, 70000, 1), (1, 1, 70000)], ids=str)
def test_one_very_long_axis(backend, shape):
    """CUDA allows only 65,535 blocks along the second and third axes of its grid."""
    u = whole_floats(*shape)
    actual = computed(
        backend, {"u": u}, lambda b, u: {"v": u[1, 1, 1]}, schedule=om.Schedule(tile=(1, 1, 1))
    )
    assert_all_same(actual, {"v": np.roll(u, -1)})


def test_a_chain_longer_than_pythons_stack(backend):
    def results(b, x):
        for k in range(1100):
            x = (x ^ k) + 1
        return {"x": x}

    x = np.arange(5, dtype="uint32")
    assert_all_same(computed(backend, {"x": x}, results), results(None, x))


def test_sequences_nested_deeper_than_pythons_stack():
    m = om.Machine("Nested", 1)
    n = m.scalar("n", "int32")
    routine = m.kernel(lambda b: b.store(n, b.load(n) + 1), name="count")
    for depth in range(1100):
        routine = m.sequence(f"level{depth}", routine)
    sim = m.build(1, "cyclic", backend="numpy")
    sim.run(routine, 2)
    assert sim[n] == 2


@pytest.mark.parametrize("hint", [lambda v: v, om.inlined], ids=["no hint", "inlined"])
def test_stages_do_not_multiply(backend, hint):
    """Inlined as a tree, the last of these stages would read 2**24 cells."""
    m = om.Machine("Stages", 1)
    u = m.array("u", "uint32")

    @m.kernel
    def step(b):
        x = b.load(u)
        for _ in range(24):
            x = hint(x[-1] + 3 * x[1])
        b.store(u, x)

    sim, x = m.build(100, "cyclic", backend=backend), np.arange(100, dtype="uint32") ** 2
    assert len(sim.source) < 500_000
    sim["u"] = x
    sim.run(step)
    for _ in range(24):
        x = np.roll(x, 1) + 3 * np.roll(x, -1)
    assert_state(sim, u=x)


# Names

NAMES = ["int", "new", "i", "i0", "n0", "main", "NAN", "threadIdx", "ρ", "σ", "u", "U", "u_", "_U"]
NAMES += ["errno", "linux", "std", "sqrt", "y1", "__global__", "2", "a b", "a_b", "a-b", "a\nb"]
NAMES += ["*/ #error", '"; oops', "ends in \\", "??/", "{{ x }}", "%s{}", "../up"]


def test_any_text_names_a_static_a_component_or_a_kernel(backend):
    m = om.Machine('*/ "main" \\\n#error ../ρ', 1)
    arrays = [m.array(name, "int32") for name in NAMES]
    vector = m.array("vector", "int32", components=NAMES[-8:])
    calls = m.scalar("return", "int32")

    @m.kernel
    def step(b):
        for k, array in enumerate(arrays):
            b.store(array, b.load(array) + k)
        b.store(vector, om.Vector(range(8)) + b.load(vector))

    for k, name in enumerate(NAMES):
        m.kernel(lambda b, k=k: b.store(calls, b.load(calls) + k), name=name)
    sim = m.build(2, "cyclic", backend=backend)
    sim.run(step)
    for k, name in enumerate(NAMES):
        sim[calls] = 100
        sim.run(name)
        assert (sim[name].tolist(), sim[calls]) == ([k, k], 100 + k)
    assert_state(sim, vector=[[k, k] for k in range(8)])


KERNEL_WITH_ODD_VARIABLES = """
def step(b):
    double = b.load(u) + 1
    NAN = double * double
    threadIdx = NAN[1] + NAN[-1]
    i = threadIdx - b.index(0)
    ρ = i * 2
    sqrt = ρ * ρ
    M_PI = om.sqrt(sqrt)
    b.store(u, M_PI)
"""


@pytest.mark.parametrize("file", ['/odd */ "dir"/a */ "b" ??/\n#error \\', "/caf\udce9\r#error.py"])
def test_any_text_names_a_variable_or_its_file(backend, file):
    m = om.Machine("Variables", 1)
    scope = {"u": m.array("u"), "om": om}
    exec(compile(KERNEL_WITH_ODD_VARIABLES, file, "exec"), scope)
    m.kernel(scope["step"])
    sim = m.build(3, "cyclic", backend=backend)
    sim["u"] = [0, 1, 2]
    sim.run("step")
    assert_state(sim, u=[26, 18, 6])
