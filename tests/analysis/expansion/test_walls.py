"""The domain, and walls that are formulas or that keep a scheme's order."""

import pickle

import numpy as np
import pytest
import sympy as sp

import orthotope as om

x, y, t = sp.symbols("x y t", real=True)
FACES = np.array([1.0, 1.5, 2.5, 4.0])


def measured(domain, boundary, backend="numpy"):
    m = om.Machine("Ruler", axes="x")
    names = {"centre": {}, "face": {"face": True}}

    @m.kernel
    def step(b):
        values = {name: b.coordinate("x", **how) for name, how in names.items()}
        for name, value in (values | {"width": b.spacing("x")}).items():
            b.store(m.array(name, components=3), [value[-2], value, value[1]])

    sim = m.build(3, boundary, domain=domain, backend=backend)
    sim.run("step")
    return sim


@pytest.mark.parametrize(
    ("domain", "faces"),
    [
        (None, np.arange(-2, 5)),
        ([(1, 2.5)], np.arange(0, 3.5, 0.5)),
        ({"x": FACES}, [-0.5, 0.5, *FACES, 5.5]),
        (FACES, [-0.5, 0.5, *FACES, 5.5]),
    ],
)
@pytest.mark.parametrize("boundary", [om.Dirichlet(0), "open"])
def test_positions_continue_past_the_ends(backend, boundary, domain, faces):
    sim, faces = measured(domain, boundary, backend), np.array(faces)
    lines = {"face": faces, "centre": (faces[1:] + faces[:-1]) / 2, "width": np.diff(faces)}
    for name, line in lines.items():
        assert sim[name].tolist() == [line[k : k + 3].tolist() for k in (0, 2, 3)]
    assert list(sim) == ["centre", "face", "width"]


def test_positions_wrap_with_a_cyclic_axis():
    assert measured(FACES, "cyclic")["width"].tolist() == [
        [1, 1.5, 0.5],
        [0.5, 1, 1.5],
        [1, 1.5, 0.5],
    ]


@pytest.mark.parametrize("domains", [[None, (0, 1), (-3, 7)], [FACES, FACES**2]])
def test_other_positions_need_no_other_code(domains):
    assert len({measured(each, om.Clamp(), "cpp").source for each in domains}) == 1


@pytest.mark.parametrize(
    ("domain", "message"),
    [
        ((1, 0), "rising"),
        ((0, np.nan), "finite"),
        (FACES[:3], "3 position.*3 cell"),
        ([(0, 1), (0, 1)], "each of the 1 axes"),
        ({"z": (0, 1)}, "no axis 'z'"),
        ([("a", "b")], "cannot be"),
    ],
)
def test_a_bad_domain_is_refused(domain, message):
    with pytest.raises(om.OrthotopeError, match=message):
        measured(domain, "cyclic")


def padded(boundary, data, backend="numpy", dtype="float64", **options):
    """With one cell outside each end of the last axis."""
    m = om.Machine("Padded", axes=("y", "x"))
    u, _ = m.array("u", dtype), m.scalar("t", initial=2)
    m.kernel(
        lambda b: b.store(m.array("v", dtype, components=2), [b.load(u)[0, k] for k in (-1, 1)]),
        name="step",
    )
    sim = m.build(
        np.shape(data),
        {"y": om.Clamp(), "x": boundary(*m._statics.values())},
        backend=backend,
        **options,
    )
    sim["u"] = data
    sim = pickle.loads(pickle.dumps(sim)) if backend == "numpy" else sim
    sim.run("step")
    return sim["v"][0, :, 0], sim["v"][1, :, -1]


@pytest.mark.parametrize("domain", [(0, 1.5), FACES])
def test_a_derivative_is_in_the_units_of_the_domain(backend, domain):
    data, widths = (
        np.array([[3.0, 5, 4]]),
        np.diff(domain)[[0, -1]] / (3 if len(domain) == 2 else 1),
    )
    outside = np.ravel(padded(lambda *_: om.Neumann(2), data, backend, domain={"x": domain}))
    np.testing.assert_allclose((outside - [3, 4]) / widths, 2)
    outside = np.ravel(
        padded(lambda u, t, _: om.Robin(3, t, 7), data, backend, domain={"x": domain})
    )
    np.testing.assert_allclose(3 * np.add(outside, [3, 4]) / 2 + 2 * (outside - [3, 4]) / widths, 7)


