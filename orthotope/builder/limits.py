"""How large a program may be. Each limit is far above what real models need."""

from __future__ import annotations

from .errors import Location, TooLargeError

OPERATIONS = 250_000  # in a kernel
COMPONENTS = 65_536  # of a vector
CALLS = 100_000  # of kernels, that one call of a sequence expands to; a loop's count once
REACH = 32_768  # cells that a kernel reads past the end of an axis that is not cyclic
CELLS = 2**56  # in a static


def check(asked: int, most: int, what: str, fix: str, at: Location | None = None) -> None:
    """`what` has a place for the number."""
    if asked > most:
        raise TooLargeError(
            f"{what.replace('#', f'{asked:,}', 1)}, and the limit is {most:,}.", fix, at
        )
