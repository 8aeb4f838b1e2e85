"""`orthotope run` loses no results, and goes on only with the run that it began."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray
from helpers.commands import fails, scalars, succeeds

import orthotope as om
from orthotope.builder.ir.fingerprint import fingerprint

MODEL = """
import orthotope as om

m = om.Machine("M", ndim=1)
u, w, done = m.array("u"), m.array("w"), m.scalar("done", "bool")
rate = m.scalar("rate", initial=1)


@m.kernel
def start(b):
    b.store(u, 1.001)


@m.kernel
def step(b):
    old = b.load(u)
    first, _ = om.scan(lambda c, x: (c[0] + x, c[1] * x), old[1], (0.0, 1.0), axis=0)
    b.store(u, old * old * b.load(rate))
    b.store(w, first)
    b.store(done, om.reduce(old, "min") < 0)
"""
RUN = "run model.py --backend numpy --shape 3 --boundary cyclic --setup start"
RESUME = f"{RUN} --checkpoint state.nc --resume"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("model.py").write_text(MODEL)


def test_a_blow_up_ends_the_run_and_spares_the_checkpoint():
    line = f"{RESUME} --series run.nc"
    succeeds(f"{line} --steps 10")
    before = Path("state.nc").read_bytes()
    fails(f"{line} --steps 30", "'u' stopped being finite between steps")
    assert Path("state.nc").read_bytes() == before
    # 1.001 ** 2**19 is 4e227, and its square overflows.
    fails(f"{line} --steps 30 --every 1", "between steps 19 and 20")
    assert xarray.load_dataset("state.nc").attrs["run_step"] == 19
    assert np.isfinite(xarray.load_dataset("run.nc")["u"]).all()
    succeeds(f"{line} --steps 30 --allow-nan")
    assert np.isinf(xarray.load_dataset("state.nc")["u"]).all()


def test_a_blow_up_ends_a_run_that_has_no_number_of_steps():
    fails(f"{RUN} --until done", "'u' stopped being finite")


def test_check_counts_from_the_first_start():
    Path("model.py").write_text(MODEL.replace("b.store(w, first)", ""))
    succeeds(f"{RESUME} --steps 10")
    fails(f"{RESUME} --steps 30 --check", "in step 20 of")


def test_the_same_command_cannot_run_twice_at_once():
    line = f"{RESUME} --set rate=0 --series run.nc"
    command = [sys.executable, "-m", "orthotope", *line.split(), "--steps", "1e12"]
    succeeds(f"{line} --steps 1")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        try:
            assert first.stderr.readline() == "Resuming from step 1.\n"
            fails(f"{line} --steps 2", "another process is writing state.nc")
            fails(f"{RUN} --steps 2 --series run.nc", "another process is writing run.nc")
        finally:
            first.kill()
    succeeds(f"{line} --steps 2")
    assert xarray.load_dataset("run.nc")["time"].values.tolist() == [0, 1, 2]
    assert not [name for name in os.listdir() if name.startswith(".")]


def test_a_new_run_keeps_the_old_series_unless_told():
    def times(name):
        return xarray.load_dataset(name)["time"].values.tolist()

    succeeds(f"{RUN} --series run.nc --steps 1")
    line = f"{RUN} --series run.nc --checkpoint state.nc"
    assert "kept as run.1.nc" in succeeds(f"{line} --steps 3").stderr
    assert (times("run.1.nc"), times("run.nc")) == ([0, 1], [0, 3])
    succeeds(f"{line} --steps 2 --overwrite")
    assert times("run.nc") == [0, 2] and not Path("run.2.nc").exists()
    assert xarray.load_dataset("state.nc").attrs["run_step"] == 2

    fails(f"{RUN} --series run.1.nc --steps 3 --checkpoint a.nc --resume", "no checkpoint")
    succeeds(f"{RUN} --series other.nc --steps 5")
    fails(f"{RESUME} --series other.nc --steps 4 --checkpoint-every 1", "not restored")
    assert times("other.nc") == [0, 5] and xarray.load_dataset("state.nc").attrs["run_step"] == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("old * old *", "old * old * 2 *"),
        ("old * old", "old + old"),
        ("old[1]", "old[-1]"),
        ('"min"', '"max"'),
        ("c[0] + x", "c[1] + x"),
        ("first, _", "_, first"),
        ("b.store(w, first)", ""),
        ("1.001", "1.002"),
        ("initial=1", "initial=2"),
    ],
)
def test_an_edit_is_noticed(old, new):
    succeeds(f"{RESUME} --steps 1")
    Path("model.py").write_text(MODEL.replace(old, new))
    fails(f"{RESUME} --steps 2", "--accept-edits")
    succeeds(f"{RESUME} --steps 2 --accept-edits")
    assert scalars(f"{RESUME} --steps 3")["rate"] == "1.0"


def test_names_places_comments_and_the_order_of_stores_are_no_edit():
    succeeds(f"{RESUME} --steps 1")
    text = MODEL.replace("old", "before").replace("\n\n", "\n\n# A remark.\n")
    text = text.replace("    b.store(w, first)\n", "") + "    b.store(w, first)\n"
    Path("moved.py").write_text(text + "m.kernel(lambda b: b.store(w, 0), name='unused')\n")
    succeeds(f"{RESUME.replace('model.py', 'moved.py')} --steps 2")
    assert xarray.load_dataset("state.nc")["u"].values == pytest.approx([1.001**4] * 3)


def test_a_fingerprint_lasts_from_release_to_release():
    """If it changes, every user's --resume asks for --accept-edits."""
    u = (m := om.Machine("Pinned", 1)).array("u")
    step = m.kernel(lambda b: b.store(u, 0.5 * b.load(u)[1]), name="step")
    assert fingerprint([step]) == "607e5be6ecc36c1bf78a9c0ea627fc2d"


def test_a_checkpoint_without_a_fingerprint_resumes():
    line = f"{RESUME} --series run.nc --every 1"
    succeeds(f"{line} --steps 2")
    for name, added in (("state.nc", "run series_lengths run_code"), ("run.nc", "id run")):
        with h5py.File(name, "r+") as file:
            for each in added.split():
                del file.attrs[each]
    for steps in (3, 4):
        succeeds(f"{line} --steps {steps}")
    run = xarray.load_dataset("run.nc")
    assert run["u"].values[:, 0] == pytest.approx([1.001**2**n for n in range(5)])
