"""What a long run depends on: the cache, interruptions, threads, odd arrays and limits."""

import gc
import itertools
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from test_runtime import Toolchain, build, output, python, scaled, scaler

import orthotope as om
from orthotope import limits
from orthotope.runtime.toolchain import cache, host

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTHOTOPE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def keep(name, size=1000, age=None):
    path = cache.cached([name], ".bin", lambda path: path.write_bytes(bytes(size)))
    for each in path.parent.glob(f"{path.stem}.*") if age else ():
        os.utime(each, (time.time() - age,) * 2)
    return path


def test_the_cache_is_private(folder):
    keep("a")
    assert not any(each.stat().st_mode & 0o077 for each in [folder, *folder.iterdir()])


def test_what_others_could_have_written_is_never_loaded(folder):
    planted = keep("a")
    folder.chmod(0o777)
    assert keep("a", 5).stat().st_size == 5 and keep("a").parent.stat().st_mode & 0o777 == 0o700
    assert planted.exists() and folder.stat().st_mode & 0o777 == 0o777
    keep("a").parent.chmod(0o777)
    assert not cache.directory().is_relative_to(folder)


def test_the_cache_drops_what_was_used_longest_ago_and_nothing_else(folder, monkeypatch):
    old, used, newer = keep("old", age=900), keep("used", age=1000), keep("newer", age=800)
    theirs = [folder / "notes.txt", folder / f"{'a' * 32}.txt"]
    for each in theirs:
        each.write_text("mine")
    keep("used")
    monkeypatch.setenv("ORTHOTOPE_CACHE_SIZE", " 3.5 KiB")
    last = keep("last")
    assert [entry.path for entry in cache.entries()] in ([last, used, newer], [used, last, newer])
    assert not old.exists()
    assert len(cache.prune(0)) == 3 and set(folder.iterdir()) == set(theirs)
    monkeypatch.setenv("ORTHOTOPE_CACHE_SIZE", "lots")
    with pytest.raises(ValueError, match="'lots' is not a size"):
        keep("more")


def test_a_full_cache_disk_is_explained(folder):
    with pytest.raises(om.OrthotopeError, match=r"cache in .* No space left"):
        cache.cached(["a"], ".bin", lambda path: Path("/dev/full").write_bytes(b"x"))
    assert keep("a").stat().st_size == 1000


def test_a_kill_while_compiling_spoils_nothing(tmp_path, monkeypatch):
    toolchain = Toolchain(tmp_path).select(monkeypatch)
    kill = f'if mkdir {tmp_path}/once; then echo half > "$output"; kill -9 $PPID; exit; fi'
    toolchain.write_script(instead=kill)
    assert python("build()").wait() == -signal.SIGKILL
    assert scaled(build()) == [4, 6, 2]
    cache.prune(0)
    assert not os.listdir(toolchain.cache)


@pytest.mark.parametrize("name", ["forever", "nested"])
def test_ctrl_c_stops_an_endless_loop_between_calls(backend, name, ctrl_c):
    m = om.Machine("Endless", 1)
    u, count, never = m.array("u", "int64"), m.scalar("count", "int64"), m.scalar("never", "bool")

    @m.kernel
    def step(b):
        b.store(u, b.load(u)[1] + 1)
        b.store(count, b.load(count) + 1)

    m.loop("forever", step, 2**62, until=never)
    m.loop("nested", m.sequence("inner", step, m.loop("long", step, 2**40)), 2**20)
    sim = m.build(5, "cyclic", backend=backend)
    with pytest.raises(KeyboardInterrupt):
        ctrl_c(0.2)
        sim.run(name)
    assert np.all(sim["u"] == sim["count"])


def test_a_run_lets_other_threads_work():
    """Were the GIL held, this thread could never see the flag's start and end the native loop."""
    code = """
import threading
m = om.Machine("Waiting", 1)
u, count, done = m.array("u", "int64"), m.scalar("count", "int64"), m.scalar("done", "bool")
m.kernel(lambda b: [b.store(u, b.load(u)[1] + 1), b.store(count, b.load(count) + 1)], name="step")
sim = m.build(8, "cyclic", backend="cpp")
run = (sim._routine("step"), 2**62, done)
thread = threading.Thread(target=sim._engine.run, args=run, daemon=True)
thread.start()
while not sim["count"]:
    pass
sim["done"] = True
thread.join()
print("ended")
"""
    assert output(python(code)) == "ended"


def test_separate_simulations_build_run_and_save_in_separate_threads(tmp_path):
    def work(number):
        sim = scaler(factor=1).build(50_000, "cyclic", backend="cpp", threads=2)
        sim["u"], sim["offset"] = np.arange(50_000), number
        for _ in range(3):
            sim.run("step", 100)
            sim.save(tmp_path / f"{number}.nc")
            sim["u"] = 0
            sim.restore(tmp_path / f"{number}.nc")
        return sim["u"]

    with ThreadPoolExecutor(4) as pool:
        for number, u in enumerate(pool.map(work, range(4))):
            assert np.array_equal(u, np.roll(np.arange(50_000), -300) + 300 * number)


