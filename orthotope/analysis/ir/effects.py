"""Effects: what a kernel does with the values of its expressions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...builder.ir.failures import Failure
from ...builder.ir.graph import Origin
from ...errors import Location
from ..boxes import Box, Region, whole
from ..dependence.results import Violation
from .buffers import Buffer, BufferType, Part
from .exprs import Ref


class Update(NamedTuple):
    region: Region
    value: Ref
    at: Location


@dataclass(frozen=True)
class Output:
    """What a stage does with a value in each cell of its domain."""

    buffer: Buffer
    part: Part
    value: Ref
    valid: Box  # elsewhere it writes zero, or combines nothing
    origin: Origin
    combine: str | None = None  # reduces into the buffer, along the axes that the buffer lacks
    mask: Ref | None = None  # leaves the buffer as it is where this is false
    at: tuple[Ref, ...] = ()  # the entry of a table, or the coordinates of a listed cell
    updates: tuple[Update, ...] = ()  # if there are any, its array keeps its values elsewhere
    waits_for: Violation | None = None  # why a region update's value is set aside first
    # An alarm stores nothing, and reports this if its value is not zero in a valid cell. `at` then
    # has the numbers for the message.
    failure: Failure | None = None

    @classmethod
    def alarm(cls, failure: Failure, value: Ref, valid: Box, numbers: Sequence[Ref] = ()) -> Output:
        record = Buffer("failure", BufferType(value.expr.dtype, whole((), len(valid))), "failure")
        origin = Origin(failure.at)
        return cls(record, None, value, valid, origin, at=tuple(numbers), failure=failure)

    @property
    def needs(self) -> list[Ref]:
        return [self.value, *filter(None, [self.mask]), *self.at]


class PointDomain(NamedTuple):
    """The domain of a stage that works through a row, and not through the grid."""

    length: int
    cell: tuple[Ref, ...] = ()  # where it samples the grid for each entry, if it does


class RegionUpdate(NamedTuple):
    """A store that is written in place, on its own cells."""

    box: Box
    strides: Region  # the cells that its loops visit, if they skip any
    output: Output
