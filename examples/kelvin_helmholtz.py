"""The Kelvin–Helmholtz instability: a dense stream slides through a light gas, and curls up."""

import argparse
import time
from pathlib import Path

import euler
import numpy as np
from matplotlib.image import imsave

import orthotope as om


def start(size: int, backend: str = "auto") -> om.Simulation:
    y, x = (np.indices((size, size)) + 0.5) / size
    # The stream has smooth edges. Sharp ones would break up into noise at the scale of the grid.
    depth = 0.25 - abs(y - 0.5)
    stream = (1 + np.tanh(depth / 0.01)) / 2
    nudge = 0.1 * np.sin(4 * np.pi * x) * np.exp(-((depth / 0.05) ** 2))
    density, velocity, pressure = 1 + stream, (nudge, stream - 0.5), 1.0
    sim = euler.start([density, *velocity, pressure], 1 / size, ["cyclic", "cyclic"], backend)
    sim["cfl"] = 0.8  # with no strong shocks, the step can be longer
    return sim


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--size", type=int, default=512, help="cells along each side")
    parser.add_argument("--end-time", type=float, default=1.0, help="when to take the picture")
    parser.add_argument(
        "--backend", choices=("auto", "numpy", "cpp", "cuda"), default="auto", help="where to run"
    )
    parser.add_argument("--output", type=Path, default="kelvin_helmholtz.png", help="a PNG file")
    args = parser.parse_args(argv)
    if args.size < 1 or not 0 <= args.end_time < np.inf:
        parser.error("--size must be 1 or more, and --end-time 0 or more")
    if args.output.is_dir() or not args.output.parent.is_dir():
        parser.error(f"--output {args.output} is not a file in a folder that exists")

    sim = start(args.size, args.backend)
    began = time.perf_counter()
    steps = euler.advance(sim, args.end_time, progress=True)
    seconds = time.perf_counter() - began
    rate = steps * args.size**2 / seconds / 1e6
    print(f"{steps} steps in {seconds:.1f} s on {sim.backend}: {rate:.1f} million cells a second")

    imsave(args.output, sim["state"][0], cmap="magma", origin="lower", format="png")
    print(f"wrote the density to {args.output}")


if __name__ == "__main__":
    main()
