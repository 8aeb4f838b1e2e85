"""`check=True`: the reference rehearses each call, and stops the run before one that goes wrong."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..analysis.grid import Grid
from ..builder.errors import ZeroPivotError
from ..builder.graph import Node, Solve
from ..builder.kernels import Program, Routine, kernel_calls
from ..builder.operations import Array
from ..builder.statics import Static
from .engine import Engine
from .reference import Interpreter


class _Inspector(Interpreter):
    def check_pivots(self, node: Node, level: int, pivots: Array) -> None:
        assert isinstance(node.op, Solve)
        grid, along = self.grid, node.op.axis
        across = [axis for axis in range(grid.ndim) if axis != along]
        # The first of `pivots` along each axis, counted from the start of the interior.
        starts = {a: self.needed[node][a][0] - grid.margins[a][0] for a in across}
        for _, *places in np.argwhere(pivots == 0).tolist():
            varying = zip(across, places, pivots.shape[1:], strict=True)
            cell = {a: starts[a] + place if size > 1 else 0 for a, place, size in varying}
            if all(0 <= cell[axis] < grid.shape[axis] for axis in across):
                column = ", ".join(str(cell.get(axis, ":")) for axis in range(grid.ndim))
                raise ZeroPivotError(
                    f"the solve meets a zero pivot at level {level} of the column [{column}]. "
                    "The state is as it was before this call.",
                    "make the diagonal dominant; the solver does not exchange rows.",
                    node.origin.at,
                )


class Checked(Engine):
    def __init__(self, program: Program, grid: Grid, engine: Engine) -> None:
        self._engine, self._statics = engine, program.statics
        self._inspectors = {kernel: _Inspector(kernel.graph, grid) for kernel in program.kernels}
        self.name, self.source = engine.name, engine.source

    def run(self, routine: Routine, steps: int, until: Static | None) -> int:
        for done in range(steps):
            state = {static: self.to_host(self.storage(static)) for static in self._statics}
            for kernel in kernel_calls(routine):
                state = self._inspectors[kernel].call(state)
            self._engine.run(routine, 1, None)
            if until is not None and self.storage(until):
                return done + 1
        return steps

    def storage(self, static: Static) -> Any:
        return self._engine.storage(static)

    def explain(self) -> str:
        return self._engine.explain()

    def to_host(self, stored: Any) -> Array:
        return self._engine.to_host(stored)

    def adopt(self, data: Any) -> Any:
        return self._engine.adopt(data)

    def assign(self, target: Any, data: Any) -> None:
        self._engine.assign(target, data)

    def wait(self) -> None:
        self._engine.wait()
