"""What the problems share. Each result is the gradient of half the sum of an output's squares."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

import orthotope as om

Shape = tuple[int, ...]


class Entry(NamedTuple):
    run: Callable[[], np.ndarray]
    label: str = ""
    memory: int | None = None  # the bytes that it keeps for the reverse sweep, if it can tell


class Problem(NamedTuple):
    shape: Shape
    steps: int
    start: Callable[[Shape, int, str], om.Simulation]
    wrt: str
    output: str
    peers: Mapping[str, Callable[[Shape, int], Iterator[Entry]]]  # each yields its tunings
    tolerance: float  # in the 2-norm, between two float32 gradients


def ours(problem: Problem, backend: str, what: str, memory: int | None) -> Entry:
    """A "forward" run or a "gradient". Both start by putting the state back."""
    sim = problem.start(problem.shape, problem.steps, backend)
    first = {name: sim[name] for name in sim}
    sim.run("step")
    first = {name: data for name, data in first.items() if name != problem.output or data.any()}

    def run() -> np.ndarray:
        for name, data in first.items():
            sim[name] = data
        if what == "forward":
            sim.run("step", problem.steps)
            return sim[problem.output]
        pullback = sim.vjp("step", problem.steps, wrt=problem.wrt, of=problem.output, memory=memory)
        return pullback({problem.output: sim[problem.output]})[problem.wrt]

    return Entry(run)


def checkpointed_scan(step: Callable[..., Any], state: Any, xs: Any) -> tuple[Any, Any]:
    """JAX's usual way: √n states are kept, and √n more within each stretch."""
    import jax

    steps = len(xs)
    inner = max(n for n in range(1, math.isqrt(steps) + 1) if steps % n == 0)

    @jax.checkpoint
    def stretch(state: Any, part: Any) -> tuple[Any, Any]:
        return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), state, part)

    return jax.lax.scan(stretch, state, xs.reshape(-1, inner))


def jax_entry(loss: Callable[[Any], Any], x: np.ndarray, label: str = "") -> Entry:
    import jax

    compiled = jax.jit(jax.grad(loss)).lower(x).compile()
    given, memory = jax.numpy.asarray(x), compiled.memory_analysis().temp_size_in_bytes
    return Entry(lambda: np.asarray(compiled(given)), label, memory)
