"""Builds exported classes with a driver, with warnings as errors."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from tools import ROOT, cupy_with_gpu

from .exports import NVCC_STRICT

TESTS = ROOT / "tests"
STRICT = ["-std=c++17", "-Wall", "-Wextra", "-Werror"]
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
SHIM = ["-DON_SHIM", "-isystem", TESTS / "shim", "-ffp-contract=off", "-x", "c++"]
SHIM += ["-Wno-unknown-pragmas", "-Wno-tautological-compare"]  # g++ never sees a real kernel
TOOLCHAINS = {
    "gcc-openmp-optimised": ["g++", "-fopenmp", "-O2", "-march=native"],
    "gcc-openmp-sanitized": ["g++", "-fopenmp", *SANITIZE],
    "clang": ["clang++"],
    "clang-openmp": ["clang++", "-fopenmp", "-O2"],
    "shim": ["g++", *SHIM],
    # The shim's threads change stacks, so only the heap can be watched.
    "shim-sanitized": ["g++", *SHIM, "-fsanitize=address", "--param=asan-stack=0"],
    "nvcc": ["nvcc", "-DON_GPU", "-arch=native", "--fmad=false"],
}


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr.decode()[:6000]
    return done.stdout


@functools.cache
def works(*command):
    """Whether the compiler is there, with the libraries that its flags need."""
    flags = [word for word in command if str(word).startswith("-f")]
    with tempfile.TemporaryDirectory() as folder:
        empty = [command[0], *flags, "-x", "c++", "-", "-o", Path(folder, "empty")]
        link = functools.partial(subprocess.run, input=b"int main() {}", capture_output=True)
        return shutil.which(command[0]) and not link(empty).returncode


@functools.cache
def scheduler_folder():
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    run("g++", "-U_FORTIFY_SOURCE", "-c", TESTS / "shim" / "scheduler.cpp", cwd=folder.name)
    return folder


def language_of(toolchain):
    return "cuda" if toolchain.startswith(("shim", "nvcc")) else "cpp"


def has_gpu():
    return bool(shutil.which("nvcc") and cupy_with_gpu())


def on_gpu(*values):
    """A case that is skipped before it spends time on an export."""
    return pytest.param(
        "nvcc", *values, marks=pytest.mark.skipif(not has_gpu(), reason="needs nvcc and a GPU")
    )


def build(toolchain, folder, driver, libraries=None):
    """Links the classes in some folders with a driver, and returns a function that runs it.

    With no `libraries`, the class is in `folder`, and shares a unit with the driver to save time.
    """
    command, joined = TOOLCHAINS[toolchain], [] if libraries else ["-include"]
    if toolchain == "nvcc":
        command, joined = [*command, *NVCC_STRICT], []
    elif works(*command):
        command = [*command, *STRICT]
    else:
        pytest.skip(f"{command[0]}, or a library for {toolchain}, is missing")
    (folder / "driver.cpp").write_text(driver)
    end = "cu" if language_of(toolchain) == "cuda" else "cpp"
    headers = [path for each in libraries or [folder] for path in each.glob("*.hpp")]
    sources = [folder / "driver.cpp", *(path.with_suffix(f".{end}") for path in headers)]
    if toolchain.startswith("shim"):
        sources += ["-x", "none", Path(scheduler_folder().name, "scheduler.o")]
    includes = [f"-I{path.parent}" for path in headers]
    run(*command, *includes, *joined, *sources, "-o", folder / "driver")
    # The shim keeps its threads' stacks, and counts the device's allocations itself.
    leaks = f"detect_leaks={int(end == 'cpp')}"
    environment = os.environ | {"ASAN_OPTIONS": leaks, "OMP_WAIT_POLICY": "passive"}
    return functools.partial(run, folder / "driver", env=environment)


def program(headers, lines):
    includes = [*(f'"{name}.hpp"' for name in headers), "<cstdio>", "<cstdlib>"]
    head = "".join(f"#include {each}\n" for each in includes)
    return head + "int main(int, [[maybe_unused]] char** words) {\n" + "\n".join(lines) + "\n}\n"
