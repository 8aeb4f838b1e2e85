"""Scans, tridiagonal solves and long vectors, against NumPy."""

from collections import namedtuple

import numpy as np
import pytest
from helpers.numbers import RANDOM
from helpers.plans import plan_of, spares_of, stages_of, sweeps
from numpy.testing import assert_allclose, assert_array_equal

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_scans_run_both_ways_along_every_axis_with_several_carries(backend):
    m = om.Machine("Sums", 3)
    x, out = m.array("x", "int32"), m.array("out", "int32", components=6)
    Running = namedtuple("Running", "total highest")

    def both(carry, v):
        return Running(carry.total + v, om.maximum(carry.highest, v))

    @m.kernel
    def run(b):
        first = Running(0, -99)
        scans = [om.scan(both, b.load(x), first, axis=a, reverse=a == 1) for a in range(3)]
        b.store(out, [value for running in scans for value in running])

    for shape in [(5, 19, 70), (1, 2, 1)]:
        sim = m.build(shape, "cyclic", backend=backend, schedule=om.Schedule(block=(1, 2, 16)))
        sim["x"] = data = RANDOM.integers(-9, 9, shape)
        sim.run("run")
        for axis, flip in enumerate([(), 1, ()]):
            for k, ufunc in enumerate([np.add, np.maximum]):
                expected = np.flip(ufunc.accumulate(np.flip(data, flip), axis), flip)
                assert_array_equal(sim["out"][2 * axis + k], expected)


@pytest.mark.parametrize(("boundary", "expected"), [
    ("cyclic", [[16, 11, 13], [13, 16, 11]]),
    (om.Fixed(0), [[10, 11, 13], [13, 16, 16]]),
    ("open", [[10, 11, 13], [13, 16, 16]]),
])  # fmt: skip
def test_a_scan_holds_init_before_its_start_and_its_last_value_after(backend, boundary, expected):
    m = om.Machine("Ends", 1)
    x, out = m.array("x"), m.array("out", components=2)

    @m.kernel
    def run(b):
        running = om.scan(lambda carry, v: carry + v, b.load(x)[1][-1], 10, axis=0)
        b.store(out, [running[-1], running[1]])

    sim = m.build(3, boundary, backend=backend)
    sim["x"] = [1, 2, 3]
    sim.run("run")
    assert sim["out"].tolist() == expected


def test_a_weak_init_takes_the_type_and_the_components_of_the_body():
    m = om.Machine("Types", 1)
    q = m.array("q", "float32", components=("a", "b"))

    @m.kernel
    def run(b):
        running = om.scan(lambda carry, v: carry / 2 + v, b.load(q), 0, axis=0)
        assert (running.names, running["b"].dtype) == (("a", "b"), np.float32)
        b.store(q, running)

    sim = m.build(2, "open", backend="numpy")
    sim["q"] = [[2, 3], [4, 5]]
    sim.run("run")
    assert sim["q"].tolist() == [[2, 4], [4, 7]]


def test_weak_inits_wait_for_each_others_types_and_components_may_couple(backend):
    m = om.Machine("Mixed", 1)
    x, q = m.array("x"), m.array("q", "float32", components=9)

    @m.kernel
    def run(b):
        xs = b.load(x), b.load(q)[0]
        _, late = om.scan(lambda c, v: (c[0] + v[0], c[1] + c[0] * v[1]), xs, (0, 0.0), axis=0)
        whole = om.scan(lambda c, v: om.cast(c + v, "int8"), b.load(x), 1.0, axis=0)
        assert (late.dtype, whole.dtype) == (np.float64, np.int8)
        b.store(x, late + whole)
        b.store(
            q, om.scan(lambda c, v: v + c[8], b.load(q), 0 * om.at(b.load(q), 0, axis=0), axis=0)
        )

    sim = m.build(3, "open", backend=backend)
    sim["x"], sim["q"] = [1, 2, 3], np.arange(1, 10)[:, None]
    sim.run("run")
    assert sim["x"].tolist() == [0 + 2, 1 + 4, 4 + 7]
    assert_array_equal(sim["q"], np.add.outer(np.arange(1, 10), [0, 9, 18]))


