"""The grid: which axes are cyclic, open or filled, their margins, and each static's rules."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from ...arguments import whole_numbers
from ...builder.ir.axes import Axis, ComponentAxis, TableAxis
from ...builder.ir.boundaries import AxisRule, Boundary, Sides, per_axis
from ...builder.ir.graph import Gather, Load, Node, Pad, Store
from ...builder.ir.program import Program
from ...builder.ir.statics import Owner, Static, check_owner, find_static
from ...builder.tracing import boundary_for
from ...errors import Location, OutOfRangeError, UnknownNameError, WrongTypeError, WrongValueError
from ..boxes import WHOLE, Bound, Box, Reach, Span, Stride, here, whole
from ..layouts import IndexMap
from .bounds import Margins, margins
from .domain import Ruler, parse_domain

T = TypeVar("T")


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, ...]
    boundary: Boundary
    overrides: Mapping[tuple[Static, int | None], Boundary]
    margins: Margins
    tables: Mapping[Static, tuple[int, ...]]  # their shapes
    resizable: bool = False  # whether the code must be right for any shape, as an export's must
    has_halos: bool = False  # whether some cells come from other processes, maybe during a call
    layouts: Mapping[Static, IndexMap] = field(default_factory=dict)
    chosen: frozenset[Static] = frozenset()  # the arrays whose layouts the user did not give
    loops: tuple[int, ...] = ()  # the axes from the outermost loop inwards, if they do not ascend
    renumbered: Grid | None = None  # the user's own grid, if this one is in the order of its loops
    domain: tuple[Ruler | None, ...] = ()  # in the user's order
    # The axes that have ends, and an array on their faces. Expansion gives each one more cell,
    # which the other arrays hide, and the grid that it makes has them as `widened` instead.
    staggered: frozenset[int] = frozenset()
    widened: frozenset[int] = frozenset()
    expanded_from: Grid | None = None
    sizes: Mapping[int, range] = field(default_factory=dict)  # for which the expansion is right

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def extents(self) -> tuple[int, ...]:
        """The size of the allocation."""
        return tuple(n + sum(margin) for n, margin in zip(self.shape, self.margins, strict=True))

    @property
    def order(self) -> tuple[int, ...]:
        return self.loops or tuple(range(self.ndim))

    @cached_property
    def in_loop_order(self) -> Grid:
        """Its shape and boundaries, with axis 0 the outermost. It knows nothing of the statics."""
        if self.order == tuple(range(self.ndim)):
            return self
        shape, boundary, margins = (
            tuple(each[axis] for axis in self.order)
            for each in (self.shape, self.boundary, self.margins)
        )
        geometry: dict[str, Any] = {"shape": shape, "boundary": boundary, "margins": margins}
        return replace(self, **geometry, overrides={}, layouts={}, loops=(), renumbered=self)

    @property
    def as_written(self) -> Grid:
        return self.renumbered or self

    @property
    def as_given(self) -> Grid:
        """With the shape and the rules that `build` was given."""
        return self.as_written.expanded_from or self.as_written

    def ruler(self, axis: int) -> Ruler:
        return self.domain[axis] or Ruler(0, self.as_given.shape[axis])

    @property
    def numbers(self) -> tuple[int, ...]:
        """The user's number for each axis."""
        return self.renumbered.order if self.renumbered else tuple(range(self.ndim))

    def written(self, by_axis: Sequence[T]) -> tuple[T, ...]:
        """Something for each axis, back in the user's order."""
        return tuple(by_axis[self.numbers.index(axis)] for axis in range(self.ndim))

    @property
    def whole(self) -> Box:
        return whole(range(self.ndim), self.ndim)

    def exceeds(self, axis: int, cells: int) -> bool:
        """Whether the axis is certain to be longer than that."""
        return (1 if self.resizable else self.shape[axis]) > cells

    def allocation(self, static: Static) -> tuple[int, ...]:
        """The shape of a static with its margins, components first."""
        components = (static.components.count,) if static.components else ()
        return self.tables.get(static, components + tuple(self.extents[a] for a in static.axes))

    def cells_of(self, static: Static, margins: bool) -> dict[int, range]:
        """What a user sees of its allocation along each of its axes: the interior, or all."""
        found = {}
        for axis in static.axes:
            cells = (WHOLE if margins else self.interior(axis)).at(self.extents[axis])
            found[axis] = cells[:-1] if axis in self.widened - static.faces else cells
        return found

    def shape_of(self, static: Static, margins: bool) -> tuple[int, ...]:
        own = self.allocation(static)[: len(static.table) or bool(static.components)]
        return (*own, *map(len, self.cells_of(static, margins).values()))

    def index_of(self, static: Static, margins: bool) -> tuple[Any, ...]:
        """Picks those cells from its allocation."""
        return (..., *(slice(x.start, x.stop) for x in self.cells_of(static, margins).values()))

    def size(self, axis: Axis) -> int:
        """Its extent, without any margins."""
        match axis:
            case ComponentAxis(extent):
                return extent
            case TableAxis(table, dimension):
                return self.tables[table][dimension]
        return self.shape[axis]

    def level(self, node: Node, faces: Collection[int] = ()) -> Span:
        """The one cell that `om.at` reads."""
        assert isinstance(node.op, Gather) and node.op.level is not None
        (axis,), level = node.op.axes, node.op.level
        if not -(size := self.shape[axis] + (axis in faces)) <= level < size:
            raise OutOfRangeError(
                f"there is no level {level} among the {size} of axis {axis}.",
                "keep it within the interior, or build a larger grid.",
                node.origin.at,
            )
        cell = self.interior(axis)[level < 0].moved(level)
        return Span(cell, cell.moved(1))

    def axes(self, kind: str) -> frozenset[int]:
        """The axes that are "cyclic", "open" or "filled"."""
        return _axes(self.boundary, kind)

    def interior(self, axis: int) -> Span:
        return Span.inset(*self.margins[axis])

    def rules_of(self, static: Static, part: int | None) -> Boundary:
        return self.overrides.get((static, part), self.boundary)

    def rules_at(self, node: Node, part: int | None) -> Boundary:
        """The rules by which a load or a fill pads one of its components."""
        match node.op:
            case Load(static):
                return self.rules_of(static, part)
            case Pad(resolved=resolved) if resolved:
                return resolved[part or 0]
            case Pad(Static() as static, chosen):
                return self.rules_of(
                    static, part if chosen is None and static.components else chosen
                )
            case Pad(rules) if not isinstance(rules, Static):
                given = per_axis(rules, self.ndim, node.origin.at)
                filled = self.axes("filled")
                mixed = tuple(
                    given[axis] if axis in filled else rule
                    for axis, rule in enumerate(self.boundary)
                )
                _check_kinds(mixed, self.boundary, "om.fill", node.origin.at)
                return mixed
        raise AssertionError(f"{node.op} has no boundary")

    def written_cells(self, store: Store) -> Reach:
        """Where its first and last cells lie, from those of the interior."""
        ends = list(here(self.ndim))
        for axis, stride in self.strides(store).items() if store.region else ():
            cells, (lower, upper) = stride.span.at(self.extents[axis]), self.margins[axis]
            ends[axis] = cells.start - lower, cells.stop - self.extents[axis] + upper
        return tuple(ends)

    def strides(self, store: Store) -> dict[int, Stride]:
        """A store's region, along each axis of its static."""
        assert store.region is not None
        return {
            axis: self._stride(entry, axis, store)
            for axis, entry in zip(store.static.axes, store.region, strict=True)
        }

    def _stride(self, entry: int | slice, axis: int, store: Store) -> Stride:
        size = self.shape[axis] + (axis in self.staggered & store.static.faces)
        interior = self.interior(axis)

        def position(index: int, *, may_be_end: bool) -> Bound:
            if not -size <= index < size + may_be_end:
                raise OutOfRangeError(
                    f"the region stored in {store.static.name!r} reaches {index} on axis {axis}, "
                    f"outside the grid's {size} cells.",
                    "keep the region within the interior, or build a larger grid.",
                    store.at,
                )
            return (interior.upper if index < 0 else interior.lower).moved(index)

        if isinstance(entry, int):
            cell = position(entry, may_be_end=False)
            return Stride(Span(cell, cell.moved(1)), cell, 1)
        step = entry.step or 1
        start, stop = (
            None
            if index is None
            else position(index, may_be_end=True).moved(step < 0 and index < size)
            for index in (entry.start, entry.stop)
        )
        if step > 0:
            span = Span(start or interior.lower, stop or interior.upper)
            return Stride(span, span.lower, step)
        span = Span(stop or interior.lower, start or interior.upper)
        return Stride(span, span.upper.moved(-1), -step)


