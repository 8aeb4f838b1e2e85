"""The `orthotope` command."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray
from helpers.commands import fails, scalars, succeeds
from numpy.testing import assert_allclose, assert_array_equal
from tools import ROOT

from orthotope.cli import doctor, progress
from orthotope.runtime.toolchain import cache

MODEL = """
import orthotope as om

m = om.Machine("Model", ndim=2)
u, v, small = m.array("u"), m.array("v"), m.array("small", "int8")
q = m.array("q", components=("rho", "e"))
rate, wall, total = m.scalar("rate", initial=0.125), m.scalar("wall"), m.scalar("total")
n, done = m.scalar("n", "int64"), m.scalar("done", "bool")


@m.kernel
def step(b):
    t = b.load(u)
    b.store(u, t + b.load(rate) * (t[1, 0] + t[-1, 0] + t[0, 1] + t[0, -1] - 4 * t))
    b.store(n, b.load(n) + 1)
    b.store(done, b.load(n) + 1 >= 7)


@m.kernel
def double(b):
    b.store(n, 2 * b.load(n))


@m.kernel
def look(b):
    b.store(v, b.load(u)[-1, 0] + 10 * b.load(u)[1, 0] + 100 * b.load(u)[0, 1])


@m.kernel
def divide(b):
    b.store(total, 1 / b.load(wall))


if __name__ == "__main__":
    raise AssertionError
"""
# Any step that is lost or repeated changes all that follows.
CHAOS = """
import orthotope as om

m = om.Machine("Chaos", ndim=2)
u, n, time = m.array("u"), m.scalar("n", "int64"), m.scalar("time")


@m.kernel
def step(b):
    t = b.load(u)
    t = 0.97 * t + 0.01 * (t[1, 0] + t[0, -1] + t[0, 1])
    b.store(u, 3.99 * t * (1 - t))
    b.store(n, b.load(n) + 1)
    b.store(time, b.load(time) + 0.5)
