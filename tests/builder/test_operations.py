"""Each operation on special values, on every back end, against NumPy."""

import ctypes
import ctypes.util
import itertools
import math
import operator

import numpy as np
import pytest
from helpers.kernels import (
    ARITHMETIC,
    BITWISE,
    COMPARISONS,
    DTYPES,
    FLOATS,
    INTEGERS,
    assert_all_same,
    assert_state,
    computed,
    special_values,
)

import orthotope as om


def all_pairs(left, right):
    x, y = np.meshgrid(special_values(left), special_values(right), indexing="ij")
    return {"x": x.ravel(), "y": y.ravel()}


def from_c(name):
    """A function that NumPy lacks, from the C library."""
    function = getattr(ctypes.CDLL(ctypes.util.find_library("m")), name)
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_double]
    return lambda x: np.array([function(each) for each in x.tolist()]).astype(x.dtype)


def integer_power(x, y):
    """NumPy refuses negative exponents; in a kernel the fraction is truncated."""
    fraction = np.where(abs(x) == 1, np.where(y % 2, x, 1), 0).astype(x.dtype)
    return np.where(y < 0, fraction, x ** np.maximum(y, 0))


EXACT_FUNCTIONS = "fabs sqrt floor ceil trunc rint isnan isinf isfinite signbit"
ROUNDED_FUNCTIONS = (
    "cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh "
    "asinh acosh atanh"
)
ROUNDED = {
    *ROUNDED_FUNCTIONS.split(),
    *("erf", "erfc", "tgamma", "lgamma", "atan2", "hypot", "pow", "x**3", "x**4", "x**2.5", "2**x"),
    *("float_power", "logaddexp", "deg2rad", "rad2deg"),
}
EITHER_ZERO = {"minimum", "maximum", "fmin", "fmax", "clip"}


