"""sim.vjp, sim.gradient and sim.jvp as a user meets them."""

import copy
import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest

import orthotope as om
from orthotope.testing import randomize
from orthotope.testing.comparison import differences, snapshot

pytestmark = pytest.mark.usefixtures("unoptimised")


def logistic():
    m = om.Machine("Logistic", 2)
    u, rate, total = m.array("u"), m.scalar("rate", initial=0.1), m.scalar("total")
    n, done, log = m.scalar("n", "int32"), m.scalar("done", "bool"), m.table("log", 40)
    m.array("idle")

    @m.kernel
    def step(b):
        t = b.load(u)
        b.store(u, (t[1, 0] + t[0, -1]) / 2 + b.load(rate) * t * (1 - t))
        b.store(total, b.load(total) + om.reduce(t * t, "sum"))
        b.store(log, b.load(rate), at=b.load(n))
        b.store(n, b.load(n) + 1)
        b.store(done, b.load(n) % 3 == 2)

    cool = m.kernel(lambda b: b.store(u, om.tanh(b.load(u))), name="cool")
    m.sequence("pair", step, cool)
    m.sequence("uneven", m.loop("settle", step, 9, until=done), cool, cool)
    m.loop("short", step, 1, until=done)
    return m


def start(backend="numpy", shape=(5, 6), **options):
    sim = logistic().build(shape, om.Clamp(), backend=backend, math="strict", **options)
    randomize(sim)
    return sim


def by_hand(u, rate, steps):
    """The total and its derivative by the rate, by a complex step in NumPy."""
    u, total = u.astype(complex), 0
    for _ in range(steps):
        padded, total = np.pad(u, 1, "edge"), total + (u * u).sum()
        u = (padded[2:, 1:-1] + padded[1:-1, :-2]) / 2 + (rate + 1e-30j) * u * (1 - u)
    return total.real, total.imag * 1e30


def test_any_memory_gives_the_same_bits_and_the_state_of_a_plain_run(backend):
    sim, plain = start(backend), start()
    first, gradients = snapshot(sim), []
    plain.run("step", 23)
    for memory in (None, 4000, 1500):
        for name, data in first.items():
            sim[name] = data
        pullback = sim.vjp("step", 23, wrt=("rate", "u"), memory=memory)
        assert ("checkpoint" in pullback.explain()) == bool(memory)
        assert pullback._sweeps.nbytes <= (memory or np.inf)
        gradients += [pullback({"total": 1}), pullback({"total": 1})]
        assert not differences(sim, snapshot(sim), snapshot(plain), {"total": 1e-14})
        del pullback
    assert np.allclose((sim["total"], gradients[0]["rate"]), by_hand(first["u"], 0.1, 23), 1e-13)
    assert all(np.array_equal(x[name], gradients[0][name]) for x in gradients for name in x)
    assert "step_adjoint" in sim.explain()


@pytest.mark.parametrize("memory", [None, 3000])
@pytest.mark.parametrize("kernel", ["pair", "uneven"])
def test_sequences_and_loops_of_any_length(kernel, memory):
    sim, step = start(), 1e-6
    ends = []
    for sign in (1, -1):
        other = start()
        other["rate"] += sign * step
        other.run(kernel, 4)
        ends.append(other["total"])
    tangent = start().jvp(kernel, 4, tangents={"rate": 1})["total"]
    found = sim.gradient(kernel, 4, of="total", wrt="rate", memory=memory)["rate"]
    assert np.allclose([found, tangent], (ends[0] - ends[1]) / (2 * step), 1e-7)
    assert sim["n"] == other["n"]


def test_threads_and_time_tiles_change_no_bit():
    found = [
        start("cpp", (300, 500), threads=n).vjp("pair", 12, wrt="u")({"u": 1})["u"] for n in (1, 2)
    ]
    assert np.array_equal(*found) and found[0].any()


