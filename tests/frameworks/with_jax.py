"""orthotope.jax, and Orthotope's own derivatives against jax.grad. test_frameworks.py runs this."""

from functools import partial
from importlib import import_module

import jax
import jax.numpy as jnp
import jax.scipy.special
import learned_conductivity
import numpy as np
import pytest
from helpers import frameworks as model
from helpers.frameworks import FIRST, INPUTS, OUTPUTS, STEPS, K, loss
from tools import ROOT

import orthotope as om
from orthotope.analysis.derivatives.partials import PARTIALS
from orthotope.analysis.derivatives.partials import STEPS as JUMPS
from orthotope.builder.ir.operations import OPERATIONS, UFUNC_NAMES
from orthotope.builder.values import elementwise

pytestmark = pytest.mark.usefixtures("unoptimised")
jax.config.update("jax_enable_x64", True)
reference = partial(model.reference, jnp, FIRST)


def assert_close(found, expected):
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-10, atol=1e-12)


def wrapped(backend):
    return om.jax.function(model.start(backend), "step", STEPS, inputs=INPUTS, outputs=OUTPUTS)


TRANSFORMS = [
    lambda f: jax.jit(f)(K, 0.1)[:2],
    lambda f: jax.grad(loss(f), (0, 1))(K, 0.1),
    lambda f: jax.jit(jax.value_and_grad(loss(f), (0, 1)))(2 * K, 0.2),
    lambda f: jax.jit(lambda: jax.jvp(lambda *x: f(*x)[:2], (K, 0.1), (FIRST, 2.0)))(),
    lambda f: jax.vmap(jax.grad(loss(f), (0, 1)), (2, None))(np.dstack([K, 2 * K]), 0.1),
    lambda f: jax.grad(lambda r: jax.vmap(partial(loss(f), K))(r).sum())(jnp.array([0.1, 0.3])),
    lambda f: jax.jacfwd(lambda rate: f(K, rate)[0])(0.1),
    lambda f: jax.jacrev(lambda rate: f(K, rate)[0][0])(0.1),
    lambda f: jax.grad(lambda k: loss(f)(f(k, 0.1)[0], 0.2))(K),
]


def test_it_is_the_same_function_under_every_transform(backend):
    function = wrapped(backend)
    for transform in TRANSFORMS:
        assert_close(transform(function), transform(reference))
    assert function(K, 0.1)[2] == STEPS


def test_it_is_pure():
    sim = model.start("numpy")
    function = om.jax.function(sim, "step", STEPS, inputs=INPUTS, outputs="u")
    sim["u"] = 9
    assert_close([function(K, 0.1) for _ in range(2)], [reference(K, 0.1)[0]] * 2)
    assert (sim["u"] == 9).all() and sim["n"] == 0


def test_bad_input_is_refused_while_tracing():
    function = jax.jit(wrapped("numpy"))
    for arrays, words in [((K,), "k, rate"), ((K.T, 1), r"pass \(5, 8\)"), ((K, 1j), "lose data")]:
        with pytest.raises(om.OrthotopeError, match=words):
            function(*arrays)
    with pytest.raises(om.OrthotopeError, match="only first derivatives"):
        jax.hessian(loss(function), 1)(K, 0.1)


def both_modes(function, *arrays):
    """The gradient of a weighted sum of `function`, and its tangent for ones."""
    m = om.Machine("Once", 1)
    statics = [m.array(f"x{k}", array.dtype) for k, array in enumerate(arrays)]
    result = m.array("result", arrays[0].dtype)
    m.kernel(lambda b: b.store(result, function(*map(b.load, statics))), name="step")
    sim = m.build(len(arrays[0]), "cyclic", backend="numpy")
    for static, array in zip(statics, arrays, strict=True):
        sim[static] = array
    tangent = sim.jvp("step", tangents=dict.fromkeys(statics, 1))["result"]
    return [*sim.vjp("step", wrt=statics)({result: arrays[0] + 2}).values()], tangent


def by_jax(function, *arrays):
    def typed(*xs):
        return function(*xs).astype(arrays[0].dtype)

    ones = tuple(map(np.ones_like, arrays))
    return [*jax.vjp(typed, *arrays)[1](arrays[0] + 2)], jax.jvp(typed, arrays, ones)[1]


SPECIAL = {"erf": "erf", "erfc": "erfc", "lgamma": "gammaln", "tgamma": "gamma"}
ARITIES = {name: rule.__code__.co_argcount - 1 for name, rule in PARTIALS.items()}


def in_jax(name):
    if name in SPECIAL:
        return getattr(jax.scipy.special, SPECIAL[name])
    return getattr(jnp, {ours: theirs for theirs, ours in UFUNC_NAMES.items()}.get(name, name))


def test_every_operation_on_floats_has_a_rule_or_is_known_to_lack_one():
    floats = {
        x for x, y in OPERATIONS.items() if not y.gives_bool and y.takes not in ("bits", "shifts")
    }
    assert floats - {*PARTIALS, *JUMPS} == {"where", "fma", "real", "imag", "conj", "nextafter"}


