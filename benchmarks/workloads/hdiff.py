"""COSMO's horizontal diffusion: fourth order, with limited fluxes, float64. Axis 0 is vertical."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import orthotope as om

from . import gpu_peers, peers
from .base import Fields, Runner, Shape, Workload, interior, neighbours, shape_of, uniform

HORIZONTAL = (1, 2)


def laplacian(xp: Any, u: Any) -> Any:
    return 4 * u - neighbours(xp, u, HORIZONTAL)


def diffused(xp: Any, u: Any, lap: Any, c: Any) -> Any:
    def outflow(axis: int) -> Any:
        flux, slope = xp.shift(lap, -1, axis) - lap, xp.shift(u, -1, axis) - u
        flux = xp.where(flux * slope > 0, 0, flux)  # nothing may flow uphill
        return flux - xp.shift(flux, 1, axis)

    return u - c * (outflow(1) + outflow(2))


def step(xp: Any, u: Any, c: Any) -> dict[str, Any]:
    (lap,) = xp.keep([laplacian(xp, u)], window=4)
    return {"u": diffused(xp, u, lap, c)}


def machine() -> om.Machine:
    m = om.Machine("HorizontalDiffusion", ndim=3)
    field, coefficient = m.array("u"), m.array("c")

    @m.kernel(name="step")
    def diffuse(b: om.Builder) -> None:
        u = b.load(field)
        b.store(field, diffused(om, u, laplacian(om, u), b.load(coefficient)))

    return m


def initial(shape: Shape, rng: np.random.Generator) -> Fields:
    return {
        "u": uniform(rng, 0, 1, shape, "float64"),
        "c": uniform(rng, 0.02, 0.03, shape, "float64"),
    }


def with_numba(work: Workload, fields: Fields) -> Iterator[Runner]:
    from numba import njit, prange

    nz, ny, nx = fields["u"].shape

    @njit(inline="always")
    def lap(u: np.ndarray, i: int, j: int, k: int) -> float:
        return 4 * u[i, j, k] - (u[i, j - 1, k] + u[i, j + 1, k] + u[i, j, k - 1] + u[i, j, k + 1])

    @njit(inline="always")
    def limited(flux: float, slope: float) -> float:
        return 0.0 if flux * slope > 0 else flux

    @peers.jit
    def kernel(u: np.ndarray, new: np.ndarray, c: np.ndarray) -> None:
        for i in prange(nz):
            for j in range(2, ny + 2):
                for k in range(2, nx + 2):
                    here, centre = u[i, j, k], lap(u, i, j, k)
                    north = limited(lap(u, i, j + 1, k) - centre, u[i, j + 1, k] - here)
                    south = limited(centre - lap(u, i, j - 1, k), here - u[i, j - 1, k])
                    east = limited(lap(u, i, j, k + 1) - centre, u[i, j, k + 1] - here)
                    west = limited(centre - lap(u, i, j, k - 1), here - u[i, j, k - 1])
                    new[i, j, k] = here - c[i, j, k] * (north - south + east - west)

    c = peers.padded(fields["c"], work.halo)
    yield peers.swapping(work, "u", fields["u"], lambda u, new: kernel(u, new, c))


def with_halide(work: Workload, fields: Fields) -> Iterator[Runner]:
    # The Laplacian is so cheap that recomputing it can beat keeping it.
    for slide in (True, False):
        yield from peers.with_halide(work, fields, heights=(32, 256), slide=slide)


def with_gt4py(work: Workload, fields: Fields, backend: str = "gt:gpu") -> Iterator[Runner]:
    gtscript, storage, options = peers.gt4py(backend)
    from gt4py.cartesian.gtscript import PARALLEL, computation, interval

    Field = gtscript.Field[np.float64]

    @gtscript.stencil(**options)
    def diffuse(u: Field, c: Field, out: Field) -> None:
        with computation(PARALLEL), interval(...):
            lap = 4.0 * u - (u[0, 1, 0] + u[0, -1, 0] + u[1, 0, 0] + u[-1, 0, 0])
            north = lap[0, 1, 0] - lap
            north = 0.0 if north * (u[0, 1, 0] - u) > 0.0 else north
            east = lap[1, 0, 0] - lap
            east = 0.0 if east * (u[1, 0, 0] - u) > 0.0 else east
            out = u - c * (north - north[0, -1, 0] + (east - east[-1, 0, 0]))  # noqa: F841

    origin = work.halo[::-1]  # its axes are (i, j, k)
    arrays = {
        name: storage.from_array(
            peers.padded(x, work.halo).T, backend=backend, aligned_index=origin
        )
        for name, x in (fields | {"out": fields["u"]}).items()
    }
    frozen = diffuse.freeze(origin=dict.fromkeys(arrays, origin), domain=shape_of(fields)[::-1])
    new = interior(arrays["out"].T, work.halo)
    runner = Runner(peers.repeated(lambda: frozen(**arrays)), lambda: {"u": new})
    if backend == "gt:gpu":
        runner = replace(runner, read=lambda: {"u": new.get()}, wait=new.device.synchronize)
    yield runner


WORKLOAD = Workload(
    shape=(80, 512, 512),
    gpu_shape=(80, 1024, 1024),
    small=(10, 128, 128),
    halo=(0, 2, 2),
    machine=machine,
    initial=initial,
    step=step,
    peers={"numba": with_numba, "jax": peers.with_jax, "halide": with_halide},
    gpu_peers={"pystencils": gpu_peers.with_pystencils, "gt4py": with_gt4py},
)
