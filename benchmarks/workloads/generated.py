"""Stencils that nothing was tuned on. A name such as star3-2d-float32-odd describes one in full."""

import random
import re
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import product
from operator import add
from types import SimpleNamespace
from typing import Any

import numpy as np

import orthotope as om

from . import peers
from .base import NUMPY, Fields, Shape, Workload, neighbours, uniform

Offset = tuple[int, ...]

# For two and three dimensions: the grid, and a small one that divides it.
SIZES = {
    "cached": [((512, 512), (64, 64)), ((64, 64, 64), (16, 16, 32))],
    "large": [((4096, 6144), (64, 64)), ((288, 288, 288), (16, 16, 32))],
    "short": [((2**19, 32), (64, 32)), ((768, 768, 24), (16, 16, 24))],
    "odd": [((4095, 4099), (15, 4099)), ((255, 255, 251), (15, 15, 251))],
}


def at(xp: Any, u: Any, offset: Offset) -> Any:
    for axis, n in enumerate(offset):
        u = xp.shift(u, -n, axis) if n else u
    return u


def filtered(xp: Any, u: Any, weights: dict[Offset, float]) -> Any:
    """As one long sum, the way it comes from a table of weights."""
    total, number = sum(weights.values()), xp.number
    return reduce(
        add, (number(weight / total) * at(xp, u, offset) for offset, weight in weights.items())
    )


def box_of(ndim: int, radius: int) -> Iterator[Offset]:
    return product(range(-radius, radius + 1), repeat=ndim)


def star(xp: Any, ndim: int, radius: int, u: Any) -> Any:
    arms = (x for x in box_of(ndim, radius) if x.count(0) >= ndim - 1)
    return filtered(xp, u, {x: 1 / (1 + sum(map(abs, x))) ** 2 for x in arms})


def box(xp: Any, ndim: int, radius: int, u: Any) -> Any:
    """With no symmetry at all."""
    weights = random.Random(0)
    return filtered(xp, u, {x: weights.uniform(1, 2) for x in box_of(ndim, radius)})


def ball(xp: Any, ndim: int, radius: int, u: Any) -> Any:
    """A box whose weights follow the distance, and are not separable."""
    return filtered(xp, u, {x: 1 / (1 + sum(n * n for n in x)) for x in box_of(ndim, radius)})


def separable(xp: Any, ndim: int, radius: int, u: Any) -> Any:
    return filtered(xp, u, {x: 0.6 ** sum(n * n for n in x) for x in box_of(ndim, radius)})


def nested(xp: Any, ndim: int, radius: int, u: Any) -> Any:
    """Laplacians of Laplacians, one more than the radius, with a product between them."""
    v = u
    for _ in range(radius):
        (v,) = xp.keep([u * u - 0.0625 * (neighbours(xp, v, range(ndim)) - 2 * ndim * v)], window=4)
    return u + 0.015625 * (neighbours(xp, v, range(ndim)) - 2 * ndim * v)


def varying(xp: Any, ndim: int, radius: int, u: Any, k: Any) -> Any:
    """Diffusion with a coefficient, in flux form."""

    def inflow(axis: int) -> Any:
        steps = (xp.shift(u, -n, axis) - xp.shift(u, n - 1, axis) for n in range(1, radius + 1))
        gradient = reduce(add, ((-0.125) ** n * each for n, each in enumerate(steps)))
        flux = (k + xp.shift(k, -1, axis)) * gradient
        return flux - xp.shift(flux, 1, axis)

    return u + reduce(add, map(inflow, range(ndim)))


# Each with its largest radius in two and in three dimensions.
KINDS: dict[Callable[..., Any], tuple[int, int]] = {
    star: (6, 4),
    box: (2, 1),
    ball: (3, 2),
    separable: (3, 2),
    nested: (2, 2),
    varying: (2, 2),
}
_NAME = re.compile(rf"([a-z]+)([1-6])-([23])d-(float32|float64)-({'|'.join(SIZES)})")


def draw(seed: int) -> list[str]:
    """Each kind at each size, half of them in three dimensions and half in float32."""
    choose, names = random.Random(seed), []
    for kind, radii in KINDS.items():
        forms = choose.sample([*product((2, 3), ("float32", "float64"))], len(SIZES))
        for size, (ndim, dtype) in zip(SIZES, forms, strict=True):
            radius = choose.randint(1, radii[ndim - 2])
            names.append(f"{kind.__name__}{radius}-{ndim}d-{dtype}-{size}")
    return names


def workload(name: str) -> Workload | None:
    match, kinds = _NAME.fullmatch(name), {kind.__name__: kind for kind in KINDS}
    if not match or match[1] not in kinds:
        return None
    kind, radius, ndim, dtype = kinds[match[1]], int(match[2]), int(match[3]), match[4]
    ranges = {"u": (0.0, 1.0), **({"k": (0.02, 0.03)} if kind is varying else {})}
    shape, small = SIZES[match[5]][ndim - 2]

    def step(xp: Any, **fields: Any) -> dict[str, Any]:
        # Halide would take every Python number for a float32.
        number = xp.hl.f64 if hasattr(xp, "hl") and dtype == "float64" else float
        space = SimpleNamespace(shift=xp.shift, keep=getattr(xp, "keep", NUMPY.keep), number=number)
        return {"u": kind(space, ndim, radius, **fields)}

    def machine() -> om.Machine:
        m = om.Machine("Generated", ndim)
        arrays = {each: m.array(each, dtype) for each in ranges}

        @m.kernel(name="step")
        def update(b: om.Builder) -> None:
            b.store(arrays["u"], step(om, **{n: b.load(x) for n, x in arrays.items()})["u"])

        return m

    def initial(shape: Shape, rng: np.random.Generator) -> Fields:
        return {each: uniform(rng, *ends, shape, dtype) for each, ends in ranges.items()}

    reach = radius + (kind is nested)
    halide = partial(peers.with_halide, heights=(16, 64))
    return Workload(
        shape=shape,
        gpu_shape=shape,
        small=small,
        halo=(reach,) * ndim,
        machine=machine,
        initial=initial,
        step=step,
        peers={"jax": peers.with_jax, "halide": halide},
    )
