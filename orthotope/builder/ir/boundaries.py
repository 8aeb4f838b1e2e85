"""Boundary rules: what a load finds beyond the ends of an axis."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, cast

import numpy as np

from ...arguments import is_sequence, one_of
from ...errors import Location, WrongTypeError, WrongValueError
from .dtypes import Number
from .statics import Static


@dataclass(frozen=True, eq=False)
class Formula:
    """An amount that a function of the builder has computed."""

    node: Any

    def __repr__(self) -> str:
        return "<formula>"


# A function becomes a formula in `om.fill` or in `build`.
Amount: TypeAlias = Number | Static | Formula | Callable[[Any], Any]


def _amount(value: Any, rule: str) -> Amount:
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    is_function = callable(value) and not hasattr(value, "free_symbols")
    if isinstance(value, Number | complex | Static | Formula) or is_function:
        return cast(Amount, value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise WrongTypeError(
        f"om.{rule} takes a number, a static or a function of b, not {type(value).__name__}.",
        "for a profile, declare m.array(name, axes=...) without the wall's axis, pass that, "
        "and assign the data to it after build; for a formula, write lambda b: ...",
    )


@dataclass(frozen=True)
class _WithAmounts:
    amounts: tuple[Amount, ...]

    def __post_init__(self) -> None:
        checked = tuple(_amount(each, type(self).__name__) for each in self.amounts)
        object.__setattr__(self, "amounts", checked)

    @property
    def amount(self) -> Amount:
        """The right-hand side of its condition."""
        return self.amounts[-1]

    def __repr__(self) -> str:
        shown = (
            x.name if isinstance(x, Static) else getattr(x, "__name__", None) or repr(x)
            for x in self.amounts
        )
        return f"{type(self).__name__}({', '.join(shown)})"


class Fixed(_WithAmounts):
    """A boundary condition in which every ghost cell holds `c`.

    To set the value on the wall itself, half a cell nearer, use `Dirichlet`.

    Args:
        c: A number; a scalar, for a wall that changes in time; an array that lacks the wall's axis,
            for a profile along the wall; or a function of an `om.Builder`, for a formula.
    """

    def __init__(self, c: Amount) -> None:
        super().__init__((c,))


class Dirichlet(_WithAmounts):
    """A boundary condition that sets the value on the wall, the outer face of the edge cell.

    Each ghost cell holds `2 * c` minus its mirror image inside.

    Args:
        c: The value, in any of the forms that `Fixed` takes.
    """

    def __init__(self, c: Amount) -> None:
        super().__init__((c,))


class Neumann(_WithAmounts):
    """A boundary condition that sets the outward derivative on the wall.

    Args:
        g: The derivative, in the units of the domain, and in any of the forms that `Fixed` takes.
            It points outward at both ends of the axis.
    """

    def __init__(self, g: Amount) -> None:
        super().__init__((g,))


class Robin(_WithAmounts):
    """The boundary condition a·u + b·∂u/∂n = c on the wall, where n points outward.

    Args:
        a, b, c: Each in any of the forms that `Fixed` takes. `a` and `b` cannot both be zero.
    """

    def __init__(self, a: Amount, b: Amount, c: Amount) -> None:
        super().__init__((a, b, c))
        if self.amounts[:2] == (0, 0):
            raise WrongValueError(f"{self!r} says nothing of the wall.", "make a or b non-zero.")


@dataclass(frozen=True)
class Clamp:
    """A boundary condition in which every ghost cell repeats the cell at the edge."""


class Unread(Clamp):
    """For a value whose cells outside matter to no result, and so to no derivative."""


@dataclass(frozen=True)
class Mirror:
    """A boundary condition in which each ghost cell holds its mirror image inside the grid.

    Args:
        about: Where the mirror is: on the outer `"face"` of the edge cell, or through the centre of
            that `"cell"`.
        sign: 1, or -1 to change the sign, as for the velocity normal to a wall.
    """

    about: Literal["face", "cell"]
    sign: int = 1

    def __post_init__(self) -> None:
        one_of(self.about, "mirror plane", ("face", "cell"))
        if not isinstance(self.sign, numbers.Real) or self.sign not in (1, -1):
            raise WrongValueError(f"a mirror's sign cannot be {self.sign!r}.", "use 1 or -1.")
        object.__setattr__(self, "sign", int(self.sign))


Rule: TypeAlias = Fixed | Clamp | Mirror | Dirichlet | Neumann | Robin
WITH_AMOUNTS = Fixed, Dirichlet, Neumann  # that have a normal form
_RULES = (
    "om.Fixed(c), om.Clamp(), om.Mirror(about), om.Dirichlet(c), om.Neumann(g) or om.Robin(a, b, c)"
)


@dataclass(frozen=True)
class Sides:
    """A different boundary condition for each end of an axis.

    Args:
        lower: The rule at index 0, such as `om.Dirichlet(1)`. It cannot be `"cyclic"` or `"open"`.
        upper: The rule at the other end.
    """

    lower: Rule
    upper: Rule

    def __post_init__(self) -> None:
        for rule in self.rules:
            if not isinstance(rule, Rule):
                raise WrongTypeError(
                    f"{rule!r} cannot be one side of an axis.",
                    f"use {_RULES}; only a whole axis can be cyclic or open.",
                )

    @property
    def rules(self) -> tuple[Rule, Rule]:
        return self.lower, self.upper

    def __str__(self) -> str:
        return repr(self.lower) if self.lower == self.upper else f"Sides{self.rules}"


AxisRule: TypeAlias = Literal["cyclic", "open"] | Sides
Boundary: TypeAlias = tuple[AxisRule, ...]


class Ghost(NamedTuple):
    """The normal form of a rule, and all that the passes know of it. `build` expands any other.

    The cell d places outside holds sign · u[image] + (base + slope · d) · amount.
    """

    about: Literal["edge", "face", "cell"]  # the image is the edge cell, or a reflection in these
    sign: int  # with 0, the image is not read
    base: int = 0
    slope: int = 0
    amount: Number | Static | None = None

    def image(self, d: Any) -> Any:
        """How far inside the edge cell the image lies."""
        return 0 if self.about == "edge" else d - int(self.about == "face")

    def weight(self, d: int) -> int:
        return self.base + self.slope * d

    @property
    def is_copy(self) -> bool:
        return self.sign > 0 and self.amount is None


def has_normal_form(rule: Rule) -> bool:
    return not isinstance(rule, Robin) and not isinstance(amount_of(rule), Formula)


def ghost_of(rule: Rule) -> Ghost:
    amount = amount_of(rule)
    assert not isinstance(amount, Formula) and not callable(amount)
    match rule:
        case Fixed():
            return Ghost("edge", 0, 1, 0, amount)
        case Clamp():
            return Ghost("edge", 1)
        case Mirror():
            return Ghost(rule.about, rule.sign)
        case Dirichlet():
            return Ghost("face", -1, 2, 0, amount)
        case Neumann():
            return Ghost("face", 1, -1, 2, amount)
    raise AssertionError(f"{rule!r} has no normal form")


def only_moves(rule: AxisRule) -> bool:
    """Whether each cell outside is a plain copy of one inside."""
    return not isinstance(rule, Sides) or all(ghost_of(side).is_copy for side in rule.rules)


def amount_of(rule: Rule) -> Amount | None:
    return rule.amount if isinstance(rule, _WithAmounts) else None


def amounts_in(rule: Rule) -> tuple[Amount, ...]:
    return rule.amounts if isinstance(rule, _WithAmounts) else ()


def with_amounts(rule: Rule, change: Callable[[Any], Any]) -> Rule:
    return type(rule)(*map(change, rule.amounts)) if isinstance(rule, _WithAmounts) else rule


def with_rules(axis: AxisRule, change: Callable[[Rule], Rule]) -> AxisRule:
    return Sides(*map(change, axis.rules)) if isinstance(axis, Sides) else axis


def rules_in(boundary: Boundary) -> list[Rule]:
    return [rule for each in boundary if isinstance(each, Sides) for rule in each.rules]


def statics_of(boundary: Boundary) -> list[Static]:
    """The scalars and profiles that a boundary names."""
    return [x for rule in rules_in(boundary) for x in amounts_in(rule) if isinstance(x, Static)]


def axis_rule(rule: Any) -> AxisRule:
    if isinstance(rule, Sides):
        return rule
    if isinstance(rule, Rule):
        return Sides(rule, rule)
    if isinstance(rule, str) and rule in ("cyclic", "open"):
        return "cyclic" if rule == "cyclic" else "open"
    error = WrongValueError if isinstance(rule, str) else WrongTypeError
    raise error(
        f"{rule!r} is not a boundary.",
        f'use "cyclic", "open", {_RULES}; om.Sides(lower, upper) gives an axis two rules.',
    )


def parse_rules(boundary: Any) -> AxisRule | Boundary:
    """One rule for all axes, or one for each."""
    return tuple(map(axis_rule, boundary)) if is_sequence(boundary) else axis_rule(boundary)


def per_axis(rules: AxisRule | Boundary, ndim: int, at: Location | None = None) -> Boundary:
    if not isinstance(rules, tuple):
        return (rules,) * ndim
    if len(rules) != ndim:
        raise WrongValueError(
            f"the boundary has {len(rules)} rule(s) for {ndim} dimension(s).",
            "give one rule, or one for each axis; om.Sides(lower, upper) gives an axis two.",
            at,
        )
    return rules
