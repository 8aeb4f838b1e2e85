"""`orthotope run` as one of the ranks that mpiexec or srun has started."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import typer

from ..errors import BackendError, OrthotopeError, OrthotopeWarning, needs_extra
from ..runtime.team import Team
from .reports import told

# Where launchers tell the number of ranks. Slurm's comes last, since mpiexec may run inside srun.
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_LAUNCHERS = ("mpiexec", "mpirun", "orterun", "prterun")
_ALONE = "For runs that have nothing to do with each other, pass --no-mpi."
_PATIENCE = 5  # seconds, for the other ranks to meet the same error


@contextmanager
def joined(is_wanted: bool) -> Iterator[tuple[Team, Any]]:
    """The ranks and their communicator, or a process on its own and None."""
    size = next((os.environ[name] for name in _SIZES if name in os.environ), "1")
    if not is_wanted or size == "1":
        yield Team(), None
        return
    world = _world(size)
    from ..runtime.mpi import job
    from ..runtime.mpi.communicator import Communicator

    job.abort_on_errors()
    team = Communicator.of(world)
    if team.rank:
        warnings.simplefilter("ignore", OrthotopeWarning)
    try:
        if len(set(team.each(tuple(sys.argv[1:])))) > 1:
            raise BackendError("the ranks have different options.", f"make them equal. {_ALONE}")
        yield team, world
    except (OrthotopeError, MemoryError) as error:
        if not team.meet(_PATIENCE):
            job.abort(f"{told(error)}\n")
        if team.rank:  # the first one tells it
            raise typer.Exit(1) from None
        raise


def _world(size: str) -> Any:
    with needs_extra():
        from mpi4py import MPI

    if str(MPI.COMM_WORLD.size) != size:
        library = " ".join(MPI.Get_library_version().strip("\0").partition("\n")[0].split())
        raise BackendError(
            f"{size} ranks were started, but mpi4py finds {MPI.COMM_WORLD.size}, with {library}.",
            f"start them with the mpiexec of that MPI. {_ALONE}",
        )
    return MPI.COMM_WORLD


def launcher_has_terminal() -> bool:
    """A rank's output goes through a pipe. Only Linux tells where that ends."""
    process = Path("/proc/self")
    with suppress(OSError):
        while not (process / "comm").read_text().startswith(_LAUNCHERS):
            parent = (process / "stat").read_text().rpartition(")")[2].split()[1]
            process = process.with_name(parent)
        return os.readlink(process / "fd/2").startswith(("/dev/pts/", "/dev/tty"))
    return False
