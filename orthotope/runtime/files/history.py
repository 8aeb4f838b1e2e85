"""Ties checkpoints and series to each other, so that a resumed series drops only a lost future.

Both hold the id of their run. A series also holds its own and that of the run before, and a
checkpoint the length of each series that its run has written.
"""

from __future__ import annotations

import hashlib
import json
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import BadFileError, FileInTheWayError
from ..dimensions import TIME
from ..state import Block, Digests, History, State
from .schema import Schema, Variable, attributes, index, stored_variables

ID, _LENGTHS, _RUN, _PARENT = "id", "series_lengths", "run", "parent_run"
_UNKNOWN = "unknown"  # stands for the run of a checkpoint that names none, and for its series


def checkpoint_notes(history: History) -> dict[str, str]:
    return {ID: uuid.uuid4().hex, _RUN: history.run, _LENGTHS: json.dumps(history.lengths)}


def series_notes(history: History) -> dict[str, str]:
    parent = {_PARENT: history.parent} if history.parent else {}
    return {ID: uuid.uuid4().hex, _RUN: history.run, **parent}


def restored(notes: Mapping[str, Any]) -> History:
    """The history of a state that has come from a checkpoint with these attributes."""
    lengths = json.loads(notes[_LENGTHS]) if _LENGTHS in notes else {_UNKNOWN: 0}
    return History(lengths=lengths, parent=notes.get(_RUN, _UNKNOWN))


def series_id(file: Any, path: Path) -> str:
    return str(attributes(file).get(ID, path.resolve()))


def digests(state: State, variables: Iterable[Variable] | None = None) -> Digests:
    """Of each static's interior. They are sums over blocks, so each rank hashes its own."""
    if variables is None:
        variables = Schema(state.program, state.grid, state.program.statics, "series").variables
    own = {}
    for each in variables:
        dealt = state.deal(each.static, each.tiling(each.chunk(state.counts)))
        own[each.key] = sum(_digest(block, each.of(data)) for block, data in dealt)
    parts = state.team.each(own)
    return {key: sum(part[key] for part in parts) for key in own}


def stored_digests(file: Any, state: State, variables: Iterable[Variable], number: int) -> Digests:
    """Likewise, of one snapshot."""
    found, everything = {}, stored_variables(file)
    for each in variables:
        stored = everything[each.key]
        found[each.key] = sum(
            _digest(block, stored[index(stored, file, number, each.place(block))])
            for block in each.blocks(state.counts)
        )
    return found


def _digest(block: Block, data: Any) -> int:
    digest = hashlib.sha256(repr(block).encode())
    digest.update(data.tobytes())
    return int.from_bytes(digest.digest())


def kept(
    file: Any, path: Path, schema: Schema, state: State, time: float | None, has_run: bool
) -> int:
    """How many snapshots of an old series come before the present state."""
    history = state.history
    times, notes, id = file[TIME][:], attributes(file), series_id(file, path)
    if time is not None and (times < time).all():
        return len(times)
    has_clock = time is not None and (np.diff(times) > 0).all()
    earlier = int((times < time).sum()) if has_clock else None
    is_restored = history.parent is not None and id not in history.appended
    length = history.lengths.get(id)

    if is_restored and length is None and ID not in notes and _UNKNOWN in history.lengths:
        # Such a file cannot name its run, and only its times can tell what to drop.
        if time is not None and earlier is None:
            raise BadFileError(
                f"the times in {path} do not increase, so {time} does not tell which snapshots "
                "to keep. Nothing was changed.",
                "go on in a series with another name.",
            )
        return len(times) if earlier is None else earlier
    if is_restored and length is None and history.parent in map(notes.get, (_RUN, _PARENT)):
        length = 0
    if length is None or not (is_restored or length == len(times)):
        raise FileInTheWayError(
            f"{path} holds {len(times)} snapshot(s) of a run from which this simulation was not "
            "restored. Nothing was changed.",
            "restore a checkpoint of that run first, or start a new series without resuming.",
        )

    length = min(length, len(times))
    if earlier is None:
        return _by_contents(file, schema, state, length, has_run) if is_restored else length
    if earlier < length and times[length - 1] != time:
        raise FileInTheWayError(
            f"a snapshot at the time {time} would drop {length - earlier} of those in {path} "
            "that came before the present state. Nothing was changed.",
            f"pass a time from {times[length - 1]} on, or start a new series.",
        )
    return earlier


def _by_contents(file: Any, schema: Schema, state: State, length: int, has_run: bool) -> int:
    """The checkpoint's own state may have been appended just before the save, or just after.

    That snapshot stays, unless it is about to be made again.
    """

    def is_the_checkpoint(number: int) -> bool:
        held = stored_digests(file, state, schema.variables, number)
        return held.items() <= state.history.digests.items()

    near = range(max(length - 2, 0), min(length + 2, len(file[TIME])))
    same = list(filter(is_the_checkpoint, near))
    return same[0] + has_run if same in ([length - 1], [length]) else length
