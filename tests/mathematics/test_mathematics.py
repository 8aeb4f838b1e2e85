"""The Shift Calculus, SymPy expressions, integrators and questions about a scheme."""

import math
from fractions import Fraction

import numpy as np
import pytest
import sympy as sp
from helpers.mathematics import computed
from helpers.plans import cpu_plan, stages_of
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import orthotope as om
from orthotope.analysis.ir.counts import arithmetic

x, y, t = sp.symbols("x y t")
u, kappa = sp.Function("u")(x, y), sp.Function("kappa")(x, y)
X, Y = om.Shift.units(2)
(S,) = om.Shift.units(1)
D = om.Stencil.derivative


# The algebra

OFFSETS = st.tuples(st.integers(-2, 2), st.integers(-2, 2))
WEIGHTS = st.fractions(-3, 3, max_denominator=4)
STENCILS = st.dictionaries(OFFSETS, WEIGHTS, max_size=4).map(lambda d: om.Stencil(d, 2))
SYMBOLIC = st.builds(lambda a, b: a + b * (t + 1), STENCILS, STENCILS)


@settings(max_examples=30, deadline=None)
@given(*[STENCILS | SYMBOLIC] * 3)
def test_stencils_form_a_commutative_ring_with_a_transpose(a, b, c):
    assert (a + b) + c == a + (b + c) and (a * b) * c == a * (b * c)
    assert a + b == b + a and a * b == b * a and hash(a * b) == hash(b * a)
    assert a * (b + c) == a * b + a * c
    assert a + 0 == a == 1 * a and a - a == 0 == 0 * a and a + 1 != a
    assert a**3 == a * a * a and a**0 == 1
    assert (a * b).T == b.T * a.T and a == a.T.T


@settings(max_examples=40, deadline=None)
@given(STENCILS, STENCILS, st.sampled_from(["cyclic", om.Dirichlet(2), om.Clamp()]))
def test_a_product_is_one_stencil_after_the_other(a, b, boundary):
    data = np.random.default_rng(0).random((5, 6))
    together = computed((a * b).__call__, boundary, v=data)
    assert_allclose(together, computed(lambda v: a(b(v)), boundary, v=data), atol=1e-12)
    if boundary == "cyclic":
        terms = (
            float(w) * np.roll(data, (-i, -j), (0, 1)) for (i, j), w in (a * b).coefficients.items()
        )
        assert_allclose(together, sum(terms, 0 * data), atol=1e-12)


def test_the_laplacian_is_written_and_computed_as_by_hand():
    laplace = -4 + sum(s + s**-1 for s in (X, Y))
    assert laplace.coefficients == {(0, 0): -4, (1, 0): 1, (-1, 0): 1, (0, 1): 1, (0, -1): 1}
    assert laplace == D(2, 0, 2) + D(2, 1, 2) == laplace.T
    assert (X * Y**-2).offset == (1, -2) and (np.float64(2) * X / 4).coefficients == {(1, 0): 0.5}
    for apply in (
        laplace,
        lambda v: om.discretize(u.diff(x, 2) + u.diff(y, 2), {u: v}, {x: 1, y: 1}),
    ):
        m = om.Machine("Count", 2)
        v = m.array("v")
        m.kernel(lambda b, apply=apply, v=v: b.store(v, apply(b.load(v))), name="step")
        assert [*map(arithmetic, stages_of(cpu_plan(m)))] == [5]


def test_stencils_keep_types_and_take_vectors_and_symbols():
    data = np.arange(6, dtype="int16")
    assert_array_equal(computed(3 * S - 1, v=data), 3 * np.roll(data, -1) - data, strict=True)
    assert computed(D(1, 0, 1, 4), v=np.float32(data)).dtype == "float32"
    found = computed(lambda v: (t * S - t**2)(om.Vector([v, 2 * v]), {t: 3})[1], v=data)
    assert_array_equal(found, 6 * np.roll(data, -1) - 18 * data)


# Weights


