"""Compares two states, and says where they differ."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from ..builder.ir.dtypes import DType, is_complex, kind
from ..builder.ir.operations import Array
from ..simulation import Simulation

State: TypeAlias = dict[str, Array]
Tolerance: TypeAlias = float | Mapping[str, float] | None


def snapshot(sim: Simulation) -> State:
    """Every static, margins included."""
    return {name: np.asarray(sim.read(name, margins=True)) for name in sim}


def restore(sim: Simulation, state: State) -> None:
    for name, data in state.items():
        sim.write(name, data, margins=True)


def tolerance(rtol: Tolerance, name: str, dtype: DType) -> float:
    if kind(dtype) < 2:
        return 0
    if rtol is None:
        return 1000 * float(np.finfo(dtype).eps)
    return rtol.get(name, 0) if isinstance(rtol, Mapping) else rtol


def differences(sim: Simulation, found: State, expected: State, rtol: Tolerance) -> list[str]:
    """A line for each static of `sim` that differs between two of its snapshots."""
    lines = []
    for static in sim._program.statics:
        if static.name not in expected or static.is_report:
            continue
        x, y = found[static.name], expected[static.name]
        wrong = ~_matches(x, y, tolerance(rtol, static.name, static.dtype))
        if not wrong.any():
            continue
        first = tuple(np.argwhere(wrong)[0].tolist())
        label = static.label(first[0] if static.components else None)
        line = f"{label} is {x[first]!s}, not {y[first]!s}"
        if static.axes:
            place = zip(static.axes, first[-len(static.axes) :], strict=True)
            cell = tuple(k - sim.margins[axis][0] for axis, k in place)
            line += f", at cell {cell}; {wrong.sum()} of {wrong.size} numbers differ"
        elif static.table:
            line += f", at entry {first}; {wrong.sum()} of {wrong.size} numbers differ"
        lines.append(line)
    return lines


def _matches(found: Array, expected: Array, rtol: float) -> Array:
    """Any NaN matches any other. With no tolerance, the two zeros differ."""
    same: Array = np.asarray(found == expected)
    if kind(expected.dtype) < 2:
        return same
    both_nan = np.isnan(found) & np.isnan(expected)
    if not rtol and is_complex(expected.dtype):
        return _matches(found.real, expected.real, 0) & _matches(found.imag, expected.imag, 0)
    if not rtol:
        return np.asarray(same & (np.signbit(found) == np.signbit(expected)) | both_nan)
    # A cell where terms cancel is held to the typical size, not to its own.
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    typical = np.quantile(sizes, 0.5, method="lower") if sizes.size else 0
    scale = np.maximum(np.abs(expected), max(typical, np.finfo(expected.dtype).smallest_normal))
    with np.errstate(all="ignore"):
        close = np.isfinite(expected) & (np.abs(found - expected) <= rtol * scale)
    return np.asarray(same | both_nan | close)
