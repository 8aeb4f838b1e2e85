"""`check=True`: the reference rehearses each call, and stops the run before one that goes wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...analysis.semantics.grid import Grid
from ...builder.ir.graph import Node
from ...builder.ir.operations import Array
from ...builder.ir.program import Program, Routine
from ...builder.ir.statics import Static
from ...errors import NotFiniteError, OrthotopeError, OutOfRangeError
from ..engines.numpy.interpreter import Arrays, Interpreter, make_call
from ..state import State
from .nan_origin import Fault, Tracer

_UNCHANGED = "The state is as it was before this call."
_FINITE = (
    "look at the state and at sim.peek; guard the operation with om.where, or take smaller steps."
)
_FIX = "keep it in range, for example with om.minimum and om.maximum, or make more room."


class _Inspector(Interpreter):
    def call(self, state: Arrays) -> Arrays:
        after = super().call(state)
        results = (after[store.static] for store in self.graph.stores)
        is_finite = all(np.isfinite(each).all() for each in results)
        if not is_finite and (fault := Tracer(self.graph, self.grid).fault(state)):
            raise NotFiniteError(f"{_story(fault)}.", _FINITE, fault.node.origin.at)
        return after

    def check_indices(self, node: Node, indices: Sequence[Array], table: Static) -> None:
        indices, grid, sizes = np.broadcast_arrays(*indices), self.grid, self.grid.tables[table]
        outside = np.any([(x < 0) | (x >= n) for x, n in zip(indices, sizes, strict=True)], axis=0)
        places = np.argwhere(outside)
        cells = places[:, 1:]
        if has_cells := bool(node.axes) and not node.carried:
            # Beyond the interior, a value may be made of anything.
            firsts = (self.needed[node][a][0] - grid.margins[a][0] for a in range(grid.ndim))
            cells = cells + np.array([n * (a in node.axes) for a, n in enumerate(firsts)], int)
            inside = np.all((cells >= 0) & (cells < grid.shape), axis=1)
            places, cells = places[inside], cells[inside]
        for place in places[:1].tolist():
            found = tuple(int(each[tuple(place)]) for each in indices)
            cell = f" in the cell {tuple(cells[0].tolist())}" * has_cells
            cause = (
                f"the index {found}{cell} lies outside the table {table.name!r} of shape {sizes}."
            )
            raise OutOfRangeError(cause, _FIX, node.origin.at)


def _story(fault: Fault) -> str:
    node, name = fault.node, getattr(fault.node.op, "name", type(fault.node.op).__name__.lower())
    story = f"{name}({', '.join(map(str, fault.operands))})" if fault.operands else f"the {name}"
    story += f" gives {fault.number}"
    if node.width or node.row:
        story += f" in {'entry' if node.row else 'component'} {fault.component}"
    if node.axes:
        story += f" in the cell ({', '.join(':' if n is None else str(n) for n in fault.cell)})"
    return f"{story}, and that reaches {fault.static.name!r}"


class Rehearsal:
    """Where ranks share the grid, the leader rehearses all of it, so the message is the same."""

    def __init__(self, program: Program, grid: Grid) -> None:
        written = (program.with_solvers or program).named  # a solver may try what is not finite
        self._inspectors = {
            x: (_Inspector if x.name in written else Interpreter)(x.graph, grid)
            for x in program.kernels
        }
        self.calls: Counter[Routine] = Counter()

    def check(self, state: State, routine: Routine) -> None:
        """Raises if the next call would go wrong."""
        arrays = {static: state.allocation(static) for static in state.program.all_statics}
        state.team.lead(partial(self._rehearse, routine, arrays))
        self.calls[routine] += 1

    def _rehearse(self, routine: Routine, arrays: Any) -> None:
        try:
            make_call(routine, self._inspectors, arrays)
        except OrthotopeError as error:
            cause = f"in step {self.calls[routine] + 1} of {routine.name!r}, {error.cause}"
            raise type(error)(f"{cause} {_UNCHANGED}", error.fix, error.at) from None
