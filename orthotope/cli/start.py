"""The state that a run starts from: `--set`, and then `--setup`."""

from __future__ import annotations

import cmath
import operator
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..builder.ir.dtypes import Number, fits, kind
from ..builder.ir.operations import Array
from ..builder.ir.statics import Static
from ..errors import BadFileError, MissingFileError, WrongValueError
from ..runtime import intake
from ..runtime.files.owners import standing
from ..runtime.intake import Labelled
from ..simulation import Simulation
from . import spelling
from .arrays import read_array
from .problem import Problem
from .rle import read_rle
from .spelling import Part

_TRUTHS = {"true": True, "yes": True, "on": True, "1": True}
_TRUTHS |= {"false": False, "no": False, "off": False, "0": False}
_MISSING = re.compile(r"(.+?)\s*,\s*missing\s*=\s*(.*)", re.IGNORECASE)


class Source(NamedTuple):
    """`FILE[:VARIABLE][,missing=NUMBER]`"""

    path: Path
    variable: str | None
    missing: str | None

    @classmethod
    def parse(cls, text: str) -> Source:
        found = _MISSING.fullmatch(text)
        text, missing = found.groups() if found else (text, None)
        file, _, variable = text.rpartition(":")
        if not file or Path(text).expanduser().exists():
            return cls(Path(text).expanduser(), None, missing)
        return cls(Path(file).expanduser(), variable.strip(), missing)


class Start:
    def __init__(self, problem: Problem, values: list[str] | None, setup: list[str] | None) -> None:
        pairs = (spelling.pair(text, "--set", "rate=0.1") for text in values or ())
        self.values = [(Part.parse(name, problem.statics, "static"), text) for name, text in pairs]
        self.setup = problem.kernels(setup)

    @property
    def files(self) -> list[Path]:
        return [
            Source.parse(text).path for part, text in self.values if _number(part, text) is None
        ]

    def apply(self, sim: Simulation) -> None:
        for part, text in self.values:
            _assign(sim, part, text)
        for kernel in self.setup:
            sim.run(kernel)


def _assign(sim: Simulation, part: Part, text: str) -> None:
    """Where ranks share the grid, only the leader reads the file."""
    (static, component), state = part, sim._state
    if component is None and (number := _number(part, text)) is not None:
        sim.write(static, number)
        return
    data, margins = state.team.lead(lambda: _value(sim, part, text)) or (None, False)
    block = state.block(static, state.team.shared(margins))
    if component is not None:
        block = (slice(component, component + 1), *block[1:])
    with np.errstate(over="ignore"):
        state.scatter(static, block, data)


def _value(sim: Simulation, part: Part, text: str) -> tuple[Array, bool]:
    """The numbers, and whether they include the margins."""
    static, component = part
    target = static if component is None else replace(static, name=str(part), components=None)

    def checked(x: Any, margins: bool = False) -> Any:
        return intake.assignable(x, target, sim._grid, margins, sim._engine)

    if (number := _number(part, text)) is not None:
        return checked(number), False
    source, shapes = Source.parse(text), [sim._grid.shape_of(target, m) for m in (False, True)]
    found = _read(part, source, text, shapes[0])
    filler = _filler(found, part, source, text)
    cells, margins = _fitted(found, target, shapes, text)
    if filler is None:
        return checked(_lowered(cells, target, text), margins), margins
    cells, holes = _emptied(cells)
    # Filled in the static's type, since the file's may not hold the number.
    data = checked(_lowered(cells, target, text), margins).astype(target.dtype, copy=False)
    data[holes] = checked(filler)
    return data, margins


def _number(part: Part, text: str) -> Number | complex | None:
    """None if the text is no number, and so may name a file."""
    letter, text = part.static.dtype.kind, text.replace("−", "-")
    if (truth := _TRUTHS.get(text.lower())) is not None:
        return truth
    try:
        number = (
            complex(re.sub(r"i$|i(?=\))", "j", "".join(text.split())))
            if letter == "c"
            else float(text)
        )
    except ValueError:
        return None
    if letter in "fc":
        if cmath.isinf(number) and "inf" not in text.lower():  # too large even for Python
            raise _unfit(part, text)
        return number
    if letter == "b" or (size := spelling.whole(text.lstrip("+-").removesuffix(".0"))) is None:
        raise _unfit(part, text)
    return -size if text.startswith("-") else size


