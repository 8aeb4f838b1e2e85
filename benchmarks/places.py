"""Arrays on faces, complex numbers, gathers and particles, against the same done without them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from contender import STEPS
from races import Race, main, measure_apart
from scipy import ndimage
from workloads.base import Fields, Runner, Shape

import orthotope as om

RATE, SPIN = 0.2, 0.01
PARTICLE_GRID = (1024, 1024)


def noise(shape: Shape, count: int) -> np.ndarray:
    return np.random.default_rng(0).random((count, *shape))


def runner(sim: om.Simulation, read: Callable[[], Fields]) -> Iterator[Runner]:
    yield Runner(partial(sim.run, "step"), read, "", STEPS)


# Shallow water in a closed basin


def water(h: Any, u: Any, v: Any, at: Callable, closed: Callable) -> tuple[Any, Any, Any]:
    """Forward and backward. `closed` holds a velocity at 0 on the walls of its axis."""
    across = (v + at(v, 1, 0) + at(v, 0, -1) + at(v, 1, -1)) / 4
    u = closed(u - RATE * (h - at(h, 0, -1)) + SPIN * across, 1)
    across = (u + at(u, 0, 1) + at(u, -1, 0) + at(u, -1, 1)) / 4
    v = closed(v - RATE * (h - at(h, -1, 0)) - SPIN * across, 0)
    return h - RATE * (at(u, 0, 1) - u + at(v, 1, 0) - v), u, v


def water_in_numpy(shape: Shape) -> Fields:
    """On a torus whose first faces are shut."""
    index, state = np.indices(shape), (*noise(shape, 1), np.zeros(shape), np.zeros(shape))
    for _ in range(STEPS):
        state = water(
            *state, lambda x, j, i: np.roll(x, (-j, -i), (0, 1)), lambda x, a: x * (index[a] > 0)
        )
    return {"h": state[0]}


def basin(on_faces: bool, shape: Shape) -> Iterator[Runner]:
    m = om.Machine("Basin", axes=("y", "x"))
    h, (v, u) = m.array("h"), (m.array(x, faces=[k] * on_faces) for k, x in enumerate("vu"))

    @m.kernel
    def step(b: om.Builder) -> None:
        def closed(flow: om.Value, axis: int) -> om.Value:
            flow = flow if on_faces else om.where(b.index(axis) > 0, flow, 0)
            return om.fill(flow, (v, u)[axis])

        new = water(*map(b.load, (h, u, v)), lambda x, *offset: x[offset], closed)
        for array, value in zip((h, u, v), new, strict=True):
            b.store(array, value)

    wall = om.Dirichlet(0) if on_faces else om.Fixed(0)
    sim = m.build(shape, om.Mirror("face"), override={u: {"x": wall}, v: {"y": wall}})
    sim["h"] = noise(shape, 1)[0]
    return runner(sim, lambda: {"h": sim["h"]})


# The complex Ginzburg–Landau equation

DIFFUSION, SATURATION = 0.1 + 0.05j, 0.01 - 0.02j


def curvature(z: Any, shift: Callable) -> Any:
    return sum(shift(z, n, axis=axis) for axis in (0, 1) for n in (1, -1)) - 4 * z


def landau(z: Any, shift: Callable) -> Any:
    return z + DIFFUSION * curvature(z, shift) + (0.01 - SATURATION * (z.real**2 + z.imag**2)) * z


def landau_in_numpy(shape: Shape) -> Fields:
    z = noise(shape, 1)[0].astype(complex)
    for _ in range(STEPS):
        z = landau(z, np.roll)
    return {"real": z.real, "imag": z.imag}


def whole(shape: Shape) -> Iterator[Runner]:
    z = (m := om.Machine("Landau", 2)).array("z", "complex128")
    m.kernel(lambda b: b.store(z, landau(b.load(z), om.shift)), name="step")
    sim = m.build(shape, "cyclic")
    sim["z"] = noise(shape, 1)[0]
    return runner(sim, lambda: {"real": sim["z"].real, "imag": sim["z"].imag})


def split(shape: Shape) -> Iterator[Runner]:
    m = om.Machine("Landau", 2)
    real, imag = m.array("real"), m.array("imag")

    @m.kernel
    def step(b: om.Builder) -> None:
        x, y, d = b.load(real), b.load(imag), DIFFUSION
        ax, ay, size = curvature(x, om.shift), curvature(y, om.shift), x * x + y * y
        gain, turn = 0.01 - SATURATION.real * size, -SATURATION.imag * size
        b.store(real, x + (d.real * ax - d.imag * ay) + (gain * x - turn * y))
        b.store(imag, y + (d.real * ay + d.imag * ax) + (gain * y + turn * x))

    sim = m.build(shape, "cyclic")
    sim["real"] = noise(shape, 1)[0]
    return runner(sim, lambda: {name: sim[name] for name in sim})


# Semi-Lagrangian advection, and particles


def swirl(shape: Shape) -> np.ndarray:
    """At most 2.5 cells in a step."""
    y, x = 2 * np.pi * np.indices(shape) / np.reshape(shape, (2, 1, 1))
    return 2.5 * np.array([np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y)])


def between(field: np.ndarray, places: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(field, places, order=1, mode="grid-wrap")


def advection_in_scipy(shape: Shape) -> Fields:
    dye, sources = noise(shape, 1)[0], np.indices(shape) - swirl(shape)
    return {"dye": between(between(dye, sources), sources)}


def advection(reach: int | None, shape: Shape) -> Iterator[Runner]:
    m = om.Machine("Advection", 2)
    dye, flow = m.array("dye"), m.array("flow", components=2)

    @m.kernel
    def step(b: om.Builder) -> None:
        sources = om.Vector([b.index(0), b.index(1)]) - b.load(flow)
        b.store(dye, om.gather(b.load(dye), sources, reach=reach))

    sim = m.build(shape, "cyclic")
    sim["dye"], sim["flow"] = noise(shape, 1)[0], swirl(shape)
    return runner(sim, lambda: {"dye": sim["dye"]})


def advection_in_numba(shape: Shape) -> Iterator[Runner]:
    """It knows that no position is more than one period outside."""
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def step(old: Any, flow: Any, new: Any) -> None:
        rows, columns = old.shape
        for j in numba.prange(rows):
            for i in range(columns):
                y, x = j - flow[0, j, i], i - flow[1, j, i]
                low, left = int(np.floor(y)), int(np.floor(x))
                f, g = y - low, x - left
                low += rows if low < 0 else -rows if low >= rows else 0
                left += columns if left < 0 else -columns if left >= columns else 0
                high, right = (
                    low + 1 if low + 1 < rows else 0,
                    left + 1 if left + 1 < columns else 0,
                )
                below = (1 - g) * old[low, left] + g * old[low, right]
                new[j, i] = (1 - f) * below + f * ((1 - g) * old[high, left] + g * old[high, right])

    fields, flow = [noise(shape, 1)[0], np.empty(shape)], swirl(shape)

    def advance(steps: int) -> None:
        for _ in range(steps):
            step(fields[0], flow, fields[1])
            fields.reverse()

    yield Runner(advance, lambda: {"dye": fields[0]}, "", STEPS)


def scattered(count: Shape) -> np.ndarray:
    return noise(count, 2) * np.reshape(PARTICLE_GRID, (2, 1))


def particles_in_numpy(count: Shape) -> Fields:
    places, density = scattered(count), np.zeros(PARTICLE_GRID)
    places += [between(each, places) for each in swirl(PARTICLE_GRID)]
    for corner in np.indices((2, 2)).reshape(2, -1, 1).transpose(1, 0, 2):
        cells = (np.floor(places).astype(int) + corner) % np.reshape(PARTICLE_GRID, (2, 1))
        np.add.at(density, tuple(cells), np.where(corner, places % 1, 1 - places % 1).prod(0))
    return {"y": places[0], "crowd": between(density, places)}


def particles(count: Shape) -> Iterator[Runner]:
    m = om.Machine("Particles", 2)
    p, flow, density = m.table("p", (*count, 2)), m.array("flow", components=2), m.array("density")

    @m.kernel
    def step(b: om.Builder) -> None:
        b.store(p, new := b.load(p) + om.sample_between(b.load(flow), b.load(p)))
        b.store(density, om.scatter_between(new, 1.0))

    sim = m.build(PARTICLE_GRID, "cyclic")
    sim["p"], sim["flow"] = scattered(count).T, swirl(PARTICLE_GRID)
    read = lambda: {"y": sim["p"][:, 0], "crowd": between(sim["density"], sim["p"].T)}  # noqa: E731
    yield Runner(partial(sim.run, "step"), read, "", 1)


def race(title: str, expected: Callable, steps: int, contenders: dict[str, Callable]) -> Race:
    return Race(title, (2048, 2048), (24, 40), expected, contenders, steps=steps)


RACES = {
    "faces": race(
        "Shallow water on a C-grid",
        water_in_numpy,
        STEPS,
        {"orthotope faces": partial(basin, True), "orthotope plain": partial(basin, False)},
    ),
    "complex": race(
        "Ginzburg–Landau",
        landau_in_numpy,
        STEPS,
        {"orthotope complex": whole, "orthotope split": split},
    ),
    **{
        name: race(
            f"Semi-Lagrangian advection with reach={reach}",
            advection_in_scipy,
            2,
            {"orthotope": partial(advection, reach), "numba": advection_in_numba},
        )
        for name, reach in [("gather", None), ("reach", 3)]
    },
    **{
        f"particles{n}": Race(
            "Particles that move and deposit",
            (10**n,),
            (50,),
            particles_in_numpy,
            {"orthotope": particles},
        )
        for n in (5, 6, 7)
    },
}

if __name__ == "__main__":
    main(__doc__, RACES, {}, measure_apart)