def test_a_formula_may_read_scalars_positions_and_the_state(backend):
    def walls(u, t, _):
        lower = om.Dirichlet(lambda b: om.sin(b.load(t)) * b.coordinate("y"))
        return om.Sides(lower, om.Fixed(lambda b: om.at(b.load(u)[1, 0], 0, axis="x")))

    data = np.arange(6.0).reshape(2, 3)
    lower, upper = padded(walls, data, backend, domain={"y": (0, 4)})
    np.testing.assert_allclose(lower, 2 * np.sin(2) * np.array([1, 3]) - data[:, 0])
    assert upper.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("rule", "dtype", "message"),
    [
        (lambda: om.Dirichlet(lambda b: b.coordinate("x")), "float64", "varies along it"),
        (lambda: om.Dirichlet(lambda b: None), "float64", "returns nothing"),
        (lambda: om.Dirichlet(lambda b: [1, 2]), "float64", "one value"),
        (lambda: om.Dirichlet(lambda b: b.coordinate("y")), "int32", "cannot hold"),
        (lambda: om.Robin(1, 1, 1), "int32", "no fractions"),
        (lambda: om.Robin(0, 0, 1), "float64", "says nothing"),
    ],
)
def test_a_bad_wall_is_refused(rule, dtype, message):
    with pytest.raises(om.OrthotopeError, match=message):
        padded(lambda *_: rule(), np.ones((2, 3), dtype), dtype=dtype)


def operator(expression, cells, walls, accuracy, faces=(), domain=(0, 1), fields=None):
    """The matrix and the constant of an affine operator on U, and where its entries lie."""
    m = om.Machine("Operator", axes=("probe", "x"))
    u, out, k = (m.array(name, faces=faces if name != "k" else ()) for name in ("u", "out", "k"))

    @m.kernel
    def step(b):
        given = {U: b.load(u), K: b.load(k)}
        b.store(out, om.discretize(expression, given, (y, x), accuracy, on=out))

    count, own = cells + bool(faces), {"x": om.Clamp()}
    sim = m.build(
        (count + 1, cells),
        ["cyclic", walls],
        domain={"x": domain},
        override={"out": own, "k": own},
        backend="numpy",
    )
    edges = np.linspace(*domain, cells + 1) if len(domain) == 2 else domain
    centres = (edges[1:] + edges[:-1]) / 2
    sim["u"], sim["k"] = np.eye(count + 1, count), sp.lambdify(x, CONDUCTIVITY)(centres)
    sim.run("step")
    *columns, constant = sim["out"]
    return (columns - constant).T, constant, edges if faces else centres


U, K = sp.Function("U")(y, x), sp.Function("K")(y, x)
EXACT, CONDUCTIVITY = sp.exp(x) * sp.sin(2 * x + 0.3), 1 + sp.sin(x) / 2
EQUATIONS = {
    "plain": U.diff(x, 2) - U.diff(x) - U,
    "flux": sp.Derivative(K * U.diff(x), x) - U,
}


def wall(kind, at):
    value, slope = float(EXACT.subs(x, at)), float(EXACT.diff(x).subs(x, at)) * (2 * at - 1)
    return {
        "dirichlet": om.Dirichlet(value),
        "neumann": om.Neumann(slope),
        "robin": om.Robin(2, 0.5, 2 * value + 0.5 * slope),
    }[kind]


def steady_error(equation, kind, cells, accuracy, faces, stretch=0):
    even = np.linspace(0, 1, cells + 1)
    domain = even + stretch * even * (1 - even) if stretch else (0, 1)
    walls = om.Sides(wall(kind, 0), wall(kind, 1))
    matrix, constant, places = operator(equation, cells, walls, accuracy, faces, domain)
    source = sp.lambdify(x, equation.subs({U: EXACT, K: CONDUCTIVITY}).doit())(places)
    free = slice(1, -1) if faces and kind == "dirichlet" else slice(None)
    found = np.linalg.solve(matrix[free, free], (source - constant)[free])
    return abs(found - sp.lambdify(x, EXACT)(places[free])).max()


@pytest.mark.parametrize("stretch", [0, 0.5])
@pytest.mark.parametrize("faces", [(), "x"])
@pytest.mark.parametrize("equation", EQUATIONS)
@pytest.mark.parametrize("kind", ["dirichlet", "neumann", "robin"])
@pytest.mark.parametrize("accuracy", [2, 4, 6])
def test_a_scheme_keeps_its_order_at_a_wall(accuracy, kind, equation, faces, stretch):
    sizes = (30, 60) if accuracy == 6 else (40, 80)
    coarse, fine = (
        steady_error(EQUATIONS[equation], kind, n, accuracy, faces, stretch) for n in sizes
    )
    assert np.log2(coarse / fine) > accuracy - 0.3


