"""The statics, kernels and loops that one solver is made of."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ...builder import nodes
from ...builder.functions import buffered, cast
from ...builder.ir import program
from ...builder.ir.dtypes import Type, as_dtype
from ...builder.ir.graph import CoarseGrid, Graph, Store
from ...builder.ir.program import Kernel, Loop, Routine, Solver
from ...builder.ir.statics import Static
from ...builder.values import Value, as_operand, nodes_of
from ..derivatives.cells import Cells
from ..derivatives.jacobian import Jacobian
from ..derivatives.shapes import load, shared


class Variable(Value):
    """A static, which in arithmetic stands for its load."""

    __slots__ = ("static",)

    def __init__(self, static: Static) -> None:
        super().__init__(load(static))
        self.static = static

    def gets(self, value: Any) -> Store:
        node = nodes.converted(nodes_of(as_operand(value))[0], self.static.type)
        return Store(self.static, (node,), None, self.static.at)


def each_gets(variables: Sequence[Variable], values: Iterable[Any]) -> list[Store]:
    return [variable.gets(value) for variable, value in zip(variables, values, strict=True)]


def kept(value: Any, name: str) -> Any:
    """Computed once in each cell, whatever that costs."""
    if not isinstance(value, Value):
        return value
    found = buffered(value)
    found._node.origin.name = name
    return found


class Workshop:
    def __init__(self, solver: Solver, cells: Cells) -> None:
        self.solver, self.cells, self.jacobian = solver, cells, Jacobian(solver.equations, cells)
        self.axes, self.dtype = self.jacobian.axes, self.jacobian.dtype
        self.statics: list[Static] = []

    def rounded(self, value: Any) -> Any:
        """To the type of the unknowns."""
        return cast(value, self.dtype)

    def _name(self, name: str) -> str:
        return self.cells.unused(f"{self.solver.title}.{name}")

    def _variable(self, name: str, dtype: Any, axes: tuple[int, ...]) -> Variable:
        owner, at, type = self.solver.owner, self.solver.at, Type(as_dtype(dtype))
        self.statics.append(Static(owner, self._name(name), type, axes, at, is_scratch=True))
        return Variable(self.statics[-1])

    def scalar(self, name: str, dtype: Any = float) -> Variable:
        return self._variable(name, dtype, ())

    def scalars(self, name: str, dtype: Any = float) -> list[Variable]:
        """One for each field."""
        return [self.scalar(name, dtype) for _ in self.jacobian.fields]

    def array(self, name: str, dtype: Any = None) -> Variable:
        return self._variable(name, dtype or self.dtype, self.axes)

    def arrays(self, name: str, dtype: Any = None) -> list[Variable]:
        return [self.array(name, dtype) for _ in self.jacobian.fields]

    def table(self, like: Static, length: int) -> Static:
        self.statics.append(
            self.cells.table(f"{like.name}.coarse", like.type, length, is_scratch=True)
        )
        return self.statics[-1]

    def kernel(self, name: str, *stores: Store) -> Kernel:
        graph = shared(Graph(self.cells.grid.ndim, stores, is_total=True))
        return Kernel(self.solver.owner, self._name(name), self.solver.at, graph)

    def on_coarse(self, kernel: Kernel, coarse: CoarseGrid) -> Kernel:
        name = self.cells.unused(f"{kernel.name}_coarse")
        return replace(kernel, name=name, graph=replace(kernel.graph, coarse=coarse))

    def sequence(self, name: str, *calls: Routine) -> program.Sequence:
        return program.Sequence(self.solver.owner, self._name(name), self.solver.at, calls)

    def until(
        self,
        name: str,
        flag: Variable,
        *calls: Routine,
        steps: int,
        usual: int = 1,
    ) -> Loop:
        """Makes the calls for as long as the flag is false."""
        body = calls[0] if len(calls) == 1 else self.sequence(f"{name}_once", *calls)
        owner, at = self.solver.owner, self.solver.at
        return Loop(owner, self._name(name), at, (body,), steps, flag.static, None, True, usual)

    def unless(self, name: str, flag: Variable, *calls: Routine) -> Loop:
        return self.until(name, flag, *calls, steps=1)
