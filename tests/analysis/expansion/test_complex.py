"""Complex numbers, against NumPy's."""

import copy

import numpy as np
import pytest
import sympy as sp

import orthotope as om

ANY = (
    np.random.default_rng(0)
    .normal(0, 2, (4, 2, 37))
    .transpose(0, 2, 1)
    .copy()
    .view(complex)[..., 0]
)
FUNCTIONS = {
    "arithmetic": lambda z, w: (z + w) * (z - 2j) / w - 1 / z + z / 3j + z / w.real - -z,
    "parts": lambda z, w: z.real * w.imag + np.conj(z) + np.angle(w) + z.real.imag,
    "sizes": lambda z, w: abs(z) + abs(w) ** 2 * 1j + abs(1j * z.real),
    "exp": lambda z, w: np.exp(z) + np.exp(1j * w.real),
    "log": lambda z, w: np.log(z) + np.log(w / abs(w)),
    "sqrt": lambda z, w: np.sqrt(z) + w**0.5 + np.sqrt(z.real + 0j),
    "powers": lambda z, w: z**2 + z**-1 + z**5 / 100 + w**-3 + z ** (w / 4) + 2**z + z**1.5,
    "angles": lambda z, w: np.sin(z) + np.cos(w) + np.tan(z),
    "hyperbolic": lambda z, w: np.sinh(z) + np.cosh(w) + np.tanh(z),
    "choices": lambda z, w: np.where((z == z) & (z != w) & (z.real > 0), z, 1j) + np.isfinite(z),
}


def evaluated(functions, z, w, backend="numpy", boundary="cyclic", **options):
    m = om.Machine("Complex", 1)
    given = m.array("z", z.dtype), m.array("w", w.dtype)

    @m.kernel
    def step(b):
        for name, function in functions.items():
            value = function(*map(b.load, given))
            b.store(m.array(name, value.dtype), value)

    sim = m.build(len(z), boundary, backend=backend, **options)
    sim["z"], sim["w"] = z, w
    sim.run("step")
    return sim


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_functions_are_numpys(backend, dtype):
    z, w = ANY[:2].astype(dtype)
    sim = evaluated(FUNCTIONS, z, w, backend)
    for name, function in FUNCTIONS.items():
        assert sim[name].dtype == dtype
        np.testing.assert_allclose(
            sim[name], function(z, w), rtol=100 * np.finfo(dtype).eps, err_msg=name
        )


@np.errstate(invalid="ignore")
def test_extreme_numbers_neither_overflow_nor_become_nan():
    z = np.array(
        [1e300 + 1e300j, 1e-300 - 1e-300j, 0, -4, complex(-4, -0.0), 1 + 1e-9j, complex(np.inf, 1)]
    )
    functions = {
        "size": lambda z, w: abs(z),
        "root": lambda z, w: np.sqrt(z),
        "log": lambda z, w: np.log(z),
        "ratio": lambda z, w: w / z,
    }
    sim = evaluated(functions, z, w := np.where(np.isfinite(z), z * 2j, 1) + (z == 0))
    with np.errstate(all="ignore"):
        for name, function in functions.items():
            for part in (np.real, np.imag):
                np.testing.assert_allclose(
                    part(sim[name]), part(function(z, w)), rtol=1e-15, err_msg=name
                )


@pytest.mark.parametrize(
    "one", ["bool", "int8", "int32", "float32", "float64", "complex64", "complex128"]
)
def test_promotion_is_numpys(one):
    z, w = np.ones(2, one), np.ones(2, "complex64")
    functions = {
        "typed": lambda z, w: z * w,
        "weak": lambda z, w: z * 1j,
        "size": lambda z, w: abs(z * w),
    }
    sim = evaluated(functions, z, w)
    assert [sim[name].dtype for name in functions] == [f(z, w).dtype for f in functions.values()]


@pytest.mark.parametrize(
    "function",
    [
        lambda z, w: z < w,
        lambda z, w: om.floor(z),
        lambda z, w: om.reduce(z, "max"),
        lambda z, w: om.cast(z, "float64"),
    ],
)
def test_what_has_no_meaning_is_refused(function):
    with pytest.raises(TypeError, match=r"v\.real"):
        evaluated({"found": function}, *ANY[:2])


@pytest.mark.parametrize(
    ("rule", "outside"),
    [
        (om.Dirichlet(1 + 2j), lambda z: 2 + 4j - z),
        (om.Fixed(3), lambda z: 3),
        (om.Neumann(lambda b: 1j * b.size(0)), lambda z: z + 37j),
        (om.Robin(-1j, 1, 0), lambda z: z * (1 + 0.5j) / (1 - 0.5j)),
    ],
    ids=["dirichlet", "fixed", "neumann", "robin"],
)
def test_walls_may_be_complex(backend, rule, outside):
    functions = {"load": lambda z, w: z[1], "fill": lambda z, w: om.fill(z.real * 1j, rule)[-1]}
    sim, z = evaluated(functions, *ANY[:2], backend, rule), ANY[0]
    np.testing.assert_allclose(sim["load"], [*z[1:], outside(z[-1])], rtol=1e-14)
    np.testing.assert_allclose(
        sim["fill"], [outside(z[0].real * 1j), *z.real[:-1] * 1j], rtol=1e-14
    )


