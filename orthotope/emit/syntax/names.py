"""Identifiers for the user's names.

Statics and kernels end in an underscore, and values in a number. No keyword, macro or name of our
own does either, so there is no list of words to avoid.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping

from ...analysis.ir.plan import Plan
from ...builder.ir.failures import Failure
from .cxx import Name


def _spelled(letter: str) -> str:
    if letter.isascii():
        return letter
    if not (description := unicodedata.name(letter, "")).startswith("GREEK"):
        return "" if unicodedata.combining(letter) else "_"
    name = description.split()[-1].replace("LAMDA", "LAMBDA")
    return name.capitalize() if letter.isupper() else name.lower()


def identifier(text: str) -> str:
    """ASCII that resembles `text`: `Δt` gives `Deltat`, and `2 u` gives `v2_u`."""
    letters = "".join(map(_spelled, unicodedata.normalize("NFKD", text)))
    words = "_".join(re.findall("[A-Za-z0-9]+", letters))
    return words if words[:1].isalpha() else f"v{words}"


def stem(text: str) -> str:
    return identifier(text).lower()[:32].rstrip("_")


class Globals:
    """One identifier for each buffer and kernel of a machine, and a code for each failure."""

    def __init__(self, codes: Mapping[Failure, int]) -> None:
        self.codes = codes
        self._given: dict[Hashable, str] = {}
        self._taken: set[str] = set()

    def add(self, thing: Hashable, text: str) -> None:
        name, number = f"{stem(text)}_", 1
        while name in self._taken:
            number += 1
            name = f"{stem(text)}{number}_"
        self._taken.add(name)
        self._given[thing] = name

    def derive(self, thing: Hashable, of: Hashable, suffix: str = "") -> None:
        self._given[thing] = self._given[of] + suffix

    def __getitem__(self, thing: Hashable) -> str:
        return self._given[thing]


class Locals:
    """Fresh identifiers within one function."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def fresh(self, text: str) -> Name:
        base = stem(text)
        self._counts[base] += 1
        return Name(f"{base}_{self._counts[base]}")


def name_everything(plan: Plan) -> Globals:
    names = Globals(plan.program.failures)
    for buffer in plan.buffers:
        names.add(buffer, buffer.name)
    for routine in plan.program.routines:
        names.add(routine, routine.name)
    for routine, kernel in plan.kernels.items():
        names.derive(kernel, routine)
    for routine, time_tile in plan.time_tiles.items():
        names.derive(time_tile.kernel, routine, f"times{time_tile.steps}_")
    for buffer in dict.fromkeys(each for kernel in plan.kernels.values() for each in kernel.local):
        names.add(buffer, buffer.name)
    return names
