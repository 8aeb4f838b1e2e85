"""Checkpoints and series. netCDF4, which shares no code with the writer, is the other reader."""

import os
import signal
import time
import tracemalloc
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray
from helpers.files import OPEN, machine, started
from helpers.processes import output, python

import orthotope as om
from orthotope.runtime.files import schema
from orthotope.testing import randomize
from orthotope.testing.comparison import differences, snapshot

HERE = Path(__file__).parent


def assert_same(one, other):
    assert not differences(one, snapshot(one), snapshot(other), {})


@pytest.fixture
def saved(tmp_path):
    started().save(tmp_path / "state.nc")
    return tmp_path / "state.nc"


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(schema, "_BLOCK_BYTES", 24)


@pytest.mark.parametrize("layout", [None, om.Layout("F", components=2, stride=2)])
def test_a_restart_continues_bit_for_bit(backend, layout, tmp_path, small_blocks, unoptimised):
    first, second = (machine().build((6, 7), OPEN, backend=backend, layout=layout) for _ in "12")
    randomize(first, 0)
    first.run("step", 2)
    first.save(tmp_path / "state.nc")
    plain = started((6, 7))
    plain.restore(tmp_path / "state.nc")
    assert_same(plain, first)
    second.restore(str(tmp_path / "state.nc"))
    for sim in (first, second):
        sim.run("step", 3)
    assert_same(first, second)


def test_a_file_of_format_1_opens():
    sim = started((2, 3))
    sim.restore(HERE / "checkpoint_format_1.nc")
    assert np.array_equal(sim.read("q", margins=True), np.arange(30).reshape(2, 5, 3) / 4)
    assert sim["mask"].tolist() == [True, False, True]
    assert (sim["time"], sim["calls"]) == (0.1, 2**64 - 1)
    assert sim["log"].tolist() == [[-32767, 1], [2, 3], [4, 5]]


def test_a_series_of_format_1_continues(tmp_path):
    path = tmp_path / "series.nc"
    path.write_bytes((HERE / "series_format_1.nc").read_bytes())
    sim = started((2, 3))
    sim["q"] = 7
    sim.series(path, "q", resume=True).append(2)
    with netCDF4.Dataset(path) as file:
        assert file["time"][:].tolist() == [0, 1, 2]
        assert file["q"][:, 1, 1, 2].tolist() == [5, 6, 7]


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
def test_xarray_sees_named_dimensions_margins_and_scalars(saved, engine):
    sim = started()
    with xarray.open_dataset(saved, engine=engine) as file:
        assert file["q"].dims == ("q_component", "axis0", "axis1")
        assert file["axis0"].values.tolist() == [-2, -1, 0, 1, 2, 3, 4]
        assert file.attrs["orthotope_format"] == 2 and file["mask"].dtype == bool
        for name in sim:
            np.testing.assert_array_equal(file[name], sim.read(name, margins=True))


def test_to_xarray_has_the_interior_and_the_components_names():
    sim = started()
    data = sim.to_xarray()
    np.testing.assert_array_equal(data["q"].sel(q_component="g"), sim["q"][1])
    assert data["axis0"].values.tolist() == [0, 1, 2, 3] and data["calls"] == sim["calls"]


def test_any_text_names_a_static(tmp_path):
    names = [
        "axis0",
        "a/b",
        "a_b",
        " x ",
        "ρ",
        "\n",
        "q_component",
        "_Netcdf4Dimid",
        "é",
        "e\u0301",
    ]
    sims = [started(seed=k, name='"/\t', more=[*names, "n" * 300]) for k in (0, 1)]
    sims[0].save(tmp_path / "state.nc")
    sims[0].series(tmp_path / "series.nc").append(0)
    sims[1].restore(tmp_path / "state.nc")
    assert_same(*sims)
    for name in ("state.nc", "series.nc"):
        with netCDF4.Dataset(tmp_path / name) as file:
            assert {"a_b", "ρ"} < set(file.variables) and not file.groups


