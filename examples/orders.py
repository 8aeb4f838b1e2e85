"""The order of convergence right up to walls that move, for ∂u/∂t = ∂²u/∂x²."""

import math
from collections.abc import Callable

import numpy as np
import sympy as sp

import orthotope as om

x, t = sp.symbols("x t")
U, EXACT = sp.Function("U")(x), sp.exp(-9 * t) * sp.sin(3 * x + 1)
WALLS = {"Dirichlet": (1, 0), "Neumann": (0, 1), "Robin": (2, 1)}  # a u + b ∂u/∂n
END = 0.05


def simulate(
    wall: str, cells: int, accuracy: int, steps: int, stretch: float = 0, backend: str = "auto"
) -> om.Simulation:
    m = om.Machine("Rod", axes="x")
    u, time, dt = m.array("u"), m.scalar("time"), m.scalar("dt", initial=END / steps)

    @m.kernel
    def step(b: om.Builder) -> None:
        def rate(u: om.Value, _: om.Value) -> om.Value:
            return om.discretize(U.diff(x, 2), {U: u}, (x,), accuracy)

        b.store(u, om.advance(rate, b.load(u), b.load(dt), "rk4", time=b.load(time)))
        b.store(time, b.load(time) + b.load(dt))

    def condition(place: float, outwards: int) -> om.Robin:
        a, b = WALLS[wall]
        amount = (a * EXACT + b * outwards * EXACT.diff(x)).subs(x, place)
        return om.Robin(a, b, lambda b: sp.lambdify(t, amount, om)(b.load(time)))

    even = np.linspace(0, 1, cells + 1)
    domain = even + stretch * even * (1 - even) if stretch else (0, 1)
    sim = m.build(
        cells, om.Sides(condition(0, -1), condition(1, 1)), domain=domain, backend=backend
    )
    sim["u"] = exact(sim)
    sim.run(step, steps)
    return sim


def exact(sim: om.Simulation) -> np.ndarray:
    return sp.lambdify((x, t), EXACT)(sim.to_xarray().x.values, sim["time"])


def order(error: Callable[[int], float], n: int) -> float:
    return math.log2(error(n) / error(2 * n))


def in_space(wall: str, accuracy: int, stretch: float = 0, backend: str = "auto") -> float:
    def error(cells: int) -> float:
        sim = simulate(wall, cells, accuracy, 4000, stretch, backend)
        return abs(sim["u"] - exact(sim)).max()

    return order(error, 20)


def in_time(wall: str, backend: str = "auto") -> float:
    """On one grid, against far shorter steps."""

    def result(steps: int) -> np.ndarray:
        return simulate(wall, 8, 2, steps, 0, backend)["u"]

    converged = result(1000)
    return order(lambda steps: abs(result(steps) - converged).max(), 40)


if __name__ == "__main__":
    print("wall       accuracy=2      4      6   stretched   RK4 in time")
    for wall in WALLS:
        even = "".join(f"{in_space(wall, accuracy):7.2f}" for accuracy in (2, 4, 6))
        print(f"{wall:14}{even}{in_space(wall, 2, stretch=0.5):12.2f}{in_time(wall):14.2f}")