def _unfit(part: Part, text: str) -> WrongValueError:
    wanted = {"b": "true or false", "f": "a number such as 0.1 or 1e-3", "c": "one like 1+2j"}
    return WrongValueError(
        f"the {part.static.dtype} {str(part)!r} cannot be set to {text!r}.",
        f"give {wanted.get(part.static.dtype.kind, 'a whole number')}.",
    )


def _read(part: Part, source: Source, text: str, shape: tuple[int, ...]) -> Labelled:
    """Each format gives its numbers, with whatever names and mask it has."""
    path, variable, _ = source
    if not standing(path).exists():
        if part.static.is_scalar and not path.suffix[1:].isalpha():
            raise _unfit(part, text)
        raise MissingFileError(
            f"there is no file {path}, from which to set {str(part)!r}.",
            "give a number, or a .npy, .npz, .csv, .txt, .zarr, NetCDF or .rle file.",
        )
    if path.suffix.lower() == ".rle" and variable is None:
        return Labelled(_centred(read_rle(path), shape, path))
    return read_array(path, variable, part.static.name, shape)


def _centred(pattern: Array, shape: tuple[int, ...], path: Path) -> Array:
    if len(shape) == 2 and np.greater(pattern.shape, shape).any():  # a header may ask too much
        live = np.argwhere(pattern)
        box = map(slice, live.min(0), live.max(0) + 1) if len(live) else [slice(0)] * 2
        pattern = pattern[tuple(box)]
    if len(shape) != 2 or (spare := np.subtract(shape, pattern.shape)).min() < 0:
        raise WrongValueError(
            f"the pattern in {path} does not fit an array of shape {shape}.",
            "it needs two axes, with at least {} rows and {} columns.".format(*pattern.shape),
        )
    return np.pad(pattern, [(n // 2, n - n // 2) for n in spare])


def _filler(data: Labelled, part: Part, source: Source, text: str) -> Number | complex | None:
    """The number for missing cells, which may be left out if there are none."""
    if source.missing is not None:
        if (number := _number(part, source.missing)) is None:
            raise _unfit(part, source.missing)
        return number
    if count := np.ma.getmask(data.values).sum():
        raise BadFileError(
            f"{text} has {count} missing value(s).", f"give them a number, as in {text},missing=0."
        )
    return None


def _fitted(
    data: Labelled, target: Static, shapes: list[tuple[int, ...]], text: str
) -> tuple[Array, bool]:
    """The cells, and whether they include the margins, as those of a checkpoint do."""
    cells = intake.arranged(data, target)
    while cells.ndim > len(shapes[0]) and len(cells) == 1:  # such as a time with one record
        cells = cells[0, ...]
    # Only names can tell a profile from a file of the wrong shape.
    suits = intake.broadcasts if intake.is_named(data, target) else operator.eq
    for margins, shape in zip((False, True), shapes, strict=True):
        if suits(cells.shape, shape):
            return cells, margins
    raise WrongValueError(
        f"{text} has the shape {cells.shape}, but {target.name!r} has {shapes[0]}.",
        "change --shape or the file; components come first.",
    )


def _emptied(cells: Array) -> tuple[Array, Array]:
    """A copy with zeros for the cells that are masked or NaN, and where those are."""
    data = np.array(cells)
    holes = np.ma.getmaskarray(cells) | (np.isnan(data) if data.dtype.kind in "fc" else False)
    data[holes] = 0
    return data, holes


def _lowered(cells: Array, target: Static, text: str) -> Array:
    """A command has no `astype`, so data may go down a kind if that changes no value."""
    if cells.dtype.kind in "biufc" and kind(cells.dtype) <= kind(target.dtype):
        return cells
    if cells.dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            lowered = cells.astype(target.dtype)
            # A cast that saturates gives 2**63 - 1, which equals 2.0**63 as a float.
            if np.array_equal(lowered, cells) and fits(int(cells.max()), target.dtype):
                return lowered
    raise WrongValueError(
        f"{text} holds {cells.dtype.name} values that the {target.dtype} {target.name!r} cannot.",
        "convert the data, or declare the static with another type.",
    )
