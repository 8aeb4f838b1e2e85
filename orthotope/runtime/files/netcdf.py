"""NetCDF-4: one file, which the leader alone reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..dimensions import TIME
from ..state import Block
from . import fills
from .amending import Draft, amending
from .atomic import replacing
from .schema import CHECKSUM, Schema, Variable, checksum, has_time
from .writer import Writer

_TIMES_IN_A_CHUNK = 512


class _Writer(Writer):
    def __init__(self, file: Any, draft: Draft) -> None:
        super().__init__(file)
        self._draft, self._masked = draft, set[Variable]()

    def put(self, variable: Variable, place: Block, data: Any) -> None:
        super().put(variable, place, data)
        if not (stored := self.stored[variable.key]).dimensions:
            stored.attrs[CHECKSUM] = checksum(data)
        if fills.would_be_masked(data, stored.attrs):
            self._masked.add(variable)
        self._draft.check()

    def finish(self) -> None:
        for each in self._masked:
            stored = self.stored[each.key]
            records = np.ndindex(stored.shape[: has_time(stored, self.file)])
            blocks = (stored[(*n, *each.place(block))] for n in records for block in each.blocks())
            if (fill := fills.unused(blocks, each.dtype)) is not None:
                stored.attrs[fills.FILL] = fill


@contextmanager
def new_file(
    path: Path, schema: Schema, notes: Mapping[str, Any], keeps: Callable[[Path], bool]
) -> Iterator[Writer]:
    import h5netcdf

    with replacing(path, keeps) as new, open(new, "r+b", buffering=0) as stream:
        with h5netcdf.File(draft := Draft(stream.fileno()), "w") as file:
            _declare(file, schema, notes)
            yield (writer := _Writer(file, draft))
            writer.finish()
        draft.secure()


@contextmanager
def old_file(path: Path, shrinks: bool) -> Iterator[Writer]:
    import h5netcdf

    with amending(path, shrinks) as draft, h5netcdf.File(draft, "r+") as file:
        yield (writer := _Writer(file, draft))
        writer.finish()


def _declare(file: Any, schema: Schema, notes: Mapping[str, Any]) -> None:
    sizes: dict[str, int | None] = {TIME: None} if schema.kind == "series" else {}
    sizes |= {name: len(each.entries) for name, each in schema.coordinates.items()}
    for variable in schema.variables:
        sizes |= zip(variable.dimensions, variable.shape, strict=True)
    file.dimensions = sizes
    _describe(file, {**notes, **schema.attributes})
    for each in schema.declarations():
        storage: dict[str, Any] = {"chunks": each.chunk, "fletcher32": True} if each.chunk else {}
        if each.chunk is None and each.data is None:
            storage = {"chunks": (_TIMES_IN_A_CHUNK,)}
        made = file.create_variable(each.name, each.dimensions, each.dtype, each.data, **storage)
        _describe(made, each.attributes)


def _describe(target: Any, attributes: Mapping[str, Any]) -> None:
    """Text is stored as characters, which more readers know than NetCDF-4's strings."""
    for name, value in attributes.items():
        is_plain = isinstance(value, str) and value.isascii()
        target.attrs[name] = np.bytes_(value) if is_plain else value
