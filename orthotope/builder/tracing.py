"""The builder, which records a kernel's stores."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .. import limits
from ..arguments import axis_number, valid_name, whole_number
from ..errors import OutOfRangeError, WrongTypeError, WrongValueError, user_line, warn
from . import geometry, nodes, randomness, tables
from .box import Box, slices_of
from .formulas import traced_rules
from .ir.axes import ComponentAxis
from .ir.boundaries import Boundary, per_axis
from .ir.dtypes import FLOAT32, FLOAT64, Type, is_complex, kind, real_part
from .ir.graph import Graph, Load, Named, Node, Slices, Store
from .ir.statics import Owner, Static, check_owner
from .values import Value, as_operand, components_of, nodes_of, note_names, wrap


class Builder:
    """The `b` that a kernel's function receives, with which it reads and writes the state."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._stores: list[Store] | None = []
        self._named: dict[str, Named] = {}
        self._instead: Mapping[Static, Static] = {}  # what is loaded in a static's place

    @property
    def ndim(self) -> int:
        """The machine's number of axes, as a Python integer."""
        return self._owner.ndim

    def load(self, static: Static) -> Any:
        """Returns a static as it is when the kernel starts. It never sees this kernel's stores.

        The result is an `om.Value`, or an `om.Vector` for an array with components. Read a loaded
        table with `om.take`.
        """
        self._check(static)
        static = self._instead.get(static, static)
        if static.table:
            return tables.indexed(static, ())
        components = ComponentAxis(static.components.count) if static.components else None
        node = nodes.leaf(Load(static), static.type, self._owner, static.axes, components)
        return wrap(node, static.components)

    def index(self, axis: int | str) -> Value:
        """Returns each cell's index along an axis. The first interior cell has 0."""
        return geometry.index(self._owner, self._owner.axis(axis))

    def size(self, axis: int | str) -> Value:
        """Returns the number of interior cells along an axis, as a value."""
        return geometry.size(self._owner, self._owner.axis(axis))

    def coordinate(self, axis: int | str, *, face: bool = False) -> Value:
        """Returns the position of each cell's centre along an axis, in the `domain` of `build`.

        With `face=True` it is the position of the cell's lower face.
        """
        of: Any = "face" if face else "centre"
        return geometry.measure(self._owner.axis(axis), of, self.index(axis))

    def spacing(self, axis: int | str) -> Value:
        """Returns each cell's width along an axis, in the `domain` of `build`."""
        return geometry.measure(self._owner.axis(axis), "width", self.index(axis))

    def random(self, counter: Any, *, stream: Any, seed: Any = 0, dtype: Any = "float64") -> Any:
        """Returns a random number in each cell, uniform in [0, 1).

        It depends only on the cell and the arguments, so it is the same on every back end and with
        any number of threads.

        Args:
            counter: An integer that must change for the numbers to change, such as a scalar that
                counts the steps.
            stream: An integer. Give each use of random numbers its own.
            seed: An integer that tells one experiment from another.
            dtype: `"float64"` or `"float32"`.
        """
        return randomness.uniform(self._random_bits(counter, stream, seed), dtype)

    def normal(self, counter: Any, *, stream: Any, seed: Any = 0, dtype: Any = "float64") -> Any:
        """Returns a normally distributed number in each cell, with mean 0 and variance 1.

        The arguments are as for `random`.
        """
        return randomness.normal(self._random_bits(counter, stream, seed), dtype)

    def _random_bits(self, counter: Any, stream: Any, seed: Any) -> Any:
        axes = range(self.ndim)
        cell = randomness.cell_number([*map(self.index, axes)], [*map(self.size, axes)])
        return randomness.random_bits(cell, counter, stream, seed)

    def store(self, static: Static, value: Any, region: Any = None, *, at: Any = None) -> None:
        """Writes a value to a static when the kernel ends.

        All stores take effect together. If several write the same cell, the last one counts.

        Args:
            static: The array, scalar or table to write.
            value: A value, a vector or a number.
            region: The cells to write, such as `np.s_[1:-1, 0]` or an `om.Box`. The others stay as
                they were. By default all are written.
            at: For a table, the indices of the entry or the row to write. An index outside the
                table stops the run. To store only at times, write `om.where(wanted, n, -1)`.
        """
        self._check(static)
        if self._stores is None:
            raise WrongValueError(
                "this builder's kernel has already been declared, or it serves a wall's formula, "
                "a residual or a rate.",
                "store inside a kernel's function.",
            )
        operand = as_operand(value)
        note_names([operand])
        given = () if at is None else at if isinstance(at, tuple | list) else (at,)
        if len(static.table) - len(given) == 2 and region is None and _is_whole(operand, static):
            self._store_columns(self._stores, static, operand, given)
            return
        if components := components_of(operand):
            if static.components is None:
                raise WrongTypeError(
                    f"a vector cannot be stored in {static.name!r}, which has no components.",
                    "store one component, or declare the array with components=...",
                )
            components.joined(static.components)
        values = tuple(self._storable(static, node) for node in nodes_of(operand))
        index = self._index(static, given, values[0])
        where = None if region is None else _parse_region(region, static)
        wide = (n for n in nodes_of(operand) if not n.type.weak and real_part(n.dtype) == FLOAT64)
        if real_part(static.dtype) == FLOAT32 and (node := next(wide, None)):
            warn(
                f"the value stored in the {static.dtype} {static.name!r} was computed in "
                f"{node.dtype}.",
                "keep its operands float32 (NumPy's float64 numbers are not weak), "
                f'or write om.cast(value, "{static.dtype}").',
            )
        self._stores.append(Store(static, values, where, user_line(), index))

    def name(self, value: Any, name: str) -> Any:
        """Gives a value a name by which `sim.peek` can read it, and returns the value.

        It costs nothing when the kernel runs.
        """
        operand = as_operand(value)
        if valid_name(name, "a value") in self._named:
            raise WrongValueError(
                f"this kernel already has a value {name!r}.", "choose another name."
            )
        for node in nodes_of(operand):
            check_owner(node.owner, self._owner, "the named value")
            if node.carried:
                raise WrongValueError(
                    "the value exists only inside the body of a scan.", "name what om.scan returns."
                )
            node.origin.name = node.origin.name or name
        self._named[name] = Named(
            tuple(map(nodes.settled, nodes_of(operand))), components_of(operand)
        )
        return value

    @contextmanager
    def _only_loading(self, instead: Mapping[Static, Static]) -> Iterator[None]:
        before = self._stores, self._instead
        self._stores, self._instead = None, instead
        try:
            yield
        finally:
            self._stores, self._instead = before

    def _store_columns(self, stores: list[Store], table: Static, value: Any, at: Any) -> None:
        width = table.table[-1] or 0
        columns = list(value) if components_of(value) else [value] * width
        if len(columns) != width:
            raise WrongValueError(
                f"a vector of {len(columns)} cannot be stored in {table.name!r}, of shape "
                f"{table.table}.",
                "give it one component for each column.",
            )
        index = self._index(table, at, None)
        for k, each in enumerate(columns):
            stores.append(
                Store(table, (self._storable(table, each._node),), None, user_line(), index, k)
            )

    def _index(self, static: Static, given: Any, value: Node | None) -> tuple[Node, ...]:
        """`value` is None for the last two dimensions as a whole."""
        if any(components_of(as_operand(each)) for each in given):
            raise WrongTypeError("an index in `at` cannot be a vector.", "write at=(i, j).")
        index = tuple(tables.as_index(nodes_of(as_operand(each))[0]) for each in given)
        if value and not static.table and (index or value.row):
            raise WrongTypeError(
                f"{static.name!r} is not a table, so it takes no `at` and no row.",
                "use region=... for part of an array, om.take for one entry of a row, and "
                "om.scatter to put a row on the grid.",
            )
        if (
            value
            and static.table
            and len(static.table) - len(index) not in (1, 1 if value.row else 0)
        ):
            raise WrongValueError(
                f"{len(index)} index(es) pick no {'row' if value.row else 'entry or row'} of "
                f"{static.name!r}, which has {len(static.table)} dimension(s).",
                "give at=... an index for each dimension, or for all but the last to store a row.",
            )
        for node in index:
            check_owner(node.owner, self._owner, "the index")
            if node.axes or node.row or node.carried:
                raise WrongTypeError(
                    "an index in `at` must be one number.", "compute it from scalars."
                )
        return tables.storable_indices(static, index)

    def _check(self, static: object) -> None:
        if not isinstance(static, Static):
            raise WrongTypeError(
                f"{static!r} is not a static.", "pass what m.array, m.scalar or m.table returned."
            )
        check_owner(static.owner, self._owner, f"the static {static.name!r}")

    def _storable(self, static: Static, node: Node) -> Node:
        check_owner(node.owner, self._owner, "the stored value")
        if node.carried:
            raise WrongValueError(
                "the value depends on the carry of a scan, which exists only inside its body.",
                "return it as one more carry, and store what om.scan returns.",
            )
        if extra := sorted(node.axes.difference(static.axes)):
            axis_number(extra[-1], self.ndim)  # a scan of numbers alone could name any
            if not static.axes:
                what = "table" if static.table else "scalar"
                raise WrongTypeError(
                    f"an array value cannot be stored in the {what} {static.name!r}.",
                    'reduce it first, as in om.reduce(v, "sum")'
                    + ", or use om.sample" * bool(static.table)
                    + ".",
                )
            raise WrongTypeError(
                f"the value varies along {static.owner.label(extra[0])}, "
                f"which {static.name!r} lacks.",
                f'reduce it first, as in om.reduce(v, "sum", axis={extra[0]}).',
            )
        if kind(node.dtype) > kind(static.dtype):
            raise WrongTypeError(
                f"storing {node.dtype} in the {static.dtype} {static.name!r} would lose data.",
                "store v.real, v.imag or abs(v)."
                if is_complex(node.dtype)
                else f'write om.cast(value, "{static.dtype}") if you mean it.',
            )
        return nodes.converted(node, Type(static.dtype))


