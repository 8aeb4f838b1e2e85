"""How large a program may be. Each limit is far above what real models need."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .errors import Location, TooLargeError

OPERATIONS = 250_000  # in a kernel
COMPONENTS = 65_536  # of a vector
UNROLLED = 2_048  # of those, where compiled code must have each on its own
STORED_UNROLLED = 512  # and must store each too, which C++ compilers find far harder
CALLS = 100_000  # of kernels, that one call of a sequence expands to; a loop's count once
DEPTH = 1_200  # of sequences and loops within each other
REACH = 32_768  # cells that a kernel reads past the end of an axis that is not cyclic
PADDING = 2**27  # cells that the NumPy back end holds around a value, beyond 8 times the grid
CELLS = 2**56  # in a static

FEWER_OPERATIONS = "split it into several, or let m.loop or a vector's components do the repeating."


def check(asked: int, most: int, what: str, fix: str, at: Location | None = None) -> None:
    """`what` has a place for the number."""
    if asked > most:
        raise TooLargeError(
            f"{what.replace('#', f'{asked:,}', 1)}, and the limit is {most:,}.", fix, at
        )


_recorded: ContextVar[int | None] = ContextVar("recorded", default=None)


@contextmanager
def counting_operations() -> Iterator[None]:
    """Stops a kernel's function at the limit, however much longer it would go on."""
    token = _recorded.set(0)
    try:
        yield
    finally:
        _recorded.reset(token)


def count_operation() -> None:
    if (count := _recorded.get()) is not None:
        _recorded.set(count + 1)
        check(count + 1, OPERATIONS, "the kernel has # operations or more", FEWER_OPERATIONS)
