"""Terms: a kernel's arithmetic once boundaries are known, with shifts moved onto the edges.

Every term is a function on the endless lattice, so a shift is a plain translation. What happens
at the ends is said in one place, the rules of a `Read`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from ..builder.dtypes import DType
from ..builder.errors import Location
from ..builder.failures import Failure
from ..builder.graph import Apply, Cast, Const, Offset, Origin, operands_first
from ..builder.rules import Boundary, statics_of
from ..builder.statics import Static
from .boxes import Box, Region, Span, shape_of, spans_of, whole
from .dependence import Violation
from .grid import Grid
from .layouts import IndexMap

DEEPEST = 128  # the most stages that share a pass on the CPU


class Form(NamedTuple):
    """What two buffers must share for one to stand in for the other."""

    dtype: DType
    box: Box
    components: int | None = None
    layout: IndexMap = IndexMap()


@dataclass(frozen=True)
class Buffer:
    """Memory that outlasts a stage. A scalar is a buffer with no axes."""

    name: str
    form: Form
    # A static's present or next state, a value kept between stages, or memory to put those in; or
    # the record of a failure.
    role: Literal["state", "next", "kept", "spare", "failure"]
    number: int = 0  # tells kept values of one name apart

    @classmethod
    def scalar(cls, static: Static) -> Buffer:
        assert static.is_scalar
        return cls(static.name, Form(static.dtype, whole((), static.owner.ndim)), "state")

    @classmethod
    def on(cls, grid: Grid, static: Static, role: Literal["state", "next"] = "state") -> Buffer:
        """Of any static. A table is flat, like a vector that has no axes."""
        if grid.renumbered:
            return cls.on(grid.renumbered, static, role).in_order(grid.numbers)
        count = static.components.count if static.components else None
        count = math.prod(grid.tables[static]) if static.table else count
        box, layout = whole(static.axes, grid.ndim), grid.layouts.get(static, IndexMap())
        return cls(static.name, Form(static.dtype, box, count, layout), role)

    def in_order(self, order: Sequence[int]) -> Buffer:
        """The same memory, where axis k is the one that was `order[k]`."""
        _, width, stride = self.form.layout
        layout = IndexMap.of([order.index(axis) for axis in self.stored_axes], width, stride)
        box = tuple(self.form.box[axis] for axis in order)
        return replace(self, form=self.form._replace(box=box, layout=layout))

    @cached_property
    def axes(self) -> tuple[int, ...]:
        return tuple(spans_of(self.form.box))

    @property
    def stored_axes(self) -> tuple[int, ...]:
        """From the slowest in memory to the fastest."""
        return self.form.layout.order or self.axes

    def row_step(self, axis: int) -> int | None:
        """How far apart along an axis those cells are that are neighbours in memory, if any are."""
        layout = self.form.layout
        return layout.stride if self.stored_axes[-1:] == (axis,) and not layout.width else None

    @property
    def has_planes(self) -> bool:
        """Whether its first index in memory is the component."""
        return self.form.components is not None and not self.form.layout.width

    @property
    def rank(self) -> int:
        """The number of its indices in memory."""
        return self.has_planes + len(self.axes) + (self.form.layout.stride > 1)

    def shape(self, extents: Sequence[int]) -> tuple[int, ...]:
        """That of its memory."""
        (_, box, count, layout), planes = self.form, [self.form.components or 0] * self.has_planes
        if not self.axes:
            return tuple(planes)
        lengths = dict(zip(self.axes, shape_of(box, extents), strict=True))
        *outer, row = (lengths[axis] for axis in self.stored_axes)
        phases = [layout.stride] * (layout.stride > 1)
        return (*planes, *outer, *phases, layout.row_length(row, count or 1))


def amounts_of(grid: Grid, rules: Boundary) -> tuple[Buffer, ...]:
    return tuple(Buffer.on(grid, static) for static in statics_of(rules))


class Lane(NamedTuple):
    """A component that depends on the batch, when a stage takes a long vector `step` at a time.

    Where the last batch is not full, its spare lanes repeat the last component.
    """

    first: int
    step: int
    width: int

    @property
    def batches(self) -> int:
        return -(-self.width // self.step)


Part: TypeAlias = int | Lane | None


@dataclass(frozen=True)
class Read:
    """One component of a buffer, padded without end. Outside an "open" axis any number will do."""

    buffer: Buffer
    part: Part
    rules: Boundary
    amounts: tuple[Buffer, ...] = ()  # the scalars and profiles that those read
    padding: tuple[int, ...] = ()  # the order in which the axes are padded, if not ascending

    @property
    def unruled(self) -> Read:
        """The same, for a reader to whom nothing outside matters."""
        return Read(self.buffer, self.part, tuple("open" for _ in self.rules))

    @property
    def padding_order(self) -> tuple[int, ...]:
        return tuple(a for a in self.padding or self.buffer.axes if a in self.buffer.axes)


@dataclass(frozen=True)
class Coordinate:
    """The position in the allocation."""

    axis: int
    wraps: bool


@dataclass(frozen=True)
class Extent:
    """The length of the allocation."""

    axis: int


@dataclass(frozen=True)
class Total:
    """A reduction of the cells in `counted`, along the axes that it has."""

    combine: str
    counted: Box


@dataclass(frozen=True)
class Padded:
    """The operand's interior, padded again, as by a `Read`."""

    rules: Boundary
    amounts: tuple[Buffer, ...]
    padding: tuple[int, ...] = ()


