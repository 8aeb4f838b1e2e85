"""−∇·(k ∇u) = f in a box of cells, with u = 0 on its walls, and harmonic means on the faces."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

TOLERANCE = 1e-8
SQUARES, JUMP = 7, 1e4  # of a chessboard whose edges fit no coarse grid


class Solved(NamedTuple):
    seconds: float
    iterations: int


class Entry(NamedTuple):
    """One way to solve a problem. Each call of `solve` sets all up again."""

    label: str
    solve: Callable[[], Solved]
    solution: Callable[[], np.ndarray]


class Problem(NamedTuple):
    shape: tuple[int, ...]
    jumps: bool

    def conductivity(self) -> np.ndarray:
        cells = zip(np.indices(self.shape, sparse=True), self.shape, strict=True)
        squares = sum(((index + 0.5) / size * SQUARES).astype(int) for index, size in cells)
        return np.where(self.jumps & (squares % 2 == 1), JUMP, 1.0)

    def source(self) -> np.ndarray:
        return np.random.default_rng(0).standard_normal(self.shape)

    def _faces(self) -> Iterator[np.ndarray]:
        """Along each axis. A wall is half a cell away."""
        resistance = 0.5 / self.conductivity()
        for axis in range(resistance.ndim):
            padded = np.moveaxis(_padded(resistance, axis), axis, 0)
            yield np.moveaxis(1 / (padded[1:] + padded[:-1]), 0, axis)

    def stencil(self) -> list[np.ndarray]:
        """The matrix's diagonal, and its entry for the lower neighbour along each axis."""
        diagonal, lower = np.zeros(self.shape), []
        for axis, faces in enumerate(self._faces()):
            diagonal += np.delete(faces, 0, axis) + np.delete(faces, -1, axis)
            lower.append(-np.delete(faces, -1, axis))
            np.moveaxis(lower[-1], axis, 0)[0] = 0
        return [diagonal, *lower]

    def error(self, solution: np.ndarray) -> float:
        """The norm of the residual, over that of the source."""
        residual = (source := self.source()).copy()
        for axis, faces in enumerate(self._faces()):
            residual += np.diff(faces * np.diff(_padded(solution, axis), axis=axis), axis=axis)
        return float(np.linalg.norm(residual) / np.linalg.norm(source))


def _padded(array: np.ndarray, axis: int) -> np.ndarray:
    return np.pad(array, [(int(each == axis),) * 2 for each in range(array.ndim)])
