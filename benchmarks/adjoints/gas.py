"""The scheme of workloads/euler.py on a torus, differentiated by its first state."""

from collections.abc import Iterator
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
    """Shifts are slices of a padded state. As rolls they take three times as long."""
    import jax.numpy as jnp

    sliced = peers.array_step(euler.WORKLOAD_2D, jnp, shape)

    def step(state: Any, _: Any) -> Any:
        return sliced({name: jnp.pad(x, 4, "wrap") for name, x in state.items()}), None

    def loss(first: Any) -> Any:
        state = dict(zip(euler.names(2), first, strict=True))
        last, _ = checkpointed_scan(step, state, np.arange(steps))
        return sum((each**2).sum() for each in last.values()) / 2

    yield jax_entry(loss, first_state(shape))


def problem(shape: Shape, steps: int) -> Problem:
    # Rounding tips a limiter one way or the other in a few cells, where the derivative jumps.
    return Problem(shape, steps, start, "state", "state", {"jax": with_jax}, 1e-2)
