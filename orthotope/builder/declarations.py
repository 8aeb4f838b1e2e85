"""Checks what a user says of a machine's axes and of its statics."""

from __future__ import annotations

import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arguments import axis_numbers, is_sequence, valid_name, whole_number
from ..errors import WrongTypeError, WrongValueError
from .ir.statics import Owner, default_name

# Files have their own use for these, or readers would change the numbers for them.
_RESERVED = """static components complex_part dtype crc32 scale_factor add_offset missing_value
valid_min valid_max valid_range coordinates bounds CLASS NAME DIMENSION_LIST REFERENCE_LIST"""


def new_owner(name: object, ndim: object, axes: Any) -> Owner:
    if axes is not None and not (is_sequence(axes) or isinstance(axes, str | Mapping)):
        raise WrongTypeError(f"axes cannot be {axes!r}.", 'pass their names, as in ("y", "x").')
    if axes is None and ndim is None:
        raise WrongTypeError("the machine has no axes.", 'pass ndim=2, or axes=("y", "x").')
    given = [axes] if isinstance(axes, str) else () if axes is None else axes
    names = tuple(valid_name(each, "an axis") for each in given)
    count = len(names) if ndim is None else whole_number(ndim, "ndim")
    if not 1 <= count <= 6:
        raise WrongValueError(f"a machine cannot have {count} dimensions.", "use 1 to 6.")
    if axes is not None and (len(names) != count or len(set(names)) != count):
        raise WrongValueError(
            f"{names} are not the names of {count} different axes.", "name each axis once."
        )
    units = [_units(each) for each in axes.values()] if isinstance(axes, Mapping) else ()
    names = names or tuple(map(default_name, range(count)))
    return Owner(valid_name(name, "a machine"), names, tuple(units))


def axes_and_faces(owner: Owner, axes: Any, faces: Any) -> tuple[tuple[int, ...], frozenset[int]]:
    every = range(owner.ndim)
    along = axis_numbers(owner.numbered(every if axes is None else axes), owner.ndim)
    if not along or list(along) != sorted(along):
        raise WrongValueError(
            f"an array cannot have axes={axes!r}.",
            "list one axis or more, in rising order; m.scalar declares a static with none.",
        )
    staggered = frozenset(axis_numbers(owner.numbered(faces), owner.ndim))
    for axis in sorted(staggered.difference(along)):
        raise WrongValueError(
            f"the array cannot lie on the faces of {owner.label(axis)}, which it lacks.",
            "add that to its axes, or take it out of its faces.",
        )
    return along, staggered


def attributes(units: object, attrs: object) -> tuple[tuple[str, Any], ...]:
    if not isinstance(attrs, Mapping | None):
        raise WrongTypeError(f"attrs cannot be {attrs!r}.", "pass a dict from names to text.")
    found = {_key(name): _attribute(name, each) for name, each in (attrs or {}).items()}
    if units is not None and found.setdefault("units", _units(units)) != units:
        raise WrongValueError(
            f"the units are both {units!r} and {found['units']!r}.", "give them once."
        )
    _units(found.get("units"))
    return tuple(found.items())


def _units(units: object) -> str | None:
    if units is not None and not isinstance(units, str):
        raise WrongTypeError(f"the units cannot be {units!r}.", 'pass text, as in "m s-1".')
    return valid_name(units, "a unit") if units else None


def _key(name: object) -> str:
    is_plain = isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,127}", name)
    if not is_plain or name in _RESERVED.split():
        raise WrongValueError(
            f"an attribute cannot be called {name!r}.",
            "start with a letter, go on with letters, digits and _, and avoid the names that say "
            "how a file is decoded, such as scale_factor.",
        )
    return str(name)


def _attribute(name: str, value: Any) -> Any:
    if isinstance(value, str):
        return valid_name(value, f"the attribute {name!r}")
    items = list(value) if is_sequence(value) else [value]
    is_numeric = items and all(isinstance(x, numbers.Real) for x in items)
    if not is_numeric or (array := np.array(items)).dtype.kind not in "iuf":
        raise WrongTypeError(
            f"the attribute {name!r} cannot be {value!r}.", "pass text, a number or a list of them."
        )
    return tuple(array) if is_sequence(value) else array[0]
