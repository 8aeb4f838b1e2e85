"""Writes a file so that a failure, or a kill, leaves what was there before."""

from __future__ import annotations

import errno
import glob
import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...builder.errors import FileError, WrongTypeError
from ..locks import lock


def as_path(path: object) -> Path:
    spelled = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(spelled, str) or not spelled or "\0" in spelled:
        raise WrongTypeError(f"{path!r} is not a file's path.", "pass a string or a Path.")
    return Path(os.path.expanduser(spelled))


class Draft(io.RawIOBase):
    """A file whose old bytes change only at `commit`, after all new ones are safe on the disk.

    HDF5 cannot close a file after a failed write, so it is not told: `check` raises the error.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._position = descriptor, 0
        self._old = self._size = os.fstat(descriptor).st_size
        self._held: list[tuple[int, bytes]] = []
        self._error: OSError | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        return self._size

    def readinto(self, buffer: Any) -> int:
        target, start = memoryview(buffer).cast("B"), self._position
        target[:] = os.pread(self._descriptor, len(target), start).ljust(len(target), b"\0")
        for offset, data in self._held:
            low, high = max(offset, start), min(offset + len(data), start + len(target))
            if low < high:
                target[low - start : high - start] = data[low - offset : high - offset]
        self._position += len(target)
        return len(target)

    def write(self, buffer: Any) -> int:
        data, start = memoryview(buffer).cast("B"), self._position
        if start >= self._old and not self._error:
            try:
                self._write(start, data)
            except OSError as error:
                self._error = error
        if start < self._old or self._error:
            self._held.append((start, bytes(data)))
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def _write(self, offset: int, data: memoryview) -> None:
        while data:
            count = os.pwrite(self._descriptor, data, offset)
            offset, data = offset + count, data[count:]

    def check(self) -> None:
        if self._error:
            raise self._error

    def commit(self) -> None:
        self.check()
        os.ftruncate(self._descriptor, max(self._size, self._old))
        os.fsync(self._descriptor)
        self._old = max(self._size, self._old)  # from here on there is no way back
        # The header goes first: it tells the new length, without which the rest points outside.
        for offset, data in sorted(self._held, key=lambda change: change[0] > 0):
            self._write(offset, memoryview(data))
        os.ftruncate(self._descriptor, self._size)
        os.fsync(self._descriptor)

    def abandon(self) -> None:
        with suppress(OSError):
            os.ftruncate(self._descriptor, self._old)


@contextmanager
def amending(path: Path) -> Iterator[Draft]:
    with writing_errors(path), open(path, "r+b", buffering=0) as file:
        draft = Draft(file.fileno())  # with no lock, which any reader would hold up
        try:
            yield draft
            draft.commit()
        except BaseException:
            draft.abandon()
            raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """An empty file beside `path`, which takes its place if all goes well."""
    with writing_errors(path):
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_file():
            raise OSError(errno.EINVAL, "it is a folder or a device")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "it is read-only")
        prefix = f".{target.name[:50]}."
        _remove_abandoned(target.parent, prefix)
        new = target.with_name(f"{prefix}{uuid.uuid4().hex}.part")
        try:
            with open(new, "xb") as file:
                lock(file.fileno(), wait=True)
                if target.exists():
                    shutil.copymode(target, new)
                yield new
                os.fsync(file.fileno())
                new.replace(target)
        finally:
            with suppress(OSError):
                new.unlink()


@contextmanager
def creating(path: Path) -> Iterator[Draft]:
    with replacing(path) as new, open(new, "r+b", buffering=0) as file:
        yield (draft := Draft(file.fileno()))
        draft.commit()


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """What a killed process left. A living one holds a lock on its file."""
    for old in folder.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 32}.part"):
        with suppress(OSError), open(old, "r+b") as file:
            if lock(file.fileno(), wait=False) and old.stat().st_size:
                old.unlink()


@contextmanager
def writing_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cause = "the disk is full, or a quota is used up" if is_full else error.strerror or error
        raise FileError(
            f"{path} cannot be written: {cause}. What was there before is unchanged.",
            "make room, or write to another disk."
            if is_full
            else "name a file in a folder that exists, and that you may write to.",
        ) from None
