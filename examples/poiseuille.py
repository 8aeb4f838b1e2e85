"""A lattice Boltzmann channel (D2Q9): a steady force between two walls gives Poiseuille's parabola.

Axis 0 runs across the channel and axis 1 along it. Lengths are in cells, and times in steps.
"""

from itertools import product

import numpy as np

import orthotope as om

# In this order, reversing a vector of populations turns each of them round.
VELOCITIES = list(product((-1, 0, 1), repeat=2))
ACROSS, ALONG = np.transpose(VELOCITIES).tolist()
WEIGHTS = [4 / 9 / 4 ** (abs(cy) + abs(cx)) for cy, cx in VELOCITIES]


def moments(f: om.Vector) -> tuple[om.Value, om.Value, om.Value]:
    """The density, and the velocity across and along the channel."""
    density = sum(f)
    return density, sum(f * ACROSS) / density, sum(f * ALONG) / density


def collide(f: om.Vector, viscosity: om.Value, force: om.Value) -> om.Vector:
    """Relaxes the even and the odd part of `f` towards equilibrium, each at its own rate."""
    density, v, u = moments(f)
    cu = v * ACROSS + u * ALONG
    excess = f - density * WEIGHTS * (1 + 3 * cu + 4.5 * cu * cu - 1.5 * (u * u + v * v))
    even, odd = (excess + excess[::-1]) / 2, (excess - excess[::-1]) / 2
    # With (τ_even − ½)(τ_odd − ½) = 3/16, the walls lie exactly on the faces at any viscosity.
    tau_even, tau_odd = 0.5 + 3 * viscosity, 0.5 + 1 / (16 * viscosity)
    return f - even / tau_even - odd / tau_odd + 3 * force * WEIGHTS * ALONG


def machine() -> om.Machine:
    m = om.Machine("Channel", ndim=2)
    populations = m.array("populations", components=len(VELOCITIES))
    profile = m.array("profile", axes=(0,))  # the mean velocity at each height
    viscosity, force = m.scalar("viscosity"), m.scalar("force")
    steady = m.scalar("steady", "bool")

    @m.kernel
    def init(b: om.Builder) -> None:
        b.store(populations, om.Vector(WEIGHTS))

    @m.kernel
    def step(b: om.Builder) -> None:
        f = collide(b.load(populations), b.load(viscosity), b.load(force))
        streamed = om.Vector(om.shift(each, c) for each, c in zip(f, VELOCITIES, strict=True))
        b.store(populations, streamed)
        # What would come out of a wall is what ran into it, turned round. Later stores win.
        for row, inwards in [(0, 1), (-1, -1)]:
            from_wall = [cy == inwards for cy in ACROSS]
            b.store(populations, om.where(from_wall, f[::-1], streamed), region=np.s_[row, :])

    @m.kernel
    def measure(b: om.Builder) -> None:
        density, _, u = moments(b.load(populations))
        centred = u + b.load(force) / (2 * density)  # halfway through the step's push
        mean = om.reduce(centred, "sum", axis=1) / b.size(1)
        settled = abs(mean - b.load(profile)) <= 1e-12 * om.reduce(abs(mean), "max")
        b.store(profile, mean)
        b.store(steady, om.reduce(settled, "all"))

    m.sequence("settle", step, measure)
    return m


def start(
    shape: tuple[int, int], viscosity: float, force: float, backend: str = "auto"
) -> om.Simulation:
    # Any rule would do across the channel: bounce-back replaces all that comes from outside.
    sim = machine().build(shape, [om.Clamp(), "cyclic"], backend=backend)
    sim["viscosity"], sim["force"] = viscosity, force
    sim.run("init")
    return sim


def exact(height: int, viscosity: float, force: float) -> np.ndarray:
    y = np.arange(height) + 0.5
    return force / (2 * viscosity) * y * (height - y)


def main() -> None:
    height, viscosity, force = 16, 0.1, 1e-4
    sim = start((height, 32), viscosity, force)
    sim.run("settle", until="steady")
    parabola = exact(height, viscosity, force)
    print("velocity  exact")
    for u, expected in zip(sim["profile"], parabola, strict=True):
        print(f"{u:.6f}  {expected:.6f}  {'#' * round(50 * u / parabola.max())}")
    print(f"largest relative error {abs(sim['profile'] / parabola - 1).max():.1e}")


if __name__ == "__main__":
    main()
