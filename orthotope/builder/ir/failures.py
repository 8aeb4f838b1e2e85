"""What can go wrong while a kernel runs.

Generated code reports it in a *record* of three integers: the failure's code, which is 0 while all
is well, and two numbers for its message.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import Location, OrthotopeError

RECORD = 3
NUMBER = "\0"  # in a cause, stands for the next number of the record; no name can hold it


@dataclass(frozen=True, eq=False)
class Failure:
    kind: type[OrthotopeError]
    cause: str
    fix: str
    at: Location

    def error(self, numbers: Sequence[int] = ()) -> OrthotopeError:
        cause = self.cause
        for number in numbers:
            cause = cause.replace(NUMBER, str(number), 1)
        return self.kind(cause, self.fix, self.at)