@pytest.mark.parametrize(("options", "first", "expected"), [
    ({"order": 2, "accuracy": 8}, -4, "-1/560 8/315 -1/5 8/5 -205/72 8/5 -1/5 8/315 -1/560"),
    ({"accuracy": 4, "staggered": True}, -1, "1/24 -9/8 9/8 -1/24"),
    ({"order": 0, "accuracy": 4, "staggered": True}, -1, "-1/16 9/16 9/16 -1/16"),
    ({"side": "forward"}, 0, "-3/2 2 -1/2"),
    ({"order": 2, "accuracy": 1, "side": "backward"}, -2, "1 -2 1"),
])  # fmt: skip
def test_weights_are_those_of_the_tables(options, first, expected):
    weights = {(n,): Fraction(each) for n, each in enumerate(expected.split(), first)}
    assert D(1, 0, **options).coefficients == weights


@settings(max_examples=40, deadline=None)
@given(
    st.integers(1, 4),
    st.integers(1, 3),
    st.sampled_from(["centred", "staggered", "forward", "backward"]),
)
def test_derivatives_are_exact_on_polynomials_up_to_their_accuracy(order, half, kind):
    side = kind if kind.endswith("ward") else None
    accuracy, at = half if side else 2 * half, Fraction(kind == "staggered", 2)
    stencil = D(1, 0, order, accuracy, kind == "staggered", side=side)
    for degree in range(order + accuracy + 1):
        found = sum(weight * (n - at) ** degree for (n,), weight in stencil.coefficients.items())
        assert (found == math.factorial(order) * (degree == order)) == (degree < order + accuracy)
    assert stencil.accuracy(about=at) == accuracy


# Expressions

COORDINATES = np.indices((14, 15)) * np.array([0.5, 0.25])[:, None, None]


def on_grid(expression):
    at_a_point = sp.lambdify((x, y), expression)  # before SymPy 1.14, Max takes no arrays
    return np.vectorize(at_a_point, [float])(*COORDINATES) + np.zeros((14, 15))


def discretized(expression, accuracy=2, field=x * y, coefficient=1 + x, boundary=om.Clamp()):  # noqa: B008
    def function(v, k):
        return (
            om.discretize(expression, {u: v, kappa.func: k, t: 3}, {x: 0.5, y: 0.25}, accuracy)
            + 0 * v
        )

    return computed(function, boundary, v=on_grid(field), k=on_grid(coefficient))


@pytest.mark.parametrize("accuracy", [2, 4])
@pytest.mark.parametrize("expression", [
    u.diff(x, y) - t * u.diff(y, 2) / 3,
    u * u.diff(x) + u.diff(y) ** 2 / kappa,
    sp.Derivative(kappa * u.diff(x), x) + sp.Derivative(kappa * u.diff(y), y),
    sp.Derivative(x * (u.diff(x) + u.diff(y)), x),
    sp.Derivative(sp.Derivative(u, x, 2) + u, y, x),
    sp.Derivative(sp.sin(x) * y, x) + sp.sqrt(1 + y) ** 3 * 2**x - x**7 / t**2,
    sp.Piecewise((u, (x > 3) & (y <= 2)), (-u.diff(y), sp.Eq(x, 3)), (sp.Max(x, y, t), True)),
    sp.Heaviside(x - 3) * sp.Abs(y - 2) + sp.atan2(y, x) * sp.sech(u / 9) - sp.pi,
], ids=str)  # fmt: skip
def test_expressions_are_exact_on_quadratic_fields(expression, accuracy):
    field, coefficient = x**2 + 3 * x * y - y**2, 1 + x + 2 * y
    exact = expression.subs({u: field, kappa: coefficient, t: 3}).doit().rewrite(sp.cosh)
    found = discretized(expression, accuracy, field, coefficient)
    assert_allclose(
        found[4:-4, 4:-4],
        on_grid(exact.replace(sp.sech, lambda z: 1 / sp.cosh(z)))[4:-4, 4:-4],
        atol=1e-9,
    )


def test_a_flux_is_compact_and_conservative():
    field, k = np.random.default_rng(0).random((2, 14, 15))
    flow = sp.Derivative(kappa * u.diff(x), x)
    found = computed(
        lambda v, c: om.discretize(flow, {u: v, kappa: c}, {x: 0.5, y: 1}), v=field, c=k
    )
    flux = (k + np.roll(k, -1, 0)) / 2 * (np.roll(field, -1, 0) - field)
    assert_allclose(found, 4 * (flux - np.roll(flux, 1, 0)), atol=1e-13)