@pytest.mark.parametrize("name", PARTIALS)
def test_partial_derivatives_at_plain_points_ties_and_kinks(name):
    x, y = np.array([0.3, -0.6, 2.5, 0, 1.5, -3.7, 0]), np.array([1.7, 2, 2.5, 2, -0.4, -3, 0])
    arrays = (x, y)[: ARITIES[name]]
    with np.errstate(all="ignore"):
        found = both_modes(partial(elementwise, name), *arrays)
    expected = by_jax(in_jax(name), *arrays)
    is_defined = np.isfinite(in_jax(name)(*arrays) + sum(expected[0]) + expected[1])
    assert is_defined.sum() >= 2
    assert_close(*(jax.tree.map(lambda v: v[is_defined], each) for each in (found, expected)))


@pytest.mark.parametrize(
    "name",
    [
        "multiply",
        "divide",
        "power",
        "absolute",
        "sqrt",
        "exp",
        "log",
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "conj",
        "imag",
    ],
)
def test_complex_functions_on_the_axes_and_off_them(name):
    z = np.array([0.3 + 0.8j, 1.2, 0.7j, -0.5 - 0.5j, np.conj(2 + 0j)] + [0] * (name == "absolute"))
    arrays = (z, np.array([2j, 0, 1.5, 1 - 1j, 3]) + (name == "divide"))[: ARITIES.get(name, 1)]
    assert_close(both_modes(getattr(np, name), *arrays), by_jax(getattr(jnp, name), *arrays))


def dense_solve(lower, diagonal, upper, rhs):
    n = len(rhs)
    matrix = jnp.diag(diagonal) + jnp.roll(jnp.diag(lower), -1, 1) + jnp.roll(jnp.diag(upper), 1, 1)
    return jnp.linalg.solve(matrix.reshape(n, n), rhs)


PROGRAMS = {
    "tied maximum": (lambda u: u * om.reduce(u, "max"), lambda u: u * u.max()),
    "upwind": (
        lambda u: u - om.maximum(u, 0) * (u - u[-1]) - abs(u[1] - u),
        lambda u: u - jnp.maximum(u, 0) * (u - jnp.roll(u, 1)) - abs(jnp.roll(u, -1) - u),
    ),
    "scan": (
        lambda u: om.scan(lambda c, x: om.tanh(c) * x + 1, u, 0.5, axis=0),
        lambda u: jax.lax.scan(lambda c, x: (jnp.tanh(c) * x + 1,) * 2, 0.5, u)[1],
    ),
    "solve": (
        lambda u: om.solve_tridiagonal(u, 9 + u, om.sin(u), u * u, axis=0),
        lambda u: dense_solve(u, 9 + u, jnp.sin(u), u * u),
    ),
    "gather": (
        lambda u: om.gather(u, [u + 0.25]),
        lambda u: jnp.interp(u + 0.25, jnp.arange(6.0), u, period=6),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    (ours, theirs), u = PROGRAMS[name], np.array([2, 0, -1.5, 2, 2, 0.5])
    assert_close(both_modes(ours, u), by_jax(theirs, u))


def test_a_conductivity_is_learned(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("CXX", raising=False)
    with jax.enable_x64(False):
        learned_conductivity.main(["--epochs", "120", "--output", str(tmp_path / "found.png")])
    assert float(capsys.readouterr().out.split("off by ")[1].split("%")[0]) < 5
    assert (tmp_path / "found.png").read_bytes().startswith(b"\x89PNG")


def test_the_benchmark_checks_its_gradients_against_a_peer(capsys, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import_module("gradients").main(["shot2d", "--small", "--rounds", "1", "--peers", "jax"])
    assert "times as long as gradient in JAX's memory" in capsys.readouterr().out


@pytest.mark.parametrize("size", [1e-170, 1e170])
def test_a_complex_logarithm_far_from_one(size):
    z = np.array([1 + 2j]) * size
    (gradient,), tangent = both_modes(om.log, z)
    np.testing.assert_allclose([gradient, tangent], [(z + 2) / z, 1 / z], 1e-12)


def test_a_first_power_of_zero_has_the_slope_one():
    assert both_modes(np.power, np.array([0j]), np.array([1 + 0j]))[0][0] == 2


def test_an_integer_that_does_not_fit_is_refused():
    m = om.Machine("Counts", 1)
    small, large = m.array("small", "uint8"), m.array("large", "int64")
    m.kernel(lambda b: b.store(large, om.cast(b.load(small), "int64") << 30), name="step")
    sim = m.build(1, "cyclic", backend="numpy")
    function = om.jax.function(sim, "step", inputs=small, outputs=large)
    with jax.enable_x64(False):
        assert function(1)[0] == 2**30
        for number in (300, 2):
            with pytest.raises(Exception, match="do not fit"):
                jax.block_until_ready(function(number))
