"""A flame: heat diffuses, and fuel burns at Arrhenius's rate. One `exp` in each cell, float32."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import orthotope as om

from . import peers
from .base import Fields, Runner, Shape, Workload, neighbours, uniform

DIFFUSION, BURNING, ACTIVATION = 0.2, 0.5, 2.0


def step(xp: Any, u: Any) -> dict[str, Any]:
    """`u` is the temperature, and 1 − u the fuel that is left."""
    source = BURNING * (1 - u) * xp.exp(-ACTIVATION / u)
    return {"u": u + DIFFUSION * (neighbours(xp, u, range(2)) - 4 * u) + source}


def machine() -> om.Machine:
    m = om.Machine("Flame", ndim=2)
    u = m.array("u", "float32")

    @m.kernel(name="step")
    def burn(b: om.Builder) -> None:
        b.store(u, step(om, b.load(u))["u"])

    return m


def initial(shape: Shape, rng: np.random.Generator) -> Fields:
    return {"u": uniform(rng, 0.2, 0.8, shape)}


def with_numba(work: Workload, fields: Fields) -> Iterator[Runner]:
    """Numba vectorises `exp` only where Intel's SVML is installed."""
    from numba import prange

    ny, nx = fields["u"].shape
    diffusion, burning, activation, one, four = np.float32([DIFFUSION, BURNING, ACTIVATION, 1, 4])

    @peers.jit
    def kernel(u: np.ndarray, new: np.ndarray) -> None:
        for i in prange(1, ny + 1):
            for j in range(1, nx + 1):
                here = u[i, j]
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                source = burning * (one - here) * np.exp(-activation / here)
                new[i, j] = here + diffusion * (around - four * here) + source

    yield peers.swapping(work, "u", fields["u"], kernel)


WORKLOAD = Workload(
    shape=(4096, 4096),
    gpu_shape=(8192, 8192),
    small=(512, 512),
    halo=(1, 1),
    machine=machine,
    initial=initial,
    step=step,
    peers={"numba": with_numba, "jax": peers.with_jax, "halide": peers.with_halide},
)
