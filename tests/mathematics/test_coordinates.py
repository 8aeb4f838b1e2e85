"""Where a coordinate starts, and the derivatives of formulas that jump."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import orthotope as om

x, y, h, a = sp.symbols("x y h a")
real = sp.Symbol("real", real=True)
U = sp.Function("U")(x)
WALL = om.Dirichlet(0)


def computed(function, boundary=WALL, shape=(6,), data=0, **options):
    """`function` takes the array, and a function that loads a scalar of 0.1."""
    m = om.Machine("Test", len(shape))
    v, width = m.array("v"), m.scalar("width", initial=0.1)
    m.kernel(lambda b: b.store(v, function(b.load(v), lambda: b.load(width))), name="step")
    sim = m.build(shape, boundary, backend="numpy", **options)
    sim["v"] = data
    sim.run("step")
    return sim["v"]


def formula(expression, spacing, boundary=WALL, **options):
    return computed(lambda *_: om.discretize(expression, {}, spacing), boundary, **options)


@pytest.mark.parametrize("boundary", [
    WALL, om.Neumann(0), om.Mirror("face", sign=-1), om.Sides(om.Fixed(0), WALL)
], ids=str)  # fmt: skip
def test_a_bare_coordinate_is_refused_by_a_wall_on_a_face(boundary):
    for options in ({"boundary": boundary}, {"boundary": om.Clamp(), "override": {"v": boundary}}):
        with pytest.raises(ValueError, match=r"\{x: \(h / 2, h\)\}") as caught:
            formula(sp.sin(sp.pi * x), {x: 0.1}, **options)
        assert caught.value.at.file == __file__
    with pytest.raises(ValueError, match="only a width"):
        computed(lambda v, _: om.fill(v, boundary)[1] + om.discretize(x, {}, {x: 1}), om.Clamp())


@pytest.mark.parametrize("boundary", ["cyclic", "open", om.Fixed(0), om.Clamp(), om.Mirror("cell")])
def test_with_no_wall_on_a_face_a_coordinate_starts_at_0(boundary):
    assert_allclose(formula(x, {x: 0.1}, boundary), np.arange(6) / 10)
    found = formula(x, {x: 0.1, y: 1}, [boundary, WALL], shape=(6, 2))
    assert_allclose(found[:, 1], np.arange(6) / 10)


def test_a_coordinate_whose_value_is_not_used_needs_no_place():
    found = computed(
        lambda v, _: om.discretize(U.diff(x, 2) + sp.Derivative(3 * x, x), {U: v}, {x: 1}), data=1
    )
    assert found.tolist() == [1, 3, 3, 3, 3, 1]


@pytest.mark.parametrize("function", [
    lambda _, load: om.discretize(x, {}, {x: (-0.3, 0.1)}),
    lambda _, load: om.discretize(x, {h: 0.1}, {x: (-3 * h, h)}),
    lambda _, load: om.discretize(x, {h: load()}, {x: [-3 * h, h]}),
    lambda _, load: om.discretize(x, {}, {x: (-3 * load(), load())}),
])  # fmt: skip
def test_the_first_cell_lies_where_it_is_placed(function):
    assert_allclose(computed(function), np.arange(-3, 3) / 10, atol=1e-15)


@pytest.mark.parametrize("spacing", [(0, 0), (0, 1, 2), (y, 1), (x, 1), (np.nan, 1), ("0", 1)])
def test_a_pair_that_places_nothing_is_refused(spacing):
    with pytest.raises(om.OrthotopeError, match=r"spacing of x|y has no value"):
        formula(x, {x: spacing})


def test_a_placed_coordinate_converges_at_second_order_between_walls():
    solution = sp.sin(sp.pi * x)
    flow = sp.Derivative((1 + x**2) * U.diff(x), x)
    residual = flow - flow.subs(U, solution).doit()

    def error(n):
        def function(v, _):
            return om.discretize(residual, {U: v}, {x: (0.5 / n, 1 / n)})

        data = np.sin(np.pi * (np.arange(n) + 0.5) / n)
        return abs(computed(function, shape=(n,), data=data)).max()

    assert np.log2(error(32) / error(64)) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("written", [
    lambda z: sp.sin(sp.pi * z),
    lambda z: sp.sin(np.pi * z),
    lambda z: 3 * z + 1 / z,
    lambda z: sp.Derivative(z**2 + z**3, x) + sp.Piecewise((1, z < 0.22), (0, True)),
])  # fmt: skip
@pytest.mark.parametrize("function", [
    lambda f, load: om.discretize(f(x + 0.05), {}, {x: 0.1}),
    lambda f, load: om.discretize(f(x + h / 2), {h: 0.1}, {x: 0.1}),
    lambda f, load: om.discretize(f(x + h / 2), {h: load()}, {x: h}),
    lambda f, load: om.discretize(f(x + h / 2), {h: load()}, {x: load()}),
])  # fmt: skip
def test_half_a_width_added_to_every_use_measures_from_the_wall(written, function):
    expected = sp.lambdify(x, written(x).doit())((np.arange(6) + 0.5) / 10)
    assert_allclose(computed(lambda _, load: function(written, load)), expected)


def test_two_coordinates_in_one_sum_can_be_measured_from_the_wall():
    expression = 1 + (x + h / 2) + (y + h / 2)
    found = computed(lambda *_: om.discretize(expression, {h: 2}, {x: h, y: h}), shape=(2, 3))
    assert_array_equal(found, 3 + 2 * np.indices((2, 3)).sum(axis=0))


@pytest.mark.parametrize("expression", [x + 0.3, x - 0.5, 2 * x + 1, x * (x + 0.5)], ids=str)
def test_another_offset_places_nothing(expression):
    with pytest.raises(ValueError, match="only a width"):
        formula(expression, {x: 1})


@pytest.mark.parametrize("z", [x, real])
@pytest.mark.parametrize(("written", "by_numpy", "order"), [
    (lambda z: sp.Piecewise((0, z < 2.5), (1, True)), lambda z: 1.0 * (z > 2.5), 1),
    (lambda z: z * sp.Heaviside(z - 2.5), lambda z: z * (z > 2.5), 1),
    (lambda z: sp.sign(z - 2.5), lambda z: np.sign(z - 2.5), 1),
    (lambda z: sp.sqrt((z - 2.5) ** 2) / (z - 2.5), lambda z: np.sign(z - 2.5), 1),
    (lambda z: sp.atan2(z - 2.5, -1), lambda z: np.arctan2(z - 2.5, -1), 1),
    (lambda z: sp.floor(z / 2.5), lambda z: np.floor(z / 2.5), 1),
    (lambda z: sp.ceiling(z / 2.5), lambda z: np.ceil(z / 2.5), 1),
    (lambda z: sp.Mod(z, 2.5), lambda z: z % 2.5, 1),
    (lambda z: sp.atan(sp.tan(z)), lambda z: np.arctan(np.tan(z)), 1),
    (lambda z: sp.Piecewise((0, z < 2.5), (z - 2.5, True)), lambda z: np.maximum(z - 2.5, 0), 2),
    (lambda z: sp.Abs(z - 2.5), lambda z: abs(z - 2.5), 2),
    (lambda z: sp.sqrt((z - 2.5) ** 2), lambda z: abs(z - 2.5), 2),
    (lambda z: sp.Max(z, 2.5), lambda z: np.maximum(z, 2.5), 2),
    (lambda z: sp.Min(z, 2.5), lambda z: np.minimum(z, 2.5), 2),
])  # fmt: skip
def test_a_derivative_keeps_a_jump(written, by_numpy, order, z):
    below, here, above = (by_numpy(np.arange(6.0) + n) for n in (-1, 0, 1))
    expected = (above - below) / 2 if order == 1 else above - 2 * here + below
    found = formula(sp.Derivative(written(z), z, order), {z: 1}, om.Clamp())
    assert_allclose(found, expected, atol=1e-14)


def test_a_jump_is_kept_inside_another_derivative():
    step = sp.Derivative(sp.Piecewise((0, x < 2.5), (1, True)), x)
    found = formula(sp.Derivative(y * step, y), {x: 1, y: 1}, om.Clamp(), shape=(6, 1))
    assert found[:, 0].tolist() == [0, 0, 0.5, 0.5, 0, 0]


def test_a_derivative_that_meets_no_jump_is_exact():
    layers = sp.Piecewise((sp.sin(x), y < 0.5), (x**3, True))
    found = formula(sp.Derivative(layers, x), {x: 1, y: 1}, om.Clamp(), shape=(6, 2))
    assert_allclose(found.T, [np.cos(np.arange(6)), 3 * np.arange(6) ** 2])
    ramp = formula(sp.Derivative(sp.Max(x, 2.5), x), {x: 1}, om.Clamp())
    assert ramp.tolist() == [0, 0, 0, 1, 1, 1]


def test_heaviside_passes_a_nan_on():
    data = [-np.inf, -1, 0, np.nan, 1, np.inf]
    found = computed(lambda v, _: om.discretize(sp.Heaviside(a), {a: v}, {}), data=data)
    assert_array_equal(found, np.heaviside(data, 0.5))
