"""The state that a run starts from: `--set`, and then `--setup`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..builder.errors import MissingFileError, WrongValueError
from ..builder.operations import Array
from ..runtime.simulation import Simulation
from . import spelling
from .arrays import read_netcdf, read_npy
from .problem import Problem
from .rle import read_rle
from .spelling import Part

_TRUTHS = {"true": True, "yes": True, "on": True, "1": True}
_TRUTHS |= {"false": False, "no": False, "off": False, "0": False}


class Source(NamedTuple):
    path: Path
    variable: str | None

    @classmethod
    def parse(cls, text: str) -> Source:
        file, _, variable = text.rpartition(":")
        if not file or Path(text).expanduser().exists():
            return cls(Path(text).expanduser(), None)
        return cls(Path(file).expanduser(), variable.strip())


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
    static, component = part
    inner, whole = (sim._grid.shape_of(static, m)[component is not None :] for m in (False, True))
    data: Any = _number(part, text)
    if data is None:
        data = _converted(_read(part, text, inner), part, text)
        while data.ndim > len(inner) and len(data) == 1:  # such as a time with one record
            data = data[0]
        if data.shape not in (inner, whole):
            raise WrongValueError(
                f"{text} has the shape {data.shape}, but {str(part)!r} has {inner}.",
                "change --shape or the file; components come first.",
            )
    margins = np.shape(data) == whole  # as in a checkpoint with open axes
    if component is not None:
        vector = sim.read(static, margins).copy()
        vector[component] = _converted(np.asarray(data), part, text)
        data = vector
    sim.write(static, data, margins)


def _number(part: Part, text: str) -> bool | int | float | None:
    """None if the text is no number, and so may name a file."""
    kind, text = part.static.dtype.kind, text.replace("−", "-")
    if (truth := _TRUTHS.get(text.lower())) is not None:
        return truth
    try:
        number = float(text)
    except ValueError:
        return None
    if kind == "f":
        if np.isfinite(number) and abs(number) > float(np.finfo(part.static.dtype).max):
            raise _unfit(part, text)
        return number
    if kind == "b" or (size := spelling.whole(text.lstrip("+-").removesuffix(".0"))) is None:
        raise _unfit(part, text)
    return -size if number < 0 else size


def _unfit(part: Part, text: str) -> WrongValueError:
    wanted = {"b": "true or false", "f": "a number such as 0.1 or 1e-3"}
    return WrongValueError(
        f"the {part.static.dtype} {str(part)!r} cannot be set to {text!r}.",
        f"give {wanted.get(part.static.dtype.kind, 'a whole number')}.",
    )


def _read(part: Part, text: str, shape: tuple[int, ...]) -> Array:
    path, variable = Source.parse(text)
    if not path.is_file():
        if part.static.is_scalar and not path.suffix[1:].isalpha():
            raise _unfit(part, text)
        raise MissingFileError(
            f"there is no file {path}, from which to set {str(part)!r}.",
            "give a number, or a .npy, NetCDF or .rle file.",
        )
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".rle"):
        return read_netcdf(path, variable, part.static.name)
    if variable is not None:
        raise WrongValueError(f"{path} has no variables.", f"leave out ':{variable}'.")
    return read_npy(path) if suffix == ".npy" else _centred(read_rle(path), shape, path)


def _centred(pattern: Array, shape: tuple[int, ...], path: Path) -> Array:
    if len(shape) != 2 or (spare := np.subtract(shape, pattern.shape)).min() < 0:
        raise WrongValueError(
            f"the pattern in {path} does not fit an array of shape {shape}.",
            "it needs two axes, with at least {} rows and {} columns.".format(*pattern.shape),
        )
    return np.pad(pattern, [(n // 2, n - n // 2) for n in spare])


def _converted(data: Array, part: Part, text: str) -> Array:
    """Floats may be rounded, but integers and bools must keep their values."""
    dtype = part.static.dtype
    if data.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = data.astype(dtype, copy=False)
        if dtype.kind == "f" or np.array_equal(converted, data):
            return converted
    raise WrongValueError(
        f"{text} holds {data.dtype.name} values that the {dtype} {str(part)!r} cannot.",
        "convert the data, or declare the static with another type.",
    )
