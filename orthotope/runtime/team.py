"""The processes that share a simulation. All make the same calls, and the first one leads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Team:
    """One process on its own. runtime/mpi has the team of several."""

    rank, size, is_alone = 0, 1, True

    def agree(self, call: str) -> None:
        """Checks that all have come to this call."""

    def each(self, value: T) -> list[T]:
        """Every rank's."""
        return [value]

    def shared(self, value: T | None) -> T:
        """The leader's, which should be small."""
        return value  # type: ignore[return-value]

    def broadcast(self, array: Any, owner: int = 0) -> Any:
        """One rank's NumPy array, of any size."""
        return array

    def together(self, action: Callable[[], T]) -> T:
        """All act. If any is refused, all get that error."""
        return action()

    def lead(self, action: Callable[[], T]) -> T | None:
        """Only the leader acts, and gets the result. All get an error."""
        return self.together(lambda: None if self.rank else action())

    def total(self, number: int) -> int:
        return sum(self.each(int(number)))

    def most(self, number: int) -> int:
        return max(self.each(int(number)))
