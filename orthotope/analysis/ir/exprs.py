"""Expressions: a kernel's arithmetic once boundaries are known, with shifts moved onto the edges.

Each is a function on the endless lattice, so a shift is a plain translation. What happens at the
ends is said in one place, the rules of a `Read`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ...builder.ir.boundaries import Boundary
from ...builder.ir.dtypes import DType, Number
from ...builder.ir.failures import Failure
from ...builder.ir.graph import Apply, Cast, Const, Offset, Origin, operands_first
from ..boxes import Box, Span
from .buffers import Buffer, Part

DEEPEST = 128  # the most stages that share a time tile on the CPU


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
    finds_walls: bool = False  # whether it serves choices that only cells near a wall have to make


@dataclass(frozen=True)
class Extent:
    """The length of the allocation."""

    axis: int


@dataclass(frozen=True)
class Reduction:
    """A reduction of the cells in `counted`, along the axes that it has."""

    combine: str
    counted: Box


@dataclass(frozen=True)
class Pad:
    """The operand's interior, padded again, as by a `Read`."""

    rules: Boundary
    amounts: tuple[Buffer, ...]
    padding: tuple[int, ...] = ()


@dataclass(frozen=True)
class Saved:
    """The operand on `box`, set aside before any static changes."""

    box: Box
    entries: int = 0  # if the operand is a row


@dataclass(frozen=True)
class Gather:
    """The entry of a table at its operand, which is known to lie within it."""

    table: Buffer


@dataclass(frozen=True)
class Indexable:
    """Its operand in all the cells of these axes, in memory, for a `Fetch`."""

    axes: frozenset[int]


@dataclass(frozen=True)
class Fetch:
    """The cell of its first operand that the others pick along these axes. They lie within it."""

    axes: tuple[int, ...]


@dataclass(frozen=True)
class RowTotal:
    """A reduction of its operand, a row."""

    combine: str
    entries: int


@dataclass(frozen=True)
class Iota:
    """The number of the present entry of a row."""

    entries: int


@dataclass(frozen=True)
class Sampled:
    """A row: the first operand, in the cells whose coordinates are the others."""

    entries: int


@dataclass(frozen=True)
class ScatterIndex:
    """Cells with amounts, indexed for `ScatterRead`.

    For each corner of a point, its operands say whether it counts, its amount and its coordinates.
    """

    entries: int
    corners: int

    def hash_table(self, ndim: int) -> HashTable:
        return HashTable(self.entries * self.corners, ndim)


class HashTable(NamedTuple):
    """The memory of a `ScatterIndex`: buckets, then links, an amount and a cell for each point.

    It has room for those of all the steps in a time tile, if they are small.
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
        return self.copies * (self.buckets + 1 + self.cells * (3 + self.ndim))


@dataclass(frozen=True)
class ScatterRead:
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


OnGrid: TypeAlias = Const | Apply | Cast | Read | Coordinate | Extent | Reduction | Pad | Saved
OnColumns: TypeAlias = Recurrence | Carried | Previous | Solved
OnRows: TypeAlias = Gather | Iota | RowTotal | Sampled | ScatterIndex | ScatterRead
Op: TypeAlias = OnGrid | OnColumns | OnRows | Indexable | Fetch


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Expr:
    op: Op
    args: tuple[Ref, ...]
    dtype: DType
    axes: frozenset[int]
    origin: Origin
    batches: int = 1  # more, if it depends on the batch


class Ref(NamedTuple):
    """At x, the expression at x + offset. The offset is zero along axes that it lacks."""

    expr: Expr
    offset: Offset

    def moved(self, by: Offset) -> Ref:
        if not any(by):
            return self
        axes = self.expr.axes
        return Ref(self.expr, tuple(n + by[a] * (a in axes) for a, n in enumerate(self.offset)))

    @property
    def operands(self) -> list[Ref]:
        return [arg.moved(self.offset) for arg in self.expr.args]


def exprs_under(results: Iterable[Ref]) -> tuple[Expr, ...]:
    """The expressions that `results` need, each after its operands."""
    return operands_first(
        [ref.expr for ref in results], lambda expr: [arg.expr for arg in expr.args]
    )


def is_elementwise(expr: Expr) -> bool:
    return isinstance(expr.op, Apply | Cast | Gather | Fetch)


def literal(ref: Ref) -> Number | None:
    return ref.expr.op.value if isinstance(ref.expr.op, Const) else None


def plain_read(ref: Ref) -> Read | None:
    """If it is a buffer as that lies in memory."""
    op = ref.expr.op
    is_plain = isinstance(op, Read) and not any(ref.offset) and ref.expr.axes == {*op.buffer.axes}
    return op if is_plain and isinstance(op, Read) else None
