"""How statics appear as the variables of a dataset."""

from __future__ import annotations

import itertools
import json
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...analysis.boxes import even_piece
from ...analysis.semantics.grid import Grid
from ...builder.ir.dtypes import BOOL, DType
from ...builder.ir.program import Program
from ...builder.ir.statics import Static
from ..state import Block

FORMAT = 1
TIME, CHECKSUM = "time", "crc32"
_BLOCK_BYTES = 2**22
_LONGEST_NAME = 50  # characters; NetCDF allows 256 bytes


@dataclass(frozen=True)
class Variable:
    static: Static
    name: str
    dimensions: tuple[str, ...]
    cells: tuple[range, ...]  # of the static's allocation, along each

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.cells))

    @property
    def dtype(self) -> DType:
        """NetCDF has no bool."""
        return np.dtype(np.int8) if self.static.dtype == BOOL else self.static.dtype

    @property
    def attributes(self) -> dict[str, str]:
        static, found = self.static, {}
        if self.name != static.name:
            found["static"] = json.dumps(static.name)
        if static.components and static.components.names:
            found["components"] = json.dumps(static.components.names)
        return found | ({"dtype": "bool"} if static.dtype == BOOL else {})

    @property
    def chunk(self) -> tuple[int, ...]:
        room, sizes = _BLOCK_BYTES // self.dtype.itemsize, []
        for size in reversed(self.shape):
            sizes.append(even_piece(size, max(room, 1)))
            room //= size
        return tuple(reversed(sizes))

    def blocks(self) -> Iterator[tuple[Block, Block]]:
        """Each chunk: where it lies in the variable, and in the allocation."""
        along = (
            [(slice(k, min(k + n, len(cells))), cells[k : k + n]) for k in range(0, len(cells), n)]
            for cells, n in zip(self.cells, self.chunk, strict=True)
        )
        for pairs in itertools.product(*along):
            yield tuple(x for x, _ in pairs), tuple(slice(x.start, x.stop) for _, x in pairs)


class Schema:
    def __init__(self, program: Program, grid: Grid, statics: Sequence[Static], kind: str) -> None:
        """Of a "checkpoint", which has the margins, a "series" or a "snapshot"."""
        self._cells = [
            range(extent) if kind == "checkpoint" else grid.interior(axis).at(extent)
            for axis, extent in enumerate(grid.extents)
        ]
        self.coordinates = {
            f"axis{axis}": range(cells.start - lower, cells.stop - lower)
            for axis, (cells, (lower, _)) in enumerate(zip(self._cells, grid.margins, strict=True))
        }
        self._taken = {*self.coordinates, *[TIME] * (kind == "series")}
        # Names that need no change come first, so that they keep their spelling.
        ordered = sorted(statics, key=lambda x: x.name in self._taken or _legal(x.name) != x.name)
        names = {static: self._unused(_legal(static.name)) for static in ordered}
        self.variables = [self._variable(static, names[static], grid) for static in statics]
        self.attributes: dict[str, Any] = {
            "orthotope_format": FORMAT,
            "orthotope_kind": kind,
            "machine": json.dumps(program.owner.name)[1:-1],
            "shape": np.array(grid.shape, np.int64),
            "margins": np.array(grid.margins, np.int64).ravel(),
        }

    def _variable(self, static: Static, name: str, grid: Grid) -> Variable:
        own = grid.allocation(static)[: len(static.table) or bool(static.components)]
        labels = map(str, range(len(own))) if static.table else ["component"] * len(own)
        dimensions = [self._unused(f"{name}_{label}") for label in labels]
        dimensions += [f"axis{axis}" for axis in static.axes]
        cells = (*map(range, own), *(self._cells[axis] for axis in static.axes))
        return Variable(static, name, tuple(dimensions), cells)

    def _unused(self, name: str) -> str:
        spellings = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
        self._taken.add(found := next(each for each in spellings if each not in self._taken))
        return found


def attributes(holder: Any) -> dict[str, Any]:
    """Of a file or a variable. h5netcdf leaves text of one letter as bytes."""
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in holder.attrs.items()
    }


def checksum(number: Any) -> int:
    """For a scalar, which has no chunk to carry one."""
    return zlib.crc32(number.astype(number.dtype.newbyteorder("<")).tobytes())


def _legal(name: str) -> str:
    letters = unicodedata.normalize("NFC", name)[:_LONGEST_NAME].strip()
    name = "".join(c if c.isprintable() and c != "/" else "_" for c in letters)
    return name if name[:1].isalnum() else f"v{name}"
