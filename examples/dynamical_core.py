"""A miniature split-explicit dynamical core: a warm bubble rises through layers of tracers.

The air is a compressible Boussinesq fluid. Each of three Runge–Kutta stages (Wicker and
Skamarock's) works out the slow tendencies once, and holds them through several short steps for
sound. Diffusion follows the last stage.

The axes are (k, j, i), with k = 0 under the lid and cyclic sides. Lengths are in cells, and times
in steps. Each component of the wind lies on the face that a cell shares with the one before it.
"""

import argparse
from pathlib import Path
from typing import TypeVar

import numpy as np
import vertical_advection
from matplotlib.figure import Figure

import orthotope as om

Field = TypeVar("Field", om.Value, om.Vector)

TRACERS = 12  # the first is buoyancy, and the others are passive
SUBSTEPS = 6  # for sound, in a whole step
SOUND_SPEED = 2.5
DAMPING = 0.03  # of divergence, without which the splitting lets sound waves grow
SMOOTHING = 0.01  # the coefficient of horizontal diffusion
AXES, HORIZONTAL = (0, 1, 2), (1, 2)


def to_face(x: Field, axis: int) -> Field:
    return (x + om.shift(x, 1, axis)) / 2


def gradient(x: Field, axis: int) -> Field:
    """From cells to faces."""
    return x - om.shift(x, 1, axis)


def outflow(flux: Field, axis: int) -> Field:
    """From faces to cells."""
    return om.shift(flux, -1, axis) - flux


def divergence(wind: om.Vector) -> om.Value:
    return sum(outflow(wind[axis], axis) for axis in AXES)


def upwind_flux(x: Field, speed: om.Value, axis: int) -> Field:
    """Third order: a centred flux of fourth order, and a damping that grows with the speed."""
    bend = outflow(gradient(x, axis), axis)
    return speed * to_face(x - bend / 6, axis) + abs(speed) / 12 * gradient(bend, axis)


def advection(x: om.Value, speed: om.Value, axis: int) -> om.Value:
    return x * outflow(speed, axis) - outflow(upwind_flux(x, speed, axis), axis)


def diffuse_horizontally(x: Field) -> Field:
    """COSMO's scheme: fourth order, with no flux allowed to run uphill."""
    laplacian = sum(outflow(gradient(x, axis), axis) for axis in HORIZONTAL)

    def limited_flux(axis: int) -> Field:
        flux = gradient(laplacian, axis)
        return om.where(flux * gradient(x, axis) > 0, 0, flux)

    return x - SMOOTHING * sum(outflow(limited_flux(axis), axis) for axis in HORIZONTAL)


def diffuse_vertically(b: om.Builder, x: om.Vector, diffusivity: om.Value) -> om.Vector:
    """Backward Euler, with nothing lost through the lid or the ground."""
    above = om.where(b.index(0) == 0, 0, diffusivity)
    below = om.where(b.index(0) == b.size(0) - 1, 0, diffusivity[1, 0, 0])
    return om.solve_tridiagonal(-above, 1 + above + below, -below, x, axis=0)


