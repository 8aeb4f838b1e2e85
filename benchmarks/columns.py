"""Times COSMO's vertical advection, and the diffusion of many tracers, in float64.

On the CPU, vertical advection runs against GT4Py and Numba, and 100 tracers in one array against
100 separate calls. On a GPU, it runs against GT4Py and a copy, and cyclic reduction against Thomas.
Each result is checked against NumPy first. GT4Py compiles into $GT_CACHE_ROOT, or else ~/.cache.
"""

import runpy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from contender import STEPS
from races import Race, main, measure_apart
from workloads.base import NUMPY, Fields, Runner, Shape, tiled, uniform
from workloads.peers import gt4py, jit, repeated, staggered

import orthotope as om

_example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "vertical_advection.py"))
RATE, start, by_dense_matrices = (_example[name] for name in ("RATE", "start", "by_dense_matrices"))

PATCH = (8, 16, 16)  # every grid repeats a small one, so NumPy can afford to check all its cells
TRACERS = 100
ADVECTION_BYTES = 6 * 8  # for each cell: five reads and a write


# Vertical advection. Everyone writes the result over `utens_stage`, as COSMO does.


def advection_inputs(shape: Shape) -> Fields:
    rng, patch = np.random.default_rng(0), (shape[0], *PATCH[1:])
    # With a wind of one sign, a result that is fed back for many steps stays finite.
    ranges = {"wcon": (0.02, 0.12), "u_stage": (6, 8), "u_pos": (5, 7)}
    ranges |= {"utens": (-0.1, 0.1), "utens_stage": (0, 1)}
    fields = tiled({name: uniform(rng, *r, patch, "float64") for name, r in ranges.items()}, shape)
    return fields | {"wcon": np.pad(fields["wcon"], [(0, 0), (0, 0), (0, 1)], mode="wrap")}


def advected(shape: Shape) -> Fields:
    patch = advection_inputs((shape[0], *PATCH[1:]))
    return {"utens_stage": by_dense_matrices(patch)}


def with_orthotope(
    shape: Shape, backend: str = "cpp", solver: str = "auto", batch: int = 1
) -> Iterator[Runner]:
    sim = start(advection_inputs(shape), backend=backend, schedule=om.Schedule(solver=solver))
    label = "by cyclic reduction" if "cyclic reduction" in sim.explain() else "by sweeps"
    yield Runner(
        partial(sim.run, "step"), lambda: {"utens_stage": sim["utens_stage"]}, label, batch
    )


