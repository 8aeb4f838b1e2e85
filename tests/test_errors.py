"""Bad input gets an OrthotopeError of the fitting built-in class: the line, the cause, the fix."""

import math
import pickle
import re

import numpy as np
import pytest

import orthotope as om


def assert_refused(call, arguments, builtin, cause, fix, at=None):
    """The message must name a line of the function `at`, which by default is `call`."""
    with pytest.raises(om.OrthotopeError) as caught:
        call(*arguments)
    assert isinstance(caught.value, builtin)
    message = re.fullmatch(r"(.+?):(\d+): (.+)\nFix: (.+)", str(caught.value), re.DOTALL)
    assert message, caught.value
    assert message[1] == __file__
    assert int(message[2]) in {line for _, _, line in (at or call).__code__.co_lines()}
    assert cause in message[3]
    assert fix in message[4]


def cases(*rows):
    return pytest.mark.parametrize(
        ("call", "builtin", "cause", "fix"), rows, ids=[row[2] for row in rows]
    )


class Model:
    """A machine with one static of each sort, and a kernel that shifts its arrays."""

    def __init__(self, name="Model"):
        m = self.m = om.Machine(name, 2)
        self.u, self.n = m.array("u"), m.array("n", "uint8")
        self.q = m.array("q", components=("vx", "vy"))
        self.row, self.column = m.array("row", axes=(1,)), m.array("column", axes=(0,))
        self.s, self.done = m.scalar("s"), m.scalar("done", "bool")

        @m.kernel
        def step(b):
            for static in (self.u, self.n, self.q):
                b.store(static, b.load(static)[1, 1])

        self.step = step


OTHER = Model("Other")


@cases(
    (lambda t: om.Machine("m", 0), ValueError, "0 dimensions", "1 to 6"),
    (lambda t: om.Machine("m", 7), ValueError, "7 dimensions", "1 to 6"),
    (lambda t: om.Machine("m", (4, 4)), TypeError, "ndim", "integer"),
    (lambda t: om.Machine(2, "m"), TypeError, "whole number", "integer"),
    (lambda t: t.m.array(""), ValueError, "empty", "name"),
    (lambda t: t.m.array(3), TypeError, "name", "string"),
    (lambda t: t.m.scalar("u"), ValueError, "'u' was already declared", "another name"),
    (lambda t: t.m.array("a", "datetime64"), TypeError, "'datetime64'", "float64"),
    (lambda t: t.m.array("a", "float16"), TypeError, "'float16'", "float32"),
    (lambda t: t.m.array("a", "real"), TypeError, "'real'", "float64"),
    (lambda t: t.m.array("a", axes=(2,)), IndexError, "no axis 2", "0 to 1"),
    (lambda t: t.m.array("a", axes=(0, 0)), ValueError, "repeats", "once"),
    (lambda t: t.m.array("a", axes=()), ValueError, "axes=()", "m.scalar"),
    (lambda t: t.m.array("a", components=0), ValueError, "components", "1 or more"),
    (lambda t: t.m.array("a", components=("x", "x")), ValueError, "repeat", "once"),
    (lambda t: t.m.scalar("a", "int32", initial=0.5), TypeError, "0.5", "kind"),
    (lambda t: t.m.scalar("a", "int8", initial=300), OverflowError, "300", "wider"),
    (lambda t: t.m.kernel("a"), TypeError, "not a function", "name="),
    (lambda t: t.m.kernel(print, name="step"), ValueError, "'step' was already", "name="),
    (lambda t: t.m.sequence("a", "stpe"), KeyError, "no kernel 'stpe'", "did you mean 'step'"),
    (lambda t: t.m.sequence("a", OTHER.step), ValueError, "another machine", "declare"),
    (lambda t: t.step(), TypeError, "not a function any more", "sim.run"),
    (lambda t: om.Mirror("edge"), ValueError, "'edge'", "'face', 'cell'"),
    (lambda t: om.Mirror("face", 2), ValueError, "sign", "1 or -1"),
    (lambda t: om.Fixed(np.ones(3)), TypeError, "ndarray", "profile"),
    (lambda t: om.Sides("cyclic", om.Clamp()), TypeError, "one side", "whole axis"),
    (lambda t: om.Schedule(tile=(0, 4)), ValueError, "tile", "1 or more"),
)
def test_bad_declarations(call, builtin, cause, fix):
    t = Model()
    before = repr(t.m)
    assert_refused(call, [t], builtin, cause, fix)
    assert repr(t.m) == before


