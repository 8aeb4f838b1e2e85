"""The state as an xarray dataset."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...builder.ir.statics import Static
from ...errors import needs_extra
from ..dimensions import TIME
from ..state import State
from .schema import Schema


def to_xarray(state: State, read: Callable[[Static], Any]) -> Any:
    with needs_extra():
        import xarray

    schema = Schema(state.program, state.grid, state.program.statics, "snapshot")
    coordinates: dict[str, Any] = {
        name: (name, each.values, each.attributes) for name, each in schema.coordinates.items()
    }
    data = {}
    for each in schema.variables:
        data[each.name] = each.dimensions, np.array(read(each.static)), each.description
        if each.static.components and each.static.components.names:
            coordinates[each.dimensions[0]] = list(each.static.components.names)
    found = xarray.Dataset(data, coordinates, {"machine": state.program.owner.name})
    if TIME in data and schema.has_dates:
        return found.assign_coords({TIME: xarray.decode_cf(found[[TIME]])[TIME]})
    return found