def _is_whole(value: Any, table: Static) -> bool:
    """Whether it can fill two dimensions. A row alone could be meant for either."""
    return table.table[-1] is not None and bool(components_of(value) or not value._node.row)


def record(owner: Owner, function: Callable[[Builder], object]) -> Graph:
    builder = Builder(owner)
    token = nodes.recording.set(builder)
    try:
        with limits.counting_operations():
            function(builder)
        graph = Graph(owner.ndim, tuple(builder._stores or ()), dict(builder._named))
    finally:
        builder._stores = None
        nodes.recording.reset(token)
    what = "the kernel has # operations"
    limits.check(len(graph.nodes), limits.OPERATIONS, what, limits.FEWER_OPERATIONS)
    graph.verify()
    return graph


def boundary_for(owner: Owner, boundary: Any) -> Boundary:
    """A rule for each axis, with formulas in place of functions."""
    builder = Builder(owner)
    builder._stores, token = None, nodes.recording.set(builder)
    try:
        return per_axis(traced_rules(boundary, builder), owner.ndim)
    finally:
        nodes.recording.reset(token)


def _parse_region(region: Any, static: Static) -> Slices:
    """One entry for each axis of the static, as NumPy reads an index."""
    if isinstance(region, Box):
        if len(region.lower) != len(static.axes):
            raise WrongValueError(
                f"{region} does not have the {len(static.axes)} axes of {static.name!r}.",
                "give its corners one number for each axis of the static.",
            )
        return slices_of(region)
    entries = list(region) if isinstance(region, tuple) else [region]
    dots = [position for position, entry in enumerate(entries) if entry is Ellipsis]
    missing = len(static.axes) - len(entries) + len(dots)
    if missing < 0 or len(dots) > 1 or not static.axes:
        raise OutOfRangeError(
            f"the region {region!r} does not fit the {len(static.axes)} axes of {static.name!r}.",
            "give at most one index or slice for each axis of the static.",
        )
    position = dots[0] if dots else len(entries)
    entries[position : position + 1] = [slice(None)] * missing
    return tuple(map(_region_entry, entries))


def _region_entry(entry: Any) -> int | slice:
    if isinstance(entry, Value):
        raise WrongTypeError(
            "a region is fixed when the kernel is declared, so it cannot be a value.",
            "store om.where(condition, new, b.load(static)), or use slices, as in np.s_[1:-1].",
        )
    if not isinstance(entry, slice):
        return whole_number(entry, "an entry of a region that is not a slice")
    start, stop, step = (
        None if bound is None else whole_number(bound, "a bound of a region")
        for bound in (entry.start, entry.stop, entry.step)
    )
    if step == 0:
        raise WrongValueError("a region's step is zero.", "use a step of 1 or more.")
    return slice(start, stop, step)
