"""The wave equation u_tt = ∇²u on the unit torus, by leapfrog, against its exact solution."""

import math

import numpy as np

import orthotope as om


def machine() -> om.Machine:
    m = om.Machine("Wave", ndim=2)
    current, previous = m.array("current"), m.array("previous")
    courant = m.scalar("courant")  # dt / dx
    energy = m.scalar("energy")

    @m.kernel
    def step(b: om.Builder) -> None:
        u = b.load(current)
        laplacian = u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u
        b.store(current, 2 * u - b.load(previous) + b.load(courant) ** 2 * laplacian)
        b.store(previous, u)  # all stores commit together, so no third array is needed

    @m.kernel
    def measure(b: om.Builder) -> None:
        # Taking one gradient from each time level gives the energy that leapfrog keeps exactly.
        u, old = b.load(current), b.load(previous)
        kinetic = ((u - old) / b.load(courant)) ** 2
        potential = sum((u[ahead] - u) * (old[ahead] - old) for ahead in [(1, 0), (0, 1)])
        b.store(energy, om.reduce(kinetic + potential, "sum") / 2)

    return m


def exact(size: int, time: float) -> np.ndarray:
    """A plane wave that crosses the grid at a slant."""
    x, y = np.indices((size, size)) / size
    return np.sin(2 * np.pi * (x + 2 * y - math.hypot(1, 2) * time))


def simulate(size: int, end_time: float, backend: str = "auto") -> om.Simulation:
    sim = machine().build((size, size), "cyclic", backend=backend)
    steps = math.ceil(end_time * size / 0.5)  # a Courant number above 1/√2 is unstable
    dt = end_time / steps
    sim["courant"] = dt * size
    sim["previous"], sim["current"] = exact(size, -dt), exact(size, 0)
    sim.run("step", steps)
    sim.run("measure")
    return sim


def main() -> None:
    end_time = 1.0
    print(f"cells  largest error  energy (exactly {10 * np.pi**2:.4f})")
    for size in (32, 64, 128, 256):
        sim = simulate(size, end_time)
        error = sim["current"] - exact(size, end_time)
        print(f"{size:4}²  {abs(error).max():<13.3e}  {sim['energy']:.4f}")


if __name__ == "__main__":
    main()
