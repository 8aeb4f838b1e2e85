"""Schedules change no result, and the cost model's choices follow the graph and the caches."""

import dataclasses
import json
import platform
import re
import shutil
import subprocess

import numpy as np
import pytest
from effort import SOAK, some
from soak import check_batch

import orthotope as om
from orthotope.analysis.cpu.plan import plan_for_cpu
from orthotope.analysis.hardware import Cpu
from orthotope.analysis.semantics.grid import make_grid
from orthotope.runtime.toolchain import host

X86 = platform.machine() == "x86_64"
# Lines of one, two and four vectors, as on AVX-512, AVX2 and NEON, as far as this processor goes.
COMPILERS = [f"{cxx} {flag}" for cxx in ("g++", "clang++") for flag in ("", "-mno-avx")[: 1 + X86]]


@pytest.fixture(params=COMPILERS if SOAK else [COMPILERS[0], COMPILERS[-1]])
def compiler(request, monkeypatch):
    if not shutil.which(program := request.param.split()[0]):
        pytest.skip(f"{program} is not installed")
    monkeypatch.setenv("CXX", request.param)


@pytest.fixture
def tiny_caches(monkeypatch):
    """Small grids then get what large ones do: tiles, deep passes and stores past the caches."""
    monkeypatch.setattr(host, "_cache_shares", lambda: {2: 2048, 3: 4096})


def leapfrog(xp, shift, u, old):
    """It overwrites `old`, reads it for a second result too, and keeps a ring."""
    root = xp.sqrt(abs(u) + 1) / xp.maximum(shift(u, 1, 1), 0.5)
    flux = xp.where((root > 2) | (u < 0.1), shift(root, -1, 0), -shift(root, 3, 1))
    return u - old * 0.5 + (flux - shift(flux, 1, 1)) * 0.125, u, old + (u > 0.5)


def leapfrog_machine(dtype):
    m = om.Machine("Leapfrog", 2)
    statics = [m.array(name, dtype) for name in ("u", "old", "extra")]

    @m.kernel
    def step(b):
        results = leapfrog(om, om.shift, *map(b.load, statics[:2]))
        for static, result in zip(statics, results, strict=True):
            b.store(static, result)

    return m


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
    assert (
        "in_packs<" in sim.source and "omp simd\n" not in sim.source.split("}  // namespace om")[1]
    )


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
    assert "store past the caches" in sim.explain()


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


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_vector_forms_of_the_maths_library_are_within_four_ulps(compiler, dtype):
    functions = {"exp": np.exp, "log": np.log, "sin": np.sin, "cos": np.cos, "tanh": np.tanh}
    functions["power"] = lambda x: np.power(x, 1.25)
    m = om.Machine("Functions", 1)
    x, y = m.array("x", dtype), m.array("y", dtype, components=tuple(functions))
    m.kernel(lambda b: b.store(y, om.Vector([f(b.load(x)) for f in functions.values()])), name="k")
    sim = m.build(1000, "cyclic")
    special = [0, -1, np.inf, -np.inf, np.nan, 1e-40, 1e6, 1e30]
    sim["x"] = np.r_[special, np.linspace(-20, 80, 1000 - len(special))]
    sim.run("k")
    with np.errstate(all="ignore"):
        exact = np.array([f(sim["x"].astype(np.longdouble)) for f in functions.values()], dtype)
    np.testing.assert_allclose(sim["y"], exact, rtol=4 * np.finfo(dtype).eps, atol=1e-44)


@pytest.mark.parametrize(("dtype", "ends"), [("float32", (-110, 95)), ("float64", (-760, 720))])
def test_exp_in_explicit_vectors_is_within_two_ulps_from_underflow_to_overflow(
    compiler, dtype, ends
):
    m = om.Machine("Exp", 1)
    x = m.array("x", dtype)
    m.kernel(lambda b: b.store(x, om.exp(b.load(x))), name="k")
    special = [0, 1e-30, np.inf, -np.inf, np.nan, 1e30, -1e30]
    numbers = np.r_[special, np.linspace(*ends, 100_000), np.linspace(-1, 1, 1000)].astype(dtype)
    for math in ("strict", "fused"):
        sim = m.build(len(numbers), "cyclic", math=math)
        sim["x"] = numbers
        sim.run("k")
        with np.errstate(all="ignore"):
            exact, limits = np.exp(numbers.astype(np.longdouble)).astype(dtype), np.finfo(dtype)
        assert "in_packs<" in sim.source
        np.testing.assert_allclose(sim["x"], exact, 2 * limits.eps, limits.smallest_subnormal)


