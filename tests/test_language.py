"""What programs mean, on every back end. Expected values come from NumPy, or by hand."""

import ctypes
import ctypes.util
import functools
import itertools
import math
import operator
import warnings

import numpy as np
import pytest

import orthotope as om

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]


def loaded(*dtypes):
    """A value of each type, for questions that need no build."""
    m, values = om.Machine("Types", 1), []
    statics = [m.array(f"a{k}", dtype) for k, dtype in enumerate(dtypes)]
    m.kernel(lambda b: values.extend(map(b.load, statics)), name="look")
    return values


def computed(backend, inputs, results, boundary="cyclic", *, scalars=(), **options):
    """Runs `results(b, *values)` once, and returns the dict of arrays that it stands for.

    All results share one kernel, and so one compilation. Those named in `scalars` are scalars.
    """
    shape = next(iter(inputs.values())).shape
    m = om.Machine("Computed", len(shape))
    statics = [m.array(name, data.dtype) for name, data in inputs.items()]
    outputs = {}

    @m.kernel
    def compute(b):
        for label, value in results(b, *map(b.load, statics)).items():
            declare = m.scalar if label in scalars else m.array
            outputs[label] = declare(f"out{len(outputs)}", value.dtype)
            b.store(outputs[label], value)

    sim = m.build(shape, boundary, backend=backend, **{"math": "strict", **options})
    for name, data in inputs.items():
        sim[name] = data
    sim.run(compute)
    return {label: sim[static] for label, static in outputs.items()}


def difference(actual, expected, ulps=0, signed_zeros=True):
    """Describes the first cell that is wrong, if there is one."""
    expected = np.broadcast_to(expected, np.shape(actual))
    if actual.dtype != expected.dtype:
        return f"{actual.dtype}, not {expected.dtype}"
    with np.errstate(all="ignore"):
        right = actual == expected
        if actual.dtype.kind == "f":
            if signed_zeros:
                right &= np.signbit(actual) == np.signbit(expected)
            right |= np.isnan(actual) & np.isnan(expected)
            right |= (
                (actual != expected)
                & (abs(actual - expected) <= ulps * np.spacing(np.nextafter(abs(expected), 0)))
                & np.isfinite(expected)
            )
    for cell in map(tuple, np.argwhere(~right).tolist()):
        return f"{actual[cell]!r}, not {expected[cell]!r}, at {cell}"
    return None


def assert_all_same(actual, expected, leeway=lambda label: {}):
    """Types, values, NaNs and the signs of zeros. Reports every result that is wrong."""
    assert actual.keys() == expected.keys()
    found = {k: difference(actual[k], expected[k], **leeway(k)) for k in expected}
    wrong = [f"{label}: {text}" for label, text in found.items() if text]
    assert not wrong, "\n".join(wrong)


def assert_state(sim, **expected):
    for name, cells in expected.items():
        np.testing.assert_array_equal(sim[name], cells, err_msg=name)


def whole_floats(*shape, seed=0):
    """Distinct, and exact in any order of addition."""
    return np.random.default_rng(seed).permutation(math.prod(shape)).reshape(shape) - 3.0


# Types


def outcome(function, *operands):
    try:
        return function(*operands).dtype
    except TypeError:
        return TypeError


ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
BITWISE = ("and_", "or_", "xor", "lshift", "rshift")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
PROMOTING = [getattr(operator, name) for name in ARITHMETIC + BITWISE + COMPARISONS]
PROMOTING += [np.minimum, np.maximum, np.fmin, np.fmax, np.fmod]


@pytest.mark.parametrize("function", PROMOTING, ids=lambda function: function.__name__)
def test_types_meet_as_in_numpy(function):
    values = dict(zip(DTYPES, loaded(*DTYPES), strict=True))
    for left, right in itertools.product(DTYPES, repeat=2):
        expected = outcome(function, np.ones(2, left), np.ones(2, right))
        assert outcome(function, values[left], values[right]) == expected, (left, right)
        assert outcome(function, values[left], np.ones((), right)[()]) == expected, (left, right)
    for dtype, number in itertools.product(DTYPES, (True, 5, 1.5)):
        array, value = np.ones(2, dtype), values[dtype]
        assert outcome(function, value, number) == outcome(function, array, number), dtype
        assert outcome(function, number, value) == outcome(function, number, array), dtype


