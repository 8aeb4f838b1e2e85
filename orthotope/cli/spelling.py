"""Counts, shapes and names, as people type them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import NamedTuple, TypeVar

from ..builder.ir.statics import Owner, Static
from ..errors import UnknownNameError, WrongValueError

T = TypeVar("T")
# Not 1.000, which some read as one and some as a thousand.
_WHOLE = re.compile(r"\d{1,30}|[1-9]\d{0,2}([,_ ]\d{3}){1,9}|\d{1,30}(\.\d+)?e\+?\d{1,2}")
_COMPONENT = re.compile(r"(.+?)(?:\[(.+)\]|\.([^.]+))")


def whole(text: str) -> int | None:
    """From 1000, 1,000, 1_000 or 1e3."""
    text = " ".join(text.lower().split())
    if not _WHOLE.fullmatch(text):
        return None
    number = Decimal(re.sub("[,_ ]", "", text))
    return int(number) if number == int(number) else None


def count(text: str | None, option: str, least: int) -> int | None:
    if text is None:
        return None
    if (number := whole(text)) is None or not least <= number < 2**63:
        raise WrongValueError(
            f"{option} cannot be {text!r}.",
            f"give a whole number from {least} to 9e18, such as 1000 or 1e6.",
        )
    return number


def shape(text: str, option: str) -> tuple[int, ...]:
    words = re.split(r"\s*[xX×,*]\s*|\s+", text.strip().strip("()[]").strip().removesuffix(","))
    # A leading zero means that a comma was meant to group digits, as in 1,024.
    sizes = tuple(0 if word.startswith("0") else whole(word) or 0 for word in words)
    if not all(sizes):
        raise WrongValueError(
            f"{option} cannot be {text!r}.",
            "give a positive whole number for each axis, as in 512x1024 or 512,1024.",
        )
    return sizes


def pair(text: str, option: str, example: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not name or not value:
        raise WrongValueError(f"{option} cannot be {text!r}.", f"write it as {option} {example}.")
    return name, value


def _matches(text: str, names: Iterable[str]) -> list[str]:
    """Letter case counts only where it tells two names apart."""
    alike = [name for name in names if name.casefold() == text.strip().casefold()]
    return [text.strip()] if text.strip() in alike else alike


def name_among(text: str, names: Iterable[str], what: str) -> str:
    names = list(names)
    if len(found := _matches(text, names)) != 1:
        raise UnknownNameError.among(what, text, names)
    return found[0]


def names_among(texts: Iterable[str], names: Iterable[str], what: str) -> list[str]:
    """From an option that is repeated, or that lists several with commas."""
    names = list(names)
    words = [w for text in texts for w in ([text] if _matches(text, names) else text.split(","))]
    return [name_among(word, names, what) for word in words]


def by_axis(pairs: Iterable[tuple[str, T]], owner: Owner) -> dict[str, T]:
    found: dict[str, T] = {}
    for text, value in pairs:
        if (name := name_among(text, owner.axes, "axis")) in found:
            raise WrongValueError(f"the axis {name!r} is given twice.", "give each axis once.")
        found[name] = value
    return found


def grid_shape(text: str, owner: Owner) -> tuple[int, ...]:
    """As `shape`, or as in y=64, x=128."""
    if "=" not in text:
        return shape(text, "--shape")
    pairs = (pair(x, "--shape", "y=64,x=128") for x in re.split(r"[,\s]+(?=\w+\s*=)", text.strip()))
    sizes = {name: count(size, "--shape", 1) for name, size in by_axis(pairs, owner).items()}
    return tuple(owner.in_order(sizes, "--shape"))


class Part(NamedTuple):
    """A static, or one of its components."""

    static: Static
    component: int | None

    @classmethod
    def parse(cls, text: str, statics: Mapping[str, Static], what: str) -> Part:
        """From `q`, `q.rho`, `q[rho]` or `q[0]`."""
        if _matches(text, statics) or not (found := _COMPONENT.fullmatch(text)):
            return cls(statics[name_among(text, statics, what)], None)
        static = statics[name_among(found[1], statics, what)]
        key = (found[2] or found[3]).strip(" '\"")
        if static.components and (names := _matches(key, static.components.names or ())):
            key = name_among(key, names, "component")
        elif (number := whole(key)) is not None:
            return cls(static, static.part(number))
        return cls(static, static.part(key))

    @property
    def key(self) -> str | tuple[str, int]:
        return self.static.name if self.component is None else (self.static.name, self.component)

    def __str__(self) -> str:
        return self.static.label(self.component)
