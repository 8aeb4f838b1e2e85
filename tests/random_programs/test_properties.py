"""What boundaries, shifts and sequences mean, as properties of random grids and programs."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from effort import SOAK, some
from helpers.naive import Naive
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import orthotope as om
from orthotope import testing
from orthotope.testing import syntax
from orthotope.testing.choices import Seeded
from orthotope.testing.comparison import differences, restore, snapshot
from orthotope.testing.generator import Frame, draw_program
from orthotope.testing.settings import AXIS_KINDS, draw_kinds, draw_ndim, draw_shape

# These hold the reference to account. test_backends.py holds the other back ends to it.
REFERENCE = {"backend": "numpy"}
EXPANDED = ["faces", "domain", "walls", "gather", "complex"]  # see tests/analysis/expansion
NOT_NAIVE = ["between", "random", *EXPANDED]  # tests/builder checks the first two against formulas
PLACED = [
    "scan",
    "points",
    "random",
    *EXPANDED,
]  # what the rewriting below cannot mirror or permute


def examples(count):
    checks = list(HealthCheck)
    return settings(
        max_examples=count if SOAK else count // 4,
        derandomize=True,
        deadline=None,
        suppress_health_check=checks,
    )


def offsets(ndim, longest):
    return st.tuples(*[st.integers(-longest, longest)] * ndim)


def evaluated(function, data, boundary):
    """`function` of an array that holds `data`."""
    m = om.Machine("Once", data.ndim)
    a = m.array("a", data.dtype)
    m.kernel(lambda b: b.store(a, function(b.load(a))), name="step")
    sim = m.build(data.shape, boundary, **REFERENCE)
    sim["a"] = data
    sim.run("step")
    return sim["a"]


def distinct(shape):
    return np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape) + 1.0


def finished(program, start=None):
    sim = program.build(**REFERENCE)
    restore(sim, start or {})
    sim.run(program.kernel, program.steps)
    return sim


def assert_same(sim, expected, rtol=0):
    assert differences(sim, snapshot(sim), expected, rtol) == []


# Shifts and loads


@examples(100)
@given(testing.shapes(max_cells=500), st.data())
def test_a_cyclic_shift_is_numpy_roll(shape, data):
    u, offset = distinct(shape), data.draw(offsets(len(shape), 400))
    rolled = np.roll(u, offset, range(len(shape)))
    assert np.array_equal(evaluated(lambda v: om.shift(v, offset), u, "cyclic"), rolled)
    assert np.array_equal(evaluated(lambda v: v[tuple(-n for n in offset)], u, "cyclic"), rolled)


@examples(100)
@given(st.integers(1, 3), st.data())
def test_shifts_compose(ndim, data):
    u = distinct(data.draw(testing.shapes(ndim, max_cells=200)))
    boundary = data.draw(testing.boundaries(ndim))
    first, second = data.draw(offsets(ndim, 6)), data.draw(offsets(ndim, 6))
    twice = evaluated(lambda v: om.shift(om.shift(v, first), second), u, boundary)
    once = evaluated(lambda v: om.shift(v, np.add(first, second).tolist()), u, boundary)
    np.testing.assert_array_equal(twice, once)


def window(padded, offset, shape, reach):
    return padded[
        tuple(slice(reach + k, reach + k + n) for k, n in zip(offset, shape, strict=True))
    ]


PADS = {
    "cyclic": {"mode": "wrap"},
    om.Fixed(-7): {"mode": "constant", "constant_values": -7},
    om.Sides(om.Fixed(-1), om.Fixed(-2)): {"mode": "constant", "constant_values": (-1, -2)},
    om.Clamp(): {"mode": "edge"},
    om.Mirror("face"): {"mode": "symmetric"},
    om.Mirror("cell"): {"mode": "reflect"},
    om.Neumann(0): {"mode": "symmetric"},
}


@examples(150)
@given(st.integers(1, 3), st.data())
def test_a_filled_load_is_numpy_pad(ndim, data):
    u, reach = distinct(data.draw(testing.shapes(ndim, max_cells=100))), 9
    boundary = [data.draw(st.sampled_from(list(PADS))) for _ in range(ndim)]
    padded, offset = u, data.draw(offsets(ndim, reach))
    for axis, rule in enumerate(boundary):
        widths = [(reach, reach) if each == axis else (0, 0) for each in range(ndim)]
        padded = np.pad(padded, widths, **PADS[rule])
    expected = window(padded, offset, u.shape, reach)
    np.testing.assert_array_equal(evaluated(lambda v: v[offset], u, boundary), expected)


def outside(rule, inwards, d, c):
    """The cell `d` places outside, given u₀, u₁, ... from that edge, and the rule's amount."""
    match rule:
        case om.Fixed():
            return np.full_like(inwards[0], c)
        case om.Clamp():
            return inwards[0]
        case om.Mirror(about="face", sign=sign):
            return sign * inwards[d - 1]
        case om.Mirror(about="cell", sign=sign):
            return sign * inwards[d]
        case om.Dirichlet():
            return 2 * c - inwards[d - 1]
        case om.Neumann():
            return inwards[d - 1] + (2 * d - 1) * c