@pytest.mark.skipif(not X86 or platform.libc_ver()[0] != "glibc", reason="needs glibc's libmvec")
def test_loops_call_the_vector_forms(compiler, monkeypatch, tmp_path):
    monkeypatch.setenv("ORTHOTOPE_CACHE", str(tmp_path))
    m = om.Machine("Functions", 1)
    x = m.array("x")
    terms = (om.exp, om.log, om.sin, om.cos, lambda v: v**v)
    m.kernel(lambda b: b.store(x, sum(f(b.load(x)) for f in terms)), name="k")
    m.build(64, "cyclic")
    [library] = tmp_path.glob("*.so")
    symbols = subprocess.run(["nm", "-D", library], capture_output=True, text=True).stdout
    assert set(re.findall(r"_ZGV\w+_(\w+)", symbols)) == {"exp", "log", "sin", "cos", "pow"}


@pytest.mark.skipif(not X86, reason="subnormals are flushed on x86-64 only")
def test_only_fast_math_flushes_subnormals():
    m = om.Machine("Halve", 1)
    x = m.array("x")
    m.kernel(lambda b: b.store(x, b.load(x) / 2), name="k")
    for math, expected in [("fused", 2.0**-1023), ("fast", 0)]:
        sim = m.build(2**20, "cyclic", math=math)
        sim["x"] = 2.0**-1022
        sim.run("k")
        assert (sim["x"] == expected).all()


def limiters(xp, a, b, c):
    low, high = xp.minimum, xp.maximum
    shared = high(a, c)
    return [
        low(high((a + b) / 2, 2 * low(high(a, b), 0)), 2 * high(low(a, b), 0)),
        high(low(b, c), a + b),  # only the minimum passes on a NaN in c
        high(a * c, shared),
        shared,
        low(abs(b), 0 * low(b, 1)),  # the product makes a NaN of its own
        high(high(b, np.nan), -b),
    ]


@pytest.mark.parametrize("explicit_vectors", [True, False])
def test_extremes_that_look_at_one_side_only_still_pass_every_nan_on(explicit_vectors):
    m = om.Machine("Limiters", 1)
    x, y = m.array("x", components=3), m.array("y", components=6)
    m.kernel(lambda b: b.store(y, limiters(om, *b.load(x))), name="k")
    numbers = np.reshape(np.meshgrid(*[[np.nan, np.inf, -np.inf, 0, 1, -2]] * 3), (3, -1))
    sim = m.build(6**3, "cyclic", schedule=om.Schedule(explicit_vectors=explicit_vectors))
    sim["x"] = numbers
    sim.run("k")
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(sim["y"], limiters(np, *numbers))
    assert "om::greater" in sim.source


def test_a_scalar_extreme_that_two_loops_share_keeps_its_nan():
    m = om.Machine("Shared", 1)
    x, y, bad = m.array("x"), m.array("y"), m.scalar("bad", initial=np.nan)
    one = m.scalar("one", initial=1)

    @m.kernel
    def k(b):
        low = om.minimum(b.load(one), b.load(bad))
        kept = om.buffered(om.maximum(b.load(x) * b.load(one) + b.load(bad), low))
        b.store(x, kept[1] + kept[-1])
        b.store(y, low * b.load(x))

    sim = m.build(4, "cyclic", math="strict")
    sim.run("k")
    assert np.isnan(sim["y"]).all()


def tiling(update, shape, cpu, many_steps=True):
    m = om.Machine("Example", len(shape))
    u = m.array("u")
    kernel = m.kernel(lambda b: b.store(u, update(b.load(u))), name="step")
    return planned(m, kernel, shape, cpu, many_steps)


def planned(m, kernel, shape, cpu, many_steps=True):
    program = m._program()
    plan = plan_for_cpu(
        program, make_grid(program, shape, "cyclic", None), cpu, om.Schedule(), "fused"
    )
    return plan.tilings[kernel][many_steps]


def smooth(u):
    return sum(om.shift(u, n, axis) for axis in range(3) for n in (-1, 1)) / 6


