"""Lattice Boltzmann, D3Q19 with BGK collisions, float32. It reads 19 arrays and writes 19."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

import orthotope as om

from . import peers
from .base import Fields, Runner, Shape, Workload, interior, shape_of, uniform

VELOCITIES = [c for c in product((-1, 0, 1), repeat=3) if c.count(0) > 0]
WEIGHTS = [{3: 1 / 3, 2: 1 / 18, 1: 1 / 36}[c.count(0)] for c in VELOCITIES]
NAMES = [f"f{q}" for q in range(len(VELOCITIES))]
OMEGA = 1.25  # the rate of relaxation


def dot(signs: Sequence[int], values: Sequence[Any]) -> Any:
    """A dot product with −1, 0 and 1, which needs no multiplications."""
    total = 0
    for sign, value in zip(signs, values, strict=True):
        if sign:
            total = total + value if sign > 0 else total - value
    return total


def stream(xp: Any, population: Any, velocity: Sequence[int]) -> Any:
    for axis, distance in enumerate(velocity):
        if distance:
            population = xp.shift(population, distance, axis)
    return population


def stream_and_collide(xp: Any, populations: Sequence[Any]) -> list[Any]:
    f = [stream(xp, each, c) for each, c in zip(populations, VELOCITIES, strict=True)]
    density = sum(f)
    volume = 1 / density
    u = [volume * dot(signs, f) for signs in zip(*VELOCITIES, strict=True)]
    at_rest = 1 - 1.5 * sum(v * v for v in u)

    def relaxed(population: Any, c: Sequence[int], weight: float) -> Any:
        cu = dot(c, u)
        return (1 - OMEGA) * population + OMEGA * weight * density * (at_rest + cu * (3 + 4.5 * cu))

    return list(map(relaxed, f, VELOCITIES, WEIGHTS))


def step(xp: Any, **f: Any) -> dict[str, Any]:
    return dict(zip(NAMES, stream_and_collide(xp, [f[name] for name in NAMES]), strict=True))


def machine() -> om.Machine:
    m = om.Machine("LatticeBoltzmann", ndim=3)
    f = m.array("f", "float32", components=NAMES)

    @m.kernel
    def step(b: om.Builder) -> None:
        b.store(f, om.Vector(stream_and_collide(om, b.load(f))))

    return m


def initial(shape: Shape, rng: np.random.Generator) -> Fields:
    return {name: w * uniform(rng, 0.9, 1.1, shape) for name, w in zip(NAMES, WEIGHTS, strict=True)}


def with_numba(work: Workload, fields: Fields) -> Iterator[Runner]:
    from numba import prange

    nz, ny, nx = shape_of(fields)
    offsets, c = np.array(VELOCITIES), np.float32(VELOCITIES)
    gains, kept = OMEGA * np.float32(WEIGHTS), np.float32(1 - OMEGA)
    one, a, b, d = np.float32([1, 3, 4.5, 1.5])  # Python's floats would make it all float64

    @peers.jit
    def kernel(f: np.ndarray, new: np.ndarray) -> None:
        """Goes a row at a time: one loop over all 38 arrays would not be vectorised."""
        for i in prange(1, nz + 1):
            moments = np.empty((5, nx), np.float32)
            density, u, v, w, at_rest = moments[0], moments[1], moments[2], moments[3], moments[4]
            for j in range(1, ny + 1):
                for k in range(nx):
                    density[k] = u[k] = v[k] = w[k] = 0
                for q in range(19):
                    row = f[q, i - offsets[q, 0], j - offsets[q, 1], 1 - offsets[q, 2] :]
                    cz, cy, cx = c[q, 0], c[q, 1], c[q, 2]
                    for k in range(nx):
                        arriving = row[k]
                        density[k] += arriving
                        u[k] += cz * arriving
                        v[k] += cy * arriving
                        w[k] += cx * arriving
                for k in range(nx):
                    volume = one / density[k]
                    u[k], v[k], w[k] = volume * u[k], volume * v[k], volume * w[k]
                    at_rest[k] = one - d * (u[k] * u[k] + v[k] * v[k] + w[k] * w[k])
                for q in range(19):
                    row = f[q, i - offsets[q, 0], j - offsets[q, 1], 1 - offsets[q, 2] :]
                    out, gain = new[q, i, j, 1:], gains[q]
                    cz, cy, cx = c[q, 0], c[q, 1], c[q, 2]
                    for k in range(nx):
                        cu = cz * u[k] + cy * v[k] + cx * w[k]
                        out[k] = kept * row[k] + gain * density[k] * (
                            at_rest[k] + cu * (a + b * cu)
                        )

    halo = (0, *work.halo)
    arrays = [peers.padded(np.stack(list(fields.values())), halo) for _ in range(2)]

    def advance() -> None:
        kernel(*arrays)
        arrays.reverse()

    def read() -> Fields:
        return dict(zip(NAMES, interior(arrays[0], halo), strict=True))

    yield Runner(peers.repeated(advance), read)


WORKLOAD = Workload(
    shape=(160, 160, 160),
    gpu_shape=(256, 256, 256),
    small=(32, 32, 32),
    halo=(1, 1, 1),
    machine=machine,
    initial=initial,
    step=step,
    peers={"numba": with_numba, "jax": peers.with_jax, "halide": peers.with_halide},
    vector="f",
)
