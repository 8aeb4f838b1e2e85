"""Starts ranks: with the MPICH beside Python, or with the launcher that MPIEXEC names."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from tools import ROOT

_OWN = Path(sys.executable).with_name("mpiexec")
MPIEXEC = shlex.split(os.environ.get("MPIEXEC", "")) or [str(_OWN) if _OWN.exists() else "mpiexec"]
# There are more ranks than cores, so one that waits must yield.
POLITE = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}


def started(ranks, *arguments, **options):
    """Python on each rank."""
    command = [*MPIEXEC, "-n", str(ranks), sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(command, env=os.environ | POLITE, text=True, **pipes | options)


def finished(process):
    try:
        output = process.communicate(timeout=600)
    finally:
        process.terminate()
    return subprocess.CompletedProcess(process.args, process.returncode, *output)


def job(ranks, *case):
    """One of those in tests/ranks.py."""
    return finished(started(ranks, ROOT / "tests/ranks.py", *case))


def output(ranks, *case):
    done = job(ranks, *case)
    assert done.returncode == 0, done.stderr
    return done.stdout
