"""Opens a checkpoint or a series in the format that its path asks for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

from ...errors import BadFileError, FileError, MissingFileError, OrthotopeError, needs_extra
from ..interrupts import interrupts_deferred
from . import netcdf
from .owners import standing
from .schema import Schema
from .writer import Writer

_HDF5 = b"\x89HDF\r\n\x1a\n"
_HEADER = 96  # bytes, which tell the length of the whole


def is_zarr(path: Path) -> bool:
    """A plain file of such a name stays NetCDF."""
    return path.suffix.lower() == ".zarr" and not path.is_file()


def zarr_format() -> ModuleType:
    with needs_extra():
        from . import zarr_stores

    return zarr_stores


def new_file(
    path: Path,
    schema: Schema,
    counts: Sequence[int],
    notes: Mapping[str, Any],
    keeps: Callable[[Path], bool],
) -> AbstractContextManager[Writer]:
    """`notes` become attributes of the file. See `replacing` for `keeps`."""
    if not is_zarr(path):
        return netcdf.new_file(path, schema, notes, keeps)
    opening: AbstractContextManager[Writer] = zarr_format().new_store(
        path, schema.declarations(counts), {**notes, **schema.attributes}, keeps
    )
    return opening


def old_file(path: Path, shrinks: bool = False) -> AbstractContextManager[Writer]:
    return zarr_format().old_store(path) if is_zarr(path) else netcdf.old_file(path, shrinks)


def opened(path: Path) -> AbstractContextManager[Any]:
    """For reading, with the interface of h5netcdf."""
    return nullcontext(_zarr_store(path)) if is_zarr(path) else _netcdf_file(path)


def _zarr_store(path: Path) -> Any:
    with _reading_errors(path):
        names = os.listdir(folder := standing(path))
    if "zarr.json" not in names:
        raise _foreign(path, "a Zarr store of version 3")
    with damage(path):
        return zarr_format().Store(folder, read_only=True)


@contextmanager
def _netcdf_file(path: Path) -> Iterator[Any]:
    import h5netcdf

    with ExitStack() as stack:
        with _reading_errors(path):
            start = (stream := stack.enter_context(open(path, "rb"))).read(len(_HDF5))
        if not _HDF5.startswith(start):
            raise _foreign(path, "a NetCDF-4 file")
        with damage(path, is_cut=stream.seek(0, 2) < _HEADER):
            file = stack.enter_context(h5netcdf.File(stream, "r"))
        yield file


def _foreign(path: Path, form: str) -> BadFileError:
    return BadFileError(
        f"{path} is not {form}, so Orthotope did not write it, or it is damaged.",
        "name a file from sim.save.",
    )


@contextmanager
def _reading_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"{path} cannot be read: {error.strerror}.", "check the path.") from None


@contextmanager
def damage(path: Path, is_cut: bool = False) -> Iterator[None]:
    try:
        with interrupts_deferred():
            yield
    except (OrthotopeError, MemoryError):
        raise
    except Exception as error:  # the libraries have no one class for what they cannot read
        cause = "has been cut short" if is_cut or "truncated" in str(error) else "is damaged"
        raise BadFileError(
            f"{path} {cause} ({error}).", "copy it again from its source, or use an earlier one."
        ) from None