def padded_by_formula(u, sides, reach, profile=None):
    """Pads the first axis one layer at a time, so that a deep image finds the far end's layers."""
    lower, upper = (sides.lower, sides.upper) if isinstance(sides, om.Sides) else (sides, sides)
    inner, below, above = list(u), [], []

    def layer(rule, inwards, d):
        if len(u) == 1 and getattr(rule, "about", None) == "cell":
            return rule.sign * u[0]
        amount = getattr(rule, "amount", None) if profile is None else profile
        return outside(rule, inwards, d, amount)

    for d in range(1, reach + 1):
        low, high = layer(lower, inner + above, d), layer(upper, inner[::-1] + below, d)
        below, above = [*below, low], [*above, high]
    return np.array(below[::-1] + inner + above)


@examples(200)
@given(st.integers(1, 3), st.data())
def test_a_filled_load_follows_the_formula_of_its_rule(ndim, data):
    u, reach = distinct(data.draw(testing.shapes(ndim, max_cells=60))), 9
    boundary = data.draw(testing.boundaries(ndim, kinds=["filled"]))
    padded, offset = u, data.draw(offsets(ndim, reach))
    with np.errstate(all="ignore"):
        for axis, sides in enumerate(boundary):
            padded = np.moveaxis(
                padded_by_formula(np.moveaxis(padded, axis, 0), sides, reach), 0, axis
            )
    expected = window(padded, offset, u.shape, reach)
    np.testing.assert_array_equal(evaluated(lambda v: v[offset], u, boundary), expected)


@pytest.mark.parametrize("cyclic", [None, 0, 1])
def test_in_a_corner_a_profile_wraps_or_is_clamped(backend, cyclic):
    """Random programs seldom read a profile beyond its own ends, so this aims at every corner."""
    shape, reach, rules = (3, 4, 5), 2, (om.Fixed, om.Dirichlet, om.Neumann)
    corners = list(itertools.product((-reach, reach), repeat=3))
    m = om.Machine("Corners", 3)
    a, seen = m.array("a", "int64"), m.array("seen", "int64", components=len(corners))
    m.kernel(lambda b: b.store(seen, [b.load(a)[each] for each in corners]), name="step")
    profiles = [m.array(f"p{k}", "int64", axes=tuple({0, 1, 2} - {k})) for k in range(3)]
    boundary = [
        "cyclic" if k == cyclic else om.Sides(rules[k](profile), rules[k - 1](profile))
        for k, profile in enumerate(profiles)
    ]
    sim = m.build(shape, boundary, backend=backend)
    for name in sim:
        sim[name] = distinct(sim[name].shape).astype(np.int64)
    sim.run("step")

    def padded(u, axis, mode):
        return np.pad(u, [(reach * (k == axis),) * 2 for k in range(u.ndim)], mode)

    u = sim["a"]
    for axis in range(3):
        if axis == cyclic:
            u = padded(u, axis, "wrap")
            continue
        amount = sim[f"p{axis}"]
        for earlier in range(axis):
            amount = padded(amount, earlier, "wrap" if earlier == cyclic else "edge")
        lines = np.moveaxis(u, axis, 0)
        lines = padded_by_formula(lines, boundary[axis], reach, amount)
        u = np.moveaxis(lines, 0, axis)
    np.testing.assert_array_equal(sim["seen"], [window(u, each, shape, reach) for each in corners])


# Open axes


@examples(150)
@given(testing.programs(max_cells=30, kinds=["cyclic", "open"], without=NOT_NAIVE))
def test_open_margins_are_sufficient_and_minimal(program):
    margins, naive = program.build(**REFERENCE).margins, Naive(program)
    for axis, (below, above) in enumerate(margins):
        n = program.shape[axis]
        valid = [(lower - below, n + above - upper) for lower, upper in naive.losses(axis)]
        assert all(start <= 0 and stop >= n for start, stop in valid)
        assert below == 0 or any(start == 0 for start, _ in valid)
        assert above == 0 or any(stop == n for _, stop in valid)


