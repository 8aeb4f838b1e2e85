"""Compiling, caching and running: what a process does around the generated code."""

import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthotope as om
from orthotope.runtime.toolchain import host

CXX = os.environ.get("CXX") or ("g++" if shutil.which("g++") else "c++")


def scaler(dtype="float64", factor=2):
    m = om.Machine("Scaler", ndim=1)
    u, offset = m.array("u", dtype), m.scalar("offset")
    m.kernel(lambda b: b.store(u, factor * b.load(u)[1] + b.load(offset)), name="step")
    return m


def scaled(sim):
    sim["u"] = np.arange(1, sim.shape[0] + 1)
    sim.run("step")
    return sim["u"].tolist()


def build(boundary="cyclic", math="fused", **declaration):
    return scaler(**declaration).build(3, boundary, backend="cpp", math=math, threads=1)


def python(code, **environment):
    """Starts a fresh interpreter that has `scaler`, `scaled` and `build`."""
    helpers = "\n".join(map(inspect.getsource, (scaler, scaled, build)))
    script = f"import os, sys\nimport numpy as np\nimport orthotope as om\n{helpers}\n{code}"
    return subprocess.Popen(
        [sys.executable, "-c", script],
        env=os.environ | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def output(process):
    try:
        text, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0
    return text.strip()


class Toolchain:
    """A cache, and a script for CXX that counts compilations of kernels and can be made to fail."""

    def __init__(self, folder):
        self.script, self.cache = folder / "my c++", folder / "cache"
        self.log, self.sabotage = folder / "log", folder / "sabotage"
        self.log.touch()
        self.write_script()

    def write_script(self, first="", instead=""):
        """Shell commands: `first` runs on every call, and `instead` when kernels are compiled."""
        self.script.write_text(f"""#!/bin/sh
{first}
for argument; do
  [ "$previous" = -o ] && output=$argument
  previous=$argument
done
case $output in *.so)
  echo "$@" >> {shlex.quote(str(self.log))}
  if [ -e {shlex.quote(str(self.sabotage))} ]; then
    echo half > "$output"
    echo "error: the disk is full" >&2
    exit 1
  fi
  {instead}
esac
exec {CXX} "$@" -O0
""")
        self.script.chmod(0o755)

    def select(self, monkeypatch):
        monkeypatch.setenv("CXX", str(self.script))
        monkeypatch.setenv("ORTHOTOPE_CACHE", str(self.cache))
        return self

    @property
    def commands(self):
        return self.log.read_text().splitlines()


@pytest.fixture
def cold(tmp_path, monkeypatch):
    """A toolchain that has compiled nothing."""
    return Toolchain(tmp_path).select(monkeypatch)


@pytest.fixture(scope="module")
def shared_toolchain(tmp_path_factory):
    return Toolchain(tmp_path_factory.mktemp("toolchain"))


@pytest.fixture
def warm(shared_toolchain, monkeypatch):
    """A toolchain that has `build()` in its cache, and an empty log."""
    shared_toolchain.select(monkeypatch)
    assert scaled(build()) == [4, 6, 2]
    shared_toolchain.log.write_text("")
    return shared_toolchain


# The cache


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"dtype": "float32"}, [4, 6, 2]),
        ({"factor": 2 + 2**-51}, [(2 + 2**-51) * x for x in (2, 3, 1)]),
        ({"boundary": om.Clamp()}, [4, 6, 6]),
        ({"math": "strict"}, [4, 6, 2]),
    ],
    ids=["type", "last bit of a constant", "boundary", "math"],
)
def test_a_changed_program_is_compiled_again(warm, change, expected):
    assert scaled(build(**change)) == expected
    assert len(warm.commands) == 1


def test_flags_in_cxx_reach_the_compiler_and_the_key(warm, monkeypatch):
    monkeypatch.setenv("CXX", f"{shlex.quote(str(warm.script))} -DMY_FLAG")
    assert scaled(build()) == [4, 6, 2]
    [command] = warm.commands
    assert "-DMY_FLAG" in command.split()