@cases(
    (lambda b, t, u: 1 if u > 0 else 2, TypeError, "`if`", "om.where"),
    (lambda b, t, u: 0 < u < 1, TypeError, "`and`", "&"),
    (lambda b, t, u: max(u, 0), TypeError, "`max`", "om.maximum"),
    (lambda b, t, u: not b.load(t.done), TypeError, "`not`", "~"),
    (lambda b, t, u: math.sqrt(u), TypeError, "not a Python number", "om.sqrt"),
    (lambda b, t, u: range(b.size(0)), TypeError, "until the kernel runs", "om.cast"),
    (lambda b, t, u: list(u), TypeError, "iterated", "om.reduce"),
    (lambda b, t, u: u.__setitem__(0, 1), TypeError, "cannot be changed", "region="),
    (lambda b, t, u: np.roll(u, 1), TypeError, "numpy.roll", "om.shift"),
    (lambda b, t, u: np.sum(u), TypeError, "numpy.sum", "om.reduce"),
    (lambda b, t, u: u + np.ones(3), TypeError, "ndarray", "m.array"),
    (lambda b, t, u: u + "1", TypeError, "str", "number"),
    (lambda b, t, u: u * 1j < 1, TypeError, "complex", "abs"),
    (lambda b, t, u: u + t.s, TypeError, "the static 's' is not a value", "b.load(s)"),
    (lambda b, t, u: 2 * t.u, TypeError, "the static 'u' is not a value", "b.load(u)"),
    (lambda b, t, u: t.row[0, 1], TypeError, "the static 'row' is not a value", "b.load(row)"),
    (lambda b, t, u: u > 0 & u, TypeError, "float64", "bracket"),
    (lambda b, t, u: -(u > 0), TypeError, "bool", "~"),
    (lambda b, t, u: b.load(t.n) + 256, OverflowError, "256 does not fit in uint8", "om.cast"),
    (lambda b, t, u: b.load(t.n) * -1, OverflowError, "-1 does not fit in uint8", "om.cast"),
    (lambda b, t, u: b.index(0) ** -1, ValueError, "negative power", "float"),
    (lambda b, t, u: om.cast(u, "half"), TypeError, "'half'", "float32"),
    (lambda b, t, u: u[0.5, 0], TypeError, "whole number of cells", "interpolate"),
    (lambda b, t, u: om.shift(u, 1.0, axis=0), TypeError, "not 1.0", "integers"),
    (lambda b, t, u: u[b.index(0), 0], TypeError, "a shift must", "when the kernel is declared"),
    (lambda b, t, u: u[1:, :], TypeError, "slice", "region="),
    (lambda b, t, u: u[1], ValueError, "2 dimension", "axis"),
    (lambda b, t, u: om.shift(u, (1, 0, 0)), ValueError, "2 dimension", "axis"),
    (lambda b, t, u: om.shift(u, 1, axis=2), IndexError, "no axis 2", "0 to 1"),
    (lambda b, t, u: b.index(-3), IndexError, "no axis -3", "0 to 1"),
    (lambda b, t, u: om.reduce(u, "mean"), ValueError, "'mean'", "'sum'"),
    (lambda b, t, u: om.reduce(u, "sum", axis=5), IndexError, "no axis 5", "0 to 1"),
    (lambda b, t, u: om.fill(u, "wall"), ValueError, "'wall'", "om.Fixed"),
    (lambda b, t, u: b.load("u"), TypeError, "not a static", "m.array"),
    (lambda b, t, u: b.load(OTHER.u), ValueError, "another machine ('Other')", "declare"),
    (lambda b, t, u: b.store(OTHER.u, u), ValueError, "'u' belongs to another", "declare"),
    (lambda b, t, u: b.store(u, t.u), TypeError, "is not a static", "m.array"),
    (lambda b, t, u: b.store(t.s, u), TypeError, "in the scalar 's'", "om.reduce"),
    (lambda b, t, u: b.store(t.row, u), TypeError, "axis 0, which 'row' lacks", "axis=0"),
    (lambda b, t, u: b.store(t.n, u), TypeError, "float64 in the uint8 'n'", "om.cast"),
    (lambda b, t, u: b.store(t.n, 0.5), TypeError, "lose data", "om.cast"),
    (lambda b, t, u: b.store(t.n, 300), OverflowError, "300", "wider"),
    (lambda b, t, u: b.store(t.u, None), TypeError, "NoneType", "number"),
    (lambda b, t, u: b.store(t.u, b.load(t.q)), TypeError, "a vector", "one component"),
    (lambda b, t, u: b.store(t.q, [u, u, u]), ValueError, "do not match", "same components"),
    (lambda b, t, u: b.load(t.q)[2], IndexError, "no component 2", "tuple"),
    (lambda b, t, u: b.load(t.q)["vz"], KeyError, "no component 'vz'", "'vx', 'vy'"),
    (lambda b, t, u: b.store(t.u, 1, np.s_[0, 0, 0]), IndexError, "the 2 axes of 'u'", "at most"),
    (lambda b, t, u: b.store(t.u, 1, np.s_[::0]), ValueError, "step", "1 or more"),
    (lambda b, t, u: b.store(t.u, 1, np.s_[:0.5]), TypeError, "0.5", "integer"),
    (lambda b, t, u: b.store(t.u, 1, u > 0), TypeError, "region", "om.where"),
)
def test_bad_kernels(call, builtin, cause, fix):
    t = Model()
    t.m.kernel(
        lambda b: assert_refused(call, [b, t, b.load(t.u)], builtin, cause, fix), name="careless"
    )


