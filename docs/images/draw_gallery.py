"""Draws the pictures of docs/gallery.md and docs/tutorial.md: all, or those that are named.

Each comes from running the example, or the tutorial's own blocks. The gallery's other pictures lie
beside this file: draw_seeing.py draws kelvin_helmholtz.png, and their examples write the rest.
"""

import argparse
import contextlib
import importlib
import io
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from PIL import Image

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent.parent / "examples"))

WIDTH, COLOURS = 640, 128
UNIT_SQUARE = (0, 1, 0, 1)

# Each is given the example of its own name. It returns a figure, or a PNG that the example drew.
Drawing = Callable[[ModuleType], Figure | BinaryIO]
DRAWINGS: dict[str, Drawing] = {}


def drawing(function: Drawing) -> Drawing:
    DRAWINGS[function.__name__] = function
    return function


def save(picture: Figure | BinaryIO | Path, path: Path) -> None:
    """Trims it, and reduces its width and its palette."""
    if isinstance(picture, Figure):
        picture.savefig(buffer := io.BytesIO(), format="png")
        picture = buffer
    image = Image.open(picture).convert("RGB")
    inked = np.flatnonzero((np.asarray(image) < 255).any(axis=(1, 2)))
    image = image.crop((0, max(inked[0] - 4, 0), image.width, min(inked[-1] + 5, image.height)))
    image.thumbnail((WIDTH, image.height), Image.Resampling.LANCZOS)
    palette = image.quantize(COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=1)
    palette.save(path, optimize=True)
    print(f"{path.relative_to(HERE)}: {path.stat().st_size / 1000:.0f} kB", flush=True)


def panels(count: int = 2, height: float = 2.8) -> tuple[Figure, Any]:
    figure = Figure(figsize=(WIDTH / 100, height), dpi=100, layout="constrained")
    return figure, figure.subplots(1, count)


def show(
    axes: Axes, field: np.ndarray, title: str, labels: Sequence[str] = "xy", **style: Any
) -> None:
    """The first axis of `field` runs upwards. By default, white is zero."""
    if "cmap" not in style:
        style |= {"cmap": "RdBu_r", "vmin": -abs(field).max(), "vmax": abs(field).max()}
    image = axes.imshow(field, **{"origin": "lower", **style})
    axes.figure.colorbar(image, shrink=0.85)
    axes.set(title=title, xlabel=labels[0], ylabel=labels[1])


def convergence(
    axes: Axes, sizes: Sequence[int], errors: dict[int, Callable[[int], float]]
) -> None:
    """`errors` has a function of the size for each expected order, whose slope is dashed."""
    for order, error in errors.items():
        found = [error(size) for size in sizes]
        ideal = found[-1] * (sizes[-1] / np.array(sizes)) ** order
        (dots,) = axes.loglog(sizes, found, "o")
        axes.loglog(sizes, ideal, "--", color=dots.get_color(), label=f"order {order}")
    axes.set_xticks(sizes, map(str, sizes))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set(xlabel="cells along a side", ylabel="largest error")
    axes.legend()


def own_picture(example: ModuleType, *results: Any) -> BinaryIO:
    """With larger letters, since it will be shrunk."""
    with matplotlib.rc_context({"font.size": 13}):
        example.draw(*results, buffer := io.BytesIO())
    return buffer


@drawing
def table_maker(example: ModuleType) -> Figure:
    figure, axes = panels(1, 1.6)
    rows = {boundary: example.simulate(boundary)["table"] for boundary in ("cyclic", "open")}
    differs = rows["cyclic"] != rows["open"]
    axes.pcolormesh(range(8), range(2), [differs] * 2, cmap="Oranges", vmax=3, edgecolors="grey")
    for (row, cell), number in np.ndenumerate(list(rows.values())):
        axes.text(cell, row, f"{number:06}", ha="center", va="center")
    axes.set(xlabel="cell", ylabel="boundary", yticks=range(2), yticklabels=list(rows))
    axes.invert_yaxis()
    return figure


@drawing
def life(example: ModuleType) -> Figure:
    figure, frames = panels(5, 1.8)
    sim = example.start(example.read_rle(example.GLIDER), (7, 7))
    for generation, axes in enumerate(frames):
        axes.pcolormesh(range(7), range(7), sim["cells"], cmap="Greys", edgecolors="0.8", lw=0.3)
        axes.set(title=f"generation {generation}", xlabel="column", ylabel="row", aspect=1)
        axes.invert_yaxis()
        axes.label_outer()
        sim.run("step")
    return figure


