"""A plot of a static, and an animation of a run."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from ..arguments import whole_number
from ..builder.ir.operations import Array
from ..errors import WrongValueError
from .charts import Chart
from .figures import checked_path, write
from .movies import FORMATS, Movie, check_can_write
from .slices import Slice
from .subject import Subject

_MOST_PIXELS = 1024  # along a side of a frame, all of which are held until the run ends


def plot(
    sim: Subject, name: object, path: object, at: object, ax: object, style: Mapping[str, Any]
) -> Figure:
    target, section = None if path is None else checked_path(path), Slice.of(sim, name, at)
    figure = Chart(section, section.read(sim), style, ax, on_screen=target is None).figure
    if target:
        sim.lead(lambda: write(figure, target))
    return figure


def animate(
    sim: Subject,
    kernel: object,
    name: object,
    path: object,
    frames: int,
    steps: int,
    at: object,
    fps: float,
    style: Mapping[str, Any],
) -> Movie:
    """The run comes first and the drawing after, so that one scale can hold every frame."""
    routine, section = sim.program.routine(kernel), Slice.of(sim, name, at)
    frames, steps = whole_number(frames, "frames", least=1), whole_number(steps, "steps", least=1)
    if isinstance(fps, bool) or not isinstance(fps, numbers.Real) or not 0 < fps < math.inf:
        raise WrongValueError(f"fps cannot be {fps!r}.", "pass a positive number of frames.")
    target = None if path is None else checked_path(path, FORMATS)
    if target:
        sim.lead(lambda: check_can_write(target))
    taken = [_thinned(section.read(sim))]
    chart = Chart(section, taken[0], style, None, on_screen=False)
    for _ in range(frames - 1):
        sim.run(routine, steps)
        taken.append(_thinned(section.read(sim)))
    movie = Movie(chart, taken, steps, float(fps))
    if target:
        sim.lead(lambda: movie.save(target))
    return movie


def _thinned(data: Array) -> Array:
    if data.ndim == 2:  # lines
        return data
    rows, columns = (-(-size // _MOST_PIXELS) for size in data.shape[1:])
    return data[:, ::rows, ::columns].copy()
