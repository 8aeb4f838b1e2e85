import pytest

import orthotope as om
from orthotope import testing
from orthotope.analysis.derivatives import folds, partials


def check(function=lambda u, c: om.sin(c * u[2]) + u, dtype="float64", **options):
    m = om.Machine("Small", 1)
    u, c = m.array("u", dtype), m.scalar("c", initial=0.3)
    m.kernel(lambda b: b.store(u, function(b.load(u), b.load(c))), name="step")
    options = {"wrt": ("u", "c"), "backend": "numpy", **options}
    testing.assert_gradient_correct(m, "step", 9, om.Mirror("face"), **options)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_right_derivatives_pass_and_a_wrong_partial_fails(dtype, monkeypatch):
    check(dtype=dtype)
    monkeypatch.setitem(partials.PARTIALS, "sin", lambda x, r: (1.5 * om.cos(x),))
    with pytest.raises(AssertionError, match=r"'u' by 'u' is off by .* from finite differences"):
        check(dtype=dtype)


def test_a_transpose_that_forgets_the_wall_fails(monkeypatch):
    monkeypatch.setattr(folds, "_images", lambda *_: ())
    with pytest.raises(AssertionError, match="⟨Jv, w⟩"):
        check()


def test_a_static_that_matters_to_nothing_is_not_a_pass():
    with pytest.raises(AssertionError, match="would prove nothing"):
        check(lambda u, c: u + om.floor(c))


def test_a_conserved_sum_has_a_derivative_of_zero_to_rounding():
    m = om.Machine("Mass", 1)
    u, rate, mass = m.array("u"), m.scalar("rate", initial=0.2), m.scalar("mass")

    @m.kernel
    def step(b):
        v = b.load(u)
        b.store(u, new := v + b.load(rate) * (v[1] - 2 * v + v[-1]))
        b.store(mass, om.reduce(new, "sum"))

    testing.assert_gradient_correct(m, step, 33, "cyclic", wrt=rate, backend="numpy")
    with pytest.raises(ValueError, match="nothing to check"):
        check(wrt=())
