"""Limits of stability that are known by hand, where rounding or a coarse search would hide them."""

import math

import pytest
import sympy as sp

import orthotope as om

D = om.Stencil.derivative
(S,) = om.Shift.units(1)


def limit(update, ndim=1, dtype="float64", components=None):
    m = om.Machine("Scheme", ndim)
    v, dt = m.array("v", dtype, components=components), m.scalar("dt")
    step = m.kernel(lambda b: b.store(v, update(b.load(v), b.load(dt))), name="step")
    return om.stability_limit(step, dt)


def euler(stencil, **array):
    return limit(lambda v, dt: v + dt * stencil(v), stencil.ndim, **array)


@pytest.mark.parametrize(
    "array", [{}, {"dtype": "float32"}, {"dtype": "float32", "components": 2}], ids=str
)
@pytest.mark.parametrize("viscosity", [1e-3, 1e-6])
def test_growth_that_starts_slowly_starts_at_twice_the_viscosity(viscosity, array):
    found = limit(lambda v, dt: v + dt * (viscosity * D(1, 0, 2)(v) - D(1, 0)(v)), **array)
    assert found == pytest.approx(2 * viscosity, rel=1e-4)


def test_slow_growth_is_found_along_a_slanted_wind():
    stencil = 0.01 * (D(2, 0, 2) + D(2, 1, 2)) - 0.9 * D(2, 0) - 0.37 * D(2, 1)
    assert euler(stencil) == pytest.approx(0.02 / (0.9**2 + 0.37**2), rel=1e-4)