def test_an_initial_condition_needs_no_field_and_a_spacing_can_be_a_scalar():
    m = om.Machine("Start", 2)
    q, h = m.array("q", "float32", components=2), m.scalar("h", initial=0.5)

    @m.kernel
    def start(b):
        b.store(q, om.discretize(sp.Matrix([x * sp.exp(-y), 2]), {}, {x: b.load(h), y: 0.25}))

    sim = m.build((14, 15), "open", backend="numpy")
    sim.run("start")
    assert_allclose(sim["q"], [on_grid(x * sp.exp(-y)), on_grid(2)], rtol=1e-6)


@pytest.mark.parametrize(("expression", "accuracy", "complaint"), [
    (u + sp.Symbol("nu"), 2, "nu has no value"),
    (u + sp.Symbol("x", real=True), 2, "assumptions differ"),
    (sp.Function("w")(x), 2, r"w\(x\) has no value"),
    (sp.besselj(0, u), 2, r"besselj\(0, u\(x, y\)\)"),
    (sp.Integral(u, x), 2, "Integral"),
    (sp.zoo * u, 2, "zoo"),
    (u.diff(x), 3, r"in Derivative\(u\(x, y\), x\).*accuracy 3"),
    (u.func(x, t).diff(t), 2, "t is not among the coordinates"),
    (u.subs(x, x + 1), 2, r"u\(x \+ 1, y\)"),
    (u.func(y, x), 2, "order of the axes"),
    ("u + 1", 2, "not a SymPy expression"),
])  # fmt: skip
def test_an_error_names_the_term(expression, accuracy, complaint):
    with pytest.raises(om.OrthotopeError, match=complaint) as caught:
        discretized(expression, accuracy)
    assert caught.value.at.file == __file__


@pytest.mark.parametrize(("mistake", "complaint"), [
    (lambda: X + S, "meets one in 1"),
    (lambda: (X + 1) ** -1, "no inverse"),
    (lambda: X / 0, "no inverse"),
    (lambda: X**0.5, "whole number"),
    (lambda: X * "a", "weight"),
    (lambda: om.Stencil({}), "ndim"),
    (lambda: D(1, 0, accuracy=3), "accuracy 3"),
    (lambda: D(1, 0, staggered=True, side="forward"), "no side"),
    (lambda: computed(lambda v: v * S, v=np.ones(2)), "apply it"),
    (lambda: computed(lambda v: S * v, v=np.ones(2)), "apply the stencil first"),
    (lambda: computed(t * S, v=np.ones(2)), "t has no value"),
    (lambda: computed(X, v=np.ones(2)), "2 number"),
    (lambda: om.Box((0, 0), 3), "dimension"),
    (lambda: om.Tableau([[1]], [1]), "explicit"),
    (lambda: om.Tableau([[], [1]], [1]), "2 row"),
    (lambda: om.advance(abs, 1, 1, "rk5"), "rk4"),
    (lambda: om.advance(lambda s: s[0], (1, 2), 1), "tuple of 2"),
    (lambda: computed(lambda v: om.advance(S, 2 * v, 1, "rk4"), v=np.ones(2)), "fill="),
])  # fmt: skip
def test_mistakes_are_explained(mistake, complaint):
    with pytest.raises(om.OrthotopeError, match=complaint):
        mistake()


# Integrators

RALSTON = om.Tableau([[0, 0], [2 / 3, 0]], [0.25, 0.75])


@pytest.mark.parametrize(
    ("method", "order"), [("euler", 1), ("ssprk2", 2), (RALSTON, 2), ("ssprk3", 3), ("rk4", 4)]
)
def test_an_integrator_has_its_order_on_scalars_tuples_and_vectors(method, order):
    m = om.Machine("Spin", 1)
    z, q = m.scalar("z", initial=1), m.array("q", components=2)
    now, dt = m.scalar("now"), m.scalar("dt")

    @m.kernel
    def step(b):
        def rate(state, time):
            z, (c, s) = state
            return -2 * time * z * z, om.Vector([-s, c])

        new = om.advance(rate, (b.load(z), b.load(q)), b.load(dt), method, time=b.load(now))
        for static, value in zip((z, q, now), (*new, b.load(now) + b.load(dt)), strict=True):
            b.store(static, value)

    def errors(steps):
        sim = m.build(1, om.Clamp(), backend="numpy")
        sim["q"], sim["dt"] = [[1], [0]], 2 / steps
        sim.run("step", steps)
        return np.array([sim["z"] - 1 / 5, np.hypot(*(sim["q"][:, 0] - [np.cos(2), np.sin(2)]))])

    assert_allclose(np.log2(errors(40) / errors(80)), order, atol=0.15)


