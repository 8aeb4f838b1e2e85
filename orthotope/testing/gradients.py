"""Checks a machine's derivatives against each other, and against finite differences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..builder.ir.dtypes import is_inexact
from ..builder.ir.operations import Array
from ..builder.ir.program import Routine, stored_by
from ..errors import WrongValueError
from ..machine import Machine
from ..runtime.derivatives.calls import inexact_statics
from .comparison import restore
from .errors import CheckError
from .trial import Start, Trial

Arrays = Mapping[str, Array]


def assert_gradient_correct(
    machine: Machine,
    kernel: str | Routine,
    shape: int | Sequence[int],
    boundary: Any,
    *,
    wrt: Any,
    steps: int = 3,
    state: Start = None,
    rtol: float | None = None,
    **options: Any,
) -> None:
    """Asserts that `sim.jvp` agrees with finite differences, and that `sim.vjp` is its transpose.

    The other arguments are as for `assert_backends_agree`.

    Args:
        wrt: The statics to perturb. Each is moved in turn, in a random direction.
        rtol: The tolerance for the finite differences. The default is the fourth root of the
            epsilon of the least precise type.
    """
    trial = Trial(
        machine, kernel, steps, state, None, dict(options, shape=shape, boundary=boundary)
    )
    sim, generator = trial.build(), np.random.default_rng(0)
    start, _ = trial.baseline(sim)
    statics, stored = inexact_statics(wrt, "`wrt`", sim._program), stored_by(sim._routine(kernel))
    if not statics:
        raise WrongValueError("`wrt` is empty, so there is nothing to check.", "name a static.")
    changed = (x for x in sim._program.statics if x in stored and not x.is_report)
    results = [static.name for static in changed if is_inexact(static.dtype)]
    eps = max(float(np.finfo(start[x].dtype).eps) for x in [*results, *(x.name for x in statics)])

    def moved(name: str, change: Array) -> Arrays:
        restore(sim, start)
        sim[name] = sim[name] + change
        sim.run(kernel, steps)
        return {x: sim[x] for x in results}

    weights = {name: _direction(generator, sim[name]) / _size(sim[name]) for name in results}
    restore(sim, start)
    gradient = sim.vjp(kernel, steps, wrt=statics)(weights)
    for name in gradient:
        restore(sim, start)
        direction = _direction(generator, sim[name]) * _size(sim[name])
        tangents = sim.jvp(kernel, steps, tangents={name: direction})
        if not any(tangents[x].any() for x in results):
            raise CheckError(
                f"after {trial}, no tangent depends on {name!r}, so the check would prove nothing.",
                "leave it out of `wrt`, or pass a state in which it matters.",
            )
        # A short step suffers from rounding, and a long one from curvature. One of them must agree.
        errors: dict[str, list[float]] = {result: [] for result in results}
        for step in (lengths := eps ** (1 / 3) * 8.0 ** np.arange(1, -3, -1)):
            up, down = (moved(name, sign * step * direction) for sign in (1, -1))
            for x in results:
                noise = _size(up[x]) * eps / lengths[0]
                errors[x].append(_error(tangents[x], (up[x] - down[x]) / (2 * step), noise))
        least = {result: np.fmin.reduce(each) for result, each in errors.items()}
        for result in (x for x in results if not least[x] <= (rtol or eps**0.25)):
            raise CheckError(
                f"after {trial}, the derivative of {result!r} by {name!r} is off by "
                f"{least[result]:.2g} from finite differences.",
                "start further from any jump or kink, make fewer steps, or use float64.",
            )
        ahead = [(weights[x] * tangents[x]).real for x in results]
        back = (gradient[name] * direction).real
        left, right = sum(x.sum(dtype=float) for x in ahead), back.sum(dtype=float)
        if not abs(left - right) <= 1000 * eps * sum(abs(x).sum() for x in [*ahead, back]):
            raise CheckError(
                f"after {trial}, ⟨Jv, w⟩ is {left}, but ⟨v, Jᵀw⟩ is {right}, with v in {name!r}.",
                "make fewer steps if the kernel magnifies rounding errors; otherwise this is a "
                "fault in Orthotope, so please report it.",
            )


def _direction(generator: np.random.Generator, like: Array) -> Array:
    real, imag = generator.uniform(-1, 1, (2, *like.shape))
    return np.asarray(real + 1j * imag if np.iscomplexobj(like) else real, like.dtype)


def _size(data: Array) -> float:
    return float(np.abs(data).mean()) or 1.0


def _error(found: Array, expected: Array, noise: float) -> float:
    """Relative to the larger. None if both are lost in rounding, as for a conserved sum."""
    size = max(np.abs(found).mean(), np.abs(expected).mean())
    return 0.0 if size <= 10 * noise else float(np.abs(found - expected).mean() / size)