def escaping(x):
    seen = []
    om.scan(lambda carry, v: seen.append(carry) or carry + v, x, 0, axis=0)
    return seen[-1]


@pytest.mark.parametrize(("value", "kind", "words"), [
    (lambda x: om.scan(lambda c, v: c[0, 1] + v, x, 0, axis=0), ValueError, "carry.*shift"),
    (lambda x: om.scan(lambda c, v: om.reduce(c, "sum"), x, 0, axis=0), ValueError, "reduce"),
    (lambda x: om.scan(lambda c, v: c + v, x, np.float32(0), axis=0), TypeError, "as float32"),
    (lambda x: om.scan(lambda c, v: (c, v), x, 0, axis=0), ValueError, "one value for each"),
    (lambda x: om.scan(lambda c, v: None, x, 0, axis=0), TypeError, "returns nothing"),
    (lambda x: om.scan(lambda c, v: c + v, x, x, axis=0), ValueError, "init varies along axis 0"),
    (lambda x: om.scan(lambda c, v: c + v, x, 0, axis=2), IndexError, "no axis 2"),
    (lambda x: om.solve_tridiagonal(1, 4, 1, 1, axis=2), IndexError, "no axis 2"),
    (lambda x: om.scan(lambda c, v: om.scan(lambda d, _: c + d, v, 0, axis=1), x, 0, axis=0),
     ValueError, "another scan"),
    (escaping, ValueError, "only inside its body"),
])  # fmt: skip
def test_a_scan_that_cannot_be_is_explained(value, kind, words):
    m = om.Machine("Wrong", 2)
    x = m.array("x")
    with pytest.raises(kind, match=words) as caught:
        m.kernel(lambda b: b.store(x, value(b.load(x))), name="run")
    assert caught.value.at.file == __file__


def solver(axis, dtype="float64"):
    m = om.Machine("Solver", 2)
    system, x = m.array("system", dtype, components=4), m.array("x", dtype)

    @m.kernel
    def solve(b):
        b.store(x, om.solve_tridiagonal(*b.load(system), axis=axis, fill=False))

    return m


def dense_solution(system, periodic):
    """Of columns along the last axis."""
    a, b, c, d = system
    n = d.shape[-1]
    before, after = np.eye(n, k=-1), np.eye(n, k=1)
    if periodic:
        before, after = (np.roll(np.eye(n), shift, 1) for shift in (-1, 1))
    matrices = a[..., None] * before + b[..., None] * np.eye(n) + c[..., None] * after
    return np.linalg.solve(matrices, d[..., None])[..., 0]


def check_solver(axis, boundary, backend, schedule, sizes=(1, 2, 3, 37)):
    for levels in sizes:
        system = RANDOM.uniform(-1, 1, (4, 21, levels))
        system[1] += 4
        expected = dense_solution(system, boundary == "cyclic")
        if boundary != "cyclic":
            system[0, :, 0] = system[2, :, -1] = np.nan
        system, expected = (np.moveaxis(each, -1, axis - 2) for each in (system, expected))
        sim = solver(axis).build(expected.shape, boundary, backend=backend, schedule=schedule)
        sim["system"] = system
        sim.run("solve")
        assert_allclose(sim["x"], expected, rtol=0, atol=1e-14)
    return sim


@pytest.mark.parametrize("boundary", ["cyclic", "open"])
@pytest.mark.parametrize("axis", [0, 1])
def test_solves_agree_with_a_dense_solver(backend, axis, boundary):
    check_solver(axis, boundary, backend, om.Schedule(block=(4, 8), solver="thomas"))


def reduced_axes(sim):
    """Those along which it solves by cyclic reduction."""
    return {axis for stage in stages_of(plan_of(sim)) for axis in stage.solves}


@pytest.mark.parametrize("axis", [0, 1])
def test_cyclic_reduction_agrees_with_a_dense_solver(cuda, axis):
    sim = check_solver(axis, om.Clamp(), "cuda", om.Schedule(solver="reduction"), (1, 2, 37))
    assert reduced_axes(sim) == {axis}


