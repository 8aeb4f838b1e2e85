"""What goes wrong in a kernel stops the run, on every back end and in exports."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")


def recorder(rows=5):
    m = om.Machine("Recorder", 1)
    u, n, laps = m.array("u"), m.scalar("n", "int64"), m.scalar("laps", "int64")
    points, traces = m.table("points", (1, 1), "int32"), m.table("traces", (rows, 1))

    @m.kernel
    def move(b):
        b.store(u, b.load(u)[1] + 1)

    @m.kernel
    def record(b):
        b.store(u, 2 * b.load(u)[1])
        b.store(traces, om.sample(b.load(u), b.load(points)), at=(b.load(n),))
        b.store(n, b.load(n) + 1)

    m.kernel(lambda b: b.store(laps, b.load(laps) + 1), name="count")
    m.loop("many", m.sequence("step", move, record, "count"), 100)
    return m


@pytest.mark.parametrize("steps_per_pass", [1, 4])
@pytest.mark.parametrize("routine", ["step", "many"])
def test_a_full_table_stops_the_run_before_the_kernel_that_would_lose_a_row(
    backend, routine, steps_per_pass
):
    schedule = om.Schedule(tile=(16,), steps_per_pass=steps_per_pass)
    sim = recorder().build(64, "cyclic", backend=backend, schedule=schedule)
    sim["u"] = u = np.arange(64.0)
    with pytest.raises(IndexError, match=r"index 5 .* 'traces', which has 5 entries") as caught:
        sim.run(routine, 40)
    assert isinstance(caught.value, om.OrthotopeError) and caught.value.at.file == __file__
    rows = []
    for _ in range(5):
        u = np.roll(u, -1) + 1
        rows.append([u[0]])
        u = 2 * np.roll(u, -1)
    assert_array_equal(sim["traces"], rows)
    assert_array_equal(sim["u"], np.roll(u, -1) + 1)
    assert (sim["n"], sim["laps"]) == (5, 5)
    sim["n"] = 0
    assert sim.run("step", 5) == 5


def test_a_negative_index_is_a_failure_unless_where_chose_it(backend):
    m = om.Machine("Sparse", 1)
    n, log = m.scalar("n", "int32"), m.table("log", 3, "int32")

    @m.kernel
    def step(b):
        now = b.load(n)
        b.store(log, now, at=om.where(now % 4 == 0, now // 4, -1))
        b.store(n, now + 1)

    sim = m.build(1, "cyclic", backend=backend)
    sim.run("step", 12)
    assert sim["log"].tolist() == [0, 4, 8]
    sim["n"] = -4
    with pytest.raises(IndexError, match="index -1 "):
        sim.run("step")


def test_one_index_can_skip_a_store_whatever_the_others_are():
    m = om.Machine("Window", 1)
    n, log = m.scalar("n", "int32"), m.table("log", (2, 2), "int32")

    @m.kernel
    def step(b):
        now = b.load(n)
        b.store(log, now + 1, at=(now // 2, om.cast(om.where(now < 4, now % 2, -1), "int16")))
        b.store(n, now + 1)

    sim = m.build(1, "cyclic", backend="numpy")
    sim.run("step", 9)
    assert sim["log"].tolist() == [[1, 2], [3, 4]]


def echo(dtype, action):
    m = om.Machine("Echo", 2)
    u, points, heard = m.array("u"), m.table("points", (2, 2), dtype), m.table("heard", 2)
    sample, scatter = om.sample, om.scatter
    if dtype == "float64":
        sample, scatter = om.sample_between, om.scatter_between

    @m.kernel
    def step(b):
        if action == "sample":
            b.store(heard, sample(b.load(u), b.load(points)))
        else:
            b.store(u, scatter(b.load(points), 1.0))

    return m


@pytest.mark.parametrize("action", ["sample", "scatter"])
@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_a_point_wraps_on_a_cyclic_axis_and_fails_past_a_wall(backend, dtype, action):
    sim = echo(dtype, action).build((4, 5), [om.Clamp(), "cyclic"], backend=backend)
    sim["u"] = u = np.arange(20.0).reshape(4, 5)
    bad = [[4, 0], [-1, 0], [2**40, 0]]
    bad += [[-0.25, 0], [np.nan, 0], [0, np.nan], [0, np.inf]] * (dtype == "float64")
    bad += [[3.5, 0]] * ((dtype, action) == ("float64", "scatter"))  # half would be lost
    for point in bad:
        sim["points"] = [[0, 0], point]
        with pytest.raises(IndexError, match="point 1 of 'points' lies outside the grid"):
            sim.run("step")
        assert_array_equal(sim["u"], u)
    sim["points"] = [[3, 12], [1, -0.25 if dtype == "float64" else -1]]
    sim.run("step")
    weights = np.zeros((2, 4, 5))
    weights[0, 3, 2], weights[1, 1, [4, 0]] = 1, [0.25, 0.75] if dtype == "float64" else [1, 0]
    if action == "sample":
        assert_array_equal(sim["heard"], (weights * u).sum(axis=(1, 2)))
    else:
        assert_array_equal(sim["u"], weights.sum(axis=0))


def test_a_source_may_pass_the_last_cell_by_a_rounding_error():
    sim = echo("float64", "scatter").build((4, 5), om.Clamp(), backend="numpy")
    sim["points"] = [[0, 0], [(0.1 + 0.2) / 0.1, 4]]
    sim.run("step")
    assert sim["points"][1, 0] > 3 and sim["u"][3, 4] == pytest.approx(1, abs=1e-15)


def solver(axis=0, dtype="float64"):
    m = om.Machine("Solver", 2)
    system, x = m.array("system", dtype, components=4), m.array("x", dtype)
    n = m.scalar("n", "int64")

    @m.kernel
    def solve(b):
        b.store(x, om.solve_tridiagonal(*b.load(system), axis=axis, fill=False))

    m.kernel(lambda b: b.store(n, b.load(n) + 1), name="count")
    m.sequence("step", solve, "count")
    return m


def check_pivots(backend, axis, dtype, boundary, solver_name):
    levels, schedule = 2 if boundary == "open" else 4, om.Schedule(solver=solver_name)
    shape = (levels, 37) if axis == 0 else (37, levels)
    sim = solver(axis, dtype).build(shape, boundary, backend=backend, schedule=schedule)

    def run(column):
        system = np.tile(np.array([1, 4, 1, 6], dtype)[:, None, None], (1, levels, 37))
        system[1, :2, 35] = column
        sim["system"] = system.swapaxes(1, 2) if axis else system
        sim.run("step", 3)

    for diagonal in ([1e-20, 1], [0, 1], [1, 1]):
        with pytest.raises(ZeroDivisionError, match="pivot") as caught:
            run(diagonal)
        assert caught.value.at.file == __file__ and sim["n"] == 0
    run([-3, 0.5])  # not dominant, and harmless
    matrix = np.diag([-3, 0.5, 4, 4][:levels]) + np.eye(levels, k=1) + np.eye(levels, k=-1)
    matrix[0, -1] = matrix[-1, 0] = 1
    assert_allclose(sim["x"].take(35, 1 - axis), np.linalg.solve(matrix, [6] * levels), 1e-5)


@pytest.mark.parametrize("boundary", ["open", "cyclic"])
@pytest.mark.parametrize(("axis", "dtype"), [(0, "float64"), (1, "float32")])
def test_a_tiny_or_zero_pivot_fails(backend, axis, dtype, boundary):
    check_pivots(backend, axis, dtype, boundary, "thomas")


def test_cyclic_reduction_fails_at_the_same_pivots(cuda):
    check_pivots("cuda", 0, "float64", "open", "reduction")


def test_columns_of_the_margins_are_no_failure_but_a_row_of_zeros_is(backend):
    m = solver()
    x = m.array("shifted")
    m.kernel(lambda b: b.store(x, b.load(x)[0, 1]), name="widen")
    sim = m.build((3, 40), "open", backend=backend)
    sim.write("system", 1, margins=True)  # singular
    sim["system"] = np.reshape([0, 2, 0, 6], (4, 1, 1))
    sim.run("solve")
    assert_array_equal(sim["x"], 3)
    for level in range(3):
        system = np.tile(np.reshape([0, 2, 0, 6], (4, 1, 1)), (1, 3, 40))
        system[:, level, 7] = 0
        sim["system"] = system
        with pytest.raises(ZeroDivisionError, match="pivot"):
            sim.run("solve")


def halving(cap, **options):
    m = om.Machine("Halving", 1)
    u, small, after = m.array("u"), m.scalar("small", "bool"), m.scalar("after", "int64")

    @m.kernel
    def halve(b):
        b.store(u, b.load(u)[1] / 2)
        b.store(small, om.reduce(b.load(u) / 2, "max") < 1)

    m.kernel(lambda b: b.store(after, b.load(after) + 1), name="go_on")
    m.sequence("step", m.loop("solve", halve, cap, until=small, **options), "go_on")
    m.loop("all", "step", 10**12)  # so long that it is run in pieces
    return m


@pytest.mark.parametrize("routine", ["solve", "step", "all"])
def test_a_loop_that_reaches_its_cap_stops_the_run(backend, routine):
    sim = halving(5).build(3, "cyclic", backend=backend)
    sim["u"] = 32
    with pytest.raises(om.ConvergenceError, match=r"'solve' has made 5 step.* 'small'") as caught:
        sim.run(routine, 7)
    assert caught.value.at.file == __file__
    assert (sim["u"].tolist(), sim["after"]) == ([1, 1, 1], 0)
    sim["u"] = 16  # the last step that it may make will do
    sim.run("step")
    assert sim["after"] == 1


def test_a_loop_can_be_allowed_to_reach_its_cap(backend):
    sim = halving(5, must_converge=False).build(3, "cyclic", backend=backend)
    sim["u"] = 2**20
    sim.run("step", 2)
    assert (sim["u"].tolist(), sim["after"]) == ([1024] * 3, 2)


@pytest.mark.parametrize("bound", [False, True])
def test_a_run_with_no_count_of_steps_ends_at_a_blow_up_but_not_at_land(backend, bound):
    m = om.Machine("Squares", 1)
    u, n, done = m.array("u"), m.scalar("n", "int64"), m.scalar("done", "bool")

    @m.kernel
    def step(b):
        b.store(u, b.load(u)[1] ** 2)
        b.store(n, b.load(n) + 1)
        b.store(done, b.load(n) == 2999)

    sim = m.build(3, "cyclic", backend=backend)
    sim.bind("u", np.zeros(3) if bound else None)
    sim["u"] = [1, np.nan, 1]
    assert sim.run("step", until="done") == 3000
    sim["u"] = [1.001, np.nan, 1]
    with pytest.raises(FloatingPointError, match="'u' stopped being finite between steps"):
        sim.run("step", until="done")


def ocean():
    m = om.Machine("Ocean", 1)
    u, depth, n, done = (
        m.array("u"),
        m.array("depth"),
        m.scalar("n", "int64"),
        m.scalar("done", "bool"),
    )

    @m.kernel
    def step(b):
        t, d = b.load(u), b.load(depth)
        b.store(u, om.where(d > 0, t + d * (t[1] + t[-1] - 2 * t), 0.0))
        b.store(n, b.load(n) + 1)
        b.store(done, b.load(n) == 1999)

    return m


def test_land_in_an_input_hides_no_blow_up_even_if_the_run_then_ends(backend):
    sim = ocean().build(9, "cyclic", backend=backend)
    sim["u"], sim["depth"] = 1, [np.nan] + [0.4] * 8
    assert sim.run("step", until="done") == 2000
    sim["u"], sim["depth"], sim["n"] = 1, [np.nan] + [0.9] * 8, 0
    with pytest.raises(FloatingPointError, match="'u' stopped being finite"):
        sim.run("step", until="done")


def test_a_state_that_was_never_finite_is_no_land():
    sim = halving(5).build(3, "cyclic", backend="numpy")
    sim["u"] = np.nan
    with pytest.raises(FloatingPointError, match="'u'"):
        sim.run("halve", until="small")


@pytest.mark.quick
def test_a_bound_array_holds_the_state_after_a_failure(backend):
    sim = recorder(1).build(4, "cyclic", backend=backend)
    sim.bind("u", mine := np.zeros(4))
    with pytest.raises(IndexError):
        sim.run("step", 9)
    assert mine.tolist() == [3] * 4


@pytest.mark.parametrize("index", [-1, 4, np.int8(-1), np.uint64(4)])
@pytest.mark.parametrize("use", ["take", "store", "scan"])
def test_a_constant_index_out_of_range_is_refused(use, index):
    m = om.Machine("Constant", 1)
    u, line = m.array("u"), m.table("line", None)

    @m.kernel
    def step(b):
        if use == "store":
            b.store(line, 1.0, at=index)
        elif use == "take":
            b.store(u, om.take(b.load(line), index))
        else:
            b.store(u, om.scan(lambda c, _: c + om.take(b.load(line), index), None, 0.0, axis=0))

    with pytest.raises(IndexError, match=f"index {index} lies outside the table 'line'"):
        m.build(3, "cyclic", sizes={"line": 4}, backend="numpy")


def test_profiling_and_tuning_do_not_overrun_a_table():
    sim = recorder(3).build(64, "cyclic")
    assert "in a run of 3" in sim.profile("step") and sim["n"] == 0
    options = {"seconds": 20, "steps": 3, "progress": False}
    assert isinstance(recorder(3).tune("step", 64, "cyclic", **options), om.Schedule)
