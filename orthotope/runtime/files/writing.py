"""Writes checkpoints, and series of snapshots."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from ...builder.errors import BadFileError, WrongTypeError
from ...builder.statics import Static
from ..interrupts import interrupts_deferred, interrupts_raise
from ..state import State
from . import drafts, reading
from .schema import CHECKSUM, TIME, Schema, Variable, checksum

Opening = Callable[[], AbstractContextManager["_Writer"]]


def save(
    state: State, path: object, notes: Mapping[str, Any] | None = None, overwrite: bool = False
) -> None:
    """`notes` become attributes of the file."""
    target = drafts.as_path(path)
    state.agree("save")
    schema = Schema(state.program, state.grid, state.program.statics, "checkpoint")
    schema.attributes |= notes or {}
    _write(state, schema, partial(_new_file, target, schema, ()))


class Series:
    """A file of snapshots along a time dimension. `Simulation.series` makes one."""

    def __init__(
        self,
        state: State,
        path: object,
        statics: Sequence[Static],
        resume: bool,
        overwrite: bool = False,
    ) -> None:
        self._state, self._path = state, drafts.as_path(path).absolute()
        self._schema = Schema(state.program, state.grid, statics, "series")
        self._resume, self._started = resume, False

    def append(self, time: float | None = None) -> None:
        """Adds the present state. `time` defaults to the scalar "time", or else counts from 0."""
        if time is not None and not (isinstance(time, Real) and math.isfinite(time)):
            raise WrongTypeError(f"a snapshot's time cannot be {time!r}.", "pass a finite number.")
        self._state.agree("append to a series")
        for static in self._state.program.statics:
            if time is None and static.name == TIME and static.is_scalar:
                time = np.asarray(self._state.gather(static, ())).item()
        _write(self._state, self._schema, partial(self._record, time))
        self._started = True

    @contextmanager
    def _record(self, time: float | None) -> Iterator[_Writer]:
        is_new = not self._started and not (self._resume and self._path.exists())
        if not is_new:
            with reading.opened(self._path) as file:
                reading.check(file, self._schema, self._path)
        opening = _new_file(self._path, self._schema, (TIME,)) if is_new else _old_file(self._path)
        with opening as writer:
            times = writer.file[TIME][:]
            number = len(times)
            if not self._started and time is not None:  # what a lost run wrote gives way
                number = int(np.argmax([*(times >= time), True]))
                if not (np.diff(times[number:]) > 0).all():
                    raise BadFileError(
                        f"the times in {self._path} do not increase, so {time} does not tell "
                        "which snapshots to keep. Nothing was changed.",
                        "go on in a series with another name.",
                    )
            writer.file.resize_dimension(TIME, number + 1)
            writer.file[TIME][number] = number if time is None else time
            writer.record = (number,)
            yield writer

    def __repr__(self) -> str:
        names = [each.static.name for each in self._schema.variables]
        return f"<series of {names} in {self._path}>"


class _Writer:
    def __init__(self, file: Any, draft: drafts.Draft) -> None:
        self.file, self._draft = file, draft
        self.record: tuple[int, ...] = ()

    def put(self, variable: Variable, place: tuple[slice, ...], data: Any) -> None:
        stored, data = self.file[variable.name], data.astype(variable.dtype, copy=False)
        stored[(*self.record, *place)] = data
        if not stored.dimensions:
            stored.attrs[CHECKSUM] = checksum(data)
        self._draft.check()


def _write(state: State, schema: Schema, opening: Opening) -> None:
    def put(variable: Variable, place: tuple[slice, ...], data: Any) -> None:
        # A failure closes the file within the leader's turn, so that all ranks hear of it.
        with stack.pop_all() as closing:
            writers[0].put(variable, place, data)
            stack.push(closing.pop_all())

    # HDF5 calls back into Python, where Ctrl-C would be lost.
    may_stop, writers = interrupts_raise() and state.is_alone, list[_Writer]()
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
def _new_file(path: Path, schema: Schema, outer: tuple[str, ...]) -> Iterator[_Writer]:
    import h5netcdf

    with drafts.creating(path) as draft, h5netcdf.File(draft, "w") as file:
        sizes = {name: len(values) for name, values in schema.coordinates.items()}
        for each in schema.variables:
            sizes |= zip(each.dimensions, each.shape, strict=True)
        file.dimensions = dict.fromkeys(outer) | sizes
        _describe(file, schema.attributes)
        for name in outer:
            _describe(file.create_variable(name, outer, float, chunks=(512,)), {"axis": "T"})
        for name, values in schema.coordinates.items():
            if values.start:  # or else readers count the same way
                file.create_variable(name, (name,), data=np.arange(values.start, values.stop))
        for each in schema.variables:
            chunk = (1,) * len(outer) + each.chunk
            storage = {"chunks": chunk, "fletcher32": True} if chunk else {}
            dimensions = (*outer, *each.dimensions)
            _describe(
                file.create_variable(each.name, dimensions, each.dtype, **storage), each.attributes
            )
        yield _Writer(file, draft)


@contextmanager
def _old_file(path: Path) -> Iterator[_Writer]:
    import h5netcdf

    with drafts.amending(path) as draft, h5netcdf.File(draft, "r+") as file:
        yield _Writer(file, draft)


def _describe(target: Any, attributes: Mapping[str, Any]) -> None:
    """Text is stored as characters, which more readers know than NetCDF-4's strings."""
    for name, value in attributes.items():
        target.attrs[name] = np.bytes_(value) if isinstance(value, str) else value