def test_cyclic_reduction_repeats_its_ends_and_is_chosen_only_for_few_columns(cuda):
    m = om.Machine("Margins", 2)
    x, y = m.array("x"), m.array("y")

    @m.kernel
    def solve(b):
        solution = om.solve_tridiagonal(1, 4, 1, b.load(x)[2, 0] + b.load(x)[-1, 0], axis=0)
        b.store(x, solution)
        b.store(y, solution[-5, 1])

    sims = [m.build((20, 9), "open", backend=backend) for backend in ("numpy", "cuda")]
    for sim in sims:
        sim["x"] = np.arange(180).reshape(20, 9)
        sim.run("solve")
    for name in "xy":
        assert_allclose(sims[1].read(name, margins=True), sims[0].read(name, margins=True), 1e-13)
    assert reduced_axes(sims[1]) == {0}
    for shape, math in [((20, 9), "strict"), ((20, 10**5), "fused")]:
        assert not reduced_axes(m.build(shape, "open", backend="cuda", math=math))


def test_both_sweeps_and_their_user_are_one_stage_with_no_array_between(backend):
    sim = solver(0).build((8, 8), "open", backend=backend, math="strict")
    if backend != "numpy":
        plan = plan_of(sim)
        assert sweeps(stages_of(plan)) == [(0, ["forward", "back"])] and not spares_of(plan)
    sim["system"] = np.reshape([0, 2, 0, 3], (4, 1, 1))
    sim.run("solve")
    assert (sim["x"] == 1.5).all()


def test_check_names_the_column_of_a_zero_pivot_and_keeps_the_state(backend):
    sim = solver(0).build((4, 5), "open", backend=backend, check=True)
    system = np.broadcast_to(np.reshape([1.0, 4, 1, 6], (4, 1, 1)), (4, 4, 5)).copy()
    sim["system"] = system
    assert sim.run("solve", 2) == 2
    before, system[1, 1, 3] = sim["x"], 0.25
    sim["system"] = system
    with pytest.raises(ZeroDivisionError, match=r"level 1 of the column \[:, 3\]") as caught:
        sim.run("solve")
    assert caught.value.at.file == __file__
    assert before.all() and (sim["x"] == before).all()


def transport(count):
    m = om.Machine("Tracers", 2)
    q, k = m.array("q", components=count), m.array("k")

    @m.kernel
    def step(b):
        tracers, mixing = b.load(q), om.sqrt(b.load(k) + b.load(k)[0, 1])
        flux = mixing * (tracers[0, 1] - tracers)
        mixed = tracers + flux - flux[0, -1] + tracers[0]
        solved = om.solve_tridiagonal(-1, 3 + b.load(k), -1, mixed, axis=0, fill=False)
        total, mass = om.scan(
            lambda c, x: (c[0] + x[0], c[1] + x[1]), (solved, b.load(k)), (0, 0), axis=0
        )
        b.store(q, total / mass)

    return m


@pytest.mark.quick
def test_many_tracers_go_through_in_batches(backend):
    sim = transport(11).build((5, 40), [om.Clamp(), "cyclic"], backend=backend)
    sim["q"], sim["k"] = q, k = RANDOM.random((11, 5, 40)), RANDOM.random((5, 40))
    sim.run("step")
    flux = np.sqrt(k + np.roll(k, -1, 1)) * (np.roll(q, -1, 2) - q)
    system = np.broadcast_arrays(-1, 3 + k, -1, q + flux - np.roll(flux, 1, 2) + q[0])
    expected = dense_solution(np.swapaxes(system, -1, -2), periodic=False)
    assert_allclose(
        sim["q"], np.swapaxes(expected, -1, -2).cumsum(1) / k.cumsum(0), rtol=1e-13, atol=1e-13
    )


def test_code_does_not_grow_with_the_number_of_tracers(tmp_path):
    def lines(count):
        folder = transport(count).export(tmp_path / str(count), (5, 40), om.Clamp())
        return (folder / "Tracers.cpp").read_text().count(";")

    assert lines(12) == lines(1000)
