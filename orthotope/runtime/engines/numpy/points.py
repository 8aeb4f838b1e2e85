"""Look-ups, samples and scatters for the NumPy back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ....analysis.boxes import Reach
from ....analysis.semantics.grid import Grid
from ....builder.ir.graph import Lattice, Offset
from ....builder.ir.operations import Array


def take(table: Array, indices: Sequence[Array]) -> Array:
    clamped = (np.clip(each, 0, n - 1) for each, n in zip(indices, table.shape, strict=True))
    return np.asarray(table[tuple(clamped)])


def sample(value: Array, point: Sequence[Array], grid: Grid) -> Array:
    interior = (
        slice(lower, lower + n) for (lower, _), n in zip(grid.margins, grid.shape, strict=True)
    )
    return take(np.broadcast_to(value[0], grid.extents)[tuple(interior)], point)


def gather(value: Array, positions: Mapping[int, Array], grid: Grid) -> Array:
    """They may lie in the margins."""
    along = (positions.get(axis, 0) + lower for axis, (lower, _) in enumerate(grid.margins))
    return take(value[0], [*map(np.asarray, along)])


def fill(table: Array, value: Array, lattice: Lattice[int]) -> None:
    cells = value[tuple(slice(x.first, x.stop, 1 << x.shift) for x in lattice.combs)]
    along = (np.arange(n) * comb.stride for n, comb in zip(cells.shape, lattice.combs, strict=True))
    table[lattice.start + sum(np.ix_(*along))] = cells


def scatter(
    point: Sequence[Array],
    amounts: Sequence[Array],
    offsets: Sequence[Offset],
    reach: Reach,
    grid: Grid,
) -> Array:
    rows = np.broadcast_arrays(*(each.ravel() for each in (*point, *amounts)))
    places, shares = np.stack(rows[: grid.ndim], axis=1), np.stack(rows[grid.ndim :], axis=1)
    cells = places[:, None] + np.array(offsets) + [lower for lower, _ in grid.margins]
    cells = np.where([rule == "cyclic" for rule in grid.boundary], cells % grid.extents, cells)
    is_inside: Array = ((places >= 0) & (places < grid.shape))[:, None]
    counts = np.all(is_inside & (cells >= 0) & (cells < grid.extents), axis=2)
    field = np.zeros(grid.extents, shares.dtype)
    np.add.at(field, tuple(cells[counts].T), shares[counts])
    field = np.pad(field, [(max(-low, 0), max(high, 0)) for low, high in reach])
    needed = (slice(max(low, 0), min(high, 0) or None) for low, high in reach)
    return field[(None, *needed)]
