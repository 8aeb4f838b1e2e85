"""Looks for one tool, and prints a finding. `doctor` runs each probe in a process of its own."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable

from ..errors import BackendError, OrthotopeError
from ..runtime.toolchain import device, host
from ..runtime.toolchain.compiler import INSTALL_OPENMP, Compiler

MARK = "finding: "  # libraries print things too
_INSTALL_CUDA = "install this package's extra cuda12 or cuda13, and a driver for that version."
_INSTALL_MPI = "run `pip install mpi4py`, and load your cluster's MPI or `pip install mpich`."


def _compiler() -> str:
    compiler = Compiler.find()
    compiler.library("", "strict")
    version = compiler.identity.partition(")] ")[2].partition("\n")[0]
    return f"{shlex.join(compiler.program)}: {version}"


def _openmp() -> str:
    if not Compiler.find().has_openmp:
        raise BackendError("the compiler has none, so kernels run on one thread.", INSTALL_OPENMP)
    return f"{host.requested_threads() or host.usable_threads()} thread(s)"


def _gpu() -> str:
    cupy = device.import_cupy()
    source = 'extern "C" __global__ void count(int* x) { x[threadIdx.x] = threadIdx.x; }'
    try:
        numbers = cupy.zeros(4, "int32")
        device.load(cupy, source, "strict").get_function("count")((1,), (4,), (numbers,))
        found = (numbers + 1).get().tolist()  # by a kernel of CuPy's own, which needs the headers
    except BackendError:
        raise
    except Exception as error:  # CuPy's have no common base
        found = str(error).strip().partition("\n")[0]
    if found != [1, 2, 3, 4]:
        raise BackendError(f"a small kernel did not run, and gave: {found}", _INSTALL_CUDA)
    return f"{device.this_gpu().name}, with CuPy {cupy.__version__}"


def _mpi() -> str:
    try:
        import mpi4py

        mpi4py.rc.initialize = False  # which could wait for a launcher
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise BackendError(f"mpi4py cannot be loaded: {cause}.", _INSTALL_MPI) from None
    folders = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    launchers = (shutil.which(name, path=folders) for name in ("mpiexec", "mpirun", "srun"))
    if not (launcher := next(filter(None, launchers), None)):
        raise BackendError("mpi4py is there, but mpiexec is not on the PATH.", _INSTALL_MPI)
    library = " ".join(MPI.Get_library_version().strip("\0").partition("\n")[0].split())
    return f"{library}, with mpi4py {mpi4py.__version__} and {launcher}"


PROBES: dict[str, Callable[[], str]] = {
    "C++": _compiler,
    "OpenMP": _openmp,
    "GPU": _gpu,
    "MPI": _mpi,
}

if __name__ == "__main__":
    try:
        finding = [PROBES[sys.argv[1]](), None]
    except OrthotopeError as error:
        finding = [error.cause, error.fix]
    print(f"\n{MARK}{json.dumps(finding)}")
