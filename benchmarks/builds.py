"""Times the build of a large kernel: ideal MHD with WENO5, HLL fluxes and three stages.

Each build is in a fresh process, first with an empty cache and then with what that left there.
Every result is checked against NumPy.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from workloads.base import NUMPY, check

import orthotope as om

GAMMA, DT = 5 / 3, 0.05
NAMES = ["density", "mx", "my", "mz", "energy", "bx", "by", "bz"]

State = list[Any]


def weno5(a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    """Jiang and Shu's value on the face between c and d."""
    guesses = (2 * a - 7 * b + 11 * c) / 6, (5 * c - b + 2 * d) / 6, (2 * c + 5 * d - e) / 6
    bends = a - 2 * b + c, b - 2 * c + d, c - 2 * d + e
    slopes = a - 4 * b + 3 * c, b - d, 3 * c - 4 * d + e
    rough = [1e-6 + 13 / 12 * p * p + q * q / 4 for p, q in zip(bends, slopes, strict=True)]
    weights = [ideal / (r * r) for ideal, r in zip((0.1, 0.6, 0.3), rough, strict=True)]
    return sum(w * g for w, g in zip(weights, guesses, strict=True)) / sum(weights)


def dot(a: State, b: State) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def primitive(q: State) -> State:
    v, field = [m / q[0] for m in q[1:4]], q[5:]
    return [q[0], *v, (GAMMA - 1) * (q[4] - (dot(q[1:4], v) + dot(field, field)) / 2), *field]


def on_face(xp: Any, w: State, axis: int) -> tuple[State, State, Any]:
    """The conserved state, its flux, and the fast speed."""
    rho, v, p, field = w[0], w[1:4], w[4], w[5:]
    u, normal, magnetic = v[axis], field[axis], dot(field, field)
    q = [rho, *(rho * x for x in v), p / (GAMMA - 1) + (rho * dot(v, v) + magnetic) / 2, *field]
    total = p + magnetic / 2
    momentum = [m * u - normal * x for m, x in zip(q[1:4], field, strict=True)]
    momentum[axis] = momentum[axis] + total
    induction = [x * u - normal * y for x, y in zip(field, v, strict=True)]
    flux = [q[1 + axis], *momentum, (q[4] + total) * u - normal * dot(v, field), *induction]
    both = (GAMMA * p + magnetic) / rho
    root = xp.sqrt(xp.maximum(both * both - 4 * GAMMA * p * normal * normal / (rho * rho), 0))
    return q, flux, xp.sqrt((both + root) / 2)


def forward(xp: Any, q: State, ndim: int) -> State:
    w = primitive(q)
    for axis in range(ndim):
        left, right = (
            [weno5(*(xp.shift(x, n, axis) for n in shifts)) for x in w]
            for shifts in ((3, 2, 1, 0, -1), (-2, -1, 0, 1, 2))
        )
        (ql, fl, cl), (qr, fr, cr) = on_face(xp, left, axis), on_face(xp, right, axis)
        slow = xp.minimum(xp.minimum(left[1 + axis] - cl, right[1 + axis] - cr), 0)
        fast = xp.maximum(xp.maximum(left[1 + axis] + cl, right[1 + axis] + cr), 0)
        sides = zip(ql, fl, qr, fr, strict=True)
        flux = [
            (fast * f - slow * g + slow * fast * (b - a)) / (fast - slow) for a, f, b, g in sides
        ]
        q = [x + DT * (f - xp.shift(f, -1, axis)) for x, f in zip(q, flux, strict=True)]
    return q


def step(xp: Any, start: State, ndim: int) -> State:
    """Shu and Osher's three stages."""
    q = forward(xp, start, ndim)
    for part in (1 / 4, 2 / 3):
        q = [(1 - part) * a + part * b for a, b in zip(start, forward(xp, q, ndim), strict=True)]
    return q


def build(ndim: int) -> tuple[float, float]:
    """The seconds to declare and build it, and the Mcell/s at which it then runs."""
    began, shape = time.perf_counter(), ((512, 512), (64, 64, 64))[ndim - 2]
    m = om.Machine("Mhd", ndim)
    state = m.array("state", components=NAMES)
    m.kernel(lambda b: b.store(state, om.Vector(step(om, [*b.load(state)], ndim))), name="step")
    sim = m.build(shape, "cyclic", backend="cpp")
    seconds = time.perf_counter() - began

    patch = np.random.default_rng(0).uniform(0.4, 0.5, (8, *(16,) * ndim))
    patch[[0, 4]] += 2
    copies = (1, *(n // 16 for n in shape))
    sim["state"] = np.tile(patch, copies)
    sim.run("step")
    check({"state": sim["state"]}, {"state": np.tile(step(NUMPY, [*patch], ndim), copies)})
    began = time.perf_counter()
    sim.run("step", 4)
    return seconds, 4 * np.prod(shape) / (time.perf_counter() - began) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ndim", type=int, nargs="+", choices=(2, 3), default=(2, 3))
    context = multiprocessing.get_context("spawn")
    for ndim in parser.parse_args().ndim:
        with tempfile.TemporaryDirectory() as os.environ["ORTHOTOPE_CACHE"]:
            for label in ("cold", "cached"):
                with ProcessPoolExecutor(1, context) as process:
                    seconds, rate = process.submit(build, ndim).result()
                print(f"{ndim}-D, {label:7}{seconds:6.2f} s, and {rate:.2f} Mcell/s", flush=True)


if __name__ == "__main__":
    main()
