"""Solvers in compiled code, in exports, and among a simulation's other tools."""

from collections import Counter

import numpy as np
import pytest
from helpers.drivers import build, language_of, program
from helpers.solvers import Problem, chessboard, diffusion, poisson, with_drift
from numpy.testing import assert_allclose, assert_array_equal

import orthotope as om
from orthotope.builder.ir.program import kernels_run


def test_iterations_hardly_grow_and_one_code_serves_every_size():
    counts, sources = {}, set()
    for size in (64, 509, 2048):
        problem = Problem(poisson, (size, size), om.Dirichlet(0))
        sim = problem.build("cpp")
        sim.run("solve")
        assert problem.error(sim) <= 1e-8
        counts[size] = sim["solve_iterations"]
        sources.add(sim.source)
    assert max(counts.values()) <= counts[64] + 4 <= 13 and len(sources) == 1
    sim["k"], sim["u"] = chessboard(sim.shape, 7), 0
    sim.run("solve")
    assert problem.error(sim) <= 1e-8 and sim["solve_iterations"] <= 24
    assert sum(sim._engine.plan.sizes.values()) < (16 + 2) * sim["u"].nbytes


@pytest.mark.parametrize("backend", ["cpp", "cuda"], indirect=True)
def test_newton_and_a_failure(backend, unoptimised):
    """The loops run across the rows of the coarse levels."""
    problem = Problem(with_drift, (9, 21), ["cyclic", om.Dirichlet(1)], steps=30)
    sim, reference = problem.build(backend, schedule=om.Schedule(order=(1, 0))), problem.build()
    for each in (sim, reference):
        each.run("solve")
    assert problem.error(sim) <= 1e-8
    assert sim["solve_iterations"] == reference["solve_iterations"]
    sim["f"] = np.inf
    with pytest.raises(om.ConvergenceError, match="not finite"):
        sim.run("solve")


@pytest.mark.parametrize("toolchain", ["clang", "shim"])
def test_an_export_solves_on_any_smaller_grid(toolchain, tmp_path):
    problem = Problem(poisson, (5, 7), om.Neumann(0))
    problem.machine.export(tmp_path, (8, 8), **problem.options, language=language_of(toolchain))
    lines = """
        Problem sim(5, 7);
        for (int i = 0; i < 5; ++i) {
          for (int j = 0; j < 7; ++j) sim.k(i, j) = 1 + i, sim.f(i, j) = i + j - 5;
        }
        sim.solve();
        for (int i = 0; i < 35; ++i) std::printf("%.17g ", sim.u(i / 7, i % 7));
        sim.f(0, 0) += 35;
        try { sim.solve(); } catch (const std::exception& x) { std::printf("\\n%s", x.what()); }
        try { Problem(9, 8); } catch (const std::length_error&) { std::printf("\\nrefused"); }"""
    numbers, message, last = (
        build(toolchain, tmp_path, program(["Problem"], [lines]))().decode().split("\n")
    )
    i, j = np.indices((5, 7))
    expected = problem.least_solution(problem.build(state={"k": 1 + i, "f": i + j - 5}))
    assert_allclose([*map(float, numbers.split())], expected.ravel(), atol=1e-6)
    assert "has no solution" in message and "Its residual is 5.92," in message and last == "refused"


def kernels_of(sim):
    """How often a solve calls each."""
    calls, engine = Counter(), sim._engine
    for kernel in kernels_run(sim._routine("solve"), engine.storage):
        calls[kernel.name] += 1
        engine.run(kernel, 1, None)
    return calls


def test_the_hierarchy_is_rebuilt_only_when_its_coefficients_change():
    sim = Problem(poisson, (4, 4), om.Dirichlet(0)).build()
    assert kernels_of(sim)["solve.coarsen"] == 1
    sim["f"] = 1
    calls = kernels_of(sim)
    assert calls["solve.coarsen"] == 0 < calls["solve.restrict"]
    sim.view("k")[1, 2] = 3
    assert kernels_of(sim)["solve.coarsen"] == 1
    sim = Problem(lambda xp, u, k, wet: diffusion(u), (4, 4), om.Dirichlet(0)).build()
    assert [kernels_of(sim)["solve.assemble"] for _ in range(2)] == [1, 0]


def stepping(**options):
    m = om.Machine("Cooling", 2)
    u, t, done = m.array("u"), m.scalar("t"), m.scalar("done", "bool")
    cool = m.implicit(
        "cool", u, lambda b, v: diffusion(v) - om.log(v), 0.5, "backward_euler", time=t
    )
    m.sequence("step", cool, m.kernel(lambda b: b.store(done, b.load(t) >= 1), name="look"))
    sim = m.build((3, 2), om.Neumann(0), backend="numpy", **options)
    sim["u"] = [2, 3]
    return sim


def test_a_restart_repeats_the_bits_and_check_passes_over_the_trials(tmp_path):
    sim, restarted = stepping(), stepping(check=True)
    sim.run("step")
    sim.save(tmp_path / "state.nc")
    restarted.restore(tmp_path / "state.nc")
    for each in (sim, restarted):
        assert each.run("step", until="done") == 1
    assert_array_equal(restarted["u"], sim["u"])
    assert list(sim.to_xarray()) == ["u", "t", "done", "cool_iterations", "cool_residual"]


def test_iterations_hardly_grow_on_a_torus_whose_every_level_is_odd():
    counts = []
    for size in (64, 65, 2049):
        problem = Problem(poisson, (size, size), "cyclic")
        (sim := problem.build("cpp")).run("solve")
        assert problem.error(sim) <= 1e-8
        counts.append(sim["solve_iterations"])
    assert max(counts) <= min(counts) + 4
