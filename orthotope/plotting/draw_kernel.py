"""A drawing of a kernel's dataflow, with a panel for each stage. All lengths are in inches."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon
from matplotlib.path import Path

from ..analysis.cpu.plan import plan_for_cpu
from ..analysis.hardware import Cpu
from ..analysis.ir.counts import arithmetic, traffic
from ..analysis.ir.plan import KernelPlan, Plan
from ..analysis.ir.stages import Stage
from ..analysis.schedule import Schedule
from ..analysis.semantics.grid import Grid
from ..builder.ir.program import Kernel, Loop, Routine
from .dataflow import Card, Role, spans, stage_boxes
from .figures import checked_path, new_figure, write
from .graph_layout import Drawing, Point, lay_out
from .subject import Subject

_HEADING, _TITLE, _NOTE = 11, 9, 7  # sizes of type, in points
_MARGIN, _HEADER, _ARROW, _WIDEST, _MOST_PIXELS = 0.2, 0.55, 0.07, 20, 4e7
_INK, _FAINT, _SHIFTED, _PAPER = "#222222", "#666666", "#b2182b", "#f5f5f2"
_ROLES: dict[Role, tuple[str, str, str]] = {  # fill, outline and meaning
    "static": ("#d6e6f5", "#4a86b8", "static"),
    "computed": ("#ffffff", "#999999", "computed"),
    "ring": ("#fde3c4", "#d98324", "kept in a ring"),
    "kept": ("#d9efd3", "#4f9a48", "kept in memory"),
}


@dataclass(frozen=True)
class _Panel:
    title: str
    note: str
    graph: nx.DiGraph[Card]
    layout: Drawing[Card]

    @property
    def size(self) -> Point:
        width, height = self.layout.size
        words = max(_width(self.title, _TITLE), _width(self.note, _NOTE))
        return max(width + 2 * _MARGIN, words) + 2 * _MARGIN, height + _HEADER + _MARGIN


def draw(sim: Subject, kernel: object, path: object) -> Figure:
    target, routine = None if path is None else checked_path(path), sim.program.routine(kernel)
    routines = _called(routine)
    plan, remark = _plan(sim, [each for each in routines if isinstance(each, Kernel)])
    figure = new_figure(on_screen=target is None, layout="none")
    sheet = _Sheet(figure.add_axes((0, 0, 1, 1)), plan.grid)
    for each in routines:
        heading = f"{type(each).__name__.lower()} {each.name!r} ({each.at})"
        if isinstance(each, Kernel):
            sheet.section(heading, _swaps(plan.kernels[each]), list(_panels(plan, each)))
        else:
            sheet.section(heading, _calls(each), [])
    width, height = sheet.finish(remark)
    figure.set_size_inches(width, height)
    figure.set_dpi(
        min(figure.dpi, (_MOST_PIXELS / width / height) ** 0.5, 3e4 / max(width, height))
    )
    if target:
        sim.lead(lambda: write(figure, target))
    return figure


def _called(routine: Routine) -> list[Routine]:
    """The routine and all that it calls, once each, in the order of their first calls."""
    seen: dict[Routine, None] = {}
    pending = [routine]
    while pending:
        if (each := pending.pop()) not in seen:
            seen[each] = None
            pending += () if isinstance(each, Kernel) else reversed(each.calls)
    return sorted(seen, key=lambda each: isinstance(each, Kernel))


def _plan(sim: Subject, kernels: Sequence[Kernel]) -> tuple[Plan, str]:
    """NumPy has no plan, and a rank's is for kernels that were rewritten for its window."""
    plan = sim.plan
    if plan and all(kernel in plan.kernels for kernel in kernels):
        return plan, ""
    program = replace(sim.program, routines=tuple(kernels))
    plan = plan_for_cpu(program, sim.grid, Cpu(), Schedule(), "fused")
    return plan, "These are the stages that the cpp back end would run by default, in one process."


