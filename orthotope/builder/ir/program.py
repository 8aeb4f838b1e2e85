"""Kernels, and the sequences and loops that call them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from typing import Any, TypeAlias

from ...errors import Location, OrthotopeError, UnknownNameError, WrongTypeError
from .failures import Failure
from .graph import Graph, Load, operands_first
from .statics import Owner, Static, check_owner, find_static


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """A function of the builder, recorded as a graph. `Simulation.run` calls it."""

    owner: Owner
    name: str
    at: Location
    graph: Graph

    def __repr__(self) -> str:
        return f"<kernel {self.name!r} from {self.at}>"

    def _repr_latex_(self) -> str | None:
        if not find_spec("sympy"):
            return None
        from .latex import latex

        return latex(self.graph)

    def __call__(self, *_: object) -> None:
        raise WrongTypeError(
            f"the kernel {self.name!r} is not a function any more.",
            f"run it with sim.run({self.name!r}), or join kernels with m.sequence; "
            "code that kernels share goes in a plain function.",
        )


@dataclass(frozen=True, eq=False, repr=False)
class Solver(Kernel):
    """A kernel that changes some arrays until the residuals vanish which its graph stores in them.

    It also stores two scalars, in which it reports its iterations and the residual's norm.
    """

    title: str  # by which its user knows it
    rtol: float
    atol: float
    steps: int
    is_strict: bool  # whether it fails if rounding keeps it from that tolerance
    is_step: bool = False  # in time: then a small change must be as exact as a large one
    is_derived: bool = False  # for a derivative: then it passes over what it has no effect on

    @property
    def equations(self) -> Graph:
        stores = tuple(store for store in self.graph.stores if store.static.axes)
        return replace(self.graph, stores=stores, named={})

    @property
    def reports(self) -> list[Static]:
        return [store.static for store in self.graph.stores if not store.static.axes]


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
    failure: Failure | None = field(compare=False)  # if the flag is still false after the last step
    tests_first: bool = False  # whether it makes no call if the flag is true already
    usual: int | None = None  # the steps that it should take, where that is far fewer

    def __repr__(self) -> str:
        return f"<loop {self.name!r} of {self.calls[0].name!r}>"


Routine: TypeAlias = Kernel | Sequence | Loop


def calls_of(routine: Routine) -> tuple[Routine, ...]:
    return () if isinstance(routine, Kernel) else routine.calls


def stored_by(*routines: Routine) -> set[Static]:
    kernels = {kernel for routine in routines for kernel in kernel_calls(routine)}
    stored = {store.static for kernel in kernels for store in kernel.graph.stores}
    return stored | {static.whole for static in stored if static.whole}


def loaded_by(*routines: Routine) -> set[Static]:
    kernels = {kernel for routine in routines for kernel in kernel_calls(routine)}
    nodes = (node for kernel in kernels for node in kernel.graph.nodes)
    return {node.op.static for node in nodes if isinstance(node.op, Load)}


def read_by(*routines: Routine) -> set[Static]:
    """With the tables."""
    kernels = {kernel for routine in routines for kernel in kernel_calls(routine)}
    return loaded_by(*kernels).union(*(kernel.graph.tables_read for kernel in kernels))


def statics_in(*routines: Routine) -> set[Static]:
    return read_by(*routines) | stored_by(*routines)


def loops_in(routine: Routine) -> list[Loop]:
    seen, pending = {routine: None}, [routine]
    while pending:
        if not isinstance(each := pending.pop(), Kernel):
            pending += [call for call in dict.fromkeys(each.calls) if call not in seen]
            seen |= dict.fromkeys(each.calls)
    return [each for each in seen if isinstance(each, Loop)]


def failures_in(routine: Routine) -> list[Failure]:
    kernels = dict.fromkeys(kernel_calls(routine))
    of_loops = [loop.failure for loop in loops_in(routine) if loop.failure]
    return [failure for kernel in kernels for failure in kernel.graph.failures] + of_loops


def kernels_run(routine: Routine, holds: Callable[[Static], object]) -> Iterator[Kernel]:
    """Each kernel as its turn comes. `holds` tells whether a flag is true at that moment."""

    def turns(loop: Loop) -> Iterator[Routine]:
        if loop.tests_first and loop.until is not None and holds(loop.until):
            return
        for _ in range(loop.steps):
            yield loop.calls[0]
            if loop.until is not None and holds(loop.until):
                return
        if loop.failure:
            raise loop.failure.error()

    open_calls: list[Iterator[Routine]] = [iter([routine])]
    while open_calls:
        if (each := next(open_calls[-1], None)) is None:
            open_calls.pop()
        elif isinstance(each, Kernel):
            yield each
        else:
            open_calls.append(turns(each) if isinstance(each, Loop) else iter(each.calls))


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
    hidden: tuple[Static, ...] = ()  # those that `build` has added, which no user sees
    inner: tuple[Routine, ...] = ()  # the same among the routines
    with_solvers: Program | None = None  # as it was, before kernels and loops replaced those
    notes: tuple[str, ...] = ()  # on how they did, for `explain`

    @property
    def all_statics(self) -> tuple[Static, ...]:
        """Those that back ends hold."""
        return (*(plane for static in self.statics for plane in static.planes), *self.hidden)

    @property
    def kernels(self) -> list[Kernel]:
        return [routine for routine in self.routines if isinstance(routine, Kernel)]

    @cached_property
    def named(self) -> dict[str, Routine]:
        return {routine.name: routine for routine in self.routines}

    @cached_property
    def shown(self) -> dict[str, Routine]:
        """Those that a user can run."""
        inner = set(self.inner)
        return {name: routine for name, routine in self.named.items() if routine not in inner}

    def routine(self, key: object) -> Routine:
        """By its name, or as the object itself."""
        if isinstance(key, Routine):
            check_owner(key.owner, self.owner, f"the kernel {key.name!r}")
            key = key.name
        if not isinstance(key, str) or key not in self.shown:
            raise UnknownNameError.among("kernel", key, self.shown)
        return self.shown[key]

    def as_written(self, routine: Routine) -> Routine:
        """With its solvers."""
        return (self.with_solvers or self).named[routine.name]

    def static(self, key: object) -> Static:
        return find_static(key, self._statics, self.owner)

    @cached_property
    def _statics(self) -> dict[str, Static]:
        return {static.name: static for static in self.statics}

    @cached_property
    def failures(self) -> dict[Failure, int]:
        """With the code by which generated code reports each."""
        found = [failure for kernel in self.kernels for failure in kernel.graph.failures]
        found += [x.failure for x in self.routines if isinstance(x, Loop) and x.failure]
        return {failure: code for code, failure in enumerate(dict.fromkeys(found), start=1)}

    def error(self, record: Iterable[int]) -> OrthotopeError:
        """The one that generated code has reported."""
        code, *numbers = map(int, record)
        return list(self.failures)[code - 1].error(numbers)

    def with_graphs(self, graph_of: Callable[[Kernel], Graph]) -> Program:
        return self.with_kernels(
            lambda old: old if (graph := graph_of(old)) is old.graph else replace(old, graph=graph)
        )

    def with_kernels(self, change: Callable[[Kernel], Routine]) -> Program:
        """A routine that takes a kernel's place may call others, which are then inner ones."""
        new: dict[Routine, Routine] = {}
        for old in self.routines:
            if isinstance(old, Kernel):
                new[old] = change(old)
            else:
                calls: Any = tuple(new[call] for call in old.calls)
                new[old] = old if calls == old.calls else replace(old, calls=calls)
        routines, shown = (
            operands_first(new.values(), calls_of),
            {*map(new.get, self.shown.values())},
        )
        return replace(self, routines=routines, inner=tuple(x for x in routines if x not in shown))
