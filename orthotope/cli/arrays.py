"""Reads arrays from .npy and NetCDF files. Nothing is unpickled."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import BadFileError
from ..runtime.engines.layout_views import joined
from ..runtime.intake import Labelled, labelled
from .spelling import name_among


def read_npy(path: Path) -> Labelled:
    try:
        # A map tests the length before anything is allocated, and cannot hold objects.
        return Labelled(np.asarray(np.lib.format.open_memmap(path, mode="r")))
    except Exception as error:  # the header's parser has no one class of error
        raise BadFileError(
            f"{path} cannot be read as a .npy file of numbers ({error}).",
            "write it with numpy.save, from an array of numbers.",
        ) from None


def read_netcdf(path: Path, variable: str | None, usual: str) -> Labelled:
    """Without a `variable`: the one with the usual name, or else the only one."""
    import netCDF4

    try:
        with netCDF4.Dataset(path.absolute()) as file:
            _check_length(file, path)
            parts = [file.variables.get(f"{variable or usual}_{x}") for x in ("real", "imag")]
            if None not in parts and (variable or usual) not in file.variables:
                return _complex(*map(labelled, parts))
            return labelled(file.variables[_variable(file, variable, usual, path)])
    except BadFileError:
        raise
    except (AttributeError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise BadFileError(
            f"{path} cannot be read as NetCDF ({getattr(error, 'strerror', None) or error}).",
            "name a whole NetCDF file, or one that ends in .npy or .rle.",
        ) from None


def _complex(real: Labelled, imag: Labelled) -> Labelled:
    if real.dimensions != imag.dimensions:
        raise ValueError(f"{real.name} and {imag.name} have different dimensions")
    mask = np.ma.getmaskarray(real.values) | np.ma.getmaskarray(imag.values)
    return replace(real, values=np.ma.array(joined(real.values, imag.values), mask=mask))


def _variable(file: Any, name: str | None, usual: str, path: Path) -> str:
    listed = (str(getattr(each, "coordinates", "")) for each in (file, *file.variables.values()))
    coordinates = {*file.dimensions, *" ".join(listed).split()}
    data: list[str] = [each for each in file.variables if each not in coordinates]
    if name is None and usual not in file.variables and len(data) == 1:
        return data[0]
    try:
        return name_among(name or usual, file.variables, "variable")
    except KeyError:
        raise BadFileError(
            f"{path} has no variable {name or usual!r}.",
            f"write {path}:NAME, with one of {', '.join(data or file.variables)}.",
        ) from None


def _check_length(file: Any, path: Path) -> None:
    """The library would read the lost end of a classic file as zeros."""
    with open(path, "rb") as stream:
        magic = stream.read(4)
    if magic[:3] != b"CDF":
        return
    data = sum(math.prod(x.shape) * x.dtype.itemsize for x in file.variables.values())
    if _header_bytes(file, magic[3]) + data > path.stat().st_size:
        raise BadFileError(f"{path} has been cut short.", "copy it again from its source.")


def _header_bytes(file: Any, version: int) -> int:
    """The least that the header of a classic file with these contents can take."""
    count, offset = (8 if version == 5 else 4), (4 if version == 1 else 8)

    def counted(value: Any) -> int:
        is_text = isinstance(value, str)  # in which U+FFFD may stand for a single byte
        size = len(value.replace("\ufffd", "?").encode()) if is_text else np.asarray(value).nbytes
        return count + -(-size // 4) * 4

    def attributes(owner: Any) -> int:
        return (
            4 + count + sum(counted(k) + 4 + counted(owner.getncattr(k)) for k in owner.ncattrs())
        )

    dimensions = sum(counted(name) + count for name in file.dimensions)
    variables = sum(
        counted(name) + count * (2 + x.ndim) + attributes(x) + 4 + offset
        for name, x in file.variables.items()
    )
    return 3 * (4 + count) + dimensions + attributes(file) + variables
