"""The options of a benchmark that times some of its named cases, in rounds."""

import argparse
from collections.abc import Collection


def parse_cases(
    parser: argparse.ArgumentParser, argv: list[str] | None, noun: str, known: Collection[str]
) -> argparse.Namespace:
    """Adds `cases`, which is all of them if none is named, `small` and `rounds`."""
    parser.add_argument("cases", nargs="*", metavar=noun, help=", ".join(known))
    parser.add_argument("--small", action="store_true", help="small sizes, as a quick check")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="3 by default")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.cases if name not in known]:
        parser.error(f"there is no {noun} {unknown[0]!r}; choose from {', '.join(known)}")
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    args.cases = args.cases or list(known)
    return args
