"""Ranks give what one process gives. What each rank runs is in tests/ranks.py."""

import ctypes
import subprocess

import pytest
import xarray
from helpers.jobs import job, output
from helpers.processes import CXX, Toolchain
from tools import cupy_with_gpu

from orthotope.runtime.mpi.libraries import takes_device_memory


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
    [
        (4, "parts"),
        (4, "examples"),
        (3, "interrupted"),
        (3, "stops"),
        (8, "counted_messages"),
        (2, "long_messages"),
        (3, "bound"),
        (3, "checked"),
    ],
)
def test_on_several_ranks(ranks, case):
    assert output(ranks, case) == "ok\n"


@pytest.mark.parametrize(("backend", "aware"), [("cpp", "0"), ("cuda", "0"), ("cuda", "1")])
def test_the_interior_is_computed_during_the_exchange(backend, aware, monkeypatch, unoptimised):
    if aware == "1" and cupy_with_gpu():
        aware = ""  # only the shim's device memory suits any MPI
    monkeypatch.setenv("ORTHOTOPE_CUDA_AWARE_MPI", aware)
    assert output(2, "overlap", backend) == "ok\n"


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_files_pass_between_numbers_of_ranks(tmp_path, suffix):
    assert output(4, "files", tmp_path, suffix) == "ok\n"


def test_each_rank_writes_and_reads_its_own_chunks(tmp_path):
    assert output(4, "side_by_side", tmp_path) == "ok\n"


@pytest.mark.parametrize(("victim", "how"), [(0, "save"), (2, "save"), (1, "append")])
def test_a_rank_that_is_killed_during_a_write_leaves_the_last_file(tmp_path, victim, how):
    path = tmp_path / "state.zarr"
    assert job(3, "killed", path, victim, how).returncode
    with xarray.open_dataset(path) as file:
        assert file["u"].size == 90 * 40 and (file["u"] == 1).all()
    if how == "save":
        assert any(tmp_path.glob(".*.part/u/c/*/*")), "the write had not begun"
        assert output(2, "recovered", path) == "ok\n"
        assert [each.name for each in tmp_path.iterdir()] == ["state.zarr"]
    else:
        assert any(path.glob("u/c/1/*/*")), "the write had not begun"


def test_ranks_time_their_stages_and_their_messages(unoptimised):
    assert output(2, "profiled") == "ok\n"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", False),
        ("int MPIX_Query_cuda_support() { return 0; }", False),
        ("int MPIX_Query_cuda_support() { return 1; }", True),
        ("int MPIX_Query_cuda_support() { return 1; } bool opal_cuda_support = true;", True),
        ("int MPIX_Query_cuda_support() { return 1; } bool opal_cuda_support = false;", False),
    ],
)
def test_an_mpi_with_cuda_switched_off_gets_no_device_memory(tmp_path, source, expected):
    command = [*CXX.split(), "-shared", "-fPIC", "-x", "c++", "-", "-o", tmp_path / "mpi.so"]
    subprocess.run(command, input=f'extern "C" {{ {source} }}', text=True, check=True)
    assert takes_device_memory(ctypes.CDLL(tmp_path / "mpi.so")) is expected


def test_one_rank_compiles(tmp_path, monkeypatch):
    toolchain = Toolchain(tmp_path).select(monkeypatch)
    output(4, "compiling")
    assert len(toolchain.log.read_text().splitlines()) == 1


@pytest.mark.parametrize(
    ("how", "messages"),
    [
        ("name", ["Rank 1 ends", "no static 'w'"]),
        ("shape", ["Rank 0 ends", "cannot be -8"]),
        ("constant", ["out of step", "with kernels of checksum"]),
        ("exit", ["bad input", "out of step", "to exit"]),
        ("scalar", ["out of step", "assign 0.0 to 'rate'", "assign 1.0 to 'rate'"]),
        ("finalize", ["out of step", "to read 'u'", "to exit"]),
        ("alone", ["out of step", "to read 'u'", "to run 'step' for 5 step(s)"]),
    ],
)
def test_an_error_on_one_rank_ends_the_job(how, messages):
    done = job(2, "failure", how)
    assert done.returncode and all(each in done.stderr for each in messages), done.stderr
