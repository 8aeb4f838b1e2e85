"""Draws a section as lines or as images, whose numbers can then be changed."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import QuadMesh
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedFormatter, MaxNLocator

from ..builder.ir.dtypes import BOOL
from ..builder.ir.operations import Array
from ..errors import WrongTypeError, WrongValueError
from .figures import discard, new_figure, plain
from .slices import Scale, Slice

_MOST_PANELS, _MOST_IN_LEGEND = 36, 12
_NOT_FINITE = "#ff00ff"  # a colour that the usual maps lack
_LARGEST = 1e300  # matplotlib's arithmetic on limits overflows near the largest float
_LONGEST_SIDE = 4  # times the other, beyond which the cells of an image are no longer square


class Chart:
    def __init__(
        self, section: Slice, data: Array, style: Mapping[str, Any], ax: object, on_screen: bool
    ) -> None:
        self._section, self._style = section, dict(style)
        self._title = self._style.pop("title", None)
        norm = style.get("norm")
        self._limits = tuple(self._style.pop(k, getattr(norm, k, None)) for k in ("vmin", "vmax"))
        self._is_bool, self._is_line = section.static.dtype == BOOL, len(section.shown) == 1
        count = 1 if self._is_line else len(section.labels)
        self._panels = self._new_panels(count, on_screen) if ax is None else _given(ax, count)
        self.figure: Figure = self._panels[0].figure.figure  # the root, past any subfigure
        self._lines: list[Line2D] = []
        self._images: list[AxesImage | QuadMesh] = []
        try:
            self._draw_lines(data) if self._is_line else self._draw_images(data)
            self.fit([data])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            if ax is None:
                discard(self.figure)
            what, method = ("a line", "plot") if self._is_line else ("an image", "imshow")
            raise WrongValueError(
                f"{what} cannot be drawn with {dict(style)}: {str(error)[:200]}",
                f"pass title, vmin, vmax, or options of matplotlib's {method}.",
            ) from error
        self.show(data)

    def show(self, data: Array, moment: str = "") -> None:
        for line, values in zip(self._lines, data, strict=False):
            line.set_ydata(_drawable(values))
        for image, values in zip(self._images, data, strict=False):
            image.set_array(_drawable(values))
        section = self._section
        names = section.labels
        if len(names) > len(self._panels):
            names = [section.static.name]
        for panel, name, values in zip(
            self._panels, names, np.split(data, len(names)), strict=True
        ):
            bad = np.count_nonzero(~np.isfinite(values))
            words = plain(name) + f" at {section.place}" * bool(section.fixed)
            if self._title is not None:
                words = f"{self._title}" + f": {plain(name)}" * (len(names) > 1)
            notes = [words, moment, f"{bad} not finite" * bool(bad)]
            panel.set_title(", ".join(filter(None, notes)), fontsize="medium")

    def fit(self, frames: Sequence[Array]) -> None:
        """Gives each panel one scale, which holds all these frames."""
        if self._lines and (len(frames) > 1 or self._limits != (None, None)):
            panel, (low, high) = self._panels[0], _range(frames, self._is_bool)
            panel.update_datalim([(0, low), (0, high)])
            panel.autoscale(axis="y")
            panel.set_ylim(*self._limits)
        for number, image in enumerate(self._images):
            planes = [frame[number] for frame in frames]
            if isinstance(image.norm, LogNorm):
                planes = [plane[plane > 0] for plane in planes if np.any(plane > 0)] or [np.ones(1)]
            (low, high), (vmin, vmax) = _range(planes, self._is_bool), self._limits
            # A limit that was given may lie past all the data.
            low = min(low, math.inf if vmax is None else vmax) if vmin is None else vmin
            high = max(low, high) if vmax is None else vmax
            if low > high:
                raise ValueError("vmin is more than vmax")
            with image.norm.callbacks.blocked():  # a colour bar would widen half-set limits
                image.set_clim(low, high)
            image.changed()

    def _new_panels(self, count: int, on_screen: bool) -> list[Axes]:
        if count > _MOST_PANELS:
            name = self._section.static.name
            raise WrongValueError(
                f"{name!r} has {count} components, and a figure holds {_MOST_PANELS} images.",
                f"choose one, as in ({name!r}, 0); or choose a line with at=.",
            )
        columns = count if count <= 3 else math.ceil(math.sqrt(count))
        rows, side = -(-count // columns), 4.0 if count == 1 else 2.6
        tall = self._tallness or 0.6
        width, height = side / math.sqrt(tall), side * math.sqrt(tall)
        size = columns * (width + 1.6), rows * (height + 0.9)  # with room for the labels and bar
        figure = new_figure(on_screen, figsize=size, layout="compressed")
        return [figure.add_subplot(rows, columns, number + 1) for number in range(count)]

    @property
    def _tallness(self) -> float | None:
        """That of an image with square cells, if it is to have them."""
        if self._is_line or self._section.static.table:
            return None
        height, width = (float(np.ptp(each.edges)) for each in self._section.shown)
        return height / width if 1 / _LONGEST_SIDE <= height / width <= _LONGEST_SIDE else None

    def _draw_lines(self, data: Array) -> None:
        section, (panel,) = self._section, self._panels
        defaults: dict[str, Any] = {"drawstyle": "steps-mid"} if self._is_bool else {}
        (scale,) = section.shown
        if len(scale.positions) == 1:
            defaults["marker"] = "o"
        for label, values in zip(section.labels, data, strict=True):
            options = {"label": plain(label), **defaults, **self._style}
            self._lines += panel.plot(scale.positions, _drawable(values), **options)
        self._mark(panel.xaxis, scale)
        panel.set_ylabel(_with_units(section.static.name, section.static.units))
        if self._is_bool:
            panel.set_yticks([0, 1], ["False", "True"])
        if 1 < len(data) <= _MOST_IN_LEGEND:
            panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

    def _draw_images(self, data: Array) -> None:
        section, (vertical, horizontal) = self._section, self._section.shown
        cmap = self._style.get("cmap") or (
            ListedColormap(["#f0f0f0", "#08306b"])
            if self._is_bool
            else matplotlib.rcParams["image.cmap"]
        )
        colours = matplotlib.colormaps.get_cmap(cmap)
        if not colours.get_bad()[3]:
            colours = colours.with_extremes(bad=_NOT_FINITE)
        is_even = vertical.is_even and horizontal.is_even
        ends = vertical.edges[[0, -1]][:: -1 if self._style.get("origin") == "upper" else 1]
        defaults = {
            "origin": "lower",
            "aspect": "equal" if self._tallness else "auto",
            "extent": (*horizontal.edges[[0, -1]], *ends),
        }
        for panel, values in zip(self._panels, data, strict=True):
            own = {"cmap": colours, "norm": copy.deepcopy(self._style.get("norm"))}
            options: dict[str, Any] = defaults | self._style | own
            image: AxesImage | QuadMesh
            if is_even:
                image = panel.imshow(_drawable(values), **options)
            else:
                panel.set(aspect=options["aspect"], ylim=options["extent"][2:])
                y, x = map(_thinned_edges, section.shown, values.shape)
                options = {k: value for k, value in options.items() if k not in defaults}
                image = panel.pcolormesh(x, y, _drawable(values), **options)
            self._images.append(image)
            self._mark(panel.xaxis, horizontal)
            self._mark(panel.yaxis, vertical)
            truths = {"ticks": [0.25, 0.75], "format": FixedFormatter(["False", "True"])}
            marks: dict[str, Any] = truths if self._is_bool else {}
            panel.figure.colorbar(image, ax=panel, label=plain(section.static.units or ""), **marks)

    def _mark(self, axis: Axis, scale: Scale) -> None:
        axis.set_label_text(_with_units(scale.name, scale.units))
        if scale.counts and "extent" not in self._style:
            ticks = MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
            axis.set_major_locator(ticks)


def _given(ax: Any, count: int) -> list[Axes]:
    panels = list(np.ravel(np.asarray(ax, object)))
    if not all(isinstance(panel, Axes) for panel in panels):
        raise WrongTypeError(f"ax cannot be {ax!r}.", "pass matplotlib Axes, as from plt.subplots.")
    if len(panels) != count:
        raise WrongValueError(
            f"this picture has {count} panel(s), and ax has {len(panels)}.",
            "pass Axes for each, or choose one component, as in (name, 0).",
        )
    return panels


def _with_units(name: str, units: str | None) -> str:
    return plain(f"{name} [{units}]" if units else name)


def _thinned_edges(scale: Scale, count: int) -> Array:
    """A frame of a movie may hold only every so many cells."""
    return np.append(scale.edges[: -1 : -(-len(scale.positions) // count)], scale.edges[-1])


def _drawable(values: Array) -> Array:
    numbers = values.astype(float)
    return np.where(np.isfinite(numbers), numbers.clip(-_LARGEST, _LARGEST), np.nan)


def _range(arrays: Sequence[Array], is_bool: bool) -> tuple[float, float]:
    finite = (each[np.isfinite(each)] for each in arrays)
    ends = [float(end) for each in finite if each.size for end in (each.min(), each.max())]
    if is_bool or not ends:
        return 0.0, 1.0
    low, high = np.clip([min(ends), max(ends)], -_LARGEST, _LARGEST)
    return low, high