def machine() -> om.Machine:
    m = om.Machine("Core", ndim=3)
    wind, old_wind, forcing, drift = (
        m.array(name, components=("w", "v", "u"))
        for name in ("wind", "old_wind", "forcing", "drift")
    )
    pressure, old_pressure = m.array("pressure"), m.array("old_pressure")
    tracers = m.array("tracers", components=TRACERS)
    old_tracers = m.array("old_tracers", components=TRACERS)
    diffusivity = m.array("diffusivity", axes=(0,))
    span = m.scalar("span")  # the length of this stage

    @m.kernel
    def begin(b: om.Builder) -> None:
        for old, now in [(old_wind, wind), (old_pressure, pressure), (old_tracers, tracers)]:
            b.store(old, b.load(now))

    @m.kernel
    def slow(b: om.Builder) -> None:
        """Takes the tendencies from the last stage, and goes back to the start of the step."""
        now, old = b.load(wind), b.load(old_wind)

        def tendency(n: int) -> om.Value:
            speed = to_face(now, n)  # on the faces of the box round component n
            level = sum(advection(now[n], speed[axis], axis) for axis in HORIZONTAL)
            if n in HORIZONTAL:
                rate = 1 / b.load(span)
                return vertical_advection.tendency(b, speed[0], now[n], old[n], level, rate)
            buoyancy = to_face(b.load(tracers)[0], 0)  # it pushes up, towards smaller k
            return level + advection(now[0], speed[0], 0) - buoyancy

        b.store(forcing, om.Vector(map(tendency, AXES)))
        b.store(wind, old)
        b.store(pressure, b.load(old_pressure))
        b.store(drift, 0)

    @m.kernel
    def push(b: om.Builder) -> None:
        now = b.load(wind)
        stress = b.load(pressure) / SUBSTEPS - DAMPING * divergence(now)
        w, v, u = now + b.load(forcing) / SUBSTEPS - om.Vector(gradient(stress, n) for n in AXES)
        b.store(wind, om.Vector([om.where(b.index(0) == 0, 0, w), v, u]))

    @m.kernel
    def squeeze(b: om.Builder) -> None:
        moved = b.load(wind) / SUBSTEPS
        b.store(pressure, b.load(pressure) - SOUND_SPEED**2 * divergence(moved))
        b.store(drift, b.load(drift) + moved)

    @m.kernel
    def transport(b: om.Builder) -> None:
        """What one cell loses its neighbour gains, so the mass of each tracer is conserved."""
        q, moved = b.load(tracers), b.load(drift)
        loss = sum(outflow(upwind_flux(q, moved[axis], axis), axis) for axis in AXES)
        b.store(tracers, b.load(old_tracers) - loss)

    @m.kernel
    def diffuse(b: om.Builder) -> None:
        smooth, mixing = diffuse_horizontally(b.load(wind)), b.load(diffusivity)
        b.store(wind, om.Vector([smooth[0], *diffuse_vertically(b, smooth[1:], mixing)]))
        b.store(tracers, diffuse_vertically(b, diffuse_horizontally(b.load(tracers)), mixing))

    def stage(parts: int) -> list[str]:
        name = f"span 1/{parts}"
        m.kernel(lambda b: b.store(span, 1 / parts), name=name)
        return [name, "slow", *["push", "squeeze"] * (SUBSTEPS // parts), "transport"]

    m.sequence("step", begin, *stage(3), *stage(2), *stage(1), diffuse)
    return m


def start(shape: tuple[int, int, int], backend: str = "auto") -> om.Simulation:
    # The face past the last level is the ground, where the vertical wind is zero.
    ground = {(name, "w"): [om.Fixed(0), "cyclic", "cyclic"] for name in ("wind", "drift")}
    sim = machine().build(shape, [om.Clamp(), "cyclic", "cyclic"], override=ground, backend=backend)

    levels = shape[0]
    k, j, i = np.indices(shape) + 0.5
    height, y, x = 1 - k / levels, (j - shape[1] / 2) / levels, (i - shape[2] / 2) / levels
    bubble = np.exp(-(((x**2 + y**2 + (height - 0.25) ** 2) / 0.15**2) ** 2))
    layers = [np.exp(-(((height - h) / 0.04) ** 2)) for h in np.linspace(0.1, 0.9, TRACERS - 1)]
    sim["tracers"] = [0.6 / levels * bubble, *layers]  # the same top speed on any grid
    shear = 0.1 * (height - 0.5)
    sim["wind"] = [0 * shear, 0 * shear, shear]
    sim["diffusivity"] = 2 * np.exp(-height[:, 0, 0] / 0.03)  # too strong for an explicit step
    return sim


def draw(sim: om.Simulation, path: Path) -> None:
    """A vertical slice through the middle of the bubble."""
    buoyancy, *layers = sim["tracers"][:, :, sim.shape[1] // 2]
    stripes = sum(layers[::2]) - sum(layers[1::2])
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    panels = [("buoyancy", buoyancy, "magma"), ("the layers of passive tracers", stripes, "RdBu")]
    for axes, (title, field, colours) in zip(figure.subplots(1, 2), panels, strict=True):
        axes.imshow(field, cmap=colours, interpolation="bicubic")
        axes.set(title=title, xlabel="i", ylabel="k")
    figure.savefig(path, format="png")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--size", type=int, default=64, help="cells along each side")
    parser.add_argument(
        "--backend", choices=("auto", "numpy", "cpp", "cuda"), default="auto", help="where to run"
    )
    parser.add_argument("--output", type=Path, default="dynamical_core.png", help="a PNG file")
    args = parser.parse_args(argv)
    if args.size < 4:
        parser.error("--size must be 4 or more")
    if args.output.is_dir() or not args.output.parent.is_dir():
        parser.error(f"--output {args.output} is not a file in a folder that exists")

    sim = start((args.size,) * 3, args.backend)
    before = sim["tracers"].sum(axis=(1, 2, 3))
    steps = sim.run("step", 5 * args.size // 2, progress=True)
    change = abs(sim["tracers"].sum(axis=(1, 2, 3)) / before - 1).max()
    print(f"in {steps} steps, no tracer's mass changed by more than {change:.1e} of itself")
    draw(sim, args.output)
    print(f"wrote a slice to {args.output}")


if __name__ == "__main__":
    main()
