"""A wind-driven ocean basin with an island, on a C-grid, against Stommel's (1948) solution."""

import sys

import numpy as np
import sympy as sp

import orthotope as om

SIDE, DEPTH, GRAVITY = 1e6, 1000, 1  # m, m and m s-2; weak gravity allows long steps
CORIOLIS, BETA, DRAG = 1e-4, 2e-11, 2e-6  # s-1, m-1 s-1 and s-1
WIND = 1e-7  # m s-2: a stress of 0.1 Pa, spread over the depth
DAY = 86400

m = om.Machine("Basin", axes={"y": "m", "x": "m"})
h = m.array("h", units="m", attrs={"long_name": "height of the surface"})
u = m.array("u", faces="x", units="m s-1", attrs={"long_name": "eastward velocity"})
v = m.array("v", faces="y", units="m s-1", attrs={"long_name": "northward velocity"})
sea = m.array("sea", "bool")
time, dt = m.scalar("time", units="seconds since 2000-01-01"), m.scalar("dt", units="s")

y, x = sp.symbols("y x")
H, U, V = (sp.Function(name)(y, x) for name in "HUV")
f = CORIOLIS + BETA * y
RATES = {
    h: -DEPTH * (U.diff(x) + V.diff(y)),
    u: f * V - GRAVITY * H.diff(x) - DRAG * U - WIND * sp.cos(sp.pi * y / SIDE),
    v: -f * U - GRAVITY * H.diff(y) - DRAG * V,
}


@m.kernel
def step(b: om.Builder) -> None:
    wet = b.load(sea)
    is_open = {h: wet, u: wet & wet[0, -1], v: wet & wet[-1, 0]}

    def rate(state: list[om.Value]) -> list[om.Value]:
        fields = dict(zip((H, U, V), state, strict=True))
        return [is_open[k] * om.discretize(RATES[k], fields, (y, x), on=k) for k in RATES]

    new = om.advance(rate, [b.load(each) for each in RATES], b.load(dt), "ssprk3")
    for array, value in zip(RATES, new, strict=True):
        b.store(array, value)
    b.store(time, b.load(time) + b.load(dt))


def start(size: int, island: float = 0.08 * SIDE, backend: str = "auto") -> om.Simulation:
    """At rest, with an island of that radius."""
    coasts = {u: {"x": om.Dirichlet(0)}, v: {"y": om.Dirichlet(0)}}
    sim = m.build(
        (size, size), om.Mirror("face"), domain=(0, SIDE), override=coasts, backend=backend
    )
    grid = sim.to_xarray()
    sim["sea"] = np.hypot(grid.x - 0.35 * SIDE, grid.y - 0.6 * SIDE) >= island
    sim["dt"] = DAY / (5 * size)
    return sim


def run(sim: om.Simulation, days: int) -> None:
    sim.run(step, round(days * DAY / sim["dt"]))


def stommel(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The steady northward velocity, in a basin with no island."""
    k, thickness = np.pi / SIDE, DRAG / BETA
    east, west = -0.5 / thickness + np.array([1, -1]) * np.hypot(0.5 / thickness, k)
    share = np.expm1(west * SIDE) / (np.exp(west * SIDE) - np.exp(east * SIDE))
    slope = share * east * np.exp(east * x) + (1 - share) * west * np.exp(west * x)
    return -WIND / (DRAG * k) * np.sin(k * y) * slope


def error(sim: om.Simulation, west: float = 0) -> float:
    """East of that place, as a share of the fastest current."""
    data = sim.to_xarray()
    exact = stommel(data.y_face, data.x)
    return float(abs(data.v - exact).sel(x=slice(west, None)).max() / exact.max())


def main(path: str = "basin.nc", size: int = 64) -> None:
    run(sim := start(size, island=0), 100)
    print(f"with no island, the current is within {error(sim):.2%} of Stommel's")
    series = (sim := start(size)).series(path, h, u, v, sea)
    for _ in range(10):
        run(sim, 10)
        series.append()
    print(f"with one, it is within {error(sim, 0.7 * SIDE):.2%} in the east. To see it:")
    print(f'xarray.open_dataset("{path}").v.sel(time="2000-04-10").plot()')


if __name__ == "__main__":
    main(*sys.argv[1:2])
