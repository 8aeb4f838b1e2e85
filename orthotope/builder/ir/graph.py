"""The dataflow graph: a kernel exactly as its author wrote it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from ...arguments import axis_number, axis_numbers
from ...errors import Location, WrongValueError
from .axes import Axis, ComponentAxis, OwnAxis, TableAxis
from .boundaries import AxisRule, Boundary
from .dtypes import DType, Number, Type
from .failures import Failure
from .statics import Components, Owner, Static

T = TypeVar("T")
Offset: TypeAlias = tuple[int, ...]
Slices: TypeAlias = tuple[int | slice, ...]  # one entry for each axis of the static


@dataclass(frozen=True)
class Const:
    value: Number = field(compare=False)
    spelling: str = field(init=False, repr=False)  # tells -0.0 from 0.0, and makes NaN equal NaN

    def __post_init__(self) -> None:
        object.__setattr__(self, "spelling", repr(self.value))


@dataclass(frozen=True)
class Load:
    static: Static


@dataclass(frozen=True)
class Index:
    axis: Axis
    # It stands for a coordinate, and nobody has said where 0 lies.
    is_unplaced: bool = field(default=False, repr=False)
    is_local: bool = field(default=False, repr=False)  # over MPI, it counts within the subdomain


@dataclass(frozen=True)
class Size:
    axis: Axis
    is_local: bool = field(default=False, repr=False)


@dataclass(frozen=True)
class Cyclic:
    """Whether `build` makes the axis cyclic."""

    axis: int


@dataclass(frozen=True)
class Stretched:
    """Whether `build` gives the axis cells of their own widths."""

    axis: int


@dataclass(frozen=True)
class Geometry:
    """The width of the cell whose index is the operand, or where its centre or lower face is."""

    axis: int
    of: Literal["centre", "face", "width"]


@dataclass(frozen=True)
class Closure:
    """The operand, with cells past its walls that keep the order of a scheme."""

    accuracy: int


@dataclass(frozen=True)
class Placed:
    """The operand, which lies on these faces, whatever it is made from."""

    faces: frozenset[int]


@dataclass(frozen=True)
class Timed:
    """The first operand, under walls that take the second for the time. The third is the clock."""


@dataclass(frozen=True)
class Apply:
    """An entry of `operations.OPERATIONS`, on operands that already have the types it needs."""

    name: str
    # A "where" whose first branch only mends the last at a point, so that has its derivative.
    is_patch: bool = field(default=False, repr=False, compare=False)


@dataclass(frozen=True)
class Cast:
    """Converts to the type of its node.

    A provisional one rounds a scalar for the arrays that it meets. Other scalars use its operand.
    """

    reason: Literal["asked", "promoted", "provisional"] = field(default="asked", repr=False)


@dataclass(frozen=True)
class Shift:
    """The result at x is the operand at x - offset."""

    distances: Offset
    axes: tuple[int, ...] | None  # None: one distance for each axis

    def offset(self, ndim: int, at: Location | None = None) -> Offset:
        if self.axes is not None:
            moves = list(
                zip((axis_number(a, ndim, at) for a in self.axes), self.distances, strict=True)
            )
            return tuple(sum(n for moved, n in moves if moved == axis) for axis in range(ndim))
        if len(self.distances) != ndim:
            raise WrongValueError(
                f"the offset has {len(self.distances)} number(s) for {ndim} dimension(s).",
                "give one number for each axis, or write om.shift(v, n, axis=a).",
                at,
            )
        return self.distances


@dataclass(frozen=True)
class Reduce:
    combine: str  # "add", "minimum" or "maximum"
    axes: tuple[int, ...] | None  # None: all
    interior: bool
    is_unsaid: bool = field(default=False, repr=False)  # nobody chose `interior`

    def along(self, ndim: int, at: Location | None = None) -> frozenset[int]:
        return frozenset(range(ndim) if self.axes is None else axis_numbers(self.axes, ndim, at))


@dataclass(frozen=True)
class Pad:
    """Pads the operand's interior again, by given rules or by those of a static."""

    rules: AxisRule | Boundary | Static
    part: int | None = None  # the static's component; a vector operand takes each in turn
    # What `build` may add: each component's rules in place of those, and a scheme's accuracy.
    resolved: tuple[Boundary, ...] = field(default=(), repr=False)
    accuracy: int = field(default=0, repr=False)


