"""No file loses data: not to a second writer, a kill, a reader, or a script that is run again."""

import copy
import os
import signal
import sys
import threading
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
from helpers.files import started
from helpers.processes import output, python

import orthotope as om
from orthotope.runtime.files import schema

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counter(clock=False, name="Counter", size=4):
    """After n steps, u is n and v is -n."""
    m = om.Machine(name, 1)
    changes = {m.array("u"): 1, m.array("v"): -1} | ({m.scalar("time"): 1} if clock else {})

    @m.kernel
    def step(b):
        for static, change in changes.items():
            b.store(static, b.load(static) + change)

    return m.build(size, "cyclic", backend="numpy")


def record(sim, series, count):
    for _ in range(count):
        sim.run("step")
        series.append()


def steps_in(path):
    """Each snapshot must be whole."""
    with netCDF4.Dataset(path) as file:
        u, v, times = (file[name][:].filled(np.nan) for name in ("u", "v", "time"))
    assert (u == u[:, :1]).all() and (v == -u).all() and (np.diff(times) > 0).all()
    return u[:, 0].tolist()


HOLDER = """
sim = scaler().build(4, "cyclic", backend="numpy")
series = sim.series("run.nc")
series.append()
if not os.fork():  # a child that outlives its parent
    sys.stdin.read()
    os._exit(0)
print("holding", flush=True)
sys.stdin.read()
"""


def test_a_second_process_is_refused_until_the_first_dies():
    sim = counter()
    with python(HOLDER) as holder:
        try:
            assert holder.stdout.readline() == "holding\n"
            before = Path("run.nc").read_bytes()
            Path("link.nc").symlink_to("run.nc")
            for write in (sim.series("link.nc", overwrite=True).append, lambda: sim.save("run.nc")):
                with pytest.raises(FileExistsError, match="another process is writing"):
                    write()
            sim.save("beside.nc")
            assert Path("run.nc").read_bytes() == before
            assert xarray.load_dataset("run.nc")["time"].values.tolist() == [0]
        finally:
            holder.kill()
        holder.wait()
        record(sim, sim.series("run.nc"), 2)
    assert steps_in("run.nc") == [1, 2]
    assert sorted(os.listdir()) == ["beside.nc", "link.nc", "run.1.nc", "run.nc"]


def test_a_series_lets_go_of_its_file_when_it_is_dropped():
    series = counter().series("run.nc")
    series.append()
    del series
    output(python("scaler().build(4, 'cyclic', backend='numpy').save('run.nc', overwrite=True)"))
    assert os.listdir() == ["run.nc"]


def test_a_cell_that_is_run_again_keeps_the_old_series_and_retires_its_writer():
    sim, writers = counter(), []
    for _ in range(3):
        writers.append(sim.series("run.nc"))
        record(sim, writers[-1], 2)
    with pytest.raises(FileExistsError, match="taken over"):
        writers[1].append()
    assert [steps_in(x) for x in ("run.1.nc", "run.2.nc", "run.nc")] == [[1, 2], [3, 4], [5, 6]]
    record(sim, sim.series("run.nc", overwrite=True), 1)
    assert steps_in("run.nc") == [7] and not Path("run.3.nc").exists()


def test_threads_take_turns_at_one_series():
    series = counter().series("run.nc")
    threads = [threading.Thread(target=series.append) for _ in range(6)]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)
    assert steps_in("run.nc") == [0] * 6


def test_save_replaces_only_a_checkpoint():
    sim = counter()
    record(sim, sim.series("a.nc"), 2)
    Path("b.nc").write_text("notes")
    Path("c.nc").write_text("notes")
    Path("empty.nc").touch()
    sim.save("c.nc", overwrite=True)
    for name in ("a.nc", "b.nc", "c.nc", "empty.nc") * 2:
        sim.save(name)
        assert xarray.load_dataset(name)["u"].values.tolist() == [2] * 4
    assert sorted(os.listdir()) == ["a.1.nc", "a.nc", "b.1.nc", "b.nc", "c.nc", "empty.nc"]
    assert steps_in("a.1.nc") == [1, 2] and Path("b.1.nc").read_text() == "notes"


@pytest.mark.parametrize("name", ["state.nc", "n" * 200, "[a]*.nc"])
def test_the_next_write_removes_what_a_killed_save_left(name):
    Path(f".theirs.{'0' * 32}.part").touch()
    code = f"""
os.pwrite = lambda *_: os.kill(os.getpid(), 9)
scaler().build(4, "cyclic", backend="numpy").save({name!r})
"""
    assert python(code).wait() == -signal.SIGKILL
    assert [each.stat().st_size for each in Path().glob(".*.part")] == [0, 0]
    counter().save("other.nc")
    assert sorted(os.listdir()) == [f".theirs.{'0' * 32}.part", "other.nc"]


