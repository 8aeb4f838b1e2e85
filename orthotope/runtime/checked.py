"""`check=True`: the reference rehearses each call, and stops the run before one that goes wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..analysis.grid import Grid
from ..builder.errors import NotFiniteError, OrthotopeError, OutOfRangeError, ZeroPivotError
from ..builder.graph import Node, Solve, Store, Take
from ..builder.kernels import Program, Routine
from ..builder.operations import Array
from ..builder.statics import Static
from .blame import Fault, Tracer
from .engine import Engine
from .reference import Interpreter, State, after_call

_UNCHANGED = "The state is as it was before this call."
_FINITE = (
    "look at the state and at sim.peek; guard the operation with om.where, or take smaller steps."
)
_FIX = "keep it in range, for example with om.minimum and om.maximum, or make more room."


class _Inspector(Interpreter):
    def call(self, state: State) -> State:
        after = super().call(state)
        results = (after[store.static] for store in self.graph.stores)
        is_finite = all(np.isfinite(each).all() for each in results)
        if not is_finite and (fault := Tracer(self.graph, self.grid).fault(state)):
            raise NotFiniteError(f"{_story(fault)}. {_UNCHANGED}", _FINITE, fault.node.origin.at)
        return after

    def check_indices(self, node: Node, indices: Sequence[Array], sizes: Sequence[int]) -> None:
        indices = np.broadcast_arrays(*indices)
        outside = np.any([(x < 0) | (x >= n) for x, n in zip(indices, sizes, strict=True)], axis=0)
        places, grid = np.argwhere(outside), self.grid
        cells = places[:, 1:]
        if has_cells := isinstance(node.op, Take) and bool(node.axes) and not node.carried:
            # Beyond the interior, a value may be made of anything.
            firsts = (self.needed[node][a][0] - grid.margins[a][0] for a in range(grid.ndim))
            cells = cells + np.array([n * (a in node.axes) for a, n in enumerate(firsts)], int)
            inside = np.all((cells >= 0) & (cells < grid.shape), axis=1)
            places, cells = places[inside], cells[inside]
        for place in places[:1].tolist():
            found = tuple(int(each[tuple(place)]) for each in indices)
            what = f"point {place[0]}, at {found}, lies outside the grid"
            if isinstance(node.op, Take):
                cell = f" in the cell {tuple(cells[0].tolist())}" * has_cells
                what = f"the index {found}{cell} lies outside the table {node.op.table.name!r}"
            raise OutOfRangeError(
                f"{what} of shape {tuple(sizes)}. {_UNCHANGED}", _FIX, node.origin.at
            )

    def check_store(self, store: Store, index: tuple[int, ...]) -> None:
        name, shape = store.static.name, self.grid.tables[store.static]
        cause = f"the index {index} lies outside the table {name!r} of shape {shape}."
        raise OutOfRangeError(f"{cause} {_UNCHANGED}", _FIX, store.at)

    def check_pivots(self, node: Node, level: int, pivots: Array) -> None:
        assert isinstance(node.op, Solve)
        grid, along = self.grid, node.op.axis
        across = [axis for axis in range(grid.ndim) if axis != along]
        # The first of `pivots` along each axis, counted from the start of the interior.
        starts = {a: self.needed[node][a][0] - grid.margins[a][0] for a in across}
        for _, *places in np.argwhere(pivots == 0).tolist():
            varying = zip(across, places, pivots.shape[1:], strict=True)
            cell = {a: starts[a] + place if size > 1 else 0 for a, place, size in varying}
            if all(0 <= cell[axis] < grid.shape[axis] for axis in grid.axes("open") - {along}):
                column = ", ".join(str(cell.get(axis, ":")) for axis in range(grid.ndim))
                raise ZeroPivotError(
                    f"the solve meets a zero pivot at level {level} of the column [{column}]. "
                    + _UNCHANGED,
                    "make the diagonal dominant; the solver does not exchange rows.",
                    node.origin.at,
                )


def _story(fault: Fault) -> str:
    node, name = fault.node, getattr(fault.node.op, "name", type(fault.node.op).__name__.lower())
    story = f"{name}({', '.join(map(str, fault.operands))})" if fault.operands else f"the {name}"
    story += f" gives {fault.number}"
    if node.width or node.row:
        story += f" in {'entry' if node.row else 'component'} {fault.component}"
    if node.axes:
        story += f" in the cell ({', '.join(':' if n is None else str(n) for n in fault.cell)})"
    return f"{story}, and that reaches {fault.static.name!r}"


class Checked(Engine):
    def __init__(self, program: Program, grid: Grid, engine: Engine) -> None:
        self._engine, self._statics = engine, program.statics
        self._inspectors = {kernel: _Inspector(kernel.graph, grid) for kernel in program.kernels}
        self.name, self.source, self.xp = engine.name, engine.source, engine.xp
        self.plan = engine.plan
        self._calls: Counter[Routine] = Counter()

    def run(self, routine: Routine, steps: int, until: Static | None) -> int:
        for done in range(steps):
            state = {static: self.to_host(self.storage(static)) for static in self._statics}
            try:
                after_call(routine, self._inspectors, state)
            except OrthotopeError as error:
                step = f"in step {self._calls[routine] + 1} of {routine.name!r}"
                raise type(error)(f"{step}, {error.cause}", error.fix, error.at) from None
            self._engine.run(routine, 1, None)
            self._calls[routine] += 1
            if until is not None and self.storage(until):
                return done + 1
        return steps

    def storage(self, static: Static) -> Any:
        return self._engine.storage(static)

    @property
    def unchecked(self) -> Engine:
        return self._engine

    def explain(self) -> str:
        return self._engine.explain()

    def to_host(self, stored: Any) -> Array:
        return self._engine.to_host(stored)

    def adopt(self, data: Any) -> Any:
        return self._engine.adopt(data)

    def assign(self, target: Any, data: Any) -> None:
        self._engine.assign(target, data)

    def lend(self, static: Static, array: Any) -> bool:
        return self._engine.lend(static, array)

    def spares(self) -> list[Any]:
        return self._engine.spares()

    def settle(self) -> None:
        self._engine.settle()

    def wait(self) -> None:
        self._engine.wait()
