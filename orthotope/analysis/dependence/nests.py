"""Accesses and statements. A nest is a sequence of statements, in program order."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

from ...errors import Location, WrongValueError, user_line
from .arguments import instance, instances, several
from .expressions import Affine, Condition, Loop, Size, affine, variables


class Anywhere(enum.Enum):
    """A subscript that may have any value in any iteration."""

    ANYWHERE = "?"

    def __str__(self) -> str:
        return self.value


ANYWHERE: Final = Anywhere.ANYWHERE
"""A subscript that may have any value in any iteration, as in a look-up in a table."""

Subscript = Affine | int | Anywhere


@dataclass(frozen=True, init=False)
class Access:
    """A read or a write of the array element `array[subscripts]`.

    Args:
        array: The array's name. Arrays with different names never overlap.
        subscripts: An expression, an integer or `ANYWHERE` for each dimension.
        guard: Conditions that must all hold for the access to happen.
        at: The file and line for messages, by default the caller's.
    """

    array: str
    subscripts: tuple[Affine | Anywhere, ...]
    guard: tuple[Condition, ...]
    at: Location

    def __init__(
        self,
        array: str,
        subscripts: Subscript | Iterable[Subscript],
        *,
        guard: Condition | Iterable[Condition] = (),
        at: Location | None = None,
    ) -> None:
        fix = "compare expressions with <, <=, >, >= or a.equals(b)."
        vars(self).update(
            array=instance(array, str, "the name of an array"),
            subscripts=tuple(s if s is ANYWHERE else affine(s) for s in several(subscripts)),
            guard=instances(guard, Condition, "a condition of a guard", fix),
            at=user_line() if at is None else instance(at, Location, "a location"),
        )

    def __str__(self) -> str:
        text = f"{self.array}[{', '.join(map(str, self.subscripts))}]"
        return f"{text} if {' and '.join(map(str, self.guard))}" if self.guard else text


@dataclass(frozen=True, init=False)
class Statement:
    """A statement inside nested loops. In each iteration it reads, and then it writes.

    Args:
        loops: The loops around it, outermost first.
        write: The `Access` that it writes, or `None`.
        reads: The accesses that it reads.
    """

    loops: tuple[Loop, ...]
    write: Access | None
    reads: tuple[Access, ...]

    def __init__(
        self,
        loops: Loop | Iterable[Loop],
        write: Access | None,
        reads: Access | Iterable[Access] = (),
    ) -> None:
        vars(self).update(
            loops=instances(loops, Loop, "a loop"),
            write=None if write is None else instance(write, Access, "a write"),
            reads=instances(reads, Access, "a read"),
        )
        if len({loop.name for loop in self.loops}) < len(self.loops):
            raise WrongValueError(f"the loops {self.loops} repeat a name.", "give each its own.")
        for depth, loop in enumerate(self.loops):
            check_scope((loop.start, loop.stop), self.loops[:depth], f"a bound of {loop}")
        for access, _ in _accesses(self):
            check_scope(_expressions(access), self.loops, access, access.at)


class Site(NamedTuple):
    """An access at its place in a nest."""

    statement: int
    loops: tuple[Loop, ...]
    access: Access
    writes: bool


def check_scope(
    expressions: Iterable[Affine], loops: Sequence[Loop], what: object, at: Location | None = None
) -> None:
    for expression in expressions:
        for variable in variables(expression):
            if isinstance(variable, Loop) and variable not in loops:
                raise WrongValueError(
                    f"{what} uses the loop {variable}, which is not around it.",
                    "list that same Loop among the statement's loops, outermost first.",
                    at,
                )


def sizes_of(nest: Sequence[Statement], others: Iterable[Affine] = ()) -> tuple[Size, ...]:
    expressions = list(others)
    for statement in nest:
        expressions += [bound for loop in statement.loops for bound in (loop.start, loop.stop)]
        expressions += [e for access, _ in _accesses(statement) for e in _expressions(access)]
    sizes: dict[str, Size] = {}
    for size in itertools.chain.from_iterable(map(variables, expressions)):
        if isinstance(size, Size) and sizes.setdefault(size.name, size) != size:
            raise WrongValueError(
                f"two sizes called {size} have different least values.",
                "use one Size for both, or rename one.",
            )
    return tuple(sizes[name] for name in sorted(sizes))


def shared_depth(statements: Sequence[Statement]) -> int:
    """How many loops stay open through all of these consecutive statements."""
    levels = zip(*(statement.loops for statement in statements), strict=False)
    return len(list(itertools.takewhile(lambda loops: len(set(loops)) == 1, levels)))


def pairs(nest: Sequence[Statement]) -> Iterator[tuple[Site, Site]]:
    """Bernstein's candidates, in the order of the text: one array, and at least one write."""
    arrays: dict[str, list[Site]] = {}
    for number, statement in enumerate(nest):
        for access, writes in dict.fromkeys(_accesses(statement)):
            sites = arrays.setdefault(access.array, [])
            sites.append(Site(number, statement.loops, access, writes))
            check_rank(sites[0].access, access)
    for sites in arrays.values():
        for first, second in itertools.combinations_with_replacement(sites, 2):
            if first.writes or second.writes:
                yield first, second


def check_rank(first: Access, second: Access) -> None:
    if len(first.subscripts) != len(second.subscripts):
        raise WrongValueError(
            f"{second} and {first} ({first.at}) have different numbers of subscripts.",
            "give every access to an array one subscript for each axis.",
            second.at,
        )


def _accesses(statement: Statement) -> Iterator[tuple[Access, bool]]:
    yield from ((read, False) for read in statement.reads)
    if statement.write is not None:
        yield statement.write, True


def _expressions(access: Access) -> Iterator[Affine]:
    yield from (subscript for subscript in access.subscripts if subscript is not ANYWHERE)
    yield from (condition._excess for condition in access.guard)