def _kind(rule: AxisRule) -> str:
    return "filled" if isinstance(rule, Sides) else rule


def _axes(boundary: Boundary, kind: str) -> frozenset[int]:
    return frozenset(axis for axis, rule in enumerate(boundary) if _kind(rule) == kind)


def _check_kinds(rules: Boundary, grid: Boundary, who: str, at: Location | None = None) -> None:
    for axis, (rule, expected) in enumerate(zip(rules, grid, strict=True)):
        if _kind(rule) != _kind(expected):
            raise WrongValueError(
                f"{who} makes axis {axis} {_kind(rule)}, but the grid has it {_kind(expected)}.",
                "an axis is cyclic, open or filled for all statics alike: give one rule for each "
                "axis, and change only those of filled axes.",
                at,
            )


def make_grid(
    program: Program,
    shape: Any,
    boundary: Any,
    override: Any,
    tables: Any = None,
    domain: Any = None,
) -> Grid:
    owner, ndim = program.owner, program.owner.ndim
    sizes = whole_numbers(owner.in_order(shape, "the shape"), "a size of the grid", least=1)
    if len(sizes) != ndim:
        raise WrongValueError(
            f"the shape {sizes} has {len(sizes)} size(s), but {program.owner.name!r} has {ndim} "
            "dimension(s).",
            "give one size for each axis.",
        )
    rules = boundary_for(owner, boundary)
    graphs = [kernel.graph for kernel in program.kernels]
    overrides = _overrides(program, {} if override is None else override, rules)
    found = margins(graphs, _axes(rules, "open"), ndim)
    faces = frozenset().union(*(static.faces for static in program.statics))
    return Grid(
        sizes,
        rules,
        overrides,
        found,
        _table_shapes(program, tables or {}),
        domain=parse_domain(domain, owner, sizes),
        staggered=faces - _axes(rules, "cyclic"),
    )


