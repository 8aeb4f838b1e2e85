"""OpenMP's settings, with g++'s runtime and with Clang's. Each is read once, by a new process."""

import os
import subprocess
import sys

import pytest

import orthotope as om

CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
PRELUDE = """
import os, subprocess, sys
import orthotope as om

m = om.Machine("Count", ndim=1)
u = m.array("u")
m.kernel(lambda b: b.store(u, b.load(u)[1] + 1), name="step")

def run(**options):
    sim = m.build(2**22, "cyclic", backend="cpp", **options)
    sim.run("step", 3)
    assert (sim["u"] == 3).all()
    return sim
def planned_threads(sim):
    return {tiling.threads for each in sim._engine.plan.tilings.values() for tiling in each}
"""
BINDINGS = [
    {"OMP_PROC_BIND": "true"},
    {"OMP_PLACES": "threads"},
    {"GOMP_CPU_AFFINITY": " ".join(map(str, CORES))},
]

pytestmark = pytest.mark.usefixtures("each_compiler")
on_several_cores = pytest.mark.skipif(len(CORES) < 2, reason="needs two cores, and affinities")


def run(*command, **variables):
    others = {k: v for k, v in os.environ.items() if k not in ("OMP_NUM_THREADS", "OMP_PLACES")}
    done = subprocess.run(command, env=others | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def python(code, **variables):
    return run(sys.executable, "-c", PRELUDE + code, **variables)


@on_several_cores
@pytest.mark.parametrize("binding", BINDINGS, ids=min)
def test_binding_leaves_all_cores_to_later_builds_and_to_children(binding):
    code = f"""
from concurrent.futures import ThreadPoolExecutor
from orthotope.runtime.toolchain import host

threads = host.usable_threads()

def work():
    for _ in range(2):
        assert planned_threads(run()) == {{threads}}
        child = [sys.executable, "-c", "import os; print(sorted(os.sched_getaffinity(0)))"]
        assert subprocess.check_output(child, text=True) == "{CORES}\\n"

work()
ThreadPoolExecutor().submit(work).result()
if not (child := os.fork()):
    work()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
    python(code, **binding)


@on_several_cores
def test_binding_holds_for_every_thread_during_each_call():
    code = '''
import ctypes
from orthotope.runtime.toolchain.compiler import Compiler

library = Compiler.find().library("""
#include <omp.h>
#include <sched.h>
extern "C" void count_cores(int* counts) {
  #pragma omp parallel num_threads(2)
  {
    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    counts[omp_get_thread_num()] = CPU_COUNT(&cores);
  }
}""", "strict")
for _ in range(2):
    library.count_cores(counts := (ctypes.c_int * 2)())
    print(*counts, len(os.sched_getaffinity(0)))
'''
    shown = python(code, OMP_PROC_BIND="true", OMP_PLACES="threads")
    assert shown == f"1 1 {len(CORES)}\n" * 2


MOST = max(os.cpu_count(), 256)


@pytest.mark.parametrize(
    ("argument", "variable", "threads"),
    [(100_000, "1", MOST), (2**70, "1", MOST), (None, "100000", MOST), (2, "100000", 2)],
)
def test_too_many_threads_give_the_answer(argument, variable, threads):
    shown = python(f"print(*planned_threads(run(threads={argument})))", OMP_NUM_THREADS=variable)
    assert int(shown) == threads


@pytest.mark.parametrize("threads", [None, 2**40])
def test_too_many_threads_give_the_answer_in_an_export(threads, each_compiler, tmp_path):
    m = om.Machine("Count", ndim=1)
    u = m.array("u")
    m.kernel(lambda b: b.store(u, b.load(u)[1] + 1), name="step")
    tiled = om.Schedule(tile=(8,))  # then any work is enough to wake a thread
    folder = m.export(tmp_path / "Count", 2**20, "cyclic", threads=threads, schedule=tiled)
    main, program = tmp_path / "main.cpp", tmp_path / "main"
    main.write_text("int main() { Count sim; sim.step(); return sim.u(77) != 1; }")
    flags = ["-std=c++17", "-fopenmp", "-include", folder / "Count.cpp"]
    run(each_compiler, *flags, main, "-o", program)
    run(program, OMP_NUM_THREADS="100000")
