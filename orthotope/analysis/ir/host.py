"""The host program: the commands that make up one call of a routine.

The C++ emitter, the CUDA engine, exported classes and the MPI driver all read these.
"""

from __future__ import annotations

from typing import NamedTuple

from ...builder.ir.failures import Failure
from ...builder.ir.program import Kernel, Loop, Routine
from ...builder.ir.statics import Static
from .buffers import Buffer
from .stages import Stage


class Launch(NamedTuple):
    """Runs a stage, which has this number in its kernel."""

    stage: Stage
    number: int


class Swap(NamedTuple):
    """Two arrays exchange their memory."""

    one: Buffer
    other: Buffer


class Repeat(NamedTuple):
    """Calls a routine `steps` times, or until a call leaves a flag true."""

    routine: Routine
    steps: int = 1
    until: Static | None = None
    failure: Failure | None = None  # if the flag is still false after the last call
    tests_first: bool = False  # whether it makes no call if the flag is true already


class Exchange(NamedTuple):
    """Ranks send each other halos, which serve for up to so many calls."""

    calls: int


class Combine(NamedTuple):
    """The ranks along some axes each hold a contribution in a static, and each get the whole."""

    static: Static
    across: frozenset[int]
    combine: str | None  # None: all but one rank hold zeros
    length: Static | None = None  # of the start of a table, if that is all


class Clear(NamedTuple):
    """Sets the first entries of a table to zero, for each rank to store its own there."""

    static: Static
    length: Static


def repeats(routine: Routine) -> tuple[Repeat, ...]:
    """The commands of a sequence or a loop. Those of a kernel are in its plan."""
    assert not isinstance(routine, Kernel)
    if isinstance(routine, Loop):
        ending = routine.until, routine.failure, routine.tests_first
        return (Repeat(routine.calls[0], routine.steps, *ending),)
    return tuple(map(Repeat, routine.calls))
