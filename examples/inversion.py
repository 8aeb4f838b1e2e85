"""Waveform inversion: finds a hidden body from the waves that cross it, with SciPy's L-BFGS.

Lengths are in cells, and times in steps. Shots and receivers stand in a ring around the body.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import orthotope as om

SIZE, LAYER, STEPS = 96, 14, 280
SPEED, WAVELENGTH = 0.4, 14
SHOTS, RECEIVERS = 8, 64

m = om.Machine("Survey", ndim=2)
current, previous, speed, damping = map(m.array, ("current", "previous", "speed", "damping"))
source, receivers = m.table("source", (1, 2)), m.table("receivers", (RECEIVERS, 2))
wavelet, traces = m.table("wavelet", STEPS), m.table("traces", (STEPS, RECEIVERS))
time = m.scalar("time", "int64")


@m.kernel
def step(b: om.Builder) -> None:
    u, sigma, now = b.load(current), b.load(damping), b.load(time)
    near, far = (u[d, 0] + u[-d, 0] + u[0, d] + u[0, -d] for d in (1, 2))
    push = om.scatter_between(b.load(source), om.take(b.load(wavelet), now))
    force = 4 / 3 * near - far / 12 - 5 * u + push
    new = 2 * u - (1 - sigma) * b.load(previous) + b.load(speed) ** 2 * force
    b.store(current, new / (1 + sigma))
    b.store(previous, u)
    b.store(traces, om.sample_between(u, b.load(receivers)), at=(now,))
    b.store(time, now + 1)


def ring(count: int) -> np.ndarray:
    angles = 2 * np.pi * np.arange(count) / count
    return (SIZE - 1) / 2 + (SIZE / 2 - LAYER - 2) * np.stack([np.sin(angles), np.cos(angles)], 1)


def start(backend: str = "auto") -> om.Simulation:
    sim = m.build((SIZE, SIZE), om.Fixed(0), backend=backend, math="fast")
    depth = np.maximum(abs(np.arange(SIZE) - (SIZE - 1) / 2) - (SIZE / 2 - LAYER), 0) / LAYER
    phase = np.pi * (np.arange(STEPS) * SPEED / WAVELENGTH - 1.2)
    sim["damping"] = 8 * SPEED / LAYER * np.add.outer(depth**2, depth**2)
    sim["receivers"], sim["wavelet"] = ring(RECEIVERS), (1 - 2 * phase**2) * np.exp(-(phase**2))
    return sim


def hidden_body() -> np.ndarray:
    """A slow ellipse with a fast core."""
    y, x = np.indices((SIZE, SIZE)) - SIZE / 2
    body, core = np.hypot((y + 3) / 12, (x - 2) / 19), np.hypot(y + 3, x - 9) / 5
    return SPEED * (1 - 0.08 / (1 + body**12) + 0.14 / (1 + core**8))


def aim(sim: om.Simulation, model: np.ndarray, shot: np.ndarray) -> None:
    sim["speed"], sim["source"] = model, shot
    sim["current"] = sim["previous"] = sim["time"] = 0


def invert(iterations: int, backend: str = "auto") -> tuple[np.ndarray, list[float]]:
    """The speed that it finds, and the misfit of each model that it tried."""
    sim, observed, misfits = start(backend), [], []
    for shot in ring(SHOTS):
        aim(sim, hidden_body(), shot)
        sim.run(step, STEPS)
        observed.append(sim["traces"])
    is_inside = np.hypot(*np.indices(sim.shape) - (SIZE - 1) / 2) < SIZE / 2 - LAYER - 6

    def model_of(percent: np.ndarray) -> np.ndarray:
        return SPEED * (1 + is_inside * percent.reshape(sim.shape) / 100)

    def misfit(percent: np.ndarray) -> tuple[float, np.ndarray]:
        total, gradient = 0.0, np.zeros(sim.shape)
        for shot, data in zip(ring(SHOTS), observed, strict=True):
            aim(sim, model_of(percent), shot)
            pullback = sim.vjp(step, STEPS, wrt="speed")
            residual = sim["traces"] - data
            total += (residual**2).sum() / 2
            gradient += pullback({"traces": residual})["speed"]
        misfits.append(total)
        return total, (gradient * is_inside * SPEED / 100).ravel()

    guess, options = np.zeros(SIZE * SIZE), {"maxiter": iterations, "gtol": 0, "ftol": 0}
    found = minimize(misfit, guess, jac=True, method="L-BFGS-B", options=options)
    return model_of(found.x), misfits


def error(model: np.ndarray) -> float:
    """As a share of the body's own contrast."""
    return float(np.linalg.norm(model - hidden_body()) / np.linalg.norm(SPEED - hidden_body()))


def draw(model: np.ndarray, misfits: list[float], path: Path) -> None:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    *maps, history = figure.subplots(1, 3)
    for axes, title, data in zip(maps, ("hidden", "found"), (hidden_body(), model), strict=True):
        image = axes.imshow(data, cmap="RdBu", vmin=0.9 * SPEED, vmax=1.1 * SPEED)
        axes.plot(*ring(RECEIVERS).T, "k.", *ring(SHOTS).T, "r*", markersize=4)
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=maps, label="speed")
    history.semilogy(misfits)
    history.set(xlabel="gradients", ylabel="misfit")
    figure.savefig(path, format="png", dpi=80)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=25, help="25 by default")
    parser.add_argument("--output", type=Path, default="inversion.png", help="a PNG file")
    args = parser.parse_args(argv)
    if args.output.is_dir() or not args.output.parent.is_dir():
        parser.error(f"--output {args.output} is not a file in a folder that exists")
    model, misfits = invert(args.iterations)
    print(f"the misfit fell {misfits[0] / min(misfits):.0f} times")
    print(f"the body is off by {error(model):.0%} of its contrast")
    draw(model, misfits, args.output)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
