"""What an exported library shows to its users, in a form that every template can read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ...analysis.ir.buffers import Buffer
from ...analysis.ir.plan import Plan
from ...analysis.layouts import IndexMap, loop_order
from ...analysis.semantics.bounds import Margins
from ...analysis.semantics.grid import Grid
from ...analysis.semantics.overflow import longest_axis
from ...builder.ir.dtypes import BOOL, DType, is_float
from ...builder.ir.failures import pieces
from ...builder.ir.graph import Gather
from ...builder.ir.program import Routine, stored_by
from ...builder.ir.statics import Owner, Static, default_name
from ...errors import Location, WrongValueError
from ..syntax.names import name_everything
from ..syntax.printer import c_type, constant
from .spelling import class_name, fortran_names, member_names


def cpp_type(dtype: DType, in_array: bool) -> str:
    """In an array, a bool is a byte."""
    if dtype == BOOL:
        return "std::uint8_t" if in_array else "bool"
    return c_type(dtype) if is_float(dtype) else f"std::{dtype.name}_t"


@dataclass(frozen=True)
class Member:
    written: str  # in Python
    name: str  # in C++ and C
    fortran: str
    inner: str  # among the generated kernels
    at: Location


@dataclass(frozen=True)
class Variable(Member):
    static: Static
    fixed: tuple[int, ...]  # the sizes that come before the axes: components, or a table's shape
    layout: IndexMap
    margins: Margins  # along each axis; the upper one takes in any spare cell
    spare: tuple[int, ...]  # 1 where it lies in the cells, and another array on the faces
    axis_indices: tuple[str, ...]

    @property
    def dtype(self) -> DType:
        return self.static.dtype

    @property
    def axes(self) -> tuple[int, ...]:
        return self.static.axes

    @property
    def rank(self) -> int:
        return len(self.fixed) + len(self.axes)

    @property
    def has_view(self) -> bool:
        return self.layout.is_strided_view

    @property
    def order(self) -> list[int]:
        """Its indices from the slowest: in memory or, if it has no view, in a dense copy."""
        first = len(self.fixed)
        axes = [first + self.axes.index(axis) for axis in self.layout.order or self.axes]
        return [*axes, 0] if self.has_view and self.layout.width else [*range(first), *axes]

    @property
    def is_plain(self) -> bool:
        return self.layout == IndexMap()

    @property
    def layout_in_words(self) -> str:
        return self.layout.describe(self.axes)

    @property
    def indices(self) -> list[str]:
        if self.static.table:
            return [f"k{dimension}" for dimension in range(self.rank)]
        return ["component"] * len(self.fixed) + [*self.axis_indices]

    @property
    def place(self) -> str:
        owner, faces = self.static.owner, self.static.faces
        labels = [
            owner.label(x).removeprefix("axis ") + " (faces)" * (x in faces) for x in self.axes
        ]
        return (
            f"along {'axes' if self.axes[1:] else 'axis'} {', '.join(labels)}"
            if labels
            else "table"
        )

    @property
    def noun(self) -> str:
        return "scalar" if self.static.is_scalar else "table" if self.static.table else "array"

    @property
    def c_type(self) -> str:
        return self.cpp_type.removeprefix("std::")

    @property
    def cpp_type(self) -> str:
        return cpp_type(self.dtype, in_array=not self.static.is_scalar)

    @property
    def initial(self) -> str:
        """As the generated kernels would spell it, but on the host."""
        text = constant(self.static.initial, self.dtype)
        for ours, standard in [("nan", "quiet_NaN"), ("infinity", "infinity")]:
            limits = f"std::numeric_limits<{self.cpp_type}>::{standard}()"
            text = text.replace(f"om::{ours}<{self.c_type}>()", limits)
        return text.replace(f"{c_type(self.dtype)}(", f"{self.cpp_type}(")


@dataclass(frozen=True)
class Method(Member):
    routine: Routine


class Number(NamedTuple):
    """That of a named axis or component."""

    name: str  # in C++ and C, after the prefix
    fortran: str
    value: int
    in_fortran: int


@dataclass(frozen=True)
class Interface:
    name: str  # of the class, and of the files
    language: str
    math: str
    shape: tuple[int, ...]  # the default
    least: tuple[int, ...]  # the smallest sizes that hold every region and level
    most: tuple[int, ...]
    margins: Margins
    widened: tuple[int, ...]  # 1 where memory has room for one more face than there are cells
    boundary: tuple[str, ...]
    axes: tuple[str, ...]  # their names, or else their numbers
    domain: tuple[str, ...]
    numbers: list[Number]
    arrays: list[Variable]  # and tables
    scalars: list[Variable]
    constants: list[Variable]  # scalars that only the kernels see
    routines: list[Method]
    failures: list[list[str]]  # by code from 1: the `pieces` of a message
    loops: tuple[int, ...]  # the axes in the order of the kernels' extents; all else is the user's
    fortran_axes: tuple[int, ...]  # the fastest first, as most of the arrays lie

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_plain(self) -> bool:
        return all(array.is_plain for array in self.arrays)

    @property
    def folded(self) -> list[Variable]:
        """The arrays that no strides can describe."""
        return [array for array in self.arrays if not array.has_view]

    @property
    def flags(self) -> list[Variable]:
        """The scalars that can end a run."""
        return [scalar for scalar in self.scalars if scalar.dtype == BOOL]

    def places(self, axes: Iterable[int]) -> list[int]:
        """Where these axes are among the kernels' extents."""
        return [self.loops.index(axis) for axis in axes]

    def written_by(self, method: Method) -> list[int]:
        """The numbers of the arrays that it stores. The next number stands for all scalars."""
        stored = stored_by(method.routine)
        numbers = [n for n, array in enumerate(self.arrays) if array.static in stored]
        return numbers + [len(self.arrays)] * any(static.is_scalar for static in stored)