@pytest.mark.parametrize("width", [0.03, 0.007, 1.3])
@pytest.mark.parametrize(("stencil", "expected"), [
    (D(1, 0, 2, 4), 3 / 8), (D(1, 0, 2, 8), 315 / 1024), (-D(1, 0, 4, 4), 3 / 40)
])  # fmt: skip
def test_constants_rounded_to_float32_do_not_count_as_growth(stencil, expected, width):
    found = euler(stencil / width**2, dtype="float32")
    assert found == pytest.approx(expected * width**2, rel=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("stencil", [
    -D(1, 0) / 0.7, -D(1, 0) - 0.1 * D(1, 0, 4), -1e-4 * D(1, 0, 2) - D(1, 0, 4)
])  # fmt: skip
def test_a_scheme_that_always_grows_has_the_limit_0(stencil, dtype):
    assert euler(stencil, dtype=dtype) == 0


def test_lax_and_wendroffs_constants_need_not_agree_in_float32():
    def update(v, dt):
        return v - dt * (D(1, 0) / 0.013)(v) + dt * dt * (D(1, 0, 2) / (2 * 0.013**2))(v)

    assert limit(update, dtype="float32") == pytest.approx(0.013, rel=1e-5)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_the_units_do_not_matter(scale):
    assert euler(scale * D(1, 0, 2)) == pytest.approx(0.5 / scale, rel=1e-8, abs=0)


def test_sound_in_water_has_its_limit_in_si_units():
    def update(q, dt):
        v = q[1] - dt * 1e-3 * (S - 1)(q[0])
        return [q[0] - dt * 2.25e9 * (1 - S.T)(v), v]

    assert limit(update, components=2) == pytest.approx(1 / 1500, rel=1e-8)


@pytest.mark.parametrize("width", [1e-2, 1e-4])
@pytest.mark.parametrize("beside_a_neutral_field", [False, True])
def test_a_narrow_band_is_the_limit(width, beside_a_neutral_field):
    def update(q, dt):
        damping = dt * (dt - 0.3) * (dt - 0.3 - width)
        return [q[0] + damping * D(1, 0, 2)(q[0]), q[1] * (1 if beside_a_neutral_field else 0.5)]

    assert limit(update, components=2) == pytest.approx(0.3, rel=1e-5)


def test_a_narrow_band_between_two_switches_is_the_limit():
    def update(v, dt):
        return v * om.where(dt > 0.7, om.where(dt < 0.70001, 2, 0.5), 0.5)

    assert limit(update) == pytest.approx(0.7)


def test_a_narrow_band_where_eigenvalues_meet_is_the_limit():
    """Two unequal steps of Verlet's method resonate. The half trace is -1 at the band's edge."""

    def update(q, dt, shares=(0.499, 0.501)):
        position, velocity = q
        for share in shares:
            velocity = velocity - dt * share / 2 * position
            position = position + dt * share * velocity
            velocity = velocity - dt * share / 2 * position
        return [position, velocity]

    t = sp.Symbol("t")
    shares = sp.Rational(499, 1000), sp.Rational(501, 1000)
    trace = update((1, 0), t, shares)[0] + update((0, 1), t, shares)[1]
    edge = min(x for x in sp.real_roots(sp.expand(trace + 2)) if x > 0)
    assert edge < 2.83
    assert limit(update, components=2) == pytest.approx(float(edge), rel=1e-7)


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_leapfrog_fails_where_its_eigenvalues_meet_between_the_waves_of_a_grid(ndim):
    wind = sum(D(ndim, axis, 1, 4) for axis in range(ndim))
    cosine = 1 - math.sqrt(1.5)
    fastest = math.sqrt(1 - cosine**2) * (4 - cosine) / 3
    found = limit(lambda q, dt: [q[1] - 2 * dt * wind(q[0]), q[0]], ndim, components=2)
    assert found == pytest.approx(1 / (ndim * fastest), rel=1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_wave_equation_on_two_levels_has_courants_limit(dtype):
    def update(q, dt):
        return [2 * q[0] - q[1] + dt**2 * (D(1, 0, 2, 4) / 0.03**2)(q[0]), q[0]]

    assert limit(update, 1, dtype, 2) == pytest.approx(0.03 * math.sqrt(0.75), rel=1e-6)


def test_du_fort_and_frankel_are_always_stable():
    def update(q, dt):
        return [((1 - 2 * dt) * q[1] + 2 * dt * (S + S.T)(q[0])) / (1 + 2 * dt), q[0]]

    assert limit(update, components=2) == math.inf


def test_eigenvalues_that_meet_at_every_wave_are_refused():
    with pytest.raises(ValueError, match=r"cannot tell.*eigenvalues meet"):
        limit(lambda q, dt: [q[0] + dt * D(1, 0)(q[1]), q[1]], components=2)


@pytest.mark.parametrize("viscosity", [1e-3, 1e-6, 1e-9])
def test_a_limit_near_rounding_is_right_or_refused(viscosity):
    """With Adams and Bashforth's method, a wave grows where dt³ sin⁴ k > 16 ν sin² (k / 2)."""
    rate = viscosity * D(1, 0, 2) - D(1, 0)
    try:
        found = limit(lambda q, dt: [q[0] + dt * rate(1.5 * q[0] - q[1] / 2), q[0]], components=2)
    except ValueError as error:
        assert "cannot tell" in str(error) and viscosity < 1e-6
    else:
        assert found == pytest.approx((6.75 * viscosity) ** (1 / 3), rel=40 * viscosity**0.6 + 1e-4)


def test_boxes_that_two_kernels_store_apart_are_refused():
    m = om.Machine("Halves", 1)
    v, dt = m.array("v"), m.scalar("dt")

    def half(name, box):
        return m.kernel(lambda b: b.store(v, (1 - b.load(dt)) * b.load(v)[1], region=box), name)

    left, right = half("left", om.Box(0, 32)), half("right", om.Box(32, 64))
    assert om.stencil_of(m.sequence("twice", left, left)) == ((1 - sp.Symbol("dt")) * S) ** 2
    with pytest.raises(ValueError, match="some cells apart"):
        om.stability_limit(m.sequence("both", left, right), dt)
