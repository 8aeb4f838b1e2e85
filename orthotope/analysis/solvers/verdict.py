"""The errors with which a solver ends, if it has not solved its equations."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ...builder.functions import cast, require
from ...builder.ir.failures import PER_DECADE, SIZE, Failure
from ...builder.ir.program import Kernel
from ...builder.values import elementwise
from ...errors import ConvergenceError
from .workshop import Variable, Workshop


class Outcome(NamedTuple):
    is_solved: Variable
    is_compatible: Any  # whether the unknowns have an effect on all of the residual
    iterations: Variable
    norm: Variable
    target: Variable


def verdict(shop: Workshop, outcome: Outcome) -> Kernel:
    solver, (is_solved, is_compatible, iterations, norm, target) = shop.solver, outcome
    is_linear, name = shop.jacobian.is_linear, repr(solver.title)
    reached = f"Its residual is {SIZE}, and had to reach {SIZE}."
    elsewhere = "take a smaller dt" if solver.is_step else "start it nearer to a solution"
    cases = [
        (
            norm < math.inf,
            f"the residual of {name} is not finite, even at the start.",
            "look for a NaN or a division by zero in what it reads, and start the unknown where "
            "the residual is defined. Mask land with om.where, since 0 times NaN is NaN.",
        ),
        (
            is_compatible,
            f"{name} has no solution{' near its start' * (not is_linear)}: no change to the "
            f"unknown affects its residual in some cells, or on average. {reached}",
            "where no wall fixes the unknown, the sources must add up to zero, and on land they "
            "must vanish. If they miss that only by rounding, pass an atol"
            + f"; or {elsewhere}" * (not is_linear)
            + ".",
        ),
        (
            iterations < solver.steps,
            f"{name} has not converged in {solver.steps} iteration(s). {reached}",
            "check the signs in its equations, and that each separate region has a solution; or "
            "allow it more steps, or a larger rtol.",
        ),
        (
            False,
            f"{name} makes no more progress. {reached}",
            "leave out rtol, which may ask for more than rounding allows; or " * solver.is_strict
            + "check that the equations have a solution"
            + f", and {elsewhere}" * (not is_linear)
            + ".",
        ),
    ]
    sizes = [
        cast(np.rint(np.log10(elementwise("fmin", x, 1e300)) * PER_DECADE), int)
        for x in (norm, target)
    ]
    value, is_earlier = norm, is_solved
    for holds, cause, fix in cases:
        failure = Failure(ConvergenceError, cause, fix, solver.at)
        value = require(value, is_earlier | holds, failure, *sizes[: cause.count(SIZE)])
        is_earlier = is_earlier | ~cast(holds, bool)
    return shop.kernel("verdict", norm.gets(value))
