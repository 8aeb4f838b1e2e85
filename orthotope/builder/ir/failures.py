"""What can go wrong while a kernel runs.

Generated code reports it in a *record* of three integers: the failure's code, which is 0 while all
is well, and two numbers for its message.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import Location, OrthotopeError

RECORD = 3
# In a cause, these stand for the next number of the record. No name can hold them.
NUMBER, SIZE = "\0", "\1"  # a whole number, and a positive one that is given by its logarithm
PER_DECADE = 10**6  # of that


@dataclass(frozen=True, eq=False)
class Failure:
    kind: type[OrthotopeError]
    cause: str
    fix: str
    at: Location

    def error(self, numbers: Sequence[int] = ()) -> OrthotopeError:
        texts = pieces(self.cause)
        for place, number in zip(range(1, len(texts), 2), numbers, strict=False):
            is_size = texts[place] == SIZE
            texts[place] = f"{10 ** (int(number) / PER_DECADE):.3g}" if is_size else str(number)
        return self.kind("".join(texts), self.fix, self.at)


def pieces(message: str) -> list[str]:
    """Text, and what stands for a number, in turns."""
    return re.split(f"([{NUMBER}{SIZE}])", message)
