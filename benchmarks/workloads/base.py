"""What a workload is, and how a result is checked.

A workload writes its arithmetic once, as a function of a namespace `xp` that has Orthotope's names:
`xp.shift`, `xp.where` and so on. The machine passes `orthotope` itself. NumPy's stand-in is here,
and those of the array libraries and of Halide are in peers.py.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

import orthotope as om

Shape = tuple[int, ...]
Fields = dict[str, np.ndarray]
Step = Callable[..., dict[str, Any]]  # step(xp, **fields) gives the fields that change

# The largest error allowed in any cell, as a fraction of the field's largest value.
TOLERANCE = {"float64": 1e-12, "float32": 2e-5, "uint8": 0}

NUMPY = SimpleNamespace(
    shift=np.roll,
    where=np.where,
    minimum=np.minimum,
    maximum=np.maximum,
    sqrt=np.sqrt,
    exp=np.exp,
    cast=np.astype,
    keep=lambda values, window: values,  # tells Halide what is worth storing
)


class WrongResultError(Exception):
    """A contender disagrees with NumPy."""


@dataclass(frozen=True)
class Runner:
    """One version of a workload, compiled and holding its data."""

    advance: Callable[[int], object]  # makes that many steps
    read: Callable[[], Fields]
    label: str = ""
    batch: int = 1  # how many steps to time at once
    wait: Callable[[], object] = lambda: None  # for steps that `advance` has only queued


@dataclass(frozen=True)
class Workload:
    shape: Shape
    gpu_shape: Shape
    small: Shape  # divides both
    halo: Shape  # how far a step reaches along each axis
    machine: Callable[[], om.Machine]  # has a kernel or a sequence called "step"
    initial: Callable[[Shape, np.random.Generator], Fields]
    step: Step
    peers: "Peers"  # on the CPU
    gpu_peers: "Peers" = dataclasses.field(
        default_factory=dict
    )  # besides those that serve every workload
    vector: str | None = None  # the static whose components are the fields, if there is one
    fast_math: bool = False  # whether a GPU is also timed with approximate division and roots

    def fields(self, shape: Shape) -> Fields:
        return self.initial(shape, np.random.default_rng(0))

    def simulation(self, fields: Fields, boundary: Any = "cyclic", **options: Any) -> om.Simulation:
        sim = self.machine().build(shape_of(fields), boundary, **options)
        if self.vector:
            sim[self.vector] = np.stack(list(fields.values()))
        else:
            for name, field in fields.items():
                sim[name] = field
        return sim

    def read(self, sim: om.Simulation, names: list[str]) -> Fields:
        if self.vector:
            return dict(zip(names, sim[self.vector], strict=True))
        return {name: sim[name] for name in names}

    def reference(self, fields: Fields, steps: int) -> Fields:
        """The fields after some steps in plain NumPy, on a cyclic grid."""
        for _ in range(steps):
            fields = fields | self.step(NUMPY, **fields)
        return fields


Peers = Mapping[str, Callable[[Workload, Fields], Iterator[Runner]]]  # each yields its tunings


def shape_of(fields: Fields) -> Shape:
    return next(iter(fields.values())).shape


def uniform(
    rng: np.random.Generator, low: float, high: float, shape: Shape, dtype: str = "float32"
) -> np.ndarray:
    return rng.uniform(low, high, shape).astype(dtype)


def tiled(fields: Fields, shape: Shape) -> Fields:
    """Copies of a small cyclic grid, side by side. They evolve just as the small grid does."""
    copies = [n // m for n, m in zip(shape, shape_of(fields), strict=True)]
    return {name: np.tile(field, copies) for name, field in fields.items()}


def interior(array: np.ndarray, halo: Shape) -> np.ndarray:
    return array[tuple(slice(h, n - h) for h, n in zip(halo, array.shape, strict=True))]


def neighbours(xp: Any, value: Any, axes: range | tuple[int, ...], distance: int = 1) -> Any:
    """The sum of the cells at that distance, on both sides along each axis."""
    first, *others = (xp.shift(value, n, axis) for axis in axes for n in (distance, -distance))
    return sum(others, first)


def check(got: Fields, expected: Fields, skip: Shape | None = None) -> None:
    """Raises unless the fields agree, leaving out `skip` cells at the ends of each axis."""
    if not got:
        raise WrongResultError("there is no result to check")
    for name, field in got.items():
        wanted = expected[name]
        if (field.dtype, field.shape) != (wanted.dtype, wanted.shape):
            raise WrongResultError(f"{name} is {field.dtype} of shape {field.shape}")
        difference = interior(field - wanted, skip or (0,) * field.ndim)
        error, limit = abs(difference).max() / abs(wanted).max(), TOLERANCE[wanted.dtype.name]
        if not error <= limit:  # so that a NaN fails too
            raise WrongResultError(f"{name} is off by {error:.1e}, and the tolerance is {limit:g}")
