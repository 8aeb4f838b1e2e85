"""Zarr stores hold what NetCDF files hold, as safely. xarray is the other reader."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr
from helpers.files import OPEN, machine, started

import orthotope as om
from orthotope.runtime.files import schema
from orthotope.testing import randomize
from orthotope.testing.comparison import differences, snapshot

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning:xarray")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(schema, "_BLOCK_BYTES", 100)


def holds(path, sim):
    (other := started(seed=9)).restore(path)
    return not differences(sim, snapshot(other), snapshot(sim), {})


def described():
    m = om.Machine("Sea", axes={"y": "m", "x": "m"})
    psi = m.array("psi", "complex64", attrs={"weight": np.float32(9)})
    m.array("v", faces="y", units="m/s"), m.array("wet", "bool"), m.table("log", 3, "uint16")
    time = m.scalar("time", units="days since 2000-01-01")

    @m.kernel
    def step(b):
        b.store(psi, 1j * b.load(psi)[0, 1])
        b.store(time, b.load(time) + 1)

    sim = m.build((5, 6), [om.Clamp(), "cyclic"], backend="numpy", domain=[(0, 1), (2, 4)])
    randomize(sim, 0)
    sim["time"] = 0
    return sim


@pytest.mark.parametrize("make", [started, described])
def test_xarray_reads_the_same_as_from_netcdf(make):
    for suffix in (".nc", ".zarr"):
        series = (sim := make()).series(f"run{suffix}")
        for number in range(3):
            sim.run("step")
            series.append(number)
        sim.save(f"state{suffix}")
        (again := make()).restore(f"state{suffix}")
        assert not differences(sim, snapshot(again), snapshot(sim), {})
    for name in ("run", "state"):
        ours, theirs = xarray.load_dataset(f"{name}.zarr"), xarray.load_dataset(f"{name}.nc")
        xarray.testing.assert_equal(ours, theirs)
        for key, each in theirs.variables.items():
            assert ours[key].attrs == {k: x for k, x in each.attrs.items() if k != "crc32"}
            assert ours[key].dtype == each.dtype


def test_a_restart_continues_bit_for_bit(backend, unoptimised):
    layout = om.Layout("F", components=2, stride=2)
    first, second = (machine().build((4, 5), OPEN, backend=backend, layout=layout) for _ in "12")
    randomize(first, 0)
    first.save("state.zarr/")
    assert holds("state.zarr", first)
    second.restore("state.zarr")
    for sim in (first, second):
        sim.run("step", 3)
    assert not differences(first, snapshot(first), snapshot(second), {})


def flip(path):
    data = bytearray(Path(path).read_bytes())
    data[1] ^= 4
    Path(path).write_bytes(data)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda: flip("state.zarr/q/c/1/0/0"), "damaged .*checksum"),
        (lambda: flip("state.zarr/calls/c"), "damaged .*checksum"),
        (lambda: os.remove("state.zarr/q/c/1/1/0"), "lacks the chunk q/c/1/1/0"),
        (lambda: shutil.rmtree("state.zarr/log"), "lacks the chunk log"),
        (lambda: os.truncate("state.zarr/log/c/0/0", 5), "damaged"),
        (lambda: os.truncate("state.zarr/zarr.json", 99), "damaged"),
        (lambda: os.remove("state.zarr/zarr.json"), "not a Zarr store"),
        (lambda: zarr.create_group("state.zarr", overwrite=True), "not written by Orthotope"),
        (lambda: shutil.rmtree("state.zarr"), "No such file"),
        (lambda: started((4, 6)).save("state.zarr"), "shape is"),
    ],
)
def test_a_bad_store_is_refused_by_cause(harm, message):
    started().save("state.zarr")
    harm()
    before = snapshot(sim := started(seed=1))
    with pytest.raises(om.OrthotopeError, match=message):
        sim.restore("state.zarr")
    assert not differences(sim, snapshot(sim), before, {})


def test_a_store_that_is_replaced_during_a_restore_is_noticed(monkeypatch):
    started().save("state.zarr")
    put = (sim := started(seed=1))._state.put
    monkeypatch.setattr(sim._state, "put", lambda *x: (put(*x), started(seed=2).save("state.zarr")))
    with pytest.raises(OSError, match="while it was read"):
        sim.restore("state.zarr")


def test_save_replaces_only_a_checkpoint_and_never_a_plain_folder():
    sim = started()
    sim.series("a.zarr").append(0)
    for name in ("b.zarr", "c.zarr"):
        os.mkdir(name)
        Path(name, "notes").write_text("mine")
    sim.series("d.zarr").append(0)
    os.mkdir("empty.zarr")
    for name in ("c.zarr", "d.zarr"):
        sim.save(name, overwrite=True)
    for name in ("a.zarr", "b.zarr", "empty.zarr") * 2:
        sim.save(name)
        assert holds(name, sim)
    names = ["a.1", "a", "b.1", "b", "c.1", "c", "d", "empty"]
    assert sorted(os.listdir()) == [f"{name}.zarr" for name in names]
    assert Path("c.1.zarr/notes").read_text() == "mine"


def test_a_netcdf_file_of_such_a_name_stays_one():
    shutil.copy(Path(__file__).with_name("checkpoint_format_1.nc"), "old.zarr")
    (sim := started((2, 3))).restore("old.zarr")
    sim.save("old.zarr")
    assert xarray.load_dataset("old.zarr", engine="netcdf4")["time"] == 0.1


@pytest.mark.parametrize("name", ["a\\b", "zarr.json"])
def test_a_name_that_cannot_be_a_folder_is_refused(name):
    with pytest.raises(OSError, match="cannot hold"):
        started(more=[name]).save("state.zarr")
    assert not os.listdir()


def at_every_change(monkeypatch, action):
    """What a kill would leave: a copy of the folder before each call that changes a name."""
    here, copies = Path.cwd(), []

    def copy():
        copies.append(shutil.copytree(here, here.with_name(f"{here.name}-{len(copies)}")))

    with monkeypatch.context() as patch:
        patch.setattr(schema, "_BLOCK_BYTES", 1000)
        with zarr.config.set({"async.concurrency": 1}):
            for name in ("rename", "replace"):
                call = getattr(os, name)
                patch.setattr(os, name, lambda *x, call=call: (copy(), call(*x))[1])
            action()
    copy()
    return copies


def test_a_kill_at_any_moment_of_a_save_leaves_the_old_checkpoint_or_the_new(monkeypatch):
    old, new, found = started(seed=1), started(seed=2), []
    old.save("state.zarr")
    copies = at_every_change(monkeypatch, lambda: new.save("state.zarr"))
    for path in (each / "state.zarr" for each in copies):
        found.append("old" if holds(path, old) else holds(path, new) and "new")
    assert found == ["old"] * (len(found) - 2) + ["new"] * 2
    between = copies[-3] / "state.zarr"
    assert not between.exists()
    with pytest.raises(OSError, match="cannot hold"):
        started(more=["a\\b"]).save(between)
    assert os.listdir(between.parent) == ["state.zarr"] and holds(between, old)


def test_a_kill_at_any_moment_of_a_resume_leaves_whole_snapshots(monkeypatch):
    sim, states = started(), []
    sim["q"], sim["time"] = np.arange(5), 0
    series = sim.series("run.zarr", "q", "calls")
    for number in range(3):
        if number == 1:
            sim.save("state.nc")
        series.append()
        states.append(sim["q"])
        sim.run("step")
    sim.restore("state.nc")
    lengths, resumed = [], sim.series("run.zarr", "q", "calls", resume=True)
    for each in at_every_change(monkeypatch, resumed.append):
        run = xarray.load_dataset(each / "run.zarr")
        lengths.append(length := run.sizes["time"])
        assert run["time"].values.tolist() == [0, 0.5, 1][:length]
        assert np.array_equal(run["q"], states[:length])
    assert list(dict.fromkeys(lengths)) == [3, 1, 2]
    assert not any(Path("run.zarr/q/c/2").rglob("0/0/0"))


@pytest.mark.parametrize("how", ["save", "append"])
def test_a_full_disk_is_explained_and_loses_nothing(monkeypatch, how):
    sim = started()
    write = {"save": lambda: sim.save("a.zarr"), "append": sim.series("a.zarr", "q").append}[how]
    sim["q"], sim["time"] = 1, 0
    write()
    sim["q"], sim["time"], sync, room = 2, 1, os.fsync, iter(range(2))

    def full(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "")
        sync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="the disk is full"):
        patch.setattr(os, "fsync", full)
        write()
    assert (xarray.load_dataset("a.zarr")["q"][..., 2:4, :] == 1).all()
    write()
    assert (xarray.load_dataset("a.zarr")["q"][-1, ..., 2:4, :] == 2).all()


def test_an_array_that_was_written_once_gains_the_time_when_it_changes():
    sim = started()
    sim["mask"] = True
    series = sim.series("run.zarr", "q", "mask")
    for number in range(2):
        series.append(number)
    assert xarray.load_dataset("run.zarr")["mask"].dims == ("axis1",)
    sim["mask"] = False
    for number in range(2, 4):
        series.append(number)
    run = xarray.load_dataset("run.zarr")
    assert run["mask"][:, 0].values.tolist() == [True, True, False, False]
    np.testing.assert_array_equal(run["q"], [sim["q"]] * 4)
