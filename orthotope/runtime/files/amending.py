"""Changes an HDF5 file so that a reader, or a kill, finds it as it was or as it will be."""

from __future__ import annotations

import io
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..toolchain.locks import alone_with
from .atomic import owned, replacing

_HEADERS = (b"OHDR", b"OCHK")  # the signatures of the blocks that hold the variables' shapes
_NEAR = 2**20  # bytes


class Draft(io.RawIOBase):
    """A file whose old bytes change only at `commit`, after all new ones are safe on the disk.

    HDF5 cannot close a file after a failed write, so it is not told: `check` raises the error.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._position = descriptor, 0
        self._old = self._size = _length(descriptor)
        self._held: list[tuple[int, bytes]] = []
        self._error: OSError | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        return self._size

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        target[:] = self._read(self._position, self._position + len(target))
        self._position += len(target)
        return len(target)

    def _read(self, start: int, stop: int) -> bytearray:
        found = bytearray(
            os.pread(self._descriptor, stop - start, start).ljust(stop - start, b"\0")
        )
        for offset, data in self._held:
            low, high = max(offset, start), min(offset + len(data), stop)
            if low < high:
                found[low - start : high - start] = data[low - offset : high - offset]
        return found

    def write(self, buffer: Any) -> int:
        data, start = memoryview(buffer).cast("B"), self._position
        if start >= self._old and not self._error:
            try:
                _write(self._descriptor, start, data)
            except OSError as error:
                self._error = error
        if start < self._old or self._error:
            self._held.append((start, bytes(data)))
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def check(self) -> None:
        if self._error:
            raise self._error

    def secure(self) -> None:
        """Puts the new bytes on the disk."""
        self.check()
        os.ftruncate(self._descriptor, max(self._size, self._old))
        os.fsync(self._descriptor)

    def commit(self, shrinks: bool) -> None:
        """Changes the old bytes, in an order that leaves the file sound after every write."""
        self._old = max(self._size, self._old)  # from here on there is no way back
        for spans in self._stages()[:: -1 if shrinks else 1]:
            for span in spans:
                _write(self._descriptor, span.start, self._read(span.start, span.stop))
            os.fsync(self._descriptor)
        os.ftruncate(self._descriptor, self._size)

    def _stages(self) -> list[list[range]]:
        """The file's length and raw data; each level of the indexes, from the top; the shapes.

        Nothing looks past the shapes, so they alone make a snapshot appear, and in one write.
        """

        def stage(change: tuple[int, bytes]) -> tuple[int, int]:
            data = change[1]
            return (1, -data[5]) if data[:4] == b"TREE" else (2 * (data[:4] in _HEADERS), 0)

        stages = itertools.groupby(sorted(self._held, key=stage), stage)
        return [
            _joined((range(at, at + len(data)) for at, data in changes), _NEAR * (kind == 2))
            for (kind, _), changes in stages
        ]

    def copy_to(self, file: Any) -> None:
        for start in range(0, self._size, _NEAR):
            file.write(self._read(start, min(start + _NEAR, self._size)))

    def abandon(self) -> None:
        with suppress(OSError):
            os.ftruncate(self._descriptor, self._old)


@contextmanager
def amending(path: Path, shrinks: bool = False) -> Iterator[Draft]:
    import h5py

    with owned(path), open(path, "r+b", buffering=0) as file:
        draft, folder = Draft(file.fileno()), path.resolve().parent
        try:
            yield draft
            draft.secure()
            # h5py opens files with the GIL held, so other threads must wait for its lock instead.
            with h5py._objects.phil, alone_with(file.fileno(), folder) as is_alone:
                if is_alone or shutil.disk_usage(folder).free < 2 * path.stat().st_size:
                    return draft.commit(shrinks)
            # A reader would mix what it has cached with what is new, so it keeps the old file.
            with replacing(path) as new, open(new, "wb") as copy:
                draft.copy_to(copy)
        except BaseException:
            draft.abandon()
            raise


def _length(descriptor: int) -> int:
    """As the superblock tells it. What lies beyond is from a writer that was killed."""
    if not (start := os.pread(descriptor, 52, 0)):
        return 0
    at = {0: 40, 1: 44}.get(start[8], 28)  # by the superblock's version
    return int.from_bytes(start[at : at + 8], "little")


def _joined(spans: Iterable[range], gap: int) -> list[range]:
    joined: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if joined and span.start <= joined[-1].stop + gap:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return joined


def _write(descriptor: int, offset: int, data: bytearray | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        count = os.pwrite(descriptor, rest, offset)
        offset, rest = offset + count, rest[count:]
