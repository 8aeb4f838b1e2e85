"""`orthotope run` under mpiexec gives what one process gives, and says it once."""

import contextlib
import os
import pty
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import xarray
from helpers.commands import fails, succeeds
from helpers.jobs import finished, started
from helpers.processes import python

MODEL = """
import os
import orthotope as om

open(f"{os.getpid()}.rank", "w").close()
m = om.Machine("Chaos", ndim=2)
u, q = m.array("u"), m.array("q", components=("a", "b"))
n, peak, rate = m.scalar("n", "int64"), m.scalar("peak"), m.scalar("rate", initial=3.9)


@m.kernel
def step(b):
    v = (b.load(u)[1, 0] + b.load(u)[0, -1] + 30 * b.load(u)) / 32
    b.store(u, b.load(rate) * v * (1 - v))
    b.store(peak, om.reduce(v, "max"))
    b.store(n, b.load(n) + 1)
"""
RUN = "run model.py --backend numpy --shape 21x10 --boundary cyclic --set u=u.npy --set q.b=u.npy"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("model.py").write_text(MODEL)
    np.save("u.npy", np.random.default_rng(0).random((21, 10)))


def on_ranks(count, line, **options):
    return started(count, "-m", "orthotope", *line.split(), **options)


@pytest.mark.parametrize(("suffix", "number"), [(".nc", signal.SIGUSR1), (".zarr", signal.SIGTERM)])
def test_a_run_stops_at_a_signal_to_one_rank_and_resumes_on_fewer(suffix, number):
    line = f"{RUN} --every 97 --series run{suffix} --checkpoint state{suffix} --resume"
    process = on_ranks(4, f"{line} --steps 1e12")
    while not Path(f"run{suffix}").exists() and process.poll() is None:
        time.sleep(0.02)
    os.kill(max(int(each.stem) for each in Path().glob("*.rank")), number)
    stopped = finished(process)
    reached = int(xarray.load_dataset(f"state{suffix}")["n"])
    assert stopped.returncode == 128 + number, stopped.stderr
    assert stopped.stderr.count(f"Interrupted after step {reached}.") == 1

    total = reached + 200
    resumed = finished(on_ranks(3, f"{line} --steps {total} --picture u=u.png"))
    assert resumed.returncode == 0, resumed.stderr
    assert [resumed.stderr.count(each) for each in ("Resuming", "Mcell/s")] == [1, 1]
    alone = succeeds(f"{RUN} --every 97 --series one.nc --checkpoint last.nc --steps {total}")
    assert resumed.stdout == alone.stdout and Path("u.png").exists()
    for ours, theirs in ((f"run{suffix}", "one.nc"), (f"state{suffix}", "last.nc")):
        assert xarray.load_dataset(ours).equals(xarray.load_dataset(theirs))
    assert np.array_equal(xarray.load_dataset("last.nc")["q"][1], np.load("u.npy"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set u=absent.npy", "there is no file absent.npy"),
        ("--set rate=9", "'u' stopped being finite"),
        ("--set rate=9 --check", "gives -inf in the cell"),
    ],
)
def test_an_error_is_told_once(options, message):
    done = finished(on_ranks(2, f"{RUN} --steps 100 {options}"))
    assert done.returncode == 1 and done.stderr.count(message) == 1, done.stderr
    assert "Traceback" not in done.stderr


def test_an_error_on_one_rank_ends_the_job():
    last = "from mpi4py import MPI\nassert MPI.COMM_WORLD.rank == 0, 'too late'"
    Path("model.py").write_text(MODEL + last)
    done = finished(on_ranks(2, f"{RUN} --steps 1"))
    assert done.returncode and "Rank 1 ends the job" in done.stderr and "too late" in done.stderr


def test_runs_can_stay_apart():
    done = finished(on_ranks(2, f"{RUN} --steps 3 --no-mpi"))
    assert done.returncode == 0 and done.stdout.count("n = 3") == 2


def test_a_launcher_of_another_mpi_is_noticed(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    code = "from orthotope.cli.app import app\nsys.stderr = sys.stdout\n"
    code += f"app({[*RUN.split(), '--steps=1']})"
    assert "4 ranks were started, but mpi4py finds 1" in python(code).communicate()[0]
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    fails(f"{RUN} --steps 1", "extra [mpi]")


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="only Linux tells of the terminal")
def test_a_terminal_shows_one_bar(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    process, shown = on_ranks(2, f"{RUN} --steps 3000", stderr=theirs), b""
    os.close(theirs)
    with contextlib.suppress(OSError):  # which comes when the other end closes
        while more := os.read(ours, 4096):
            shown += more
    os.close(ours)
    assert finished(process).returncode == 0
    assert "━" in shown.decode() and len(re.findall(rb"\x1b\[\?25l", shown)) == 1
