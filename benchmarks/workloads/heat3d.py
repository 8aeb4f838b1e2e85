"""The heat equation in three dimensions: 7 points, float64. Memory sets the pace."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import orthotope as om

from . import gpu_peers, peers
from .base import Fields, Runner, Shape, Workload, neighbours, uniform

RATE = 0.125


def step(xp: Any, u: Any) -> dict[str, Any]:
    return {"u": (1 - 6 * RATE) * u + RATE * neighbours(xp, u, range(3))}


def machine() -> om.Machine:
    m = om.Machine("Heat", ndim=3)
    u = m.array("u")

    @m.kernel(name="step")
    def diffuse(b: om.Builder) -> None:
        b.store(u, step(om, b.load(u))["u"])

    return m


def initial(shape: Shape, rng: np.random.Generator) -> Fields:
    return {"u": uniform(rng, 0, 1, shape, "float64")}


def with_numba(work: Workload, fields: Fields) -> Iterator[Runner]:
    from numba import prange

    nz, ny, nx = fields["u"].shape

    @peers.jit
    def kernel(u: np.ndarray, new: np.ndarray, rows: int) -> None:
        for strip in prange((ny + rows - 1) // rows):  # so that three planes stay in the cache
            for i in range(1, nz + 1):
                for j in range(strip * rows + 1, min(strip * rows + rows, ny) + 1):
                    for k in range(1, nx + 1):
                        around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                        around += u[i, j, k - 1] + u[i, j, k + 1]
                        new[i, j, k] = (1 - 6 * RATE) * u[i, j, k] + RATE * around

    for rows in (16, 40, 160):
        label = f"strips of {rows} rows"
        yield peers.swapping(work, "u", fields["u"], partial(kernel, rows=rows), label)


def with_devito(work: Workload, fields: Fields) -> Iterator[Runner]:
    from devito import Eq, TimeFunction

    grid = peers.devito_grid(fields)
    u = TimeFunction(name="u", grid=grid, space_order=2)

    def reset() -> None:
        u.data[0] = fields["u"]

    equations = [Eq(u.forward, u + RATE * u.laplace)]
    return peers.with_devito(grid, equations, reset, lambda: {"u": np.asarray(u.data[1])})


WORKLOAD = Workload(
    shape=(320, 320, 320),
    gpu_shape=(512, 512, 512),
    small=(64, 64, 64),
    halo=(1, 1, 1),
    machine=machine,
    initial=initial,
    step=step,
    peers={
        "numba": with_numba,
        "jax": peers.with_jax,
        "halide": peers.with_halide,
        "devito": with_devito,
    },
    gpu_peers={"pystencils": gpu_peers.with_pystencils},
)