def test_a_failed_kernel_leaves_no_trace():
    t = Model()

    def careless(b):
        b.store(t.u, b.load(t.u)[5, 5])
        b.store(t.s, b.load(t.u))

    with pytest.raises(om.OrthotopeError):
        t.m.kernel(careless)
    t.m.kernel(lambda b: None, name="careless")
    assert t.m.build((3, 3), "open", backend="numpy").margins == ((0, 1), (0, 1))


def test_values_and_builders_stay_with_their_machine_and_kernel():
    t, other, kept = Model(), Model("Other"), []
    other.m.kernel(lambda b: kept.extend([b, b.load(other.u)]), name="leak")
    builder, value = kept
    assert_refused(lambda: builder.store(other.u, 1), [], ValueError, "already been", "inside")

    @t.m.kernel
    def careless(b):
        assert_refused(lambda: b.store(t.u, value), [], ValueError, "another machine", "declare")
        assert_refused(lambda: b.load(t.u) + value, [], ValueError, "another machine", "declare")


SHAPE, CLAMP = (4, 5), om.Clamp()


@cases(
    (lambda t: t.m.build(4, "open"), ValueError, "1 size(s)", "each axis"),
    (lambda t: t.m.build((4, 0), "open"), ValueError, "cannot be 0", "1 or more"),
    (lambda t: t.m.build((4, 2.5), "open"), TypeError, "2.5", "integer"),
    (lambda t: t.m.build(SHAPE, "periodic"), ValueError, "'periodic'", '"cyclic"'),
    (lambda t: t.m.build(SHAPE, None), TypeError, "needs a boundary", '"open"'),
    (lambda t: t.m.build(SHAPE, om.Clamp), TypeError, "Clamp", "om.Clamp()"),
    (lambda t: t.m.build(SHAPE, ["open"] * 3), ValueError, "3 rule(s)", "each axis"),
    (lambda t: t.m.build(SHAPE, "open", backend="gpu"), ValueError, "'gpu'", "'cuda'"),
    (lambda t: t.m.build(SHAPE, "open", math="exact"), ValueError, "'exact'", "'strict'"),
    (lambda t: t.m.build(SHAPE, "open", threads=0), ValueError, "threads", "1 or more"),
    (lambda t: t.m.build(SHAPE, "open", schedule="fast"), TypeError, "schedule", "om.Schedule"),
    (
        lambda t: t.m.build(SHAPE, om.Fixed(0.5)),
        TypeError,
        "'n': uint8 cannot hold 0.5",
        "override",
    ),
    (lambda t: t.m.build(SHAPE, om.Fixed(-1)), ValueError, "'n': uint8 cannot hold -1", "override"),
    (lambda t: t.m.build(SHAPE, om.Mirror("face", -1)), TypeError, "fit 'n'", "override"),
    (lambda t: t.m.build(SHAPE, om.Fixed(t.s)), TypeError, "'s' is float64", "override"),
    (lambda t: t.m.build(SHAPE, om.Fixed(OTHER.s)), ValueError, "another machine", "declare"),
    (lambda t: t.m.build(SHAPE, [om.Fixed(t.column), CLAMP]), ValueError, "'column'", "axes="),
    (lambda t: t.m.build(SHAPE, om.Fixed(t.u)), ValueError, "profile 'u'", "axes="),
    (lambda t: t.m.build(SHAPE, CLAMP, override={"u": "cyclic"}), ValueError, "'u'", "alike"),
    (lambda t: t.m.build(SHAPE, "open", override={"q": CLAMP}), ValueError, "'q'", "alike"),
    (lambda t: t.m.build(SHAPE, CLAMP, override={"w": CLAMP}), KeyError, "no array 'w'", "'u'"),
    (lambda t: t.m.build(SHAPE, CLAMP, override={"s": CLAMP}), KeyError, "no array 's'", "'u'"),
    (lambda t: t.m.build(SHAPE, CLAMP, override={("q", 2): CLAMP}), IndexError, "2", "0 to 1"),
    (lambda t: t.m.build(SHAPE, CLAMP, override={("u", 0): CLAMP}), ValueError, "'u'", "alone"),
    (lambda t: t.m.build(SHAPE, CLAMP, override=[CLAMP]), TypeError, "override", "dict"),
)
def test_bad_builds(call, builtin, cause, fix):
    assert_refused(call, [Model()], builtin, cause, fix)


