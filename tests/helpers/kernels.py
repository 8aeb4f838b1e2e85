"""Running one kernel, and comparing its results bit for bit."""

import math

import numpy as np

import orthotope as om

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]

ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
BITWISE = ("and_", "or_", "xor", "lshift", "rshift")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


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