@on_linux
def test_builds_and_steps_leak_nothing():
    script = Path(__file__).with_name("leaks.py")
    done = subprocess.run([sys.executable, script, "60", "100000"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@on_linux
def test_the_code_of_a_dead_simulation_is_unloaded(folder, unoptimised):
    def loaded():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return {line.split()[-1] for line in lines if str(folder) in line}

    first = build()
    before, second = loaded(), build(factor=3)
    assert len(loaded() - before) == 1
    del second
    gc.collect()
    assert loaded() == before and scaled(first) == [4, 6, 2]


ODD = {
    "big-endian": lambda x: x.astype(">f8"),
    "big-endian integers": lambda x: x.astype(">i2"),
    "backwards": lambda x: x[::-1].copy()[::-1],
    "with gaps": lambda x: np.repeat(x, 3)[::3],
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), offset=1),
    "float16": lambda x: x.astype("float16"),
    "long double": lambda x: x.astype(np.longdouble),
    "a memoryview": memoryview,
}


def test_arrays_of_any_order_strides_and_type_are_assigned(backend):
    sim, data = scaler().build(5, "cyclic", backend=backend), np.array([3.0, -1, 4, 1, 5])
    for name, convert in ODD.items():
        sim["u"] = 0
        sim["u"] = convert(data)
        assert np.array_equal(sim["u"], data), name


def test_limits_say_how_much_was_asked_for(monkeypatch):
    m = om.Machine("Large", 1)
    u = m.array("u")
    with pytest.raises(ValueError, match="1,000,000,000 components, and the limit is 65,536"):
        m.array("q", components=10**9)
    routine = m.kernel(lambda b: b.store(u, b.load(u)[20_000][20_000]), name="far")
    with pytest.raises(ValueError, match=r"reaches 40,000 cells .* the limit is 32,768"):
        m.build(8, om.Clamp())
    m.build(8, "cyclic", backend="numpy")
    with pytest.raises(ValueError, match="131,072 calls, and the limit is 100,000"):
        for depth in range(60):
            routine = m.sequence(f"twice{depth}", routine, routine)
    monkeypatch.setattr(limits, "OPERATIONS", 100)
    with pytest.raises(ValueError, match="has 101 operations or more, and the limit is 100"):
        m.kernel(lambda b: b.store(u, sum(itertools.repeat(b.load(u)))), name="endless")


def test_what_would_take_too_long_or_too_much_memory_is_refused():
    m = om.Machine("Large", 3)
    u, q = m.array("u"), m.array("q", components=5000)
    routine = m.kernel(lambda b: b.store(q, b.load(q) / sum(b.load(q))), name="share")
    with pytest.raises(ValueError, match="nested 1,201 deep, and the limit is 1,200"):
        for depth in range(3000):
            routine = m.sequence(f"around{depth}", routine)
    with pytest.raises(ValueError, match="5,000 must be unrolled, and the limit is"):
        m.build((1, 1, 1), "cyclic", backend="cpp")
    sim = m.build((1, 1, 1), "cyclic", backend="numpy")
    sim["q"] = 3
    sim.run(routine)
    assert (sim["q"] == 1 / 5000).all()
    m.kernel(lambda b: b.store(u, (t := b.load(u)) + t[(30_000,) * 3]), name="far")
    with pytest.raises(ValueError, match="cells past the ends for this value, and the limit is"):
        m.build((4, 4, 4), om.Mirror("face"), backend="numpy")


@pytest.mark.parametrize("name", ["a\0b", "\x1b[31m", "\ud800", "\uffff"])
def test_a_name_that_no_file_can_hold_is_refused_at_the_declaration(name):
    m = om.Machine("Named", 1)
    for declare in [
        lambda: om.Machine(name, 1),
        lambda: m.array(name),
        lambda: m.array("q", components=[name]),
        lambda: m.kernel(lambda b: None, name=name),
        lambda: m.kernel(lambda b: b.name(1, name), name="step"),
    ]:
        with pytest.raises(ValueError, match="files and pictures cannot") as caught:
            declare()
        str(caught.value).encode()


@pytest.mark.parametrize(("backend", "needed"), [("numpy", "4 GiB"), ("cpp", "2 GiB")])
def test_a_state_past_a_containers_memory_is_refused_at_once(
    backend, needed, tmp_path, monkeypatch
):
    """On the CPU, the spare array is what does not fit."""
    files = {
        "proc/meminfo": f"MemAvailable: {2**26} kB",
        "proc/self/cgroup": "0::/job",
        "sys/fs/cgroup/job/memory.max": 2**31,
        "sys/fs/cgroup/job/memory.current": 2**30,
        "sys/fs/cgroup/job/memory.stat": f"active_file {2**28}\ninactive_file {2**28}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    build()  # so that the real processor is known
    monkeypatch.setattr(host, "_ROOT", tmp_path)
    with pytest.raises(MemoryError, match=f"at least {needed}: 1.5 GiB is available"):
        scaler().build(2**29 if backend == "numpy" else 2**27, "cyclic", backend=backend)