@cases(
    (lambda b, t: b.store(t.u, 1, np.s_[4]), IndexError, "'u' reaches 4 on axis 0", "interior"),
    (lambda b, t: b.store(t.u, 1, np.s_[:, -6]), IndexError, "-6 on axis 1", "interior"),
    (lambda b, t: b.store(t.row, 1, np.s_[2:6]), IndexError, "'row' reaches 6", "larger grid"),
    (lambda b, t: b.store(t.u, om.fill(b.load(t.u), "open")[1, 0]), ValueError, "om.fill", "alike"),
    (
        lambda b, t: b.store(t.n, om.fill(b.load(t.u) > 0, om.Neumann(1))[1, 0]),
        TypeError,
        "bool has no subtraction",
        "rule",
    ),
)
def test_what_only_build_can_see_names_the_kernels_line(call, builtin, cause, fix):
    t = Model()
    t.m.kernel(lambda b: call(b, t), name="careless")
    assert_refused(t.m.build, [SHAPE, CLAMP], builtin, cause, fix, at=call)


def test_a_grid_too_large_for_memory(backend):
    m = Model().m
    assert_refused(
        lambda: m.build((2**24, 2**24), "cyclic", backend=backend), [], MemoryError, "", "smaller"
    )


MODEL = Model()
BAD_CALLS = [
    (lambda sim: sim.run("stpe"), KeyError, "no kernel 'stpe'", "did you mean 'step'"),
    (lambda sim: sim.run(OTHER.step), ValueError, "another machine", "declare"),
    (lambda sim: sim.run("step", -1), ValueError, "steps cannot be -1", "0 or more"),
    (lambda sim: sim.run("step", 2.5), TypeError, "2.5", "integer"),
    (lambda sim: sim.run("step", until="s"), TypeError, "'s' is not one", '"bool"'),
    (lambda sim: sim.run("step", until="finished"), KeyError, "'finished'", "'done'"),
    (lambda sim: sim.run("step", until="done"), ValueError, "never stores 'done'", "steps"),
    (lambda sim: sim["U"], KeyError, "no static 'U'", "did you mean 'u'"),
    (lambda sim: sim[OTHER.u], ValueError, "another machine", "declare"),
    (lambda sim: sim.view("v"), KeyError, "no static 'v'", "'u'"),
    (lambda sim: sim.write("v", 0), KeyError, "no static 'v'", "'u'"),
    (lambda sim: sim.write("u", np.ones((5, 4))), ValueError, "(5, 4)", "shape"),
    (lambda sim: sim.write("u", np.ones((1, 4, 5))), ValueError, "(1, 4, 5)", "shape"),
    (lambda sim: sim.write("u", np.ones(SHAPE), margins=True), ValueError, "(5, 6)", "shape"),
    (lambda sim: sim.write("q", np.ones((4, 5, 2))), ValueError, "(2, 4, 5)", "components"),
    (lambda sim: sim.write("s", [1, 2]), ValueError, "'s'", "shape"),
    (lambda sim: sim.write("n", np.ones(SHAPE)), TypeError, "float64", '.astype("uint8")'),
    (lambda sim: sim.write("n", 256), OverflowError, "256", "wider"),
    (lambda sim: sim.write("n", [1, 2, 3, 4, -5]), OverflowError, "-5", "wider"),
    (lambda sim: sim.write("done", 2), TypeError, "'done'", "astype"),
    (lambda sim: sim.write("u", 1j), TypeError, "complex", "numbers"),
    (lambda sim: sim.write("u", "hot"), TypeError, "'u'", "number"),
    (lambda sim: sim.write("u", None), TypeError, "'u'", "number"),
    (lambda sim: sim.write("u", [[1, 2], [3]]), TypeError, "'u'", "rectangular"),
]


