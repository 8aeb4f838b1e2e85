"""Woodward and Colella's two blast waves, which collide in a tube that is closed at both ends.

The pressure jumps by a factor of 100,000, and rarefactions reflect from the walls, so a weak
scheme or a leaking wall shows at once.
"""

import argparse
from pathlib import Path

import euler
import numpy as np
from matplotlib.figure import Figure

import orthotope as om

END_TIME = 0.038


def positions(size: int) -> np.ndarray:
    return (np.arange(size) + 0.5) / size


def start(size: int, backend: str = "auto") -> om.Simulation:
    x = positions(size)
    pressure = np.select([x < 0.1, x > 0.9], [1000, 100], default=0.01)
    return euler.start([1.0, 0.0, pressure], 1 / size, ["wall"], backend)


def draw(sim: om.Simulation, path: Path) -> None:
    figure = Figure(figsize=(7, 7), layout="constrained")
    figure.suptitle(f"Blast waves at t = {sim['time']:g}, on {sim.shape[0]} cells")
    names, fields = ("density", "velocity", "pressure"), euler.primitive(sim["state"])
    for axes, name, field in zip(figure.subplots(3, sharex=True), names, fields, strict=True):
        axes.plot(positions(len(field)), field)
        axes.set(xlim=(0, 1), ylabel=name)
    figure.supxlabel("x")
    figure.savefig(path, format="png")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2000, help="the number of cells")
    parser.add_argument("--backend", choices=("auto", "numpy", "cpp", "cuda"), default="auto")
    parser.add_argument("--output", type=Path, default="blast_waves.png", help="a PNG file")
    args = parser.parse_args(argv)
    if args.size < 1:
        parser.error("--size must be 1 or more")
    if args.output.is_dir() or not args.output.parent.is_dir():
        parser.error(f"--output {args.output} is not a file in a folder that exists")

    sim = start(args.size, args.backend)
    steps = euler.advance(sim, END_TIME)
    density = sim["state"][0]
    peak = positions(args.size)[density.argmax()]
    print(f"after {steps} steps the density peaks at {density.max():.2f}, at x = {peak:.3f}")
    draw(sim, args.output)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