@pytest.mark.parametrize("as_vector", [False, True])
def test_each_stage_gets_the_boundary_of_its_static(backend, as_vector, unoptimised):
    m = om.Machine("Walls", 1)
    q = m.array("q", components=2)

    @m.kernel
    def step(b):
        if as_vector:
            b.store(q, om.advance(D(1, 0), b.load(q), 0.5, "ssprk3"))
        else:
            b.store(q, om.advance(lambda s: [*map(D(1, 0), s)], tuple(b.load(q)), 0.5, "ssprk3"))

    sim = m.build(7, om.Fixed(1), override={("q", 1): om.Fixed(2)}, backend=backend)
    sim["q"] = start = np.random.default_rng(0).random((2, 7))
    sim.run("step")

    def euler(v):
        padded = np.concatenate([[[1], [2]], v, [[1], [2]]], axis=1)
        return v + 0.25 * (padded[:, 2:] - padded[:, :-2])

    assert_allclose(sim["q"], start / 3 + 2 / 3 * euler(0.75 * start + 0.25 * euler(euler(start))))


# Questions


def test_a_stencil_tells_its_symbol_its_accuracy_and_its_error():
    k, h, f = sp.Symbol("k"), sp.Symbol("h"), sp.Function("u")
    assert D(1, 0, 2).symbol(k) == 2 * sp.cos(k) - 2 and D(1, 0).symbol(k) == sp.I * sp.sin(k)
    assert (X - Y).symbol(sp.pi, 0) == -2
    assert D(1, 0, 1, 4).leading_error() == -(h**4) * f(x).diff(x, 5) / 30
    laplace = D(2, 0, 2) + D(2, 1, 2)
    assert laplace.leading_error().expand() == (h**2 * (u.diff(x, 4) + u.diff(y, 4)) / 12).expand()
    assert [(S - 1).accuracy(), (S - 1).accuracy(about=0.5), (laplace**2).accuracy()] == [1, 2, 2]
    assert (0.1 * D(1, 0, 2, 6)).accuracy() == 6 and (S**0).accuracy() == math.inf


def scheme(stencil, method="euler", dtype="float64"):
    m = om.Machine("Scheme", stencil.ndim)
    v, dt = m.array("v", dtype), m.scalar("dt")
    return m.kernel(
        lambda b: b.store(v, om.advance(stencil, b.load(v), b.load(dt), method)), name="step"
    )


@pytest.mark.parametrize(("stencil", "method", "expected"), [
    *((sum(D(n, a, 2) for a in range(n)), "euler", 1 / (2 * n)) for n in (1, 2, 3)),
    (S**-1 - 1, "euler", 1),
    (1 - S, "euler", 0),
    (-D(1, 0), "euler", 0),
    (-D(1, 0), "ssprk2", 0),
    (-D(1, 0), "ssprk3", pytest.approx(math.sqrt(3))),
    (-D(1, 0), "rk4", pytest.approx(math.sqrt(8))),
    (-D(1, 0, 1, 4), "rk4", pytest.approx(math.sqrt(8) / 1.372222)),
    (D(1, 0, 2, 4), "euler", 3 / 8),
    (D(1, 0, 2) * 10**9, "euler", pytest.approx(0.5e-9, rel=1e-9, abs=0)),
    (D(1, 0, 2) / 8 - D(1, 0), "euler", pytest.approx(1 / 4, rel=1e-3)),
])  # fmt: skip
def test_stability_limits_are_the_known_ones(stencil, method, expected):
    assert om.stability_limit(scheme(stencil, method), "dt") == expected


