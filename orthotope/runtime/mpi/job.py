"""A rank's place in its job: its threads, its GPU, and its end."""

from __future__ import annotations

import os
import sys
import time
from contextlib import redirect_stderr
from functools import cache
from io import StringIO
from typing import Any

import numpy as np
from mpi4py import MPI

from ..toolchain import device, host

# The variables in which Open MPI, MPICH and Slurm tell a rank's number on its node, and the count.
_LAUNCHERS = [
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("SLURM_LOCALID", "SLURM_NTASKS_PER_NODE"),
]


def share_node(comm: Any, uses_gpu: bool) -> int:
    """Takes the next of the node's GPUs, and returns this rank's share of its threads."""
    node = comm.Split_type(MPI.COMM_TYPE_SHARED)
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    rank, rivals = node.rank, _rivals(node, cores)
    for rank_name, size_name in _LAUNCHERS if comm.size < MPI.COMM_WORLD.size else ():
        if rank_name in os.environ:  # the node may have ranks that `comm` lacks
            rank = int(os.environ[rank_name])
            if len(cores) == os.cpu_count():  # they are not bound to cores of their own
                rivals = max(rivals, int(os.environ.get(size_name, 1)))
            break
    node.Free()
    if uses_gpu:
        device.this_gpu()  # which explains if there is none
        runtime = device.import_cupy().cuda.runtime
        if (count := runtime.getDeviceCount()) > 1:
            runtime.setDevice(rank % count)
    return host.requested_threads() or max(host.usable_threads() // rivals, 1)


def _rivals(node: Any, cores: set[int]) -> int:
    """The ranks that may use any of these cores, this one among them."""
    node.Allreduce(MPI.IN_PLACE, highest := np.array([max(cores)]), MPI.MAX)
    ours = np.isin(np.arange(highest[0] + 1), list(cores))
    node.Allgather(ours, masks := np.empty((node.size, len(ours)), bool))
    return int((masks & ours).any(axis=1).sum())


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
