"""The programs that tests need. One that is missing skips a test, but fails it where CI is set."""

import functools
import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
X86 = platform.machine() == "x86_64"
COMPILERS = ("g++", "clang++")


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def needs(*tools):
    for tool in tools:
        if not shutil.which(tool):
            missing(f"{tool} is not installed")


@functools.cache
def has_openmp(compiler):
    probe = f"echo 'int main() {{}}' | {compiler} -fopenmp -include omp.h -x c++ - -o /dev/null"
    return not subprocess.run(probe, shell=True, capture_output=True).returncode


@functools.cache
def cupy_with_gpu():
    """The real CuPy if it has a GPU to run on, and otherwise None."""
    try:
        import cupy

        cupy.cuda.set_allocator(None)  # its pool would hide an overrun from compute-sanitizer
        return cupy if cupy.cuda.runtime.getDeviceCount() else None
    except (ImportError, RuntimeError):
        return None
