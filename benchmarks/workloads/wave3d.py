"""Acoustic waves at a variable speed: leapfrog, eighth order in space, 25 points, float32."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import orthotope as om

from . import gpu_peers, peers
from .base import Fields, Runner, Shape, Workload, interior, neighbours, uniform

WEIGHTS = (3 * -205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)  # the Laplacian's, by distance


def step(xp: Any, u: Any, old: Any, c: Any) -> dict[str, Any]:
    """`c` is the square of the Courant number."""
    laplacian = WEIGHTS[0] * u
    for distance in range(1, 5):
        laplacian = laplacian + WEIGHTS[distance] * neighbours(xp, u, range(3), distance)
    return {"u": 2 * u - old + c * laplacian, "old": u}


def machine() -> om.Machine:
    m = om.Machine("Wave", ndim=3)
    u, old, c = (m.array(name, "float32") for name in ("u", "old", "c"))

    @m.kernel(name="step")
    def leap(b: om.Builder) -> None:
        new = step(om, b.load(u), b.load(old), b.load(c))
        b.store(u, new["u"])
        b.store(old, new["old"])

    return m


def initial(shape: Shape, rng: np.random.Generator) -> Fields:
    u = uniform(rng, -1, 1, shape)
    return {"u": u, "old": u.copy(), "c": uniform(rng, 0.05, 0.1, shape)}


def with_numba(work: Workload, fields: Fields) -> Iterator[Runner]:
    from numba import prange

    nz, ny, nx = fields["u"].shape
    weights = tuple(np.float32(WEIGHTS))

    @peers.jit
    def kernel(u: np.ndarray, old: np.ndarray, c: np.ndarray, rows: int) -> None:
        """Writes the new field over the old one, which saves a quarter of the traffic."""
        for strip in prange((ny + rows - 1) // rows):
            for i in range(4, nz + 4):
                for j in range(strip * rows + 4, min(strip * rows + rows, ny) + 4):
                    for k in range(4, nx + 4):
                        laplacian = weights[0] * u[i, j, k]
                        for d in range(1, 5):
                            ring = u[i - d, j, k] + u[i + d, j, k] + u[i, j - d, k]
                            ring += u[i, j + d, k] + u[i, j, k - d] + u[i, j, k + d]
                            laplacian += weights[d] * ring
                        twice = u[i, j, k] + u[i, j, k]
                        old[i, j, k] = twice - old[i, j, k] + c[i, j, k] * laplacian

    def runner(rows: int) -> Runner:
        u, old, c = (peers.padded(field, work.halo) for field in fields.values())

        def leap() -> None:
            nonlocal u, old
            kernel(u, old, c, rows)
            u, old = old, u

        label = f"strips of {rows} rows"
        return Runner(peers.repeated(leap), lambda: {"u": interior(u, work.halo)}, label)

    return map(runner, (16, 40, 160))


def with_devito(work: Workload, fields: Fields) -> Iterator[Runner]:
    from devito import Buffer, Eq, Function, TimeFunction

    grid = peers.devito_grid(fields)
    # With two buffers, the new field overwrites the old one.
    u = TimeFunction(name="u", grid=grid, time_order=2, space_order=8, save=Buffer(2))
    c = Function(name="c", grid=grid, space_order=0)

    def reset() -> None:
        u.data[0], u.data[1], c.data[:] = fields.values()

    equations = [Eq(u.forward, 2 * u - u.backward + c * u.laplace)]
    return peers.with_devito(grid, equations, reset, lambda: {"u": np.asarray(u.data[1])})


WORKLOAD = Workload(
    shape=(320, 320, 320),
    gpu_shape=(512, 512, 512),
    small=(64, 64, 64),
    halo=(4, 4, 4),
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