@dataclass(frozen=True)
class Component:
    number: int


@dataclass(frozen=True)
class Stack:
    """A vector, whose components are the operands."""


@dataclass(frozen=True)
class Hint:
    keep: bool
    # It is compared with its own extreme, so it must not be computed twice and round in two ways.
    is_exact: bool = field(default=False, repr=False)


@dataclass(frozen=True)
class Require:
    """The first operand. If the second is false, the kernel fails before it changes anything.

    That condition is a scalar or a row. Any further operands are the numbers for the message.
    """

    failure: Failure = field(repr=False, compare=False)


@dataclass(frozen=True)
class Carry:
    """In the body of a scan: a running value, as the level before left it."""


@dataclass(frozen=True, eq=False, repr=False)
class Body:
    """One level of a scan. Its steps are elementwise, and are no part of the graph around it."""

    carries: tuple[Node, ...]
    steps: tuple[Node, ...]  # the other nodes that depend on a carry, each after its operands
    results: tuple[Node, ...]

    @cached_property
    def couples(self) -> bool:
        """Whether one component of a carry may depend on another."""
        return any(isinstance(step.op, Component) for step in self.steps)


@dataclass(frozen=True)
class Scan:
    """One running value. The operands are the carries' first values, then the body's inputs."""

    axis: int
    reverse: bool
    body: Body = field(repr=False)
    number: int
    on_faces: bool = field(default=False, repr=False)  # whatever its operands say


@dataclass(frozen=True)
class Solve:
    """The operands are the three diagonals, the right-hand side, and perhaps a mask.

    It fails at a bad pivot in a column of the interior, where that mask is true.
    """

    axis: int
    failure: Failure = field(repr=False, compare=False)
    # With "filled", its one user is a `Pad`, whose rules supply the unknowns past the ends.
    walls: Literal["unsaid", "ignored", "filled"] = field(repr=False)
    on_faces: bool = field(default=False, repr=False)  # whatever its operands say


@dataclass(frozen=True)
class Take:
    """An entry of a table. The operands are its indices."""

    table: Static


@dataclass(frozen=True)
class Gather:
    """The first operand, at a position in the interior along each of `axes`.

    The other operands give those, unless it has one axis and a fixed `level`. They are rows, unless
    there is a `reach`: then they vary over the grid, and lie within so many cells of each cell.
    """

    axes: tuple[int, ...]
    level: int | None = None  # a negative one counts from the end
    reach: tuple[int | None, ...] = field(default=(), repr=False)  # None: any distance


@dataclass(frozen=True)
class Lookup:
    """The first operand through its walls, at an offset from the position that the others give."""

    offset: Offset
    reach: tuple[int | None, ...]  # along each axis, with that offset


@dataclass(frozen=True)
class Total:
    """Reduces a row to one number."""

    combine: str


@dataclass(frozen=True)
class Scatter:
    """The operands are the coordinates of points, and then an amount for each of `offsets`."""

    offsets: tuple[Offset, ...]


Leaf: TypeAlias = Const | Load | Index | Size | Cyclic | Stretched | Carry
Marker: TypeAlias = Hint | Closure | Placed | Timed  # these change no cell inside the walls
Elementwise: TypeAlias = Apply | Cast | Component | Stack | Marker | Require | Take | Geometry
Indirect: TypeAlias = Gather | Lookup | Scatter
Instruction: TypeAlias = Leaf | Elementwise | Shift | Reduce | Pad | Scan | Solve | Indirect | Total


@dataclass(eq=False, slots=True)
class Origin:
    """Where a value was made, and the variable in which it was first seen."""

    at: Location
    name: str | None = None


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Node:
    op: Instruction
    args: tuple[Node, ...]
    type: Type
    axes: frozenset[int]  # those of the grid along which it varies
    own_axis: OwnAxis | None  # and at most one other: a vector of rows has a node for each row
    owner: Owner | None  # None while it is made of numbers alone
    origin: Origin
    carried: bool = False  # whether it depends on the carry of a scan

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def width(self) -> int | None:
        """Its number of components, if it is a vector."""
        return self.own_axis.extent if isinstance(self.own_axis, ComponentAxis) else None

    @property
    def row(self) -> TableAxis | None:
        return self.own_axis if isinstance(self.own_axis, TableAxis) else None

    @property
    def parts(self) -> tuple[int | None, ...]:
        return (None,) if self.width is None else tuple(range(self.width))


