"""Traces a NaN or an infinity in a kernel's results back to the operation that made it."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from ...builder.ir import graph as ops
from ...builder.ir.graph import Node
from ...builder.ir.operations import Array
from ...builder.ir.statics import Static
from ..engines.numpy.interpreter import Arrays, Interpreter


class Fault(NamedTuple):
    node: Node
    number: float
    component: int
    cell: tuple[int | None, ...]  # None along the axes that it lacks
    operands: list[float]  # of an elementwise operation
    static: Static  # which it reaches


class Tracer(Interpreter):
    """Beside each number goes a *mark*: 0, or else the place at which it went bad.

    One that was loaded or written as a constant has no mark, nor has one that `where` dropped.
    """

    def fault(self, state: Arrays) -> Fault | None:
        self._marks: dict[Node, Array] = {}
        self._made: list[tuple[int, Node, Array, list[Array]]] = []  # each with its first mark
        self._next = 1
        self.call(state)
        for static in dict.fromkeys(store.static for store in self.graph.stores):
            marks = np.zeros(state[static].shape, np.int64)
            for store in (store for store in self.graph.stores if store.static is static):
                if static.table:
                    self._write_table(store, self._marks | self._indices, marks)
                else:
                    self._commit(store, self._marks, self._spread(static, marks))
            if marks.any():
                return self._fault(int(marks[marks > 0].min()), static)
        return None

    def _evaluate(self, node: Node, values: dict[Node, Array], state: Arrays) -> Array:
        result = super()._evaluate(node, values, state)
        if node is self.graph.nodes[-1]:
            known = values | {node: result}
            self._indices = {x: known[x] for store in self.graph.stores for x in store.index}
        severity, marks = _severity(result), np.broadcast_to(np.int64(0), result.shape)
        if severity.any() and node.args and not isinstance(node.op, ops.Take):
            marks = np.where(severity > 0, self._marked(node, result, values, state), 0)
        self._marks[node] = marks
        return result

    def _marked(self, node: Node, result: Array, values: dict[Node, Array], state: Arrays) -> Array:
        is_level = isinstance(node.op, ops.Gather) and node.op.level is not None
        if is_level or isinstance(node.op, ops.Shift | ops.Component | ops.Hint):
            return super()._evaluate(node, self._marks, state)
        if isinstance(node.op, ops.Require):
            return self._crop(node.args[0], self._marks[node.args[0]], self.needed[node])
        operands: list[Array] = []
        if isinstance(node.op, ops.Apply | ops.Cast):
            operands, marks = (
                [self._crop(arg, each[arg], self.needed[node]) for arg in node.args]
                for each in (values, self._marks)
            )
            if node.op == ops.Apply("where"):
                return np.where(operands[0], *marks[1:])
            given, inherited = (
                reduce(np.maximum, map(_severity, operands)),
                reduce(np.maximum, marks),
            )
            for operand, mark in zip(operands, marks, strict=True):  # a mask makes it NaN anyway
                is_masked = np.isnan(operand) & (mark == 0) & np.isnan(result)
                inherited = np.where(is_masked, 0, inherited)
        elif isinstance(node.op, ops.Reduce | ops.Scan | ops.Solve):
            given, inherited = (
                reduce(np.maximum, (self._worst(node, arg, of(arg)) for arg in node.args))
                for of in (lambda arg: _severity(values[arg]), self._marks.__getitem__)
            )
        else:  # any cell of its operands may be the cause
            given = max(_severity(values[arg]).max() for arg in node.args)
            inherited = max(self._marks[arg].max() for arg in node.args)
        own = self._next + np.arange(result.size).reshape(result.shape)
        is_new = (inherited == 0) & (_severity(result) > given)
        if is_new.any():
            self._made.append((self._next, node, result, operands))
            self._next += result.size
        return np.where(is_new, own, inherited)

    def _worst(self, node: Node, arg: Node, numbers: Array) -> Array:
        """The greatest among the cells of an operand that each cell of a result is made from."""
        op, ndim = node.op, self.grid.ndim
        assert isinstance(op, ops.Reduce | ops.Scan | ops.Solve)
        along = op.along(ndim) if isinstance(op, ops.Reduce) else {op.axis}
        reach = tuple((0, 0) if a in along else self.needed[node][a] for a in range(ndim))
        numbers = self._crop(arg, numbers, reach)
        if isinstance(op, ops.Reduce):
            numbers = numbers.astype(np.float64)
            worst = self._reduce(replace(op, combine="maximum"), arg, numbers)
            return np.maximum(worst, 0).astype(np.int64)
        return np.asarray(numbers.max(axis=(0, op.axis + 1), keepdims=True))

    def _fault(self, mark: int, static: Static) -> Fault:
        first, node, result, operands = self._made[bisect_right(self._made, mark, key=_first) - 1]
        component, *places = place = np.unravel_index(mark - first, result.shape)
        cell = tuple(
            int(n) + self.needed[node][a][0] * (a in self.ended) - self.grid.margins[a][0]
            if a in node.axes
            else None
            for a, n in enumerate(places)
        )
        numbers = [np.broadcast_to(each, result.shape)[place].item() for each in operands]
        return Fault(node, result[place].item(), int(component), cell, numbers, static)


def _first(made: tuple[int, Node, Array, list[Array]]) -> int:
    return made[0]


def _severity(value: Array) -> Array:
    """0 if finite, 1 if infinite, and 2 if NaN."""
    severity: Array = np.isinf(value) + 2 * np.isnan(value).astype(np.int8)
    return severity
