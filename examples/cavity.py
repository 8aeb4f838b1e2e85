"""The lid-driven cavity at Re = 100, by projection on a staggered grid.

The box is the unit square, with x along axis 0 and y along axis 1. Its lid, at y = 1, slides at
speed 1. The pressure lies at the centre of a cell, u on its left face, and v on its lower face.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import orthotope as om

VISCOSITY = 1 / 100
TOLERANCE = 1e-6  # the divergence that a step may leave, as a norm over all the cells

# u at heights y on the vertical centre line, from Ghia, Ghia and Shin (1982).
GHIA = {
    0.0547: -0.03717,
    0.1016: -0.06434,
    0.1719: -0.10150,
    0.2813: -0.15662,
    0.4531: -0.21090,
    0.5000: -0.20581,
    0.6172: -0.13641,
    0.7344: 0.00332,
    0.8516: 0.23151,
    0.9531: 0.68717,
    0.9766: 0.84123,
}


def laplacian(f: om.Value) -> om.Value:
    return f[1, 0] + f[-1, 0] + f[0, 1] + f[0, -1] - 4 * f


def machine() -> om.Machine:
    m = om.Machine("Cavity", ndim=2)
    velocity = m.array("velocity", components=("u", "v"))
    guess = m.array("guess", components=("u", "v"))  # the next velocity, with the old pressure
    pressure, rise = m.array("pressure"), m.array("rise")  # of the pressure, in a step
    h, dt, steady = m.scalar("h"), m.scalar("dt"), m.scalar("steady", "bool")

    def gradient(b: om.Builder, p: om.Value) -> om.Vector:
        return om.Vector([p - p[-1, 0], p - p[0, -1]]) / b.load(h)

    @m.kernel
    def predict(b: om.Builder) -> None:
        u, v = old = b.load(velocity)
        uu, vv = (u + u[1, 0]) ** 2 / 4, (v + v[0, 1]) ** 2 / 4  # at the centres
        uv = (u + u[0, -1]) * (v + v[-1, 0]) / 4  # at the lower left corners
        outflow = om.Vector([uu - uu[-1, 0] + uv[0, 1] - uv, vv - vv[0, -1] + uv[1, 0] - uv])
        rate = (VISCOSITY * laplacian(old) / b.load(h) - outflow) / b.load(h)
        on_wall = om.Vector([b.index(0) == 0, b.index(1) == 0])
        change = om.where(on_wall, 0, b.load(dt) * (rate - gradient(b, b.load(pressure))))
        # Viscosity is implicit, along one axis at a time. That leaves the steady state as it is.
        r = VISCOSITY * b.load(dt) / b.load(h) ** 2
        for axis in (0, 1):
            change = om.solve_tridiagonal(
                -r, 1 + 2 * r, -r, change, axis=axis, fill=om.Dirichlet(0)
            )
        b.store(guess, om.where(on_wall, 0, old + change))

    def divergence(b: om.Builder) -> om.Value:
        """What `project` would leave."""
        (u, v), width = b.load(guess), b.load(h)
        return (u[1, 0] - u + v[0, 1] - v - b.load(dt) / width * laplacian(b.load(rise))) / width

    @m.kernel
    def project(b: om.Builder) -> None:
        new = b.load(guess) - b.load(dt) * gradient(b, b.load(rise))
        b.store(velocity, new)
        b.store(pressure, b.load(pressure) + b.load(rise))
        change = sum(abs(new - b.load(velocity))) / b.load(dt)
        b.store(steady, om.reduce(change, "max") < 1e-4)

    m.sequence("step", predict, m.solver("solve", rise, divergence, atol=TOLERANCE), project)
    return m


def start(size: int, backend: str = "auto") -> om.Simulation:
    # The faces on the far walls lie just outside the arrays, where Fixed(0) supplies them.
    closed, no_slip = om.Fixed(0), om.Dirichlet(0)
    override = {
        ("velocity", "u"): [closed, om.Sides(no_slip, om.Dirichlet(1))],
        ("velocity", "v"): [no_slip, closed],
        "guess": closed,
    }
    sim = machine().build((size, size), om.Mirror("face"), override=override, backend=backend)
    sim["h"], sim["dt"] = 1 / size, 0.8 * 2 * VISCOSITY  # within the limit that advection sets
    return sim


def centre_line(sim: om.Simulation) -> tuple[np.ndarray, np.ndarray]:
    """The heights y, and u there at x = ½. An even size puts faces on that line."""
    size = sim.shape[0]
    return (np.arange(size) + 0.5) / size, sim["velocity"][0, size // 2]


def draw(sim: om.Simulation, path: Path) -> None:
    figure = Figure(figsize=(10, 5), layout="constrained")
    figure.suptitle(f"The lid-driven cavity at Re = {1 / VISCOSITY:g}, on {sim.shape[0]}² cells")
    box, profile = figure.subplots(1, 2, sharey=True)
    # The stream function, at the corners of the cells. It is zero on the walls.
    stream = np.pad(sim["velocity"][0].cumsum(axis=1) * sim["h"], [(0, 1), (1, 0)])
    corners = np.linspace(0, 1, len(stream))
    levels = [*np.linspace(-0.1, -0.01, 10), -3e-3, -5e-4, 1e-6, 5e-6]
    box.contour(corners, corners, stream.T, levels, colors="C0", linestyles="solid")
    box.set(xlabel="x", ylabel="y", title="streamlines")
    y, u = centre_line(sim)
    profile.plot(u, y, label="Orthotope")
    profile.plot(list(GHIA.values()), list(GHIA), "ko", label="Ghia, Ghia and Shin")
    profile.set(xlabel="u", ylim=(0, 1), title="x = ½")
    profile.legend()
    figure.savefig(path, format="png")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=64, help="cells along each side")
    parser.add_argument("--backend", choices=("auto", "numpy", "cpp", "cuda"), default="auto")
    parser.add_argument("--output", type=Path, default="cavity.png", help="a PNG file")
    args = parser.parse_args(argv)
    if args.size < 8 or args.size % 2:
        parser.error("--size must be even, and 8 or more")
    if args.output.is_dir() or not args.output.parent.is_dir():
        parser.error(f"--output {args.output} is not a file in a folder that exists")

    sim = start(args.size, args.backend)
    steps = sim.run("step", until="steady")
    print(f"steady after {steps} steps")
    _, u = centre_line(sim)
    print(f"the least u at x = ½ is {u.min():.4f}; Ghia, Ghia and Shin: {min(GHIA.values())}")
    draw(sim, args.output)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