def test_what_is_made_of_weak_values_is_weak():
    m = om.Machine("Weak", 1)
    statics = [m.array(dtype, dtype) for dtype in ("bool", "int8", "float32")]
    weak, typed = m.scalar("weak"), m.scalar("typed", "float64")

    @m.kernel
    def check(b):
        flag, small, single = map(b.load, statics)
        whole, real = 2 * b.index(0) - b.size(0), om.sqrt(b.load(weak) + b.index(0) / b.size(0))
        assert (whole.dtype, real.dtype, (whole > 0).dtype) == ("int64", "float64", "bool")
        assert (small + whole).dtype == "int8"
        assert (single * whole).dtype == (single * real).dtype == "float32"
        assert (single * om.shift(real, 1)).dtype == "float32"
        assert (single * om.reduce(real, "max")).dtype == "float32"
        assert (single * om.where(flag, 1.0, real)).dtype == "float32"
        # A weak value of a higher kind leaves the result weak.
        assert (small * 0.5).dtype == "float64"
        assert (small * 0.5 * single).dtype == "float32"
        assert (flag + 1 + small).dtype == "int8"
        for not_weak in (b.load(typed), np.float64(2), om.cast(real, "float64"), small / small):
            assert (single * not_weak).dtype == "float64"


@pytest.mark.parametrize("dtype", DTYPES)
def test_types_of_functions_and_reductions(dtype):
    value, condition = loaded(dtype, "float64")
    total = {"b": "int64", "i": "int64", "u": "uint64", "f": dtype}[np.dtype(dtype).kind]
    assert om.reduce(value, "sum").dtype == total
    assert om.reduce(value, "min").dtype == om.reduce(value, "max").dtype == dtype
    assert om.reduce(value, "any").dtype == om.reduce(value, "all").dtype == "bool"
    assert om.where(condition, value, False).dtype == dtype
    for function in (om.sqrt, om.exp, om.sin, om.erf):
        assert function(value).dtype == (dtype if dtype in FLOATS else "float64")


# Operations


