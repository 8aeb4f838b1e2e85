"""The heat equation u_t = ∇²u on the unit square, with cold walls, against its exact solution."""

import math

import numpy as np

import orthotope as om


def machine() -> om.Machine:
    m = om.Machine("Heat", ndim=2)
    temperature = m.array("temperature")
    rate = m.scalar("rate")  # dt / dx²: a scalar, so one compilation serves every grid

    @m.kernel
    def step(b: om.Builder) -> None:
        u = b.load(temperature)
        laplacian = u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u
        b.store(temperature, u + b.load(rate) * laplacian)

    return m


def exact(size: int, time: float) -> np.ndarray:
    """Two of the square's modes, at the cell centres. The finer one fades faster."""
    x, y = (np.indices((size, size)) + 0.5) / size

    def mode(k: float, n: float) -> np.ndarray:
        return np.sin(k * x) * np.sin(n * y) * np.exp(-(k**2 + n**2) * time)

    return mode(np.pi, np.pi) + mode(2 * np.pi, 3 * np.pi) / 2


def simulate(size: int, end_time: float, backend: str = "auto") -> om.Simulation:
    sim = machine().build((size, size), om.Dirichlet(0), backend=backend)
    steps = math.ceil(end_time * size**2 / 0.2)  # a rate above 1/4 is unstable
    sim["rate"] = end_time / steps * size**2
    sim["temperature"] = exact(size, 0)
    sim.run("step", steps)
    return sim


def main() -> None:
    end_time = 0.02
    print("cells  largest error (second order: it falls fourfold)")
    for size in (16, 32, 64, 128):
        error = simulate(size, end_time)["temperature"] - exact(size, end_time)
        print(f"{size:4}²  {abs(error).max():.3e}")


if __name__ == "__main__":
    main()
