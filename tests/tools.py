"""The programs that tests need. One that is missing skips a test, but fails it where CI is set."""

import functools
import os
import shutil
import subprocess

import pytest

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
