"""Times a whole solve, set-up included: against hypre, PyAMG and SciPy's transform.

Each contender has its own process, and they take turns. NumPy checks every one's residual.
"""

import argparse
import sys
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import report
from choosing import parse_cases
from contender import Contender, ContenderError, keep_pages
from elliptic import solvers
from elliptic.problem import TOLERANCE, Problem

SHAPES = {"2d": ((2048, 2048), (45, 64)), "3d": ((256, 256, 256), (16, 15, 20))}
PROBLEMS = [f"{kind}{size}" for size in SHAPES for kind in ("constant", "jumps")]
PEERS = {
    "hypre": solvers.has_hypre,
    "pyamg": lambda: find_spec("pyamg"),
    "transform": lambda: find_spec("scipy"),
}
OURS, SLOW = "orthotope", 30  # a solve of more seconds than that is timed only once


def serve(pipe: Connection, problem: Problem, name: str) -> None:
    if name != OURS:
        keep_pages()
    with TemporaryDirectory() as folder:
        trials = []
        for entry in getattr(solvers, name)(problem, Path(folder)):
            solved, error = entry.solve(), problem.error(entry.solution())
            if not error <= 1.01 * TOLERANCE:  # NumPy rounds in its own way
                sys.exit(f"{name}, {entry.label}, leaves a residual of {error:.1e}")
            trials.append((solved, error, entry))
        solved, error, entry = min(trials, key=lambda trial: trial[0])
        pipe.send(f"{solved.iterations:11}{error:10.0e}  {entry.label}")
        pipe.send(solved.seconds)
        with suppress(EOFError):
            while pipe.recv():
                pipe.send(entry.solve().seconds)


def race(key: str, problem: Problem, peers: list[str], rounds: int) -> list[str]:
    """Prints the times, and returns what has failed."""
    contenders, times, notes, failures = {}, {}, {}, []
    for name in [OURS, *(peer for peer in peers if peer != "transform" or not problem.jumps)]:
        print(f"{key}: preparing {name}", file=sys.stderr)
        try:
            notes[name] = (contender := Contender(serve, problem, name)).tuning()
            first = float(contender.answer())
        except ContenderError as error:
            failures.append(f"{key}, {name}: {error}")
            continue
        times[name] = [first] * rounds * (first > SLOW)
        if times[name]:  # PyAMG would keep 15 GB from the others
            contender.close()
        else:
            contenders[name] = contender
    for _ in range(rounds):
        for name, contender in contenders.items():
            times[name].append(contender.rate())
    for contender in contenders.values():
        contender.close()
    print(f"\n{key}, {'×'.join(map(str, problem.shape))} cells")
    print(f"  {'':10}  seconds  fastest  slowest  ratio iterations  residual")
    for name, each in times.items():
        numbers = "".join(f"{x:9.3f}" for x in (median(each), min(each), max(each)))
        ratio = median(np.divide(each, times.get(OURS, np.nan)))
        print(f"  {name:10}{numbers}{ratio:7.2f}{notes[name]}", flush=True)
    return failures


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peers", nargs="+", choices=[*PEERS], default=[*PEERS], help="all by default"
    )
    args = parse_cases(parser, argv, "problem", PROBLEMS)
    peers, failures = [peer for peer in args.peers if PEERS[peer]()], []
    for peer in (peer for peer in args.peers if peer not in peers):
        print(f"{peer} is not installed, so it is skipped")
    print(f"{report.hardware()}; the median of {args.rounds} round(s)")
    for key in args.cases:
        problem = Problem(SHAPES[key[-2:]][args.small], key.startswith("jumps"))
        failures += race(key, problem, peers, args.rounds)
    if failures:
        sys.exit("\n".join(f"FAILED: {each}" for each in failures))


if __name__ == "__main__":
    main()
