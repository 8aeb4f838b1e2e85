"""2.5-D streaming: what a GPU thread does in a step, and where each value that it reads comes from.

A thread has a small tile of cells. It may march along one axis, a plane in each step, and hold the
last few planes of a value in a window of registers. Blocks overlap: the threads around a block's
tile only make kept values for their neighbours.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ...builder.ir.dtypes import DType
from ...builder.ir.graph import Offset
from ..boxes import WHOLE, Reach, Span, here, hull, moved
from ..ir.buffers import Buffer
from ..ir.exprs import Read, Ref
from ..ir.loop_partition import away_from_ends
from ..ir.stages import Nest, Ring, Stage
from ..ir.windows import Window

_LONGEST_WINDOW = 16
_AHEAD = 2  # planes by which a prefetch leads its load


class ThreadTile(NamedTuple):
    """A thread's part of a tile."""

    cells: tuple[int, ...]  # along each axis
    stream: int | None  # the axis along which it marches
    vectors: bool  # whether its cells of a row are aligned, and so move as one


class Pencil(NamedTuple):
    """A value at one offset from a thread's first cell, in all planes along the stream."""

    source: Read | Ring
    offset: Offset  # zero along the stream

    @property
    def dtype(self) -> DType:
        source = self.source
        return source.expr.dtype if isinstance(source, Ring) else source.buffer.type.dtype


class WindowRead(NamedTuple):
    column: Pencil
    plane: int
    thread_offset: Offset  # the threads from the reader to the one that holds the column


class DeviceLoad(NamedTuple):
    """One instruction that reads device memory."""

    read: Read
    offset: Offset
    width: int


