"""The state as an xarray dataset."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...builder.ir.statics import Static
from ..state import State
from .schema import Schema


def to_xarray(state: State, read: Callable[[Static], Any]) -> Any:
    import xarray

    schema = Schema(state.program, state.grid, state.program.statics, "snapshot")
    coordinates: dict[str, Any] = {
        name: np.arange(len(x)) for name, x in schema.coordinates.items()
    }
    for each in schema.variables:
        if each.static.components and each.static.components.names:
            coordinates[each.dimensions[0]] = list(each.static.components.names)
    data = {each.name: (each.dimensions, np.array(read(each.static))) for each in schema.variables}
    return xarray.Dataset(data, coordinates, {"machine": state.program.owner.name})