def describe(plan: Plan, language: str) -> Interface:
    program, grid, inner = plan.program, plan.grid.as_written, name_everything(plan)
    owner = class_name(program.owner.name)
    things = [
        *(x for x in program.all_statics if x.is_scalar or x not in program.hidden),
        *(x for x in program.routines if x not in program.inner),
    ]
    names = member_names([thing.name for thing in things], owner)
    axes = _axis_names(program.owner)
    variables, routines = [], []
    for thing, name, fortran in zip(things, names, fortran_names(names), strict=True):
        if isinstance(thing, Static):
            spelled = thing.name, name, fortran, inner[Buffer.on(plan.grid, thing)], thing.at
            variables.append(_variable(Member(*spelled), thing, grid, axes))
        else:
            assert isinstance(thing, Routine)
            routines.append(Method(thing.name, name, fortran, inner[thing], thing.at, thing))
    fortran_axes, (least, most) = loop_order(grid.layouts, grid.ndim)[::-1], _sizes(plan)
    return Interface(
        owner,
        language,
        plan.math,
        grid.as_given.shape,
        least,
        most,
        grid.margins,
        tuple(int(axis in grid.widened) for axis in range(grid.ndim)),
        tuple(map(str, grid.as_given.boundary)),
        axes,
        tuple(f"{x.start:g} to {x.end:g}" if x else "" for x in grid.domain),
        _numbers(axes, fortran_axes, variables),
        [each for each in variables if each.rank],
        [each for each in variables if not each.rank and each.static not in program.hidden],
        [each for each in variables if each.static in program.hidden],
        routines,
        [pieces(f"{x.at}: {x.cause} Fix: {x.fix}") for x in program.failures],
        plan.grid.numbers,
        fortran_axes,
    )


def _axis_names(owner: Owner) -> tuple[str, ...]:
    pairs = zip(owner.axes, member_names(owner.axes, ""), strict=True)
    return tuple(str(k) if x == default_name(k) else name for k, (x, name) in enumerate(pairs))


def _variable(member: Member, static: Static, grid: Grid, axes: tuple[str, ...]) -> Variable:
    shape = grid.allocation(static)
    spare = tuple(int(axis in grid.widened - static.faces) for axis in static.axes)
    margins = (grid.margins[axis] for axis in static.axes)
    return Variable(
        **vars(member),
        static=static,
        fixed=shape[: len(shape) - len(static.axes)],
        layout=grid.layouts.get(static, IndexMap()),
        margins=tuple((lower, upper + n) for (lower, upper), n in zip(margins, spare, strict=True)),
        spare=spare,
        axis_indices=tuple(f"i{'_' * (not axes[a].isdigit())}{axes[a]}" for a in static.axes),
    )


def _numbers(
    axes: tuple[str, ...], in_fortran: tuple[int, ...], arrays: list[Variable]
) -> list[Number]:
    found = [
        (f"axis_{x}", k, in_fortran.index(k) + 1) for k, x in enumerate(axes) if not x.isdigit()
    ]
    for array in arrays:
        parts = array.static.components.names if array.static.components else None
        found += [(f"component_{array.name}_{x}", k, k + 1) for k, x in enumerate(parts or ())]
    names = member_names([name for name, _, _ in found], "")
    spelled = zip(names, fortran_names(names), found, strict=True)
    return [Number(name, fortran, *values[1:]) for name, fortran, values in spelled]


def _sizes(plan: Plan) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The least and the most cells of each axis."""
    grid, found = plan.grid.as_written, []
    ends = zip(_least_sizes(plan), plan.grid.written(plan.most_extents), strict=True)
    for axis, (least, extent) in enumerate(ends):
        most = longest_axis(plan.program, grid, axis, extent - sum(grid.margins[axis]))
        right, more = grid.sizes.get(axis, range(most + 1)), axis in grid.widened
        found.append((max(least - more, right.start, 1), min(most - more, right[-1])))
    return tuple(x for x, _ in found), tuple(x for _, x in found)


def _least_sizes(plan: Plan) -> tuple[int, ...]:
    least, graphs = [1] * plan.grid.ndim, [kernel.graph for kernel in plan.program.kernels]
    for node in (node for graph in graphs for node in graph.nodes):
        match node.op:
            case Gather((axis,), int(level)):
                least[axis] = max(least[axis], -level, level + 1)
    for store in (store for graph in graphs for store in graph.stores):
        for axis, entry in zip(store.static.axes, store.region or (), strict=False):
            is_cell = isinstance(entry, int) or (entry.step or 1) < 0
            for n in [entry] if isinstance(entry, int) else [entry.start or 0, entry.stop or 0]:
                least[axis] = max(least[axis], -n, n + is_cell)
            if least[axis] > plan.grid.as_written.shape[axis]:
                raise WrongValueError(
                    f"a backward slice in the region of {store.static.name!r} starts or ends past "
                    "the last cell, and would mean another cell on a larger grid.",
                    "use -1 for the last cell, or leave that bound out.",
                    store.at,
                )
    return tuple(least)