def _calls(routine: Routine) -> str:
    assert not isinstance(routine, Kernel)
    words = f"calls {' → '.join(call.name for call in routine.calls) or 'nothing'}"
    if isinstance(routine, Loop):
        until = f", or until {routine.until.name!r}" if routine.until else ""
        words += f", {routine.steps} time(s){until}"
    return words


def _swaps(kernel: KernelPlan) -> str:
    pairs = ", ".join(f"{one.name} ↔ {other.name}" for one, other in kernel.swaps)
    when = f" before stage {len(kernel.before)}" if kernel.after else " at the end"
    return f"swaps pointers{when}: {pairs}" if pairs else ""


def _panels(plan: Plan, kernel: Kernel) -> Iterator[_Panel]:
    own = plan.kernels[kernel]
    for number, stage in enumerate(own.stages):
        graph = stage_boxes(stage, own, plan.program, plan.grid)
        layout = lay_out(graph, {box: _size(box) for box in graph})
        yield _Panel(f"stage {number}", _work(stage, own, plan.grid), graph, layout)


def _work(stage: Stage, kernel: KernelPlan, grid: Grid) -> str:
    if stage.entries:
        return f"{stage.entries.length} {'point(s)' if stage.axes else 'item(s) of a row'}"
    if not stage.axes:
        return "scalars"
    sweep = "" if stage.sweep is None else f", along axis {grid.numbers[stage.sweep]}"
    return f"{traffic(stage, kernel)} bytes, {arithmetic(stage)} ops per cell{sweep}"


def _width(text: str, points: float) -> float:
    """The type is monospaced, so nothing has to be rendered to be measured."""
    return len(text) * 0.602 * points / 72


def _size(box: Card) -> Point:
    width = max([_width(box.title, _TITLE), *(_width(note, _NOTE) for note in box.notes)])
    return 1.03 * width + 0.16, 0.24 + 0.13 * len(box.notes)