def special_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        small = [-7, -2, -1, 0, 1, 2, 3, 7, info.bits - 1, info.bits, 100]
        numbers = [info.min, info.min + 1, *small, info.max // 2 + 1, info.max - 1, info.max]
        return np.unique(np.array([n for n in numbers if n >= info.min], dtype))
    info = np.finfo(dtype)
    below_half, last_half = 0.5 - info.epsneg / 2, 1 / info.eps - 0.5
    sizes = [0, info.smallest_subnormal, info.tiny, 0.1, below_half, 0.5, 1, 1.5, 2, 2.5, 3, 30.25]
    sizes = np.array([*sizes, last_half, info.max, np.inf], dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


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


# Shifts, reductions and axes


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


# Boundary rules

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


# Running


@functools.cache
def counter():
    m = om.Machine("Counter", 1)
    u, limit, done = m.array("u", "int64"), m.scalar("limit", "int64"), m.scalar("done", "bool")

    @m.kernel
    def grow(b):
        new = b.load(u)[-1] + b.index(0)
        b.store(u, new)
        b.store(done, om.reduce(new, "sum") >= b.load(limit))

    @m.kernel
    def double(b):
        b.store(u, 2 * b.load(u))

    m.sequence("nested", m.sequence("both", grow, "double"), grow)
    return m


def counted(*calls):
    u = np.zeros(4, int)
    for call in calls:
        u = np.roll(u, 1) + np.arange(4) if call == "grow" else 2 * u
    return u


@pytest.mark.parametrize("steps", [0, 1, 2, 7])
def test_steps_and_sequences_mean_their_calls(backend, steps):
    sim = counter().build(4, "cyclic", backend=backend)
    assert sim.run("grow", steps) == steps
    assert sim.run("nested", steps) == steps
    assert sim.run("double") == 1
    calls = ["grow"] * steps + ["grow", "double", "grow"] * steps
    assert_state(sim, u=counted(*calls, "double"))


@pytest.mark.parametrize("calls", [1, 2, 3, 8, 9, 101])
def test_until_ends_after_the_first_call_that_leaves_it_true(backend, calls):
    sim = counter().build(4, "cyclic", backend=backend)
    sim["limit"] = 6 * calls  # each call adds 0 + 1 + 2 + 3
    assert sim.run("grow", until="done") == calls
    assert_state(sim, u=counted(*["grow"] * calls), done=True)
    assert sim.run("grow", 5, until="done") == 1  # even if it was true before
    sim["limit"] = 10**9
    assert sim.run("grow", 5, until="done") == 5
    assert sim.run("grow", 0, until="done") == 0
    assert_state(sim, u=counted(*["grow"] * (calls + 6)), done=False)


def test_until_lets_a_sequence_finish(backend):
    sim = counter().build(4, "cyclic", backend=backend)
    sim["limit"] = 40  # the sums after `grow` are 6, 18 and 42
    assert sim.run("both", until="done") == 3
    assert_state(sim, u=counted(*["grow", "double"] * 3))


def test_progress_changes_nothing(backend, capsys):
    sim = counter().build(4, "cyclic", backend=backend)
    assert sim.run("grow", 11, progress=True) == 11
    assert "11/11" in capsys.readouterr().err
    assert_state(sim, u=counted(*["grow"] * 11))


def test_simulations_of_one_machine_share_nothing(backend):
    first, second = (counter().build(4, "cyclic", backend=backend) for _ in range(2))
    first.run("grow", 3)
    second.run("grow")
    assert_state(first, u=counted("grow", "grow", "grow"))
    assert_state(second, u=counted("grow"))


def test_read_write_and_view(backend):
    m = om.Machine("Access", 2)
    q, count = m.array("q", "float32", components=2), m.scalar("count", "int16", initial=-3)
    m.kernel(lambda b: b.store(q, b.load(q)[0, -1]), name="move")
    sim = m.build((2, 3), "open", backend=backend)
    assert (sim.backend, sim.shape, sim.margins) == (backend, (2, 3), ((0, 0), (1, 0)))
    assert type(sim["count"]) is np.int16
    assert_state(sim, q=np.zeros((2, 2, 3)), count=-3)

    sim.write("q", 9, margins=True)
    sim[q] = np.arange(6.0)[::-2]  # broadcast, strided, and of another type
    copy = sim["q"]
    assert (type(copy), copy.dtype, copy.flags.writeable) == (np.ndarray, "float32", False)
    assert sim.read(q, margins=True).tolist() == [[[9, 5, 3, 1]] * 2] * 2

    assert isinstance(sim.view("q"), np.ndarray) == (backend != "cuda")
    sim.view("q")[1, 0, 1] = -1
    sim.view(count)[...] = 4
    sim.run("move")
    assert_state(sim, q=[[[9, 5, 3], [9, 5, 3]], [[9, 5, -1], [9, 5, 3]]], count=4)
    assert copy.tolist() == [[[5, 3, 1]] * 2] * 2

    sim["q"] = sim.view("q")[::-1]
    assert_state(sim, q=[[[9, 5, -1], [9, 5, 3]], [[9, 5, 3], [9, 5, 3]]])


# Warnings. Anywhere else in the tests, one is an error.


def test_a_float32_store_computed_in_float64_warns_with_its_line():
    m = om.Machine("Precision", 1)
    u, dt = m.array("u", "float32"), m.scalar("dt")

    def careless(b):
        b.store(u, b.load(u) * np.sqrt(2))

    with pytest.warns(om.OrthotopeWarning, match="float32 'u' was computed in float64") as caught:
        m.kernel(careless)
    assert [(w.filename, w.lineno) for w in caught] == [
        (__file__, careless.__code__.co_firstlineno + 1)
    ]
    with warnings.catch_warnings(action="error"):
        m.kernel(lambda b: b.store(u, om.cast(b.load(u) * np.sqrt(2), "float32")), name="cast")
        m.kernel(lambda b: b.store(u, b.load(dt) * math.sqrt(2) * b.index(0)), name="weak")