def test_a_system_in_a_sequence_has_the_courant_limit_of_its_frozen_speed():
    m = om.Machine("Leapfrog", 2)
    p, v, c, dt = m.array("p"), m.array("v", components=2), m.array("c"), m.scalar("dt")
    push = m.kernel(
        lambda b: b.store(
            v, b.load(v) - b.load(dt) * om.Vector([(s - 1)(b.load(p)) for s in (X, Y)])
        ),
        name="push",
    )

    @m.kernel
    def squeeze(b):
        outflow = sum((1 - s.T)(each) for s, each in zip((X, Y), b.load(v), strict=True))
        b.store(p, b.load(p) - b.load(dt) * b.load(c) ** 2 * outflow)
        b.store(p, 0, region=np.s_[0])

    step = m.sequence("step", push, squeeze)
    assert om.stability_limit(step, dt, {c: 2}) == pytest.approx(1 / (2 * math.sqrt(2)), rel=1e-5)
    assert om.stencil_of(step, (v, 1), p) == sp.Symbol("dt") * (1 - Y)
    with pytest.raises(ValueError, match="also depends on c"):
        om.stability_limit(step, dt)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_stencil_is_read_back_exactly(dtype):
    step = sp.Symbol("dt") * D(2, 1, 2, 4)
    assert om.stencil_of(scheme(D(2, 1, 2, 4), "ssprk2", dtype)) == 1 + step + step**2 / 2


def test_a_nonlinear_kernel_is_refused_at_its_line():
    m = om.Machine("Burgers", 1)
    v = m.array("v")

    def step(b):
        b.store(v, b.load(v) * D(1, 0)(b.load(v)))

    with pytest.raises(ValueError, match=r"not a linear stencil of 'v'.*multiply") as caught:
        om.stencil_of(m.kernel(step))
    assert caught.value.at.line == step.__code__.co_firstlineno + 1


def test_stencils_and_kernels_show_as_formulas():
    assert (X - 2 + X**-1 / 3)._repr_latex_() == r"$-2 + \frac{S_{x}^{-1}}{3} + S_{x}$"
    m = om.Machine("Shown", 2)
    v, alpha = m.array("v"), m.scalar("alpha")

    @m.kernel
    def step(b):
        flux = om.sqrt(b.load(v)[1, 0]) / 3
        b.store(v, b.load(alpha) * (flux - flux[0, -1]))

    text = step._repr_latex_()
    assert r"{{flux}}_{i,j} &= \frac{\sqrt{{v}_{i+1,j}}}{3}" in text
    assert r"{v}_{i,j} &\leftarrow \alpha" in text and "{{flux}}_{i,j-1}" in text


def test_any_kernel_can_be_shown():
    from soak import draw_batch

    from orthotope.testing.program import _execute

    for program in draw_batch(0, 25):
        for kernel in _execute(program._declarations())["m"]._program().kernels:
            assert kernel._repr_latex_().count(r"\leftarrow")


# Types, walls and names that could be mistaken


def test_small_integers_and_bools_do_not_wrap():
    w, line = sp.Function("w")(x), np.array([9, 7, 5, 3, 1], "uint8")
    assert_array_equal(computed((S + S**-1) / 2, v=np.full(3, 200, "uint8")), 200)
    assert_array_equal(computed(2 * S + 2 * S**-1, v=np.ones(3, bool)), 4)
    assert computed(lambda v: om.discretize(w.diff(x), {w: v}, {x: 1}), v=line)[2] == -2
    found = computed(lambda v: om.discretize(x**4 + 0 * w, {w: v}, {x: 20000}), v=line)
    assert_allclose(found, (20000.0 * np.arange(5)) ** 4)
    masked = sp.Piecewise((1, ~t), (2, sp.ITE(t, x > 2, False)), (3, True))
    found = computed(lambda v: om.discretize(masked, {t: v}, {x: 1}), v=np.array([0, 1, 0, 2]))
    assert found.tolist() == [1, 3, 1, 2]


