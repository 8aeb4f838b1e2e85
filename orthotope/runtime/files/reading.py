"""Restores a checkpoint, once the whole of it has been found to fit and to be sound."""

from __future__ import annotations

import itertools
import json
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ...builder.ir.statics import default_name
from ...errors import BadFileError, FileError
from ..dimensions import grid_dimensions
from ..engines.layout_views import joined
from ..interrupts import interrupts_deferred
from ..state import Block, History, State
from . import history
from .atomic import as_path
from .formats import damage, is_zarr, opened
from .schema import (
    CHECKSUM,
    FORMAT,
    Schema,
    Variable,
    attributes,
    checksum,
    has_time,
    stored_variables,
)

Found: TypeAlias = dict[tuple[str, str | None], Any]  # by `Variable.key`
_KINDS = {"checkpoint": "a checkpoint", "series": "a series of snapshots"}
_BY_HAND = (
    'To take single arrays from it, assign them, as in sim["u"] = xarray.open_dataset(path)["u"].'
)


def restore(state: State, path: object) -> None:
    source, team = as_path(path), state.team
    team.agree("restore")
    schema = Schema(state.program, state.grid, state.program.statics, "checkpoint")
    for static in state.program.statics:
        state.check_writable(static)
    statics = [list(parts) for _, parts in itertools.groupby(schema.variables, lambda x: x.static)]
    load = _load_own if team.shared(is_zarr(source)) else _load_through_leader
    with ExitStack() as stack:
        file = team.lead(lambda: stack.enter_context(opened(source)))
        found = team.lead(partial(check, file, schema, source))
        past = team.shared(team.lead(partial(_history, file, source)))
        load(state, statics, found, source, is_trial=True)  # reading a chunk tests its checksum
        with interrupts_deferred():
            load(state, statics, found, source, is_trial=False)
            state.history, past.digests = past, history.digests(state)
        if load is _load_own:
            team.lead(partial(_check_not_replaced, file, source))


def _load_through_leader(
    state: State, statics: list[list[Variable]], found: Any, path: Path, is_trial: bool
) -> None:
    for parts in statics:
        for block in parts[0].blocks():
            data = state.team.lead(partial(_read, found, parts, block, path))
            if not is_trial:
                state.scatter(parts[0].static, block, data)


def _load_own(
    state: State, statics: list[list[Variable]], found: Any, path: Path, is_trial: bool
) -> None:
    def load(found: Found) -> None:
        for parts in statics:
            static, tiling = parts[0].static, parts[0].tiling(found[parts[0].key].chunks)
            for block in itertools.product(*state.own(static, tiling)):
                data = _read(found, parts, block, path)
                if not is_trial:
                    state.put(static, block, data)

    state.team.together(partial(load, state.team.shared(found)))


def _check_not_replaced(store: Any, path: Path) -> None:
    """An open file outlasts its name, but the files of a folder are opened one by one."""
    if notes(path).get(history.ID) != store.attrs.get(history.ID):
        raise FileError(
            f"another process replaced {path} while it was read, so the state may be a mixture.",
            "restore it again.",
        )


def notes(path: Path) -> dict[str, Any]:
    """A file's attributes."""
    with opened(path) as file, damage(path):
        return attributes(file)


def check(file: Any, schema: Schema, path: Path) -> Found:
    """Its variables, if the file has just what the schema describes."""
    with damage(path):
        _check_origin(notes := attributes(file), schema.attributes, path)
        found = stored_variables(file)
        held, wanted = {name for name, _ in found}, {x.static.name for x in schema.variables}
        for what, names in (("lacks", wanted - held), ("also has", held - wanted)):
            if names:
                raise _mismatch(path, f"it {what} {', '.join(map(repr, sorted(names)))}")
        renamed = _dimensions(notes, schema, path)
        for each in schema.variables:
            name = each.static.name
            if (theirs := found.get(each.key)) is None:
                raise _mismatch(path, f"its {name!r} is {'not ' * bool(each.part)}complex")
            first = has_time(theirs, file)
            one = _summary(theirs.dtype, theirs.shape[first:], attributes(theirs))
            if one != (other := _summary(each.dtype, each.shape, each.attributes)):
                raise _mismatch(path, f"its {name!r} is {one}, not {other}")
            along = [renamed[x] for x in theirs.dimensions[first:] if x in renamed]
            if along != (ours := [x for x in each.dimensions if x in schema.coordinates]):
                raise _mismatch(path, f"its {name!r} lies along {along}, not {ours}")
        for dimension, name in renamed.items():
            if dimension in file.variables and name in schema.coordinates:
                _check_domain(file[dimension][:], name, schema, path)
    return found


