"""Euler's equations for an ideal gas, written once for any number of dimensions.

A finite-volume scheme, second order in space and time: MUSCL slopes, the HLLC Riemann solver and
Heun's two stages. A whole time step is one kernel, the choice of its length included.

A state is primitive, w = (density, *velocity, pressure), or conserved, q = (density, *momentum,
energy). sod.py and kelvin_helmholtz.py put the solver to work.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import orthotope as om

GAMMA = 1.4


# These two are plain arithmetic, so they serve NumPy's arrays as well as a kernel's values.
def conserved(w: Iterable[Any]) -> list[Any]:
    density, *velocity, pressure = w
    kinetic = density * sum(v * v for v in velocity) / 2
    return [density, *(density * v for v in velocity), pressure * (1 / (GAMMA - 1)) + kinetic]


def primitive(q: Iterable[Any]) -> list[Any]:
    density, *momentum, energy = q
    volume = 1 / density
    kinetic = volume * sum(p * p for p in momentum) / 2
    return [density, *(volume * p for p in momentum), (GAMMA - 1) * (energy - kinetic)]


def sound_speed(w: om.Vector) -> om.Value:
    density, *_, pressure = w
    return om.sqrt(GAMMA * pressure / density)


def limited_slope(behind: om.Vector, ahead: om.Vector) -> om.Vector:
    """The central difference, cut back where it would make a new extremum (the MC limiter)."""
    highest = 2 * om.maximum(om.minimum(behind, ahead), 0)
    lowest = 2 * om.minimum(om.maximum(behind, ahead), 0)
    return om.minimum(om.maximum((behind + ahead) / 2, lowest), highest)


def hllc(left: om.Vector, right: om.Vector, axis: int) -> om.Vector:
    """The flux through a face, from the primitive states on its two sides."""

    def along_axis(w: om.Vector) -> tuple[om.Value, om.Value, om.Value]:
        return w[0], w[1 + axis], w[-1]

    def push(pressure: om.Value, speed: om.Value) -> om.Vector:
        """The flux that is due to pressure: a force along the axis, and the work it does."""
        force = [pressure if each == axis else 0 for each in range(len(left) - 2)]
        return om.Vector([0, *force, pressure * speed])

    # Three waves leave the face: the slowest, the fastest, and a contact between them.
    (rho_l, u_l, p_l), (rho_r, u_r, p_r) = along_axis(left), along_axis(right)
    c_l, c_r = sound_speed(left), sound_speed(right)
    slowest, fastest = om.minimum(u_l - c_l, u_r - c_r), om.maximum(u_l + c_l, u_r + c_r)
    swept_l, swept_r = rho_l * (slowest - u_l), rho_r * (fastest - u_r)
    contact = (p_r - p_l + swept_l * u_l - swept_r * u_r) / (swept_l - swept_r)
    star_pressure = p_l + swept_l * (contact - u_l)

    # Only the side upwind of the contact matters. Choosing it first halves the work.
    from_left = contact >= 0
    w, wave = om.where(from_left, left, right), om.where(from_left, slowest, fastest)
    _, u, p = along_axis(w)
    q = om.Vector(conserved(w))
    flux = u * q + push(p, u)
    star = (wave * q - flux + push(star_pressure, contact)) * (1 / (wave - contact))
    supersonic = (slowest >= 0) | (fastest <= 0)
    return om.where(supersonic, flux, flux + wave * (star - q))


def net_inflow(w: om.Vector, axis: int) -> om.Vector:
    """What enters each cell through its lower face, less what leaves through its upper one."""
    jump = w - om.shift(w, 1, axis)
    half_slope = limited_slope(jump, om.shift(jump, -1, axis)) / 2
    flux = hllc(om.shift(w + half_slope, 1, axis), w - half_slope, axis)
    return flux - om.shift(flux, -1, axis)


def machine(ndim: int) -> om.Machine:
    m = om.Machine("Euler", ndim)
    momenta = [f"momentum{axis}" for axis in range(ndim)]
    state = m.array("state", components=("density", *momenta, "energy"))
    dx, cfl = m.scalar("dx", initial=1), m.scalar("cfl", initial=0.5)
    time, end_time, done = m.scalar("time"), m.scalar("end_time"), m.scalar("done", "bool")

    @m.kernel
    def step(b: om.Builder) -> None:
        q = b.load(state)
        w = om.Vector(primitive(q))
        signal = sum(abs(v) for v in w[1:-1]) + ndim * sound_speed(w)
        stable = b.load(cfl) * b.load(dx) / om.reduce(signal, "max")
        remaining = b.load(end_time) - b.load(time)
        dt = om.minimum(stable, remaining)

        def forward(q: om.Vector) -> om.Vector:
            w = om.Vector(primitive(q))
            return q + dt / b.load(dx) * sum(net_inflow(w, axis) for axis in range(ndim))

        # The second stage needs the boundary applied to the first, as if that had been stored.
        predicted = om.fill(forward(q), state)
        b.store(state, (q + forward(predicted)) / 2)
        b.store(time, b.load(time) + dt)
        b.store(done, stable >= remaining)

    return m


RULES = {"cyclic": "cyclic", "outflow": om.Clamp(), "wall": om.Mirror("face")}


def start(
    w: Sequence[Any], dx: float, sides: Sequence[str], backend: str = "auto"
) -> om.Simulation:
    """A gas in the primitive state `w`. Each axis ends in "cyclic", "outflow" or "wall" sides."""
    q = np.array(np.broadcast_arrays(*conserved(w)))
    boundary = [RULES[side] for side in sides]
    # A wall mirrors the gas, and turns round the momentum that runs into it.
    bounce = om.Mirror("face", sign=-1)
    override = {
        ("state", f"momentum{axis}"): [*boundary[:axis], bounce, *boundary[axis + 1 :]]
        for axis, side in enumerate(sides)
        if side == "wall"
    }
    sim = machine(len(sides)).build(q.shape[1:], boundary, override=override, backend=backend)
    sim["state"], sim["dx"] = q, dx
    return sim


def check_physical(state: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        density, *_, pressure = primitive(state)
    if not (np.isfinite(state).all() and density.min() > 0 and pressure.min() >= 0):
        raise FloatingPointError("a density or pressure is not positive; try a smaller cfl")


def advance(sim: om.Simulation, end_time: float, progress: bool = False) -> int:
    """Runs up to `end_time`, and returns the number of steps."""
    if not sim["time"] <= end_time < np.inf:
        raise ValueError(f"cannot run from time {sim['time']} to {end_time}")
    if not (sim["cfl"] > 0 and sim["dx"] > 0):
        raise FloatingPointError("the step has no length; cfl and dx must be positive")
    sim["end_time"] = end_time
    check_physical(sim["state"])
    steps = sim.run("step", until="done", progress=progress)  # which a blow-up ends too
    check_physical(sim["state"])
    sim["time"] = end_time  # the steps add up to it only to rounding
    return steps
