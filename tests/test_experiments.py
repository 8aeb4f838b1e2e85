"""Tables, points, random numbers, loops and the caller's arrays, against NumPy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthotope as om
from orthotope.builder.ir.operations import evaluate

pytestmark = pytest.mark.usefixtures("unoptimised")

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    RANDOM.bit_generator.state = np.random.PCG64(0).state


# Tables


def test_tables_are_read_clamped_and_written_when_asked(backend):
    m = om.Machine("Tables", 2)
    k, u, n = m.array("k", "int8"), m.array("u", components=3), m.scalar("n", "int32")
    square, line = m.table("square", (None, 3)), m.table("line", 4, "float32")
    log, history = m.table("log", 3), m.table("history", (3, 4))

    @m.kernel
    def step(b):
        index, now = b.load(k), b.load(n)
        entry = om.take(b.load(square), index, index[0, 1])
        b.store(u, [entry, om.interpolate(b.load(line), index / 2), om.at(index, -2, axis=1)])
        row = om.where((now >= 0) & (now < 3), now, -1)
        b.store(log, om.reduce(entry, "max") + now, at=row)
        b.store(history, om.take(b.load(history), now - 1) + b.load(line), at=(row,))
        b.store(history, -1, at=(row, 0))
        b.store(n, now + 1)

    sim = m.build((4, 30), "cyclic", backend=backend, sizes={"square": (5, 3)})
    sim["k"], sim["square"] = index, table = RANDOM.integers(-3, 9, (4, 30)), RANDOM.random((5, 3))
    sim["line"], sim["n"] = [1, 2, 4, 8], -1
    sim.run("step", 6)
    entries = table[index.clip(0, 4), np.roll(index, -1, 1).clip(0, 2)]
    line = np.interp(index / 2, range(4), [1, 2, 4, 8])
    assert_array_equal(sim["u"], [entries, line, np.repeat(index[:, -2:-1], 30, axis=1)])
    assert_array_equal(sim["log"], entries.max() + np.arange(3))
    assert sim["history"].tolist() == [[-1, 2, 4, 8], [-1, 4, 8, 16], [-1, 6, 12, 24]]


# Points

SOURCES = [[3, 5], [0, 0], [3, 5], [39, 69], [40, 2], [-1, 3], [3, 5]]
RECEIVERS = [[3, 6], [0, 69], [39, 0], [99, -7], [20, 33]]


def shot():
    m = om.Machine("Shot", 2)
    u, old, n = m.array("u", "float32"), m.array("old", "float32"), m.scalar("n", "int64")
    sources, receivers = (m.table(name, (None, 2), "int32") for name in ("sources", "receivers"))
    wavelets = m.table("wavelets", (12, 7), "float32")
    traces, earlier = (m.table(name, (13, 5), "float32") for name in ("traces", "earlier"))

    @m.kernel
    def advance(b):
        now, t = b.load(n), b.load(u)
        pushed = om.scatter(b.load(sources), om.take(b.load(wavelets), now))
        new = (t[1, 0] + t[-1, 0] + t[0, 1] + t[0, -1]) / 2 - b.load(old) + pushed - pushed[0, -1]
        b.store(u, new)
        b.store(old, t)
        b.store(traces, om.sample(new, b.load(receivers)), at=now)

    @m.kernel
    def listen(b):
        b.store(earlier, om.sample(b.load(old)[1, 1], b.load(receivers)), at=b.load(n))
        b.store(n, b.load(n) + 1)

    m.sequence("step", advance, listen)
    return m


@pytest.mark.parametrize("boundary", ["cyclic", om.Fixed(0)], ids=["cyclic", "walls"])
def test_sources_and_receivers_share_passes_and_give_numpys_bits(backend, boundary):
    schedule = om.Schedule(tile=(4, 32), steps_per_pass=3, block=(1, 32), cells=(1, 2))
    sizes = {"sources": (7, 2), "receivers": (5, 2)}
    sim = shot().build(
        (40, 70),
        boundary,
        backend=backend,
        math="strict",
        sizes=sizes,
        schedule=schedule,
        threads=2,
    )
    sources, receivers = np.mod(SOURCES, (40, 70)), np.mod(RECEIVERS, (40, 70))
    sim["sources"] = SOURCES if boundary == "cyclic" else sources
    sim["receivers"] = RECEIVERS if boundary == "cyclic" else receivers
    sim["wavelets"] = wavelets = np.float32(RANDOM.normal(0, 10, (12, 7)) ** 3)
    sim["u"] = u = RANDOM.random((40, 70), "float32")
    sim.run("step", 13)

    def moved(field, down, right):
        padded = np.pad(field, 1, "wrap" if boundary == "cyclic" else "constant")
        return padded[1 + down : 41 + down, 1 + right : 71 + right]

    old, traces, earlier = 0 * u, [], []
    cells = tuple(receivers.T)
    for n in range(13):
        pushed = np.zeros_like(u)
        for (i, j), amount in zip(sources, wavelets[min(n, 11)], strict=True):
            pushed[i, j] += amount
        around = moved(u, 1, 0) + moved(u, -1, 0) + moved(u, 0, 1) + moved(u, 0, -1)
        u, old = around / 2 - old + pushed - moved(pushed, 0, -1), u
        traces.append(u[cells])
        earlier.append(moved(old, 1, 1)[cells])
    assert_array_equal(sim["u"], u)
    assert_array_equal(sim["traces"], traces)
    assert_array_equal(sim["earlier"], earlier)
    assert backend == "numpy" or "3 step(s) per pass" in sim.explain().split("sequence")[1]
    assert "pipeline.finish()" not in sim.source


def test_a_later_scatter_leaves_the_points_of_a_waiting_stage_alone(backend):
    m = om.Machine("Twice", 1)
    u, points = m.array("u"), m.table("points", (1, 1), "int32")

    @m.kernel
    def step(b):
        v = om.scatter(b.load(points), 1.0)
        for _ in range(2):  # each ends a stage
            v = om.fill(v * 2, om.Clamp())[1]
        b.store(u, v + om.scatter(b.load(points), 5.0))

    sim = m.build(5, om.Clamp(), backend=backend, schedule=om.Schedule(steps_per_pass=2))
    sim["points"] = 3
    sim.run("step", 2)
    assert sim["u"].tolist() == [0, 4, 0, 5, 0]


def test_points_between_cells_are_exact_for_a_plane_and_keep_the_total(backend):
    m = om.Machine("Between", 2)
    u, places, heard = m.array("u"), m.table("places", (3, 2)), m.table("heard", 3)

    @m.kernel
    def echo(b):
        found = om.sample_between(b.load(u), b.load(places))
        b.store(heard, found)
        b.store(u, om.scatter_between(b.load(places), found))

    sim = m.build((4, 6), [om.Clamp(), "cyclic"], backend=backend)
    sim["u"], sim["places"] = (
        np.add.outer(10 * np.arange(4), np.arange(6)),
        [[0.5, 1.25], [3, 2], [1, 5.5]],
    )
    sim.run("echo")
    assert sim["heard"].tolist() == [6.25, 32, 12.5]
    expected = np.zeros((4, 6))
    expected[:2, 1:3], expected[3, 2], expected[1, [5, 0]] = [6.25 * 3 / 8, 6.25 / 8], 32, 6.25
    assert_array_equal(sim["u"], expected)


def test_positions_on_a_cell_take_nothing_from_its_neighbours():
    m = om.Machine("Edges", 1)
    u, places, heard = m.array("u"), m.table("places", (4, 1)), m.table("heard", 4)

    @m.kernel
    def echo(b):
        b.store(heard, om.sample_between(b.load(u), b.load(places)))
        b.store(u, om.scatter_between(b.load(places), 1.0))

    sim = m.build(4, om.Clamp(), backend="numpy")
    sim["u"], sim["places"] = [5, 6, np.inf, 8], [[0], [1], [3], [1]]
    sim.run("echo")
    assert (sim["heard"].tolist(), sim["u"].tolist()) == ([5, 6, 8, 6], [1, 2, 0, 1])


@pytest.mark.parametrize("boundary", ["open", om.Clamp()])
@pytest.mark.parametrize("shift", [-1, 1])
def test_check_follows_a_shifted_look_up(boundary, shift):
    m = om.Machine("Shifted", 1)
    k, u, line = m.array("k", "int8"), m.array("u"), m.table("line", 2)
    m.kernel(lambda b: b.store(u, om.take(b.load(line), b.load(k))[shift]), name="look")
    sim = m.build(4, boundary, backend="numpy", check=True)
    sim.run("look")
    sim["k"] = [0, 0, 9, 0]
    with pytest.raises(IndexError, match=r"\(9,\) in the cell \(2,\)"):
        sim.run("look")


@pytest.mark.parametrize(("name", "data", "words"), [
    ("sources", [[1, 1], [4, 0]], "point 1 of 'sources' lies outside"),
    ("receivers", [[-1, 0]], "point 0 of 'receivers' lies outside"),
    ("k", [[0], [0], [2], [0]], r"index \(2,\) in the cell \(2, 0\).*'line'"),
    ("n", 3, "index 3 .*'traces'"),
])  # fmt: skip
def test_check_names_what_is_out_of_range(name, data, words):
    m = om.Machine("Checked", 2)
    k, n, line = m.array("k", "int64"), m.scalar("n", "int64"), m.table("line", 2, "int64")
    sources, receivers = m.table("sources", (2, 2), "int8"), m.table("receivers", (1, 2), "int8")
    traces = m.table("traces", (3, 1))

    @m.kernel
    def step(b):
        value = om.take(b.load(line), b.load(k)) + om.scatter(b.load(sources), 0)
        b.store(k, value)
        b.store(traces, om.sample(value, b.load(receivers)), at=b.load(n))

    sim = m.build((4, 5), "open", backend="numpy", check=True)
    sim.run("step")
    sim[name] = data
    with pytest.raises(IndexError, match=words):
        sim.run("step")


@pytest.mark.parametrize(("action", "kind", "words"), [
    (lambda b, t: om.take(b.load(t.line), 0.5), TypeError, "must be an integer"),
    (lambda b, t: om.take(b.load(t.line), 0, 0), ValueError, "1 dimension"),
    (lambda b, t: om.take(b.load(t.u), 0), TypeError, "not a loaded table"),
    (lambda b, t: b.load(t.points) + 1, TypeError, "more than one dimension"),
    (lambda b, t: b.load(t.line) + b.load(t.u), TypeError, "not for each cell"),
    (lambda b, t: om.reduce(b.load(t.line), "sum"), TypeError, "reduced"),
    (lambda b, t: om.sample(b.load(t.u), b.load(t.line)), ValueError, r"shape \(P, 2\)"),
    (lambda b, t: om.scatter(b.load(t.points), b.load(t.u)), TypeError, "one number"),
    (lambda b, t: b.store(t.u, b.load(t.line)), TypeError, "not a table"),
    (lambda b, t: b.store(t.line, b.load(t.u), at=0), TypeError, "om.sample"),
    (lambda b, t: b.store(t.line, 1, at=b.index(0)), TypeError, "one number"),
    (lambda b, t: b.store(t.points, 1, at=om.Vector([1, 1])), TypeError, "vector"),
    (lambda b, t: b.store(t.points, 1), ValueError, "no entry or row"),
    (lambda b, t: b.store(t.line, om.sample(1, b.load(t.points))), ValueError, "3 entries.*4"),
    (lambda b, t: b.store(t.u, om.at(b.load(t.u), 5, axis=0)), IndexError, "no level 5"),
    (lambda b, t: b.random(0.5, stream=0), TypeError, "counter"),
    (lambda b, t: b.random(0, stream=-1), ValueError, "stream"),
    (lambda b, t: b.normal(0, stream=0, dtype="int32"), TypeError, "int32"),
])  # fmt: skip
def test_a_misused_table_is_explained(action, kind, words):
    m = om.Machine("Wrong", 2)

    class Statics:
        u, line, points = m.array("u"), m.table("line", 4), m.table("points", (3, 2), "int32")

    with pytest.raises(kind, match=words) as caught:
        m.kernel(lambda b: action(b, Statics), name="run")
        m.build((5, 5), "cyclic", backend="numpy")
    assert caught.value.at.file == __file__


@pytest.mark.parametrize("sizes", [None, {"t": (3, 3)}, {"t": 3}, {"t": (0, 2)}, {"s": (1, 2)}])
def test_a_table_needs_sizes_that_fit_its_declaration(sizes):
    m = om.Machine("Sizes", 1)
    m.table("t", (None, 2))
    with pytest.raises(ValueError, match=r"table|'s'"):
        m.build(3, "cyclic", backend="numpy", sizes=sizes)


# Random numbers


@pytest.mark.parametrize(("counter", "key", "words"), [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E)),
    ((0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344), (0xA4093822, 0x299F31D0),
     (0xD16CFE09, 0x94FDCCEB)),
])  # fmt: skip
def test_philox_gives_the_known_answers_of_random123(counter, key, words):
    operands = np.array([*counter, *key], "<u4").view("<u8")
    assert evaluate("philox", *map(np.asarray, operands)) == words[0] | words[1] << 32


def dice():
    m = om.Machine("Dice", 2)
    wide, narrow = m.array("wide", components=3), m.array("narrow", "float32", components=2)
    n = m.scalar("n", "int64")

    @m.kernel
    def roll(b):
        now = b.load(n)
        b.store(wide, [b.random(now, stream=0), b.random(now, stream=1), b.normal(now, stream=2)])
        b.store(
            narrow, [draw(now, stream=3, seed=7, dtype="float32") for draw in (b.random, b.normal)]
        )

    return m


def test_random_numbers_have_the_same_bits_everywhere(backend):
    sims = [dice().build((30, 50), "cyclic", backend=each) for each in ("numpy", backend)]
    for sim in sims:
        sim.run("roll")
    assert sims[1]["wide"][0, 0, 0] == (0xE169C58D_6627E8D5 >> 11) / 2**53
    for name in ("wide", "narrow"):
        assert_array_equal(sims[0][name], sims[1][name])


def test_normal_numbers_are_box_and_mullers():
    sim = dice().build((200, 500), "cyclic", backend="numpy")
    sim["n"] = 5
    sim.run("roll")
    bits = evaluate("philox", np.arange(10**5, dtype="uint64"), *np.uint64([[5], [2 << 32]]))
    radius = np.sqrt(-2 * np.log(((bits >> 24) + 1) / 2**40))
    expected = radius * np.sin(np.pi * (((bits & 0xFFFFFF) + 0.5) / 2**24 - 0.5))
    drawn = sim["wide"].reshape(3, -1)
    assert_allclose(drawn[2], expected, rtol=1e-6)
    for x in (-2, -1, 0, 0.5, 3):
        assert abs((drawn[2] < x).mean() - (1 + math.erf(x / 2**0.5)) / 2) < 0.005
    assert abs(np.corrcoef(drawn) - np.eye(3)).max() < 0.012


# Loops


def test_loops_nest_and_a_cap_can_be_told_from_convergence(backend):
    m = om.Machine("Loops", 1)
    u, small, turns = m.array("u"), m.scalar("small", "bool"), m.scalar("turns", "int64")

    @m.kernel
    def halve(b):
        b.store(u, b.load(u)[1] / 2)
        b.store(small, om.reduce(b.load(u) / 2, "max") < 1)
        b.store(turns, b.load(turns) + 1)

    m.kernel(lambda b: b.store(u, b.load(u)[-1] * 2), name="double")
    shrink = m.loop("shrink", halve, 40, until=small, must_converge=False)
    m.sequence("step", m.loop("grow", "double", 5), shrink)
    m.loop("thrice", "step", 3)
    sim = m.build(3, "cyclic", backend=backend)
    sim["u"] = np.array([4, 2, 1]) * 2.0**40
    assert sim.run("step") == 1
    assert (sim["turns"], sim["small"]) == (40, False)
    assert sim.run("thrice", 9, until="small") == 1
    assert (sim["turns"], sim["small"]) == (40 + 13 + 5 + 5, True)
    assert sim["u"].tolist() == np.roll([0.5, 0.25, 0.125], 20 - 63).tolist()


# The caller's arrays


def leapfrog():
    m = om.Machine("Leapfrog", 2)
    u, old, c, out = (m.array(name) for name in ("u", "old", "c", "out"))

    @m.kernel
    def step(b):
        b.store(u, b.load(c) * b.load(u)[1, 1] - b.load(old))
        b.store(old, b.load(u))

    m.kernel(lambda b: b.store(out, b.load(c)[0, 1]), name="move")
    m.kernel(lambda b: b.store(u, b.load(u)[1, 0]), name="roll")
    return m


@pytest.mark.parametrize("order", ["C", "F", "device"])
def test_a_run_starts_from_bound_arrays_and_ends_in_them(backend, cuda, order):
    if order == "device" and backend != "cuda":
        pytest.skip("only the cuda back end takes device arrays")
    u, old, c = RANDOM.random((3, 5, 8))
    place = cuda.asarray if order == "device" else lambda x: np.array(x, order=order)
    mine = {"u": place(u.copy()), "c": place(c.copy())}
    sim = leapfrog().build((5, 8), "cyclic", backend=backend, math="strict")
    sim["old"] = old
    for name, array in mine.items():
        sim.bind(name, array)
    for steps in (1, 2, 3):
        mine["u"][2, 3] = u[2, 3] = steps
        sim.run("step", steps)
        sim.run("roll")
        for _ in range(steps):
            u, old = c * np.roll(u, (-1, -1), (0, 1)) - old, u
        u = np.roll(u, -1, 0)
        assert_array_equal(cuda.asnumpy(mine["u"]), u)
        assert_array_equal(sim["old"], old)
    sim["u"] = 7
    sim.bind("u", None)
    sim.run("roll")
    sim.view("u")[0] = 1
    assert (cuda.asnumpy(mine["u"]) == 7).all() and sim["u"][:2, 0].tolist() == [1, 7]


def test_reading_one_bound_array_and_writing_another_copies_nothing(monkeypatch):
    sim = leapfrog().build((5, 8), "cyclic")
    c, out = RANDOM.random((5, 8)), np.zeros((5, 8))
    c.flags.writeable = False
    sim.bind("c", c)
    sim.bind("out", out)
    monkeypatch.setattr("orthotope.runtime.engines.cpp.exchange", None)
    monkeypatch.setattr("orthotope.runtime.engines.cpp.CppEngine.assign", None)
    sim.run("move")
    assert_array_equal(out, np.roll(c, -1, 1))


def test_a_wrong_array_is_refused_and_the_old_one_stays():
    sim = leapfrog().build((5, 8), "cyclic")
    memory, frozen = np.zeros(60), np.broadcast_to(np.zeros((5, 8)), (5, 8))
    sim.bind("c", memory[:40].reshape(5, 8))
    sim["u"] = 3
    sim.run("roll")
    for array, words in [
        (sim.view("u").reshape(8, 5).T, "simulation's own storage"),
        (np.zeros((5, 8), "float32"), "float32 memory"),
        (np.zeros((5, 8), ">f8"), ">f8 memory"),
        (np.zeros((8, 5)), "shape"),
        (np.zeros((5, 16))[:, ::2], "has gaps"),
        (frozen, "read-only"),
        (memory[20:].reshape(5, 8), "overlaps the storage of 'c'"),
        (sim.view("old"), "overlaps the storage of 'old'"),
        ([[0.0] * 8] * 5, "list cannot be bound"),
    ]:
        with pytest.raises(om.OrthotopeError, match=words):
            sim.bind("u", array)
    assert (sim["u"] == 3).all()