class _Sheet:
    """Fills a page from the top."""

    def __init__(self, axes: Axes, grid: Grid) -> None:
        self._axes, self._grid, self._right, self._y = axes, grid, 0.0, _MARGIN
        self._roles: set[Role] = set()
        self._labels: list[tuple[Point, str]] = []

    def section(self, heading: str, note: str, panels: Sequence[_Panel]) -> None:
        self._line(heading, _HEADING, weight="bold")
        for line in textwrap.wrap(note, 120):
            self._line(line, _TITLE, color=_FAINT)
        x, tallest = _MARGIN, 0.0
        for panel in panels:
            width, height = panel.size
            if x > _MARGIN and x + width > _WIDEST:
                x, tallest, self._y = _MARGIN, 0.0, self._y + tallest + _MARGIN
            self._panel(panel, x, self._y)
            self._right = max(self._right, x + width)
            x, tallest = x + width + _MARGIN, max(tallest, height)
        self._y += tallest + _MARGIN

    def finish(self, remark: str) -> Point:
        """Adds the key, and returns the size of the page."""
        x = _MARGIN
        for role, (fill, outline, meaning) in _ROLES.items():
            if role in self._roles:
                self._frame(x, self._y, (0.16, 0.16), facecolor=fill, edgecolor=outline)
                self._text(x + 0.22, self._y + 0.08, meaning, _NOTE, color=_FAINT)
                x += _width(meaning, _NOTE) + 0.4
        self._right, self._y = max(self._right, x), self._y + 0.24
        for line in textwrap.wrap(remark, int(max(self._right, 3) / _width(" ", _NOTE)) - 4):
            self._line(line, _NOTE, color=_FAINT)
        size = self._right + _MARGIN, self._y + _MARGIN / 2
        self._axes.set(xlim=(0, size[0]), ylim=(size[1], 0))
        self._axes.set_axis_off()
        return size

    def _line(self, words: str, points: float, **style: Any) -> None:
        self._text(_MARGIN, self._y + points / 144, words, points, **style)
        self._right = max(self._right, _MARGIN + _width(words, points))
        self._y += 1.7 * points / 72

    def _panel(self, panel: _Panel, left: float, top: float) -> None:
        self._frame(left, top, panel.size, facecolor=_PAPER, edgecolor="#d0d0cc", zorder=0)
        self._text(left + _MARGIN, top + 0.18, panel.title, _TITLE, weight="bold")
        self._text(left + _MARGIN, top + 0.35, panel.note, _NOTE, color=_FAINT)
        left, top = left + (panel.size[0] - panel.layout.size[0]) / 2, top + _HEADER
        for box, (x, y) in panel.layout.centres.items():
            self._box(box, left + x, top + y)
        for (tail, head), route in panel.layout.routes.items():
            shift = spans(panel.graph[tail][head]["offsets"], self._grid)
            self._arrow([(left + x, top + y) for x, y in route], shift)

    def _box(self, box: Card, x: float, y: float) -> None:
        (width, height), (fill, outline, _) = _size(box), _ROLES[box.role]
        top = y - height / 2
        self._roles.add(box.role)
        self._frame(
            x - width / 2, top, (width, height), facecolor=fill, edgecolor=outline, zorder=2
        )
        self._text(x, top + 0.125, box.title, _TITLE, ha="center", weight="bold")
        for number, note in enumerate(box.notes):
            self._text(x, top + 0.27 + 0.13 * number, note, _NOTE, ha="center", color=_FAINT)

    def _arrow(self, route: Sequence[Point], shift: str) -> None:
        """One that goes up closes a cycle: a recurrence, or a line that is used twice."""
        (x, y), colour = route[-1], _SHIFTED if shift else "#909090"
        back = -_ARROW if y > route[0][1] else _ARROW
        stops = [*route[:-1], (x, y + back)]
        vertices, codes = [stops[0]], [Path.MOVETO]
        for (x0, y0), (x1, y1) in itertools.pairwise(stops):
            vertices += [(x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)]
            codes += [Path.CURVE4] * 3
        style: dict[str, Any] = {"color": colour, "zorder": 1.5 if shift else 1, "linewidth": 0.8}
        dashes = "--" if back > 0 else "-"
        self._axes.add_artist(PathPatch(Path(vertices, codes), fill=False, ls=dashes, **style))
        tip = [(x, y), (x - _ARROW / 3, y + back), (x + _ARROW / 3, y + back)]
        self._axes.add_artist(Polygon(tip, **style))
        if shift:
            self._label(stops, shift)

    def _label(self, route: Sequence[Point], words: str) -> None:
        """Between two layers, as near the arrow's head as other labels let it be."""
        gaps = list(itertools.pairwise(route))[::-2]
        spots = [((x0 + x1) / 2, (y0 + y1) / 2) for (x0, y0), (x1, y1) in gaps]
        spots += [(x, y + nudge) for x, y in spots for nudge in (-0.11, 0.11)]

        def in_the_way(spot: Point) -> list[str]:
            return [
                other
                for (x, y), other in self._labels
                if abs(y - spot[1]) < 0.1 and abs(x - spot[0]) < _width(words + other, _NOTE) / 2
            ]

        if words not in in_the_way(spots[0]):
            self._labels.append((spot := min(spots, key=lambda s: len(in_the_way(s))), words))
            ground = {"facecolor": _PAPER, "edgecolor": "none", "pad": 0.4}
            self._text(*spot, words, _NOTE, ha="center", color=_SHIFTED, bbox=ground)

    def _frame(self, x: float, y: float, size: Point, **style: Any) -> None:
        shape = "round,pad=0,rounding_size=0.05"
        self._axes.add_artist(FancyBboxPatch((x, y), *size, shape, linewidth=0.9, **style))

    def _text(self, x: float, y: float, words: str, points: float, **style: Any) -> None:
        font = {"family": "DejaVu Sans Mono", "size": points, "parse_math": False, "usetex": False}
        options: dict[str, Any] = {"color": _INK, "va": "center", **font, **style}
        self._axes.text(x, y, words, **options)
