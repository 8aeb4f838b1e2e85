"""Effects: what a kernel does with the values of its expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from ...builder.ir.dtypes import is_float
from ...builder.ir.failures import Failure
from ...builder.ir.graph import Origin
from ...errors import Location
from ..boxes import Box, Region, whole
from ..dependence.results import Violation
from .buffers import Batched, Buffer, BufferType, Part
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
    index: tuple[Ref, ...] = ()  # a table's entry, a listed cell's coordinates, or a `Lattice`
    updates: tuple[Update, ...] = ()  # if there are any, its array keeps its values elsewhere
    waits_for: Violation | None = None  # why a region update's value is set aside first
    # An alarm stores nothing, and reports this if its value is not zero in a valid cell. `index`
    # then has the numbers for the message.
    failure: Failure | None = None
    folds: str | None = None  # reduces the entries of a row into the buffer, a scalar
    adds: bool = False  # to the entry of a table

    @classmethod
    def alarm(cls, failure: Failure, value: Ref, valid: Box, numbers: Sequence[Ref] = ()) -> Output:
        record = Buffer("failure", BufferType(value.expr.dtype, whole((), len(valid))), "failure")
        origin = Origin(failure.at)
        return cls(record, None, value, valid, origin, index=tuple(numbers), failure=failure)

    @property
    def needs(self) -> list[Ref]:
        return [self.value, *filter(None, [self.mask]), *self.index]

    @property
    def is_float_sum(self) -> bool:
        """Whether the order of its terms shows in the result."""
        return self.combine == "add" and is_float(self.buffer.type.dtype)

    @property
    def batches(self) -> int:
        return self.part.batches if isinstance(self.part, Batched) else 1


class PointDomain(NamedTuple):
    """The domain of a stage that works through a row, and not through the grid."""

    length: int
    cell: tuple[Ref, ...] = ()  # where it samples the grid for each entry, if it does
    in_order: bool = False  # whether two entries may write to one place

    def box(self, ndim: int) -> Box:
        """Where that cell may lie."""
        return whole(range(ndim if self.cell else 0), ndim)


class Turn(IntEnum):
    """When an effect takes place, among those of its kernel."""

    GUARDS = 0  # alarms on scalars and rows, which stop the kernel before it changes anything
    ARRAYS = 1  # the next states of whole arrays
    SAMPLES = 2  # tables that the kernel does not read, and writes once, with cells of the grid
    # Here the arrays take their next states. The rest is written in place.
    RECORDS = 3  # the same with anything else, so that a total can come from the arrays' stage
    REGIONS = 4
    SCALARS = 5
    TABLES = 6


class Effect(NamedTuple):
    """An output, when it is written, and on which cells or points."""

    turn: Turn
    output: Output
    domain: Box
    entries: PointDomain | None = None
    strides: Region = ()  # the cells that its loops visit, if they skip any
    round: int = 0  # orders the stores to one static

    @classmethod
    def at_points(cls, turn: Turn, output: Output, entries: PointDomain | None) -> Effect:
        ndim = len(output.valid)
        return cls(turn, output, entries.box(ndim) if entries else whole((), ndim), entries)

    @property
    def roots(self) -> list[Ref]:
        """All that it evaluates."""
        return [*self.output.needs, *(self.entries.cell if self.entries else ())]

    def rewritten(self, rewrite: Callable[[Ref], Ref]) -> Effect:
        """With other expressions."""
        old, entries = self.output, self.entries
        output = replace(
            old,
            value=rewrite(old.value),
            mask=old.mask and rewrite(old.mask),
            index=tuple(map(rewrite, old.index)),
            updates=tuple(each._replace(value=rewrite(each.value)) for each in old.updates),
        )
        entries = entries and entries._replace(cell=tuple(map(rewrite, entries.cell)))
        return self._replace(output=output, entries=entries)