@drawing
def heat_equation(example: ModuleType) -> Figure:
    def error(size: int) -> float:
        return abs(example.simulate(size, 0.02)["temperature"] - example.exact(size, 0.02)).max()

    figure, (left, right) = panels()
    field = example.simulate(64, 0.002)["temperature"].T
    show(left, field, "temperature at t = 0.002", extent=UNIT_SQUARE, cmap="inferno")
    convergence(right, (16, 32, 64, 128), {2: error})
    return figure


@drawing
def adi_heat(example: ModuleType) -> Figure:
    def error(size: int) -> float:
        found = example.simulate(size, 0.02, size // 8)["temperature"]
        return abs(found - example.exact(size, 0.02)).max()

    figure, (left, right) = panels()
    field = example.simulate(64, 0.005, 2)["temperature"]
    show(left, field, "temperature after two steps", extent=UNIT_SQUARE)
    convergence(right, (32, 64, 128, 256), {2: error})
    return figure


@drawing
def hyperdiffusion(example: ModuleType) -> Figure:
    figure, (left, right) = panels()
    sim = example.m.build((64, 64), "cyclic")
    sim["u"] = np.random.default_rng(0).normal(size=sim.shape)
    sim.run("wide", 300)
    show(left, sim["u"], "noise after 300 steps", "ji")
    for period, stride in [(16, 250), (32, 1000)]:
        k, heights = 2 * np.pi / period, []
        sim["u"] = np.sin(k * np.indices(sim.shape).sum(axis=0))
        for _ in range(11):
            heights.append(sim["u"].max())
            sim.run("wide", stride)
        right.plot(stride * np.arange(11), heights, "o", label=f"period of {period} cells")
        fine = np.linspace(0, 10 * stride)
        right.plot(fine, np.exp(-sim["nu"] * fine * (2 * k**2) ** 2), "k", lw=1)
    right.set(xlabel="step", ylabel="amplitude", title="waves, and their exact decay")
    right.legend()
    return figure


@drawing
def poisson(example: ModuleType) -> Figure:
    def solution(size: int) -> np.ndarray:
        example.solve(sim := example.start(size))
        return sim["u"]

    def error(size: int) -> float:
        return abs(solution(size) - example.problem(size)[1]).max()

    figure, (left, right) = panels()
    show(left, solution(63), "u", extent=UNIT_SQUARE)
    convergence(right, (15, 31, 63, 127), {2: error})
    return figure


@drawing
def fortran_cooling(example: ModuleType) -> Figure:
    """From the table that the Fortran program prints."""
    command = [sys.executable, str(example.__file__)]
    table = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    time, hottest, _ = np.loadtxt(table.splitlines(), skiprows=1, unpack=True)
    figure, axes = panels(1, 2.4)
    fine = np.linspace(0, time[-1])
    axes.plot(fine, np.exp(-1.25 * np.pi**2 * fine), "k", lw=1, label="exact")
    axes.plot(time, hottest, "o", label="the Fortran program")
    axes.set(xlabel="t", ylabel="highest temperature")
    axes.legend()
    return figure


@drawing
def wave_equation(example: ModuleType) -> Figure:
    def error(size: int) -> float:
        return abs(example.simulate(size, 1)["current"] - example.exact(size, 1)).max()

    figure, (left, right) = panels()
    show(left, example.simulate(64, 1)["current"].T, "u at t = 1", extent=UNIT_SQUARE)
    convergence(right, (16, 32, 64, 128), {2: error})
    return figure


@drawing
def staggered_wave(example: ModuleType) -> Figure:
    figure, (left, right) = panels()
    sim = example.m.build((96, 96), "cyclic")
    i, j = np.indices(sim.shape)
    sim["p"] = np.exp(-((i - 34) ** 2 + (j - 30) ** 2) / 9)
    sim.run("step", 90)
    show(left, sim["p"], "pressure from a pulse", "ji")
    convergence(right, (32, 64, 128), {4: example.error})
    right.set(title="a plane wave")
    return figure


@drawing
def wave_packet(example: ModuleType) -> Figure:
    figure, axes = panels(1)
    sim = example.simulate("explicit", 1024, 8192)
    x = sim.to_xarray().x.values
    axes.fill_between(x, abs(example.exact(x, 0)), color="0.85", label="|ψ| at t = 0")
    axes.plot(x, sim["psi"].real, lw=1, label="Re ψ at t = 4")
    axes.plot(x, abs(sim["psi"]), lw=3, label="|ψ| at t = 4")
    axes.plot(x, abs(example.exact(x, example.END)), "k--", lw=1, label="exact")
    axes.set(xlabel="x", ylabel="ψ", xlim=(-4, 26))
    axes.legend(ncols=2)
    return figure


@drawing
def acoustic_shot(example: ModuleType) -> BinaryIO:
    sim = example.start(112, steps := 260)
    sim.run("step", steps)
    return own_picture(example, sim)


@drawing
def sod(example: ModuleType) -> Figure:
    figure, row = panels(3, 2.4)
    example.euler.advance(sim := example.start(100), example.END_TIME)
    found = example.euler.primitive(sim["state"][:, :100])
    names = ("density", "velocity", "pressure")
    for axes, name, field, exact in zip(row, names, found, example.exact(1000), strict=True):
        axes.plot(example.positions(100), field, ".", label="100 cells")
        axes.plot(example.positions(1000), exact, "k", lw=0.8, label="exact")
        axes.set(xlabel="x", ylabel=name)
    row[-1].legend()
    return figure


@drawing
def blast_waves(example: ModuleType) -> Figure:
    figure, (left, right) = panels()
    sim, history = example.start(800), []
    for time in np.linspace(0, example.END_TIME, 200)[1:]:
        example.euler.advance(sim, time)
        history.append(sim["state"][0])
    style = {"extent": (0, 1, 0, example.END_TIME), "aspect": "auto", "norm": "log"}
    show(left, np.array(history), "density", "xt", cmap="magma", **style)
    right.plot(example.positions(800), history[-1])
    right.set(xlabel="x", ylabel="density", title=f"t = {example.END_TIME}")
    return figure


@drawing
def cavity(example: ModuleType) -> BinaryIO:
    (sim := example.start(48)).run("step", until="steady")
    return own_picture(example, sim)


@drawing
def poiseuille(example: ModuleType) -> Figure:
    figure, axes = panels(1)
    sim, y = example.start((16, 32), 0.1, 1e-4), np.arange(16) + 0.5
    for before, step in pairwise((0, 50, 150, 300, 600)):
        sim.run("settle", step - before)
        axes.plot(sim["profile"], y, ".-", lw=0.8, label=f"step {step}")
    sim.run("settle", until="steady")
    axes.plot(sim["profile"], y, "o", label="steady")
    axes.plot(example.exact(16, 0.1, 1e-4), y, "k", lw=1, label="exact")
    axes.set(xlabel="velocity", ylabel="height in cells", ylim=(0, 16))
    figure.legend(loc="outside right center")
    return figure


@drawing
def vortex(example: ModuleType) -> Figure:
    figure, (left, right) = panels()
    (sim := example.start(128, 4000)).run("drift", 160)
    sim.run("advect", 160)
    left.plot(*sim["particles"].T[::-1], "k.", markersize=1)
    show(right, sim["dye"], "dye", cmap="magma")
    left.set(title="particles", xlabel="x", ylabel="y", aspect=1)
    for axes in (left, right):
        axes.set(xlim=(24, 104), ylim=(24, 104))
    return figure


@drawing
def basin(example: ModuleType) -> Figure:
    figure, (left, right) = panels(height=3)
    example.run(sim := example.start(48), 100)
    data = sim.to_xarray()
    height = data.h.where(data.sea)
    show(left, height.values, "height of the surface (m)", cmap="viridis", extent=(0, 1000) * 2)
    left.contour(data.x / 1000, data.y / 1000, height, 12, colors="w", linewidths=0.5)
    left.set(xlabel="x (km)", ylabel="y (km)")
    example.run(sim := example.start(48, island=0), 100)
    middle = sim.to_xarray().v.isel(y_face=24)
    right.plot(middle.x / 1000, middle, ".", label="with no island")
    right.plot(
        middle.x / 1000, example.stommel(middle.y_face, middle.x), "k", lw=1, label="Stommel"
    )
    right.set(xlabel="x (km)", ylabel="northward velocity (m/s)", title="y = 500 km")
    right.legend()
    return figure


@drawing
def vertical_advection(example: ModuleType) -> Figure:
    figure, (left, right) = panels()
    fields = example.waves((24, 4, 24))
    (sim := example.start(fields)).run("step")
    found, levels = sim["utens_stage"], np.arange(24)
    show(left, found[:, 0], "tendency at j = 0", "ik", cmap="viridis", origin="upper")
    right.plot(found[:, 0, 0], levels, "o", label="Orthotope")
    right.plot(example.by_dense_matrices(fields)[:, 0, 0], levels, "k", lw=1, label="LAPACK")
    right.set(xlabel="tendency", ylabel="k", title="one column")
    right.invert_yaxis()
    right.legend()
    return figure


@drawing
def dynamical_core(example: ModuleType) -> BinaryIO:
    (sim := example.start((48, 48, 48))).run("step", 120)
    return own_picture(example, sim)


@drawing
def gray_scott(example: ModuleType) -> Figure:
    figure, row = panels()
    sim = example.start(128)
    for axes, steps, title in zip(row, (1000, 7000), ("1,000", "8,000"), strict=True):
        sim.run("step", steps)
        show(axes, sim["q"][1], f"V after {title} steps", cmap="magma")
    return figure


@drawing
def ising(example: ModuleType) -> Figure:
    figure, (left, right) = panels()
    sims = {t: example.start(96, t) for t in (1.5, 1.8, 2.0, 2.1, 2.2, 2.25, 2.35, 2.5, 3.0)}
    for sim in sims.values():
        sim.run("sweep", example.SWEEPS)
    left.imshow(sims[2.35]["spins"], cmap="gray", origin="lower", interpolation="nearest")
    left.set(title="the spins at T = 2.35", xlabel="j", ylabel="i")
    temperatures = np.linspace(1.5, 3, 2000)
    right.plot(temperatures, example.exact(temperatures), "k", lw=1, label="Onsager")
    right.plot(list(sims), list(map(example.magnetisation, sims.values())), "o", label="96² cells")
    right.set(xlabel="T", ylabel="magnetisation")
    right.legend()
    return figure


@drawing
def laplacian(example: ModuleType) -> Figure:
    figure, (left, right) = panels()
    sim = example.m.build(example.SHAPE, "cyclic")
    x, y, z = np.indices(example.SHAPE)
    sim["u"] = x**3 + x * y**2 - 2 * z**2
    sim.run("apply")
    show(left, sim["u"][:, :, 8].T, "u at z = 8", cmap="viridis")
    show(right, sim["result"][:, :, 8].T, "its Laplacian, inside the box", cmap="Blues")
    return figure


@drawing
def manufactured(example: ModuleType) -> Figure:
    figure, axes = panels(1)
    errors = {order: lambda size, n=order: example.residual(size, n) for order in (2, 4, 6)}
    convergence(axes, (32, 64, 128), errors)
    axes.set(ylabel="largest residual")
    return figure


@drawing
def orders(example: ModuleType) -> Figure:
    def error(wall: str, accuracy: int) -> Callable[[int], float]:
        def at_size(cells: int) -> float:
            sim = example.simulate(wall, cells, accuracy, 4000)
            return abs(sim["u"] - example.exact(sim)).max()

        return at_size

    figure, row = panels(3)
    for axes, wall in zip(row, example.WALLS, strict=True):
        convergence(axes, (10, 20, 40), {order: error(wall, order) for order in (2, 4, 6)})
        axes.set(title=wall, xlabel="cells", ylim=(1e-12, 1e-1))
        axes.label_outer()
    for axes in row[1:]:
        axes.get_legend().remove()
    return figure


def draw_tutorial() -> None:
    """Runs the page itself, so that its pictures are those that the reader gets."""
    page = HERE.parent / "tutorial.md"
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec(compile("\n".join(blocks), "tutorial", "exec"), {})
        for path in sorted(Path().glob("*.png")):
            save(path, HERE / f"tutorial-{path.name}")


def main() -> None:
    known = [*DRAWINGS, "tutorial"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or known
    if unknown := sorted(set(names) - set(known)):
        parser.error(f"there is no picture called {', '.join(unknown)}")
    (HERE / "gallery").mkdir(exist_ok=True)
    for name in names:
        if name == "tutorial":
            draw_tutorial()
            continue
        with matplotlib.rc_context({"font.size": 9, "axes.titlesize": "medium"}):
            save(DRAWINGS[name](importlib.import_module(name)), HERE / "gallery" / f"{name}.png")


if __name__ == "__main__":
    main()
