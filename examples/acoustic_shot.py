"""A seismic shot in three dimensions: a Ricker source, a line of receivers and an absorbing layer.

It solves u_tt + 2σ u_t = c² (∇²u + source), to eighth order in space. Lengths are in cells, and
times in steps. The medium is uniform, so that the traces can be checked against Green's function.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import orthotope as om

WEIGHTS = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)  # of a second derivative, by distance
SPEED = 0.3  # above 0.45, the steps are unstable
WAVELENGTH = 14  # at the wavelet's peak frequency
LAYER = 24  # the thickness of the absorbing layer
SMALLEST = 2 * (LAYER + WAVELENGTH)  # a grid with room for the receivers


def laplacian(u: om.Value) -> om.Value:
    total = 3 * WEIGHTS[0] * u
    for d, weight in enumerate(WEIGHTS[1:], start=1):
        total += weight * (
            u[d, 0, 0] + u[-d, 0, 0] + u[0, d, 0] + u[0, -d, 0] + u[0, 0, d] + u[0, 0, -d]
        )
    return total


def machine() -> om.Machine:
    m = om.Machine("Shot", ndim=3)
    current, previous = m.array("current", "float32"), m.array("previous", "float32")
    speed, damping = m.array("speed", "float32"), m.array("damping", "float32")
    source, receivers = m.table("source", (1, 3)), m.table("receivers", (None, 3))
    wavelet, traces = (
        m.table("wavelet", None, "float32"),
        m.table("traces", (None, None), "float32"),
    )
    time = m.scalar("time", "int64")

    def leap(b: om.Builder, force: om.Value) -> None:
        u, c, sigma = b.load(current), b.load(speed), b.load(damping)
        new = 2 * u - (1 - sigma) * b.load(previous) + c**2 * force
        b.store(current, new / (1 + sigma))
        b.store(previous, u)

    @m.kernel
    def step(b: om.Builder) -> None:
        u, now = b.load(current), b.load(time)
        push = om.scatter_between(b.load(source), om.take(b.load(wavelet), now))
        leap(b, laplacian(u) + push)
        b.store(traces, om.sample_between(u, b.load(receivers)), at=(now,))
        b.store(time, now + 1)

    @m.kernel
    def coast(b: om.Builder) -> None:
        """A step with neither source nor receivers, for benchmarks/shot.py to compare with."""
        leap(b, laplacian(b.load(current)))

    return m


def ricker(time: np.ndarray) -> np.ndarray:
    """Peaks late enough to start from nearly zero."""
    phase = np.pi * (time * SPEED / WAVELENGTH - 1.2)
    return (1 - 2 * phase**2) * np.exp(-(phase**2))


def sponge(size: int) -> np.ndarray:
    """σ in each cell. It rises gently, because any change of σ reflects too."""
    depth = np.maximum(abs(np.arange(size) - (size - 1) / 2) - (size / 2 - LAYER), 0) / LAYER
    x, y, z = np.ix_(*3 * [8 * SPEED / LAYER * depth**2])
    return x + y + z


def start(size: int, steps: int, backend: str = "auto") -> om.Simulation:
    middle = size // 2
    along = np.arange(LAYER, size - LAYER - 1, 1.5)  # every other receiver lies between two cells
    receivers = [(middle - WAVELENGTH, middle, x) for x in along]
    sizes = {"receivers": (len(along), 3), "wavelet": steps, "traces": (steps, len(along))}
    # Ahead of the wave the field is subnormal, which is slow unless "fast" flushes it to zero.
    sim = machine().build((size,) * 3, om.Fixed(0), backend=backend, math="fast", sizes=sizes)
    sim["speed"], sim["damping"] = SPEED, sponge(size)
    sim["source"], sim["receivers"] = middle, receivers
    sim["wavelet"] = ricker(np.arange(steps))
    return sim


def exact(sim: om.Simulation) -> np.ndarray:
    """The traces in a medium without end: the wavelet, delayed by r / c and divided by 4πr."""
    r = np.linalg.norm(sim["receivers"] - sim["source"], axis=1)
    time = np.arange(len(sim["wavelet"]))[:, None]
    return ricker(time - r / SPEED) / (4 * np.pi * r)


def misfit(sim: om.Simulation) -> float:
    """The largest error in any trace, as a fraction of the highest peak."""
    expected = exact(sim)
    return float(abs(sim["traces"] - expected).max() / expected.max())


def draw(sim: om.Simulation, path: Path) -> None:
    figure = Figure(figsize=(10, 5), layout="constrained")
    figure.suptitle(f"An acoustic shot on {sim.shape[0]}³ cells")
    gather, single = figure.subplots(1, 2, sharey=True)
    traces, expected = sim["traces"], exact(sim)
    peak, time = expected.max(), np.arange(len(traces))
    gather.imshow(traces, cmap="RdBu_r", vmin=-peak, vmax=peak, aspect="auto")
    gather.set(xlabel="receiver", ylabel="step")
    for receiver in (0, traces.shape[1] // 2):
        single.plot(traces[:, receiver], time, linewidth=3, label=f"receiver {receiver}")
    single.plot(expected[:, 0], time, "k--", linewidth=1, label="Green's function")
    single.plot(expected[:, receiver], time, "k--", linewidth=1)
    single.set(xlabel="u")
    single.legend()
    figure.savefig(path, format="png")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128, help="cells along each side")
    parser.add_argument("--backend", choices=("auto", "numpy", "cpp", "cuda"), default="auto")
    parser.add_argument("--output", type=Path, default="acoustic_shot.png", help="a PNG file")
    args = parser.parse_args(argv)
    if args.size < SMALLEST:
        parser.error(f"--size must be {SMALLEST} or more")
    if args.output.is_dir() or not args.output.parent.is_dir():
        parser.error(f"--output {args.output} is not a file in a folder that exists")

    steps = round((args.size + 2 * WAVELENGTH) / SPEED)  # time for an echo from the walls
    sim = start(args.size, steps, args.backend)
    sim.run("step", steps)
    print(f"over {steps} steps the traces are within {misfit(sim):.1%} of Green's function")
    draw(sim, args.output)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