def test_sums_scans_tables_and_points(backend):
    m = om.Machine("All", 2)
    q, total = m.array("q", "complex128", components=2), m.scalar("total", initial=2j)
    where, amounts = m.table("where", (3, 2), "int32"), m.table("amounts", 3, "complex128")

    @m.kernel
    def step(b):
        v, points = b.load(q), b.load(where)
        running = om.scan(lambda c, x: c * 1j + x, v, 0, axis=1)
        b.store(q, b.name(running, "running") + om.scatter(points, b.load(amounts)))
        b.store(
            total,
            b.load(total) * om.reduce(v[0] * b.index(0), "sum") + om.reduce(b.load(amounts), "sum"),
        )
        b.store(amounts, om.sample(v[1], points))

    sim = m.build((2, 37), om.Clamp(), backend=backend)
    sim["q"], sim["where"], sim["amounts"] = start, cells, given = (
        ANY.reshape(2, 2, 37),
        [[0, 1], [1, 5], [0, 1]],
        [1j, 2, 3 - 1j],
    )
    expected = start.copy()
    for k in range(1, 37):
        expected[..., k] += expected[..., k - 1] * 1j
    np.testing.assert_allclose(sim.peek("step", "running"), expected)
    sim.run("step")
    np.add.at(expected, (slice(None), *np.transpose(cells)), given)
    np.testing.assert_allclose(sim["q"], expected)
    np.testing.assert_allclose(sim["total"], 2j * start[0, 1].sum() + 5)
    assert sim["amounts"].tolist() == [start[1, i, j] for i, j in cells]


@pytest.mark.parametrize("size", [1, 2, 37])
@pytest.mark.parametrize("is_real", [False, True])
@pytest.mark.parametrize("boundary", ["cyclic", om.Dirichlet(1j)], ids=str)
def test_a_solve(backend, boundary, is_real, size):
    def coupling(w):
        return (w.real if is_real else w) / 8

    def solve(z, w):
        return om.solve_tridiagonal(coupling(w), 3, -1, z, axis=0, fill=boundary)

    z, w = ANY[:2, :size]
    x = evaluated({"x": solve}, z, w, backend, boundary)["x"]
    padded = np.pad(x, 1, "wrap") if boundary == "cyclic" else np.array([2j - x[0], *x, 2j - x[-1]])
    np.testing.assert_allclose(coupling(w) * padded[:-2] + 3 * x - padded[2:], z, rtol=1e-12)


def test_a_bad_complex_pivot_is_a_failure(backend):
    with pytest.raises(ZeroDivisionError, match="pivot"):
        solve = {"x": lambda z, w: om.solve_tridiagonal(1j, w, 1j, z, axis=0, fill=False)}
        evaluated(solve, ANY[0], np.full(37, 1j), backend, om.Clamp())


def test_sympy_has_the_imaginary_unit():
    x = sp.Symbol("x", real=True)
    f = sp.Function("f")(x)
    expression = sp.I * f.diff(x, 2) + sp.conjugate(f) * sp.re(f) + sp.exp(sp.I * x)
    found = evaluated({"found": lambda z, w: om.discretize(expression, {f: z}, (x,))}, *ANY[:2])[
        "found"
    ]
    z = ANY[0]
    expected = (
        1j * (np.roll(z, 1) - 2 * z + np.roll(z, -1))
        + z.conj() * z.real
        + np.exp(1j * (np.arange(37) + 0.5))
    )
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("layout", [None, om.Layout(stride=2)])
def test_views_bindings_and_copies(backend, layout):
    m = om.Machine("Turn", 1)
    z = m.array("z", "complex64")
    m.kernel(lambda b: b.store(z, b.load(z)[1] * 1j), name="step")
    sim = m.build(3, "cyclic", backend=backend, layout=layout)
    view = sim.view("z")
    view[1] = 2
    sim.run("step")
    assert view.tolist() == copy.copy(sim)["z"].tolist() == [2j, 0, 0]
    del view
    sim.bind("z", own := np.complex64([1, 2, 3j]))
    sim.run("step", 2)
    assert own.tolist() == [-3j, -1, -2]
    with pytest.raises(OverflowError):
        sim["z"] = 1e300j


def test_complex_data_does_not_go_into_a_real_array():
    sim = evaluated({"size": lambda z, w: abs(z)}, *ANY[:2])
    with pytest.raises(TypeError, match="complex128 data"):
        sim["size"] = ANY[0]


def test_the_stability_limit_of_schroedingers_equation():
    """RK4 is stable up to 2√2 on the imaginary axis, and the second difference reaches 4."""
    m = om.Machine("Schroedinger", 1)
    psi, dt = m.array("psi", "complex128"), m.scalar("dt")

    @m.kernel
    def step(b):
        b.store(
            psi, om.advance(lambda z: 1j * (z[1] - 2 * z + z[-1]), b.load(psi), b.load(dt), "rk4")
        )

    assert om.stability_limit(step, dt) == pytest.approx(8**0.5 / 4, rel=1e-6)
