"""How statics appear as the variables of a dataset."""

from __future__ import annotations

import itertools
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...analysis.boxes import even_piece
from ...analysis.semantics.coefficients import evolving
from ...analysis.semantics.grid import Grid
from ...builder.ir.dtypes import BOOL, FLOAT64, DType
from ...builder.ir.operations import Array
from ...builder.ir.program import Program
from ...builder.ir.statics import Static
from ..dimensions import TIME, Names, coordinate, grid_dimensions, legal
from ..state import Block, Tiling

FORMAT = 2
CHECKSUM = "crc32"
_BLOCK_BYTES = 2**22
_TIMES = {"standard_name": TIME, "axis": "T"}
_DATES = {"calendar": "standard", "units_metadata": "leap_seconds: none"}


class Declaration(NamedTuple):
    """A variable of a new file, in any format. Along `time` it has no entry yet."""

    name: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: DType
    attributes: Mapping[str, Any]
    chunk: tuple[int, ...] | None = None  # that of a static
    data: Array | None = None  # those of a coordinate


@dataclass(frozen=True)
class Variable:
    """A static, or one part of a complex one."""

    static: Static
    name: str
    dimensions: tuple[str, ...]
    cells: tuple[range, ...]  # of the static's allocation, along each
    part: str | None = None  # "real" or "imag"
    has_time: bool = False

    @property
    def key(self) -> tuple[str, str | None]:
        return self.static.name, self.part

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.cells))

    @property
    def dtype(self) -> DType:
        """NetCDF has no bool."""
        return np.dtype(np.int8) if self.static.dtype == BOOL else self.static.planes[0].dtype

    @property
    def description(self) -> dict[str, Any]:
        """For people, and for programs that follow the CF conventions."""
        found = dict(self.static.attrs)
        title = found.get("long_name", self.static.name)
        if self.part:
            found.pop("standard_name", None)
            title = f"{'real' if self.part == 'real' else 'imaginary'} part of {title}"
        return found | {"long_name": title}

    @property
    def attributes(self) -> dict[str, Any]:
        static, found = self.static, self.description
        if self.name != static.name:
            found["static"] = json.dumps(static.name)
        if self.part:
            found["complex_part"] = self.part
        if static.components and static.components.names:
            found["components"] = json.dumps(static.components.names)
        return found | ({"dtype": "bool"} if static.dtype == BOOL else {})

    def chunk(self, counts: Sequence[int] = ()) -> tuple[int, ...]:
        """With the `counts` of ranks along the grid's axes, it is no larger than a share."""
        ranks = [counts[axis] for axis in self.static.axes if counts]
        room, sizes = _BLOCK_BYTES // self.dtype.itemsize, []
        for size, count in itertools.zip_longest(self.shape[::-1], ranks[::-1], fillvalue=1):
            sizes.append(even_piece(share := -(-size // count), max(room, 1)))
            room //= share
        return tuple(reversed(sizes))

    def tiling(self, chunk: Sequence[int]) -> Tiling:
        return [
            [slice(k, min(k + size, cells.stop)) for k in cells[::size]]
            for cells, size in zip(self.cells, chunk, strict=True)
        ]

    def blocks(self, counts: Sequence[int] = ()) -> Iterator[Block]:
        return itertools.product(*self.tiling(self.chunk(counts)))

    def place(self, block: Block) -> Block:
        """Where the variable has a block of the allocation."""
        pairs = zip(block, self.cells, strict=True)
        return tuple(slice(x.start - cells.start, x.stop - cells.start) for x, cells in pairs)

    def of(self, data: Any) -> Any:
        """Its own numbers, of the static's."""
        return np.asarray(getattr(data, self.part) if self.part else data, self.dtype)


class Schema:
    def __init__(self, program: Program, grid: Grid, statics: Sequence[Static], kind: str) -> None:
        """Of a "checkpoint", which has the margins, a "series" or a "snapshot"."""
        owner, self.kind, self._grid = program.owner, kind, grid
        self._dimensions = grid_dimensions(owner.axes, has_time=kind == "series")
        used = {(axis, axis in x.faces) for x in statics for axis in x.axes}
        used |= {(axis, True) for axis, x in enumerate(grid.domain) if x and x.stretched}
        self.coordinates = {
            name: coordinate(program, grid, *place, margins=kind == "checkpoint")
            for place, name in self._dimensions.items()
            if place in used or not place[1]
        }
        self._names = Names({*self.coordinates, *[TIME] * (kind == "series")})
        # Names that need no change come first, so that they keep their spelling.
        changed = {x for x in statics if x.name in self._names.taken or legal(x.name) != x.name}
        found = {
            x: list(self._variables(x))
            for x in sorted(statics, key=lambda x: x in changed or len(x.planes) > 1)
        }
        self.variables = [self._placed(variable) for x in statics for variable in found[x]]
        if kind == "series":
            larger = {x for x in statics if not x.is_scalar}
            # Where nothing evolves, the caller must mean to change something.
            constant = larger - changing if (changing := larger & evolving(program)) else set()
            self.record({x.name for x in statics if x not in constant})
        clock = next((x for x in program.statics if x.name == TIME and x.is_scalar), None)
        self.clock = {"long_name": TIME} | dict(clock.attrs if clock else ())
        self.has_dates = " since " in self.clock.get("units", "")
        self.attributes: dict[str, Any] = {
            "Conventions": "CF-1.11",
            "title": owner.name,
            "history": "Written by Orthotope",
            "orthotope_format": FORMAT,
            "orthotope_kind": kind,
            "machine": json.dumps(owner.name)[1:-1],
            "axis_names": json.dumps(owner.axes),
            "shape": np.array(grid.as_given.shape, np.int64),
            "margins": np.array(grid.margins, np.int64).ravel(),
        }

    def record(self, names: set[str]) -> None:
        """Gives those statics a value in each snapshot."""
        self.variables = [
            replace(x, has_time=x.has_time or x.static.name in names) for x in self.variables
        ]

    def declarations(self, counts: Sequence[int] = ()) -> Iterator[Declaration]:
        """Data come last, so that NetCDF's headers lie together, and one write can change them."""
        if self.kind == "series":
            notes = _TIMES | (_DATES if self.has_dates else {}) | self.clock
            yield Declaration(TIME, (TIME,), (0,), FLOAT64, notes)
        for each in self.variables:
            outer = each.has_time
            dimensions, shape = (TIME,) * outer + each.dimensions, (0,) * outer + each.shape
            chunk = (1,) * outer + each.chunk(counts)
            yield Declaration(each.name, dimensions, shape, each.dtype, each.attributes, chunk)
        for name, along in self.coordinates.items():
            if (
                not isinstance(along.entries, range) or along.entries.start
            ):  # or readers count alike
                yield _coordinate(name, along.values, along.attributes)
        for each in self.variables:
            # xarray keeps a coordinate, and reorders it with the data. More readers know numbers.
            if (names := each.attributes.get("components")) and each.part != "imag":
                notes = {"long_name": f"component of {each.static.name}", "components": names}
                yield _coordinate(each.dimensions[0], np.arange(each.shape[0]), notes)

    def _variables(self, static: Static) -> Iterator[Variable]:
        is_split = len(static.planes) > 1 and self.kind != "snapshot"
        for part in ("real", "imag") if is_split else [None]:
            name = self._names.unused(legal(static.name) + (f"_{part}" if part else ""))
            yield Variable(static, name, (), (), part)

    def _placed(self, variable: Variable) -> Variable:
        static, grid = variable.static, self._grid
        own = grid.allocation(static)[: len(static.table) or bool(static.components)]
        labels = map(str, range(len(own))) if static.table else ["component"] * len(own)
        stem = variable.name.removesuffix(f"_{variable.part}")
        dimensions = [self._names.shared(f"{stem}_{label}", static) for label in labels]
        dimensions += [self._dimensions[axis, axis in static.faces] for axis in static.axes]
        cells = grid.cells_of(static, margins=self.kind == "checkpoint").values()
        return replace(variable, dimensions=tuple(dimensions), cells=(*map(range, own), *cells))


def _coordinate(name: str, data: Array, notes: Mapping[str, Any]) -> Declaration:
    return Declaration(name, (name,), data.shape, data.dtype, notes, data=data)


def attributes(holder: Any) -> dict[str, Any]:
    """Of a file or a variable. h5netcdf leaves text of one letter as bytes."""
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in holder.attrs.items()
    }


def stored_variables(file: Any) -> dict[tuple[str, str | None], Any]:
    """By `Variable.key`."""
    found = {}
    for name, each in file.variables.items():
        if name not in file.dimensions:
            notes = attributes(each)
            static = json.loads(notes["static"]) if "static" in notes else name
            found[static, notes.get("complex_part")] = each
    return found


def has_time(stored: Any, file: Any) -> bool:
    return TIME in stored.dimensions and file.attrs["orthotope_kind"] == "series"


def index(stored: Any, file: Any, snapshot: int, place: Block) -> tuple[Any, ...]:
    """What has no time is the same in every snapshot."""
    return (snapshot, *place) if has_time(stored, file) else place


def checksum(number: Any) -> int:
    """For a scalar, which has no chunk to carry one."""
    return zlib.crc32(number.astype(number.dtype.newbyteorder("<")).tobytes())
