"""Conway's Life, with a byte for each cell."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import orthotope as om

from . import peers
from .base import Fields, Runner, Shape, Workload, neighbours


def step(xp: Any, cells: Any) -> dict[str, Any]:
    beside = neighbours(xp, cells, (1,))
    count = beside + neighbours(xp, beside + cells, (0,))
    return {"cells": xp.cast((count == 3) | ((count == 2) & (cells == 1)), "uint8")}


def machine() -> om.Machine:
    m = om.Machine("Life", ndim=2)
    cells = m.array("cells", "uint8")

    @m.kernel(name="step")
    def generation(b: om.Builder) -> None:
        b.store(cells, step(om, b.load(cells))["cells"])

    return m


def initial(shape: Shape, rng: np.random.Generator) -> Fields:
    return {"cells": (rng.random(shape) < 0.35).astype("uint8")}


def with_numba(work: Workload, fields: Fields) -> Iterator[Runner]:
    from numba import prange

    ny, nx = fields["cells"].shape

    @peers.jit
    def kernel(a: np.ndarray, new: np.ndarray) -> None:
        for i in prange(1, ny + 1):
            for j in range(1, nx + 1):
                above = a[i - 1, j - 1] + a[i - 1, j] + a[i - 1, j + 1]
                below = a[i + 1, j - 1] + a[i + 1, j] + a[i + 1, j + 1]
                count = np.uint8(above + a[i, j - 1] + a[i, j + 1] + below)  # keeps lanes narrow
                new[i, j] = (count == 3) | ((count == 2) & (a[i, j] == 1))

    yield peers.swapping(work, "cells", fields["cells"], kernel)


WORKLOAD = Workload(
    shape=(8192, 8192),
    gpu_shape=(16384, 16384),
    small=(512, 512),
    halo=(1, 1),
    machine=machine,
    initial=initial,
    step=step,
    peers={"numba": with_numba, "jax": peers.with_jax, "halide": peers.with_halide},
)
