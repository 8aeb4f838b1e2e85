"""Kernels, and the sequences and loops that call them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from .errors import Location, WrongTypeError
from .graph import Graph
from .statics import Owner, Static


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """A function of the builder, recorded as a graph. `Simulation.run` calls it."""

    owner: Owner
    name: str
    at: Location
    graph: Graph

    def __repr__(self) -> str:
        return f"<kernel {self.name!r} from {self.at}>"

    def __call__(self, *_: object) -> None:
        raise WrongTypeError(
            f"the kernel {self.name!r} is not a function any more.",
            f"run it with sim.run({self.name!r}), or join kernels with m.sequence; "
            "code that kernels share goes in a plain function.",
        )


@dataclass(frozen=True, eq=False, repr=False)
class Sequence:
    """A kernel that means calling others in turn."""

    owner: Owner
    name: str
    at: Location
    calls: tuple[Routine, ...]

    def __repr__(self) -> str:
        return f"<sequence {self.name!r} of {[call.name for call in self.calls]}>"


@dataclass(frozen=True, eq=False, repr=False)
class Loop:
    """A kernel that means calling another `steps` times, or until a call leaves a flag true."""

    owner: Owner
    name: str
    at: Location
    calls: tuple[Routine]
    steps: int
    until: Static | None

    def __repr__(self) -> str:
        return f"<loop {self.name!r} of {self.calls[0].name!r}>"


Routine: TypeAlias = Kernel | Sequence | Loop


def loops_in(routine: Routine) -> list[Loop]:
    if isinstance(routine, Kernel):
        return []
    inner = [loop for call in dict.fromkeys(routine.calls) for loop in loops_in(call)]
    return [routine, *inner] if isinstance(routine, Loop) else inner


def kernels_run(routine: Routine, holds: Callable[[Static], object]) -> Iterator[Kernel]:
    """Each kernel as its turn comes. `holds` tells whether a flag is true at that moment."""
    if isinstance(routine, Loop):
        for _ in range(routine.steps):
            yield from kernels_run(routine.calls[0], holds)
            if routine.until is not None and holds(routine.until):
                break
    elif isinstance(routine, Kernel):
        yield routine
    else:
        for call in routine.calls:
            yield from kernels_run(call, holds)


def kernel_calls(routine: Routine) -> list[Kernel]:
    """The kernels that one call of `routine` runs, in order; those of a loop only once."""
    calls, pending = [], [routine]
    while pending:
        each = pending.pop()
        if isinstance(each, Kernel):
            calls.append(each)
        else:
            pending += reversed(each.calls)
    return calls


@dataclass(frozen=True)
class Program:
    """A machine as it stood when it was built."""

    owner: Owner
    statics: tuple[Static, ...]
    routines: tuple[Routine, ...]  # each after those that it calls

    @property
    def kernels(self) -> list[Kernel]:
        return [routine for routine in self.routines if isinstance(routine, Kernel)]
