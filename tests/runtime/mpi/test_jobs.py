"""Ranks give what one process gives. What each rank runs is in tests/ranks.py."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers.processes import Toolchain
from tools import ROOT, cupy_with_gpu


def job(ranks, *arguments):
    mpiexec = Path(sys.executable).with_name("mpiexec")
    command = [mpiexec if mpiexec.exists() else "mpiexec", "-n", str(ranks), sys.executable]
    command += [ROOT / "tests/ranks.py", *map(str, arguments)]
    polite = os.environ | {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}  # there are more ranks than cores
    return subprocess.run(
        command, env=polite, capture_output=True, text=True, timeout=600, check=False
    )


def output(ranks, *arguments):
    done = job(ranks, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("ranks", "backend", "first", "count", "sizes"),
    [
        (2, "numpy", 0, 10, [1, 2]),
        (8, "numpy", 50, 1, [3, 4, 6, 8]),
        (2, "cpp", 100, 2, [2]),
        (2, "cuda", 200, 1, [2]),
    ],
)
def test_random_programs_equal_one_process(ranks, backend, first, count, sizes):
    shown = output(ranks, "random_programs", backend, first, count, *sizes)
    assert int(shown.split()[0]) >= count


@pytest.mark.parametrize(("ranks", "backend", "count"), [(3, "numpy", 16), (2, "cpp", 2)])
def test_derivatives_equal_one_process(ranks, backend, count, unoptimised):
    assert int(output(ranks, "derivatives", backend, 2, count).split()[0]) >= count / 2


@pytest.mark.parametrize(("ranks", "backend"), [(3, "numpy"), (2, "cpp")])
def test_solvers_take_the_iterations_of_one_process(ranks, backend, unoptimised):
    assert output(ranks, "solvers", backend) == "ok\n"


@pytest.mark.parametrize(
    ("ranks", "case"),
    [(4, "parts"), (4, "examples"), (3, "interrupted"), (3, "stops"), (8, "counted_messages")],
)
def test_on_several_ranks(ranks, case):
    assert output(ranks, case) == "ok\n"


@pytest.mark.parametrize(("backend", "aware"), [("cpp", "0"), ("cuda", "0"), ("cuda", "1")])
def test_the_interior_is_computed_during_the_exchange(backend, aware, monkeypatch, unoptimised):
    if aware == "1" and cupy_with_gpu():
        aware = ""  # only the shim's device memory suits any MPI
    monkeypatch.setenv("ORTHOTOPE_CUDA_AWARE_MPI", aware)
    assert output(2, "overlap", backend) == "ok\n"


def test_files_pass_between_numbers_of_ranks(tmp_path):
    assert output(4, "files", tmp_path) == "ok\n"


def test_one_rank_compiles(tmp_path, monkeypatch):
    toolchain = Toolchain(tmp_path).select(monkeypatch)
    output(4, "compiling")
    assert len(toolchain.log.read_text().splitlines()) == 1


@pytest.mark.parametrize(
    ("how", "messages"),
    [
        ("name", ["Rank 1 ends", "no static 'w'"]),
        ("shape", ["Rank 0 ends", "cannot be -8"]),
        ("exit", ["bad input", "out of step", "to exit"]),
        ("scalar", ["out of step", "assign 0.0 to 'rate'", "assign 1.0 to 'rate'"]),
        ("finalize", ["out of step", "to read 'u'", "to exit"]),
        ("alone", ["out of step", "to read 'u'", "to run 'step' for 5 step(s)"]),
    ],
)
def test_an_error_on_one_rank_ends_the_job(how, messages):
    done = job(2, "failure", how)
    assert done.returncode and all(each in done.stderr for each in messages), done.stderr
