"""Where random programs get their decisions: from Hypothesis, or from a seed."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")


class Choices(ABC):
    """Every choice shrinks towards its first option, so callers put the simplest first."""

    @abstractmethod
    def integer(self, low: int, high: int) -> int:
        """A number from `low` to `high`, both included."""

    def group(self, function: Callable[[], T]) -> T:
        """Marks the choices that `function` makes as a unit, which shrinking may cut out."""
        return function()

    def chance(self, percent: int) -> bool:
        return self.integer(0, 99) >= 100 - percent

    def pick(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def weighted(self, weights: Mapping[T, int]) -> T:
        return self.pick([option for option, weight in weights.items() for _ in range(weight)])

    def several(self, function: Callable[[], T], *, least: int, most: int, percent: int) -> list[T]:
        """`least` results, and then more for as long as a chance of `percent` comes up."""
        results = [self.group(function) for _ in range(least)]
        while len(results) < most:
            if not (more := self.group(lambda: [function()] if self.chance(percent) else [])):
                break
            results += more
        return results


class Seeded(Choices):
    """Independent, even choices: for large batches, which are compiled together."""

    def __init__(self, seed: int | str) -> None:
        self._random = random.Random(seed)

    def integer(self, low: int, high: int) -> int:
        return self._random.randint(low, high)