def test_bad_calls_leave_the_state_untouched(backend):
    sim, state = MODEL.m.build(SHAPE, "open", backend=backend), {"s": 0.5, "done": False}
    for name in ("u", "n", "q", "row", "column"):
        shape = sim.read(name, margins=True).shape
        state[name] = np.arange(math.prod(shape)).reshape(shape)
    for name, cells in state.items():
        sim.write(name, cells, margins=True)
    for call, *expected in BAD_CALLS:
        assert_refused(call, [sim], *expected)
        for name, cells in state.items():
            np.testing.assert_array_equal(sim.read(name, margins=True), cells)
    sim.run("step")
    np.testing.assert_array_equal(sim["u"], state["u"][1:, 1:])


@cases(
    (lambda m, u: m.build((2**40, 2**40), "cyclic"), MemoryError, "does not fit", "smaller"),
    (lambda m, u: np.sqrt(u), TypeError, "is not a value", "b.load"),
    (lambda m, u: m.kernel(lambda b: b.load(u).mean(), "k"), AttributeError, "mean", "om.reduce"),
)
def test_habits_from_numpy(call, builtin, cause, fix):
    m = om.Machine("Habits", 2)
    assert_refused(call, [m, m.array("u")], builtin, cause, fix)


def test_errors_cross_to_other_processes():
    with pytest.raises(om.OrthotopeError) as caught:
        Model().m.sequence("a", "stpe")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (type(caught.value), str(caught.value))