def operations(dtype):
    """For each label, a function of two values in a kernel, and the same of two NumPy arrays."""
    table = {}

    def add(label, ours, numpys=None):
        table[label] = ours, numpys or ours

    def unary(label, ours, numpys=None):
        add(label, lambda x, y: ours(x), lambda x, y: (numpys or ours)(x))

    for name in ("add", "mul", "truediv", "floordiv", "mod", *COMPARISONS):
        add(name, getattr(operator, name))
    for name in ("minimum", "maximum", "fmin", "fmax", "fmod"):
        add(name, getattr(om, name), getattr(np, name))
    add("logical_xor", np.logical_xor)
    add("where", lambda x, y: om.where(x, y, x), lambda x, y: np.where(x, y, x))
    unary("abs", om.abs, np.abs)
    unary("logical_not", np.logical_not)
    if dtype != "bool":
        add("sub", operator.sub)
        add("pow", om.pow, np.power if dtype in FLOATS else integer_power)
        add("clip", lambda x, y: np.clip(x, y, 3))
        unary("neg", operator.neg)
        unary("sign", np.sign)
        unary("x**2", lambda x: x**2)
        unary("x**3", lambda x: x**3)
        unary("x//4", lambda x: x // 4)
        unary("x%7", lambda x: x % 7)
    if dtype not in FLOATS:
        for name in BITWISE:
            add(name, getattr(operator, name))
        unary("invert", operator.invert)
        unary("sqrt", om.sqrt, lambda x: np.sqrt(x.astype("float64")))
        return table
    for name in (EXACT_FUNCTIONS + " " + ROUNDED_FUNCTIONS).split():
        unary(name, getattr(om, name), getattr(np, name))
    for name in ("erf", "erfc", "tgamma", "lgamma", "round"):
        unary(name, getattr(om, name), from_c(name))
    for name in ("atan2", "hypot", "copysign", "nextafter"):
        add(name, getattr(om, name), getattr(np, name))
    for name in ("logical_and", "logical_or", "float_power", "heaviside", "logaddexp"):
        add(name, getattr(np, name))
    for name in ("reciprocal", "deg2rad", "rad2deg"):
        unary(name, getattr(np, name))
    for exponent in (0, 1, 4, -1, 0.5, 2.5):
        unary(f"x**{exponent}", lambda x, exponent=exponent: x**exponent)
    unary("2**x", lambda x: 2**x)
    unary("x/3", lambda x: x / 3)
    return table


def run_operations(backend, dtype, inputs, math):
    table = operations(dtype)
    return computed(
        backend, inputs, lambda b, x, y: {k: f(x, y) for k, (f, _) in table.items()}, math=math
    )


def numpys_operations(dtype, inputs):
    with np.errstate(all="ignore"):
        return {label: f(*inputs.values()) for label, (_, f) in operations(dtype).items()}


def leeway(label):
    # Near their zeros, lgamma and logaddexp are accurate only in absolute terms.
    ulps = {"lgamma": 256, "logaddexp": 32, "tgamma": 32}.get(label, 6 * (label in ROUNDED))
    return {"ulps": ulps, "signed_zeros": label not in EITHER_ZERO}


@pytest.mark.parametrize(
    ("dtype", "math"), [*((dtype, "strict") for dtype in DTYPES), ("float32", "fused")]
)
def test_operations_on_special_values(backend, dtype, math):
    inputs = all_pairs(dtype, dtype)
    actual = run_operations(backend, dtype, inputs, math)
    assert_all_same(actual, numpys_operations(dtype, inputs), leeway)


def test_fast_operations_are_close_and_pass_nan_on(backend):
    x, y = np.meshgrid(*[np.float32([-2.7, -0.45, 0.31, 0.83, 1.9, 5.3, np.nan])] * 2)
    inputs = {"x": x.ravel(), "y": y.ravel() * np.float32(1.1)}
    actual = run_operations(backend, "float32", inputs, "fast")
    assert_all_same(actual, numpys_operations("float32", inputs), lambda _: {"ulps": 256})


def test_other_spellings_of_the_operations():
    """These become the operations above before a back end sees them."""
    names = "add subtract multiply divide floor_divide remainder power less less_equal greater "
    names += "greater_equal equal not_equal minimum maximum fmin fmax fmod arctan2 hypot copysign "
    names += "nextafter negative positive absolute square radians degrees "
    ufuncs = [getattr(np, name) for name in f"{names}{EXACT_FUNCTIONS} {ROUNDED_FUNCTIONS}".split()]
    bitwise = [np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift]

    def results(b, x, y, n):
        return {
            **{f.__name__: f(*(x, y)[: f.nin]) for f in ufuncs},
            **{f.__name__: f(n, n + 1) for f in bitwise},
            **{f"9 {name} n": getattr(operator, name)(9, n) for name in ARITHMETIC + BITWISE},
            **dict(zip("qr", divmod(x, y), strict=True)),
            **dict(zip("QR", np.divmod(-7, n), strict=True)),
            "invert": np.invert(n),
            "where": np.where(x < y, x, n),
            "ldexp": np.ldexp(x, n),
            "round": np.round(x),
            "round to 1": np.round(y, 1),
            "builtins": +abs(x),
        }

    x, y, n = np.array([-2.5, 0.5, 1.5, 3]), np.array([0.77, -2, 1.5, 2.04]), np.int32([1, 2, 3, 5])
    with np.errstate(all="ignore"):
        expected = results(None, x, y, n)
    assert_all_same(computed("numpy", {"x": x, "y": y, "n": n}, results), expected)


def test_ldexp_reaches_across_the_whole_range():
    x, n = np.array([1e-300, 1e300, 0.0, 0.5, np.inf]), np.int32([1100, -1100, 2000, 1024, -2000])
    actual = computed("numpy", {"x": x, "n": n}, lambda b, x, n: {"ldexp": np.ldexp(x, n)})
    assert_all_same(actual, {"ldexp": np.ldexp(x, n)})


def columns(*dtypes):
    """Arrays of one length, in which any two types' special values meet in many ways."""
    rng = np.random.default_rng(0)
    return {dtype: rng.permutation(np.resize(special_values(dtype), 3000)) for dtype in dtypes}


def test_mixed_types(backend):
    pairs = [("int8", "uint8"), ("int32", "uint32"), ("int64", "uint64"), ("uint64", "int8")]
    pairs += [("bool", "int8"), ("int32", "float32"), ("uint8", "float32"), ("int64", "float64")]
    inputs = columns(*dict.fromkeys(itertools.chain(*pairs)))

    def results(b, *values):
        v = dict(zip(inputs, values, strict=True))
        return {
            **{
                f"{left} {name} {right}": getattr(operator, name)(v[left], v[right])
                for left, right in pairs
                for name in ("add", "mul", "lt", "eq")
            },
            "a weak float rounds first": v["float32"] * 0.1,
            "a weak float compares as float32": v["float32"] == 0.1,
            "a weak integer wraps": v["uint8"] + 200,
            "out of range, below": v["uint8"] > -1,
            "out of range, above": v["int8"] >= 1000,
            "beyond int64": v["int64"] < 2**63,
            "the largest uint64": v["uint64"] == 2**64 - 1,
            "narrow results wrap at each step": v["int8"] * v["int8"] // 3,
        }

    with np.errstate(all="ignore"):
        expected = results(None, *inputs.values())
    assert_all_same(computed(backend, inputs, results), expected)


def saturated(x, dtype):
    info = np.iinfo(dtype)
    whole = (0 if math.isnan(n) else int(max(info.min, min(info.max, n))) for n in x.tolist())
    return np.array(list(whole), dtype)


def run_casts(backend):
    inputs = columns("bool", "int8", "int64", "uint64", *FLOATS)
    inputs["float64"][:6] = [2.0**31, 2.0**31 - 0.5, -(2.0**31) - 1, 2.0**63, 2.0**64, 255.9]
    inputs["float32"][:4] = [2.0**31, 2.0**32, -(2.0**63), 128]

    def results(b, *values):
        return {(v.dtype.name, to): om.cast(v, to) for v in values for to in DTYPES}

    return inputs, computed(backend, inputs, results)


def test_casts_are_astype_and_floats_saturate(backend):
    inputs, actual = run_casts(backend)
    with np.errstate(all="ignore"):
        expected = {
            (source, to): saturated(x, to) if source in FLOATS and to in INTEGERS else x.astype(to)
            for source, x in inputs.items()
            for to in DTYPES
        }
    assert_all_same(actual, expected)


def test_weak_values_are_computed_wide_and_then_take_the_type(backend):
    m = om.Machine("Weak", 1)
    u, n, dt = m.array("u", "float32"), m.array("n", "uint8"), m.scalar("dt", initial=0.1)

    @m.kernel
    def step(b):
        b.store(u, b.load(u) * (b.load(dt) * b.index(0) / b.size(0)))
        b.store(n, b.load(n) + b.index(0) * 1000 // 197)

    sim, i = m.build(50, "cyclic", backend=backend, math="strict"), np.arange(50)
    sim["u"], sim["n"] = 3, 250
    sim.run(step)
    assert_state(sim, u=3 * (0.1 * i / 50).astype("float32"), n=(250 + i * 1000 // 197) % 256)
