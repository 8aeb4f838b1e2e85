"""Predicts how heat3d scales over GPUs, from a model of its messages. It measures nothing."""

import argparse
import itertools
import math

Sizes = tuple[int, ...]


def traffic(counts: Sizes, share: Sizes, calls: int, radius: int = 1) -> tuple[int, int]:
    """The messages and the cells that a rank sends for `calls` steps of a star, on a cyclic grid.

    Reaching a neighbour across j cuts takes a step for each, which leaves `calls - j + 1` steps'
    worth of depth. Directions that lead to the same rank share a message.
    """
    ranks, cells = set(), 0
    for direction in itertools.product(*((-1, 0, 1) if n > 1 else (0,) for n in counts)):
        if 0 < (crossed := sum(map(abs, direction))) <= calls:
            depth = radius * (calls - crossed + 1)
            cells += math.prod(depth if d else n for d, n in zip(direction, share, strict=True))
            ranks.add(tuple(d % n for d, n in zip(direction, counts, strict=True)))
    return len(ranks), cells


def efficiency(counts: Sizes, share: Sizes, given: argparse.Namespace) -> str:
    """From no overlap to a perfect one, at the depth of halo that the compiler chooses."""
    thinness = sum(2 / size for size, n in zip(share, counts, strict=True) if n > 1)
    calls = min(max(int(0.1 / thinness), 1), 16) if thinness else 16
    messages, cells = traffic(counts, share, calls)
    held = math.prod(size + 2 * calls * (n > 1) for size, n in zip(share, counts, strict=True))
    sending = messages * given.latency * 1e-6 + 8 * cells / (given.bandwidth * 1e9)
    ideal, computing = (calls * n / (given.rate * 1e9) for n in (math.prod(share), held))
    return f"{100 * ideal / (computing + sending):.0f} to {ideal / max(computing, sending):.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, required=True, help="of one GPU, in Gcell/s")
    parser.add_argument("--bandwidth", type=float, default=25, help="for each GPU, in GB/s")
    parser.add_argument("--latency", type=float, default=50, help="for each message, in µs")
    given = parser.parse_args()
    print("| GPUs | Weak: 1024³ cells each | Strong: 4096³ cells in all |\n|---|---|---|")
    for side in (2, 4, 8, 16):
        shown = (efficiency((side,) * 3, (n,) * 3, given) for n in (1024, 4096 // side))
        print(f"| {side**3:,} | {' | '.join(shown)} |")


if __name__ == "__main__":
    main()
