"""Times gradients of whole runs: against a forward run, Deepwave, Devito's adjoint and jax.grad.

Each contender has its own process, and they take turns. Every gradient is checked against a peer's.
"""

import argparse
import os
import sys
from importlib.util import find_spec
from multiprocessing.connection import Connection
from statistics import median
from tempfile import TemporaryDirectory
from timeit import Timer

import numpy as np
import report
from adjoints import gas, shot
from adjoints.base import Entry, Problem, ours
from choosing import parse_cases
from contender import Contender, ContenderError, keep_pages

PROBLEMS = {
    "shot2d": (shot.problem((768, 768), 900), shot.problem((48, 48), 64)),
    "shot3d": (shot.problem((144, 144, 144), 225), shot.problem((24, 24, 24), 49)),
    "euler2d": (gas.problem((512, 512), 16), gas.problem((32, 32), 4)),
}
FORWARD, GRADIENT, FRUGAL = "forward run", "gradient", "gradient in JAX's memory"


def serve(pipe: Connection, problem: Problem, name: str, memory: int | None, path: str) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"
    if name in problem.peers:
        keep_pages()

    def seconds(entry: Entry) -> float:
        return Timer(entry.run).timeit(1)

    if name in problem.peers:
        entries = list(problem.peers[name](problem.shape, problem.steps))
    else:
        entries = [ours(problem, "cpp", name.split()[0], memory)]
    np.save(path, [entry.run() for entry in entries])
    best = min(entries, key=seconds) if entries[1:] else entries[0]
    pipe.send(f"{best.memory or 0} {best.label}")
    try:
        while pipe.recv():
            pipe.send(seconds(best))
    except EOFError:
        return


def race(key: str, problem: Problem, peers: list[str], rounds: int) -> list[str]:
    """Prints the times, and returns what has failed."""
    contenders, labels, found, failures, memory = {}, {}, {}, [], None
    names = [peer for peer in problem.peers if peer in peers]
    for name in [*names, FORWARD, GRADIENT, *[FRUGAL] * ("jax" in names)]:
        print(f"{key}: preparing {name}", file=sys.stderr)
        with TemporaryDirectory() as folder:
            path = os.path.join(folder, "results.npy")
            try:
                contender = Contender(
                    serve, problem, name, memory if name == FRUGAL else None, path
                )
                kept, _, labels[name] = contender.tuning().partition(" ")
            except ContenderError as error:
                failures.append(f"{key}, {name}: {error}")
                continue
            contenders[name], found[name] = contender, np.load(path)
        if name == "jax":
            memory = int(kept)
            labels[name] = f"{memory / 1e6:.0f} MB {labels[name]}"
    found.pop(FORWARD, None)
    judge = next(iter(found), None)
    errors = {name: max(_error(x, found[judge][0]) for x in each) for name, each in found.items()}
    failures += [
        f"{key}, {name}: off by {error:.1e} from {judge}"
        for name, error in errors.items()
        if not error <= problem.tolerance
    ]
    times = {name: list[float]() for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            times[name].append(contender.rate())
    for contender in contenders.values():
        contender.close()
    _show(key, problem, times, errors, labels)
    return failures


def _error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def _show(
    key: str,
    problem: Problem,
    times: dict[str, list[float]],
    errors: dict[str, float],
    labels: dict[str, str],
) -> None:
    print(f"\n{key}, {'×'.join(map(str, problem.shape))} cells, {problem.steps} steps")
    print(f"  {'':26}{'seconds':>9}{'fastest':>9}{'slowest':>9}{'off by':>9}")
    for name, each in times.items():
        numbers = "".join(f"{x:9.3f}" for x in (median(each), min(each), max(each)))
        error = f"{errors[name]:9.0e}" if name in errors else " " * 9
        print(f"  {name:26}{numbers}{error}  {labels[name]}".rstrip())
    pairs = [(GRADIENT, FORWARD), *((x, FRUGAL if x == "jax" else GRADIENT) for x in problem.peers)]
    for one, other in (pair for pair in pairs if set(pair) <= set(times)):
        ratio = median(np.divide(times[one], times[other]))
        print(f"  {one} takes {ratio:.2f} times as long as {other}", flush=True)


def main(argv: list[str] | None = None) -> None:
    known = ["jax", "deepwave", "devito"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=known, default=known, help="all by default")
    args = parse_cases(parser, argv, "problem", PROBLEMS)
    for peer in (peer for peer in args.peers if not find_spec(peer)):
        print(f"{peer} is not installed, so it is skipped")
    peers, failures = [*filter(find_spec, args.peers)], []
    print(f"{report.hardware()}; the median of {args.rounds} round(s)")
    for key in args.cases:
        problem = PROBLEMS[key][args.small]
        if set(peers).isdisjoint(problem.peers):
            failures.append(f"{key}: no peer is there to check the gradient")
        else:
            failures += race(key, problem, peers, args.rounds)
    if failures:
        sys.exit("\n".join(f"FAILED: {each}" for each in failures))


if __name__ == "__main__":
    main()
