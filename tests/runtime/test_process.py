"""What builds and runs do to their process: imports, rounding, forks, threads and leaks."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers.processes import build, output, python, scaled, scaler
from tools import ROOT

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTHOTOPE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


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
    script = ROOT / "tests/leaks.py"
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
