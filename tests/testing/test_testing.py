"""orthotope.testing, as its users see it: each check passes and fails, and strategies shrink."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import soak
from effort import some
from hypothesis import HealthCheck, find, given, settings
from hypothesis import strategies as st

import orthotope as om
from orthotope import testing
from orthotope.testing import syntax

SEEDED = settings(
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
SEARCH = settings(SEEDED, max_examples=1000)
NUMPY = {"backend": "numpy"}


def machine(update, dtype="float64", **declaration):
    m = om.Machine("Example", ndim=2)
    u = m.array("u", dtype, **declaration)
    m.kernel(lambda b: b.store(u, update(b, b.load(u))), name="step")
    return m


def heat(b, u):
    return u + 0.1 * (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u)


def sound():
    """Linear acoustics along axis 0."""
    m = om.Machine("Sound", ndim=2)
    q = m.array("q", components=("p", "v"))

    @m.kernel
    def step(b):
        p, v = b.load(q)
        b.store(q, [p - 0.1 * (v[1, 0] - v[-1, 0]), v - 0.1 * (p[1, 0] - p[-1, 0])])

    return m


@pytest.fixture
def spoil(monkeypatch):
    """Stands in for a faulty compiler: builds with certain options get `fault` after each run."""

    def install(applies, fault):
        build = om.Machine.build

        def faulty_build(self, *arguments, **options):
            sim = build(self, *arguments, **options | NUMPY)
            if applies(options):
                run = sim.run
                sim.run = lambda *call: (run(*call), fault(sim))[0]
            return sim

        monkeypatch.setattr(om.Machine, "build", faulty_build)

    return install


def compiled(options):
    return options.get("backend") == "cpp"


def set_a_cell(sim):
    sim.view("u")[2, 3] = 99


# The checks


def test_back_ends_agree(backend):
    testing.assert_backends_agree(machine(heat), "step", (5, 7), "open", backends=[backend], rtol=0)


def test_a_back_end_that_differs_is_named_with_the_cell_and_the_users_line(spoil):
    spoil(compiled, set_a_cell)
    message = r"(?s)test_testing.py:\d+: the cpp back end .* u is 99.0, not .*\(2, 3\); 1 of 63"
    with pytest.raises(AssertionError, match=message) as caught:
        testing.assert_backends_agree(machine(heat), "step", (5, 7), "open")
    assert isinstance(caught.value, om.OrthotopeError)


@pytest.mark.parametrize(
    ("expected", "found", "rtol", "agree"),
    [
        (1.0, 1 + 1e-15, None, True),
        (1.0, 1 + 1e-15, 0, False),
        (1.0, 1 + 1e-9, None, False),
        (1.0, 1 + 1e-9, {"u": 1e-8}, True),
        (1.0, 1 + 1e-15, {}, False),
        (1e-30, 2e-30, None, False),
        (0.0, -0.0, 0, False),
        (0.0, -0.0, None, True),
        (np.nan, -np.nan, 0, True),
        (1.0, np.nan, None, False),
        (np.inf, np.inf, None, True),
        (np.inf, 1.0, None, False),
    ],
)
def test_the_tolerance(spoil, expected, found, rtol, agree):
    spoil(compiled, lambda sim: sim.write("u", found))
    m = machine(lambda b, u: u)

    def check():
        testing.assert_backends_agree(m, "step", (2, 2), "cyclic", state={"u": expected}, rtol=rtol)

    if agree:
        check()
    else:
        with pytest.raises(AssertionError):
            check()


def test_results_are_independent_of_the_schedule():
    testing.assert_schedule_independent(machine(heat), "step", (9, 20), om.Clamp(), rtol=0)


def test_a_schedule_that_matters_is_named(spoil):
    spoil(lambda options: options.get("schedule", om.Schedule()).tile == (3, 3), set_a_cell)
    with pytest.raises(
        AssertionError, match=r"tile=\(3, 3\).* on 3 thread\(s\) changes the result"
    ):
        testing.assert_schedule_independent(machine(heat), "step", (5, 7), "cyclic")
    others = [om.Schedule(tile=(2, 2))]
    testing.assert_schedule_independent(machine(heat), "step", (5, 7), "cyclic", schedules=others)


def test_translation_commutes_with_a_kernel_that_has_no_index():
    testing.assert_translation_invariant(sound(), "step", (5, 7), rtol=0, **NUMPY)
    column = machine(lambda b, u: u + u[0, 1] / om.reduce(u, "sum"), axes=(1,))
    testing.assert_translation_invariant(column, "step", (5, 7), **NUMPY)
    with pytest.raises(AssertionError, match="moved by one cell along axis 1"):
        m = machine(lambda b, u: u * b.index(1))
        testing.assert_translation_invariant(m, "step", (5, 7), **NUMPY)


def test_heat_is_conserved_unless_a_wall_lets_it_out():
    m = machine(heat)
    testing.assert_conserved(m, "step", (5, 7), ["cyclic", om.Neumann(0)], sum_of="u", **NUMPY)
    with pytest.raises(AssertionError, match=r"the sum of u went from \S+ to \S+ in 3 step"):
        testing.assert_conserved(m, "step", (5, 7), om.Dirichlet(0), sum_of="u", **NUMPY)


@pytest.mark.parametrize("wall", [om.Neumann(0.01), om.Dirichlet(1)])
def test_a_small_leak_is_seen_in_float32_on_a_large_grid(wall):
    m = machine(heat, "float32")
    testing.assert_conserved(m, "step", (256, 256), om.Clamp(), sum_of="u", **NUMPY)
    with pytest.raises(AssertionError, match="the sum of u"):
        testing.assert_conserved(m, "step", (256, 256), wall, sum_of="u", **NUMPY)


def test_each_component_has_its_own_sum():
    walls = {"override": {("q", "v"): om.Mirror("face", sign=-1)}, **NUMPY}
    testing.assert_conserved(sound(), "step", (5, 7), om.Clamp(), sum_of=("q", "p"), **walls)
    with pytest.raises(AssertionError, match=r"the sum of q\[v\]"):
        testing.assert_conserved(sound(), "step", (5, 7), om.Clamp(), sum_of="q", **walls)


def test_integers_are_conserved_exactly():
    options = {"sum_of": "u", "state": {"u": 2**62}, **NUMPY}
    moving = machine(lambda b, u: u[1, 0], "int64")
    testing.assert_conserved(moving, "step", (5, 7), "cyclic", **options)
    with pytest.raises(AssertionError, match="the sum of u"):
        growing = machine(lambda b, u: u + 1, "int64")
        testing.assert_conserved(growing, "step", (5, 7), "cyclic", **options)


def test_a_sum_that_blows_up_is_not_conserved():
    with pytest.raises(AssertionError, match="not finite"):
        m = machine(lambda b, u: u / 0)
        testing.assert_conserved(m, "step", (2, 2), "cyclic", sum_of="u", **NUMPY)


@pytest.mark.parametrize("boundary", ["cyclic", "open", om.Sides(om.Fixed(3), om.Neumann(1))])
def test_sound_is_symmetric_if_the_velocity_changes_sign(boundary):
    problem = (sound(), "step", (5, 7), boundary)
    testing.assert_mirror_symmetric(*problem, axis=0, odd=[("q", "v")], rtol=0, **NUMPY)
    testing.assert_mirror_symmetric(*problem, axis=-1, **NUMPY)
    with pytest.raises(AssertionError, match=r"(?s)mirrored along axis 0.*q\[p\] is.*odd="):
        testing.assert_mirror_symmetric(*problem, axis=0, **NUMPY)


def test_a_moving_wall_changes_sign_with_its_field():
    m = machine(heat)
    wall = om.Sides(om.Dirichlet(m.scalar("speed", initial=2)), om.Clamp())
    testing.assert_mirror_symmetric(m, "step", (5, 7), wall, axis=0, odd=["u", "speed"], **NUMPY)
    with pytest.raises(AssertionError):
        testing.assert_mirror_symmetric(m, "step", (5, 7), wall, axis=0, odd=["u"], **NUMPY)


@pytest.mark.parametrize(("boundary", "message"), [("cyclic", "one-sided"), ("open", "margins")])
def test_upwinding_is_not_symmetric(boundary, message):
    m = machine(lambda b, u: u - 0.1 * (u - u[-1, 0]))
    with pytest.raises(AssertionError, match=message):
        testing.assert_mirror_symmetric(m, "step", (5, 7), boundary, axis=0, **NUMPY)


def test_a_check_does_not_pass_on_nothing_but_nan():
    m = machine(lambda b, u: om.sqrt(u - 10) + 10)
    with pytest.raises(AssertionError, match="NaN throughout"):
        testing.assert_translation_invariant(m, "step", (5, 7), **NUMPY)
    for state in ({"u": 20}, lambda sim: sim.write("u", 20)):
        testing.assert_translation_invariant(m, "step", (5, 7), state=state, **NUMPY)


def test_the_checks_take_tables_and_loops(spoil):
    m = om.Machine("Logged", ndim=2)
    u, n = m.array("u"), m.scalar("n", "int64")
    rates, log = m.table("rates", None), m.table("log", (9, 2))

    @m.kernel
    def step(b):
        v, now = b.load(u), b.load(n)
        b.store(u, v + om.take(b.load(rates), now) * (heat(b, v) - v))
        b.store(log, om.reduce(v, "max", interior=True), at=now)
        b.store(n, now + 1)

    problem = (m, m.loop("twice", step, 2), (5, 7))
    state = find(testing.states(m, (5, 7), elements={"log": st.just(1)}), bool, settings=SEARCH)
    assert state["log"].shape == (9, 2) and "rates" not in state
    options = {"sizes": {"rates": 4}, **NUMPY}
    testing.assert_translation_invariant(*problem, **options)
    testing.assert_mirror_symmetric(*problem, "cyclic", axis=0, **options)
    testing.assert_conserved(*problem, "cyclic", sum_of="u", state=state, **options)
    testing.assert_schedule_independent(*problem, "open", **options)
    spoil(compiled, lambda sim: sim.view("log")[4, 1:].fill(99))
    with pytest.raises(AssertionError, match=r"log is 99.0, not \S+, at entry \(4, 1\); 1 of 18"):
        testing.assert_backends_agree(*problem, "open", sizes={"rates": 4}, bind={"log": "F"})


PROBLEM = (machine(heat), "step", (5, 7), "cyclic")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: testing.assert_backends_agree(*PROBLEM, backends="cpp"), "must be a list"),
        (lambda: testing.assert_backends_agree(*PROBLEM, backend="cpp"), "must be a list"),
        (lambda: testing.assert_backends_agree(*PROBLEM, state="init"), "not a state"),
        (lambda: testing.assert_backends_agree(*PROBLEM, rtol={"w": 1}), "no static 'w'"),
        (lambda: testing.assert_conserved(*PROBLEM, sum_of="w", **NUMPY), "no static 'w'"),
        (lambda: testing.assert_mirror_symmetric(*PROBLEM, axis=2), "axis"),
        (lambda: testing.assert_translation_invariant(*PROBLEM[:3], boundary="open"), "torus"),
        (lambda: testing.shapes(7), "7 dimensions"),
        (lambda: testing.boundaries(1, kinds=["wall"]), "wall"),
        (lambda: testing.programs(without=["shift"]), "shift"),
        (lambda: testing.programs(dtypes=[]), "empty"),
        (lambda: testing.states(PROBLEM[0], (3,)), "2 dimension"),
        (lambda: testing.states(PROBLEM[0], (3, 3), elements={"w": st.just(1)}), "no static 'w'"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(om.OrthotopeError, match=message) as caught:
        call()
    assert not isinstance(caught.value, AssertionError)


def test_randomize_leaves_parameters_alone_unless_extreme():
    m = machine(heat)
    m.scalar("dt", initial=0.25)
    sim = m.build((40, 40), "open", **NUMPY)
    testing.randomize(sim, 1)
    first = sim.read("u", margins=True)
    assert sim["dt"] == 0.25 and first.min() >= 0.5 and first.max() <= 1.5
    seen = []
    for seed in range(10):
        testing.randomize(sim, seed, extreme=True)
        seen.append(sim["u"])
    assert sim["dt"] != 0.25 and np.isnan(seen).any() and np.isinf(seen).any()
    testing.randomize(sim, 1)
    assert np.array_equal(sim.read("u", margins=True), first)


# The strategies


@SEEDED
@given(testing.shapes(2, max_cells=100), testing.schedules(2), st.data())
def test_strategies_and_checks_work_together(shape, schedule, data):
    m = sound()
    state = data.draw(testing.states(m, shape))
    assert state["q"].shape == (2, *shape) and np.prod(shape) <= 100
    options = {"sum_of": "q", "state": state, "schedule": schedule, **NUMPY}
    testing.assert_conserved(m, "step", shape, "cyclic", **options)


@SEEDED
@given(st.sampled_from(["bool", "uint8", "int16", "float32"]), st.data())
def test_boundaries_suit_their_type(dtype, data):
    boundary = data.draw(testing.boundaries(2, dtype=dtype))
    machine(lambda b, u: u[1, -1], dtype).build((2, 3), boundary, **NUMPY)


def test_strategies_shrink_to_the_plainest_case():
    def smallest(strategy, condition):
        return find(strategy, condition, settings=SEARCH)

    assert smallest(testing.shapes(), lambda _: True) == (1,)
    assert smallest(testing.shapes(), lambda shape: len(shape) > 1 and shape[1] > 99) == (1, 100)
    assert smallest(testing.boundaries(2), lambda b: not isinstance(b[1], str)) == (
        "cyclic",
        om.Clamp(),
    )
    assert smallest(testing.schedules(2), lambda s: s.keep == "all") == om.Schedule(keep="all")
    m = machine(heat)
    m.scalar("dt")
    states = testing.states(m, (2, 2), elements={"dt": st.floats(1, 2)})
    state = smallest(states, lambda _: True)
    assert state["dt"] == 1 and not state["u"].any()


def has(program, instruction):
    return any(isinstance(e, instruction) for k in program.kernels for e in k.expressions)


@pytest.mark.parametrize("instruction", some([syntax.Shift, syntax.Fill, syntax.Reduce], 1))
def test_programs_shrink_to_a_few_instructions(instruction):
    slow = ["table", "points", "random", "loop", "bind", "scan", "at"]
    programs = testing.programs(2, dtypes=["int32"], kinds=["filled"], without=slow)
    program = find(programs, lambda each: has(each, instruction), settings=SEARCH)
    [kernel] = program.kernels
    assert np.prod(program.shape) == 1 and len(kernel.expressions) <= 8, program


@SEEDED
@given(testing.programs(2, dtypes=["int8"], kinds=["open"], without=["index", "reduce"]))
def test_programs_keep_to_their_limits(program):
    assert program.boundary == ("open", "open") and program.variables[0].dtype == "int8"
    assert not has(program, syntax.Index | syntax.Reduce)


def test_the_batches_in_ci_use_every_instruction_operation_type_and_rule():
    from orthotope.builder.ir.dtypes import DTYPES
    from orthotope.builder.ir.operations import OPERATIONS

    programs = [each for seed in range(len(soak.GRIDS)) for each in soak.draw_batch(seed, 20)]
    expressions = [e for each in programs for kernel in each.kernels for e in kernel.expressions]
    assert {type(each) for each in expressions} == set(syntax.Expression.__subclasses__())
    used = {each.function for each in expressions if isinstance(each, syntax.Apply)}
    unused = OPERATIONS.keys() - used - {"fma", "real", "imag", "conj"}  # these have no `Apply`
    assert all(OPERATIONS[name].cost >= 30 for name in unused)  # from <cmath>
    assert {each.variables[0].dtype for each in programs} == {dtype.name for dtype in DTYPES}
    assert {len(each.shape) for each in programs} == {1, 2, 3, 4, 5, 6}
    scripts = "".join(each.script() for each in programs)
    for words in ("Clamp", "Mirror", "Fixed(c", "Dirichlet(c", "Neumann(c", "::2", "sequence"):
        assert words in scripts
    for words in ("sample_between", "scatter_between", "b.normal", "until=", "sizes=", "'F'"):
        assert words in scripts
    for words in ("faces=", "domain=", "Robin", "lambda b", "om.gather", "complex64", "order=3"):
        assert words in scripts


# Failures


def spoil_every_shift(spoil):
    """A compiler that gets the first static wrong in any machine that has a shift."""

    def fault(sim):
        first = next(iter(sim))
        nodes = [node for kernel in sim._program.kernels for node in kernel.graph.nodes]
        if any(type(node.op).__name__ == "Shift" for node in nodes):
            sim[first] = sim[first] == 0

    spoil(compiled, fault)


def test_a_failing_program_comes_with_a_script_that_fails_too(unoptimised, spoil):
    spoil_every_shift(spoil)

    @SEEDED
    @given(testing.programs(max_cells=50))
    def check(program):
        program.check()

    with pytest.raises(AssertionError) as caught:
        check()
    notes = caught.value.__notes__
    script = notes[0].partition("reproduces it:")[2]
    assert len(script.strip().splitlines()) <= 20 and "@m.kernel" in notes[1]
    with pytest.raises(AssertionError, match="the cpp back end differs"):
        exec(script, {})


def test_a_failing_batch_is_cut_down_to_one_small_program(spoil, unoptimised):
    spoil_every_shift(spoil)
    firsts = ((seed, soak.draw_batch(seed, 1)[0]) for seed in range(100))
    seed = next(n for n, p in firsts if has(p, syntax.Shift) and soak.fails(p, "cpp"))
    with pytest.raises(AssertionError) as caught:
        soak.check_batch(seed, 6, "cpp")
    script = caught.value.__notes__[0]
    assert script.count("@m.kernel") == script.count("b.store") == 1


def test_a_script_runs_on_its_own():
    program = replace(soak.draw_batch(0, 1)[0], shape=(5, 5))
    subprocess.run([sys.executable, "-c", program.script("numpy")], check=True)


# Importing


def test_importing_orthotope_loads_neither_testing_nor_hypothesis():
    code = (
        "import orthotope, sys; assert not {'orthotope.testing', 'hypothesis'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_hypothesis_only_the_strategies_fail_and_they_say_what_to_install():
    code = "import sys; sys.modules['hypothesis'] = None\n"
    code += "from orthotope import testing; testing.shapes()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "in shapes" in done.stderr and "pip install hypothesis" in done.stderr
