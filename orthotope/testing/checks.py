"""One-line checks of a machine.

Each runs `kernel` for `steps` calls from one state, and passes other keywords to `Machine.build`,
with `math="strict"` unless told otherwise.

`state` is a dict by static, laid over random arrays, or a function that sets up a new simulation.
`rtol` is relative to a cell's size, or to the static's median size if that is larger. It is 1000
times the type's epsilon by default; 0 means bit for bit, as does absence from a dict by name.
"""

from __future__ import annotations

import cmath
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..analysis.schedule import Schedule
from ..builder.ir.dtypes import kind
from ..builder.ir.program import Routine
from ..builder.ir.statics import Static
from ..errors import WrongTypeError, WrongValueError
from ..machine import Machine
from ..simulation import Simulation
from . import symmetry
from .comparison import Tolerance, restore, tolerance
from .data import bind_copies
from .errors import CheckError
from .trial import PartName, Start, Trial, parts

Shape: TypeAlias = int | Sequence[int]

_OUR_FAULT = (
    "raise rtol if the kernel magnifies rounding errors; "
    "otherwise this is a fault in Orthotope, so please report it."
)


def assert_backends_agree(
    machine: Machine,
    kernel: str | Routine,
    shape: Shape,
    boundary: Any,
    *,
    backends: Sequence[str] = ("cpp",),
    bind: Mapping[str, str] | None = None,
    steps: int = 3,
    state: Start = None,
    rtol: Tolerance = None,
    **options: Any,
) -> None:
    """Asserts that compiled code gives the same state as the NumPy back end.

    Like the other checks, it builds the machine, fills it with random data and runs the kernel.

    Args:
        machine: The `om.Machine` to test.
        kernel: The kernel, or its name.
        shape, boundary: As for `Machine.build`.
        backends: The back ends to test. Add `"cuda"` if you have a GPU.
        bind: A dict from the names of statics to `"C"` or `"F"`. Those back ends then keep each in
            an array of that order, as with `sim.bind`.
        steps: The number of calls.
        state: A dict from statics to data, which replace the random data. Or a function that sets
            up the simulation, such as `lambda sim: sim.run("init")`.
        rtol: The relative tolerance for floats, by default 1000 times the type's epsilon. 0 asks
            for the same bits. A dict gives one for each static, and 0 to those that it leaves out.
        **options: Passed to `Machine.build`. Here `math` is `"strict"` by default.
    """
    if "backend" in options or isinstance(backends, str) or not backends:
        raise WrongTypeError(
            "`backends` must be a list, and `backend` has no meaning here.",
            'write backends=["cpp", "cuda"].',
        )
    trial = Trial(
        machine, kernel, steps, state, rtol, dict(options, shape=shape, boundary=boundary)
    )
    before, expected = trial.baseline(trial.build(backend="numpy"))
    for backend in backends:
        sim = trial.build(backend=backend)
        bind_copies(sim, bind or {})
        fault = f"the {backend} back end differs from the numpy one"
        trial.expect(sim, trial.run(sim, before), expected, fault, _OUR_FAULT)


def assert_schedule_independent(
    machine: Machine,
    kernel: str | Routine,
    shape: Shape,
    boundary: Any,
    *,
    schedules: Iterable[Schedule] | None = None,
    steps: int = 3,
    state: Start = None,
    rtol: Tolerance = None,
    **options: Any,
) -> None:
    """Asserts that other schedules, and other numbers of threads, give the same state.

    The other arguments are as for `assert_backends_agree`.

    Args:
        schedules: The schedules to compare with the default one. If you give none, it tries a few
            with tiny, uneven and oversized tiles. They run on 2, 3 and 1 threads in turn, unless
            you pass `threads`.
    """
    trial = Trial(
        machine, kernel, steps, state, rtol, dict(options, shape=shape, boundary=boundary)
    )
    before, expected = trial.baseline(trial.build())
    if schedules is None:
        schedules = [
            Schedule(tile=(1,) * machine.ndim, steps_per_pass=1),
            Schedule(tile=(3,) * machine.ndim, steps_per_pass=2, keep="all"),
            Schedule(tile=(1000,) * machine.ndim, steps_per_pass=3, keep="none", in_place=False),
            Schedule(explicit_vectors=False),
        ]
    counts = [options["threads"]] if options.get("threads") else [2, 3, 1]
    for schedule, threads in zip(schedules, itertools.cycle(counts)):
        sim = trial.build(schedule=schedule, threads=threads)
        fault = f"{schedule} on {threads} thread(s) changes the result"
        trial.expect(sim, trial.run(sim, before), expected, fault, _OUR_FAULT)


def assert_translation_invariant(
    machine: Machine,
    kernel: str | Routine,
    shape: Shape,
    *,
    steps: int = 3,
    state: Start = None,
    rtol: Tolerance = None,
    **options: Any,
) -> None:
    """Asserts that on a periodic grid, moving the state by a cell moves the result by a cell.

    It tries each axis. The arguments are as for `assert_backends_agree`, without a boundary.
    """
    if "boundary" in options:
        raise WrongTypeError("translation is checked on a torus.", "leave `boundary` out.")
    trial = Trial(
        machine, kernel, steps, state, rtol, dict(options, shape=shape, boundary="cyclic")
    )
    sim = trial.build()
    before, after = trial.baseline(sim)
    for axis in range(machine.ndim):
        trial.expect(
            sim,
            trial.run(sim, symmetry.rolled(sim, before, axis)),
            symmetry.rolled(sim, after, axis),
            f"a state moved by one cell along axis {axis} does not give the moved result",
            "look for what singles out places: b.index, regions, om.at, points and random numbers.",
        )


