"""Puts data in a static's order, where its dimensions and components have the machine's names.

They are the names that its files have.
"""

from __future__ import annotations

import re
from typing import Any

from ...builder.ir.statics import Static, default_name
from ...errors import WrongValueError
from ..dimensions import grid_dimensions
from .labels import Labelled

_AXIS = re.compile(r"axis\d+")
_COMPONENT = re.compile(r".+_component(_\d+)?")  # of any vector, since one may start another
_BY_POSITION = "or take the names off, as with .values, to go by position."


def is_named(data: Labelled, static: Static) -> bool:
    return any(_meaning(name, data, static) for name in data.dimensions)


def arranged(data: Labelled, static: Static, *, is_item: bool = False, copy: bool = True) -> Any:
    """The values, ready for NumPy's broadcasting. An item of a list keeps its rank."""
    if not data.dimensions:
        return data.values
    _check_places(data, static)
    wanted = _dimensions(static)[-len(data.dimensions) if is_item else 0 :]
    places = _places(data, static, wanted)
    values = data.values[(*(slice(None) if place else 0 for place in places), ...)]
    kept = [place for place in places if place]
    values = values.transpose([kept.index(place) for place in wanted if place in kept])
    if is_item or is_named(data, static):
        values = values[(*(slice(None) if place in kept else None for place in wanted), ...)]
    if "components" not in kept:
        return values
    labels = data.labels.get(dimension := data.dimensions[places.index("components")])
    # The attribute outlives a selection of components, and is then out of date.
    theirs = labels or (data.components if len(data.components) == len(values) else ())
    order = _order(theirs, static)
    if order and not (labels or data.is_as_written):
        raise WrongValueError(
            f"the data once had the components {theirs}, and {static.name!r} has "
            f"{static.components}. Nothing tells whether they have been reordered since.",
            f"name them, as in x.assign_coords({dimension}={list(theirs)}), {_BY_POSITION}",
        )
    if order and not copy:
        raise WrongValueError(
            f"the array has the components {theirs}, but {static.name!r} has {static.components}.",
            "bind one that has them in that order, or assign, which reorders.",
        )
    return values[order] if order else values


def _dimensions(static: Static) -> list[str]:
    own = [f"dimension {k}" for k in range(len(static.table))]
    return own + ["components"] * bool(static.components) + [f"axis{k}" for k in static.axes]


def _meaning(name: str, data: Labelled, static: Static) -> str | None:
    """What `_dimensions` would call it, if the machine has such a name."""
    if static.table:
        stems = "|".join(map(re.escape, (static.name, data.name)))
        found = re.fullmatch(rf"(?:{stems})_(\d+)(_\d+)?", name)
        return f"dimension {found[1]}" if found else None
    if static.components:
        shared = set(data.labels.get(name, ())) & set(static.components.names or ())
        if shared or _COMPONENT.fullmatch(name):
            return "components"
    axes = {given: axis for (axis, _), given in grid_dimensions(static.owner.axes).items()}
    return default_name(axes[name]) if name in axes else name if _AXIS.fullmatch(name) else None


def _check_places(data: Labelled, static: Static) -> None:
    owner = static.owner
    for (axis, on_faces), name in grid_dimensions(owner.axes).items():
        if on_faces and name in data.dimensions and axis in set(static.axes) - static.faces:
            raise WrongValueError(
                f"the data lies on the faces of {owner.label(axis)}, and {static.name!r} in its "
                "cells.",
                f"interpolate it to the cells, {_BY_POSITION}",
            )
        if name in data.falling and owner.axes[axis] != default_name(axis):
            raise WrongValueError(
                f"the data's {name!r} falls, but positions rise along an axis.",
                f"turn it round with x.sortby({name!r}), {_BY_POSITION}",
            )


def _places(data: Labelled, static: Static, wanted: list[str]) -> list[str | None]:
    """Where each dimension goes. None drops one of length 1, such as a time with one record."""
    meanings, sizes = [_meaning(each, data, static) for each in data.dimensions], data.values.shape
    axes = [each for each in meanings if each and _AXIS.fullmatch(each)]
    if len(axes) == len(static.axes) == static.owner.ndim and not set(axes) <= set(wanted):
        # A slice or a mean of a machine with more axes.
        renamed = dict(zip(sorted(axes), wanted[-len(axes) :], strict=False))
        meanings = [renamed.get(each or "", each) for each in meanings]
    in_order = ([None] * len(sizes) + [*wanted])[-len(sizes) :]
    if all(
        meaning in (None, place) if place else size == 1 and meaning not in wanted
        for meaning, place, size in zip(meanings, in_order, sizes, strict=True)
    ):
        return in_order
    places = [meaning if meaning in wanted else None for meaning in meanings]
    free = [place for place in wanted if place not in places]
    left = [k for k, size in enumerate(sizes) if size != 1 and not places[k]]
    if len(left) == len(free) == 1 and not meanings[left[0]]:
        places[left.pop()] = free[0]
    if left or len(taken := list(filter(None, places))) > len(set(taken)):
        names = {default_name(axis): name for axis, name in enumerate(static.owner.axes)}
        needs = ", ".join(names.get(each, each) for each in wanted) or "one number"
        raise WrongValueError(
            f"data along {data.dimensions}, of shape {sizes}, cannot be matched with "
            f"{static.name!r}, which needs {needs}.",
            f"select from its dimensions or rename them, {_BY_POSITION}",
        )
    return places


def _order(theirs: tuple[str, ...], static: Static) -> list[int] | None:
    """Which of their components to take. None, if no name speaks against their order."""
    ours = static.components.names if static.components else None
    if not ours or not (shared := set(ours) & set(theirs)):
        return None
    if len(theirs) == len(ours) and all(
        one == other for one, other in zip(ours, theirs, strict=True) if {one, other} & shared
    ):
        return None
    if any(theirs.count(name) != 1 for name in ours):
        raise WrongValueError(
            f"the data has the components {theirs}, but {static.name!r} has {ours}.",
            f"give it each of those once, {_BY_POSITION}",
        )
    return [theirs.index(name) for name in ours]
