"""What other libraries' arrays say about their numbers: names, and which cells are missing."""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...builder.ir.statics import Static
from ...errors import BadFileError, WrongValueError

_MASKING = {"_FillValue", "missing_value", "valid_range", "valid_min", "valid_max"}


@dataclass(frozen=True)
class Labelled:
    values: Any  # perhaps a masked array
    name: str = ""
    dimensions: tuple[str, ...] = ()  # none, if they have no names
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of entries, by dimension
    # From the attribute that our files have, if there is no coordinate to say what it means.
    components: tuple[str, ...] = ()
    is_as_written: bool = True  # or else it may have been reordered since
    falling: frozenset[str] = frozenset()  # the dimensions whose coordinates do


def labelled(x: Any) -> Labelled:
    if is_xarray(x):
        along = {str(k): v for k, v in getattr(x, "coords", {}).items() if k in x.dims}
        coordinates = {key: (each.values, each.attrs) for key, each in along.items()}
        found = _described(_undecoded(x), getattr(x, "name", ""), x.dims, coordinates, x.attrs)
        return replace(found, is_as_written=False)
    if hasattr(x, "ncattrs") and hasattr(x, "shape"):
        return _from_netcdf(x)
    return Labelled(x)


def is_xarray(x: Any) -> bool:
    xarray = sys.modules.get("xarray")  # slow to import, and nobody has its arrays until then
    return xarray is not None and isinstance(x, xarray.DataArray | xarray.Variable)


def _undecoded(x: Any) -> Any:
    """xarray reads integers that have a fill value as floats, even if none is missing."""
    stored = np.dtype(x.encoding.get("dtype", x.dtype))
    if stored.kind in "iu" and x.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            whole = x.values.astype(stored)
        if stored.itemsize < 8 and np.array_equal(whole, x.values):
            return whole
    return x.data


def unmasked(array: Any, static: Static) -> Any:
    if type(array) is np.ndarray or not isinstance(array, np.ndarray):
        return array
    if np.ma.is_masked(array):
        raise WrongValueError(
            f"the data for {static.name!r} has {np.ma.getmask(array).sum()} masked cell(s).",
            "give them a value, as in np.ma.filled(x[...], 0).",
        )
    return np.asarray(array)


def _described(
    values: Any,
    name: object,
    dimensions: tuple[object, ...],
    coordinates: Mapping[str, tuple[Any, Mapping[str, Any]]],  # each with its attributes
    attributes: Mapping[str, Any],
) -> Labelled:
    labels, falling = {}, set()
    for key, (entries, own) in coordinates.items():
        if entries.dtype.kind in "iuf" and (entries[:1] > entries[-1:]).any():
            falling.add(key)
        if entries.dtype.kind in "OSU":
            labels[key] = _texts(entries)
        elif (names := _names(own)) and set(entries.tolist()) <= set(range(len(names))):
            labels[key] = tuple(names[int(k)] for k in entries)
    found = Labelled(values, str(name), tuple(map(str, dimensions)), labels, _names(attributes))
    return replace(found, falling=frozenset(falling))


def _names(attributes: Mapping[str, Any]) -> tuple[str, ...]:
    try:
        return tuple(map(str, json.loads(attributes["components"])))
    except (KeyError, TypeError, ValueError):  # other programs may use the word too
        return ()


def _texts(coordinate: Any) -> tuple[str, ...]:
    """A classic file holds each as a row of characters, which Fortran pads with blanks."""
    items = (b"".join(x) if isinstance(x, list) else x for x in np.asarray(coordinate).tolist())
    return tuple(x.decode(errors="replace").strip() if type(x) is bytes else str(x) for x in items)


def _from_netcdf(variable: Any) -> Labelled:
    values, attributes = _decoded(variable), variable.__dict__  # netCDF4 keeps them there
    file = variable.group() if hasattr(variable, "group") else None  # not if it spans files
    if values.dtype.kind in "iu" and hasattr(file, "orthotope_format"):
        # Every cell of ours is written, even if it equals NetCDF's default fill.
        values = values if _MASKING & attributes.keys() else np.asarray(values)
    if values.dtype == np.int8 and str(attributes.get("dtype")) == "bool":
        values = values.astype(bool)
    others = file.variables if file is not None else {}
    coordinates = {
        key: (others[key][...], others[key].__dict__)
        for key in variable.dimensions
        if key in others
    }
    return _described(values, variable.name, variable.dimensions, coordinates, attributes)


def _decoded(variable: Any) -> Any:
    """netCDF4 masks and scales, but only warns of an attribute that it cannot apply."""
    with warnings.catch_warnings(record=True) as heard, np.errstate(over="warn"):
        warnings.simplefilter("always")
        values = np.asanyarray(variable[...])
    faults = [str(each.message) for each in heard if each.category is UserWarning]
    if any(each.category is RuntimeWarning for each in heard) and np.isinf(values).any():
        faults.append("its scale_factor or add_offset makes it overflow")
    if np.dtype(variable.dtype).kind == "f" and values.dtype.kind != "f":
        faults.append("its integer scale_factor would cut off its fractions")
    if values.dtype.kind in "iu" and _wraps(variable, values):
        faults.append("its integer scale_factor or add_offset makes it wrap round")
    if faults:
        fault = " ".join(faults[0].removeprefix("WARNING:").rstrip(".").split())
        raise BadFileError(
            f"netCDF4 cannot decode {variable.name!r}: {fault}.",
            "correct the attribute's type or value in the file, or delete it, as with ncatted.",
        )
    return values


def _wraps(variable: Any, unpacked: Any) -> bool:
    scale, offset = getattr(variable, "scale_factor", 1), getattr(variable, "add_offset", 0)
    if (scale, offset) == (1, 0) or not getattr(variable, "scale", False):
        return False
    variable.set_auto_scale(False)
    try:
        packed = np.asarray(variable[...])
    finally:
        variable.set_auto_scale(True)
    if str(getattr(variable, "_Unsigned", "")).lower() == "true":
        packed = packed.view(f"u{packed.itemsize}")
    return not np.ma.allclose(packed * float(scale) + float(offset), unpacked)
