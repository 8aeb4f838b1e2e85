"""Learns what holds of a Jacobian whatever its coefficients, by trying random ones.

Sums and products are worked out. Any other operation gives numbers that look random, and that
depend only on its operands. So a property may be missed, but chance all but never feigns one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...builder.ir import graph as ops
from ...builder.ir.dtypes import BOOL, is_float
from ...builder.ir.graph import Node, Offset, operands_first
from ...builder.ir.operations import Array, evaluate
from ...builder.values import Value
from ..derivatives.entries import Entry, Row
from ..semantics.bounds import access
from ..semantics.grid import Grid

_CELLS, _NEAR, _SIZE = 1024, 12, 64  # that are tried, how far from a wall, and on what axes
_WORKED_OUT = {"add", "subtract", "multiply", "divide", "negative", "where"}
_COMMUTING = {"minimum", "maximum", "fmin", "fmax", "equal", "not_equal", "hypot"}

_Read = tuple[Node, int | None, Offset]


class Probe:
    def __init__(self, grid: Grid, near_walls: bool) -> None:
        self._grid, self._zero = grid, (0,) * grid.ndim
        random = np.random.default_rng(0)
        inwards = np.minimum(random.geometric(0.3, (grid.ndim, _CELLS)) - 1, _NEAR)
        cells = np.where(random.random(inwards.shape) < 0.5, inwards, _SIZE - 1 - inwards)
        self._cells = cells if near_walls else np.full_like(cells, _SIZE // 2)
        self._samples = random.random(_CELLS)
        self._found: dict[_Read, tuple[Array, bool]] = {}  # and whether only the walls decide it
        self._numbers: dict[object, int] = {}

    def is_symmetric(self, row: Row) -> bool:
        """Among the active cells, for a single field."""

        def is_active(offset: Offset) -> Array:
            inside = (self._cells.T + offset >= 0) & (self._cells.T + offset < _SIZE)
            is_used = np.any([self.at(x, offset) != 0 for x in row.weights.values()], axis=0)
            return np.asarray(is_used & inside[:, sorted(self._grid.axes("filled"))].all(axis=1))

        for (_, offset), weight in row.weights.items():
            back = self.at(row.weights.get((0, tuple(-n for n in offset)), 0), offset)
            differs = ~np.isclose(self.at(weight), back, rtol=1e-6, atol=0)
            if differs.any() and (differs & is_active(self._zero) & is_active(offset)).any():
                return False
        return True

    def is_zero(self, entry: Entry) -> bool:
        return not self.at(entry).any()

    def at(self, entry: Entry, offset: Offset = ()) -> Array:
        if not isinstance(entry, Value):
            return np.full(_CELLS, entry)
        root: _Read = entry._node, None, offset or self._zero
        with np.errstate(all="ignore"):
            for read in operands_first([root], lambda x: () if x in self._found else _operands(x)):
                if read not in self._found:
                    self._found[read] = self._evaluate(
                        read, [self._found[x] for x in _operands(read)]
                    )
        return np.broadcast_to(self._found[root][0], _CELLS)

    def _evaluate(self, read: _Read, operands: Sequence[tuple[Array, bool]]) -> tuple[Array, bool]:
        node, part, offset = read
        args, is_exact = [x for x, _ in operands], all(x for _, x in operands)
        cell = [self._cells[axis] + offset[axis] for axis in sorted(node.axes)]
        match node.op:
            case ops.Const(value):
                return np.array(value), True
            case ops.Size(int()):
                return np.array(_SIZE), True
            case ops.Index(int(), is_local=True):
                return cell[0], True
            case ops.Load(static):
                return self._random((static, part), node, cell), False
            case ops.Apply(name) if is_exact or _is_worked_out(node, name):
                return evaluate(name, *args), is_exact
            case ops.Apply(name):
                args = (
                    [*np.sort(np.broadcast_arrays(*args), axis=0)] if name in _COMMUTING else args
                )
                return self._random(name, node, args), False
            case ops.Take(table):
                return self._random(table, node, args), False
            case ops.Cast() if not is_exact and not is_float(node.dtype):
                return self._random(node.dtype, node, args), False
            case ops.Cast():
                return args[0].astype(float if is_float(node.dtype) else node.dtype), is_exact
        return operands[0] if operands else (self._random((node, part), node, cell), False)

    def _random(self, key: object, node: Node, args: Sequence[Array]) -> Array:
        number = self._numbers.setdefault(key, len(self._numbers))
        mixed = self._samples + number
        for arg in args:
            arg = np.nan_to_num(arg + 0.0, nan=3, posinf=5, neginf=7)  # whose sines are NaN
            mixed = np.sin(mixed * 97 + arg * 1.3 + np.frexp(arg)[0]) * 43758.5453 % 1
        mixed = np.sin(mixed * 97) * 43758.5453 % 1
        return mixed < 0.7 if node.dtype == BOOL else mixed + 0.5


def _is_worked_out(node: Node, name: str) -> bool:
    return name in _WORKED_OUT or all(arg.dtype == BOOL for arg in node.args)


def _operands(read: _Read) -> list[_Read]:
    node, part, offset = read
    args: Any = node.args
    match node.op:
        case ops.Shift():
            offset = tuple(map(sum, zip(offset, access(node.op, len(offset))[0], strict=True)))
        case ops.Component(number):
            part = number
        case ops.Stack():
            args = [args[part or 0]]
        case ops.Require():
            args = args[:1]
        case _ if not isinstance(node.op, ops.Apply | ops.Cast | ops.Hint | ops.Pad | ops.Take):
            args = ()
    return [(arg, part if arg.width else None, offset) for arg in args]
