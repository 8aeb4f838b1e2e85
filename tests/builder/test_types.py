"""The types of values are NumPy's, and those of weak values give way."""

import itertools
import math
import operator
import warnings

import numpy as np
import pytest
from helpers.kernels import ARITHMETIC, BITWISE, COMPARISONS, DTYPES, FLOATS

import orthotope as om


def loaded(*dtypes):
    """A value of each type, for questions that need no build."""
    m, values = om.Machine("Types", 1), []
    statics = [m.array(f"a{k}", dtype) for k, dtype in enumerate(dtypes)]
    m.kernel(lambda b: values.extend(map(b.load, statics)), name="look")
    return values


def outcome(function, *operands):
    try:
        return function(*operands).dtype
    except TypeError:
        return TypeError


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
