"""The NumPy back end. It interprets each graph as written, and is the judge of the others."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .... import limits
from ....analysis.boxes import Reach, here
from ....analysis.semantics.bounds import required_regions, valid_regions
from ....analysis.semantics.grid import Grid
from ....builder.ir import graph as ops
from ....builder.ir.boundaries import Clamp, Dirichlet, Fixed, Mirror, Neumann, Sides, amount_of
from ....builder.ir.graph import CoarseGrid, Graph, Lattice, Node, Store
from ....builder.ir.operations import OPERATIONS, Array, convert, evaluate, identity
from ....builder.ir.program import Kernel, Program, Routine, kernels_run
from ....builder.ir.statics import Static
from ....builder.scans import least_pivot, most_growth, tiniest
from ....errors import OrthotopeError
from ...interrupts import interrupts_deferred
from ..base import Engine
from . import points
from . import scans as columns

Arrays = dict[Static, Array]


class NumPyEngine(Engine):
    name, steps_at_once = "numpy", True

    def __init__(self, program: Program, grid: Grid) -> None:
        self._state: Arrays = {
            static: np.full(grid.allocation(static), static.initial, static.dtype)
            for static in program.all_statics
        }
        self._kernels = {kernel: Interpreter(kernel.graph, grid) for kernel in program.kernels}
        self.source = "\n".join(map(_listing, program.kernels))

    def plane(self, static: Static) -> Array:
        return self._state[static]

    def tape(self, static: Static, slots: int) -> Array:
        return np.zeros((slots, *self._state[static].shape), static.dtype)

    def _exchange(self, slots: Mapping[Static, Any]) -> Arrays:
        before = {static: self._state[static] for static in slots}
        self._state |= slots
        return before

    def run(self, routine: Routine, steps: int, until: Static | None) -> int:
        for done in range(steps):
            state = dict(self._state)
            try:
                make_call(routine, self._kernels, state)
            except OrthotopeError:
                self._commit(state)
                raise
            self._commit(state)
            if until is not None and self._state[until]:
                return done + 1
        return steps

    def _commit(self, state: Arrays) -> None:
        """In place, since the user may hold a view. Meanwhile, a signal handler sees `state`."""
        own = self._state
        with interrupts_deferred():
            try:
                self._state = state
                for static, stored in own.items():
                    if state[static] is not stored:
                        stored[...] = state[static]
            finally:
                self._state = own

    def explain(self) -> str:
        return f"The numpy back end runs each graph as written, node by node.\n\n{self.source}"


def make_call(routine: Routine, kernels: Mapping[Kernel, Interpreter], state: Arrays) -> None:
    for kernel in kernels_run(routine, state.__getitem__):
        state |= kernels[kernel].call(state)


def _listing(kernel: Kernel) -> str:
    return f"kernel {kernel.name}  # {kernel.at}\n{kernel.graph}\n"


class Interpreter:
    """Evaluates one graph with whole arrays.

    Every value has a first dimension, for components or the entries of a row, and then one for
    each axis, of length 1 where it does not vary. It covers the cells at which it is needed, which
    on a filled or open axis may lie outside the allocation.
    """

    def __init__(self, graph: Graph, grid: Grid) -> None:
        self.graph, self.grid = graph, grid
        self._on_coarse: dict[tuple[int, ...], Interpreter] = {}  # by its shape
        self.filled = grid.axes("filled")
        self.ended = self.filled | grid.axes("open")
        self.needed = required_regions(graph, self.filled, grid.axes("open"))
        self.lost = valid_regions(graph, grid.axes("open"))
        self.uses = Counter(arg for node in graph.nodes for arg in node.args)
        self.uses.update(value for store in graph.stores for value in store.roots)
        for node, reach in self.needed.items():
            sizes = (grid.extents[a] + reach[a][1] - reach[a][0] for a in node.axes)
            padding = len(node.parts) * (math.prod(sizes) - 8 * math.prod(grid.extents))
            what = "NumPy would hold # cells past the ends for this value"
            limits.check(padding, limits.PADDING, what, 'use backend="cpp".', node.origin.at)

    def call(self, state: Arrays) -> Arrays:
        if self.graph.coarse:
            return self._call_in(self.graph.coarse, state)
        values: dict[Node, Array] = {}
        uses = self.uses.copy()
        with np.errstate(all="ignore"):
            for node in self.graph.nodes:
                values[node] = self._evaluate(node, values, state)
                assert values[node].dtype == node.dtype, node.op
                for arg in node.args:
                    uses[arg] -= 1
                    if not uses[arg]:
                        del values[arg]
        written = {store.static: state[store.static].copy() for store in self.graph.stores}
        for store in self.graph.stores:
            if store.static.table:
                self._write_table(store, values, written[store.static])
            else:
                self._commit(store, values, self._spread(store.static, written[store.static]))
        return state | written

    def _call_in(self, coarse: CoarseGrid, state: Arrays) -> Arrays:
        sizes = {axis: int(state[extent]) for axis, extent in coarse.extents.items()}
        shape = tuple(sizes.get(a, 1) - sum(margin) for a, margin in enumerate(self.grid.margins))
        if shape not in self._on_coarse:
            graph, grid = replace(self.graph, coarse=None), replace(self.grid, shape=shape)
            self._on_coarse[shape] = Interpreter(graph, grid)
        stretch = slice(start := int(state[coarse.start]), start + math.prod(sizes.values()))
        arrays = {x: state[y][stretch].reshape(*sizes.values()) for x, y in coarse.tables.items()}
        after = self._on_coarse[shape].call(state | arrays)
        for array, table in coarse.tables.items():
            if after[array] is not arrays[array]:
                after[table] = after[table].copy()
                after[table][stretch] = after[array].ravel()
            after[array] = state[array]
        return after

    def _evaluate(self, node: Node, values: dict[Node, Array], state: Arrays) -> Array:
        reach, ndim = self.needed[node], self.grid.ndim

        def operand(arg: Node, reach: Reach = reach) -> Array:
            return self._crop(arg, values[arg], reach)

        match node.op:
            case ops.Const(value):
                return np.full((1,) * (ndim + 1), value, node.dtype)
            case ops.Size(axis):
                return np.full((1,) * (ndim + 1), self.grid.size(axis), node.dtype)
            case ops.Cyclic(axis):
                return np.full((1,) * (ndim + 1), axis not in self.ended)
            case ops.Index(int(axis)):
                return _along(self._cells(axis, reach) - self.grid.margins[axis][0], axis, ndim)
            case ops.Load(static):
                return self._padded(node, self._spread(static, state[static]), state, self.ended)
            case ops.Index(axis):
                return _along(np.arange(self.grid.size(axis)), -1, ndim)
            case ops.Pad():
                inside = tuple((0, 0) if a in self.filled else reach[a] for a in range(ndim))
                return self._padded(node, operand(node.args[0], inside), state, self.filled)
            case ops.Gather((axis,), int(level)):
                column = tuple((0, 0) if a == axis else reach[a] for a in range(ndim))
                cell = self._interior(axis).start + level % self.grid.shape[axis]
                return operand(node.args[0], column).take([cell], axis + 1, mode="clip")
            case ops.Gather(axes, _, far) if far:
                field = operand(node.args[0], here(ndim))
                return points.gather(
                    field, dict(zip(axes, map(operand, node.args[1:]), strict=True)), self.grid
                )
            case ops.Total(combine):
                ufunc: Any = OPERATIONS[combine].evaluate
                return np.asarray(ufunc.reduce(operand(node.args[0]), keepdims=True))
            case ops.Gather():
                field, *point = (operand(arg, here(ndim)) for arg in node.args)
                return points.sample(field, point, self.grid)
            case ops.Scatter(offsets):
                rows = [operand(arg) for arg in node.args]
                return points.scatter(rows[:ndim], rows[ndim:], offsets, reach, self.grid)
            case ops.Scan(axis) | ops.Solve(axis):
                column = tuple((0, 0) if a == axis else reach[a] for a in range(ndim))
                return self._along_columns(
                    node, axis, [operand(a, column) for a in node.args], state
                )
            case ops.Shift() as shift:
                offset = shift.offset(ndim)
                source = tuple((a - n, b - n) for (a, b), n in zip(reach, offset, strict=True))
                result = operand(node.args[0], source)
                for axis in node.axes - self.ended:
                    result = np.roll(result, offset[axis], axis + 1)
                return result
            case ops.Reduce() as reduce:
                along = reduce.along(ndim)
                kept = tuple((0, 0) if a in along else reach[a] for a in range(ndim))
                return self._reduce(reduce, node.args[0], operand(node.args[0], kept))
        return self._elementwise(node, [operand(arg) for arg in node.args], state)

    def _elementwise(self, node: Node, operands: list[Array], state: Arrays) -> Array:
        match node.op:
            case ops.Apply(name):
                return evaluate(name, *operands)
            case ops.Cast():
                return convert(operands[0], node.dtype)
            case ops.Component(number):
                return operands[0][number : number + 1]
            case ops.Stack():
                return np.concatenate(np.broadcast_arrays(*operands))
            case ops.Require(failure):
                holds, *numbers = np.broadcast_arrays(*operands[1:])
                if not holds.all():
                    raise failure.error([each[~holds][0] for each in numbers])
                return np.broadcast_arrays(operands[0], holds)[0]
            case ops.Take(table):
                self.check_indices(node, operands, table)
                return points.take(state[table], operands)
        assert isinstance(node.op, ops.Hint)
        return operands[0]

    def _write_table(self, store: Store, values: dict[Node, Array], table: Array) -> None:
        if store.fills:
            value = self._crop(store.values[0], values[store.values[0]], here(self.grid.ndim))
            points.fill(table, value[0], Lattice.of([values[x].item() for x in store.index]))
            return
        if store.scatters:
            row, *rows = np.broadcast_arrays(*(values[node].ravel() for node in store.roots))
            write: Any = np.add.at if store.adds else np.ndarray.__setitem__
            with np.errstate(all="ignore"):
                write(table, tuple(rows), row)
            return
        index = tuple(values[node].item() for node in store.index)
        if all(0 <= k < size for k, size in zip(index, table.shape, strict=False)):
            column = () if store.column is None else (store.column,)
            table[(*index, ..., *column)] = values[store.values[0]].squeeze()

    def check_indices(self, node: Node, indices: Sequence[Array], table: Static) -> None:
        """A hook for `check=True`."""

    def _check_pivots(
        self, node: Node, mask: list[Array], level: int, pivot: Array, size: Array
    ) -> None:
        """Fails where a pivot is far larger than the `size` of its row, or lost in its rounding."""
        assert isinstance(node.op, ops.Solve)
        most, least = most_growth(node.dtype) * size, least_pivot(node.dtype) * size
        bad = (abs(pivot) > most) | (abs(pivot) < least + tiniest(node.dtype))
        bad = bad & (mask[0][level] if mask else True)
        grid, across = self.grid, [axis for axis in range(self.grid.ndim) if axis != node.op.axis]
        # The first of the columns along each axis, counted from the start of the interior.
        starts = {a: self.needed[node][a][0] - grid.margins[a][0] for a in across}
        for _, *places in np.argwhere(bad).tolist():
            varying = zip(across, places, bad.shape[1:], strict=True)
            cell = {a: starts[a] + place if size > 1 else 0 for a, place, size in varying}
            if all(0 <= cell[axis] < grid.shape[axis] for axis in across):
                column = ", ".join(str(cell.get(axis, ":")) for axis in range(grid.ndim))
                place = f" It is at level {level} of the column [{column}]."
                raise replace(node.op.failure, cause=node.op.failure.cause + place).error()

    def _along_columns(self, node: Node, axis: int, operands: list[Array], state: Arrays) -> Array:
        size, interior = self.grid.shape[axis], self._interior(axis)
        levels = []
        for value in (np.moveaxis(each, axis + 1, 0) for each in operands):
            levels.append(np.broadcast_to(value, (self.grid.extents[axis], *value.shape[1:])))
        levels = [value[interior] for value in levels]
        cells = self._cells(axis, self.needed[node]) - interior.start
        if isinstance(node.op, ops.Scan):
            result = columns.scan(node, levels, size, partial(self._elementwise, state=state))
            cells += not node.op.reverse
        else:
            solve = columns.thomas if axis in self.ended else columns.periodic
            lower, diagonal, upper, rhs, *mask = levels
            result = solve(lower, diagonal, upper, rhs, partial(self._check_pivots, node, mask))
        extended: Array = result.take(cells, 0, mode="clip")
        return np.moveaxis(extended, 0, axis + 1)

    def _cells(self, axis: int, reach: Reach) -> Array:
        low, high = reach[axis]
        return np.arange(low, self.grid.extents[axis] + high, dtype=np.int64)

    def _crop(self, node: Node, value: Array, reach: Reach) -> Array:
        for axis in node.axes & self.ended:
            (low, high), first = reach[axis], self.needed[node][axis][0]
            value = _cut(value, axis, slice(low - first, self.grid.extents[axis] + high - first))
        return value

    def _spread(self, static: Static, stored: Array) -> Array:
        """A view of a static's storage with all the dimensions of a value."""
        sizes = [n if axis in static.axes else 1 for axis, n in enumerate(self.grid.extents)]
        return stored.reshape(len(static.parts), *sizes)

    def _valid(self, node: Node, axis: int) -> slice:
        low, high = self.lost[node][axis] or (0, 0)
        return slice(low, max(low, self.grid.extents[axis] - high))

    def _interior(self, axis: int) -> slice:
        cells = self.grid.interior(axis).at(self.grid.extents[axis])
        return slice(cells.start, cells.stop)

    def _reduce(self, reduce: ops.Reduce, node: Node, value: Array) -> Array:
        along = sorted(reduce.along(self.grid.ndim))
        for axis in along:
            shape = list(value.shape)
            shape[axis + 1] = self.grid.extents[axis]
            counted = self._interior(axis) if reduce.interior else self._valid(node, axis)
            value = _cut(np.broadcast_to(value, shape), axis, counted)
        ufunc: Any = OPERATIONS[reduce.combine].evaluate
        result: Array = ufunc.reduce(
            value,
            tuple(axis + 1 for axis in along),
            keepdims=True,
            initial=identity(reduce.combine, node.dtype),
        )
        return result

    def _padded(self, node: Node, value: Array, state: Arrays, along: frozenset[int]) -> Array:
        reach = self.needed[node]
        axes = [axis for axis in sorted(node.axes & along) if reach[axis] != (0, 0)]
        if not axes:
            return value
        parts = []
        for number, part in enumerate(node.parts):
            padded = value[number : number + 1]
            for axis in axes:
                sides = self.grid.rules_at(node, part)[axis]
                if not isinstance(sides, Sides):  # open: what lies outside is never valid
                    sides = Sides(Clamp(), Clamp())
                amounts = [self._amount(amount_of(rule), node, axis, state) for rule in sides.rules]
                padded = _pad(padded, axis, self._cells(axis, reach), sides, amounts)
            parts.append(padded)
        return np.concatenate(parts)

    def _amount(self, amount: Any, node: Node, axis: int, state: Arrays) -> Array:
        """A rule's number or profile, on the cells that `node` has when `axis` is padded."""
        if not isinstance(amount, Static):
            return np.array(amount or 0, node.dtype)
        profile = self._spread(amount, state[amount]).astype(node.dtype)
        for other in self.ended.intersection(amount.axes):
            if other < axis or (other not in self.filled and isinstance(node.op, ops.Pad)):
                profile = profile.take(
                    self._cells(other, self.needed[node]), other + 1, mode="clip"
                )
        return profile

    def _commit(self, store: Store, values: dict[Node, Array], target: Array) -> None:
        static, ndim = store.static, self.grid.ndim
        for number, part in enumerate(static.parts):
            node, source = store.value(part)
            cells = target[number]
            value = self._crop(node, values[node], here(ndim))[source or 0]
            value = np.broadcast_to(value, cells.shape)
            index: list[int | slice] = [slice(None)] * ndim
            if store.region is None:
                cells[...] = 0
                for axis in static.axes:
                    index[axis] = self._valid(node, axis)
            else:
                interior = tuple(
                    self._interior(axis) if axis in static.axes else slice(None)
                    for axis in range(ndim)
                )
                cells, value = cells[interior], value[interior]
                for axis, entry in zip(static.axes, store.region, strict=True):
                    index[axis] = entry
            cells[tuple(index)] = value[tuple(index)]