@dataclass(frozen=True, eq=False)
class Store:
    static: Static
    values: tuple[Node, ...]  # one for the whole static, or one for each component
    region: Slices | None
    at: Location
    index: tuple[Node, ...] = ()  # in a table: an entry, or all but the last dimension of a row
    column: int | None = None  # or else all but the last two, and this is the last
    # Only a pass makes these. Each entry of a row goes where the whole `index`, of rows, says.
    scatters: bool = False
    adds: bool = False  # to what is there, in order
    # Or the cells of a `Lattice` go there, which `index` spells. They fill as many of the first
    # entries as this scalar says, or on a coarse grid any others.
    fills: Static | None = None

    @property
    def roots(self) -> tuple[Node, ...]:
        return self.values + self.index

    def value(self, part: int | None) -> tuple[Node, int | None]:
        """The node that one component receives, and which component of that node."""
        node = self.values[part if part is not None and len(self.values) > 1 else 0]
        return node, None if node.width is None else part


class Comb(NamedTuple, Generic[T]):
    """Along an axis, the cells from `first` up to `stop` that lie 2 ** `shift` apart."""

    first: T  # in the allocation
    stop: T
    shift: T
    stride: T  # from the entry of one to that of the next


class Lattice(NamedTuple, Generic[T]):
    """Cells of the grid, and the entries of a table that they go to, in terms of scalars."""

    start: T  # the entry of the first cell
    combs: tuple[Comb[T], ...]  # for every axis

    @classmethod
    def of(cls, index: Sequence[T]) -> Lattice[T]:
        return cls(index[0], tuple(Comb(*index[k : k + 4]) for k in range(1, len(index), 4)))

    @property
    def spelled(self) -> tuple[T, ...]:
        return (self.start, *(number for comb in self.combs for number in comb))


Vertex = TypeVar("Vertex", bound=Hashable)


def operands_first(
    results: Iterable[Vertex], operands: Callable[[Vertex], Iterable[Vertex]]
) -> tuple[Vertex, ...]:
    """All that `results` need and nothing else, each after its operands."""
    seen: set[Vertex] = set()
    done: list[Vertex] = []
    path: list[Vertex] = []
    pending = [iter(results)]  # networkx would take most of the time of a large build
    while pending:
        for each in pending[-1]:
            if each not in seen:
                seen.add(each)
                path.append(each)
                pending.append(iter(operands(each)))
                break
        else:
            pending.pop()
            done += path[-1:]
            del path[-1:]
    return tuple(done)


def steps_in(nodes: Iterable[Node]) -> list[Node]:
    """Those of the bodies of the scans among them."""
    bodies = dict.fromkeys(node.op.body for node in nodes if isinstance(node.op, Scan))
    return [step for body in bodies for step in body.steps]


def nodes_under(values: Iterable[Node]) -> tuple[Node, ...]:
    return operands_first(values, lambda node: node.args)


def rebuilt(
    nodes: Iterable[Node], rewrite: Callable[[Node, Node], Node], in_scans: bool = False
) -> dict[Node, Node]:
    """What becomes of each node. `rewrite` gets it as it was, and as it is on its new operands."""
    new: dict[Node, Node] = {}
    bodies: dict[Body, Body] = {}

    def on_new_operands(node: Node) -> Node:
        return replace(node, args=tuple(new.get(arg, arg) for arg in node.args))

    for node in nodes:
        same = on_new_operands(node)
        if isinstance(node.op, Scan):
            if (body := node.op.body) not in bodies:
                for step in body.steps:
                    moved = on_new_operands(step)
                    new[step] = rewrite(step, moved) if in_scans else moved
                steps, results = (
                    tuple(new.get(x, x) for x in each) for each in (body.steps, body.results)
                )
                bodies[body] = Body(body.carries, steps, results)
            same = replace(same, op=replace(node.op, body=bodies[body]))
        new[node] = rewrite(node, same)
    return new