@dataclass(frozen=True)
class Held:
    """The operand on `box`, set aside before any static changes."""

    box: Box
    entries: int = 0  # if the operand is a row


@dataclass(frozen=True)
class Lookup:
    """The entry of a table at its operand, which is known to lie within it."""

    table: Buffer


@dataclass(frozen=True)
class Ordinal:
    """The number of the present entry of a row."""

    entries: int


@dataclass(frozen=True)
class Sampled:
    """A row: the first operand, in the cells whose coordinates are the others."""

    entries: int


@dataclass(frozen=True)
class Listed:
    """Cells with amounts, indexed for `Scattered`.

    For each corner of a point, its operands say whether it counts, its amount and its coordinates.
    """

    entries: int
    corners: int

    def listing(self, ndim: int) -> Listing:
        return Listing(self.entries * self.corners, ndim)


class Listing(NamedTuple):
    """The memory of a `Listed`: a hash table, then a link, an amount and coordinates for each cell.

    It has room for those of all the steps in a pass, if they are small.
    """

    cells: int
    ndim: int

    @property
    def buckets(self) -> int:
        return max(1 << (2 * self.cells).bit_length(), 64)

    @property
    def copies(self) -> int:
        return DEEPEST + 1 if self.cells <= 4096 else 1

    @property
    def words(self) -> int:
        return self.copies * (self.buckets + self.cells * (2 + self.ndim))


@dataclass(frozen=True)
class Scattered:
    """The sum of the amounts that its operand lists for this cell."""

    cyclic: frozenset[int]


class Sweep(NamedTuple):
    axis: int
    reverse: bool


@dataclass(frozen=True, eq=False)
class Recurrence:
    """Its operands, made one level after another. Each may depend on them all, a level back.

    With a `failure` it has one more, which is no value but an alarm: see `Output`.
    """

    sweep: Sweep
    names: tuple[str, ...]
    failure: Failure | None = None


@dataclass(frozen=True)
class Carried:
    """One value of its operand, a recurrence. Past an end that is not cyclic, it repeats."""

    number: int


@dataclass(frozen=True)
class Previous:
    """The same, as the recurrence itself reads it."""

    recurrence: Recurrence
    number: int


@dataclass(frozen=True)
class Solved:
    """The solution, by cyclic reduction, of the tridiagonal system on `span`. Its ends repeat.

    A bad pivot is a failure where the fifth operand is true.
    """

    axis: int
    span: Span
    failure: Failure


OnGrid: TypeAlias = Const | Apply | Cast | Read | Coordinate | Extent | Total | Padded | Held
OnColumns: TypeAlias = Recurrence | Carried | Previous | Solved
OnRows: TypeAlias = Lookup | Ordinal | Sampled | Listed | Scattered
Op: TypeAlias = OnGrid | OnColumns | OnRows


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Term:
    op: Op
    args: tuple[Ref, ...]
    dtype: DType
    axes: frozenset[int]
    origin: Origin
    batches: int = 1  # more, if it depends on a lane


class Ref(NamedTuple):
    """At x, the term at x + offset. The offset is zero along axes that the term lacks."""

    term: Term
    offset: Offset

    def moved(self, by: Offset) -> Ref:
        if not any(by):
            return self
        axes = self.term.axes
        return Ref(self.term, tuple(n + by[a] * (a in axes) for a, n in enumerate(self.offset)))

    @property
    def operands(self) -> list[Ref]:
        return [arg.moved(self.offset) for arg in self.term.args]


def terms_under(results: Iterable[Ref]) -> tuple[Term, ...]:
    """The terms that `results` need, each after its operands."""
    return operands_first([ref.term for ref in results], lambda t: [arg.term for arg in t.args])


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
    waits_for: Violation | None = None  # why a strip's value is set aside first
    # An alarm stores nothing, and reports this if its value is not zero in a valid cell. `at` then
    # has the numbers for the message.
    failure: Failure | None = None

    @classmethod
    def alarm(cls, failure: Failure, value: Ref, valid: Box, numbers: Sequence[Ref] = ()) -> Output:
        record = Buffer("failure", Form(value.term.dtype, whole((), len(valid))), "failure")
        origin = Origin(failure.at)
        return cls(record, None, value, valid, origin, at=tuple(numbers), failure=failure)

    @property
    def needs(self) -> list[Ref]:
        return [self.value, *filter(None, [self.mask]), *self.at]


class Entries(NamedTuple):
    """The domain of a stage that works through a row, and not through the grid."""

    length: int
    cell: tuple[Ref, ...] = ()  # where it samples the grid for each entry, if it does


def is_elementwise(term: Term) -> bool:
    return isinstance(term.op, Apply | Cast | Lookup)
