"""Times the shot of examples/acoustic_shot.py, and a call on bound arrays.

The shot runs against the same kernel without source and receivers, and against Devito at the best
of a few block sizes. The call on bound arrays runs against the same call on Orthotope's storage.
Contenders take turns, and every result is checked.
"""

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from timeit import Timer

import numpy as np
import report
from workloads import heat3d, peers
from workloads.base import NUMPY, Fields, WrongResultError, check, tiled

import orthotope as om

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import acoustic_shot

STEPS = 200  # by then the wavelet has ended, and has passed the nearest receivers
CALLS = 20  # in one timing of the bound arrays
BLOCKS = [(8, 8), (16, 16), (32, 16), (64, 8), (80, 16), (160, 32)]


@dataclass(frozen=True)
class Entry:
    """A contender. Only `run` is timed."""

    name: str
    run: Callable[[], object]
    reset: Callable[[], object] = lambda: None

    def seconds(self) -> float:
        self.reset()
        time.sleep(0.1)  # lets the last contender's threads stop spinning
        return Timer(self.run).timeit(1)


def waves(sim: om.Simulation) -> Fields:
    return {name: sim[name] for name in ("current", "previous")}


def restore(sim: om.Simulation, state: Fields) -> None:
    sim["time"] = 0
    for name, field in state.items():
        sim[name] = field


def agree(found: Fields, expected: Fields) -> None:
    """Looser than `check`: rounding adds up over a whole shot. Being a step late would cost 0.1."""
    for name, field in found.items():
        if not (error := abs(field - expected[name]).max() / abs(expected[name]).max()) < 1e-3:
            raise WrongResultError(f"{name} is off by {error:.1e}")


def shots(size: int) -> list[Entry]:
    """The shot, the bare kernel, and Devito's shot if it is installed."""
    sim = acoustic_shot.start(size, STEPS, "cpp")
    shot = Entry("shot", partial(sim.run, "step", STEPS), partial(restore, sim, waves(sim)))
    shot.run()
    if not (misfit := acoustic_shot.misfit(sim)) < 0.05:
        raise WrongResultError(f"the traces are {misfit:.1%} off Green's function")
    others = [devito_shot(sim)] if find_spec("devito") else []

    # With the source silent, both kernels must carry the shot's wave on alike.
    middle, sim["time"] = waves(sim), STEPS - 24
    sim.run("step", 24)
    expected = waves(sim)
    restore(sim, middle)
    sim.run("coast", 24)
    agree(waves(sim), expected)
    coast = partial(sim.run, "coast", STEPS)
    return [shot, Entry("no source or receivers", coast, partial(restore, sim, middle)), *others]


def devito_shot(sim: om.Simulation) -> Entry:
    """The shot that `sim` has just made, at Devito's best block size."""
    from devito import Buffer, Eq, Function, Operator, SparseTimeFunction, TimeFunction, solve

    grid = peers.devito_grid(waves(sim))
    # With two buffers, the new field overwrites the old one.
    u = TimeFunction(name="u", grid=grid, time_order=2, space_order=8, save=Buffer(2))
    c, sigma = (Function(name=name, grid=grid) for name in ("c", "sigma"))
    source, receivers = (
        SparseTimeFunction(
            name=name, grid=grid, nt=STEPS, npoint=len(sim[name]), coordinates=sim[name]
        )
        for name in ("source", "receivers")
    )
    c.data[:], sigma.data[:], source.data[:, 0] = sim["speed"], sim["damping"], sim["wavelet"]
    equations = [
        Eq(u.forward, solve(u.dt2 + 2 * sigma * u.dtc - c**2 * u.laplace, u.forward)),
        source.inject(u.forward, source * c**2),  # σ is zero there
        receivers.interpolate(u),
    ]
    op = Operator(equations, subs=grid.spacing_map | {grid.stepping_dim.spacing: 1})
    names = [p.name for p in op.parameters if p.name.endswith("_size") and "_blk" in p.name]

    def entry(block: tuple[int, int], steps: int) -> Entry:
        x, y = (min(n, sim.shape[0]) for n in block)
        sizes = {name: x if name[0] == "x" else y for name in names}
        run = partial(op.apply, time_m=0, time_M=steps - 1, **sizes)
        return Entry(f"Devito, blocks of {x}×{y}", run, lambda: u.data.fill(0))

    # The quicker of two trials leaves out the compilation, and some of the noise.
    trials = [(entry(block, STEPS // 8).seconds(), block) for block in 2 * BLOCKS]
    best = entry(min(trials)[1], STEPS)
    best.reset()
    best.run()
    found = {"current": np.asarray(u.data[STEPS % 2]), "traces": np.asarray(receivers.data)}
    agree(found, {name: sim[name] for name in found})
    return best


def calls(size: int) -> list[Entry]:
    """A step of the heat equation from one array into another, bound and not."""
    m = om.Machine("Smooth", ndim=3)
    old, new = m.array("old"), m.array("new")
    m.kernel(lambda b: b.store(new, heat3d.step(om, b.load(old))["u"]), name="step")
    shape, seed = (size,) * 3, heat3d.WORKLOAD.fields((16, 16, 16))
    bound, own = (m.build(shape, "cyclic", backend="cpp") for _ in range(2))
    # Plain NumPy arrays, with whatever alignment a user would get.
    own["old"] = given = tiled(seed, shape)["u"]
    result = np.zeros(shape)
    bound.bind("old", given)
    bound.bind("new", result)

    def entry(name: str, sim: om.Simulation, read: Callable[[], np.ndarray]) -> Entry:
        sim.run("step")
        check({"u": read()}, tiled(heat3d.step(NUMPY, **seed), shape))
        return Entry(name, partial(peers.repeated(lambda: sim.run("step")), CALLS))

    return [
        entry("bound arrays", bound, lambda: result),
        entry("own storage", own, lambda: own["new"]),
    ]


def race(entries: list[Entry], cells: int, rounds: int) -> None:
    """Prints each one's rate, and the first one's speed over its own, round by round."""
    times = np.transpose([[entry.seconds() for entry in entries] for _ in range(rounds)])
    print(f"\n| Contender | Mcell/s | Speed of {entries[0].name}, over it | Range |")
    print("|---|--:|--:|--:|")
    for entry, seconds in zip(entries, times, strict=True):
        rate, ratios = cells / median(seconds) / 1e6, seconds / times[0]
        spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
        print(f"| {entry.name} | {rate:.0f} | {median(ratios):.2f} | {spread} |", flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="small grids, as a quick check")
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="5 by default")
    args = parser.parse_args(argv)
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if not find_spec("devito"):
        print("devito is not installed, so it is skipped")

    size = 80 if args.small else 256
    print(f"{report.hardware()}; {size}³ cells; the median of {args.rounds} round(s)")
    race(shots(size), STEPS * size**3, args.rounds)
    race(calls(size), CALLS * size**3, args.rounds)


if __name__ == "__main__":
    main()
