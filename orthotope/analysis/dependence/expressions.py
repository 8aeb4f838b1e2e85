"""Affine expressions in loop indices and run-time sizes, and conditions on them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn

from ...errors import WrongTypeError, WrongValueError
from .arguments import instance, integer


class Affine:
    """An integer expression in sizes and loop indices, such as `2 * i + n - 1`.

    Make one from `Size` and `Loop` objects, with `+`, `-`, `*` by a constant, and `%` by a positive
    constant.
    """

    _terms: tuple[tuple[Variable, int], ...]
    _constant: int

    def __add__(self, other: Affine | int) -> Affine:
        return _combine(1, self, 1, affine(other))

    __radd__ = __add__

    def __sub__(self, other: Affine | int) -> Affine:
        return _combine(1, self, -1, affine(other))

    def __rsub__(self, other: int) -> Affine:
        return _combine(1, affine(other), -1, self)

    def __neg__(self) -> Affine:
        return 0 - self

    def __mul__(self, other: Affine | int) -> Affine:
        other = affine(other)
        if self._terms and other._terms:
            raise WrongValueError(
                f"the product of {self} and {other} is not affine.",
                "multiply by constants only. Give each axis its own subscript, or use ANYWHERE.",
            )
        factor, rest = (other, self) if self._terms else (self, other)
        return _combine(factor._constant, rest, 0, rest)

    __rmul__ = __mul__

    def __mod__(self, modulus: int) -> Affine:
        fix = "use a positive constant. For a run-time length, give each case a guard."
        modulus = integer(modulus, "a modulus", fix)
        if modulus < 1:
            raise WrongValueError(f"a modulus cannot be {modulus}.", fix)
        return Remainder(self, modulus) if self._terms else affine(self._constant % modulus)

    def __lt__(self, other: Affine | int) -> Condition:
        return Condition(affine(other) - self - 1, False, f"{self} < {other}")

    def __le__(self, other: Affine | int) -> Condition:
        return Condition(affine(other) - self, False, f"{self} <= {other}")

    def __gt__(self, other: Affine | int) -> Condition:
        return Condition(self - other - 1, False, f"{self} > {other}")

    def __ge__(self, other: Affine | int) -> Condition:
        return Condition(self - other, False, f"{self} >= {other}")

    def equals(self, other: Affine | int) -> Condition:
        """Returns the `Condition` that the two have the same value.

        `==` does not do this: it tells whether they are the same expression.
        """
        return Condition(self - other, True, f"{self} == {other}")

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, repr=False)
class Sum(Affine):
    _terms: tuple[tuple[Variable, int], ...]
    _constant: int

    def __str__(self) -> str:
        parts = []
        for variable, factor in self._terms:
            name = f"({variable})" if isinstance(variable, Remainder) else str(variable)
            parts.append({1: name, -1: f"-{name}"}.get(factor, f"{factor}*{name}"))
        if self._constant or not parts:
            parts.append(str(self._constant))
        return " + ".join(parts).replace("+ -", "- ")


class Variable(Affine):
    _constant = 0

    @property
    def _terms(self) -> tuple[tuple[Variable, int], ...]:  # type: ignore[override]
        return ((self, 1),)


@dataclass(frozen=True, repr=False)
class Size(Variable):
    """A whole number that is known only at run time, such as the length of an array.

    Args:
        name: Its name in messages and results.
        least: The smallest value that it can have.
    """

    name: str
    least: int = 1

    def __post_init__(self) -> None:
        instance(self.name, str, "the name of a size")
        vars(self).update(least=integer(self.least, "the least value of a size"))

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Loop(Variable):
    """The loop `for name in range(start, stop, step)`. In an expression it stands for its index.

    Two statements share a loop only if they are given the same object.

    Args:
        name: The name of the index.
        start, stop: The bounds, which may depend on sizes and on outer loops.
        step: A constant other than 0.
    """

    name: str
    start: Affine
    stop: Affine
    step: int

    def __init__(self, name: str, start: Affine | int, stop: Affine | int, step: int = 1) -> None:
        instance(name, str, "the name of a loop")
        fix = "use a constant other than 0."
        if not (step := integer(step, "a step", fix)):
            raise WrongValueError("a step cannot be 0.", fix)
        vars(self).update(name=name, start=affine(start), stop=affine(stop), step=step)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, repr=False)
class Remainder(Variable):
    dividend: Affine
    modulus: int

    def __str__(self) -> str:
        text = f"({self.dividend})" if isinstance(self.dividend, Sum) else self.dividend
        return f"{text} % {self.modulus}"


@dataclass(frozen=True, repr=False)
class Condition:
    """A comparison of two `Affine` expressions, made with `<`, `<=`, `>`, `>=` or `equals`."""

    _excess: Affine  # is zero in an equality, and otherwise zero or more
    _equality: bool
    _text: str

    def __bool__(self) -> NoReturn:
        raise WrongTypeError(
            f"{self} is true in some iterations and false in others.",
            "list the conditions of a guard one by one, as in [0 <= i, i < n].",
        )

    def __repr__(self) -> str:
        return self._text


def affine(value: object) -> Affine:
    if isinstance(value, Affine):
        return value
    return Sum((), integer(value, "an affine expression", "use whole numbers, loops and sizes."))


def variables(expression: Affine) -> Iterator[Variable]:
    """The loops and sizes in an expression."""
    for variable, _ in expression._terms:
        if isinstance(variable, Remainder):
            yield from variables(variable.dividend)
        else:
            yield variable


def _combine(a: int, x: Affine, b: int, y: Affine) -> Affine:
    factors = {variable: a * factor for variable, factor in x._terms}
    for variable, factor in y._terms:
        factors[variable] = factors.get(variable, 0) + b * factor
    terms = tuple(term for term in factors.items() if term[1])
    return Sum(terms, a * x._constant + b * y._constant)