def test_steps_share_a_pass_only_where_memory_is_the_limit():
    cpu, large = Cpu(threads=2), (400, 400, 400)
    assert tiling(smooth, large, cpu).steps >= 4
    assert tiling(smooth, large, cpu, many_steps=False).steps == 1
    assert tiling(smooth, (16, 16, 16), cpu).steps == 1
    assert tiling(lambda u: om.tgamma(om.tgamma(smooth(u))), large, cpu).steps == 1
    assert tiling(lambda u: smooth(u) / om.reduce(u, "max"), large, cpu).steps == 1


@pytest.mark.parametrize("shape", [(10**6, 3), (10**7, 1), (4096, 4096, 1), (20,) * 6])
def test_short_rows_do_not_make_tiny_tiles(shape):
    assert np.prod(tiling(lambda u: u / 2 + 1, shape, Cpu(threads=2)).tile) >= 1000


def test_two_halves_share_passes_as_a_whole_grid_does():
    m = om.Machine("Halves", 2)
    u, v = m.array("u"), m.array("v")

    @m.kernel
    def step(b):
        b.store(u, b.load(v)[1, 0], region=np.s_[:4096])
        b.store(u, b.load(v)[0, 1], region=np.s_[4096:])

    assert planned(m, step, (8192, 8192), Cpu(threads=2)).steps > 1


def test_tiles_follow_the_caches_and_passes_leave_work_for_every_thread():
    small, large = (
        tiling(smooth, (400, 400, 400), Cpu(2, n, 8 * n), many_steps=False) for n in (2**17, 2**21)
    )
    assert np.prod(small.tile) < np.prod(large.tile)
    crowded = tiling(smooth, (128, 128, 2048), Cpu(threads=256))
    assert (128 // (2 * crowded.steps)) ** 2 >= 256


@pytest.mark.parametrize(("hint", "keep", "kept"), [
    (om.buffered, "none", True),
    (om.inlined, "all", False),
    (lambda v: v, "all", True),
    (lambda v: v, "none", False),
])  # fmt: skip
def test_a_hint_beats_the_schedules_choice(hint, keep, kept):
    m = om.Machine("Hinted", 1)
    u = m.array("u")

    @m.kernel
    def step(b):
        square = hint(b.load(u) ** 2)
        b.store(u, square[1] - square[-1])

    sim = m.build(4, "cyclic", schedule=om.Schedule(keep=keep))
    sim["u"] = [1, 2, 3, 4]
    sim.run("step")
    assert sim["u"].tolist() == [-12, 8, 12, -8]
    assert ("keeps square" in sim.explain()) == kept


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_kept_profile_serves_a_ring_of_a_narrower_type(dtype):
    m = om.Machine("Profile", 2)
    u = m.array("u", dtype)

    @m.kernel
    def step(b):
        k = om.buffered(b.index(0) ** 2)
        f = om.buffered(om.cast(k[1, 0] + k[-1, 0], dtype) * b.load(u))
        b.store(u, f[0, 1] + f[0, -1])

    sim = m.build((4, 100), "cyclic")
    sim["u"] = 1
    sim.run("step")
    assert (sim["u"].T == [20, 8, 20, 8]).all()


def test_a_value_that_is_needed_far_along_many_axes_gets_an_array_and_no_ring():
    m = om.Machine("Six", 6)
    u = m.array("u")

    @m.kernel
    def step(b):
        costly = om.exp(b.load(u))
        b.store(u, sum(om.shift(costly, n, axis) for axis in range(6) for n in (-4, 4)))

    sim = m.build((4,) * 6, "cyclic")
    sim.run("step")
    assert (sim["u"] == 12).all()
    assert "kept between stages" in sim.explain() and "KiB for each thread" in sim.explain()


def test_a_float_sum_repeats_bit_for_bit_where_threads_could_share_work_freely():
    m = om.Machine("Sum", 2)
    u, total = m.array("u"), m.scalar("total")
    m.kernel(lambda b: b.store(total, om.reduce(b.load(u), "sum")), name="add")
    sim = m.build((1000, 300), "cyclic", threads=3, schedule=om.Schedule(tile=(8, 300)))
    sim["u"] = np.random.default_rng(0).standard_cauchy(sim.shape)
    assert len({float(sim["total"]) for _ in range(100) if sim.run("add")}) == 1
    assert sim["total"] == pytest.approx(sim["u"].sum(), rel=1e-10)


def test_a_schedule_survives_json():
    schedule = om.Schedule(tile=(4, 64), steps_per_pass=3, keep="all", explicit_vectors=False)
    again = om.Schedule(**json.loads(json.dumps(dataclasses.asdict(schedule))))
    assert again == schedule and hash(again) == hash(schedule)
