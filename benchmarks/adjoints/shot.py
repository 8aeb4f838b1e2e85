"""An acoustic shot in float32, to eighth order, differentiated by the speed in each cell.

Deepwave absorbs in another way than the rest. So that all solve one problem, it gets no absorbing
layer, and the others get one of zero strength, which costs them as much as any other.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from workloads import peers

import orthotope as om

from .base import Entry, Problem, Shape, checkpointed_scan, jax_entry

WEIGHTS = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)
BLOCKS = [(8, 8), (32, 16), (64, 32)]


def survey(shape: Shape, steps: int) -> dict[str, np.ndarray]:
    """A slow body between a source in the middle and a line of receivers."""
    middle = np.array(shape) // 2
    squares = sum((x - n * 0.4) ** 2 for x, n in zip(np.indices(shape), shape, strict=True))
    along = np.arange(4, shape[-1] - 4, 2)
    receivers = np.tile(middle, (len(along), 1))
    receivers[:, 0], receivers[:, -1] = middle[0] - min(shape[0] // 4, steps // 8), along
    phase = np.pi * (np.arange(steps) * 0.3 / 10 - 1.2)
    return {
        "speed": (0.3 - 0.05 * np.exp(-squares / (shape[0] / 8) ** 2)).astype("float32"),
        "damping": np.zeros(shape, "float32"),
        "source": middle[None],
        "receivers": receivers,
        "wavelet": ((1 - 2 * phase**2) * np.exp(-(phase**2))).astype("float32"),
    }


def leap(shift: Any, ndim: int, u: Any, old: Any, speed: Any, damping: Any, push: Any) -> Any:
    """`shift(d, axis)` gives u at that distance."""
    force = ndim * WEIGHTS[0] * u + push
    for d, weight in enumerate(WEIGHTS[1:], start=1):
        first, *others = (shift(n, axis) for axis in range(ndim) for n in (d, -d))
        force += weight * sum(others, first)
    return (2 * u - (1 - damping) * old + speed**2 * force) / (1 + damping)


def start(shape: Shape, steps: int, backend: str) -> om.Simulation:
    data, ndim = survey(shape, steps), len(shape)
    m = om.Machine("Shot", ndim)
    current, previous, speed, damping = (
        m.array(name, "float32") for name in ("current", "previous", "speed", "damping")
    )
    source, receivers, wavelet = (
        m.table(name, data[name].shape, data[name].dtype)
        for name in ("source", "receivers", "wavelet")
    )
    traces = m.table("traces", (steps, len(data["receivers"])), "float32")
    time = m.scalar("time", "int64")

    @m.kernel
    def step(b: om.Builder) -> None:
        u, now = b.load(current), b.load(time)
        push = om.scatter(b.load(source), om.take(b.load(wavelet), now))
        others = (b.load(each) for each in (previous, speed, damping))
        b.store(current, leap(lambda d, axis: om.shift(u, d, axis), ndim, u, *others, push))
        b.store(previous, u)
        b.store(traces, om.sample(u, b.load(receivers)), at=(now,))
        b.store(time, now + 1)

    # Every peer flushes subnormal numbers too.
    sim = m.build(shape, om.Fixed(0), backend=backend, math="fast")
    for name, array in data.items():
        sim[name] = array
    return sim


def with_deepwave(shape: Shape, steps: int) -> Iterator[Entry]:
    import deepwave
    import torch

    torch.set_flush_denormal(True)
    warnings.simplefilter("ignore", deepwave.ZeroWidthFaceWarning)
    data = {name: torch.from_numpy(array) for name, array in survey(shape, steps).items()}

    def run() -> np.ndarray:
        speed = data["speed"].clone().requires_grad_()
        result = deepwave.scalar(
            speed,
            1.0,
            1.0,
            source_amplitudes=-data["wavelet"][None, None],
            source_locations=data["source"][None],
            receiver_locations=data["receivers"][None],
            accuracy=8,
            pml_width=0,
            pml_freq=0.03,
        )
        ((result[-1] ** 2).sum() / 2).backward()
        return speed.grad.numpy()

    yield Entry(run)


def with_devito(shape: Shape, steps: int) -> Iterator[Entry]:
    """As its seismic examples do: every step is saved, and the adjoint is a wave run backwards."""
    from devito import Eq, Function, Inc, Operator, SparseTimeFunction, TimeFunction

    data = survey(shape, steps)
    grid = peers.devito_grid({"speed": data["speed"]})
    u = TimeFunction(name="u", grid=grid, time_order=2, space_order=8, save=steps + 2)
    v = TimeFunction(name="v", grid=grid, time_order=2, space_order=8)
    c, sigma, gradient = (Function(name=name, grid=grid) for name in ("c", "sigma", "gradient"))
    source, receivers = (
        SparseTimeFunction(
            name=name, grid=grid, nt=steps + 2, npoint=len(data[name]), coordinates=data[name]
        )
        for name in ("source", "receivers")
    )
    c.data[:], sigma.data[:], source.data[1:-1, 0] = data["speed"], data["damping"], data["wavelet"]

    def wave(field: Any, new: Any, old: Any, points: Any) -> list[Any]:
        update = (2 * field - (1 - sigma) * old + c**2 * field.laplace) / (1 + sigma)
        return [Eq(new, update), points.inject(new, points * c**2)]

    imaging = Inc(gradient, u * ((1 + sigma) * v.backward - 2 * v + (1 - sigma) * v.forward))
    operators = [
        Operator(equations, subs=grid.spacing_map)
        for equations in (
            [*wave(u, u.forward, u.backward, source), receivers.interpolate(u)],
            [*wave(v, v.backward, v.forward, receivers), imaging],
        )
    ]
    for x, y in BLOCKS if len(shape) == 3 else BLOCKS[:1]:

        def run(x: int = x, y: int = y) -> np.ndarray:
            v.data[:] = gradient.data[:] = 0
            for op in operators:
                names = [p.name for p in op.parameters if p.name.endswith("_size")]
                sizes = {n: min(x if n[0] == "x" else y, shape[0]) for n in names if "_blk" in n}
                op.apply(time_m=1, time_M=steps, **sizes)
            return 2 * np.asarray(gradient.data) / data["speed"] ** 3

        yield Entry(run, f"blocks of {x}×{y}" * (len(shape) == 3))


def with_jax(shape: Shape, steps: int) -> Iterator[Entry]:
    import jax.numpy as jnp

    data = survey(shape, steps)
    source, receivers = (tuple(data[name].T) for name in ("source", "receivers"))

    def loss(speed: Any) -> Any:
        def step(state: Any, amount: Any) -> Any:
            u, old = state
            padded = jnp.pad(u, 4)

            def shift(d: int, axis: int) -> Any:
                starts = [4 + d * (each == axis) for each in range(u.ndim)]
                return padded[tuple(slice(k, k + n) for k, n in zip(starts, shape, strict=True))]

            new = leap(shift, u.ndim, u, old, speed, data["damping"], 0)
            return (new.at[source].add(speed[source] ** 2 * amount), u), u[receivers]

        _, traces = checkpointed_scan(step, (jnp.zeros_like(speed),) * 2, data["wavelet"])
        return (traces**2).sum() / 2

    yield jax_entry(loss, data["speed"])


def problem(shape: Shape, steps: int) -> Problem:
    others = {"jax": with_jax, "deepwave": with_deepwave, "devito": with_devito}
    return Problem(shape, steps, start, "speed", "traces", others, 1e-3)
