"""Euler's equations in any dimension: MUSCL, HLLC and Heun's two stages, float32.

Arithmetic sets the pace. The machine uses the fluxes of examples/euler.py, with a fixed time step.
Those need `om.Vector`, so the same scheme is written out below on lists, for NumPy and the peers.
"""

import runpy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import orthotope as om

from . import peers
from .base import Fields, Shape, Workload, uniform

_example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "euler.py"))
GAMMA, conserved, primitive, net_inflow = (
    _example[name] for name in ("GAMMA", "conserved", "primitive", "net_inflow")
)
DT = 0.1  # with cells of size 1

State = list[Any]


def names(ndim: int) -> list[str]:
    return ["density", *(f"momentum{axis}" for axis in range(ndim)), "energy"]


def machine(ndim: int) -> om.Machine:
    m = om.Machine("Euler", ndim)
    state = m.array("state", "float32", components=names(ndim))

    def forward(q: om.Vector) -> om.Vector:
        w = om.Vector(primitive(q))
        return q + DT * sum(net_inflow(w, axis) for axis in range(ndim))

    @m.kernel
    def step(b: om.Builder) -> None:
        q = b.load(state)
        b.store(state, (q + forward(forward(q))) / 2)

    return m


def initial(shape: Shape, rng: np.random.Generator) -> Fields:
    density, pressure = uniform(rng, 1, 2, shape), uniform(rng, 1, 2, shape)
    velocity = [uniform(rng, -0.5, 0.5, shape) for _ in shape]
    return dict(zip(names(len(shape)), conserved([density, *velocity, pressure]), strict=True))


def half_slope(xp: Any, w: Any, axis: int) -> Any:
    behind, ahead = w - xp.shift(w, 1, axis), xp.shift(w, -1, axis) - w
    highest = xp.maximum(xp.minimum(behind, ahead), 0)
    lowest = xp.minimum(xp.maximum(behind, ahead), 0)
    return xp.minimum(xp.maximum(0.25 * (behind + ahead), lowest), highest)


def hllc(xp: Any, left: State, right: State, axis: int) -> State:
    def pushed(flux: State, pressure: Any, speed: Any) -> State:
        flux[1 + axis], flux[-1] = flux[1 + axis] + pressure, flux[-1] + pressure * speed
        return flux

    (rho_l, u_l, p_l), (rho_r, u_r, p_r) = ((w[0], w[1 + axis], w[-1]) for w in (left, right))
    c_l, c_r = xp.sqrt(GAMMA * p_l / rho_l), xp.sqrt(GAMMA * p_r / rho_r)
    slowest, fastest = xp.minimum(u_l - c_l, u_r - c_r), xp.maximum(u_l + c_l, u_r + c_r)
    swept_l, swept_r = rho_l * (slowest - u_l), rho_r * (fastest - u_r)
    contact = (p_r - p_l + swept_l * u_l - swept_r * u_r) / (swept_l - swept_r)
    star_pressure = p_l + swept_l * (contact - u_l)

    from_left = contact >= 0
    w = [xp.where(from_left, a, b) for a, b in zip(left, right, strict=True)]
    wave, q, u = xp.where(from_left, slowest, fastest), conserved(w), w[1 + axis]
    flux = pushed([u * each for each in q], w[-1], u)
    star = pushed([wave * a - f for a, f in zip(q, flux, strict=True)], star_pressure, contact)
    scale, supersonic = 1 / (wave - contact), (slowest >= 0) | (fastest <= 0)
    return [
        xp.where(supersonic, f, f + wave * (s * scale - a))
        for f, s, a in zip(flux, star, q, strict=True)
    ]


def forward(xp: Any, q: State) -> State:
    w = xp.keep(primitive(q), window=4)
    for axis in range(len(q) - 2):
        window = 2 if axis == 0 else 1
        slopes = xp.keep([half_slope(xp, each, axis) for each in w], window)
        left = [xp.shift(a + slope, 1, axis) for a, slope in zip(w, slopes, strict=True)]
        right = [a - slope for a, slope in zip(w, slopes, strict=True)]
        flux = xp.keep(hllc(xp, left, right, axis), window)
        q = [a + DT * (f - xp.shift(f, -1, axis)) for a, f in zip(q, flux, strict=True)]
    return q


def step(xp: Any, **fields: Any) -> dict[str, Any]:
    q = [fields[name] for name in names(len(fields) - 2)]
    twice = forward(xp, xp.keep(forward(xp, q), window=4))
    return {name: 0.5 * (a + b) for name, a, b in zip(names(len(q) - 2), q, twice, strict=True)}


def workload(
    shape: Shape, gpu_shape: Shape, small: Shape, heights: tuple[int, ...], **others: Any
) -> Workload:
    return Workload(
        shape=shape,
        gpu_shape=gpu_shape,
        small=small,
        halo=(4,) * len(shape),
        machine=partial(machine, len(shape)),
        initial=initial,
        step=step,
        peers={**others, "halide": partial(peers.with_halide, heights=heights)},
        vector="state",
        fast_math=True,
    )


WORKLOAD_2D = workload(
    (1024, 1024), (4096, 4096), (256, 256), heights=(128, 512), jax=peers.with_jax
)
# JAX is dozens of times slower than Halide on this scheme, and in 3-D would take minutes.
WORKLOAD_3D = workload((160, 160, 160), (256, 256, 256), (32, 32, 32), heights=(16, 40))
