"""Checks of arguments."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

from ...errors import WrongTypeError

T = TypeVar("T")


def several(value: Any) -> tuple[Any, ...]:
    """The items of a collection, or else the one value."""
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def instance(value: object, kind: type[T], what: str, fix: str = "") -> T:
    if not isinstance(value, kind):
        fix = fix or f"pass an instance of {kind.__name__}."
        raise WrongTypeError(f"{what} cannot be {value!r}.", fix)
    return value


def instances(values: object, kind: type[T], what: str, fix: str = "") -> tuple[T, ...]:
    return tuple(instance(value, kind, what, fix) for value in several(values))


def integer(value: Any, what: str, fix: str = "pass a whole number.") -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise WrongTypeError(f"{what} cannot be {value!r}.", fix)
    return int(value)