@pytest.mark.parametrize("clock", [False, True])
@pytest.mark.parametrize("source", [None, "other run", "sibling"])
def test_resuming_needs_a_restore_from_that_run(clock, source):
    counter(clock).save("other run")
    counter(clock).save("spin-up")
    for member in ("sibling", "run"):
        (sim := counter(clock)).restore("spin-up")
        record(sim, sim.series(f"{member}.nc"), 5 if member == "run" else 2)
        sim.save(member)
    before, sim = Path("run.nc").read_bytes(), counter(clock)
    if source:
        sim.restore(source)
    with pytest.raises(FileExistsError, match=r"5 snapshot.*not restored"):
        sim.series("run.nc", resume=True).append()
    assert Path("run.nc").read_bytes() == before


@pytest.mark.parametrize("clock", [False, True])
@pytest.mark.parametrize("saved_in", [0, 2])
@pytest.mark.parametrize(
    "order", ["run append save", "run save append", "append save run", "save append run"]
)
def test_a_resumed_loop_has_each_snapshot_once(clock, saved_in, order):
    def loop(sim, stop, saved_in=None):
        series = sim.series("run.nc", resume=True)
        for turn in range(int(sim["u"][0]), stop):
            save = (lambda: sim.save("state.nc")) if turn == saved_in else lambda: None
            acts = {"run": lambda: sim.run("step"), "append": series.append, "save": save}
            for act in order.split():
                acts[act]()

    loop(counter(clock), 5, saved_in)
    for stop in (4, 7):
        (sim := counter(clock)).restore("state.nc")
        loop(sim, stop)
        assert steps_in("run.nc") == [n + order.startswith("run") for n in range(stop)]


@pytest.mark.parametrize("clock", [False, True])
def test_a_simulation_goes_on_with_its_own_series(clock):
    sim = counter(clock)
    record(sim, first := sim.series("run.nc", resume=True), 1)
    record(sim, sim.series("run.nc", resume=True), 2)
    record(sim, first, 1)
    assert steps_in("run.nc") == [1, 2, 3, 4]


def test_snapshots_from_before_the_checkpoint_are_never_dropped():
    sim = counter(clock=True)
    record(sim, sim.series("run.nc"), 3)
    sim.save("state.nc")
    sim.restore("state.nc")
    with pytest.raises(FileExistsError, match="would drop 3"):
        sim.series("run.nc", resume=True).append(0)
    assert steps_in("run.nc") == [1, 2, 3]


def test_a_clock_that_stands_still_does_not_stop_a_resume():
    sim = counter(clock=True)
    series = sim.series("run.nc")
    for number in range(4):
        sim["u"] = number
        series.append()
        sim.save(f"{number}.nc")
    sim.restore("1.nc")
    sim["u"] = 9
    sim.series("run.nc", resume=True).append()
    assert xarray.load_dataset("run.nc")["u"][:, 0].values.tolist() == [0, 1, 9]


def test_files_without_ids_restore_and_resume():
    Path("run.nc").write_bytes((HERE / "series_format_1.nc").read_bytes())
    (sim := started((2, 3))).save("other run")
    sim.restore("other run")
    with pytest.raises(FileExistsError, match="not restored"):
        sim.series("run.nc", "q", resume=True).append(1)
    for name in ("run.nc", "new.nc") * 2:
        sim.restore(HERE / "checkpoint_format_1.nc")
        sim.series(name, "q", resume=True).append()
    for name, times in (("run.nc", [0, 0.1]), ("new.nc", [0.1])):
        q = xarray.load_dataset(name)["q"]
        assert q["time"].values.tolist() == times and np.array_equal(q[-1], sim["q"])


def at_every_write(monkeypatch, path, action):
    """What a kill would leave: the file before each call that changes it, and at the end."""
    found = []
    with monkeypatch.context() as patch:
        for name in ("pwrite", "ftruncate"):
            call = getattr(os, name)
            patch.setattr(
                os, name, lambda *x, call=call: (found.append(Path(path).read_bytes()), call(*x))[1]
            )
        # Reading the file here must not count as a reader, who would be made to wait.
        patch.setattr("orthotope.runtime.toolchain.locks._lease", lambda *_, **__: False)
        action()
    return list(dict.fromkeys([*found, Path(path).read_bytes()]))


# A node of the index holds 64 chunks. With 8 in a snapshot, the root splits, and later a leaf.
@pytest.mark.parametrize(("length", "saved"), [(8, 8), (15, 15), (9, 3)])
def test_a_kill_at_any_write_leaves_a_snapshot_whole_or_absent(monkeypatch, length, saved):
    monkeypatch.setattr(schema, "_BLOCK_BYTES", 8)
    sim = counter(clock=True, size=8)
    series = sim.series("run.nc")
    record(sim, series, saved)
    sim.save("state.nc")
    record(sim, series, length - saved)

    def resume(path, count):
        sim.restore("state.nc")
        record(sim, sim.series(path, resume=True), count)

    remains, lengths = at_every_write(monkeypatch, "run.nc", lambda: resume("run.nc", 1)), set()
    for number, data in enumerate(remains):
        (path := Path(f"killed{number}.nc")).write_bytes(data)
        lengths.add(len(steps := steps_in(path)))
        assert steps == list(range(1, len(steps) + 1))
        with h5py.File(path) as file:
            assert {len(file[name]) for name in ("u", "v", "time")} == {len(steps)}
        resume(path, 2)
        assert steps_in(path) == list(range(1, saved + 3))
    assert lengths == {length, saved, saved + 1} and len(remains) > 20


linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of readers")


@linux
def test_a_reader_keeps_the_file_as_it_was_when_opened(monkeypatch):
    monkeypatch.setattr(schema, "_BLOCK_BYTES", 8)
    sim = counter(size=8)
    record(sim, series := sim.series("run.nc"), 8)
    with netCDF4.Dataset("run.nc") as file:
        record(sim, series, 1)
        copy = os.stat("run.nc").st_ino
        record(sim, series, 1)
        assert os.stat("run.nc").st_ino == copy
        assert file["u"][:, 7].tolist() == list(range(1, 9))
        assert steps_in("run.nc") == list(range(1, 11))


READER = """
import netCDF4
last = 0
print("reading", flush=True)
while last < 40:
    with netCDF4.Dataset("run.nc") as file:
        u, v, time = (file[name][:].filled(np.nan) for name in ("u", "v", "time"))
    assert (u.T == time).all() and (v == -u).all() and time.tolist() == [*range(1, len(u) + 1)]
    last = len(u)
"""


@linux
def test_live_reads_find_whole_snapshots():
    sim = counter(clock=True)
    record(sim, series := sim.series("run.nc"), 1)
    reader = python(READER)
    try:
        assert reader.stdout.readline() == "reading\n"
        record(sim, series, 39)
        output(reader)
    finally:
        reader.kill()


def test_text_of_one_letter_is_text():
    sim = counter(name="M")
    record(sim, sim.series("r"), 2)
    sim.save("s")
    (sim := counter(name="M")).restore("s")
    record(sim, sim.series("r", resume=True), 1)
    assert steps_in("r") == [1, 2, 3]
    with pytest.raises(ValueError, match="from the machine 'M', not 'N'"):
        counter(name="N").restore("s")


@pytest.mark.parametrize("code", ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"])
def test_netcdfs_default_fill_is_data(code):
    m = om.Machine("Fills", 1)
    m.array("u", code), m.array("plain", code), m.scalar("s", code)
    sim, default = m.build(3, "cyclic", backend="numpy"), netCDF4.default_fillvals[code]
    series, rows = sim.series("run.nc", "u"), [[1, 2, 3], [1, default, 3]]
    for number in range(4):
        if number > 1:  # the number that stood for a missing one becomes data too
            with netCDF4.Dataset("run.nc") as file:
                rows.append([getattr(file["u"], "_FillValue", default), 0, 0])
        sim["u"] = np.array(rows[number], code)
        series.append()
        with netCDF4.Dataset("run.nc") as file:
            assert file["u"][:].tolist() == rows[: number + 1]
    sim["u"], sim["s"] = np.array(rows[1], code), default
    sim.save("state.nc")
    sim.restore("state.nc")
    with netCDF4.Dataset("state.nc") as file:
        assert (file["u"][:].tolist(), file["s"][...].tolist()) == (rows[1], default)
    data = xarray.load_dataset("state.nc")
    assert data["u"].values.tolist() == sim["u"].tolist() == rows[1] and data["plain"].dtype == code


def test_large_integers_are_exact_in_xarray():
    (m := om.Machine("Bits", 1)).array("u", "uint64")
    sim = m.build(2, "cyclic", backend="numpy")
    sim["u"] = np.array(bits := [2**64 - 2, 2**53 + 1], "uint64")
    sim.save("state.nc")
    assert xarray.load_dataset("state.nc")["u"].values.tolist() == bits


def test_a_series_that_began_after_the_checkpoint_is_kept_under_a_number():
    sim = counter()
    sim.save("first.nc")
    sim.save("second.nc")
    record(sim, sim.series("run.nc"), 3)
    again = counter()
    again.restore("first.nc")
    record(again, again.series("run.nc", resume=True), 1)
    assert xarray.load_dataset("run.nc")["u"][:, 0].values.tolist() == [1]
    assert xarray.load_dataset("run.1.nc")["u"][:, 0].values.tolist() == [1, 2, 3]


def test_a_checkpoint_of_a_copy_resumes_the_series():
    sim = counter()
    record(sim, series := sim.series("run.nc"), 2)
    copy.copy(sim).save("state.nc")
    record(sim, series, 2)
    again = counter()
    again.restore("state.nc")
    record(again, again.series("run.nc", resume=True), 1)
    assert xarray.load_dataset("run.nc")["u"][:, 0].values.tolist() == [1, 2, 3]
