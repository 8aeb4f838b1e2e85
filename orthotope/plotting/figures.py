"""Makes figures, and writes them to files."""

from __future__ import annotations

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from ..errors import WrongValueError
from ..runtime.files.atomic import as_path, replacing

_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp", "tif", "tiff", "eps")


class Picture(Figure):
    """A figure that a notebook shows once, whether or not pyplot knows of it."""

    def _repr_mimebundle_(self, **_: Any) -> dict[str, bytes]:
        self.savefig(png := io.BytesIO(), format="png")
        if self.canvas.manager and "inline" in matplotlib.get_backend():
            from matplotlib import pyplot

            pyplot.close(self)  # or the end of the cell would show it again
        return {"image/png": png.getvalue()}


def new_figure(on_screen: bool, **options: Any) -> Figure:
    """Only pyplot can open a window, but it keeps each of its figures until that is closed."""
    if on_screen:
        from matplotlib import pyplot

        return pyplot.figure(FigureClass=Picture, **options)
    return FigureCanvasAgg(Picture(**options)).figure


def discard(figure: Figure) -> None:
    if figure.canvas.manager:
        from matplotlib import pyplot

        pyplot.close(figure)


def format_of(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")


def checked_path(path: object, formats: Iterable[str] = _FORMATS) -> Path:
    target = as_path(path)
    if format_of(target) not in formats:
        raise WrongValueError(
            f"the name {target.name!r} does not end in a format that can be written.",
            f"end it in one of {', '.join(f'.{each}' for each in formats)}.",
        )
    return target


def write(figure: Figure, path: Path) -> None:
    with replacing(path) as new:
        figure.savefig(new, format=format_of(path))


def plain(text: str) -> str:
    """Between two dollar signs, matplotlib would look for mathematics."""
    return text.replace("$", r"\$")
