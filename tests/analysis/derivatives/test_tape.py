"""What is kept for the reverse sweep, and what an unused branch may hold."""

import numpy as np
import pytest

import orthotope as om
from orthotope.analysis.derivatives.programs import adjoint_program

pytestmark = pytest.mark.usefixtures("unoptimised")


def taped(function, wrt, of=None, others=lambda b, m: None):
    """The bytes in a slot, on 100 cells."""
    m = om.Machine("Kept", 1)
    u, c, _ = m.array("u"), m.array("c"), m.scalar("energy")
    m.table("points", (3, 1), "int32")
    m.kernel(lambda b: (b.store(u, function(b.load(u), b.load(c))), others(b, m._statics)), "step")
    program, grid = m._on_grid(100, om.Clamp(), None, None)
    names = ([*map(program.static, each)] if each else None for each in (wrt, of))
    program, grid, _ = adjoint_program(program, grid, program.routine("step"), *names).derived
    return sum(np.prod(grid.allocation(x)) * x.dtype.itemsize for x in program.hidden if x.is_taped)


def diffuse(u, c):
    return u + c * (u[1] - 2 * u + u[-1])


def test_a_linear_step_keeps_nothing():
    assert taped(diffuse, "u") == 0


def test_a_coefficient_needs_one_array_however_it_is_used():
    assert taped(diffuse, "c") == taped(lambda u, c: om.sin(u[1] * c) * om.exp(u * u), "uc") == 800


def test_a_threshold_keeps_a_byte_for_each_cell():
    assert taped(lambda u, c: om.where(u > c, u[1], 0), "u") == 100


def test_a_diagnostic_costs_only_if_it_may_have_a_cotangent():
    def energy(b, x):
        b.store(x["energy"], om.reduce(b.load(x["u"]) ** 2, "sum"))

    assert taped(diffuse, "u", None, energy) == 800
    assert taped(diffuse, "u", "u", energy) == 0


def test_a_misfit_at_points_keeps_only_those():
    def misfit(b, x):
        b.store(x["energy"], om.reduce(om.sample(b.load(x["u"]), b.load(x["points"])) ** 2, "sum"))

    assert taped(diffuse, "u", None, misfit) == 24


def test_a_branch_that_is_not_taken_adds_no_nan(backend):
    m = om.Machine("Branch", 1)
    x, root, total = m.array("x"), m.array("root"), m.scalar("total")
    first = m.kernel(lambda b: b.store(root, om.sqrt(b.load(x))), name="first")

    @m.kernel
    def second(b):
        v = b.load(x)
        terms = om.where(v > 0, b.load(root) + om.log(v) / v, 3 * v) + om.sqrt(om.maximum(v, 0))
        b.store(total, om.reduce(terms, "sum"))

    m.sequence("step", first, second)
    sim = m.build(3, "cyclic", backend=backend)
    sim["x"] = [-1, 1, -4]
    assert sim.gradient("step", of="total", wrt="x")["x"].tolist() == [3, 2, 3]
    assert sim.jvp("step", tangents={"x": [1, 10, 100]})["total"] == 323


def test_a_factor_that_is_infinite_past_the_wall_does_no_harm():
    m = om.Machine("Outside", 1)
    u, c = m.array("u"), m.array("c")
    m.kernel(lambda b: b.store(u, b.load(u)[1] / b.load(c) + 0 * b.load(c)[-1]), name="step")
    sim = m.build(3, om.Fixed(0), override={"c": om.Fixed(0)}, backend="numpy")
    sim["c"] = [1, 2, 4]
    assert sim.vjp("step", wrt="u")({"u": 1})["u"].tolist() == [0, 1, 0.5]


def test_an_operation_with_no_derivative_is_refused_only_on_the_path():
    m = om.Machine("Odd", 1)
    u, c = m.array("u"), m.array("c")

    @m.kernel
    def step(b):
        b.store(u, b.load(u) * om.nextafter(b.load(c), 9) + om.floor(om.nextafter(b.load(u), 0)))

    sim = m.build(2, "cyclic", backend="numpy")
    sim["u"] = sim["c"] = 1.5
    with pytest.raises(ValueError, match="nextafter has no derivative") as caught:
        sim.vjp("step", wrt="c")
    assert caught.value.at == (__file__, step.at.line + 2) and sim["u"].tolist() == [1.5, 1.5]
    assert np.allclose(sim.vjp("step", wrt="u")({"u": 1})["u"], 1.5)
