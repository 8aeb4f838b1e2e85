"""The cache of compiled code: its keys, its size, and what may go wrong in it."""

import os
import shlex
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from helpers.processes import Toolchain, build, output, python, scaled, scaler
from numpy.testing import assert_array_equal

import orthotope as om
from orthotope.runtime.toolchain import cache, host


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


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"dtype": "float32"}, [4, 6, 2]),
        ({"factor": 2 + 2**-51}, [(2 + 2**-51) * x for x in (2, 3, 1)]),
        ({"boundary": om.Clamp()}, [4, 6, 6]),
        ({"math": "strict"}, [4, 6, 2]),
    ],
    ids=["type", "last bit of a constant", "boundary", "math"],
)
def test_a_changed_program_is_compiled_again(warm, change, expected):
    assert scaled(build(**change)) == expected
    assert len(warm.commands) == 1


def test_flags_in_cxx_reach_the_compiler_and_the_key(warm, monkeypatch):
    monkeypatch.setenv("CXX", f"{shlex.quote(str(warm.script))} -DMY_FLAG")
    assert scaled(build()) == [4, 6, 2]
    [command] = warm.commands
    assert "-DMY_FLAG" in command.split()


def test_a_new_compiler_under_the_old_name_compiles_again(warm):
    warm.write_script("# the next version")
    assert scaled(build()) == [4, 6, 2]
    assert len(warm.commands) == 1


def test_another_processor_compiles_again(warm, monkeypatch):
    monkeypatch.setattr(host, "instruction_set", lambda: "another node of the cluster")
    assert scaled(build()) == [4, 6, 2]
    assert len(warm.commands) == 1


@pytest.mark.parametrize("size", [1, 4, 1000])
def test_a_new_shape_or_scalar_compiles_nothing(warm, size):
    sim = scaler().build(size, "cyclic", backend="cpp", threads=1)
    for offset in (0.5, -7):
        sim["offset"] = offset
        assert_array_equal(scaled(sim), 2 * np.roll(np.arange(1, size + 1), -1) + offset)
    assert warm.commands == []


def test_processes_that_build_at_once_share_one_compilation(cold):
    code = "print('ready', flush=True)\ninput()\nprint(scaled(build()))"
    processes = [python(code, PYTHONHASHSEED=str(seed)) for seed in range(4)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 4
    for process in processes:
        print("go", file=process.stdin, flush=True)
    results = [output(process) for process in processes]
    assert results == ["[4.0, 6.0, 2.0]"] * 4
    assert len(cold.commands) == 1


def test_a_truncated_library_is_built_again(cold):
    # In other processes: this one would crash if a library that it had loaded were cut short.
    assert output(python("print(scaled(build()))")) == "[4.0, 6.0, 2.0]"
    [library] = cold.cache.glob("*.so")
    os.truncate(library, library.stat().st_size // 2)
    assert output(python("print(scaled(build()))")) == "[4.0, 6.0, 2.0]"
    assert len(cold.commands) == 2


@pytest.mark.parametrize("backend", ["cpp", "auto"])
def test_a_failed_build_is_reported_and_not_taken_as_done(cold, backend, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cold.sabotage.touch()
    with pytest.raises(om.OrthotopeError, match="the disk is full") as caught:
        scaler().build(3, "cyclic", backend=backend, threads=1)
    assert isinstance(caught.value, RuntimeError)
    [kept] = tmp_path.glob("*.cpp")
    assert str(kept) in caught.value.fix

    cold.sabotage.unlink()
    sim = build()
    assert scaled(sim) == [4, 6, 2]
    assert kept.read_text(encoding="utf-8") == sim.source


@pytest.mark.parametrize("deed", [":", 'echo junk > "$output"'], ids=["nothing", "junk"])
def test_a_compiler_that_succeeds_without_a_usable_library_is_reported(cold, deed):
    cold.write_script(instead=f"{deed}; exit 0")
    with pytest.raises(om.OrthotopeError, match="CXX"):
        build()


def test_flags_that_would_change_the_whole_process_are_refused(monkeypatch):
    monkeypatch.setenv("CXX", "g++ -ffast-math")
    with pytest.raises(om.OrthotopeError, match="CXX carries -ffast-math"):
        build()


def test_an_unwritable_cache_gives_way_to_a_folder_that_is_removed_at_exit(cold, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    cold.cache.write_text("Permissions do not stop root, but nobody can write below a file.")
    process = python(
        "build()\nprint(scaled(build()))",
        ORTHOTOPE_CACHE=str(cold.cache / "below"),
        TMPDIR=str(scratch),
    )
    assert output(process) == "[4.0, 6.0, 2.0]"
    assert len(cold.commands) == 1
    assert list(scratch.iterdir()) == []
