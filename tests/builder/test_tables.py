"""Tables are read and written as in NumPy, and a misuse is explained."""

import numpy as np
import pytest
from helpers.numbers import RANDOM
from numpy.testing import assert_array_equal

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")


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


@pytest.mark.parametrize(("action", "kind", "words"), [
    (lambda b, t: om.take(b.load(t.line), 0.5), TypeError, "must be an integer"),
    (lambda b, t: om.take(b.load(t.line), 0, 0), ValueError, "1 dimension"),
    (lambda b, t: om.take(b.load(t.u), 0), TypeError, "not a loaded table"),
    (lambda b, t: b.load(t.line) + b.load(t.u), TypeError, "not for each cell"),
    (lambda b, t: om.shift(b.load(t.line), 1, axis=0), TypeError, "row"),
    (lambda b, t: om.sample(b.load(t.u), b.load(t.line)), ValueError, r"shape \(P, 2\)"),
    (lambda b, t: om.scatter(b.load(t.points), b.load(t.u)), TypeError, "one number"),
    (lambda b, t: b.store(t.u, b.load(t.line)), TypeError, "not a table"),
    (lambda b, t: b.store(t.line, b.load(t.u), at=0), TypeError, "om.sample"),
    (lambda b, t: b.store(t.line, 1, at=b.index(0)), TypeError, "one number"),
    (lambda b, t: b.store(t.points, 1, at=om.Vector([1, 1])), TypeError, "vector"),
    (lambda b, t: b.store(t.points, 1, at=(0, 0, 0)), ValueError, "no entry or row"),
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