class StreamStep:
    def __init__(self, stage: Stage, thread_tile: ThreadTile, inside: bool) -> None:
        self.stage, self.thread_tile = stage, thread_tile
        self.points = list(itertools.product(*map(range, thread_tile.cells)))
        self.direction, self.inside = -1 if stage.nests[0].reverse else 1, inside
        self.nests = [nest.repeated(self.points) for nest in stage.nests]
        self.spans: list[dict[int, Span]] = []  # where each nest's first cell must lie
        if inside:
            settled = [away_from_ends(nest, stage.axes, _LONGEST_WINDOW) for nest in self.nests]
            self.nests, self.spans = [each for each, _ in settled], [each for _, each in settled]
        self.accesses = {
            nest: {ref: self._access(nest, ref) for ref in nest.steps if _reads(nest, ref)}
            for nest in self.nests
        }
        self.windows = self._windows()
        self.warm_up = self._warm_up()

    def lead(self, nest: Nest | Ring) -> int:
        """How many planes it runs ahead of the results."""
        return 0 if self.thread_tile.stream is None else nest.reach[self.thread_tile.stream][1]

    def in_plane(self, offset: Offset, plane: int) -> Offset:
        along = plane * self.direction
        return tuple(
            along if axis == self.thread_tile.stream else n for axis, n in enumerate(offset)
        )

    def _access(self, nest: Nest, ref: Ref) -> WindowRead:
        source, stream = nest.inputs[ref.expr], self.thread_tile.stream
        plane = 0 if stream is None else ref.offset[stream] * self.direction + self.lead(nest)
        offset, thread_offset = self.in_plane(ref.offset, 0), (0,) * len(ref.offset)
        if isinstance(source, Ring):
            thread_offset, offset = zip(*map(divmod, offset, self.thread_tile.cells), strict=True)
        return WindowRead(
            Pencil(source, offset), plane if _turns_with(source, stream) else 0, thread_offset
        )

    def _windows(self) -> dict[Pencil, Window]:
        planes: dict[Pencil, set[int]] = defaultdict(set)
        for accesses in self.accesses.values():
            for column, plane, _ in accesses.values():
                planes[column].add(plane)
        first: dict[Read | Ring, int] = {}
        for (source, _), read in planes.items():
            first[source] = max(*read, first.get(source, min(read)))
        windows = {}
        for column, read in planes.items():
            source, newest = column.source, max(read)
            if isinstance(source, Ring):
                newest = self.lead(source)
            elif self.is_carried(column):
                windows[column] = Window(-1, 1)
            elif (self.stage.rings or self.stage.sweep is not None) and _turns_with(
                source, self.thread_tile.stream
            ):
                newest += newest == first[source]  # asking memory a step early hides its delay
            window = Window.covering(newest, read)
            if isinstance(source, Ring) or 1 < window.depth <= _LONGEST_WINDOW:
                windows[column] = window
        return windows

    def age(self, column: Pencil, plane: int, before: int) -> int:
        """Where a plane lies in its window when a nest starts. Below zero, it is yet to come."""
        is_due = any(column.source in nest.rings for nest in self.nests[before:])
        return self.windows[column].lead - plane - is_due

    def is_carried(self, column: Pencil) -> bool:
        """Whether the window is fed by the results of the step before, and not by a load."""
        source = column.source
        return (
            isinstance(source, Read)
            and source.buffer.role == "kept"
            and source.buffer in self.stage.writes
        )

    def _warm_up(self) -> int:
        """The steps that fill the windows before the first results."""
        if (stream := self.thread_tile.stream) is None:
            return 0
        turns = [0]
        for nest, accesses in self.accesses.items():
            low, high = nest.reach[stream]
            turns.append(high - low)
            for column, plane, _ in accesses.values():
                if isinstance(column.source, Read) and column in self.windows:
                    turns.append(high - low + self.windows[column].lead - plane)
        return max(turns)

    def loads(self, nest: Nest | None) -> list[DeviceLoad]:
        """Those that a nest makes for itself, or with no nest, those that feed the windows."""
        if nest is None:
            cells = [(column, window.lead) for column, window in self.windows.items()]
            cells = [cell for cell in cells if not self.is_carried(cell[0])]
        else:
            cells = [(c, p) for c, p, _ in self.accesses[nest].values() if c not in self.windows]
        wanted = {
            (source, self.in_plane(offset, plane)): None
            for (source, offset), plane in cells
            if isinstance(source, Read)
        }
        return self._in_vectors(wanted)

    def prefetches(self) -> list[DeviceLoad]:
        """The cells of each array that the thread will be the first to load, some steps on."""
        if (stream := self.thread_tile.stream) is None:
            return []
        by_read: dict[Read, list[Offset]] = defaultdict(list)
        for read, offset, _ in (x for nest in (None, *self.nests) for x in self.loads(nest)):
            in_column = self.stage.sweep is not None and read.buffer.role == "kept"
            if stream in read.buffer.axes and len(read.buffer.axes) > 1 and not in_column:
                by_read[read].append(offset)
        found = []
        for read, offsets in by_read.items():
            plane = max(offset[stream] * self.direction for offset in offsets) + _AHEAD
            rows = [point for point in self.points if not point[self.stage.axes[-1]]]
            found += [DeviceLoad(read, self.in_plane(row, plane), 1) for row in rows]
        return found

    def _in_vectors(self, cells: Iterable[tuple[Read, Offset]]) -> list[DeviceLoad]:
        inner, vectors = self.stage.axes[-1], defaultdict(list)
        for read, offset in cells:
            width = self.width(read.buffer)
            start = (*offset[:inner], offset[inner] // width * width, *offset[inner + 1 :])
            vectors[DeviceLoad(read, start, width)].append(DeviceLoad(read, offset, 1))
        return [parts[0] if len(parts) == 1 else whole for whole, parts in vectors.items()]

    def width(self, buffer: Buffer) -> int:
        """The cells of a buffer that one instruction moves."""
        inner = self.stage.axes[-1]
        aligned = buffer.row_step(inner) == 1 and buffer.type.box[inner] == WHOLE
        return self.thread_tile.cells[inner] if self.thread_tile.vectors and aligned else 1

    def needed(self) -> dict[Pencil, Reach]:
        """The offsets from a stored cell at which each column of an array matters."""
        found: dict[Pencil, list[Reach]] = defaultdict(list)
        for nest in self.stage.nests:
            for ref in nest.steps:
                if _reads(nest, ref) and isinstance(source := nest.inputs[ref.expr], Read):
                    for point in self.points:
                        column = Pencil(source, self.in_plane(ref.moved(point).offset, 0))
                        found[column].append(moved(nest.reach, ref.offset))
        return {column: hull(reaches) for column, reaches in found.items()}


@lru_cache(maxsize=64)
def overlap(stage: Stage, thread_tile: ThreadTile) -> Reach:
    """The cells around a tile for which threads are needed, in whole vectors along the row."""
    reach = list(hull([here(len(thread_tile.cells)), *(ring.reach for ring in stage.rings)]))
    if thread_tile.vectors:
        (low, high), width = reach[stage.axes[-1]], thread_tile.cells[stage.axes[-1]]
        reach[stage.axes[-1]] = low // width * width, -(-high // width) * width
    return tuple(
        (0, 0) if axis == thread_tile.stream else along for axis, along in enumerate(reach)
    )


def _reads(nest: Nest, ref: Ref) -> bool:
    return ref.expr in nest.inputs and bool(ref.expr.axes)


def _turns_with(source: Read | Ring, stream: int | None) -> bool:
    return stream is not None and (isinstance(source, Ring) or stream in source.buffer.axes)