def _completed(boundary: Any, owner: Owner, default: Boundary) -> Any:
    """The axes that a dict leaves out keep the grid's rules."""
    if not isinstance(boundary, Mapping):
        return boundary
    given = owner.in_order(boundary, "the override", is_complete=False)
    return [usual if own is None else own for own, usual in zip(given, default, strict=True)]


def _table_shapes(program: Program, sizes: Any) -> dict[Static, tuple[int, ...]]:
    if not isinstance(sizes, Mapping):
        raise WrongTypeError(f"sizes cannot be {sizes!r}.", "pass a dict from tables to shapes.")
    tables = {static.name: static for static in program.statics if static.table}
    given = {find_static(key, tables, program.owner): shape for key, shape in sizes.items()}
    shapes = {}
    for table in tables.values():
        if None in table.table and table not in given:
            raise WrongValueError(
                f"the table {table.name!r} has the shape {table.table}, which is not complete.",
                f"pass sizes={{{table.name!r}: shape}}.",
            )
        shape = whole_numbers(given.get(table, table.table), "a size of a table", least=1)
        matches = (declared in (None, n) for declared, n in zip(table.table, shape, strict=False))
        if len(shape) != len(table.table) or not all(matches):
            raise WrongValueError(
                f"the table {table.name!r} is declared as {table.table}, so it cannot be {shape}.",
                "give its whole shape, changing only the sizes that are None.",
            )
        shapes[table] = shape
    return shapes


def _overrides(
    program: Program, override: Any, default: Boundary
) -> dict[tuple[Static, int | None], Boundary]:
    if not isinstance(override, Mapping):
        raise WrongTypeError(
            f"override cannot be {override!r}.", "pass a dict from statics' names to boundaries."
        )
    arrays = {static.name: static for static in program.statics if static.axes}
    found: dict[tuple[Static, int | None], Boundary] = {}
    # A component's own rules beat those of its whole static, in whichever order they were given.
    for key in sorted(override, key=lambda key: isinstance(key, tuple)):
        name, *component = key if isinstance(key, tuple) and len(key) == 2 else (key,)
        if isinstance(name, Static):
            check_owner(name.owner, program.owner, f"the static {name.name!r}")
            name = name.name
        if name not in arrays:
            raise UnknownNameError.among("array", name, arrays)
        static = arrays[name]
        rules = boundary_for(program.owner, _completed(override[key], program.owner, default))
        _check_kinds(rules, default, f"the override for {name!r}")
        for part in [static.part(*component)] if component else static.parts:
            found |= {(x, part): rules for x in (static, *program.hidden) if static in (x, x.like)}
    return found
