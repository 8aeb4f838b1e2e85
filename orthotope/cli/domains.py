"""`--domain`: the walls of each axis, or a file of its faces."""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..builder.ir.statics import Owner
from ..errors import BadFileError, WrongValueError
from .arrays import read_array
from .spelling import by_axis


def parse_domain(texts: list[str], owner: Owner) -> Any:
    """As `build` takes it."""
    text = ",".join(texts).replace("−", "-").strip()
    with suppress(SyntaxError, TypeError, ValueError):
        if text.startswith(("(", "[", "{")):  # as in Python
            return ast.literal_eval(text)
    entries = [each.rpartition("=") for each in re.split("[,;]", text) if each.strip()]
    found = [(name, _positions(rest.strip(), name.strip())) for name, _, rest in entries]
    if all(name for name, _ in found):
        return by_axis(found, owner)
    if any(name for name, _ in found):
        raise WrongValueError(f"--domain {text!r} names only some axes.", "name all, or none.")
    return [positions for _, positions in found] * (owner.ndim if len(found) == 1 else 1)


def _positions(text: str, axis: str) -> Any:
    first, _, second = text.partition(":")
    with suppress(ValueError):
        return float(first), float(second)
    if not (path := Path(first).expanduser()).exists() or not first:
        raise WrongValueError(
            f"{text!r} in --domain is neither two walls nor a file.",
            "write it as in 0:1,0:2 or y=0:1,x=0:2, or name a file of the faces, as for --set.",
        )
    faces = read_array(path, second or None, f"{axis}_face", (None,)).values
    if np.ma.is_masked(faces):
        raise BadFileError(f"{text} has missing values.", "give the position of every face.")
    return np.asarray(faces)
