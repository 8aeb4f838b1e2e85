"""What the analysis answers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .nests import Access

Test = Literal["gcd", "banerjee", "elimination", "isl", "maybe"]
Reason = Literal["order", "parallel", "tiled", "unordered"]
Values = tuple[tuple[str, int], ...]

TESTS = {
    "gcd": "by the GCD test",
    "banerjee": "by Banerjee's test",
    "elimination": "by elimination",
    "isl": "by isl",
    "maybe": "not ruled out",
}
_REASONS = {
    "order": "dimension {} of the new order reverses",
    "parallel": "parallel dimension {} carries",
    "tiled": "tiled dimension {} runs against",
    "unordered": "nothing orders",
}


@dataclass(frozen=True)
class Witness:
    """An example of a dependence: two iterations that touch the same element.

    Attributes:
        sizes: The values of the sizes, as `(name, value)` pairs.
        source: The loop indices of the earlier iteration, in the same form.
        sink: Those of the later iteration.
    """

    sizes: Values
    source: Values
    sink: Values

    def __str__(self) -> str:
        text = f"({_values(self.source)}) and then ({_values(self.sink)})"
        return f"{text}, with {_values(self.sizes)}" if self.sizes else text


@dataclass(frozen=True)
class Dependence:
    """Two accesses that touch the same element, where at least one of them writes it.

    Attributes:
        kind: `"flow"` for a write and then a read, `"anti"` for a read and then a write, or
            `"output"` for two writes.
        source: The earlier access.
        sink: The later access.
        statements: The positions of their statements in the nest.
        direction: For each loop that they share, `"<"` if it reaches the source's index before the
            sink's, `"="` or `">"`, or `"*"` if that varies.
        distance: For each such loop, the sink's index minus the source's, or `None` if that varies.
        witness: A `Witness` that shows an example, or `None` if `test` is `"maybe"`.
        test: The test that settled it: `"gcd"`, `"banerjee"`, `"elimination"` or `"isl"`, or
            `"maybe"` if none did.
    """

    kind: Literal["flow", "anti", "output"]
    source: Access
    sink: Access
    statements: tuple[int, int]
    direction: tuple[str, ...]
    distance: tuple[int | None, ...]
    witness: Witness | None
    test: Test

    def __str__(self) -> str:
        distance = ", ".join("*" if entry is None else str(entry) for entry in self.distance)
        vectors = f", direction ({', '.join(self.direction)}), distance ({distance})"
        return f"{_named(self)}{vectors if self.direction else ''}, {TESTS[self.test]}"


@dataclass(frozen=True)
class Independence:
    """Two accesses to one array that have no dependence in either direction.

    Attributes:
        first: One access.
        second: The other.
        statements: The positions of their statements in the nest.
        test: The test that proved it, as for `Dependence`.
    """

    first: Access
    second: Access
    statements: tuple[int, int]
    test: Test

    def __str__(self) -> str:
        pair = f"{_located(self.first)} and {_located(self.second)}"
        return f"no dependence between {pair}, {TESTS[self.test]}"


@dataclass(frozen=True)
class Report:
    """What `dependences` found for each pair of accesses to one array that includes a write.

    Attributes:
        dependences: A `Dependence` for each direction in which a pair touches the same element.
        independences: An `Independence` for each pair that never does.
    """

    dependences: tuple[Dependence, ...]
    independences: tuple[Independence, ...]

    def __str__(self) -> str:
        return "\n".join(map(str, (*self.dependences, *self.independences)))


@dataclass(frozen=True)
class Violation:
    """A dependence that a new order of the iterations would break. It prints as a message.

    Attributes:
        dependence: The `Dependence`.
        witness: Two iterations that show it. With `exact=False` it is `None` if a violation could
            be neither shown nor ruled out.
        reason: `"order"` if the new order reverses it, `"parallel"` or `"tiled"` if such a
            dimension breaks it, or `"unordered"` if the two times are equal.
        dimension: The dimension of the times that is at fault, or `None` if they are equal.
    """

    dependence: Dependence
    witness: Witness | None
    reason: Reason
    dimension: int | None

    def __str__(self) -> str:
        text = f"{_REASONS[self.reason].format(self.dimension)} the {_named(self.dependence)}"
        if self.witness is None:
            return f"it may be that {text}"
        return f"{text}: one element is touched in the iterations {self.witness}"


def _values(values: Values) -> str:
    return ", ".join(f"{name}={value}" for name, value in values)


def _located(access: Access) -> str:
    return f"{access} ({access.at})"


def _named(found: Dependence) -> str:
    return f"{found.kind} dependence from {_located(found.source)} to {_located(found.sink)}"