@pytest.mark.parametrize(
    ("expression", "key", "spacing", "complaint"),
    [
        (u.diff(y), u, {y: 1}, "1 coordinates for 2 axes"),
        (u.func(y).diff(y), u.func, {x: 1, y: 1}, "varies along x"),
        (u - u.func(x, t), u, {x: 1, y: 1}, r"u\(x, t\) has no value"),
        (u.diff(x), u, {x: 1 + x, y: 1}, "spacing of x varies"),
    ],
)
def test_a_field_or_a_spacing_that_does_not_fit_is_refused(expression, key, spacing, complaint):
    with pytest.raises(om.OrthotopeError, match=complaint):
        computed(lambda v: om.discretize(expression, {key: v}, spacing), v=np.ones((3, 3)))


def test_separate_arrays_in_a_vector_keep_their_own_walls():
    m = om.Machine("Pair", 1)
    one, other = m.array("one"), m.array("other")

    @m.kernel
    def step(b):
        pair = om.advance(D(1, 0, 2), [b.load(one), b.load(other)], sp.Rational(1, 5), "ssprk2")
        b.store(one, pair[0])
        b.store(other, pair[1])

    sim = m.build(4, om.Dirichlet(0), override={"other": om.Neumann(0)}, backend="numpy")
    sim["other"] = 1
    sim.run("step")
    assert_array_equal(sim["other"], 1)


@pytest.mark.parametrize("method", ["euler", "rk4", om.Tableau([[], [sp.S.Half]], [0, 1])])
def test_a_given_fill_pads_the_first_stage_too(method):
    def step(v):
        return om.advance(D(1, 0, 2), v, 0.2, method, fill=om.Fixed(1))

    assert_array_equal(computed(step, om.Fixed(0), v=np.ones(4)), 1)


def test_floats_and_the_spacing_in_weights_leave_the_error_term_right():
    h = sp.Symbol("h", positive=True)
    assert (0.1 * t * D(1, 0, 2, 4)).accuracy() == 4
    assert (D(1, 0, 2) / h**2).leading_error() == h**2 * sp.Function("u")(x).diff(x, 4) / 12
    assert not S * x / (x + y) + S * y / (x + y) - S


def linear(update, region=None, ndim=1, **array):
    """`update` takes the field, dt and the scalar c."""
    m = om.Machine("Linear", ndim)
    v, dt, c = m.array("v", **array), m.scalar("dt"), m.scalar("c", initial=1)
    return m.kernel(lambda b: b.store(v, update(*map(b.load, (v, dt, c))), region=region), "step")


@pytest.mark.parametrize(
    ("stencil", "array", "expected"),
    [
        (D(1, 0, 2) / 0.03**2, {"dtype": "float32"}, 0.03**2 / 2),
        (1e-4 * D(1, 0, 2) - D(1, 0), {}, 2e-4),
        (0.01 * D(1, 0, 2) - D(1, 0), {"components": 2}, 0.02),
        (D(1, 0), {"components": 2, "dtype": "float32"}, 0),
    ],
)
def test_rounding_and_slow_growth_do_not_hide_a_limit(stencil, array, expected):
    kernel = linear(lambda v, dt, _: v + dt * stencil(v), **array)
    assert om.stability_limit(kernel, "dt") == pytest.approx(expected, rel=2e-3)


def test_boxes_switches_and_opaque_values_are_read_back():
    def upwind(v, dt, c):
        return v - dt * c * om.where(c > 0, v - v[-1], v[1] - v)

    kernel = linear(upwind, om.Box(1, 63))
    assert [om.stability_limit(kernel, "dt", {"c": c}) for c in (2, -4)] == [0.5, 0.25]
    with pytest.raises(om.OrthotopeError, match="no coefficient 'cc'"):
        om.stability_limit(kernel, "dt", {"cc": 2})
    kernel = linear(lambda v, dt, c: v + (om.reduce(c, "max") - om.reduce(dt, "max")) * v[1])
    assert len(om.stencil_of(kernel).coefficients) == 2


def test_a_scalar_that_the_kernel_stores_is_not_taken_from_its_initial():
    m = om.Machine("Stored", 1)
    v, dt, c = m.array("v"), m.scalar("dt"), m.scalar("c", initial=1)
    first = m.kernel(lambda b: b.store(c, 10.0), "first")
    step = m.kernel(lambda b: b.store(v, (1 - b.load(dt) * b.load(c)) * b.load(v)), "step")
    with pytest.raises(ValueError, match="also depends on c"):
        om.stability_limit(m.sequence("both", first, step), dt)