def refused(path, message, sim=None):
    sim = sim or started(seed=1)
    before = snapshot(sim)
    with pytest.raises(om.OrthotopeError, match=message) as caught:
        sim.restore(path)
    assert isinstance(caught.value, OSError)
    assert not differences(sim, snapshot(sim), before, {})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": (4, 6)}, r"shape is \(4, 5\), not \(4, 6\)"),
        ({"reach": 2}, "margins are"),
        ({"name": "Other"}, "from the machine 'Mixed', not 'Other'"),
        ({"dtype": "float64"}, "'q' is float32 .* not float64"),
        ({"colours": ("g", "r")}, r'\["r", "g"\], not .*\["g", "r"\]'),
        ({"more": ["p"]}, "lacks 'p'"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(saved, change, message):
    refused(saved, message, started(seed=1, **change))


def test_a_profile_along_another_axis_is_refused(tmp_path):
    sims = []
    for axis in (0, 1):
        (m := om.Machine("Profile", 2)).array("p", axes=(axis,))
        sims.append(m.build((3, 3), "cyclic", backend="numpy"))
    sims[0].save(tmp_path / "state.nc")
    refused(tmp_path / "state.nc", r"lies along \['axis0'\], not \['axis1'\]", sims[1])


@pytest.mark.parametrize("times", [[0, 0, 0], [0, -1, -2]])
def test_resuming_drops_nothing_without_a_restore(tmp_path, times):
    series = started().series(tmp_path / "series.nc", "q")
    for each in times:
        series.append(each)
    with pytest.raises(FileExistsError, match="not restored"):
        started().series(tmp_path / "series.nc", "q", resume=True).append(times[-1])
    assert xarray.load_dataset(tmp_path / "series.nc")["time"].values.tolist() == times


def test_foreign_files_are_refused_by_cause(saved, tmp_path):
    other = tmp_path / "other.nc"
    refused(other, "No such file")
    refused(tmp_path, "directory")
    np.save(other.with_suffix(".npy"), np.array([{}], object))
    refused(other.with_suffix(".npy"), "not a NetCDF-4 file")
    xarray.Dataset({"q": ("x", [1.0])}).to_netcdf(other)
    refused(other, "not written by Orthotope")
    started().series(other).append(0)
    refused(other, "a series of snapshots, not a checkpoint")
    started(more=["p"]).save(other)
    refused(other, "also has 'p'")
    with netCDF4.Dataset(saved, "a") as file:
        file.orthotope_format = 3
    refused(saved, "has format 3")


@pytest.mark.parametrize("share", [0, 0.0003, 0.001, 0.5, 0.999])
def test_a_cut_file_is_refused(saved, share):
    os.truncate(saved, int(saved.stat().st_size * share))
    refused(saved, "cut short")


@pytest.mark.parametrize("name", ["q", "calls", "log"])
def test_one_wrong_bit_is_noticed(saved, name):
    sim = started()
    sim["calls"] = 0x123456789ABCDEF
    sim.save(saved)
    data = bytearray(saved.read_bytes())
    data[data.index(np.array(sim.read(name, margins=True)).tobytes()) + 1] ^= 4
    saved.write_bytes(data)
    refused(saved, "damaged")


def test_restoring_reaches_a_bound_array_unless_it_is_read_only(saved):
    sim, mask = started(seed=1), np.zeros(5, bool)
    sim.bind("mask", mask)
    sim.restore(saved)
    assert np.array_equal(mask, started()["mask"]) and mask.any()
    sim["calls"], mask.flags.writeable = 5, False
    sim.bind("mask", mask)
    with pytest.raises(ValueError, match="read-only"):
        sim.restore(saved)
    assert sim["calls"] == 5


def test_saving_keeps_a_link_and_its_targets_mode(saved, tmp_path):
    saved.chmod(0o640)
    (link := tmp_path / "link.nc").symlink_to(saved)
    started(seed=2).save(link)
    (sim := started()).restore(saved)
    assert_same(sim, started(seed=2))
    assert link.is_symlink() and saved.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(("path", "message"), [("absent/a.nc", "No such file"), (".", "folder")])
def test_a_path_that_cannot_be_written_is_explained(tmp_path, path, message):
    with pytest.raises(OSError, match=f"cannot be written: .*{message}"):
        started().save(tmp_path / path)


BIG = """
sim = scaler().build(3_000_000, "cyclic", backend="numpy")
sim["u"] = 1
series = sim.series(os.environ["FOLDER"] + "/series.nc", "u")
write = {{"save": lambda: sim.save(os.environ["FOLDER"] + "/state.nc"), "append": series.append}}
write = write["{how}"]
write()
sim["u"] = 2
"""


def assert_old_file_is_good(folder, how):
    with netCDF4.Dataset(folder / ("state.nc" if how == "save" else "series.nc")) as file:
        assert file["u"].size == 3_000_000 and np.all(file["u"][:] == 1)


@pytest.mark.parametrize("how", ["save", "append"])
def test_a_full_disk_is_explained_and_loses_nothing(tmp_path, how):
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (ROOM, -1))
try:
    write()