@examples(150)
@given(
    testing.programs(
        max_cells=200,
        kinds=["cyclic", "open"],
        without=["index", "reduce", "sequence", "loop", *PLACED],
    )
)
def test_an_open_run_with_wrapped_margins_equals_the_cyclic_run(program):
    assume("open" in program.boundary)
    opened = program.build(**REFERENCE)
    cyclic = replace(program, boundary=("cyclic",) * len(program.shape)).build(**REFERENCE)
    for each in program.variables:
        widths = [(0, 0)] * bool(each.components) + [opened.margins[axis] for axis in each.axes]
        data = cyclic[each.name]
        opened.write(each.name, np.pad(data, widths, "wrap") if widths else data, margins=True)
    for sim in (opened, cyclic):
        sim.run(program.kernel)
    assert_same(cyclic, {name: np.asarray(opened[name]) for name in opened}, program._rtol())


# Symmetry


def rewritten(program, expression=lambda e: e, store=lambda s: s, **changes):
    """The program, with these functions applied to every expression and store."""
    kernels = []
    for kernel in program.kernels:
        new = {}
        for old in kernel.expressions:
            new[old] = expression(replace(old, operands=tuple(new[each] for each in old.operands)))
        stores = tuple(
            store(replace(each, value=new[each.value], at=tuple(map(new.get, each.at))))
            for each in kernel.stores
        )
        kernels.append(replace(kernel, stores=stores))
    return replace(program, kernels=tuple(kernels), **changes)


def mirror_image(program, axis):
    def walls(boundary):
        return tuple(
            s[::-1] if a == axis and type(s) is tuple else s for a, s in enumerate(boundary)
        )

    def expression(e):
        match e:
            case syntax.Shift(offset=offset):
                return replace(
                    e, offset=tuple(-n if a == axis else n for a, n in enumerate(offset))
                )
            case syntax.Index() if e.axis == axis:
                last = syntax.Apply((syntax.Size((), axis), syntax.Constant((), 1)), "subtract")
                return syntax.Apply((last, e), "subtract")
            case syntax.At() if e.axis == axis:
                return replace(e, level=-1 - e.level)
            case syntax.Fill(rules=tuple(boundary)):
                return replace(e, rules=walls(boundary))
        return e

    def entry(chosen):
        n = program.shape[axis]
        cells = range(n)[chosen]
        if isinstance(cells, int):
            return n - 1 - cells
        return slice(n - 1 - max(cells), n - min(cells), abs(cells.step)) if cells else slice(0, 0)

    def store(s):
        entries = zip(s.variable.axes, s.region or (), strict=False)
        return replace(s, region=tuple(entry(e) if a == axis else e for a, e in entries) or None)

    override = tuple((part, walls(rules)) for part, rules in program.override)
    return rewritten(
        program, expression, store, boundary=walls(program.boundary), override=override
    )


@examples(150)
@given(testing.programs(max_cells=200, without=PLACED), st.data())
def test_a_mirrored_problem_gives_the_mirrored_result(program, data):
    axis = data.draw(st.integers(0, len(program.shape) - 1))

    def flipped(sim):
        state = snapshot(sim)
        for each in program.variables:
            if axis in each.axes:
                state[each.name] = np.flip(state[each.name], each.axes.index(axis) - len(each.axes))
        return state

    image = finished(mirror_image(program, axis), flipped(program.build(**REFERENCE)))
    assert_same(image, flipped(finished(program)), program._rtol())


def permuted(program, order):
    """The program whose axis k is this one's axis order[k]. No rule may read a static."""

    def places(axes):
        return tuple(sorted(map(order.index, axes)))

    variables = {each: replace(each, axes=places(each.axes)) for each in program.variables}

    def expression(e):
        match e:
            case syntax.Load():
                return replace(e, variable=variables[e.variable])
            case syntax.Index() | syntax.Size() | syntax.At():
                return replace(e, axis=order.index(e.axis))
            case syntax.Shift():
                return replace(e, offset=tuple(e.offset[axis] for axis in order))
            case syntax.Reduce(axes=tuple(axes)):
                return replace(e, axes=places(axes))
            case syntax.Fill():
                return replace(e, rules=program.boundary)
        return e

    def store(s):
        entries = dict(zip(s.variable.axes, s.region or (), strict=False))
        region = tuple(entries[axis] for axis in order if axis in entries)
        return replace(s, variable=variables[s.variable], region=region or None)

    shape = tuple(program.shape[axis] for axis in order)
    return rewritten(program, expression, store, shape=shape, variables=tuple(variables.values()))


