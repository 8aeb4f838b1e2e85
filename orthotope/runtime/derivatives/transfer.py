"""Moves numbers between a simulation and one that computes its derivatives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...builder.ir.program import Routine, stored_by
from ...builder.ir.statics import Static
from ..engines.layout_views import joined

if TYPE_CHECKING:
    from ...simulation import Simulation

Duals = Mapping[Static, Static]
Values = Mapping[Static, Any]  # arrays on the host, or where the kernels run


def take_state(derived: Simulation, source: Simulation) -> None:
    wanted = set(derived._program.statics)
    for static in (static for static in source._program.statics if static in wanted):
        derived._copy(static, source)


def give_back(derived: Simulation, source: Simulation, routine: Routine) -> None:
    stored = stored_by(routine)
    for static in (static for static in source._program.statics if static in stored):
        source._copy(static, derived)


def set_duals(derived: Simulation, duals: Duals, values: Values, sign: int) -> None:
    """The others are zero, and so are all margins. `sign` goes with imaginary parts."""
    for dual in duals.values():
        derived._engine.assign(derived._engine.plane(dual), np.zeros((), dual.dtype))
    for static, data in values.items():
        parts = (data.real, sign * data.imag) if len(static.planes) > 1 else (data,)
        for plane, part in zip(static.planes, parts, strict=True):
            if plane in duals:
                xp = derived._engine.xp if hasattr(part, "__cuda_array_interface__") else np
                derived._assign(duals[plane], xp.asarray(part), margins=False)


def dual_of(static: Static, derived: Simulation, duals: Duals, sign: int) -> Any:
    """A new array, where the kernels run."""
    xp, shape = derived._home, derived._grid.shape_of(static, margins=False)
    real, *imag = (
        derived._snapshot(duals[plane]) if plane in duals else xp.zeros(shape, plane.dtype)
        for plane in static.planes
    )
    return joined(real, xp.asarray(sign * imag[0]), xp) if imag else real