class Named(NamedTuple):
    nodes: tuple[Node, ...]
    components: Components | None
    # These two are for `build` to find. If it is complex, the imaginary parts follow the real.
    faces: frozenset[int] = frozenset()
    is_complex: bool = False


class CoarseGrid(NamedTuple):
    """A smaller grid, whose size is known only in a run. Its arrays are stretches of tables."""

    extents: Mapping[int, Static]  # a scalar for each axis of those arrays
    start: Static  # of the stretches
    tables: Mapping[Static, Static]  # for each array that its kernel names


@dataclass(frozen=True, eq=False)
class Graph:
    ndim: int
    stores: tuple[Store, ...]
    # Values that can be read back. They are no part of what the kernel computes.
    named: Mapping[str, Named] = field(default_factory=dict)
    # Whether all cells count as valid. Past the margins of an open axis, a load is any number.
    is_total: bool = False
    coarse: CoarseGrid | None = None  # which it runs on, in place of the grid

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        values = [value for store in self.stores for value in store.roots]
        return operands_first(values, lambda node: node.args)

    @cached_property
    def tables_read(self) -> frozenset[Static]:
        steps = [*self.nodes, *steps_in(self.nodes)]
        return frozenset(node.op.table for node in steps if isinstance(node.op, Take))

    @cached_property
    def failures(self) -> tuple[Failure, ...]:
        fallible = (node.op for node in self.nodes if isinstance(node.op, Require | Solve))
        return tuple(dict.fromkeys(op.failure for op in fallible))

    @property
    def all_nodes(self) -> tuple[Node, ...]:
        """With those that only a named value needs."""
        named = [node for each in self.named.values() for node in each.nodes]
        return operands_first([*self.nodes, *named], lambda node: node.args)

    def rewritten(self, rewrite: Callable[[Node, Node], Node]) -> Graph:
        return self.with_nodes(rebuilt(self.all_nodes, rewrite))

    def with_nodes(self, new: Mapping[Node, Node]) -> Graph:
        def each(nodes: Iterable[Node]) -> tuple[Node, ...]:
            return tuple(new[node] for node in nodes)

        stores = (replace(x, values=each(x.values), index=each(x.index)) for x in self.stores)
        named = {name: x._replace(nodes=each(x.nodes)) for name, x in self.named.items()}
        return replace(self, stores=tuple(stores), named=named)

    def __reduce__(self) -> tuple[Any, ...]:
        """With each node after its operands, pickling need not recurse through the graph."""
        fields = self.ndim, self.stores, self.named, self.is_total, self.coarse
        return _unpickled, (self.all_nodes, *fields)

    def verify(self) -> None:
        """Checks the axes of values that were made before they met a machine."""
        for node in self.nodes:
            if isinstance(node.op, Shift):
                node.op.offset(self.ndim, node.origin.at)
            elif isinstance(node.op, Reduce):
                node.op.along(self.ndim, node.origin.at)
            elif isinstance(node.op, Scan | Solve):
                axis_number(node.op.axis, self.ndim, node.origin.at)
            elif isinstance(node.op, Gather):
                axis_numbers(node.op.axes, self.ndim, node.origin.at)

    def __str__(self) -> str:
        names = {node: f"%{number}" for number, node in enumerate(self.nodes)}
        lines = []
        for node in self.nodes:
            args = "".join(f" {names[arg]}" for arg in node.args)
            lines.append(f"{names[node]}: {node.type} = {node.op}{args}  # {node.origin.at}")
        for store in self.stores:
            region: Any = list(store.region or [names[each] for each in store.index]) or ""
            region = region if store.column is None else [*region, ":", store.column]
            values = ", ".join(names[value] for value in store.values)
            arrow = "+=" if store.adds else "<-"
            lines.append(f"{store.static.name}{region} {arrow} {values}  # {store.at}")
        return "\n".join(lines)


def _unpickled(_: tuple[Node, ...], *fields: Any) -> Graph:
    return Graph(*fields)
