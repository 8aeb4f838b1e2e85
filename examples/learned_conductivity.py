"""Learns how a conductivity depends on the temperature, from one picture of a plate that cools.

A small network in JAX fills a table, which the kernel reads. jax.grad goes through both.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import orthotope as om

SIZE, STEPS, UNITS = 32, 120, 12
LEVELS = np.linspace(0, 1, 33)  # the temperatures in the table
MOST = 0.24  # a higher conductivity would make the steps unstable

m = om.Machine("Plate", ndim=2)
heat, curve = m.array("heat", "float32"), m.table("curve", len(LEVELS), "float32")


@m.kernel
def step(b: om.Builder) -> None:
    t = b.load(heat)
    k = om.interpolate(b.load(curve), t * (len(LEVELS) - 1))
    down, right = ((k + k[e]) / 2 * (t[e] - t) for e in ((1, 0), (0, 1)))
    b.store(heat, t + down - down[-1, 0] + right - right[0, -1])


def true_curve() -> np.ndarray:
    return 0.04 + 0.16 * np.exp(-(((LEVELS - 0.45) / 0.22) ** 2))


def start(backend: str = "auto") -> om.Simulation:
    sim = m.build((SIZE, SIZE), om.Mirror("face"), backend=backend)
    y, x = np.indices(sim.shape) / SIZE
    sim["heat"] = 1 / (1 + np.hypot((y - 0.45) / 0.42, (x - 0.4) / 0.36) ** 16)
    return sim


def learn(epochs: int, backend: str = "auto") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The curve that it finds, the loss in each epoch, and the picture that it learned from."""
    import jax
    import jax.numpy as jnp

    cool = om.jax.function(start(backend), step, STEPS, inputs="curve", outputs="heat")
    (observed,) = cool(true_curve())

    def network(weights: Any) -> Any:
        slopes, offsets, mix = weights
        return MOST * jax.nn.sigmoid(jnp.tanh(np.outer(2 * LEVELS - 1, 3) * slopes + offsets) @ mix)

    def loss(weights: Any) -> Any:
        return jnp.mean((cool(network(weights))[0] - observed) ** 2)

    @jax.jit
    def adam(state: Any, epoch: Any) -> Any:
        weights, mean, square = state
        value, gradient = jax.value_and_grad(loss)(weights)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        change = mean / (1 - 0.9**epoch) / (jnp.sqrt(square / (1 - 0.99**epoch)) + 1e-12)
        return (weights - 0.03 * change, mean, square), value

    weights = jnp.array(np.random.default_rng(0).normal(size=(3, UNITS)) * [[1], [1], [0.1]])
    state = weights, jnp.zeros_like(weights), jnp.zeros_like(weights)
    (weights, _, _), losses = jax.lax.scan(adam, state, jnp.arange(1.0, epochs + 1))
    return np.asarray(network(weights)), np.asarray(losses), np.asarray(observed)


def error(found: np.ndarray) -> float:
    return float(np.linalg.norm(found - true_curve()) / np.linalg.norm(true_curve()))


def draw(found: np.ndarray, losses: np.ndarray, observed: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    picture, curves, history = figure.subplots(1, 3)
    figure.colorbar(picture.imshow(observed, cmap="inferno"), label="temperature")
    picture.set(title="observed", xticks=[], yticks=[])
    curves.plot(LEVELS, true_curve(), "k--", label="true")
    curves.plot(LEVELS, found, label="learned")
    curves.set(xlabel="temperature", ylabel="conductivity")
    curves.legend()
    history.semilogy(losses)
    history.set(xlabel="epoch", ylabel="loss")
    figure.savefig(path, format="png", dpi=80)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=200, help="200 by default")
    parser.add_argument("--output", type=Path, default="learned_conductivity.png", help="a PNG")
    args = parser.parse_args(argv)
    if args.output.is_dir() or not args.output.parent.is_dir():
        parser.error(f"--output {args.output} is not a file in a folder that exists")
    found, losses, observed = learn(args.epochs)
    print(f"the learned conductivity is off by {error(found):.1%}")
    draw(found, losses, observed, args.output)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
