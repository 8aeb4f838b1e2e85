"""The scheme of workloads/euler.py on a torus, differentiated by its first state."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from workloads import euler, peers

import orthotope as om

from .base import Entry, Problem, Shape, checkpointed_scan, jax_entry


def first_state(shape: Shape) -> np.ndarray:
    return np.stack([*euler.WORKLOAD_2D.fields(shape).values()])


def start(shape: Shape, steps: int, backend: str) -> om.Simulation:
    sim = euler.machine(2).build(shape, "cyclic", backend=backend)
    sim["state"] = first_state(shape)
    return sim


def with_jax(shape: Shape, steps: int) -> Iterator[Entry]:
    """With shifts as rolls, and as slices of a padded state."""
    import jax.numpy as jnp

    names, work = euler.names(2), euler.WORKLOAD_2D
    functions = {name: getattr(jnp, name) for name in ("where", "minimum", "maximum", "sqrt")}
    xp = SimpleNamespace(shift=jnp.roll, keep=lambda values, window: values, **functions)
    sliced = peers.array_step(work, jnp, shape)
    ways = {
        "rolls": lambda q: euler.step(xp, **q),
        "slices": lambda q: sliced({name: jnp.pad(x, 4, "wrap") for name, x in q.items()}),
    }
    for label, way in ways.items():

        def loss(first: Any, way: Any = way) -> Any:
            state = dict(zip(names, first, strict=True))
            last, _ = checkpointed_scan(lambda q, _: (way(q), None), state, np.arange(steps))
            return sum((each**2).sum() for each in last.values()) / 2

        yield jax_entry(loss, first_state(shape), label)


def problem(shape: Shape, steps: int) -> Problem:
    # Rounding tips a limiter one way or the other in a few cells, where the derivative jumps.
    return Problem(shape, steps, start, "state", "state", {"jax": with_jax}, 1e-2)
