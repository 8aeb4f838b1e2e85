"""Sod's shock tube, against the exact solution of its Riemann problem.

Dense gas at high pressure fills the left half of a tube. Let go, it sends a rarefaction to the
left, and a contact and a shock to the right.
"""

import math
from typing import NamedTuple

import euler
import numpy as np
from euler import GAMMA

import orthotope as om


class Gas(NamedTuple):
    density: float
    velocity: float
    pressure: float

    @property
    def sound_speed(self) -> float:
        return math.sqrt(GAMMA * self.pressure / self.density)

    def mirrored(self) -> "Gas":
        return self._replace(velocity=-self.velocity)


LEFT, RIGHT = Gas(1, 0, 1), Gas(0.125, 0, 0.1)
END_TIME = 0.2


def behind_wave(gas: Gas, pressure: float) -> Gas:
    """What a wave that runs leftwards into `gas` leaves behind, if it brings it to `pressure`."""
    ratio = pressure / gas.pressure
    if ratio > 1:  # a shock, by the Rankine–Hugoniot conditions
        mu = (GAMMA - 1) / (GAMMA + 1)
        density = gas.density * (ratio + mu) / (mu * ratio + 1)
        slowing = math.sqrt((pressure - gas.pressure) * (1 / gas.density - 1 / density))
    else:  # a rarefaction, which keeps the entropy and u + 2c / (γ − 1)
        density = gas.density * ratio ** (1 / GAMMA)
        slowing = 2 * gas.sound_speed / (GAMMA - 1) * (ratio ** ((GAMMA - 1) / (2 * GAMMA)) - 1)
    return Gas(density, gas.velocity - slowing, pressure)


def star_state(left: Gas, right: Gas) -> Gas:
    """The gas just left of the contact, at the pressure that gives both sides one velocity."""
    low, high = 1e-12, 1e12
    for _ in range(64):
        pressure = math.sqrt(low * high)
        star = behind_wave(left, pressure)
        colliding = star.velocity > behind_wave(right.mirrored(), pressure).mirrored().velocity
        low, high = (pressure, high) if colliding else (low, pressure)
    return star


def left_of_contact(gas: Gas, star_pressure: float, speed: float) -> Gas:
    """The gas on the ray x / t = speed."""
    star = behind_wave(gas, star_pressure)
    if star.density > gas.density:
        mass_jump = star.density * star.velocity - gas.density * gas.velocity
        return gas if speed < mass_jump / (star.density - gas.density) else star
    # Inside a fan u − c = speed. Clipping the pressure gives the uniform gas on either side.
    c = (2 * gas.sound_speed + (GAMMA - 1) * (gas.velocity - speed)) / (GAMMA + 1)
    pressure = gas.pressure * max(c / gas.sound_speed, 0) ** (2 * GAMMA / (GAMMA - 1))
    return behind_wave(gas, min(max(pressure, star_pressure), gas.pressure))


def riemann(left: Gas, right: Gas, speeds: np.ndarray) -> np.ndarray:
    """The exact density, velocity and pressure at each x / t."""
    star = star_state(left, right)
    gases = [
        left_of_contact(left, star.pressure, speed)
        if speed < star.velocity
        else left_of_contact(right.mirrored(), star.pressure, -speed).mirrored()
        for speed in speeds
    ]
    return np.transpose(gases)


def positions(size: int) -> np.ndarray:
    """The cell centres, measured from the middle of a tube of length 1."""
    return (np.arange(size) + 0.5) / size - 0.5


def exact(size: int, time: float = END_TIME) -> np.ndarray:
    return riemann(LEFT, RIGHT, positions(size) / time)


def start(size: int, sides: str = "cyclic", backend: str = "auto") -> om.Simulation:
    w = np.transpose([LEFT if x < 0 else RIGHT for x in positions(size)])
    if sides == "cyclic":  # the ends would meet in a second jump, so join them by a mirror image
        w = np.hstack([w, w[:, ::-1]])
    return euler.start(w, 1 / size, [sides], backend)


def main() -> None:
    star = star_state(LEFT, RIGHT)
    print(f"star pressure {star.pressure:.5f}, velocity {star.velocity:.5f}")
    print("cells  mean error in density, velocity and pressure")
    for size in (100, 200, 400, 800):
        sim = start(size)
        euler.advance(sim, END_TIME)
        error = euler.primitive(sim["state"][:, :size]) - exact(size)
        print(f"{size:5}", *(f"{each:.3e}" for each in abs(error).mean(axis=1)), sep="  ")


if __name__ == "__main__":
    main()