"""
START = np.random.default_rng(0).random((4, 6))
RUN = "run model.py --backend numpy --shape 4x6 --boundary cyclic"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("model.py").write_text(MODEL)
    np.save("start.npy", START)


def final(line):
    Path("final.nc").unlink(missing_ok=True)
    succeeds(f"{line} --checkpoint final.nc")
    return xarray.load_dataset("final.nc")


def diffused(u, steps, rate=0.125):
    for _ in range(steps):
        u = u + rate * (sum(np.roll(u, k, axis) for k in (1, -1) for axis in (0, 1)) - 4 * u)
    return u


def test_a_run_writes_snapshots_and_scalars():
    result = succeeds(
        f"{RUN} --set u=start.npy --set ' RATE = 0.2' --steps 5 --every 2 --series run.nc "
        "--record U,n"
    )
    assert result.stdout == "rate = 0.2\nwall = 0.0\ntotal = 0.0\nn = 5\ndone = false\n"
    assert re.fullmatch(r"step 5 of 5, [\d.e-]+ Mcell/s\n", result.stderr)
    run = xarray.load_dataset("run.nc")
    assert set(run.data_vars) == {"u", "n"}
    assert run["time"].values.tolist() == run["n"].values.tolist() == [0, 2, 4, 5]
    assert_allclose(run["u"], [diffused(START, k, 0.2) for k in (0, 2, 4, 5)])


def test_a_picture_is_numbered_by_its_step():
    succeeds(f"{RUN} --steps 3 --picture 'q.e=e-{{step}}.svg'")
    assert sorted(map(str, Path().glob("*.svg"))) == ["e-00000000.svg", "e-00000003.svg"]


def test_a_log_gets_the_time_left(monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    assert re.match(
        r"step 1 of 9, \S+ Mcell/s, 0:00:\d\d left", succeeds(f"{RUN} --steps 9").stderr
    )


@pytest.mark.parametrize(
    ("options", "n"),
    [
        ("--steps 0", 0),
        ("--steps 1.2E1", 12),
        ("--steps ' 1,000 ' --kernel look --set n=-2e3", -2000),
        ("--steps 0 --set n=9007199254740993", 2**53 + 1),
        ("--until DONE", 7),
        ("--until done --steps 3", 3),
        ("--until done --set done=TRUE --set n=50", 51),
        ("--steps 3 --kernel step --kernel double", 14),
        ("--steps 3 --kernel 'Double, step'", 7),
        ("--steps 1 --setup double,double --set n=3", 13),
        ("--steps 1 --backend NumPy --math ' Strict' --threads 1 --check", 1),
    ],
)
def test_steps_and_kernels(options, n):
    assert scalars(f"{RUN} {options}")["n"] == str(n)


@pytest.mark.parametrize("shape", ["4X6", "4,6", "4×6", " 4 x 6 ", "(4, 6)", "4 6", "[4,6]"])
def test_shapes_as_people_type_them(shape):
    succeeds(f"{RUN} --shape '{shape}' --steps 0 --set u=start.npy")


@pytest.mark.parametrize(
    ("options", "lower", "upper", "right"),
    [
        ("--boundary ' Cyclic '", START[-1], START[0], START[:, 0]),
        ("--boundary CLAMP", START[0], START[-1], START[:, -1]),
        ("--boundary 'fixed(-1.5), cyclic'", -1.5, -1.5, START[:, 0]),
        ("--boundary 'mirror(Cell, sign=-1),fixed(wall)'", -START[1], -START[-2], 3),
        ("--boundary 'sides(dirichlet(wall), neumann(2)), mirror(face)'",
         6 - START[0], START[-1] + 2, START[:, -1]),
        ("""--boundary '[om.Fixed(2), "cyclic"]'""", 2, 2, START[:, 0]),
        ("--boundary clamp --override 'U=fixed(7),fixed(8)' --override q.rho=clamp", 7, 7, 8),
    ],
)  # fmt: skip
def test_boundaries(options, lower, upper, right):
    found = final(f"{RUN} {options} --set u=start.npy --set wall=3 --kernel look --steps 1")
    u = np.pad(START, 1)
    u[0, 1:-1], u[-1, 1:-1], u[1:-1, -1] = lower, upper, right
    assert_allclose(found["v"], u[:-2, 1:-1] + 10 * u[2:, 1:-1] + 100 * u[1:-1, 2:])


def test_arrays_come_from_npy_and_netcdf():
    whole, axes = np.arange(24).reshape(4, 6), ("y", "x")
    np.save("big.npy", np.asfortranarray(START.astype(">f8")))
    Path("big.npy").rename("a:b.NPY")
    filled = {"k": {"dtype": "int16", "_FillValue": -99}}
    packed = {"t": {"dtype": "int16", "scale_factor": 0.25, "_FillValue": -99}}
    xarray.Dataset({"k": (("time", *axes), whole[None])}).to_netcdf("one.nc", encoding=filled)
    xarray.Dataset({"t": (axes, whole / 4), "v": (axes, -START)}).to_netcdf(
        "old.cdf", format="NETCDF3_CLASSIC", encoding=packed
    )
    found = final(
        f"{RUN} --steps 0 --set u=a:b.NPY --set v=old.cdf --set small=one.nc "
        "--set q=2 --set 'q[E]=old.cdf:t'"
    )
    assert_array_equal(found["u"], START)
    assert_array_equal(found["v"], -START)
    assert_array_equal(found["small"], whole)
    assert_array_equal(found["q"], [np.full((4, 6), 2), whole / 4])


@pytest.mark.parametrize("form", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
def test_masked_cells_and_a_lost_end_are_not_taken_as_numbers(form):
    for name, mask in (("masked.nc", START > 0.5), ("cut.nc", False)):
        with netCDF4.Dataset(name, "w", format=f"NETCDF3_{form}") as file:
            file.history = "é" * 300
            axes = [file.createDimension(*each) for each in zip("yx", START.shape, strict=True)]
            file.createVariable("u", "f8", axes)[:] = np.ma.masked_array(START, mask)
    fails(f"{RUN} --steps 0 --set u=masked.nc", "missing value")
    assert_array_equal(final(f"{RUN} --steps 0 --set u=cut.nc")["u"], START)
    os.truncate("cut.nc", os.path.getsize("cut.nc") - 8)
    fails(f"{RUN} --steps 0 --set u=cut.nc", "cut short")


def test_the_options_in_a_checkpoint_keep_their_spelling():
    rules = "--boundary 'sides(fixed(1.0), mirror(cell, -1)), neumann(0.5)'"
    succeeds(f"{RUN} {rules} --steps 1 --set u=2 --checkpoint c.nc")
    assert json.loads(xarray.load_dataset("c.nc").attrs["run_options"]) == {
        "--boundary": ["Sides(Fixed(1), Mirror(about='cell', sign=-1)), Neumann(0.5)"],
        "--domain": [],
        "--override": [],
        "--kernel": ["step"],
        "--set": ["u=2"],
        "--setup": [],
    }


def test_a_file_may_hold_the_margins():
    np.save("wide.npy", wide := np.arange(48.0).reshape(6, 8))
    assert_array_equal(final(f"{RUN} --boundary open --set u=wide.npy --steps 0")["u"], wide)


def test_a_glider_starts_in_the_middle_and_moves():
    Path("g.RLE").write_bytes(b"\xef\xbb\xbf#C a glider\r\nX = 3, Y = 3\r\nBO$2BO$3O!\r\n")
    life = shlex.quote(str(ROOT / "examples/life.py"))
    found = final(f"{RUN.replace('model.py', life)} --shape 7x9 --set cells=g.RLE --steps 4")
    assert np.argwhere(found["cells"].values).tolist() == [[3, 5], [4, 6], [5, 4], [5, 5], [5, 6]]


def test_machines_are_found_by_name_and_can_import_their_neighbours():
    Path("sub").mkdir()
    Path("sub/cli_neighbour.py").write_text("FIRST = 5")
    Path("sub/two.py").write_text(
        "import orthotope as om, cli_neighbour\n"
        "def make(name='Third', first=cli_neighbour.FIRST):\n"
        "    m = om.Machine(name, 1)\n"
        "    k = m.scalar('k', 'int32', initial=first)\n"
        "    m.table('t', (None, 2))\n"
        "    m.kernel(lambda b: b.store(k, b.load(k) + 1), name='count')\n"
        "    return m\n"
        "a, b = make('First', 1), make('Second', 2)\n"
    )
    line = "run sub/two.py --backend numpy --shape 3 --boundary open --steps 1"
    fails(line, "several machines: a, b")
    fails(f"{line} --machine a", "--size t=Nx2")
    for name, k in (("a", "2"), ("second", "3"), ("make", "6")):
        assert scalars(f"{line} --machine {name} --size t=3x2") == {"k": k}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "defines no machine"),
        ("def machine(n): pass", "needs arguments"),
        ("def machine(): pass", "returns no machine"),
        ("\n1 / 0", 'model.py", line 2'),
        ("def (", "SyntaxError"),
        ("raise SystemExit", "__main__"),
        ("import orthotope as om\nom.Machine('M', 9)", "model.py:2: a machine cannot have 9"),
    ],
)
def test_bad_files_are_explained(text, message):
    Path("model.py").write_text(text)
    assert "runpy" not in fails(f"{RUN} --steps 1", message).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--shape 4", "has 1 size(s)"),
        ("--shape 4x0", "--shape cannot be"),
        ("--shape 1,024", "--shape cannot be"),
        ("--shape 1e9x1e9", "memory"),
        ("--steps 1.000", "--steps cannot be"),
        ("--steps=-1", "--steps cannot be"),
        ("--steps 1e99", "--steps cannot be"),
        ("--every 0", "--every cannot be"),
        ("--boundary cylic", "did you mean 'cyclic'"),
        ("--boundary dirichlet", "dirichlet(0)"),
        ("--boundary 'fixed(0,5)'", "wrong arguments"),
        ("--boundary 'fixed(1'", "cannot be read"),
        ("--boundary 'fixed(print(1))'", "cannot be read"),
        ("--boundary 'fixed(nobody)'", "no static 'nobody'"),
        ("--boundary 'sides(open, clamp)'", "one side"),
        ("--boundary open,open,open", "3 rules"),
        ("--override u=clamp", "makes axis 0 filled"),
        ("--backend gpu", "no back end 'gpu'"),
        ("--kernel stpe", "did you mean 'step'"),
        ("--until rate", "bool scalar"),
        ("--until done --kernel look", "never stores"),
        ("--set rate", "--set rate=0.1"),
        ("--set rate=0,1", "cannot be set to '0,1'"),
        ("--set n=1.5", "whole number"),
        ("--set done=2", "true or false"),
        ("--set small=300", "300"),
        ("--set q.p=1", "no component 'p'"),
        ("--set u=missing.npy", "no file missing.npy"),
        ("--set q=start.npy", "has the shape (4, 6), but 'q' has (2, 4, 6)"),
        ("--set small=start.npy", "float64 values"),
        ("--set u=model.py", "cannot be read as NetCDF"),
        ("--series nowhere/run.nc", "cannot be written"),
        ("--series start.npy --set u=start.npy", "named twice"),
        ("--series ./state.nc", "named twice"),
        ("--record u", "needs --series"),
        ("--series run.nc --record w", "no static 'w'"),
        ("--picture rate=a.png", "no array 'rate'"),
        ("--picture u=a.txt", "end it in one of .png"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(options, message):
    fails(f"{RUN} --steps 1 --checkpoint state.nc {options}", message)
    assert sorted(os.listdir()) == ["model.py", "start.npy"]


def test_bad_data_are_refused():
    np.save("objects.npy", np.full((4, 6), None))
    np.save("large.npy", np.full((4, 6), 300))
    Path("cut.npy").write_bytes(Path("start.npy").read_bytes()[:-8])
    Path("wide.rle").write_text("7o!")
    holed = np.where(START.max() == START, np.nan, np.ones((50, 4, 6)))
    data = xarray.Dataset({"a": (("t", "y", "x"), holed), "b": 1.0})
    data.to_netcdf("two.nc", format="NETCDF3_CLASSIC")
    Path("cut.nc").write_bytes(Path("two.nc").read_bytes()[:5000])
    for value, message in {
        "u=objects.npy": "file of numbers",
        "u=cut.npy": "file of numbers",
        "small=large.npy": "int64 values",
        "u=wide.rle": "7 columns",
        "u=two.nc": "one of a, b",
        "u=two.nc:a": "50 missing",
        "u=cut.nc:a": "cut short",
    }.items():
        fails(f"{RUN} --steps 1 --set {value}", message)


def test_check_names_the_line():
    line = MODEL.splitlines().index("    b.store(total, 1 / b.load(wall))") + 1
    fails(f"{RUN} --steps 1 --kernel divide --check", f"model.py:{line}:")


def test_a_checkpoint_is_continued_only_by_its_own_run():
    line = f"{RUN} --checkpoint state.nc --series run.nc --record u --every 2"
    assert "no checkpoint yet" in succeeds(f"{line} --set u=start.npy --steps 4 --resume").stderr
    before = Path("state.nc").read_bytes(), Path("run.nc").read_bytes()
    fails(f"{line} --steps 8", "pass --resume")
    line += " --resume"
    fails(f"{line} --steps 3", "at step 4")
    fails(f"{line} --steps 8 --boundary clamp", "--boundary was cyclic, cyclic")
    fails(f"{line} --steps 8 --kernel look", "--kernel was step")
    fails(f"{line} --steps 8 --set rate=1", "--set was u=start.npy")
    fails(f"{line} --steps 8 --shape 4x7", "shape")
    fails(f"{line} --steps 8 --record v", "does not fit")
    fails(f"{line} --steps 8 --checkpoint typo.nc", "the series run.nc exists")
    fails(f"{RUN} --steps 8 --resume --checkpoint run.nc", "step is unknown")
    assert before == (Path("state.nc").read_bytes(), Path("run.nc").read_bytes())

    for options in ("", "--set u=start.npy"):  # the second finds the run finished
        assert scalars(f"{line} --until done {options}")["n"] == "7"
        run = xarray.load_dataset("run.nc")
        assert run["time"].values.tolist() == [0, 2, 4, 6, 7]
        assert_allclose(run["u"][-1], diffused(START, 7))


def test_snapshots_from_after_the_checkpoint_are_not_repeated():
    line = f"{RUN} --checkpoint state.nc --series run.nc --record n --every 2 --resume"
    succeeds(f"{line} --steps 4")
    shutil.copy("state.nc", "early.nc")
    succeeds(f"{line} --steps 8")
    shutil.copy("early.nc", "state.nc")
    succeeds(f"{line} --steps 10")
    assert xarray.load_dataset("run.nc")["n"].values.tolist() == [0, 2, 4, 6, 8, 10]


def test_a_run_survives_signals_bit_for_bit():
    Path("chaos.py").write_text(CHAOS)
    np.save("chaos.npy", np.random.default_rng(1).random((96, 128)))
    base = "run chaos.py --backend cpp --threads 1 --shape 96x128 --boundary cyclic"
    base += " --set u=chaos.npy --every 10007"
    line = f"{base} --series run.nc --checkpoint state.nc --checkpoint-every 30021 --resume"
    reached = 0
    for number in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
        command = [sys.executable, "-m", "orthotope", *line.split(), "--steps", "1e12"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert re.match("Resuming|There is no checkpoint", process.stderr.readline())
                while not Path("run.nc").exists() and process.poll() is None:
                    time.sleep(0.02)
                time.sleep(0.3)
                process.send_signal(number)
                log = process.communicate(timeout=10)[1]
            finally:
                process.kill()
        state = xarray.load_dataset("state.nc")
        assert state.attrs["run_step"] == state["n"] >= reached
        reached = int(state["n"])
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number
            assert f"Interrupted after step {reached}." in log

    total = reached + 1001
    succeeds(f"{line} --steps {total}")
    unbroken = final(f"{base} --series whole.nc --steps {total}")
    assert_array_equal(xarray.load_dataset("state.nc")["u"], unbroken["u"])
    run = xarray.load_dataset("run.nc")
    assert run["n"].values.tolist() == [*range(0, total, 10007), total]
    assert_array_equal(run["time"], run["n"] / 2)
    assert run.equals(xarray.load_dataset("whole.nc"))


def test_the_cache_is_listed_and_pruned(monkeypatch):
    monkeypatch.setenv("ORTHOTOPE_CACHE", "cache")
    path = cache.cached(["a"], ".so", lambda path: path.write_bytes(bytes(3 * 2**20)))
    assert re.search(rf"3.0 MiB  {path.name}\n1 entry", succeeds("cache list").stdout)
    fails("cache prune --to lots", "not a size")
    assert "Removed 0" in succeeds("cache prune").stdout and path.exists()
    assert "Removed 1" in succeeds("cache prune --to '2 MiB'").stdout and not path.exists()


def test_the_doctor_outlives_what_is_missing_crashes_or_hangs(monkeypatch):
    Path("cupy.py").write_text("import os; os._exit(9)")
    Path("mpi4py.py").write_text("raise ImportError('not here')")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("CXX", "no-such-compiler")
    report = " ".join(succeeds("doctor").stdout.split())
    assert re.search("C\\+\\+ no .*apt install g.*GPU no .*status 9.*MPI no .*pip install", report)
    monkeypatch.setattr(doctor, "_PATIENCE_SECONDS", 0)
    assert "no answer" in succeeds("doctor").stdout


@pytest.mark.filterwarnings("ignore:.*the time ran out")
def test_the_manual_runs(unoptimised):
    page = (ROOT / "docs/guides/command-line.md").read_text(encoding="utf-8")
    Path("heat.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", "")
    script = re.sub(r"--seconds \d+", "--seconds 1", script)
    output = "".join(succeeds(x.removeprefix("orthotope ")).stdout for x in script.splitlines())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["scripts"] == {"orthotope": "orthotope.cli.app:app"}
    assert output.endswith(f"orthotope {project['version']}\n")
    assert "cool = true" in output and "Schedule(" in output and re.search(r"C\+\+ +yes", output)
    assert xarray.load_dataset("heat.nc")["time"].values.tolist() == [0, 100, 200, 300, 400]
    assert Path("heat-library/CMakeLists.txt").exists()
    for picture in ("step.png", "u-00000200.png"):
        assert Path(picture).read_bytes().startswith(b"\x89PNG")


def test_the_readmes_command_runs():
    Path("examples").symlink_to(ROOT / "examples")
    (command,) = re.findall(r"^orthotope (run .*)", (ROOT / "README.md").read_text(), re.M)
    assert "population = 5" in succeeds(command).stdout  # a glider keeps its five cells


def test_the_library_does_not_import_what_only_the_command_needs():
    heavy = {"typer", "rich", "xarray", "matplotlib"}
    code = f"import sys, orthotope.cli; sys.exit(sorted({heavy} & sys.modules.keys()) or 0)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
