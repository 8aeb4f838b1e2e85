"""A schedule: how a machine runs, never what it computes."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..builder.arguments import one_of, whole_number, whole_numbers
from ..builder.errors import WrongTypeError, WrongValueError

_BY_AXIS = ("tile", "block", "cells")


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Choices that change speed and memory, and no result. The cost model makes those left open.

    `om.Schedule(**dataclasses.asdict(s))` gives `s` back, after a trip through JSON too.
    """

    tile: tuple[int, ...] | None = None  # cells along each axis that are worked on together
    steps_per_pass: int | None = None  # calls that share one trip through memory
    block: tuple[int, ...] | None = None  # a GPU's threads in a block, along each axis
    cells: tuple[int, ...] | None = None  # and the cells that each of them takes
    keep: str = "auto"  # which shifted values are kept, not recomputed: "auto", "all" or "none"
    solver: str = "auto"  # for tridiagonal systems on a GPU: "auto", "thomas" or "reduction"
    in_place: bool = True  # whether a result may overwrite data that is no longer needed
    explicit_vectors: bool = True  # if False, the C++ compiler vectorises every loop

    def __post_init__(self) -> None:
        one_of(self.keep, "`keep` option", ("auto", "all", "none"))
        one_of(self.solver, "solver", ("auto", "thomas", "reduction"))
        for name in _BY_AXIS:
            if (sizes := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_numbers(sizes, f"a size in {name}", least=1))
        for name, most in [("block", 1024), ("cells", 64)]:
            sizes = getattr(self, name) or ()
            if (count := math.prod(sizes)) > most or count & (count - 1):
                raise WrongValueError(
                    f"{name} cannot be {sizes}.", f"use powers of two, up to {most} in all."
                )
        if self.steps_per_pass is not None:
            steps = whole_number(self.steps_per_pass, "steps_per_pass", least=1)
            object.__setattr__(self, "steps_per_pass", steps)
        for name in ("in_place", "explicit_vectors"):
            if not isinstance(choice := getattr(self, name), bool):
                raise WrongTypeError(f"{name} cannot be {choice!r}.", "pass True or False.")

    @classmethod
    def checked(cls, schedule: object, ndim: int) -> Schedule:
        if schedule is None:
            return cls()
        if not isinstance(schedule, Schedule):
            raise WrongTypeError(f"{schedule!r} is not a schedule.", "pass om.Schedule(...).")
        for name in _BY_AXIS:
            if (sizes := getattr(schedule, name)) is not None and len(sizes) != ndim:
                raise WrongValueError(
                    f"the {name} {sizes} does not have {ndim} dimension(s).",
                    "give one size for each axis.",
                )
        return schedule
