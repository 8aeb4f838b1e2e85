"""The frames of a run, and the files that they make."""

from __future__ import annotations

import math
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from matplotlib.animation import AbstractMovieWriter, FFMpegWriter, HTMLWriter, PillowWriter

from ..builder.ir.operations import Array
from ..errors import BackendError
from ..runtime.files.atomic import replacing
from .charts import Chart
from .figures import checked_path, format_of

FORMATS = ("gif", "mp4", "html")


class Movie:
    """The frames that `Simulation.animate` recorded. It plays in a notebook."""

    def __init__(self, chart: Chart, frames: Sequence[Array], steps: int, fps: float) -> None:
        self._chart, self._frames, self._steps, self._fps = chart, frames, steps, fps
        self.figure = chart.figure
        chart.fit(frames)
        self.show(-1)

    def __len__(self) -> int:
        return len(self._frames)

    def __repr__(self) -> str:
        return f"<movie of {len(self)} frame(s), {self._steps} step(s) apart>"

    def show(self, frame: int) -> None:
        """Puts one frame in `figure`."""
        number = range(len(self))[frame]
        self._chart.show(self._frames[number], f"step {number * self._steps}")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the movie to a `.gif`, `.html` or `.mp4` file, without running the kernel again.

        An old file is replaced only when the new one is complete.
        """
        target = checked_path(path, FORMATS)
        # The writers tell the format by the name, which a draft does not have.
        with replacing(target) as new, tempfile.TemporaryDirectory() as folder:
            shutil.copyfile(self._render(Path(folder), format_of(target)), new)

    def _repr_html_(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            return self._render(Path(folder), "html").read_text()

    def _render(self, folder: Path, format: str) -> Path:
        writer, file = _writer(format, self._fps), folder / f"movie.{format}"
        self.figure.draw_without_rendering()
        self.figure.set_layout_engine("none")  # or the panels would move with their titles
        try:
            with writer.saving(self.figure, file, self.figure.dpi):
                for frame in range(len(self)):
                    self.show(frame)
                    writer.grab_frame()
        except subprocess.CalledProcessError as error:
            raise BackendError(
                f"ffmpeg has failed: {error.stderr or error}",
                "install one that has an H.264 encoder, or write a .gif or .html file.",
            ) from None
        return file


class _Rehearsed(Exception):
    """Leaves a draft without keeping it."""


def check_can_write(path: Path) -> None:
    """So that a long run is not made for nothing."""
    _writer(format_of(path), 1)
    with suppress(_Rehearsed), replacing(path):
        raise _Rehearsed


def _writer(format: str, fps: float) -> AbstractMovieWriter:
    rate: int = fps  # type: ignore[assignment]  # the writers take fractions too
    if format == "gif":
        return PillowWriter(rate)
    if format == "html":
        return HTMLWriter(rate, embed_frames=True, embed_limit=math.inf)
    if not FFMpegWriter.isAvailable():
        raise BackendError(
            "an .mp4 file needs ffmpeg, which was not found.",
            "install it (apt install ffmpeg, or brew install ffmpeg), or write a .gif file.",
        )
    return FFMpegWriter(rate)
