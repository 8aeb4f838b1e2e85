"""Writes checkpoints, and series of snapshots."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from ...builder.ir.statics import Static
from ...errors import FileError, FileInTheWayError, WrongTypeError
from ..dimensions import TIME
from ..state import Digests, State
from . import atomic, history, reading
from .formats import damage, is_zarr, new_file, old_file, opened
from .owners import owning
from .schema import Schema, attributes, has_time, index, stored_variables
from .writer import Writer, write


def save(
    state: State, path: object, notes: Mapping[str, Any] | None = None, overwrite: bool = False
) -> None:
    """`notes` become attributes of the file."""
    target = atomic.as_path(path)
    state.team.agree("save")
    schema = Schema(state.program, state.grid, state.program.statics, "checkpoint")
    notes = {**(notes or {}), **history.checkpoint_notes(state.history)}

    def keeps(old: Path) -> bool:
        return not (overwrite or _is_checkpoint(old))

    write(state, schema, partial(new_file, target, schema, state.counts, notes, keeps))


def _is_checkpoint(path: Path) -> bool:
    try:
        return reading.notes(path).get("orthotope_kind") == "checkpoint"
    except FileError:
        return False


class Series:
    """A NetCDF-4 file or a Zarr store of snapshots in time. `Simulation.series` makes one.

    From its first snapshot, and for as long as it exists, no other process can write the file.
    """

    def __init__(
        self,
        state: State,
        path: object,
        statics: Sequence[Static],
        resume: bool,
        overwrite: bool = False,
    ) -> None:
        self._state, self._path = state, atomic.as_path(path).absolute()
        self._schema = Schema(state.program, state.grid, statics, "series")
        self._constant = [each for each in self._schema.variables if not each.has_time]
        self._resume, self._overwrite = resume, overwrite
        self._left: tuple[str, int] | None = None  # the file's id and length, for the leader
        self._held: Digests = {}  # of what the file then held once
        self._started = False

    def append(self, time: float | None = None) -> None:
        """Adds a snapshot of the present state.

        Args:
            time: The snapshot's time. The default is the scalar named `"time"`, or 0, 1, 2 and so
                on if the machine has none.
        """
        if time is not None and not (isinstance(time, Real) and math.isfinite(time)):
            raise WrongTypeError(f"a snapshot's time cannot be {time!r}.", "pass a finite number.")
        with self._state.lock:
            self._state.team.agree("append to a series")
            constant = history.digests(self._state, self._constant)
            write(self._state, self._schema, partial(self._record, *self._moment(time), constant))
            self._started = True

    def _rehearse(self, time: float | None) -> None:
        """Raises now any refusal that `append` would."""
        self._state.team.lead(partial(self._place, *self._moment(time)))

    def _moment(self, time: float | None) -> tuple[float | None, bool]:
        """The time, and whether the state has changed since any restore."""
        state = self._state
        for static in state.program.statics:
            if time is None and static.name == TIME and static.is_scalar:
                time = np.asarray(state.gather(static, ())).item()
        matters = self._resume and not self._started and state.history.parent is not None
        return time, not matters or history.digests(state) != state.history.digests

    def _place(self, time: float | None, has_run: bool) -> tuple[str, int, int] | None:
        """The id and length of the file to continue, if any, and the next snapshot's number."""
        if not self._left and not (self._resume and atomic.has_data(self._path)):
            return None
        past = self._state.history
        with opened(self._path) as file, damage(self._path):
            id = history.series_id(file, self._path)
            if not self._left or id == self._left[0]:
                reading.check(file, self._schema, self._path)
                length = len(file[TIME])
                if not self._left:
                    # A file that would be emptied is kept instead, as by a new series.
                    kept = history.kept(file, self._path, self._schema, self._state, time, has_run)
                    return (id, length, kept) if kept else None
                if length in (self._left[1], past.lengths.get(id)):
                    return id, length, length
        raise FileInTheWayError(
            f"another writer has taken over {self._path} since this series' last snapshot. "
            "Nothing was changed.",
            "append to the newer series, or give each a file of its own.",
        )

    @contextmanager
    def _record(self, time: float | None, has_run: bool, constant: Digests) -> Iterator[Writer]:
        path, past = self._path, self._state.history
        with atomic.owned(path, is_folder=is_zarr(path)):
            notes = history.series_notes(past)
            id, length, number = (place := self._place(time, has_run)) or (notes[history.ID], 0, 0)
            if number < length:  # apart, so that no snapshot is changed while it can be seen
                with old_file(path, shrinks=True) as writer:
                    writer.file.resize_dimension(TIME, number)
            if place and (changed := self._changed(constant, length)):
                self._rewrite(changed)
            new = partial(new_file, path, self._schema, self._state.counts, notes)
            with old_file(path) if place else new(lambda _: not self._overwrite) as writer:
                writer.file.resize_dimension(TIME, number + 1)
                writer.file[TIME][number] = number if time is None else time
                writer.snapshot = number
                yield writer
            if not self._left:
                (owner := ExitStack()).enter_context(owning(path))
                weakref.finalize(self, owner.close)
            self._left, past.lengths[id] = (id, number + 1), number + 1
            past.appended.add(id)
            self._held = constant

    def _changed(self, constant: Digests, length: int) -> set[str]:
        """The statics that the file holds once, and that have other numbers now."""
        with opened(self._path) as file, damage(self._path):
            stored = stored_variables(file)
            once = [x for x in self._schema.variables if not has_time(stored[x.key], file)]
            is_as_left = self._left and self._left[1] == length
            held = self._held if is_as_left else history.stored_digests(file, self._state, once, 0)
        return {x.static.name for x in once if constant.get(x.key) != held[x.key]}

    def _rewrite(self, changed: set[str]) -> None:
        """Gives them a value in each snapshot. A variable cannot gain a dimension in place."""
        schema = copy(self._schema)
        with opened(self._path) as old:
            stored = stored_variables(old)
            schema.record(changed | {key[0] for key, x in stored.items() if has_time(x, old)})
            counts, notes = self._state.counts, attributes(old)
            with new_file(self._path, schema, counts, notes, lambda _: False) as writer:
                writer.file.resize_dimension(TIME, length := len(old[TIME]))
                writer.file[TIME][:] = old[TIME][:]
                for each in schema.variables:
                    source = stored[each.key]
                    for number in range(length if each.has_time else 1):
                        writer.snapshot = number
                        for place in map(each.place, each.blocks(counts * writer.is_for_all)):
                            writer.put(each, place, source[index(source, old, number, place)])

    def __repr__(self) -> str:
        names = list(dict.fromkeys(each.static.name for each in self._schema.variables))
        return f"<series of {names} in {self._path}>"
