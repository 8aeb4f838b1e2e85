"""Zarr: a folder with a file for each chunk, so that ranks can write side by side.

Readers take every shape from the metadata in the folder's own zarr.json. That is replaced last, so
a snapshot appears whole or not at all.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec
from zarr.errors import ContainsArrayError
from zarr.storage import LocalStore

from ...errors import FileError
from ..state import Block
from .atomic import owned, replacing, writing_errors
from .schema import Declaration, Variable
from .writer import Writer

_METADATA = "zarr.json"
_EVERY_CHUNK = {"write_empty_chunks": True}  # so that one which is absent has been lost


class Folder(LocalStore):  # type: ignore[misc]
    """Its files survive a power cut. When it is only read, a lost chunk is not taken for zeros."""

    async def set(self, key: str, value: Any) -> None:
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(draft := path.with_name(f".{path.name}.part"), "wb") as file:
            file.write(value.as_numpy_array().data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)

    async def get(self, key: str, *arguments: Any, **options: Any) -> Any:
        found = await super().get(key, *arguments, **options)
        if found is None and self.read_only and key.split("/")[1:2] == ["c"]:
            raise FileNotFoundError(f"it lacks the chunk {key}")
        return found


class Store:
    """A group, with the part of h5netcdf's interface that we use."""

    def __init__(self, path: Path, read_only: bool = False) -> None:
        self._folder = Folder(path.absolute(), read_only=read_only)
        group = zarr.open_group(self._folder, mode="r" if read_only else "r+", zarr_format=3)
        self.attrs = dict(group.attrs)
        self.variables = {name: _Stored(array) for name, array in group.arrays()}
        self.dimensions = {name for x in self.variables.values() for name in x.dimensions}

    def __getitem__(self, name: str) -> _Stored:
        return self.variables[name]

    def resize_dimension(self, name: str, size: int) -> None:
        """No reader sees it until `commit`."""
        for each in self.variables.values():
            if each.dimensions[:1] == (name,):
                each.shape = (size, *each.shape[1:])

    def commit(self) -> None:
        resized = [x for x in self.variables.values() if x.shape != x.on_disk.shape]
        for each in resized:
            each.array.update_attributes({})  # which stores all of its metadata
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
            zarr.consolidate_metadata(self._folder, zarr_format=3)
        for each in (each for each in resized if each.shape < each.on_disk.shape):
            each.on_disk.resize(each.shape)  # which deletes the chunks beyond


class _Stored:
    def __init__(self, array: Any) -> None:
        self.on_disk, self.shape, self.dtype = array, tuple(array.shape), array.dtype
        self.dimensions = tuple(array.metadata.dimension_names or ())
        self.attrs, self.chunks = dict(array.attrs), array.chunks

    @property
    def array(self) -> Any:
        """With the shape that it is to have."""
        metadata = self.on_disk.metadata.update_shape(self.shape)
        return zarr.Array(zarr.AsyncArray(metadata, self.on_disk.store_path, _EVERY_CHUNK))

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self.on_disk[index])

    def __setitem__(self, index: Any, data: Any) -> None:
        self.array[index] = data


class _Writer(Writer):
    is_for_all = True

    def __init__(self, path: Path, folder: Path) -> None:
        super().__init__(Store(folder))
        self._path, self._folder = path, folder.absolute()

    def put(self, variable: Variable, place: Block, data: Any) -> None:
        if not self._folder.is_dir():
            raise FileError(
                f"not every rank can see the folder in which {self._path} is written.",
                "write to a file system that all nodes share, or to NetCDF, which one rank writes.",
            )
        with writing_errors(self._path):
            super().put(variable, place, data)


@contextmanager
def new_store(
    path: Path,
    declarations: Iterable[Declaration],
    attributes: Mapping[str, Any],
    keeps: Callable[[Path], bool],
) -> Iterator[Writer]:
    def is_kept(old: Path) -> bool:
        return keeps(old) or not any((old / name).is_file() for name in (_METADATA, ".zgroup"))

    with replacing(path, is_kept, is_folder=True) as new:
        group = zarr.create_group(Folder(new), zarr_format=3, attributes=_plain(attributes))
        for each in declarations:
            _declare(group, each, path)
        yield (writer := _Writer(path, new))
        writer.file.commit()


@contextmanager
def old_store(path: Path) -> Iterator[Writer]:
    with owned(path, is_folder=True):
        yield (writer := _Writer(path, path))
        writer.file.commit()


def _declare(group: Any, variable: Declaration, path: Path) -> None:
    refusal = FileError(
        f"{path} cannot hold {variable.name!r}, because Zarr needs a folder of that name.",
        "rename it, or write NetCDF. Some disks do not tell capitals from small letters.",
    )
    if "\\" in variable.name or variable.name == _METADATA:
        raise refusal
    try:
        array = group.create_array(
            variable.name,
            shape=variable.shape,
            dtype=variable.dtype,
            chunks=variable.chunk or tuple(max(size, 1) for size in variable.shape),
            compressors=[Crc32cCodec()],
            dimension_names=variable.dimensions,
            attributes=_plain(variable.attributes),
            config=_EVERY_CHUNK,
        )
    except ContainsArrayError:
        raise refusal from None
    if variable.data is not None:
        array[...] = variable.data


def _plain(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON can hold them."""
    return {k: x if isinstance(x, str) else np.asarray(x).tolist() for k, x in attributes.items()}