def _dimensions(notes: dict[str, Any], schema: Schema, path: Path) -> dict[str, str]:
    """Ours, by those of the file. Axes may have been given names since it was written."""
    ours = json.loads(schema.attributes["axis_names"])
    unnamed = list(map(default_name, range(len(ours))))
    theirs = json.loads(notes["axis_names"]) if "axis_names" in notes else unnamed
    if theirs not in (ours, unnamed):
        raise _mismatch(path, f"its axes are {theirs}, not {ours}")
    held, wanted = (grid_dimensions(x, schema.kind == "series") for x in (theirs, ours))
    return {name: wanted[place] for place, name in held.items()}


def _check_domain(held: Any, name: str, schema: Schema, path: Path) -> None:
    """Integers only number the cells."""
    wanted = schema.coordinates[name].values
    room = 1e-9 * np.diff(wanted).min() if len(wanted) > 1 else 0
    if held.dtype.kind == "f" and not np.allclose(held, wanted, 1e-14, room):
        k = np.argmax(abs(held - wanted))
        raise _mismatch(
            path, f"it has another domain, with {name}[{k}] at {held[k]}, not {wanted[k]}"
        )


def _check_origin(theirs: dict[str, Any], ours: dict[str, Any], path: Path) -> None:
    if "orthotope_format" not in theirs:
        raise BadFileError(
            f"{path} was not written by Orthotope.", f"name a file from sim.save. {_BY_HAND}"
        )
    if (version := theirs["orthotope_format"]) not in range(1, FORMAT + 1):
        raise BadFileError(
            f"{path} has format {version}, and this Orthotope knows only up to {FORMAT}.",
            "upgrade Orthotope.",
        )
    if (kind := theirs["orthotope_kind"]) != ours["orthotope_kind"]:
        raise _mismatch(
            path, f"it is {_KINDS.get(kind, 'a snapshot')}, not {_KINDS[ours['orthotope_kind']]}"
        )
    if theirs["machine"] != ours["machine"]:
        raise _mismatch(
            path, f"it is from the machine {theirs['machine']!r}, not {ours['machine']!r}"
        )
    for name, verb in (("shape", "is"), ("margins", "are")):
        held, wanted = (tuple(np.ravel(each[name]).tolist()) for each in (theirs, ours))
        if held != wanted:
            raise _mismatch(path, f"its {name} {verb} {held}, not {wanted}")


def _summary(dtype: Any, shape: tuple[int, ...], notes: dict[str, Any]) -> str:
    components = notes.get("components")
    text = f"{notes.get('dtype', np.dtype(dtype).name)} of shape {tuple(shape)}"
    return text + f" with the components {components}" * bool(components)


def _mismatch(path: Path, difference: str) -> BadFileError:
    return BadFileError(
        f"{path} does not fit this simulation: {difference}. Nothing was changed.",
        f"build the machine as it was when the file was written. {_BY_HAND}",
    )


def _history(file: Any, path: Path) -> History:
    with damage(path):
        return history.restored(attributes(file))


def _read(found: Found, parts: list[Variable], block: Block, path: Path) -> Any:
    data = [_checked(found[each.key], each, each.place(block), path) for each in parts]
    return joined(*data) if parts[0].part else data[0].astype(parts[0].static.dtype, copy=False)


def _checked(stored: Any, variable: Variable, place: Block, path: Path) -> Any:
    with damage(path):
        data = np.asarray(stored[place])
        if not place and stored.attrs.get(CHECKSUM, checksum(data)) != checksum(data):
            raise ValueError(f"{variable.static.name!r} does not have its checksum")
        return data
