"""A free quantum particle, i ∂ψ/∂t = −½ ∂²ψ/∂x², against its exact solution."""

import numpy as np
import sympy as sp

import orthotope as om

MOMENTUM, END = 3, 4

m = om.Machine("Packet", axes="x")
psi, norm, dt = m.array("psi", "complex128"), m.scalar("norm"), m.scalar("dt")
x = sp.Symbol("x")
PSI = sp.Function("psi")(x)


@m.kernel
def explicit(b: om.Builder) -> None:
    """Of order 6 in space, and 4 in time."""

    def rate(value: om.Value) -> om.Value:
        return om.discretize(sp.I / 2 * PSI.diff(x, 2), {PSI: value}, (x,), accuracy=6)

    b.store(psi, om.advance(rate, b.load(psi), b.load(dt), "rk4"))


@m.kernel
def implicit(b: om.Builder) -> None:
    """Crank and Nicolson's method, of order 2, which keeps the norm."""
    old, r = b.load(psi), 0.25j * b.load(dt) / b.spacing("x") ** 2
    known = old + r * (old[1] - 2 * old + old[-1])
    b.store(psi, om.solve_tridiagonal(-r, 1 + 2 * r, -r, known, axis="x", fill=psi))


@m.kernel
def measure(b: om.Builder) -> None:
    b.store(norm, om.reduce(abs(b.load(psi)) ** 2 * b.spacing("x"), "sum"))


def exact(x: np.ndarray, t: float) -> np.ndarray:
    spread, phase = 1 + 1j * t, MOMENTUM * (x - MOMENTUM * t / 2)
    return np.exp(1j * phase - (x - MOMENTUM * t) ** 2 / (2 * spread)) / np.sqrt(
        np.pi**0.5 * spread
    )


def simulate(kernel: str, cells: int, steps: int, backend: str = "auto") -> om.Simulation:
    sim = m.build(cells, om.Dirichlet(0), domain=(-20, 44), backend=backend)
    sim["psi"], sim["dt"] = exact(sim.to_xarray().x, 0), END / steps
    sim.run(kernel, steps)
    sim.run(measure)
    return sim


def error(sim: om.Simulation) -> float:
    data = sim.to_xarray()
    return float(abs(data.psi - exact(data.x, END)).max())


if __name__ == "__main__":
    for kernel in ("explicit", "implicit"):
        for cells in (512, 1024, 2048):
            sim = simulate(kernel, cells, 8 * cells)
            print(f"{kernel}, {cells:4} cells: error {error(sim):.2e}, norm {sim['norm']:.12f}")
