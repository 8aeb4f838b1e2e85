"""The Ising model on a square torus, by Metropolis's rule, against its exact magnetisation."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import orthotope as om

CRITICAL = 2 / np.arcsinh(1)  # the temperature above which the order is lost
SWEEPS = 1000  # at each temperature
SETTLING = 300  # the first sweeps, which are left out of the mean


def machine() -> om.Machine:
    m = om.Machine("Ising", ndim=2)
    spins = m.array("spins", "int8")
    temperature, count = m.scalar("temperature"), m.scalar("count", "int64")
    history = m.table("history", SWEEPS)  # the mean spin after each sweep

    @m.kernel
    def sweep(b: om.Builder) -> None:
        s, now = b.load(spins), b.load(count)
        # A cell flips in only one half of the sweep, so one number serves both halves.
        luck = b.random(now, stream=0)
        # Cells of one colour of a chessboard are not neighbours, so they can flip together.
        for colour in (0, 1):
            cost = 2 * s * (s[1, 0] + s[-1, 0] + s[0, 1] + s[0, -1])
            in_turn = (b.index(0) + b.index(1)) % 2 == colour
            s = om.where(in_turn & (luck < om.exp(-cost / b.load(temperature))), -s, s)
        b.store(spins, s)
        b.store(history, om.reduce(s, "sum") / (b.size(0) * b.size(1)), at=(now,))
        b.store(count, now + 1)

    return m


def start(size: int, temperature: float, backend: str = "auto") -> om.Simulation:
    """`size` must be even, or the chessboard does not fit the torus."""
    sim = machine().build((size, size), "cyclic", backend=backend)
    sim["spins"] = 1  # a random start can freeze into stripes
    sim["temperature"] = temperature
    return sim


def magnetisation(sim: om.Simulation) -> float:
    return float(abs(sim["history"][SETTLING:]).mean())


def exact(temperature: float | np.ndarray) -> np.ndarray:
    """Onsager's magnetisation, for a lattice without end."""
    return np.maximum(1 - np.sinh(2 / temperature) ** -4, 0) ** (1 / 8)


def draw(sims: dict[float, om.Simulation], path: Path) -> None:
    figure = Figure(figsize=(10, 5), layout="constrained")
    lattice, curve = figure.subplots(1, 2)
    nearest = min(sims, key=lambda temperature: abs(temperature - CRITICAL))
    figure.suptitle(f"The Ising model on {sims[nearest].shape[0]}² cells")
    lattice.imshow(sims[nearest]["spins"], cmap="gray", interpolation="nearest")
    lattice.set(title=f"the spins at T = {nearest}", xticks=[], yticks=[])
    temperatures = np.linspace(min(sims), max(sims), 2000)
    curve.plot(temperatures, exact(temperatures), "k", label="Onsager")
    curve.plot(list(sims), [magnetisation(sim) for sim in sims.values()], "o", label="Orthotope")
    curve.set(xlabel="T", ylabel="magnetisation")
    curve.legend()
    figure.savefig(path, format="png")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128, help="cells along each side")
    parser.add_argument("--backend", choices=("auto", "numpy", "cpp", "cuda"), default="auto")
    parser.add_argument("--output", type=Path, default="ising.png", help="a PNG file")
    args = parser.parse_args(argv)
    if args.size < 2 or args.size % 2:
        parser.error("--size must be even, and 2 or more")
    if args.output.is_dir() or not args.output.parent.is_dir():
        parser.error(f"--output {args.output} is not a file in a folder that exists")

    sims = {t: start(args.size, t, args.backend) for t in (1.5, 1.8, 2.0, 2.1, 2.2, 2.25, 2.5, 3.0)}
    print("T     magnetisation  exact")
    for temperature, sim in sims.items():
        sim.run("sweep", SWEEPS)
        print(f"{temperature:.2f}  {magnetisation(sim):<13.4f}  {exact(temperature):.4f}")
    draw(sims, args.output)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
