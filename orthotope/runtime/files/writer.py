"""Puts the state into a NetCDF file, a block at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..dimensions import TIME
from ..interrupts import interrupts_deferred, interrupts_raise
from ..state import Block, State
from . import fills
from .amending import Draft, amending
from .atomic import replacing
from .schema import CHECKSUM, Schema, Variable, checksum, has_time, stored_variables

_TIMES = {"standard_name": TIME, "axis": "T"}
_DATES = {"calendar": "standard", "units_metadata": "leap_seconds: none"}


class Writer:
    def __init__(self, file: Any, draft: Draft) -> None:
        self.file, self._draft = file, draft
        self.record: tuple[int, ...] = ()
        self._stored, self._masked = stored_variables(file), set[Variable]()

    def put(self, variable: Variable, place: Block, data: Any) -> None:
        """Of a series, what has no time comes with the first snapshot."""
        stored = self._stored[variable.key]
        record = self.record if has_time(stored, self.file) else ()
        if any(self.record) and not record:
            return
        stored[(*record, *place)] = data
        if not stored.dimensions:
            stored.attrs[CHECKSUM] = checksum(data)
        if fills.would_be_masked(data, stored.attrs):
            self._masked.add(variable)
        self._draft.check()

    def finish(self) -> None:
        for variable in self._masked:
            stored = self._stored[variable.key]
            records = np.ndindex(stored.shape[: has_time(stored, self.file)])
            blocks = (stored[(*n, *place)] for n in records for place, _ in variable.blocks())
            if (fill := fills.unused(blocks, variable.dtype)) is not None:
                stored.attrs[fills.FILL] = fill


def write(
    state: State, schema: Schema, opening: Callable[[], AbstractContextManager[Writer]]
) -> None:
    def put(variable: Variable, place: Block, data: Any) -> None:
        # A failure closes the file within the leader's turn, so that all ranks hear of it.
        with stack.pop_all() as closing:
            writers[0].put(variable, place, variable.of(data))
            stack.push(closing.pop_all())

    # HDF5 calls back into Python, where Ctrl-C would be lost.
    may_stop, writers = interrupts_raise() and state.is_alone, list[Writer]()
    with interrupts_deferred() as heard, ExitStack() as stack:
        stack.callback(writers.clear)
        state.lead(lambda: writers.append(stack.enter_context(opening())))
        for variable in schema.variables:
            for place, block in variable.blocks():
                if heard and may_stop:
                    raise KeyboardInterrupt
                state.lead(partial(put, variable, place, state.gather(variable.static, block)))
        state.lead(stack.close)


@contextmanager
def new_file(
    path: Path, schema: Schema, notes: Mapping[str, Any], keeps: Callable[[Path], bool]
) -> Iterator[Writer]:
    """`notes` become attributes of the file. See `replacing` for `keeps`."""
    import h5netcdf

    with replacing(path, keeps) as new, open(new, "r+b", buffering=0) as stream:
        with h5netcdf.File(draft := Draft(stream.fileno()), "w") as file:
            _declare(file, schema, notes)
            yield (writer := Writer(file, draft))
            writer.finish()
        draft.secure()


@contextmanager
def old_file(path: Path, shrinks: bool = False) -> Iterator[Writer]:
    import h5netcdf

    with amending(path, shrinks) as draft, h5netcdf.File(draft, "r+") as file:
        yield (writer := Writer(file, draft))
        writer.finish()


def _declare(file: Any, schema: Schema, notes: Mapping[str, Any]) -> None:
    outer = (TIME,) if schema.kind == "series" else ()
    sizes = {name: len(each.entries) for name, each in schema.coordinates.items()}
    for each in schema.variables:
        sizes |= zip(each.dimensions, each.shape, strict=True)
    file.dimensions = dict.fromkeys(outer) | sizes
    _describe(file, {**notes, **schema.attributes})
    for name in outer:
        times = file.create_variable(name, outer, float, chunks=(512,))
        _describe(times, _TIMES | (_DATES if schema.has_dates else {}) | schema.clock)
    for each in schema.variables:
        chunk = (1,) * each.has_time + each.chunk
        storage = {"chunks": chunk, "fletcher32": True} if chunk else {}
        dimensions = outer * each.has_time + each.dimensions
        _describe(
            file.create_variable(each.name, dimensions, each.dtype, **storage), each.attributes
        )
    # Data come last, so that the headers lie together, and one write can change them all.
    for name, along in schema.coordinates.items():
        if not isinstance(along.entries, range) or along.entries.start:  # or readers count alike
            _describe(file.create_variable(name, (name,), data=along.values), along.attributes)
    for each in schema.variables:
        # xarray keeps a coordinate, and reorders it with the data. More readers know numbers.
        if (names := each.attributes.get("components")) and each.part != "imag":
            own, numbers = each.dimensions[:1], np.arange(each.shape[0])
            notes = {"long_name": f"component of {each.static.name}", "components": names}
            _describe(file.create_variable(*own, own, data=numbers), notes)


def _describe(target: Any, attributes: Mapping[str, Any]) -> None:
    """Text is stored as characters, which more readers know than NetCDF-4's strings."""
    for name, value in attributes.items():
        is_plain = isinstance(value, str) and value.isascii()
        target.attrs[name] = np.bytes_(value) if is_plain else value
