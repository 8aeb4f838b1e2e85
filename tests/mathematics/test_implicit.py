"""Implicit steps: their orders, their damping, and what they do with the time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import orthotope as om

ORDERS = {"backward_euler": 1, "crank_nicolson": 2, "sdirk2": 2}
FIRST = np.array([0.5, 1.0, 0.2])


def second(v):
    return v[1] - 2 * v + v[-1]


def simulation(
    rate, method="sdirk2", explicit=None, boundary="cyclic", size=3, array=(), **options
):
    """The rates are functions of the state and the time."""
    m = om.Machine("Problem", 1)
    u, t, dt = m.array("u", **dict(array)), m.scalar("t"), m.scalar("dt")
    slow = explicit and (lambda b, v: explicit(v, b.load(t)))
    m.implicit(
        "step", u, lambda b, v: rate(v, b.load(t)), dt, method, explicit=slow, time=t, **options
    )
    own = {"u": boundary(t)} if callable(boundary) else None
    return m.build(size, om.Clamp() if own else boundary, override=own, backend="numpy")


def order(sim, first, expected):
    errors = []
    for steps in (4, 8):
        sim["u"], sim["t"], sim["dt"] = first, 0, 0.25 / steps
        sim.run("step", steps)
        assert sim["t"] == 0.25 and sim["step_iterations"] > 0
        errors.append(abs(sim["u"] - expected).max())
    return np.log2(errors[0] / errors[1])


def exact(rate, first):
    return solve_ivp(rate, (0, 0.25), first, rtol=1e-12, atol=1e-12).y[:, -1]


@pytest.mark.parametrize("method", ORDERS)
@pytest.mark.parametrize("is_split", [False, True], ids=["implicit", "split"])
def test_the_order_with_a_wall_and_rates_that_read_the_time(method, is_split):
    def stiff(v, t):
        return 0.5 * second(v) - t * v

    def slow(v, t):
        return om.sin(v + 3 * t)

    def in_numpy(t, u):
        padded = np.r_[2 * np.sin(2 * t) - u[0], u, 2 * np.sin(2 * t) - u[-1]]
        return 0.5 * np.diff(padded, 2) - t * u + is_split * np.sin(u + 3 * t)

    sim = simulation(
        stiff,
        method,
        slow if is_split else None,
        lambda t: om.Dirichlet(lambda b: om.sin(2 * b.load(t))),
    )
    assert order(sim, FIRST, exact(in_numpy, FIRST)) == pytest.approx(ORDERS[method], abs=0.12)


def test_a_nonlinear_rate_on_faces_that_a_moving_wall_holds():
    def in_numpy(t, u):
        return np.diff(np.r_[t, u, t], 2) - u**3

    sim = simulation(
        lambda v, t: second(v) - v**3, boundary=om.Dirichlet, size=4, array={"faces": 0}
    )
    expected = np.r_[0.25, exact(in_numpy, FIRST), 0.25]
    assert order(sim, np.r_[0, FIRST, 0], expected) == pytest.approx(2, abs=0.12)


@pytest.mark.parametrize(
    ("method", "factor"), [("backward_euler", 0), ("crank_nicolson", -1), ("sdirk2", 0)]
)
def test_what_a_very_long_step_leaves_of_a_decay(method, factor):
    sim = simulation(lambda v, t: -v, method)
    sim["u"], sim["dt"] = FIRST, 1e7
    sim.run("step")
    assert_allclose(sim["u"], factor * FIRST, atol=1e-6)


def test_a_change_far_below_the_tolerance_is_still_made():
    sim = simulation(lambda v, t: second(v))
    sim["u"], sim["dt"] = FIRST, 1e-11
    sim.run("step")
    assert_allclose((sim["u"] - FIRST) / 1e-11, FIRST.sum() - 3 * FIRST, 1e-3)


@pytest.mark.parametrize(("dtype", "first"), [("float32", 1e-30), ("float64", 1e-140)])
def test_a_decay_into_the_smallest_numbers_is_no_failure(dtype, first):
    sim = simulation(
        lambda v, t: second(v), "backward_euler", boundary=om.Dirichlet(0), array={"dtype": dtype}
    )
    sim["u"], sim["dt"] = first * FIRST, 1e4
    sim.run("step", 6)
    assert abs(sim["u"]).max() < first * 1e-9


def test_crank_nicolson_keeps_the_norm_of_a_wave_function():
    sim = simulation(lambda v, t: 1j * second(v), "crank_nicolson", array={"dtype": complex})
    sim["u"], sim["dt"] = FIRST, 2
    sim.run("step")
    assert_allclose(sim["u"], FIRST.mean() + (FIRST - FIRST.mean()) * (1 - 3j) / (1 + 3j), 1e-7)


def test_a_load_of_the_state_is_that_before_the_step():
    m = om.Machine("Problem", 1)
    u = m.array("u")
    m.implicit("step", u, lambda b, v: -b.load(u) * v, 2, "backward_euler")
    sim = m.build(3, "cyclic", backend="numpy")
    sim["u"] = FIRST
    sim.run("step")
    assert_allclose(sim["u"], FIRST / (1 + 2 * FIRST), 1e-7)


def test_a_failed_step_leaves_the_state_and_the_time():
    sim = simulation(lambda v, t: 1 + v**2, "backward_euler")
    sim["u"], sim["dt"] = FIRST, 3
    with pytest.raises(om.ConvergenceError, match=r"(?s)'step'.*smaller dt"):
        sim.run("step")
    assert_array_equal(sim["u"], FIRST)
    assert sim["t"] == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "rk4"}, "backward_euler"),
        ({"dt": np.inf}, "dt cannot be inf"),
        ({"dt": "u"}, "a float scalar"),
        ({"time": "n"}, "a float scalar"),
        ({"explicit": 1}, "must be a function"),
    ],
)
def test_a_bad_declaration_is_refused(options, words):
    m = om.Machine("Problem", 1)
    u, _ = m.array("u"), m.scalar("n", "int64")
    with pytest.raises(om.OrthotopeError, match=words):
        m.implicit("step", u, lambda b, v: -v, **{"dt": 1, **options})


def test_a_rate_that_would_be_explicit_is_refused():
    u = (m := om.Machine("Problem", 1)).array("u")
    with pytest.raises(om.OrthotopeError, match="the step would be explicit"):
        m.implicit("step", u, lambda b, v: -1000 * b.load(u), 0.1)
