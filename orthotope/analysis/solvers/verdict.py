"""The errors with which a solver ends, if it has not solved its equations."""

from __future__ import annotations

import math

import numpy as np

from ...builder.functions import cast, require
from ...builder.ir.failures import PER_DECADE, SIZE, Failure
from ...builder.ir.program import Kernel
from ...builder.values import elementwise
from ...errors import ConvergenceError
from .stopping import Stopping
from .system import System
from .workshop import Workshop


def verdict(shop: Workshop, system: System, stopping: Stopping) -> Kernel:
    solver, norm, target = shop.solver, stopping.norm, stopping.target
    name = repr(solver.title)
    reached = f"Its residual is {SIZE}, and had to reach {SIZE}."
    elsewhere = "take a smaller dt" if solver.is_step else "start it nearer to a solution"
    near, or_else = (
        ("", "") if shop.jacobian.is_linear else (" near its start", f"; or {elsewhere}")
    )
    looser = "leave out rtol, which may ask for more than rounding allows; or "
    regions = (
        "where land leaves basins with no fixed level, the result must not depend on that level"
        if solver.is_derived
        else "check the signs in its equations, and that each separate region has a solution"
    )
    is_small = norm <= target if solver.is_strict else (norm <= target) | stopping.was_noise
    # Each has the test that rules it out, and the numbers in its message.
    cases = [
        (
            norm < math.inf,
            f"the residual of {name} is not finite, even at the start.",
            "look for a NaN or a division by zero in what it reads, and start the unknown where "
            "the residual is defined. Mask land with om.where, since 0 times NaN is NaN.",
            (),
        ),
        (
            system.is_finite,
            f"the residual of {name} has no finite derivative at the values that it has reached.",
            "keep each square root or division away from zero, as in om.sqrt(x + 1e-12); "
            f"or {elsewhere}.",
            (),
        ),
        (
            stopping.is_compatible(),
            f"{name} has no solution{near}: no change to the unknown affects its residual in some "
            f"cells, or on average. {reached}",
            "where no wall fixes the unknown, the sources must add up to zero, weighted by volume "
            "if the cells differ. On land they must vanish. If they miss that only by rounding, "
            f"pass an atol{or_else}.",
            (norm, target),
        ),
        (
            stopping.iterations < solver.steps,
            f"{name} has not converged in {solver.steps} iteration(s). {reached}",
            f"{regions}; or allow it more steps, or a larger rtol.",
            (norm, target),
        ),
        (
            ~is_small,
            f"{name} does not settle: its residual hardly depends on the unknown. Its last "
            f"correction had a norm of {SIZE}, and the unknown one of {SIZE}.",
            f"use float64 if it is in float32; or {elsewhere if solver.is_step else regions}.",
            (stopping.change, stopping.size),
        ),
        (
            False,
            f"{name} makes no more progress. {reached}",
            f"{looser if solver.is_strict else ''}{regions}{or_else}.",
            (norm, target),
        ),
    ]
    value, is_earlier = norm, stopping.is_solved
    for holds, cause, fix, numbers in cases:
        sizes = (np.rint(np.log10(elementwise("fmin", x, 1e300)) * PER_DECADE) for x in numbers)
        failure = Failure(ConvergenceError, cause, fix, solver.at)
        value = require(value, is_earlier | holds, failure, *(cast(x, int) for x in sizes))
        is_earlier = is_earlier | ~cast(holds, bool)
    return shop.kernel("verdict", norm.gets(value))
