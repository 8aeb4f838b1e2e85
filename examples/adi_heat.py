"""The heat equation by alternating directions (Peaceman–Rachford), against its exact solution.

The unit square has cold walls across axis 0, and is periodic along axis 1. Each half step is
implicit along one axis, so a step of any length is stable.
"""

import numpy as np

import orthotope as om


def curvature(u: om.Value, axis: int) -> om.Value:
    return om.shift(u, 1, axis) - 2 * u + om.shift(u, -1, axis)


def machine() -> om.Machine:
    m = om.Machine("AlternatingDirections", ndim=2)
    temperature = m.array("temperature")
    rate = m.scalar("rate")  # dt / dx²

    @m.kernel
    def across(b: om.Builder) -> None:
        u, r = b.load(temperature), b.load(rate) / 2
        rhs = u + r * curvature(u, 1)
        new = om.solve_tridiagonal(-r, 1 + 2 * r, -r, rhs, axis=0, fill=temperature)  # its walls
        b.store(temperature, new)

    @m.kernel
    def along(b: om.Builder) -> None:
        u, r = b.load(temperature), b.load(rate) / 2
        rhs = u + r * curvature(u, 0)
        # This axis is cyclic, which makes the system periodic.
        b.store(temperature, om.solve_tridiagonal(-r, 1 + 2 * r, -r, rhs, axis=1))

    m.sequence("step", across, along)
    return m


def exact(size: int, time: float) -> np.ndarray:
    """Two modes, at the cell centres. Neither is symmetric about the seam of axis 1."""
    y, x = (np.indices((size, size)) + 0.5) / size

    def mode(k: float, n: float) -> np.ndarray:
        return np.sin(k * y) * np.cos(n * x + 1) * np.exp(-(k**2 + n**2) * time)

    return mode(np.pi, 2 * np.pi) + mode(2 * np.pi, 4 * np.pi) / 2


def simulate(size: int, end_time: float, steps: int, backend: str = "auto") -> om.Simulation:
    sim = machine().build((size, size), [om.Dirichlet(0), "cyclic"], backend=backend)
    sim["rate"] = end_time / steps * size**2
    sim["temperature"] = exact(size, 0)
    sim.run("step", steps)
    return sim


def main() -> None:
    end_time = 0.02
    print(
        "cells  steps  dt over the explicit limit  largest error (second order: it falls fourfold)"
    )
    for size in (32, 64, 128, 256):
        steps = size // 8
        sim = simulate(size, end_time, steps)
        error = abs(sim["temperature"] - exact(size, end_time)).max()
        print(f"{size:4}²  {steps:5}  {4 * sim['rate']:26.0f}  {error:.3e}")


if __name__ == "__main__":
    main()
