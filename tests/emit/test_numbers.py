"""Generated code keeps every bit and NaN. See builder/test_operations.py for each operation."""

import math
import re

import numpy as np
import pytest
from helpers.kernels import assert_all_same, assert_state, computed

import orthotope as om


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