@pytest.mark.parametrize("faces", [(), "x"])
@pytest.mark.parametrize("rule", [om.Dirichlet(0), om.Neumann(0)], ids=repr)
@pytest.mark.parametrize("accuracy", [2, 4, 6])
def test_no_wave_grows_at_a_wall(accuracy, rule, faces):
    matrix, *_ = operator(U.diff(x, 2), 24, rule, accuracy, faces, (0, 24))
    eigenvalues = np.linalg.eigvals(matrix)
    assert abs(eigenvalues.imag).max() < 1e-9 and eigenvalues.real.max() < 1e-9


def test_a_kernels_own_shifts_keep_their_ghosts(backend):
    m = om.Machine("Both", 1)
    u, own, scheme = m.array("u"), m.array("own"), m.array("scheme")

    @m.kernel
    def step(b):
        v, f = b.load(u), sp.Function("f")(x)
        b.store(scheme, om.discretize(f.diff(x), {f: v}, (x,), accuracy=4))
        b.store(own, v[-2])

    sim = m.build(40, om.Sides(om.Dirichlet(0), om.Neumann(4)), domain=(0, 1), backend=backend)
    sim["u"] = data = (centres := (np.arange(40) + 0.5) / 40) ** 4
    sim.run("step")
    assert sim["own"].tolist() == [-data[1], -data[0], *data[:-2]]
    np.testing.assert_allclose(sim["scheme"], 4 * centres**3, atol=1e-12)


def test_fields_are_taken_from_where_they_lie(backend, unoptimised):
    """Quadratics are exact at accuracy 4, and at the walls too."""
    m = om.Machine("Staggered", axes=("y", "x"))
    h, u, corner = m.array("h"), m.array("u", faces="x"), m.array("corner", faces=("y", "x"))
    targets = [m.array(f"on_{each.name}", faces=sorted(each.faces)) for each in (h, u, corner)]
    H, V = sp.Function("H")(y, x), sp.Function("V")(y, x)
    formulas, expression = (
        {H: x * y + y**2, V: x**2 - y},
        H.diff(x) * V + V.diff(x, y) + V.diff(x) + x * H,
    )

    @m.kernel
    def start(b):
        b.store(h, om.discretize(formulas[H], {}, (y, x)))
        b.store(u, om.discretize(formulas[V], {}, (y, x), on=u))

    @m.kernel
    def step(b):
        for target in targets:
            b.store(
                target,
                om.discretize(expression, {H: b.load(h), V: b.load(u)}, (y, x), 4, on=target),
            )

    def walls(formula, on):
        def at(z, end):
            return om.Dirichlet(lambda b: om.discretize(formula.subs(z, end), {}, (y, x), on=on))

        return [om.Sides(at(y, 0), at(y, 1)), om.Sides(at(x, 1), at(x, 4))]

    edges = np.linspace(0, 1, 7) ** 1.25, np.linspace(1, 4, 20)
    override = {"h": walls(formulas[H], h), "u": walls(formulas[V], u)}
    sim = m.build(
        (6, 19), om.Clamp(), domain=[edges[0], (1, 4)], override=override, backend=backend
    )
    sim.run("start")
    sim.run("step")
    exact = sp.lambdify((y, x), expression.subs(formulas).doit())
    for target in targets:
        places = [e if a in target.faces else (e[1:] + e[:-1]) / 2 for a, e in enumerate(edges)]
        np.testing.assert_allclose(sim[target], exact(*np.ix_(*places)), atol=1e-10)


def after_one_second(steps, walls, faces=(), backend="numpy", clock=lambda now: now):
    """x²/2 + sin 3t has no error in space, if the scheme's walls are of order 4."""
    m = om.Machine("Moving", 1)
    u, time, f = m.array("u", faces=faces), m.scalar("time"), sp.Function("f")(x)

    @m.kernel
    def step(b):
        def rate(v, now):
            change = f.diff(x, 2) / 50 - 1 / 50 + 3 * sp.cos(3 * t) + (f - x**2 / 2 - sp.sin(3 * t))
            return om.discretize(change, {f: v, t: now}, (x,), 4, on=u)

        b.store(u, om.advance(rate, b.load(u), 1 / steps, "rk4", time=clock(b.load(time))))
        b.store(time, b.load(time) + 1 / steps)

    sim = m.build(6, walls(time), domain=(0, 1), backend=backend)
    places = np.linspace(0, 1, 7) if faces == 0 else (np.arange(6) + 0.5) / 6
    sim["u"] = places**2 / 2
    sim.run("step", steps)
    return abs(sim["u"] - places**2 / 2 - np.sin(3)).max()


