"""Conway's Life on a torus, from a pattern in run-length encoded (RLE) form.

Try `python life.py glider.rle --shape 5 7 --steps 140`, which brings the glider home.
"""

import argparse
import codecs
import re
from itertools import product
from pathlib import Path

import numpy as np

import orthotope as om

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


# RLE is read in lower case, without white space.
HEADER = re.compile(r"x=(\d+)[,;]?y=(\d+)[,;]?(?:rule=(.+?)[,;]?)?")
RULE_COMMENT = re.compile(r"#r([bs\d]*/[bs\d]*)")  # where older programs put the rule
CONWAY = re.compile(r"b3/?s23|s23/?b3|23/3|life|conway.*")
MAX_SIDE = 20_000


def read_rle(path: Path) -> np.ndarray:
    data = path.read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # The pattern is ASCII, so only a comment can be in some other encoding.
    return parse_rle(data.decode("utf-16" if wide else "utf-8-sig", errors="replace"))


def parse_rle(text: str) -> np.ndarray:
    """The pattern as an array of bools. Its header, `x = 3, y = 3, rule = B3/S23`, is optional."""
    size, body = None, ""
    for number, written in enumerate(re.split(r"\r\n?|\n", text), start=1):
        line, rule = "".join(written.lower().split()), None
        if comment := RULE_COMMENT.fullmatch(line):
            rule = comment[1]
        line, end, _ = line.partition("#")[0].partition("!")
        if not body and (header := HEADER.fullmatch(line)):
            size, rule = (int(header[2]), int(header[1])), header[3]
        elif "=" in line:
            raise ValueError(f"line {number}: expected one header like 'x = 3, y = 3', at the top")
        elif stray := re.search(r"[^\dbo$]", line):
            raise ValueError(
                f"line {number}: unexpected {stray[0]!r}; a pattern is made of counts, b (dead), "
                "o (alive), $ (next row) and ! (the end), and a comment starts with #"
            )
        else:
            body += line + end
        if rule and not CONWAY.fullmatch(rule):
            raise ValueError(f"line {number}: the rule is {rule.upper()}, but Life is B3/S23")
        if end:
            break
    return expand(body, size)


def expand(body: str, size: tuple[int, int] | None) -> np.ndarray:
    """Turns runs such as `bo$2bo$3o!` into cells, and checks them against the header's size."""
    if re.search(r"\d!?$", body):
        raise ValueError("the pattern ends with a count; b, o or $ must follow it")
    runs, row, column = [], 0, 0
    for digits, tag in re.findall(r"(\d*)([bo$])", body):
        count = int(digits or 1)
        if count == 0:
            raise ValueError(f"'{digits}{tag}' has a count of zero; a live cell is the letter o")
        if tag == "o":
            runs.append((row, column, column + count))
        row, column = (row + count, 0) if tag == "$" else (row, column + count)
    if not runs:
        raise ValueError("found no live cells; a pattern in RLE form looks like 'bo$2bo$3o!'")

    height, width = runs[-1][0] + 1, max(stop for *_, stop in runs)
    rows, columns = size or (height, width)
    if height > rows or width > columns:
        raise ValueError(f"the pattern needs x = {width}, y = {height}, more than its header says")
    if height < rows and not body.endswith("!"):
        raise ValueError(f"the pattern stops after {height} of {rows} rows, with no closing !")
    if max(rows, columns) > MAX_SIDE:
        raise ValueError(f"the pattern is more than {MAX_SIDE} cells across")
    pattern = np.zeros((rows, columns), bool)
    for row, first, stop in runs:
        pattern[row, first:stop] = True
    return pattern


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
    except om.OrthotopeError:
        raise
    except OSError as error:
        parser.error(f"{args.pattern}: {error.strerror}")
    except ValueError as error:
        parser.error(f"{args.pattern}: {error}")

    sim.run("step", args.steps)
    for row in np.where(sim["cells"], "O", "."):
        print(*row)
    print(f"generation {args.steps}, population {sim['population']}")


if __name__ == "__main__":
    main()
