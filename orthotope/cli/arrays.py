"""Reads arrays from .npy and NetCDF files. Nothing is unpickled."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ..builder.errors import BadFileError
from ..builder.operations import Array
from .spelling import name_among

_DEFAULT_FILL = 9.969209968386869e36  # NetCDF's, in floats that were masked or never written


def read_npy(path: Path) -> Array:
    try:
        # A map tests the length before anything is allocated, and cannot hold objects.
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except Exception as error:  # the header's parser has no one class of error
        raise BadFileError(
            f"{path} cannot be read as a .npy file of numbers ({error}).",
            "write it with numpy.save, from an array of numbers.",
        ) from None


def read_netcdf(path: Path, variable: str | None, usual: str) -> Array:
    """Without a `variable`: the one with the usual name, or else the only one."""
    import xarray

    try:
        with xarray.open_dataset(path.absolute(), engine="netcdf4", decode_cf=False) as raw:
            _check_length(raw, path)
            file = xarray.decode_cf(raw, decode_times=False, decode_timedelta=False)
            if variable is None and usual not in file.variables and len(file.data_vars) == 1:
                (variable,) = file.data_vars
            found = file[_variable(file, variable or usual, path)].load()
    except BadFileError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise BadFileError(
            f"{path} cannot be read as NetCDF ({getattr(error, 'strerror', None) or error}).",
            "name a whole NetCDF file, or one that ends in .npy or .rle.",
        ) from None
    data, encoding = np.asarray(found), found.encoding
    if data.dtype.kind != "f":
        return data
    is_masked = bool(encoding.keys() & {"_FillValue", "missing_value"})
    if missing := ((data == _DEFAULT_FILL) | (np.isnan(data) & is_masked)).sum():
        raise BadFileError(
            f"{found.name!r} in {path} has {missing} missing value(s).",
            "fill them first, as with xarray's fillna.",
        )
    if is_masked and not encoding.keys() & {"scale_factor", "add_offset"}:
        return data.astype(encoding["dtype"])  # integers came back as floats
    return data


def _variable(file: Any, name: str, path: Path) -> str:
    try:
        return name_among(name, file.variables, "variable")
    except KeyError:
        raise BadFileError(
            f"{path} has no variable {name!r}.",
            f"write {path}:NAME, with one of {', '.join(file.data_vars or file.variables)}.",
        ) from None


def _check_length(raw: Any, path: Path) -> None:
    """The library would read the lost end of a classic file as zeros."""
    with open(path, "rb") as stream:
        magic = stream.read(4)
    if magic[:3] == b"CDF" and _header_bytes(raw, magic[3]) + raw.nbytes > path.stat().st_size:
        raise BadFileError(f"{path} has been cut short.", "copy it again from its source.")


def _header_bytes(raw: Any, version: int) -> int:
    """The least that the header of a classic file with these contents can take."""
    count, offset = (8 if version == 5 else 4), (4 if version == 1 else 8)

    def counted(value: Any) -> int:
        is_text = isinstance(value, str)  # in which U+FFFD may stand for a single byte
        size = len(value.replace("\ufffd", "?").encode()) if is_text else np.asarray(value).nbytes
        return count + -(-size // 4) * 4

    def attributes(found: Any) -> int:
        return 4 + count + sum(counted(name) + 4 + counted(x) for name, x in found.items())

    dimensions = sum(counted(name) + count for name in raw.sizes)
    variables = sum(
        counted(name) + count * (2 + x.ndim) + attributes(x.attrs) + 4 + offset
        for name, x in raw.variables.items()
    )
    return 3 * (4 + count) + dimensions + attributes(raw.attrs) + variables
