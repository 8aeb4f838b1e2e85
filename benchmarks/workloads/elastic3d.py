"""Elastic waves in a uniform solid: velocity and stress on a staggered grid, fourth order, float32.

Normal stresses lie at the nodes. A velocity lies half a cell further along its own axis, and a
shear stress half a cell further along both of its axes. A step is a sequence of two kernels.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

import orthotope as om

from . import peers
from .base import Fields, Runner, Shape, Workload, interior, shape_of, uniform

BUOYANCY, LAMBDA, MU = 0.25, 0.3, 0.2  # each times dt / dx
NEAR, FAR = 9 / 8, -1 / 24
AXES = range(3)
PAIRS = list(combinations_with_replacement(AXES, 2))
NAMES = [f"v{i}" for i in AXES] + [f"s{i}{j}" for i, j in PAIRS]

State = dict[str, Any]


def ahead(xp: Any, f: Any, axis: int) -> Any:
    """The derivative half a cell further along the axis."""
    return NEAR * (xp.shift(f, -1, axis) - f) + FAR * (xp.shift(f, -2, axis) - xp.shift(f, 1, axis))


def behind(xp: Any, f: Any, axis: int) -> Any:
    return NEAR * (f - xp.shift(f, 1, axis)) + FAR * (xp.shift(f, -1, axis) - xp.shift(f, 2, axis))


def velocities(xp: Any, state: State) -> State:
    def force(i: int, j: int) -> Any:
        derivative = ahead if i == j else behind
        return derivative(xp, state[f"s{min(i, j)}{max(i, j)}"], j)

    return {f"v{i}": state[f"v{i}"] + BUOYANCY * sum(force(i, j) for j in AXES) for i in AXES}


def stresses(xp: Any, state: State) -> State:
    v = [state[f"v{i}"] for i in AXES]
    stretch = [behind(xp, v[i], i) for i in AXES]
    swelling = LAMBDA * sum(stretch)

    def change(i: int, j: int) -> Any:
        if i == j:
            return swelling + 2 * MU * stretch[i]
        return MU * (ahead(xp, v[i], j) + ahead(xp, v[j], i))

    return {f"s{i}{j}": state[f"s{i}{j}"] + change(i, j) for i, j in PAIRS}


def step(xp: Any, **state: Any) -> State:
    state |= velocities(xp, state)
    return state | stresses(xp, state)


def machine() -> om.Machine:
    m = om.Machine("Elastic", ndim=3)
    statics = {name: m.array(name, "float32") for name in NAMES}

    def update(rule: Callable[[Any, State], State], b: om.Builder) -> None:
        state = {name: b.load(static) for name, static in statics.items()}
        for name, value in rule(om, state).items():
            b.store(statics[name], value)

    m.kernel(partial(update, velocities), name="velocities")
    m.kernel(partial(update, stresses), name="stresses")
    m.sequence("step", "velocities", "stresses")
    return m


def initial(shape: Shape, rng: np.random.Generator) -> Fields:
    return {name: uniform(rng, -1, 1, shape) for name in NAMES}


def with_numba(work: Workload, fields: Fields) -> Iterator[Runner]:
    from numba import njit, prange

    nz, ny, nx = shape_of(fields)
    near, far, buoyancy, lam, mu = np.float32([NEAR, FAR, BUOYANCY, LAMBDA, MU])

    # Derivatives half a cell ahead of (i, j, k), along each axis.
    @njit(inline="always")
    def d0(f: np.ndarray, i: int, j: int, k: int) -> float:
        return near * (f[i + 1, j, k] - f[i, j, k]) + far * (f[i + 2, j, k] - f[i - 1, j, k])

    @njit(inline="always")
    def d1(f: np.ndarray, i: int, j: int, k: int) -> float:
        return near * (f[i, j + 1, k] - f[i, j, k]) + far * (f[i, j + 2, k] - f[i, j - 1, k])

    @njit(inline="always")
    def d2(f: np.ndarray, i: int, j: int, k: int) -> float:
        return near * (f[i, j, k + 1] - f[i, j, k]) + far * (f[i, j, k + 2] - f[i, j, k - 1])

    @peers.jit
    def kernel(
        v0: Any, v1: Any, v2: Any, s00: Any, s01: Any, s02: Any, s11: Any, s12: Any, s22: Any
    ) -> None:
        """Updates in place. Short inner loops are what the compiler will vectorise."""
        for i in prange(4, nz + 4):
            for j in range(4, ny + 4):
                for k in range(4, nx + 4):
                    force = d0(s00, i, j, k) + d1(s01, i, j - 1, k) + d2(s02, i, j, k - 1)
                    v0[i, j, k] += buoyancy * force
                for k in range(4, nx + 4):
                    force = d0(s01, i - 1, j, k) + d1(s11, i, j, k) + d2(s12, i, j, k - 1)
                    v1[i, j, k] += buoyancy * force
                for k in range(4, nx + 4):
                    force = d0(s02, i - 1, j, k) + d1(s12, i, j - 1, k) + d2(s22, i, j, k)
                    v2[i, j, k] += buoyancy * force
        for i in prange(4, nz + 4):
            for j in range(4, ny + 4):
                for k in range(4, nx + 4):
                    e0, e1, e2 = d0(v0, i - 1, j, k), d1(v1, i, j - 1, k), d2(v2, i, j, k - 1)
                    swelling = lam * (e0 + e1 + e2)
                    s00[i, j, k] += swelling + (mu + mu) * e0
                    s11[i, j, k] += swelling + (mu + mu) * e1
                    s22[i, j, k] += swelling + (mu + mu) * e2
                for k in range(4, nx + 4):
                    s01[i, j, k] += mu * (d1(v0, i, j, k) + d0(v1, i, j, k))
                for k in range(4, nx + 4):
                    s02[i, j, k] += mu * (d2(v0, i, j, k) + d0(v2, i, j, k))
                for k in range(4, nx + 4):
                    s12[i, j, k] += mu * (d2(v1, i, j, k) + d1(v2, i, j, k))

    arrays = {name: peers.padded(fields[name], work.halo) for name in NAMES}
    yield Runner(
        peers.repeated(lambda: kernel(*arrays.values())),
        lambda: {name: interior(array, work.halo) for name, array in arrays.items()},
    )


def with_devito(work: Workload, fields: Fields) -> Iterator[Runner]:
    from devito import Buffer, Eq, TensorTimeFunction, VectorTimeFunction, diag, div, grad

    warnings.filterwarnings("ignore", r"\s*non-Expr objects")  # Devito's tensors upset SymPy
    grid = peers.devito_grid(fields)
    options = {"grid": grid, "space_order": 4, "time_order": 1, "save": Buffer(1)}  # in place
    v, s = VectorTimeFunction(name="v", **options), TensorTimeFunction(name="s", **options)
    functions = dict(zip(NAMES, [*v, *(s[pair] for pair in PAIRS)], strict=True))
    strain = grad(v.forward) + grad(v.forward).transpose(inner=False)
    equations = [
        Eq(v.forward, v + BUOYANCY * div(s)),
        Eq(s.forward, s + LAMBDA * diag(div(v.forward)) + MU * strain),
    ]

    def reset() -> None:
        for name, function in functions.items():
            function.data[0] = fields[name]

    def read() -> Fields:
        return {name: np.asarray(function.data[0]) for name, function in functions.items()}

    return peers.with_devito(grid, equations, reset, read)


WORKLOAD = Workload(
    shape=(200, 200, 200),
    gpu_shape=(320, 320, 320),
    small=(40, 40, 40),
    halo=(4, 4, 4),
    machine=machine,
    initial=initial,
    step=step,
    peers={"numba": with_numba, "jax": peers.with_jax, "devito": with_devito},
)
