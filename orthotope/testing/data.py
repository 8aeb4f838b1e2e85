"""Random data, with the numbers that break code."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arguments import one_of
from ..builder.ir.dtypes import DType, Number, is_complex, kind, real_part
from ..builder.ir.operations import Array
from ..runtime.engines.layout_views import joined
from ..simulation import Simulation


def special_numbers(dtype: DType) -> list[Number]:
    if kind(dtype) == 0:
        return [False, True]
    if kind(dtype) == 1:
        low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        return [
            0,
            1,
            bits - 1,
            bits,
            high // 2 + 1,
            high - 1,
            high,
            *([-1, low + 1, low] if low else []),
        ]
    limits = np.finfo(dtype)
    tiny = [limits.smallest_subnormal, limits.smallest_normal / 2, limits.smallest_normal]
    ties = [0.5, np.nextafter(dtype.type(0.5), 0), 2.5, 2.0**limits.nmant + 1]
    sizes = [0.0, 1.0, *tiny, *ties, 2.0**31, 2.0**63, 2.0**64, limits.max, math.inf]
    return [*(sign * float(size) for size in sizes for sign in (1, -1)), math.nan]


def randomize(sim: Simulation, seed: int = 0, *, extreme: bool = False) -> None:
    """Fills every array and table of a simulation with random data, margins included.

    Floats, and the parts of complex numbers, lie between 0.5 and 1.5, and integers between 0 and 3.
    A table of shape `(..., P, ndim)` gets points on the grid.

    Args:
        sim: The simulation.
        seed: The same seed gives the same data to a static of the same name.
        extreme: Whether to set the scalars too, and to mix in negative numbers, NaN, infinities,
            subnormals and the limits of each type.
    """
    for name in sim:
        old = sim.read(name, margins=True)
        if old.ndim or extreme:
            generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
            data = _numbers(generator, old.dtype, old.shape, extreme)
            table = sim._static(name).table
            if len(table) > 1 and old.shape[-1] == len(sim.shape) and not is_complex(old.dtype):
                data = _on_grid(_points(generator, data, sim.shape) if extreme else data, sim)
            sim.write(name, data, margins=True)


def bind_copies(sim: Simulation, orders: Mapping[str, str]) -> None:
    """Binds statics to copies of themselves: "C" where the kernels run, and "F" on the host."""
    for name, order in orders.items():
        if one_of(order, "order", ("C", "F")) == "C":
            sim.bind(name, sim._engine.unfolded(sim._cells(sim._static(name), margins=True)).copy())
        else:
            sim.bind(name, np.array(sim.read(name, margins=True), order="F"))


def _points(generator: np.random.Generator, wild: Array, grid: tuple[int, ...]) -> Array:
    """Points inside, on edges, just outside and repeated, among a few of the `wild` numbers."""
    shape, sizes = wild.shape, np.array(grid)

    def sometimes(share: float) -> Array:
        return generator.random(shape) < share / len(grid)

    upper = generator.integers(2, size=shape)
    points: Array = generator.integers(sizes, size=shape)
    points = np.where(sometimes(0.4), upper * (sizes - 1), points)
    points = np.where(sometimes(0.12), upper * (sizes + 1) - 1, points)
    others = points.take(generator.integers(shape[-2], size=(shape[-2],)), axis=-2)
    points = np.where(generator.random((shape[-2], 1)) < 0.3, others, points)
    if kind(wild.dtype) == 2:
        points = points + generator.random(shape) * (generator.random(shape) < 0.8)
    return np.where(sometimes(0.06), wild, points.astype(wild.dtype))


def _on_grid(points: Array, sim: Simulation) -> Array:
    """Only a cyclic axis takes those outside."""
    is_cyclic = np.array([rule == "cyclic" for rule in sim._grid.boundary])
    last = np.where(is_cyclic, 2**30, np.array(sim.shape) - 1)
    inside = np.clip(np.nan_to_num(points.astype(float)), -last * is_cyclic, last)
    return np.asarray(inside.astype(points.dtype))


def _numbers(
    generator: np.random.Generator, dtype: DType, shape: tuple[int, ...], extreme: bool
) -> Array:
    if is_complex(dtype):
        return np.asarray(
            joined(*(_numbers(generator, real_part(dtype), shape, extreme) for _ in "ri"))
        )
    return (_extreme if extreme else _tame)(generator, dtype, shape)


def _tame(generator: np.random.Generator, dtype: DType, shape: tuple[int, ...]) -> Array:
    if kind(dtype) == 2:
        return generator.uniform(0.5, 1.5, shape).astype(dtype)
    return generator.integers(4 if kind(dtype) else 2, size=shape).astype(dtype)


def _extreme(generator: np.random.Generator, dtype: DType, shape: tuple[int, ...]) -> Array:
    # Many arrays get no special number, because a NaN soon spreads and hides everything else.
    share = generator.choice([0, 0, 0.03, 0.3])
    special = generator.choice(np.array(special_numbers(dtype), dtype), shape)
    ordinary: Any
    if kind(dtype) == 2:
        ordinary = generator.normal(0, 4, shape)
    elif kind(dtype) == 1:
        size = 2 ** int(generator.choice([3, 7, 7, 8 * dtype.itemsize - 1]))
        ordinary = generator.integers(-size if dtype.kind == "i" else 0, size, shape)
    else:
        ordinary = generator.integers(2, size=shape)
    return np.where(generator.random(shape) < share, special, ordinary.astype(dtype))