def with_numba(shape: Shape) -> Iterator[Runner]:
    from numba import njit, prange

    levels, rows, columns = shape

    @njit(inline="always")
    def eliminate(
        above: float, below: float, rhs: float, last_c: float, last_d: float
    ) -> tuple[float, float]:
        a, c = -0.5 * above, 0.5 * below
        scale = 1 / (RATE - a - c - a * last_c)
        return c * scale, (rhs - a * last_d) * scale

    def blocked(width: int) -> Callable[..., None]:
        """Sweeps `width` columns at a time. Constant trip counts and local rows vectorise well."""

        @jit
        def kernel(
            w: np.ndarray, s: np.ndarray, p: np.ndarray, t: np.ndarray, q: np.ndarray
        ) -> None:
            for j in prange(rows):
                # Row k + 1 holds level k, so that the top finds zeros above it.
                c, d = np.empty((levels + 1, width)), np.empty((levels + 1, width))
                c[0], d[0] = 0, 0
                for first in range(0, columns, width):
                    for k in range(levels):
                        up, down = max(k - 1, 0), min(k + 1, levels - 1)
                        top, bottom = 0.25 * (k - up), 0.25 * (down - k)  # zero at the ends
                        w_here, w_down = w[k, j, first:], w[down, j, first:]
                        s_up, s_here, s_down = s[up, j, first:], s[k, j, first:], s[down, j, first:]
                        p_here, t_here, q_here = p[k, j, first:], t[k, j, first:], q[k, j, first:]
                        last_c, last_d, new_c, new_d = c[k], d[k], c[k + 1], d[k + 1]
                        for i in range(width):
                            above = top * (w_here[i] + w_here[i + 1])
                            below = bottom * (w_down[i] + w_down[i + 1])
                            flow = above * (s_here[i] - s_up[i]) + below * (s_down[i] - s_here[i])
                            rhs = RATE * p_here[i] + t_here[i] + q_here[i] - 0.5 * flow
                            new_c[i], new_d[i] = eliminate(above, below, rhs, last_c[i], last_d[i])
                    x = d[levels]  # the bottom's c is zero, so this starts the sweep back
                    for k in range(levels - 1, -1, -1):
                        p_here, q_here = p[k, j, first:], q[k, j, first:]
                        c_here, d_here = c[k + 1], d[k + 1]
                        for i in range(width):
                            x[i] = d_here[i] - c_here[i] * x[i]
                        for i in range(width):
                            q_here[i] = RATE * (x[i] - p_here[i])

        return kernel

    def runner(width: int) -> Runner:
        fields = {name: staggered(field) for name, field in advection_inputs(shape).items()}
        step = partial(blocked(width), *fields.values())
        result = {"utens_stage": fields["utens_stage"]}
        return Runner(repeated(step), lambda: result, f"{width} columns at a time")

    return map(runner, (columns, columns // 2, columns // 4))


def with_gt4py(shape: Shape, backend: str) -> Iterator[Runner]:
    gtscript, storage, options = gt4py(backend)
    from gt4py.cartesian.gtscript import BACKWARD, FORWARD, computation, interval

    Field = gtscript.Field[np.float64]
    on_gpu = backend == "gt:gpu"

    @gtscript.stencil(externals={"R": RATE}, **options)
    def advect(w: Field, s: Field, p: Field, t: Field, q: Field) -> None:
        from __externals__ import R

        with computation(FORWARD):
            with interval(0, 1):
                upper = 0.125 * (w[0, 0, 1] + w[1, 0, 1])
                scale = 1.0 / (R - upper)
                c = upper * scale
                d = (R * p + t + q - upper * (s[0, 0, 1] - s)) * scale
            with interval(1, -1):
                lower = -0.125 * (w + w[1, 0, 0])
                upper = 0.125 * (w[0, 0, 1] + w[1, 0, 1])
                scale = 1.0 / (R - lower - upper - lower * c[0, 0, -1])
                rhs = R * p + t + q + lower * (s - s[0, 0, -1]) - upper * (s[0, 0, 1] - s)
                c = upper * scale
                d = (rhs - lower * d[0, 0, -1]) * scale
            with interval(-1, None):
                lower = -0.125 * (w + w[1, 0, 0])
                scale = 1.0 / (R - lower - lower * c[0, 0, -1])
                d = (R * p + t + q + lower * (s - s[0, 0, -1]) - lower * d[0, 0, -1]) * scale
        with computation(BACKWARD):
            with interval(-1, None):
                x = d
                q = R * (x - p)
            with interval(0, -1):
                x = d - c * x[0, 0, 1]
                q = R * (x - p)

    # Its axes are (i, j, k), and each back end lays them out as it likes best.
    fields = {
        name: storage.from_array(field.T, backend=backend, aligned_index=(0, 0, 0))
        for name, field in zip("wsptq", advection_inputs(shape).values(), strict=True)
    }
    # Freezing spares each call the checks of its arguments.
    frozen = advect.freeze(origin=dict.fromkeys(fields, (0, 0, 0)), domain=shape[::-1])

    def read() -> Fields:
        return {"utens_stage": (fields["q"].get() if on_gpu else fields["q"]).T}

    yield Runner(repeated(partial(frozen, **fields)), read, batch=STEPS if on_gpu else 1)


# Tracers, on a cyclic grid


def diffuse(xp: Any, q: Any, kappa: Any) -> Any:
    def inflow(axis: int) -> Any:
        flux = (kappa + xp.shift(kappa, 1, axis)) / 2 * (q - xp.shift(q, 1, axis))
        return xp.shift(flux, -1, axis) - flux

    return q + inflow(0) + inflow(1) + inflow(2)


def tracer_patches() -> tuple[np.ndarray, Fields]:
    rng = np.random.default_rng(0)
    kappa = uniform(rng, 0.05, 0.15, PATCH, "float64")
    return kappa, {f"q{n}": uniform(rng, 0, 1, PATCH, "float64") for n in range(TRACERS)}


def diffused(shape: Shape) -> Fields:
    kappa, tracers = tracer_patches()
    return {name: diffuse(NUMPY, q, kappa) for name, q in tracers.items()}


def with_tracers(shape: Shape, together: bool) -> Iterator[Runner]:
    patch, tracers = tracer_patches()
    m = om.Machine("Tracers", ndim=3)
    kappa = m.array("kappa")

    def declare(name: str, components: int | None = None) -> str:
        q = m.array(name, components=components)
        m.kernel(lambda b: b.store(q, diffuse(om, b.load(q), b.load(kappa))), name=name)
        return name

    names = [declare("all", TRACERS)] if together else [declare(name) for name in tracers]
    sim = m.build(shape, "cyclic", backend="cpp")

    def views() -> Fields:
        return dict(
            zip(tracers, sim.view("all") if together else map(sim.view, names), strict=True)
        )

    def step() -> None:
        for name in names:
            sim.run(name)

    copies = np.floor_divide(shape, PATCH)
    sim["kappa"] = np.tile(patch, copies)
    for name, view in views().items():
        view[...] = np.tile(tracers[name], copies)
    yield Runner(repeated(step), views)


CPU_RACES = {
    "advection": Race(
        "vertical advection",
        shape=(80, 256, 256),
        small=(20, 32, 64),
        expected=advected,
        contenders={
            "orthotope": with_orthotope,
            "numba": with_numba,
            "gt4py cpu_ifirst": partial(with_gt4py, backend="gt:cpu_ifirst"),
            "gt4py cpu_kfirst": partial(with_gt4py, backend="gt:cpu_kfirst"),
        },
    ),
    "tracers": Race(
        f"diffusion of {TRACERS} tracers",
        shape=(32, 256, 256),  # the coefficient is beyond the caches too; 5 GB in all
        small=(8, 16, 32),
        expected=diffused,
        contenders={
            "orthotope together": partial(with_tracers, together=True),
            "orthotope separately": partial(with_tracers, together=False),
        },
    ),
}

GPU_RACES = {
    "advection": Race(
        "vertical advection",
        shape=(80, 1024, 1024),
        small=(20, 32, 64),
        expected=advected,
        contenders={
            "orthotope": partial(with_orthotope, backend="cuda", batch=STEPS),
            "gt4py gpu": partial(with_gt4py, backend="gt:gpu"),
        },
        moved_bytes=ADVECTION_BYTES,
    ),
    "solvers": Race(
        "vertical advection in few columns",
        shape=(80, 32, 32),
        small=(20, 16, 16),
        expected=advected,
        contenders={  # long batches, or Python's launches would set the pace
            f"orthotope {solver}": partial(
                with_orthotope, backend="cuda", solver=solver, batch=1000
            )
            for solver in ("reduction", "thomas")
        },
    ),
}


if __name__ == "__main__":
    main(__doc__, CPU_RACES, GPU_RACES, measure_apart)
