"""A schedule: how a machine runs, never what it computes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..arguments import (
    axes_as_given,
    axis_numbers,
    is_sequence,
    one_of,
    valid_name,
    whole_number,
    whole_numbers,
)
from ..builder.ir.program import Kernel, Routine, kernel_calls
from ..builder.ir.statics import Owner
from ..errors import OrthotopeError, WrongTypeError, WrongValueError
from .layouts import Layout

_BY_AXIS = ("tile", "skew", "block", "cells")
_SHARED = ("order", "parallel", "layout")
_STEEPEST = 2**16


@dataclass(frozen=True, kw_only=True, repr=False)
class Schedule:
    """Choices of how kernels run, which change their speed and their use of memory.

    A schedule changes no result, apart from rounding. The compiler makes the choices that you leave
    out, and `Machine.tune` searches for better ones.

    Each argument is also an attribute. `om.Schedule(**dataclasses.asdict(s))` gives `s` back, after
    a trip through JSON too.

    Args:
        tile: The size along each axis of a tile, a block of cells that are worked on together.
        steps_per_pass: How many calls of a kernel share one pass through memory.
        order: The axes, from the outermost loop inwards.
        parallel: The axes that the CPU's threads share.
        skew: By how many cells a tile moves along each axis, from one stage of a pass to the next.
            It must be at least as far as the stages read.
        block: On a GPU, the threads of a block along each axis: powers of two, up to 1024 in all.
        cells: On a GPU, the cells of each thread along each axis: powers of two, up to 64 in all.
        keep: Which intermediate values are kept for the neighbours that read them, and not computed
            again: `"all"`, `"none"`, or `"auto"` for those where that is cheaper.
        buffered: Values to keep, whatever `keep` says. Name each by the Python variable that first
            held it.
        inlined: Values to compute again, named in the same way.
        split: A kept value that lies more than this many shifts before the results gets a loop over
            the grid of its own.
        layout: A dict from the names of arrays to an `om.Layout`, for those that get none from the
            `layout` of `build`.
        solver: How a GPU solves tridiagonal systems: `"thomas"`, `"reduction"` (cyclic reduction)
            or `"auto"`.
        in_place: Whether a result may overwrite data that are no longer needed. Or the names of
            arrays that must be updated without a second copy; `build` refuses if they cannot be.
        explicit_vectors: Whether Orthotope writes SIMD code itself. `False` leaves that to the C++
            compiler.
    """

    tile: tuple[int, ...] | None = None
    steps_per_pass: int | None = None
    order: tuple[Any, ...] | None = None
    parallel: tuple[Any, ...] | None = None
    skew: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None
    cells: tuple[int, ...] | None = None
    keep: str = "auto"
    buffered: tuple[str, ...] = ()
    inlined: tuple[str, ...] = ()
    split: int | None = None
    layout: tuple[tuple[str, Layout], ...] = ()
    solver: str = "auto"
    in_place: bool | tuple[str, ...] = True
    explicit_vectors: bool = True

    def __post_init__(self) -> None:
        one_of(self.keep, "`keep` option", ("auto", "all", "none"))
        one_of(self.solver, "solver", ("auto", "thomas", "reduction"))
        for name in (*_BY_AXIS, "order", "parallel"):
            if (given := getattr(self, name)) is not None:
                found = (
                    whole_numbers(given, f"a size in {name}", least=int(name != "skew"))
                    if name in _BY_AXIS
                    else axes_as_given(given, f"an axis in {name}")
                )
                object.__setattr__(self, name, found)
        if max(self.skew or [0]) > _STEEPEST:
            raise WrongValueError(f"skew cannot be {self.skew}.", f"use up to {_STEEPEST} cells.")
        for name, most in [("block", 1024), ("cells", 64)]:
            sizes = getattr(self, name) or ()
            if (count := math.prod(sizes)) > most or count & (count - 1):
                raise WrongValueError(
                    f"{name} cannot be {sizes}.", f"use powers of two, up to {most} in all."
                )
        if self.steps_per_pass is not None:
            steps = whole_number(self.steps_per_pass, "steps_per_pass", least=1)
            object.__setattr__(self, "steps_per_pass", steps)
        if self.split is not None:
            object.__setattr__(self, "split", whole_number(self.split, "split", least=0))
        for name in ("buffered", "inlined"):
            object.__setattr__(self, name, _names(getattr(self, name), name))
        if both := set(self.buffered) & set(self.inlined):
            raise WrongValueError(f"{min(both)!r} is both buffered and inlined.", "choose one.")
        object.__setattr__(self, "layout", _layouts(self.layout))
        if is_sequence(self.in_place):
            object.__setattr__(self, "in_place", _names(self.in_place, "in_place") or True)
        elif not isinstance(self.in_place, bool):
            raise WrongTypeError(
                f"in_place cannot be {self.in_place!r}.",
                'pass True, False, or the names of arrays, as in ("u",).',
            )
        if not isinstance(self.explicit_vectors, bool):
            raise WrongTypeError(
                f"explicit_vectors cannot be {self.explicit_vectors!r}.", "pass True or False."
            )

    def choices(self) -> dict[str, Any]:
        """The fields that are not left as they were, in a form that JSON can hold."""
        usual = asdict(Schedule())
        return {name: each for name, each in asdict(self).items() if each != usual.get(name, each)}

    def __repr__(self) -> str:
        return f"Schedule({', '.join(f'{n}={getattr(self, n)!r}' for n in self.choices())})"

    def of_routine(self, routine: Routine) -> Schedule:
        """A kernel on a coarse grid has no spare memory, and so takes no choices."""
        return Schedule() if isinstance(routine, Kernel) and routine.graph.coarse else self

    def in_order(self, order: tuple[int, ...]) -> Schedule:
        """The same choices, where axis k is the one that was `order[k]`."""
        sizes = {name: getattr(self, name) for name in _BY_AXIS}
        sizes = {name: each and [each[axis] for axis in order] for name, each in sizes.items()}
        parallel = self.parallel and tuple(map(order.index, self.parallel))
        return replace(self, **sizes, order=None, parallel=parallel)

    @classmethod
    def checked(cls, schedule: object, owner: Owner) -> Schedule:
        """With numbers for the axes that it names."""
        if schedule is None:
            return cls()
        if not isinstance(schedule, Schedule):
            raise WrongTypeError(
                f"{schedule!r} is not a schedule.",
                "pass om.Schedule(...), or a dict from kernels to those.",
            )
        ndim, order, parallel = (
            owner.ndim,
            *map(owner.numbered, (schedule.order, schedule.parallel)),
        )
        schedule = replace(schedule, order=order, parallel=parallel)
        for name in _BY_AXIS:
            if (sizes := getattr(schedule, name)) is not None and len(sizes) != ndim:
                raise WrongValueError(
                    f"the {name} {sizes} does not have {ndim} dimension(s).",
                    "give one size for each axis.",
                )
        if schedule.order is not None and sorted(schedule.order) != list(range(ndim)):
            raise WrongValueError(
                f"the order {schedule.order} is not a permutation of {ndim} axes.",
                "name each axis once, from the outermost loop inwards.",
            )
        axis_numbers(schedule.parallel or (), ndim)
        return schedule


@dataclass(frozen=True, kw_only=True, repr=False)
class Schedules(Schedule):
    """One for each of some routines. Its own fields are those that the whole machine shares."""

    own: Mapping[Routine, Schedule] = field(default_factory=dict)
    notes: Mapping[Routine, str] = field(default_factory=dict)  # for `explain`

    @classmethod
    def of(
        cls, given: Mapping[Routine, Schedule], notes: Mapping[Routine, str] | None = None
    ) -> Schedules:
        """A kernel with none takes that of its caller. Where two differ, the first wins."""
        called: dict[Routine, Schedule] = {
            k: each for routine, each in reversed([*given.items()]) for k in kernel_calls(routine)
        }
        shared: dict[str, Any] = {}
        for each in given.values():
            shared = {n: getattr(each, n) for n in _SHARED if n in each.choices()} | shared
        return cls(**shared, own={**called, **given}, notes=notes or {})

    def of_routine(self, routine: Routine) -> Schedule:
        return self.own.get(routine, Schedule())

    def in_order(self, order: tuple[int, ...]) -> Schedule:
        shared = Schedule(parallel=self.parallel).in_order(order)
        own = {routine: each.in_order(order) for routine, each in self.own.items()}
        return replace(self, order=None, parallel=shared.parallel, own=own)


def _names(names: Any, what: str) -> tuple[str, ...]:
    if not is_sequence(names):
        raise WrongTypeError(f"{what} cannot be {names!r}.", 'pass names, as in ("flux",).')
    return tuple(sorted({valid_name(getattr(x, "name", x), f"an entry of {what}") for x in names}))


def _layouts(given: Any) -> tuple[tuple[str, Layout], ...]:
    """From a dict or from pairs, in which a layout may be the dict of its fields."""
    try:
        found = {n: x if isinstance(x, Layout) else Layout(**x) for n, x in dict(given).items()}
    except OrthotopeError:
        raise
    except (TypeError, ValueError):
        raise WrongTypeError(
            f"a schedule's layout cannot be {given!r}.", "pass a dict from names to om.Layout."
        ) from None
    return tuple((name, found[name]) for name in _names([*found], "layout"))
