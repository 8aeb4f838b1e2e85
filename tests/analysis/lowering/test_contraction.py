"""Which products fuse with the sums that use them."""

import pytest
from helpers.plans import after, machine, stored

from orthotope.analysis.lowering.contraction import contract


def contracted(body, math="fused", contracts=True):
    return stored(after(contract, machine(body), math=math, contracts=contracts))["u"]


@pytest.mark.parametrize(("body", "expected"), [
    (lambda u, v, w: {"u": u * v + w}, "fma(u, v, w)"),
    (lambda u, v: {"u": u - v * 3}, "fma(-3.0, v, u)"),
    (lambda u, v, w: {"u": u * v - w}, "fma(u, v, negative(w))"),
    (lambda u, v, w: {"u": u * u + v * w}, "fma(v, w, multiply(u, u))"),
    (lambda u, v: {"u": u * v - u * v}, "subtract(multiply(u, v), multiply(u, v))"),
    (lambda u, v: {"u": (u * v)[1] - u * v}, "subtract(multiply(u[1], v[1]), multiply(u, v))"),
    (lambda u, v: {"u": u * v + 1, "v": u * v}, "add(multiply(u, v), 1.0)"),
])  # fmt: skip
def test_a_product_fuses_unless_it_is_needed_as_it_is_rounded(body, expected):
    assert contracted(body) == expected


@pytest.mark.parametrize("options", [{"math": "strict"}, {"contracts": False}])
def test_nothing_fuses_in_strict_math_or_where_the_compiler_is_to_choose(options):
    assert contracted(lambda u, v: {"u": u * v + 1}, **options) == "add(multiply(u, v), 1.0)"


def test_a_difference_of_equal_products_is_zero():
    sim = machine(lambda u: {"v": 0.1 * u[1] - 0.1 * u, "w": (f := 0.3 * u) - f[-1]}).build(
        20, "cyclic"
    )
    sim["u"] = 3.3
    sim.run("step")
    assert not sim["v"].any() and not sim["w"].any()