def assert_mirror_symmetric(
    machine: Machine,
    kernel: str | Routine,
    shape: Shape,
    boundary: Any,
    *,
    axis: int | str,
    odd: Sequence[PartName] = (),
    steps: int = 3,
    state: Start = None,
    rtol: Tolerance = None,
    **options: Any,
) -> None:
    """Asserts that reflecting the state and the boundary conditions reflects the result.

    The other arguments are as for `assert_backends_agree`.

    Args:
        axis: The axis to reverse.
        odd: The statics and components that change sign, such as `["vx", ("q", 1)]`.
    """
    axis = machine._owner.axis(axis)
    trial = Trial(
        machine, kernel, steps, state, rtol, dict(options, shape=shape, boundary=boundary)
    )
    sim = trial.build()
    flipped = {
        part for name in ([odd] if isinstance(odd, str) else odd) for part in parts(sim, name)
    }
    for static, _ in flipped:
        if static.dtype.kind in "bu":
            raise WrongValueError(
                f"the {static.dtype} {static.name!r} cannot change sign.", "leave it out of `odd`."
            )
    if len(set(sim.margins[axis])) > 1:
        raise CheckError(
            f"the margins of axis {axis} are {sim.margins[axis]}, which a mirror would exchange.",
            "look for a shift, in any kernel, that has no opposite.",
        )
    before, after = trial.baseline(sim)
    image = trial.build(**symmetry.mirrored_rules(sim, axis, flipped))
    found = trial.run(image, symmetry.mirrored(sim, before, axis, flipped))
    trial.expect(
        sim,
        symmetry.without_signed_zeros(found),
        symmetry.without_signed_zeros(symmetry.mirrored(sim, after, axis, flipped)),
        f"a state mirrored along axis {axis} does not give the mirrored result",
        "list in odd=[...] what changes sign, such as the velocity along that axis; "
        "then look for one-sided differences, b.index, regions, om.at, points and random numbers.",
    )


def assert_conserved(
    machine: Machine,
    kernel: str | Routine,
    shape: Shape,
    boundary: Any,
    *,
    sum_of: PartName,
    steps: int = 3,
    state: Start = None,
    rtol: Tolerance = None,
    **options: Any,
) -> None:
    """Asserts that a kernel does not change the sum of a static over the interior.

    Entries count by their width on a stretched axis, and by half if they lie on a wall. The other
    arguments are as for `assert_backends_agree`.

    Args:
        sum_of: The static. Each of its components has its own sum, and `("q", 0)` names just one.
        rtol: The change that is allowed, relative to the sum of the magnitudes. The default is 4
            epsilons for each step. Integers must agree exactly.
    """
    trial = Trial(
        machine, kernel, steps, state, rtol, dict(options, shape=shape, boundary=boundary)
    )
    sim = trial.build()
    summed = parts(sim, sum_of)
    static = summed[0][0]
    before, _ = trial.baseline(sim)
    last = np.asarray(sim[static])
    restore(sim, before)
    first = np.asarray(sim[static])
    if static.dtype.kind in "fc":
        first, last = (each * _shares(sim, static) for each in (first, last))
    for _, part in summed:
        cells = [each[... if part is None else part].ravel().tolist() for each in (first, last)]
        if not all(map(cmath.isfinite, itertools.chain(*cells))):
            raise CheckError(
                f"{static.label(part)} is not finite before or after {trial}, so it has no sum.",
                "pass state=... with numbers that the kernel can take.",
            )
        old, new = map(_exact_sum if kind(static.dtype) >= 2 else sum, cells)
        size = max(sum(map(abs, each)) for each in cells)
        # A leak grows with the surface and the sum with the volume, so the default is tight.
        rounding = 4 * steps * float(np.finfo(static.dtype).eps) if kind(static.dtype) >= 2 else 0
        allowed = rounding if rtol is None else tolerance(rtol, static.name, static.dtype)
        if abs(new - old) > allowed * size:
            raise CheckError(
                f"the sum of {static.label(part)} went from {old} to {new} in {trial}: "
                f"a change of {abs(new - old) / size:.1e} of its size.",
                "look for a flux that differs between the two sides of a face, "
                "and for a boundary that lets something through.",
            )


def _shares(sim: Simulation, static: Static) -> Any:
    grid, found = sim._grid.as_given, np.ones(())
    for axis in static.axes:
        ruler, cells = grid.ruler(axis), grid.shape[axis]
        widths = np.diff(ruler.stretched) if ruler.stretched else np.ones(cells)
        if axis in static.faces:
            ends = np.convolve(widths, [0.5, 0.5])
            widths = ends if axis in grid.staggered else (widths + np.roll(widths, 1)) / 2
        found = np.multiply.outer(found, widths)
    return found


def _exact_sum(numbers: list[Any]) -> Any:
    real, imag = math.fsum(x.real for x in numbers), math.fsum(x.imag for x in numbers)
    return complex(real, imag) if imag else real
