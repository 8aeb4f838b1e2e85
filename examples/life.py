"""Conway's Life on a torus, from a pattern in run-length encoded (RLE) form.

Try `python life.py glider.rle --shape 5 7 --steps 140`, which brings the glider home.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np

import orthotope as om
from orthotope.cli import read_rle

GLIDER = Path(__file__).with_name("glider.rle")
NEIGHBOURS = [offset for offset in product((-1, 0, 1), repeat=2) if offset != (0, 0)]


def machine() -> om.Machine:
    m = om.Machine("Life", ndim=2)
    cells = m.array("cells", "bool")
    population = m.scalar("population", "int64")

    @m.kernel
    def step(b: om.Builder) -> None:
        alive = b.load(cells)
        count = om.cast(alive, "uint8")  # as in NumPy, a sum of bools would be their "or"
        neighbours = sum(count[offset] for offset in NEIGHBOURS)
        lives = (neighbours == 3) | (alive & (neighbours == 2))
        b.store(cells, lives)
        b.store(population, om.reduce(lives, "sum"))

    return m


def start(pattern: np.ndarray, shape: tuple[int, int], backend: str = "auto") -> om.Simulation:
    """A torus with the pattern in its middle."""
    spare = np.subtract(shape, pattern.shape)
    if spare.min() < 0:
        rows, columns = pattern.shape
        raise ValueError(f"the pattern needs at least {rows} rows and {columns} columns")
    sim = machine().build(shape, "cyclic", backend=backend)
    sim["cells"] = np.pad(pattern, [(n // 2, n - n // 2) for n in spare])
    sim["population"] = pattern.sum()
    return sim


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", type=Path, default=GLIDER, help="an RLE file")
    parser.add_argument("--shape", nargs=2, type=int, metavar=("ROWS", "COLUMNS"))
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--backend", choices=("auto", "numpy", "cpp", "cuda"), default="auto")
    args = parser.parse_args(argv)
    if args.steps < 0:
        parser.error("--steps cannot be negative")
    try:
        pattern = read_rle(args.pattern)
        sim = start(pattern, args.shape or tuple(n + 12 for n in pattern.shape), args.backend)
    except om.OrthotopeError as error:
        parser.error(f"{error.cause}\nFix: {error.fix}")
    except ValueError as error:
        parser.error(f"{args.pattern}: {error}")

    sim.run("step", args.steps)
    for row in np.where(sim["cells"], "O", "."):
        print(*row)
    print(f"generation {args.steps}, population {sim['population']}")


if __name__ == "__main__":
    main()