def _along(line: Array, axis: int, ndim: int) -> Array:
    return line.reshape([-1 if each == axis else 1 for each in range(-1, ndim)])


def _cut(value: Array, axis: int, cells: slice) -> Array:
    return value[(slice(None),) * (axis + 1) + (cells,)]


def _pad(value: Array, axis: int, cells: Array, sides: Sides, amounts: list[Array]) -> Array:
    """`value` at `cells`, which may lie any distance outside."""
    size = value.shape[axis + 1]
    planes = {cell: _cut(value, axis, slice(cell, cell + 1)) for cell in range(size)}
    # Growing outwards on both sides at once, the inner cell that a rule needs is always there.
    for d in range(1, max(-cells[0], cells[-1] - size + 1) + 1):
        ends = ((0, 1), (size - 1, -1))
        for rule, amount, (edge, inwards) in zip(sides.rules, amounts, ends, strict=True):
            image = planes[edge + inwards * (d - 1)]
            match rule:
                case Fixed():
                    plane = np.broadcast_to(amount, image.shape)
                case Clamp():
                    plane = planes[edge]
                case Mirror(about, sign):
                    if about == "cell":
                        image = planes[edge + inwards * d * (size > 1)]
                    plane = image if sign > 0 else -image
                case Dirichlet():
                    plane = 2 * amount - image
                case Neumann():
                    plane = image + np.array(2 * d - 1).astype(value.dtype) * amount
            planes[edge - inwards * d] = plane
    return np.concatenate([planes[cell] for cell in cells.tolist()], axis + 1)
