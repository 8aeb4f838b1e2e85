"""Tiles, passes, vectors and threads change no result on a CPU."""

import numpy as np
import pytest
from effort import SOAK, some
from helpers.machines import leapfrog, leapfrog_machine
from helpers.plans import cpu_plan, packs, plan_of
from soak import check_batch

import orthotope as om
from orthotope.emit.cpu.module import emit_cpp
from orthotope.runtime.toolchain import host


@pytest.fixture
def tiny_caches(monkeypatch):
    """Small grids then get what large ones do: tiles, deep passes and stores past the caches."""
    monkeypatch.setattr(host, "_cache_shares", lambda: {2: 2048, 3: 4096})


def check_leapfrog(dtype, shape, steps, schedule=None):
    sim = leapfrog_machine(dtype).build(shape, "cyclic", math="strict", schedule=schedule)
    sim["u"], sim["old"] = u, old = np.random.default_rng(0).random((2, *shape)).astype(dtype)
    sim.run("step", steps)
    for _ in range(steps):
        u, old, extra = leapfrog(np, np.roll, u, old)
    for name, expected in zip(sim, (u, old, extra), strict=True):
        np.testing.assert_array_equal(sim[name], expected, err_msg=f"{name} on {shape}")
    return sim


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_explicit_vectors_give_numpys_bits_for_every_length_of_row(compiler, dtype):
    for length in (1, 7, 8, 15, 16, 17, 31, 33, 96, 97, 111, 127, 1024, 1025, 8200):
        sim = check_leapfrog(dtype, (3, length), 2)
    assert packs(plan_of(sim)) == {np.dtype(dtype)}


@pytest.mark.parametrize("explicit", [True, False])
def test_a_loop_is_written_in_packs_or_else_left_to_the_compiler(explicit):
    plan = cpu_plan(leapfrog_machine("float32"), schedule=om.Schedule(explicit_vectors=explicit))
    kernels = emit_cpp(plan).text.split("}  // namespace om\n")[1]
    assert ("om::Cover<" in kernels, "omp simd\n" in kernels) == (explicit, not explicit)


def test_rows_may_start_anywhere_in_a_cache_line(tiny_caches):
    m = om.Machine("Skewed", 2)
    u, v, w = (m.array(name, "float32") for name in "uvw")
    m.kernel(lambda b: b.store(v, b.load(u)[0, 3] - b.load(u)[0, -1]), name="write")
    m.kernel(lambda b: b.store(w, b.load(w) + b.load(v)), name="update")
    sim = m.build((300, 208), "cyclic", schedule=om.Schedule(tile=(64, 208)))
    sim["u"] = data = np.random.default_rng(0).random(sim.shape, "float32")
    for start in range(16):
        arrays = np.ones((2, 300 * 208 + 16), "float32")[:, start : start + 300 * 208]
        for name, array in zip("vw", arrays, strict=True):
            sim.bind(name, array.reshape(sim.shape))
        sim.run("write")
        sim.run("update")
        np.testing.assert_array_equal(sim["w"], 1 + (np.roll(data, -3, 1) - np.roll(data, 1, 1)))


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("shape", [(300, 1024), (301, 1021)])
def test_the_default_schedule_of_a_grid_beyond_the_caches(tiny_caches, shape, in_place):
    for steps in (1, 5):
        sim = check_leapfrog("float32", shape, steps, om.Schedule(in_place=in_place))
    assert any(tiling.bypass for tiling in plan_of(sim).tilings[sim._routine("step")])


@pytest.mark.parametrize("seed", some([100, 102, 105, 111], 1))
def test_random_programs_with_tiny_caches(tiny_caches, seed):
    check_batch(seed, 12 if SOAK else 8, "cpp")


@pytest.mark.parametrize("steps_per_pass", [2, 5, 16])
@pytest.mark.parametrize(("threads", "rows"), [(1, 200), (2, 200), (6, 200), (2, 3001), (3, 3001)])
def test_any_number_of_steps_shares_passes_between_walls(steps_per_pass, threads, rows):
    m = om.Machine("Heat", 2)
    u = m.array("u")
    m.kernel(lambda b: b.store(u, (b.load(u)[1, 1] + b.load(u)[-1, 0]) / 2), name="spread")
    m.kernel(lambda b: b.store(u, 3, region=np.s_[5, :]), name="heat")
    m.sequence("step", "spread", "heat")
    schedule = om.Schedule(tile=(7, 32), steps_per_pass=steps_per_pass)
    sim = m.build((rows, 150), [om.Clamp(), "cyclic"], schedule=schedule, threads=threads)
    sim["u"] = expected = np.random.default_rng(0).random(sim.shape)
    sim.run("step", 23)
    for _ in range(23):
        padded = np.pad(expected, [(1, 1), (0, 0)], "edge")
        expected = (np.roll(padded[2:], -1, 1) + padded[:-2]) / 2
        expected[5] = 3
    np.testing.assert_array_equal(sim["u"], expected)


def test_a_float_sum_repeats_bit_for_bit_where_threads_could_share_work_freely():
    m = om.Machine("Sum", 2)
    u, total = m.array("u"), m.scalar("total")
    m.kernel(lambda b: b.store(total, om.reduce(b.load(u), "sum")), name="add")
    sim = m.build((1000, 300), "cyclic", threads=3, schedule=om.Schedule(tile=(8, 300)))
    sim["u"] = np.random.default_rng(0).standard_cauchy(sim.shape)
    assert len({float(sim["total"]) for _ in range(100) if sim.run("add")}) == 1
    assert sim["total"] == pytest.approx(sim["u"].sum(), rel=1e-10)
