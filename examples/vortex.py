"""A vortex winds up particles, and a dye by semi-Lagrangian steps, against their exact paths."""

import numpy as np

import orthotope as om

m = om.Machine("Vortex", axes=("y", "x"))
velocity = m.array("velocity", components=("y", "x"))  # in cells for each step
particles, density, dye = m.table("particles", (None, 2)), m.array("density"), m.array("dye")


@m.kernel
def drift(b: om.Builder) -> None:
    new = om.advance(
        lambda at: om.sample_between(b.load(velocity), at), b.load(particles), 1, "rk4"
    )
    b.store(particles, new)
    b.store(density, om.scatter_between(new, 1.0))


@m.kernel
def advect(b: om.Builder) -> None:
    here, flow = om.Vector([b.index("y"), b.index("x")]), b.load(velocity)
    source = here - om.gather(flow, here - flow / 2, reach=1)
    b.store(dye, om.gather(b.load(dye), source, order=3, reach=2))


def spin(places: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """From the centre, as x + iy, and the angle by which a step turns that."""
    arm = places[1] + 1j * places[0] - (1 + 1j) * size / 2
    return arm, 8 / size * np.exp(-(abs(8 * arm / size) ** 2) / 2)


def carried(places: np.ndarray, size: int, steps: float) -> np.ndarray:
    arm, angle = spin(places, size)
    arm = arm * np.exp(1j * angle * steps)
    return np.array([arm.imag, arm.real]) + size / 2


def blob(places: np.ndarray, size: int) -> np.ndarray:
    return np.exp(-((places[0] / size - 0.5) ** 2 + (places[1] / size - 0.6) ** 2) / 0.005)


def start(size: int, count: int, backend: str = "auto") -> om.Simulation:
    sim = m.build((size, size), "cyclic", sizes={particles: (count, 2)}, backend=backend)
    arm, angle = spin(cells := np.indices(sim.shape), size)
    sim["velocity"], sim["dye"] = [angle * arm.real, -angle * arm.imag], blob(cells, size)
    sim["particles"] = np.random.default_rng(0).normal((0.5, 0.6), 0.05, (count, 2)) * size
    return sim


def errors(sim: om.Simulation) -> tuple[float, float]:
    """Those of the particles, as a share of the side, and of the dye, after most of a turn."""
    size, first = sim.shape[0], sim["particles"].T
    sim.run(drift, steps := size // 2)
    sim.run(advect, steps)
    wound = blob(carried(np.indices(sim.shape), size, -steps), size)
    strayed = abs(sim["particles"].T - carried(first, size, steps)).max() / size
    return strayed, abs(sim["dye"] - wound).max()


if __name__ == "__main__":
    for size in (64, 128, 256):
        print("{:3}² cells: particles {:.1e}, dye {:.1e}".format(size, *errors(start(size, 10**5))))
