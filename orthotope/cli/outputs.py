"""The snapshots and pictures of a run, and the checks of where it may write."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..builder.ir.program import Routine, stored_by
from ..errors import FileError, FileInTheWayError, needs_extra
from ..runtime.dimensions import TIME
from ..runtime.files.atomic import has_data, numbered, writing_errors
from ..runtime.files.formats import is_zarr, zarr_format
from ..runtime.files.owners import owning
from ..simulation import Simulation
from . import spelling
from .problem import Problem
from .reports import say
from .spelling import Part


def check_destinations(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    taken = {Path(os.path.realpath(path)): path for path in inputs}
    for path in outputs:
        if (real := Path(os.path.realpath(path))) in taken:
            raise FileInTheWayError(
                f"{path} is named twice, so the run would overwrite its own data.",
                "give each output a file of its own.",
            )
        for place, other in taken.items():
            if real in place.parents or place in real.parents:
                raise FileInTheWayError(
                    f"one of {path} and {other} lies inside the other.",
                    "keep them apart, since a Zarr store is replaced as a whole.",
                )
        taken[real] = path
        if is_zarr(path):
            zarr_format()  # which names the extra, if that is missing
        folder = os.path.dirname(real)
        is_in_the_way = os.path.isdir(real) and not is_zarr(path)
        if is_in_the_way or not os.path.isdir(folder) or not os.access(folder, os.W_OK):
            raise FileError(
                f"{path} cannot be written.",
                "name a file in a folder that exists, and that you may write to.",
            )


@contextmanager
def reserved(outputs: Iterable[Path]) -> Iterator[None]:
    """For a whole run, so that no other can write them between this one's turns."""
    with ExitStack() as stack:
        for path in outputs:
            with writing_errors(path):
                stack.enter_context(owning(path))
        yield


class Picture:
    def __init__(self, problem: Problem, text: str) -> None:
        with needs_extra():
            from ..plotting.figures import checked_path

        name, path = spelling.pair(text, "--picture", "u=u.png")
        self._part, self.path = Part.parse(name, problem.arrays, "array"), checked_path(path)

    def draw(self, sim: Simulation, step: int) -> None:
        name = self.path.name.replace("{step}", f"{step:08}")
        sim.plot(self._part.key, self.path.with_name(name))


class Snapshots:
    def __init__(
        self,
        sim: Simulation,
        path: Path,
        names: list[str],
        routine: Routine,
        resumed_step: int | None,
        overwrite: bool,
    ) -> None:
        resume = resumed_step is not None
        self._series = sim.series(path, *names, resume=resume, overwrite=overwrite)
        # A time that stands still would not tell the snapshots apart.
        self._has_clock = any(x.name == TIME and x.is_scalar for x in stored_by(routine))
        if resume:
            self._series._rehearse(None if self._has_clock else resumed_step)
        elif has_data(path) and not (overwrite or sim._state.team.rank):
            say(f"The old {path} will be kept as {numbered(path.resolve()).name}.")

    def append(self, step: int) -> None:
        self._series.append(None if self._has_clock else step)
