"""The Allen–Cahn equation, du/dt = ε² Δu + u − u³, by implicit steps and by SciPy's BDF.

Two phases, u = ±1, sort themselves out, and the fronts between them slowly straighten. Each step
is about ten times as long as an explicit one could be.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import integrate, sparse

import orthotope as om

STIFFNESS = 25  # (ε / h)², so that a front is some twenty cells wide
END, DT = 8, 0.1


def first_state(size: int) -> np.ndarray:
    x, y = np.meshgrid(*[(np.arange(size) + 0.5) / size] * 2, indexing="ij")
    return 0.3 * np.cos(2 * np.pi * x) * np.cos(np.pi * y) + 0.2 * np.cos(3 * np.pi * (x + y**2))


def start(size: int, backend: str = "auto") -> om.Simulation:
    m = om.Machine("AllenCahn", ndim=2)
    u = m.array("u")

    def rate(b: om.Builder, v: om.Value) -> om.Value:
        return STIFFNESS * (v[1, 0] + v[-1, 0] + v[0, 1] + v[0, -1] - 4 * v) + v - v**3

    m.implicit("step", u, rate, m.scalar("dt", initial=DT), time=m.scalar("t"))
    sim = m.build((size, size), om.Neumann(0), backend=backend)
    sim["u"] = first_state(size)
    return sim


def by_bdf(size: int) -> np.ndarray:
    """The same cells, with steps so short that time adds no error to speak of."""
    gradient = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(size - 1, size))
    diffusion = -STIFFNESS * sparse.kronsum(*[gradient.T @ gradient] * 2)
    found = integrate.solve_ivp(
        lambda t, u: diffusion @ u + u - u**3,
        (0, END),
        first_state(size).ravel(),
        "BDF",
        [END],
        jac=lambda t, u: diffusion + sparse.diags_array(1 - 3 * u**2),
        rtol=1e-8,
        atol=1e-9,
    )
    return np.reshape(found.y, (size, size))


def draw(sim: om.Simulation, path: Path) -> None:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    states = {"t = 0": first_state(sim.shape[0]), f"t = {sim['t']:g}": sim["u"]}
    for ax, (title, u) in zip(figure.subplots(1, 2), states.items(), strict=True):
        image = ax.imshow(u.T, origin="lower", vmin=-1, vmax=1, cmap="PuOr")
        ax.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, label="u")
    figure.savefig(path, format="png")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=96, help="cells along each side")
    parser.add_argument("--backend", choices=("auto", "numpy", "cpp", "cuda"), default="auto")
    parser.add_argument("--output", type=Path, default="allen_cahn.png", help="a PNG file")
    args = parser.parse_args(argv)
    if args.size < 2:
        parser.error("--size must be 2 or more")
    if args.output.is_dir() or not args.output.parent.is_dir():
        parser.error(f"--output {args.output} is not a file in a folder that exists")

    sim = start(args.size, args.backend)
    sim.run("step", round(END / DT))
    print(f"it differs from SciPy's BDF by at most {abs(sim['u'] - by_bdf(args.size)).max():.1e}")
    draw(sim, args.output)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
