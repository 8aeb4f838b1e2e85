"""Rayleigh–Bénard convection: a fluid between a hot floor and a cold ceiling, both rigid.

It starts to turn over at a Rayleigh number of 1707.76, in rolls of wave number 3.117. The unit of
length is the depth, and that of time is how long heat takes to diffuse across it.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import orthotope as om

ONSET, WIDTH = 1707.76, 2 * np.pi / 3.117
PRANDTL = 1


def machine() -> om.Machine:
    m = om.Machine("Convection", axes=("z", "x"))
    u, w, pressure = m.array("u", faces="x"), m.array("w", faces="z"), m.array("pressure")
    theta = m.array("theta")  # the temperature, less that of the fluid at rest
    rayleigh, dt, dz, dx = map(m.scalar, ("rayleigh", "dt", "dz", "dx"))

    def laplacian(b: om.Builder, f: om.Value) -> om.Value:
        along_z, along_x = f[1, 0] - 2 * f + f[-1, 0], f[0, 1] - 2 * f + f[0, -1]
        return along_z / b.load(dz) ** 2 + along_x / b.load(dx) ** 2

    @m.kernel
    def predict(b: om.Builder) -> None:
        across, up, t, step, depth, width = map(b.load, (u, w, theta, dt, dz, dx))
        uu, ww = (across + across[0, 1]) ** 2 / 4, (up + up[1, 0]) ** 2 / 4  # at the centres
        uw = (across + across[-1, 0]) * (up + up[0, -1]) / 4  # at the corners
        by_x, by_z = across * (t + t[0, -1]) / 2, up * (t + t[-1, 0]) / 2  # the heat on the faces

        outflow = (uu - uu[0, -1]) / width + (uw[1, 0] - uw) / depth
        b.store(u, across + step * (PRANDTL * laplacian(b, across) - outflow))
        outflow = (uw[0, 1] - uw) / width + (ww - ww[-1, 0]) / depth
        buoyancy = b.load(rayleigh) * (t + t[-1, 0]) / 2
        b.store(w, up + step * (PRANDTL * (laplacian(b, up) + buoyancy) - outflow))
        outflow = (by_x[0, 1] - by_x) / width + (by_z[1, 0] - by_z) / depth
        b.store(theta, t + step * (laplacian(b, t) + (up + up[1, 0]) / 2 - outflow))

    def divergence(b: om.Builder) -> om.Value:
        across, up = b.load(u), b.load(w)
        outflow = (across[0, 1] - across) / b.load(dx) + (up[1, 0] - up) / b.load(dz)
        return outflow - b.load(dt) * laplacian(b, b.load(pressure))

    @m.kernel
    def project(b: om.Builder) -> None:
        p, step = b.load(pressure), b.load(dt)
        b.store(u, b.load(u) - step * (p - p[0, -1]) / b.load(dx))
        b.store(w, b.load(w) - step * (p - p[-1, 0]) / b.load(dz))

    m.sequence("step", predict, m.solver("solve", pressure, divergence), project)
    return m


def start(layers: int, rayleigh: float, backend: str = "auto") -> om.Simulation:
    """One pair of rolls, as a faint pattern in the temperature."""
    walls = {"z": om.Dirichlet(0), "x": "cyclic"}
    override = {"pressure": {"z": om.Neumann(0)}}
    sim = machine().build((layers, 2 * layers), walls, override=override, backend=backend)
    sim["rayleigh"], sim["dz"], sim["dx"] = rayleigh, 1 / layers, WIDTH / (2 * layers)
    sim["dt"] = 0.2 / layers**2
    z, x = ((np.arange(n) + 0.5) / n for n in sim.shape)
    sim["theta"] = 1e-6 * np.outer(np.sin(np.pi * z), np.cos(2 * np.pi * x))
    return sim


def growth_rate(layers: int, rayleigh: float, backend: str = "auto") -> float:
    """That of the slowest pattern, once the others have died away."""
    sim, sizes = start(layers, rayleigh, backend), []
    steps = round(0.25 / sim["dt"])
    for _ in range(2):
        sim.run("step", steps)
        sizes.append(np.linalg.norm(sim["w"]))
    return float(np.log(sizes[1] / sizes[0]) / (steps * sim["dt"]))


def onset(layers: int, backend: str = "auto") -> float:
    """Where the growth rate passes zero."""
    numbers = 1680, 1720
    return float(np.polyfit([growth_rate(layers, x, backend) for x in numbers], numbers, 1)[1])


def draw(sim: om.Simulation, path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    ax = figure.subplots()
    (layers, columns), rayleigh = sim.shape, sim["rayleigh"]
    z, x = (np.arange(layers) + 0.5) / layers, (np.arange(columns) + 0.5) / columns * WIDTH
    heat = ax.contourf(x, z, 1 - z[:, None] + sim["theta"], np.linspace(0, 1, 21), cmap="RdBu_r")
    u, w = sim["u"], sim["w"]
    ax.streamplot(x, z, (u + np.roll(u, -1, 1)) / 2, (w[1:] + w[:-1]) / 2, color="k", density=0.7)
    ax.set(xlabel="x", ylabel="z", aspect=1, title=f"Convection rolls at Ra = {rayleigh:g}")
    figure.colorbar(heat, label="temperature")
    figure.savefig(path, format="png")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("auto", "numpy", "cpp", "cuda"), default="auto")
    parser.add_argument("--output", type=Path, default="rayleigh_benard.png", help="a PNG file")
    args = parser.parse_args(argv)
    if args.output.is_dir() or not args.output.parent.is_dir():
        parser.error(f"--output {args.output} is not a file in a folder that exists")

    coarse, fine = (onset(layers, args.backend) for layers in (16, 32))
    print(f"the onset is at {coarse:.1f} with 16 layers, and at {fine:.1f} with 32")
    print(f"extrapolated, {(4 * fine - coarse) / 3:.1f}; by theory, {ONSET}")
    sim = start(32, 10_000, args.backend)
    sim.run("step", round(1 / sim["dt"]))
    draw(sim, args.output)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
