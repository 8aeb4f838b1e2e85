"""Statics: the state that lasts from one kernel to the next."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn
from uuid import UUID, uuid4

from ... import limits
from ...arguments import axis_number, axis_numbers, is_sequence, one_of, valid_name, whole_number
from ...errors import Location, OutOfRangeError, UnknownNameError, WrongTypeError, WrongValueError
from .dtypes import BOOL, DType, Number, Type, is_complex, real_part


@dataclass(frozen=True, eq=False)
class Owner:
    """The identity of a machine, which its statics and values carry."""

    name: str
    axes: tuple[str, ...]  # their names
    units: tuple[str | None, ...] = ()  # of the positions along each, if any has them
    identity: UUID = field(default_factory=uuid4, repr=False)  # which a pickled copy keeps

    @property
    def ndim(self) -> int:
        return len(self.axes)

    def axis(self, axis: Any) -> int:
        """By its name or its number."""
        return axis_number(self.numbered(axis), self.ndim)

    def numbered(self, axes: Any) -> Any:
        """An axis or several, with numbers in place of names."""
        if isinstance(axes, str):
            return self.axes.index(one_of(axes, "axis", self.axes))
        return tuple(map(self.numbered, axes)) if is_sequence(axes) else axes

    def in_order(self, given: Any, what: str, is_complete: bool = True) -> Any:
        """A dict by axis as a list, with None for any that it may leave out."""
        if not isinstance(given, Mapping):
            return given
        numbers = axis_numbers(self.numbered(list(given)), self.ndim)
        found = dict(zip(numbers, given.values(), strict=True))
        if is_complete and (missing := [x for a, x in enumerate(self.axes) if a not in found]):
            raise WrongValueError(
                f"{what} leaves out the axis {missing[0]!r}.", "give an entry for each axis."
            )
        return [found.get(axis) for axis in range(self.ndim)]

    def label(self, axis: int) -> str:
        """For a message."""
        name = self.axes[axis]
        return f"axis {axis if name == default_name(axis) else repr(name)}"

    def __deepcopy__(self, _: object) -> Owner:
        """A copy of a machine can grow apart from it, so it is another machine."""
        return Owner(self.name, self.axes, self.units)


def default_name(axis: int) -> str:
    return f"axis{axis}"


@dataclass(frozen=True)
class Components:
    """The components of a vector: how many, and their names if they have any."""

    count: int
    names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        fix = "give the machine one more axis for them."
        limits.check(self.count, limits.COMPONENTS, "the vector has # components", fix)

    @classmethod
    def parse(cls, components: Any) -> Components:
        if not is_sequence(components):
            return cls(whole_number(components, "the number of components", least=1))
        names = tuple(valid_name(name, "a component") for name in components)
        if not names or len(set(names)) < len(names):
            raise WrongValueError(
                f"the component names {names} are empty or repeat.", "name each component once."
            )
        return cls(len(names), names)

    def number(self, key: Any) -> int:
        if isinstance(key, str):
            if self.names is None or key not in self.names:
                raise UnknownNameError.among("component", key, self.names or ())
            return self.names.index(key)
        number = whole_number(key, "a component")
        if not -self.count <= number < self.count:
            raise OutOfRangeError(
                f"there is no component {number} among {self.count}.",
                f"use 0 to {self.count - 1}; to shift a vector, index it with a tuple.",
            )
        return number % self.count

    def joined(self, other: Components) -> Components:
        """The components of a result that has both as operands."""
        if self.count != other.count or (self.names and other.names and self.names != other.names):
            raise WrongValueError(
                f"vectors with components {self} and {other} do not match.",
                "give both the same components, in the same order.",
            )
        return self if self.names else other

    def label(self, number: int) -> str:
        return self.names[number] if self.names else str(number)

    def __str__(self) -> str:
        return str(self.names or self.count)


@dataclass(frozen=True, eq=False)
class Static:
    """An array, a scalar or a table of a machine. Kernels load and store it."""

    owner: Owner = field(repr=False)
    name: str
    type: Type
    axes: tuple[int, ...]  # empty for a scalar or a table
    at: Location = field(repr=False)
    components: Components | None = None
    initial: Number = field(default=0, repr=False)
    table: tuple[int | None, ...] = ()  # a table's shape; `build` supplies the sizes that are None
    faces: frozenset[int] = frozenset()  # the axes along which entry i lies below cell i
    attrs: tuple[tuple[str, Any], ...] = ()  # for files, its units among them
    entries: tuple[float, ...] = ()  # what a hidden table holds
    whole: Static | None = None  # the complex static of which it is a part
    is_taped: bool = False  # whether each call has other memory for it, a slot of a tape
    is_scratch: bool = False  # whether it is a solver's, and holds no part of the state
    is_report: bool = False  # whether it tells how a solve went, which rounding can change
    like: Static | None = None  # the array whose boundary rules it shares

    @cached_property
    def planes(self) -> tuple[Static, ...]:
        """What back ends hold: itself, or if it is complex its real and imaginary parts."""
        if not is_complex(self.dtype):
            return (self,)
        type, initial = Type(real_part(self.dtype), self.type.weak), complex(self.initial)
        return tuple(
            replace(
                self, name=f"{self.name}.{x}", type=type, initial=getattr(initial, x), whole=self
            )
            for x in ("real", "imag")
        )

    @property
    def units(self) -> str | None:
        return dict(self.attrs).get("units")

    @property
    def is_scalar(self) -> bool:
        return not self.axes and not self.table

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def parts(self) -> tuple[int | None, ...]:
        """Its component numbers, or None alone where it is not a vector."""
        return tuple(range(self.components.count)) if self.components else (None,)

    def label(self, part: int | None) -> str:
        if part is None or self.components is None:
            return self.name
        return f"{self.name}[{self.components.label(part)}]"

    def part(self, key: Any) -> int:
        if self.components is None:
            raise WrongValueError(
                f"{self.name!r} has no components, so no component {key!r}.",
                "name the static alone.",
            )
        return self.components.number(key)

    def refuse_as_value(self, *_: object, **__: object) -> NoReturn:
        raise WrongTypeError(
            f"the static {self.name!r} is not a value.", f"use b.load({self.name})."
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = refuse_as_value
    __truediv__ = __rtruediv__ = __pow__ = __neg__ = __lt__ = __gt__ = refuse_as_value
    __le__ = __ge__ = __getitem__ = __array_ufunc__ = refuse_as_value

    def __repr__(self) -> str:
        what = "scalar" if self.is_scalar else "table" if self.table else "array"
        return f"<{what} {self.name!r}: {self.type}>"


def check_owner(found: Owner | None, expected: Owner, what: str) -> None:
    if found is not None and found is not expected and found.identity != expected.identity:
        raise WrongValueError(
            f"{what} belongs to another machine ({found.name!r}), not to {expected.name!r}.",
            "declare it on the machine that uses it.",
        )


def find_static(key: object, statics: Mapping[str, Static], owner: Owner) -> Static:
    """By its name, or as the object itself."""
    name = key.name if isinstance(key, Static) else key
    if isinstance(key, Static):
        check_owner(key.owner, owner, f"the static {name!r}")
    if not isinstance(name, str) or name not in statics:
        raise UnknownNameError.among("static", name, statics)
    return statics[name]


def as_flag(until: object) -> Static:
    if not isinstance(until, Static) or not until.is_scalar or until.dtype != BOOL:
        raise WrongTypeError(
            f"until needs a bool scalar, and {getattr(until, 'name', until)!r} is not one.",
            'declare m.scalar("done", "bool"), and store the condition in it.',
        )
    return until