def test_pullbacks_are_independent_of_each_other_and_of_later_changes():
    sim, alone = start(), start()
    expected = [alone.vjp("step", 3, wrt="u")({"u": 1})["u"] for _ in range(2)]
    pullbacks = [copy.copy(sim.vjp("step", 3, wrt="u", memory=1200)) for _ in range(2)]
    sim["rate"], sim["u"] = 5, 7
    assert all(
        np.array_equal(f({"u": 1})["u"], x) for f, x in zip(pullbacks, expected, strict=True)
    )
    assert (sim["u"] == 7).all()


def test_what_the_run_leaves_alone_has_the_identity_for_a_derivative():
    sim = start()
    found = sim.vjp("step", 2, wrt=("idle", "log"))({"idle": 2, "u": 1, "log": 1})
    assert (found["idle"] == 2).all() and found["log"].tolist() == [0, 0] + [1] * 38
    tangents = sim.jvp("step", 2, tangents={"idle": 3})
    assert list(tangents) == ["u", "rate", "total", "log", "idle"]
    assert (tangents["idle"] == 3).all() and not tangents["u"].any()
    assert sim.vjp("step", 0, wrt="u")({"u": 4})["u"].tolist() == [[4] * 6] * 5


def test_views_and_bound_arrays_get_the_last_state():
    sim, plain, mine = start("cpp"), start(), np.array(start()["u"], order="F")
    sim.bind("u", mine)
    log = sim.view("log")
    sim.gradient("step", 3, of="total", wrt="u")
    plain.run("step", 3)
    assert np.array_equal(mine, plain["u"]) and np.array_equal(log, plain["log"])


@pytest.mark.parametrize(
    ("kernel", "steps", "error"), [("step", 50, IndexError), ("short", 1, om.ConvergenceError)]
)
def test_a_failure_leaves_the_state_as_a_run_does(kernel, steps, error):
    sim, plain = start(), start()
    with pytest.raises(error):
        plain.run(kernel, steps)
    with pytest.raises(error):
        sim.vjp(kernel, steps, wrt="u")
    assert not differences(sim, snapshot(sim), snapshot(plain), 0)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x.vjp("step", wrt="n"), TypeError, r"'n'.*declared int32 at test_calls.py:\d+"),
        (lambda x: x.vjp("step", wrt="uu"), KeyError, "did you mean 'u'"),
        (lambda x: x.vjp("step", -1, wrt="u"), ValueError, "steps"),
        (lambda x: x.vjp("step", 9, wrt="u", memory=100), MemoryError, r"memory=\d+ or more"),
        (lambda x: x.vjp("step", wrt="u", memory="1G"), TypeError, "number of bytes"),
        (lambda x: x.vjp("step", wrt="u", memory=np.nan), ValueError, "number of bytes"),
        (lambda x: x.gradient("step", of="u", wrt="u"), TypeError, "float scalar"),
        (lambda x: x.jvp("step", tangents=[1]), TypeError, "dict by name"),
        (lambda x: x.jvp("step", tangents={"u": [1, 2]}), ValueError, "shape"),
        (lambda x: x.vjp("step", 0, wrt="u")({"done": 1}), TypeError, "no derivative"),
        (lambda x: x.vjp("step", 0, wrt="u", of="u")({"total": 1}), ValueError, "left out of"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(call, error, words):
    sim = start()
    with pytest.raises(error, match=words):
        call(sim)
    assert not differences(sim, snapshot(sim), snapshot(start()), 0)


def test_repeated_gradients_reuse_their_memory_and_the_simulation_frees_it():
    sim = start(shape=(100, 100))
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(5):
            sim["n"] = 0
            sim.gradient("step", 10, of="total", wrt="u")
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[-1] - sizes[1] < 80_000  # one array
    sweeps = weakref.ref(*sim._derivatives._idle.values())
    for other in (copy.copy(sim), pickle.loads(pickle.dumps(sim))):
        assert other.gradient("step", of="total", wrt="total") == {"total": 1}
    del sim
    gc.collect()
    assert sweeps() is None
