"""Minima and maxima that test one side only still pass every NaN on."""

import numpy as np
import pytest
from helpers.plans import cpu_plan, machine, plan_of, stages_of

import orthotope as om
from orthotope.analysis.ir.nan_elision import one_sided
from orthotope.emit.cpu.module import emit_cpp


def limiters(xp, a, b, c):
    low, high = xp.minimum, xp.maximum
    shared = high(a, c)
    return [
        low(high((a + b) / 2, 2 * low(high(a, b), 0)), 2 * high(low(a, b), 0)),
        high(low(b, c), a + b),  # only the minimum passes on a NaN in c
        high(a * c, shared),
        shared,
        low(abs(b), 0 * low(b, 1)),  # the product makes a NaN of its own
        high(high(b, np.nan), -b),
    ]


@pytest.mark.parametrize("explicit_vectors", [True, False])
def test_extremes_that_look_at_one_side_only_still_pass_every_nan_on(explicit_vectors):
    m = om.Machine("Limiters", 1)
    x, y = m.array("x", components=3), m.array("y", components=6)
    m.kernel(lambda b: b.store(y, limiters(om, *b.load(x))), name="k")
    numbers = np.reshape(np.meshgrid(*[[np.nan, np.inf, -np.inf, 0, 1, -2]] * 3), (3, -1))
    sim = m.build(6**3, "cyclic", schedule=om.Schedule(explicit_vectors=explicit_vectors))
    sim["x"] = numbers
    sim.run("k")
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(sim["y"], limiters(np, *numbers))
    [stage] = stages_of(plan_of(sim))
    assert "maximum" in {ref.expr.op.name for nest in stage.nests for ref in one_sided(nest)}


@pytest.mark.parametrize(("body", "is_one_sided"), [
    (lambda u, v: {"u": om.maximum(u + v, v)}, True),
    (lambda u, v: {"u": om.maximum(u + 1, v)}, False),
])  # fmt: skip
def test_the_code_tests_one_side_where_that_passes_on_the_nans_of_both(body, is_one_sided):
    assert ("om::greater" in emit_cpp(cpu_plan(machine(body))).text) == is_one_sided


def test_a_scalar_extreme_that_two_loops_share_keeps_its_nan():
    m = om.Machine("Shared", 1)
    x, y, bad = m.array("x"), m.array("y"), m.scalar("bad", initial=np.nan)
    one = m.scalar("one", initial=1)

    @m.kernel
    def k(b):
        low = om.minimum(b.load(one), b.load(bad))
        kept = om.buffered(om.maximum(b.load(x) * b.load(one) + b.load(bad), low))
        b.store(x, kept[1] + kept[-1])
        b.store(y, low * b.load(x))

    sim = m.build(4, "cyclic", math="strict")
    sim.run("k")
    assert np.isnan(sim["y"]).all()
