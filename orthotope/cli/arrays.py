"""Reads an array from a file, in the format that its name tells. Nothing is unpickled."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import BadFileError, OrthotopeError, WrongValueError, needs_extra
from ..runtime.engines.layout_views import joined
from ..runtime.files.formats import is_zarr, zarr_format
from ..runtime.files.owners import standing
from ..runtime.intake import Labelled, labelled
from .spelling import name_among
from .text_grids import read_text

_TEXTS = (".csv", ".tsv", ".txt")


def read_array(
    path: Path, variable: str | None, usual: str, shape: tuple[int | None, ...]
) -> Labelled:
    """Without a `variable`: the one with the usual name, or else the only one.

    The `shape` that is wanted tells labels from data in a text.
    """
    suffix = path.suffix.lower()
    if suffix in (".npy", ".rle", *_TEXTS) and variable is not None:
        raise WrongValueError(f"{path} has no variables.", f"leave out ':{variable}'.")
    if suffix in _TEXTS:
        return Labelled(read_text(path, shape))
    if suffix == ".npy":
        return _read_npy(path)
    reader = _read_npz if suffix == ".npz" else _read_zarr if is_zarr(path) else _read_netcdf
    return reader(_Choice(path, variable, usual))


class _Choice(NamedTuple):
    path: Path
    variable: str | None
    usual: str

    def among(
        self, names: Collection[str], coordinates: Collection[str], read: Callable[[str], Labelled]
    ) -> Labelled:
        name, data = self.variable or self.usual, [x for x in names if x not in coordinates]
        parts = [f"{name}_{part}" for part in ("real", "imag")]
        if name not in names and all(each in names for each in parts):
            return _complex(*map(read, parts))
        if self.variable is None and name not in names and len(data) == 1:
            return read(data[0])
        try:
            name = name_among(name, names, "variable")
        except KeyError:
            raise BadFileError(
                f"{self.path} has no variable {name!r}.",
                f"write {self.path}:NAME, with one of {', '.join(data or names)}.",
            ) from None
        return read(name)


@contextmanager
def _reading(path: Path, form: str, fix: str) -> Iterator[None]:
    try:
        yield
    except (OrthotopeError, MemoryError):
        raise
    except Exception as error:  # no library has one class of error
        cause = getattr(error, "strerror", None) or error
        raise BadFileError(f"{path} cannot be read as {form} ({cause}).", fix) from None


def _read_npy(path: Path) -> Labelled:
    with _reading(path, "a .npy file of numbers", "write it with numpy.save, from such an array."):
        # A map tests the length before anything is allocated, and cannot hold objects.
        return Labelled(np.asarray(np.lib.format.open_memmap(path, mode="r")))


def _read_npz(choice: _Choice) -> Labelled:
    with (
        _reading(choice.path, "a .npz file of numbers", "write it with numpy.savez."),
        open(choice.path, "rb") as stream,
        np.lib.npyio.NpzFile(stream) as file,
    ):
        return choice.among(file.files, (), lambda name: Labelled(np.asarray(file[name])))


def _read_netcdf(choice: _Choice) -> Labelled:
    import netCDF4

    fix = "name a whole NetCDF file, or one that ends in .npy, .npz, .csv, .txt, .zarr or .rle."
    with _reading(choice.path, "NetCDF", fix), netCDF4.Dataset(choice.path.absolute()) as file:
        _check_length(file, choice.path)
        listed = (str(getattr(x, "coordinates", "")) for x in (file, *file.variables.values()))
        coordinates = {*file.dimensions, *" ".join(listed).split()}
        return choice.among(file.variables, coordinates, lambda name: labelled(file[name]))


def _read_zarr(choice: _Choice) -> Labelled:
    with needs_extra():
        import xarray
        import zarr

    def by_itself(name: str) -> Any:
        """xarray opens no array that lacks a group, or names for its dimensions."""
        array = arrays[name]
        dimensions = named.get(name) or [f"dim_{k}" for k in range(array.ndim)]
        return xarray.Variable(dimensions, array[...], dict(array.attrs))

    def read(name: str) -> Labelled:
        group, slash, own = name.rpartition("/")
        if arrays[name] is root or name not in named:
            variables = {own: by_itself(name)}
        else:
            is_ours = "orthotope_format" in root.attrs and root.metadata.zarr_format == 3
            store = zarr_format().Folder(folder, read_only=True) if is_ours else folder
            is_listed = root.metadata.consolidated_metadata is not None
            opened = xarray.backends.ZarrStore.open_group(
                store, mode="r", group=group or None, consolidated=is_listed
            )
            used = (x for x in (own, *named[name]) if group + slash + x in named)
            variables = {x: opened.open_store_variable(x) for x in used}
        raw = xarray.Dataset(variables)
        decoded = xarray.decode_cf(raw, decode_times=False, decode_timedelta=False)
        return _masked(raw[own], decoded[own])

    fix = "name a whole store. To save one of ours again in xarray, pass write_empty_chunks=True."
    with _reading(choice.path, "Zarr", fix):
        root = zarr.open(folder := standing(choice.path).absolute(), mode="r")
        members = (
            root.members(max_depth=None) if isinstance(root, zarr.Group) else [(choice.usual, root)]
        )
        arrays = {name: x for name, x in members if isinstance(x, zarr.Array)}
        named = {name: x for name, array in arrays.items() if (x := _dimensions(array)) is not None}
        listed = (str(x.attrs.get("coordinates", "")).split() for x in (root, *arrays.values()))
        return choice.among(arrays, {*itertools.chain(*named.values(), *listed)}, read)


def _dimensions(array: Any) -> Any:
    """Their names, or None."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return names if names and all(names) else None if array.ndim else ()


def _masked(raw: Any, decoded: Any) -> Labelled:
    """By the rules of NetCDF. xarray would turn integers into floats, and heed no range."""
    notes, numbers = raw.attrs, raw.values
    is_plain = not {"scale_factor", "add_offset", "_Unsigned", "dtype"} & notes.keys()
    mask = np.zeros(raw.shape, bool)
    for fill in (
        x for name in ("_FillValue", "missing_value") for x in np.ravel(notes.get(name, ()))
    ):
        mask |= np.isnan(numbers) if np.isnan(fill) else numbers == fill.astype(raw.dtype)
    low, high = notes.get("valid_range", (notes.get("valid_min"), notes.get("valid_max")))
    mask |= (low is not None and numbers < low) | (high is not None and numbers > high)
    found = labelled(raw if is_plain else decoded)
    return replace(found, values=np.ma.array(found.values, mask=mask), is_as_written=True)


def _complex(real: Labelled, imag: Labelled) -> Labelled:
    if real.dimensions != imag.dimensions:
        raise ValueError(f"{real.name} and {imag.name} have different dimensions")
    mask = np.ma.getmaskarray(real.values) | np.ma.getmaskarray(imag.values)
    return replace(real, values=np.ma.array(joined(real.values, imag.values), mask=mask))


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
