"""A rank's place in its job: its threads, its GPU, and its end."""

from __future__ import annotations

import os
import sys
import time
from contextlib import redirect_stderr
from functools import cache
from io import StringIO
from typing import Any

from mpi4py import MPI

from .. import device, host
from ..backends import Options


def on_this_node(comm: Any, options: Options) -> Options:
    """Ranks that may run on the same cores divide them, and each takes a GPU in turn."""
    node = comm.Split_type(MPI.COMM_TYPE_SHARED)
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    rank, rivals = node.rank, sum(bool(cores & others) for others in node.allgather(cores))
    node.Free()
    if options.backend == "cuda":
        device.this_gpu()  # which explains if there is none
        runtime = device.import_cupy().cuda.runtime
        if (count := runtime.getDeviceCount()) > 1:
            runtime.setDevice(rank % count)
    share = max(host.usable_threads() // rivals, 1)
    return options._replace(threads=options.threads or host.requested_threads() or share)


@cache
def abort_on_errors() -> None:
    """Otherwise the other ranks would wait for ever for one that has failed."""
    report = sys.excepthook

    def hook(*error: Any) -> None:
        with redirect_stderr(StringIO()) as text:  # in one piece, since other ranks may write too
            report(*error)
        abort(text.getvalue())

    if MPI.COMM_WORLD.size > 1:
        sys.excepthook = hook


def abort(message: str) -> None:
    sys.stderr.write(f"Rank {MPI.COMM_WORLD.rank} ends the job:\n{message}")
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(0.2)  # or mpiexec may drop what it has not yet passed on
    MPI.COMM_WORLD.Abort(1)