except om.OrthotopeError as error:
    print(error)
""".replace("ROOM", str(10**7 if how == "save" else 3 * 10**7))
    assert "the disk is full" in output(python(BIG.format(how=how) + code, FOLDER=str(tmp_path)))
    assert_old_file_is_good(tmp_path, how)
    assert [each.stat().st_size < 25e6 for each in tmp_path.iterdir()] == [True]


@pytest.mark.parametrize("how", ["save", "append"])
def test_a_kill_while_writing_leaves_the_old_file_good(tmp_path, how):
    code = """
gather, calls = sim._state.gather, iter(range(3))
sim._state.gather = lambda *what: os.kill(os.getpid(), 9) if next(calls) == 2 else gather(*what)
write()
"""
    assert python(BIG.format(how=how) + code, FOLDER=str(tmp_path)).wait() == -signal.SIGKILL
    assert_old_file_is_good(tmp_path, how)
    if how == "save":
        assert len(list(tmp_path.glob(".*.part"))) == 1
        started().save(tmp_path / "state.nc")
        assert os.listdir(tmp_path) == ["state.nc"]


def test_ctrl_c_at_any_moment_leaves_a_series_whole(tmp_path, small_blocks, ctrl_c):
    sim = started()
    (series := sim.series(tmp_path / "series.nc", "q")).append(0)
    for delay in np.linspace(0.001, 0.06, 12):
        with pytest.raises(KeyboardInterrupt):
            ctrl_c(delay)
            for _ in range(1000):
                series.append(time.time())
        with netCDF4.Dataset(tmp_path / "series.nc") as file:
            np.testing.assert_array_equal(file["q"][-1], sim["q"])


def test_a_series_grows_while_it_is_open_elsewhere_and_resumes(tmp_path, small_blocks):
    sim, path, states = started(), tmp_path / "series.nc", []
    sim["time"] = 0
    path.write_text("replaced")
    series = sim.series(path, "q", "mask")
    for number in range(4):
        if number == 2:
            sim.save(tmp_path / "state.nc")
        series.append()
        states.append(sim["q"])
        with netCDF4.Dataset(path):
            series.append(sim["time"] + 0.25)
        sim.run("step")
    sim.restore(tmp_path / "state.nc")
    sim["q"] = 7
    sim.series(path, "q", "mask", resume=True).append(1.0)
    with xarray.open_dataset(path) as file:
        assert file["time"].values.tolist() == [0, 0.25, 0.5, 0.75, 1]
        np.testing.assert_array_equal(file["q"][::2], [*states[:2], sim["q"]])
    with pytest.raises(ValueError, match="also has 'mask'"):
        sim.series(path, "q", resume=True).append()
    with pytest.raises(TypeError, match="time cannot be 'noon'"):
        series.append("noon")


def test_a_series_holds_less_than_one_snapshot_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(schema, "_BLOCK_BYTES", 2**17)
    sim = started((500, 500))
    (series := sim.series(tmp_path / "series.nc", "q")).append(0)
    tracemalloc.start()
    for number in range(1, 5):
        series.append(number)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sim["q"].nbytes / 2