def moving(time):
    lower = om.Dirichlet(lambda b: om.sin(3 * b.load(time)))
    return om.Sides(lower, om.Robin(1, 1, lambda b: 1.5 + om.sin(3 * b.load(time))))


@pytest.mark.parametrize("faces", [(), 0])
def test_a_moving_wall_keeps_the_order_in_time(backend, faces):
    coarse, fine = (after_one_second(n, moving, faces, backend) for n in (40, 80))
    assert np.log2(coarse / fine) > 3.8


def test_the_time_itself_may_be_a_wall():
    m = om.Machine("Ramp", 1)
    u, time = m.array("u"), m.scalar("time")

    @m.kernel
    def step(b):
        new = om.advance(
            lambda v, _: 1 + v[1] - 2 * v + v[-1], b.load(u), 0.25, "rk4", time=b.load(time)
        )
        b.store(u, new)
        b.store(time, b.load(time) + 0.25)

    sim = m.build(3, om.Dirichlet(time), backend="numpy")
    sim.run("step", 4)
    np.testing.assert_allclose(sim["u"], 1, rtol=1e-15)


def test_a_wall_that_cannot_follow_the_stages_is_refused():
    with pytest.raises(ValueError, match="cannot follow the stages"):
        after_one_second(4, moving, clock=lambda now: 2 * now)


def test_axes_go_by_their_names():
    m = om.Machine("Named", axes=("z", "x"))
    u, top = m.array("u"), m.array("top", axes="x")

    @m.kernel
    def step(b):
        sums = om.scan(lambda total, _: total + 1, None, 0, axis="z")
        b.store(u, om.shift(b.index("x"), 1, axis="x") + 10 * sums)
        b.store(top, om.at(sums, -1, axis="z") + om.reduce(1, "sum", axis=["z", "x"]) + b.size("x"))

    options = {"schedule": om.Schedule(order=("x", "z")), "layout": om.Layout(("x", "z"))}
    sim = m.build({"x": 3, "z": 2}, {"x": "cyclic", "z": om.Clamp()}, backend="cpp", **options)
    sim.run("step")
    assert (m.axes, sim["u"].tolist()) == (("z", "x"), [[12, 10, 11], [22, 20, 21]])
    assert sim["top"].tolist() == [11] * 3
    with pytest.raises(ValueError, match="leaves out the axis 'z'"):
        m.build((2, 3), {"x": "cyclic"})
    with pytest.raises(KeyError, match="no axis 'y'"):
        m.array("v", faces="y")


@pytest.mark.parametrize("accuracy", [2, 4, 6])
@pytest.mark.parametrize(("layer", "ratio"), [(2, 5), (2, 10), (3, 2), (3, 5), (4, 5), (2, 0.2)])
def test_a_layer_near_a_wall_makes_no_mode_grow(accuracy, layer, ratio):
    m = om.Machine("Layer", axes=("y", "x"))
    u, kappa, U, K = m.array("u"), m.array("kappa", axes="x"), *(sp.Function(f)(y, x) for f in "UK")
    change = sp.Derivative(K * U.diff(x), x)
    m.kernel(
        lambda b: b.store(
            u, om.discretize(change, {U: b.load(u), K: b.load(kappa)}, (y, x), accuracy)
        ),
        name="step",
    )
    sim = m.build(
        (16, 16), ["cyclic", om.Dirichlet(0)], override={kappa: {"x": om.Clamp()}}, backend="numpy"
    )
    sim["u"], sim["kappa"] = np.eye(16), np.where(np.arange(16) < layer, 1, ratio)
    sim.run("step")
    assert np.linalg.eigvals(sim["u"]).real.max() < 0


def test_a_robin_wall_that_no_cell_can_meet_is_refused():
    with pytest.raises(ValueError, match=r"no cell past the wall can meet Robin\(2, -1, 0\)"):
        padded(lambda *_: om.Robin(2, -1, 0), np.ones((1, 3)))