SHARED_RULES = [
    syntax.Rule("Clamp"),
    syntax.Rule("Fixed", 1),
    syntax.Rule("Mirror"),
    syntax.Rule("Mirror", about="cell"),
    syntax.Rule("Mirror", sign=-1),
    syntax.Rule("Dirichlet", 3),
    syntax.Rule("Neumann", 2),
]


@examples(150)
@given(st.sampled_from(["cyclic", "open", *SHARED_RULES]), st.integers(2, 4), st.data())
def test_permuted_axes_give_permuted_results(rule, ndim, data):
    filled = isinstance(rule, syntax.Rule)
    options = {"kinds": ["filled" if filled else rule], "without": PLACED}
    if filled and (rule.sign < 0 or rule.name in ("Dirichlet", "Neumann")):
        # In a corner these add or negate in axis order, which only signed integers cannot notice.
        options |= {"dtypes": ["int8", "int32", "int64"], "without": ["fill", *PLACED]}
    program = data.draw(testing.programs(ndim, max_cells=100, **options))
    program = replace(program, boundary=((rule, rule) if filled else rule,) * ndim, override=())
    program = permuted(program, list(range(ndim)))  # gives om.fill the shared rule too
    order = data.draw(st.permutations(range(ndim)))

    def transposed(sim):
        state = snapshot(sim)
        for each in program.variables:
            places = [each.axes.index(axis) - len(each.axes) for axis in order if axis in each.axes]
            state[each.name] = np.moveaxis(state[each.name], places, sorted(places))
        return state

    image = finished(permuted(program, order), transposed(program.build(**REFERENCE)))
    assert_same(image, transposed(finished(program)), program._rtol())


# Sequences and steps


def run_apart(sim, program, name):
    """Runs a sequence or a loop from Python, one kernel at a time."""
    match next((each for each in program.sequences if each.name == name), None):
        case syntax.Loop(calls=[call], steps=steps, until=until):
            for _ in range(steps):
                run_apart(sim, program, call)
                if until and sim[until.name]:
                    break
        case syntax.Sequence(calls=calls):
            for call in calls:
                run_apart(sim, program, call)
        case None:
            sim.run(name)


def seeded(seed, max_cells, without=()):
    choose = Seeded(seed)
    shape = draw_shape(choose, draw_ndim(choose), max_cells)
    kinds = draw_kinds(choose, len(shape), AXIS_KINDS)
    return draw_program(choose, Frame(shape, kinds, without=frozenset(without)))


def assert_equals_its_calls(program, backend):
    whole, apart = (program.build(backend=backend) for _ in range(2))
    assert whole.run(program.kernel, program.steps) == program.steps
    for _ in range(program.steps):
        run_apart(apart, program, program.kernel)
    assert differences(whole, snapshot(whole), snapshot(apart), program._rtol()) == [], program


@examples(60)
@given(testing.programs(max_cells=200))
def test_a_run_of_n_steps_equals_n_calls(program):
    assert_equals_its_calls(program, "numpy")


def test_a_sequence_equals_its_calls(backend):
    programs = (seeded(seed, 2000) for seed in range(1000))
    with_sequences = (each for each in programs if len(each.kernels) > 1)
    for _ in range({"numpy": 30, "cpp": 3, "cuda": 1}[backend]):
        assert_equals_its_calls(replace(next(with_sequences), steps=5), backend)


# The second interpreter


def assert_naive_agrees(program):
    program = replace(program, steps=min(program.steps, 2))
    sim, naive = program.build(**REFERENCE), Naive(program)
    assert sim.margins == naive.margins, program
    naive.state = snapshot(sim)
    for each in (sim, naive):
        each.run(program.kernel, program.steps)
    assert differences(sim, snapshot(sim), naive.state, program._rtol()) == [], program


@examples(150)
@given(testing.programs(max_cells=40, without=NOT_NAIVE))
def test_the_reference_agrees_with_the_naive_interpreter(program):
    assert_naive_agrees(program)


@pytest.mark.parametrize("first", some([0, 200], 1))
def test_the_reference_agrees_with_the_naive_interpreter_on_larger_programs(first):
    for seed in range(first, first + 200):
        assert_naive_agrees(seeded(seed, 40, NOT_NAIVE))