def test_a_new_compiler_under_the_old_name_compiles_again(warm):
    warm.write_script("# the next version")
    assert scaled(build()) == [4, 6, 2]
    assert len(warm.commands) == 1


def test_another_processor_compiles_again(warm, monkeypatch):
    monkeypatch.setattr(host, "instruction_set", lambda: "another node of the cluster")
    assert scaled(build()) == [4, 6, 2]
    assert len(warm.commands) == 1


@pytest.mark.parametrize("size", [1, 4, 1000])
def test_a_new_shape_or_scalar_compiles_nothing(warm, size):
    sim = scaler().build(size, "cyclic", backend="cpp", threads=1)
    for offset in (0.5, -7):
        sim["offset"] = offset
        assert_array_equal(scaled(sim), 2 * np.roll(np.arange(1, size + 1), -1) + offset)
    assert warm.commands == []


def test_processes_that_build_at_once_share_one_compilation(cold):
    code = "print('ready', flush=True)\ninput()\nprint(scaled(build()))"
    processes = [python(code, PYTHONHASHSEED=str(seed)) for seed in range(4)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 4
    for process in processes:
        print("go", file=process.stdin, flush=True)
    results = [output(process) for process in processes]
    assert results == ["[4.0, 6.0, 2.0]"] * 4
    assert len(cold.commands) == 1


def test_a_truncated_library_is_built_again(cold):
    # In other processes: this one would crash if a library that it had loaded were cut short.
    assert output(python("print(scaled(build()))")) == "[4.0, 6.0, 2.0]"
    [library] = cold.cache.glob("*.so")
    os.truncate(library, library.stat().st_size // 2)
    assert output(python("print(scaled(build()))")) == "[4.0, 6.0, 2.0]"
    assert len(cold.commands) == 2


@pytest.mark.parametrize("backend", ["cpp", "auto"])
def test_a_failed_build_is_reported_and_not_taken_as_done(cold, backend, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cold.sabotage.touch()
    with pytest.raises(om.OrthotopeError, match="the disk is full") as caught:
        scaler().build(3, "cyclic", backend=backend, threads=1)
    assert isinstance(caught.value, RuntimeError)
    [kept] = tmp_path.glob("*.cpp")
    assert str(kept) in caught.value.fix

    cold.sabotage.unlink()
    sim = build()
    assert scaled(sim) == [4, 6, 2]
    assert kept.read_text(encoding="utf-8") == sim.source


@pytest.mark.parametrize("deed", [":", 'echo junk > "$output"'], ids=["nothing", "junk"])
def test_a_compiler_that_succeeds_without_a_usable_library_is_reported(cold, deed):
    cold.write_script(instead=f"{deed}; exit 0")
    with pytest.raises(om.OrthotopeError, match="CXX"):
        build()


def test_flags_that_would_change_the_whole_process_are_refused(monkeypatch):
    monkeypatch.setenv("CXX", "g++ -ffast-math")
    with pytest.raises(om.OrthotopeError, match="CXX carries -ffast-math"):
        build()


def test_an_unwritable_cache_gives_way_to_a_folder_that_is_removed_at_exit(cold, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    cold.cache.write_text("Permissions do not stop root, but nobody can write below a file.")
    process = python(
        "build()\nprint(scaled(build()))",
        ORTHOTOPE_CACHE=str(cold.cache / "below"),
        TMPDIR=str(scratch),
    )
    assert output(process) == "[4.0, 6.0, 2.0]"
    assert len(cold.commands) == 1
    assert list(scratch.iterdir()) == []


# Compilers and threads


@pytest.fixture(params=["none on the path", "CXX names none"])
def no_compiler(request, tmp_path, monkeypatch):
    if request.param == "none on the path":
        monkeypatch.delenv("CXX", raising=False)
        monkeypatch.setenv("PATH", str(tmp_path))
    else:
        monkeypatch.setenv("CXX", str(tmp_path / "missing++"))


def test_without_a_compiler_auto_warns_once_and_uses_numpy(no_compiler):
    with pytest.warns(om.OrthotopeWarning, match=r"(?s)NumPy.*install g\+\+") as warned:
        sim = scaler().build(3, "cyclic")
        assert scaled(sim) == [4, 6, 2]
    assert [warning.filename for warning in warned] == [__file__]
    assert sim.backend == "numpy"


def test_without_a_compiler_cpp_says_what_to_install(no_compiler):
    with pytest.raises(om.OrthotopeError, match=r"install g\+\+.*CXX") as caught:
        build()
    assert isinstance(caught.value, RuntimeError)
    assert caught.value.at.file == __file__


def test_without_openmp_a_warning_says_what_to_install_and_kernels_still_run(cold):
    cold.write_script('case " $* " in *" -fopenmp "*) echo "error: no OpenMP" >&2; exit 1; esac')
    with pytest.warns(om.OrthotopeWarning, match="(?s)one thread.*install OpenMP") as warned:
        sim = scaler().build(3, "cyclic", threads=2)
    assert len(warned) == 1
    assert (sim.backend, scaled(sim)) == ("cpp", [4, 6, 2])
    assert scaled(build()) == [4, 6, 2]  # one thread was asked for, so there is no warning


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="counts threads through /proc")
@pytest.mark.parametrize(
    ("variable", "argument", "threads"), [("1", None, 1), ("3", None, 3), ("3", 2, 2)]
)
def test_omp_num_threads_counts_unless_build_has_threads(warm, variable, argument, threads):
    code = f"""
others = len(os.listdir("/proc/self/task")) - 1
sim = scaler().build(2**22, "cyclic", backend="cpp", threads={argument})
sim.run("step")
print(len(os.listdir("/proc/self/task")) - others)
"""
    assert output(python(code, OMP_NUM_THREADS=variable)) == str(threads)


@pytest.mark.parametrize("setting", ["0", "-1", "many"])
def test_a_bad_omp_num_threads_is_refused(setting, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    with pytest.raises(om.OrthotopeError, match=f"OMP_NUM_THREADS is '{setting}'"):
        scaler().build(3, "cyclic", backend="cpp")


# The process


def test_importing_loads_no_optional_package():
    loaded = set(output(python("print(*sys.modules)")).split())
    optional = {"cupy", "sympy", "islpy", "rdflib", "mpi4py", "xarray", "matplotlib", "hypothesis"}
    assert "orthotope" in loaded
    assert loaded & optional == set()


@pytest.mark.parametrize("math", ["strict", "fused", "fast"])
def test_no_mode_changes_how_the_process_rounds(math):
    def bits():
        """Subnormals in and out, and an inexact result of either sign."""
        x, y = np.array([2.0**-1022, 2.0**-1073, 1, -1]), np.array([2, 2**-60, 10, 10])
        return (x / y).view(np.uint64).tolist()

    tenth = 0x3FB999999999999A
    expected = [1 << 51, 10 << 52, tenth, 1 << 63 | tenth]
    sim = scaler().build(2**20, "cyclic", backend="cpp", math=math, threads=2)
    assert bits() == expected
    sim.run("step", 3)
    assert bits() == expected


def test_a_forked_child_can_run_after_its_parent_did(warm):
    code = """
import signal
sim = scaler().build(2**22, "cyclic", backend="cpp", threads=2)
sim.run("step")
if os.fork() == 0:
    signal.alarm(5)  # ends a hang
    print(scaled(sim)[:2], flush=True)
    os._exit(0)
os.wait()
"""
    assert output(python(code)) == "[4.0, 6.0]"


# Running


@pytest.fixture(scope="module")
def conveyor():
    """After n calls of "step", `u` has moved n cells and grown by n, and `count` is n."""
    m = om.Machine("Conveyor", ndim=1)
    u, done = m.array("u", "int64"), m.scalar("done", "bool")
    count, goal = m.scalar("count", "int64"), m.scalar("goal", "int64", initial=-1)
    m.kernel(lambda b: b.store(u, om.shift(b.load(u), 1)), name="move")

    @m.kernel
    def grow(b):
        b.store(u, b.load(u) + 1)
        b.store(count, b.load(count) + 1)
        b.store(done, b.load(count) + 1 == b.load(goal))

    m.sequence("step", "move", "grow")
    return m


START = np.arange(37) ** 2


@pytest.fixture
def sim(conveyor, backend):
    sim = conveyor.build(len(START), "cyclic", backend=backend)
    sim["u"] = START
    return sim


def assert_after(sim, calls):
    assert sim["count"] == calls
    assert_array_equal(sim["u"], np.roll(START, calls) + calls)


def test_run_makes_as_many_calls_as_it_says(sim):
    total = 0
    for steps, calls in [(None, 1), (0, 0), (1, 1), (2, 2), (33, 33), (100, 100)]:
        assert sim.run("step", steps) == calls
        total += calls
        assert_after(sim, total)


def test_until_stops_after_the_first_call_that_leaves_it_true(sim):
    total = 0
    for calls in (1, 2, 31, 32, 33, 97):  # each later run starts with the flag still true
        total += calls
        sim["goal"] = total
        assert sim.run("step", until="done") == calls
        assert sim["done"]
        assert_after(sim, total)


@pytest.mark.parametrize(("steps", "calls"), [(0, 0), (4, 4), (5, 5), (6, 5), (2**70, 5)])
def test_steps_or_until_ends_a_run_whichever_comes_first(sim, steps, calls):
    sim["goal"] = 5
    assert sim.run("step", steps, until="done") == calls
    assert_after(sim, calls)
    sim.run("step", 2)
    assert_after(sim, calls + 2)


def test_a_progress_bar_counts_the_calls(sim, capsys):
    assert sim.run("step", 70, progress=True) == 70
    assert "70/70" in capsys.readouterr().err
    assert_after(sim, 70)


@pytest.mark.parametrize("how", [{"steps": 2**62}, {"until": "done"}], ids=["steps", "until"])
def test_ctrl_c_leaves_a_whole_state_that_can_run_on(sim, how, ctrl_c):
    sim.run("step")
    with pytest.raises(KeyboardInterrupt):
        ctrl_c(0.2)
        sim.run("step", **how)
    calls = int(sim["count"])
    assert_after(sim, calls)
    sim["goal"] = calls + 3
    assert sim.run("step", until="done") == 3
    assert_after(sim, calls + 3)


# Plans, as explain() and source show them

PLANS = om.Machine("Plans", ndim=1)
old, new, weight = (PLANS.array(name) for name in ("old", "new", "weight"))
total = PLANS.scalar("total")


@PLANS.kernel
def exchange(b):
    b.store(old, b.load(new))
    b.store(new, b.load(old))


@PLANS.kernel
def leapfrog(b):
    now = b.load(new)
    b.store(old, now)
    b.store(new, b.load(weight) * (now[1] + now[-1]) - b.load(old))  # the leap


@PLANS.kernel
def smooth(b):
    for static in (old, new):
        value = b.load(static)
        for _ in range(4):
            value = (value[1] + value[-1]) / 2
        b.store(static, value)


@PLANS.kernel
def measure(b):
    product = b.load(new) * b.load(weight)
    b.store(old, product)
    b.store(total, om.reduce(product, "sum"))


@PLANS.kernel
def normalise(b):
    product = b.load(new) * b.load(weight)
    norm = om.reduce(product, "sum")  # the norm
    b.store(new, product / norm)  # the quotient


@PLANS.kernel
def wasteful(b):
    x = b.load(new)
    om.reduce(x / 3, "max")
    b.store(old, om.exp(b.load(weight)))
    b.store(old, (x * x + 1) * (b.load(new) * b.load(new) + 1))


@pytest.fixture
def plans():
    sim = PLANS.build(1000, "cyclic", backend="cpp")
    for seed, name in enumerate(("old", "new", "weight")):
        sim[name] = np.random.default_rng(seed).random(1000)
    return sim


def section(sim, kernel):
    [text] = [part for part in sim.explain().split("\n\n") if part.startswith(f"kernel {kernel!r}")]
    return text


def passes(sim, kernel):
    """The text of each stage that goes over the grid."""
    stages = re.split(r"\n +(?=stage \d)", section(sim, kernel))[1:]
    return [stage for stage in stages if "per cell" in stage]


def line_ending(comment):
    lines = Path(__file__).read_text(encoding="utf-8").splitlines()
    [number] = [n for n, line in enumerate(lines, 1) if line.endswith(f"# {comment}")]
    return f"test_runtime.py:{number}"


def test_explain_and_source_name_the_users_lines(plans):
    first, second = passes(plans, "normalise")
    assert line_ending("the norm") in first
    assert line_ending("the quotient") in second
    assert line_ending("the leap") in section(plans, "leapfrog")
    assert line_ending("the leap") in plans.source


def test_bare_stores_exchange_pointers_and_copy_nothing(plans):
    assert passes(plans, "exchange") == []
    data, places = plans["new"], [plans.view(name).ctypes.data for name in ("old", "new")]
    plans.run("exchange")
    assert [plans.view(name).ctypes.data for name in ("new", "old")] == places
    assert_array_equal(plans["old"], data)


def test_a_bare_store_beside_a_computed_one_is_a_swap_too(plans):
    [stage] = passes(plans, "leapfrog")
    assert "32 bytes" in stage  # three arrays read, and one written
    data, place = plans["new"], plans.view("new").ctypes.data
    plans.run("leapfrog")
    assert plans.view("old").ctypes.data == place
    assert_array_equal(plans["old"], data)


def test_chains_of_shifts_fuse_into_one_pass(plans):
    assert len(passes(plans, "smooth")) == 1


def test_a_reduction_that_is_only_stored_shares_the_pass_of_its_producer(plans):
    assert len(passes(plans, "measure")) == 1
    plans.run("measure")
    assert_allclose(plans["total"], plans["new"] @ plans["weight"], rtol=1e-13)


def test_a_reduction_that_is_used_splits_the_kernel_in_two(plans):
    first, _ = passes(plans, "normalise")
    assert "reads new" in first and "reads weight" in first and "the sum" in first
    product = plans["new"] * plans["weight"]
    plans.run("normalise")
    assert_allclose(plans["new"], product / product.sum(), rtol=1e-13)


def test_dead_code_and_common_subexpressions_vanish(plans):
    [stage] = passes(plans, "wasteful")
    assert "16 bytes and 3 operations" in stage  # x * x, + 1, and the square of that
    assert "weight" not in stage
    plans.run("wasteful")
    assert_allclose(plans["old"], (plans["new"] ** 2 + 1) ** 2, rtol=1e-15)


def test_memory_is_at_most_two_copies_of_each_written_array():
    cells = 2**21
    PLANS.build(cells, "cyclic", backend="cpp")  # so that imports and templates are not counted
    tracemalloc.start()  # NumPy reports its arrays to it
    try:
        sim = PLANS.build(cells, "cyclic", backend="cpp")
        for kernel in (exchange, leapfrog, smooth, measure, normalise, wasteful):
            sim.run(kernel, 3)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 3 <= peak / (8 * cells) < 2 + 2 + 1 + 0.5  # old, new and weight; nothing is kept
    listed = float(re.search(r"buffers: ([\d.]+) MiB", sim.explain())[1])
    assert listed == pytest.approx(peak / 2**20, abs=4)


def test_a_value_kept_between_stages_is_listed_and_costs_only_its_own_size():
    m = om.Machine("Rows", ndim=2)
    u = m.array("u")

    @m.kernel
    def centre(b):
        row_sums = om.reduce(b.load(u), "sum", axis=1)
        b.store(u, b.load(u) - row_sums / b.size(1))

    sim = m.build((30, 50), "cyclic", backend="cpp")
    assert re.search("row_sums.*kept between stages", section(sim, "centre"))
    shapes = re.findall(r": float64(\[.*?\]),", sim.explain())
    assert shapes.count("[30, 50]") in (1, 2)
    assert set(shapes) == {"[30, 50]", "[30]"}
    sim["u"] = data = np.random.default_rng(0).random((30, 50))
    sim.run("centre")
    assert_allclose(sim["u"], data - data.mean(axis=1, keepdims=True), atol=1e-14)
