"""Checks of the plain Python arguments that many functions share."""

from __future__ import annotations

import numbers
import operator
import re
from collections.abc import Iterable, KeysView, Mapping, Sequence
from typing import Any

import numpy as np

from .errors import Location, OutOfRangeError, UnknownNameError, WrongTypeError, WrongValueError

_NOT_TEXT = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # as XML has it


def whole_number(value: Any, what: str, *, least: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise WrongTypeError(
            f"{what} must be a whole number, not {value!r}.", "pass a Python or NumPy integer."
        )
    if least is not None and value < least:
        raise WrongValueError(f"{what} cannot be {value}.", f"pass {least} or more.")
    return operator.index(value)


def is_sequence(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def whole_numbers(value: Any, what: str, *, least: int | None = None) -> tuple[int, ...]:
    """One integer, or a sequence of them."""
    items = value if is_sequence(value) else [value]
    return tuple(whole_number(item, what, least=least) for item in items)


def axis_number(axis: Any, ndim: int, at: Location | None = None) -> int:
    number = whole_number(axis, "an axis")
    if not -ndim <= number < ndim:
        raise OutOfRangeError(
            f"there is no axis {number} in {ndim} dimension(s).",
            f"use an axis from 0 to {ndim - 1}.",
            at,
        )
    return number % ndim


def axis_numbers(axes: Any, ndim: int, at: Location | None = None) -> tuple[int, ...]:
    numbers = tuple(axis_number(axis, ndim, at) for axis in whole_numbers(axes, "an axis"))
    if len(set(numbers)) < len(numbers):
        raise WrongValueError(f"{axes!r} repeats an axis.", "name each axis once.", at)
    return numbers


def axes_as_given(axes: Any, what: str) -> tuple[int | str, ...]:
    """Names or numbers, before there is a machine to check them against."""
    items = axes if is_sequence(axes) else [axes]
    return tuple(x if isinstance(x, str) else whole_number(x, what, least=0) for x in items)


def one_of(value: object, what: str, choices: Iterable[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise UnknownNameError.among(what, value, choices)
    return value


def valid_name(name: object, what: str) -> str:
    if not isinstance(name, str):
        raise WrongTypeError(f"the name of {what} cannot be {name!r}.", "pass a string.")
    if not name:
        raise WrongValueError(f"the name of {what} is empty.", "give it a name.")
    if found := _NOT_TEXT.search(name):
        raise WrongValueError(
            f"the name of {what}, {name!r}, holds {found[0]!r}, which files and pictures cannot.",
            "leave that character out.",
        )
    return name


def byte_count(number: Any) -> int | None:
    if number is None:
        return None
    if isinstance(number, bool) or not isinstance(number, numbers.Real):
        raise WrongTypeError(
            f"memory cannot be {number!r}.", "pass a number of bytes, such as 2e9."
        )
    if not float(number) >= 0:
        raise WrongValueError(f"memory cannot be {number}.", "pass a number of bytes, such as 2e9.")
    return int(min(float(number), 2.0**62))


def one_or_several(names: Any) -> list[Any]:
    """A set comes in the same order in every process."""
    if isinstance(names, set | frozenset):
        return sorted(names, key=str)
    return [*names] if is_sequence(names) or isinstance(names, Mapping | KeysView) else [names]
