"""Gives each file that is written one owner: the process that locks a hidden file beside it.

The lock is not on the file itself, where it would keep readers out and be lost in a rename.
It is a POSIX lock, which dies with its process even if a forked child lives on.
"""

from __future__ import annotations

import errno
import fcntl
import glob
import os
import shutil
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import FileInTheWayError

_SUFFIX = ".orthotope-lock"
_LONGEST_NAME = 50  # characters, so that a hidden name fits in 255 bytes
_TRIES, _PAUSE = 20, 0.05  # enough to outlast a process that is dying, or one that tidies up


@dataclass
class _Lock:
    descriptor: int
    users: int = 0
    turn: AbstractContextManager[object] = field(default_factory=threading.RLock)


class _Process:
    """Closing a file drops all of a process's locks on it, so its users must share one."""

    def __init__(self) -> None:
        self.id, self.guard, self.locks = os.getpid(), threading.RLock(), dict[Path, _Lock]()


_process = _Process()
os.register_at_fork(after_in_child=lambda: _Process.__init__(_process))


@contextmanager
def owning(path: Path) -> Iterator[AbstractContextManager[object]]:
    """Refuses other processes. Yields a lock by which this one's threads can take turns."""
    name, process = _lock_of(Path(os.path.realpath(path))), os.getpid()
    with _process.guard:
        if (lock := _process.locks.get(name)) is None:
            lock = _process.locks[name] = _Lock(_insist(name, path))
            _tidy_up(name)
            _put_back(Path(os.path.realpath(path)))
        lock.users += 1
    try:
        yield lock.turn
    finally:
        with _process.guard:
            lock.users -= 1
            if not lock.users and process == _process.id:
                _release(name, _process.locks.pop(name).descriptor)


def draft_of(target: Path) -> Path:
    """A new hidden name. If the owner is killed, the next to write in the folder removes it."""
    return _lock_of(target).with_suffix(f".{uuid.uuid4().hex}.part")


def aside_of(target: Path) -> Path:
    """Where an old folder waits for the moment in which a new one takes its name."""
    return _lock_of(target).with_suffix(".old")


def standing(path: Path) -> Path:
    """The path, or the old folder if its owner was killed in that moment."""
    aside = aside_of(Path(os.path.realpath(path)))
    return aside if not path.exists() and aside.exists() else path


def _put_back(target: Path) -> None:
    with suppress(OSError):
        remove(aside_of(target)) if target.exists() else aside_of(target).rename(target)


def remove(path: Path) -> None:
    """If it is there, and if we can."""
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _lock_of(target: Path) -> Path:
    name = target.name
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME - 8]}{zlib.crc32(os.fsencode(name)):08x}"
    return target.with_name(f".{name}{_SUFFIX}")


def _insist(name: Path, path: Path) -> int:
    for _ in range(_TRIES):
        if (descriptor := _take(name)) is not None:
            return descriptor
        time.sleep(_PAUSE)
    raise FileInTheWayError(
        f"another process is writing {path}. Nothing was changed.",
        "wait for it to end, or write to a file with another name.",
    )


def _take(name: Path, is_ours: bool = True) -> int | None:
    """None if another holds it. Without locks, as on some parallel file systems, ours is free."""
    descriptor = os.open(name, os.O_RDWR | os.O_NOFOLLOW | os.O_CREAT * is_ours, 0o666)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder removes the file, perhaps after we have opened it.
        is_free = os.path.samestat(os.fstat(descriptor), os.stat(name))
    except OSError as error:
        is_free = is_ours and error.errno not in (errno.EACCES, errno.EAGAIN, errno.ENOENT)
    if not is_free:
        os.close(descriptor)
    return descriptor if is_free else None


def _release(name: Path, descriptor: int) -> None:
    with suppress(OSError):
        name.unlink()
    os.close(descriptor)


def _tidy_up(ours: Path) -> None:
    """Removes what killed writers have left in the folder."""
    with suppress(OSError):
        _remove_drafts(ours)
        for name in set(ours.parent.glob(f".*{_SUFFIX}")).difference(_process.locks):
            with suppress(OSError):
                if (descriptor := _take(name, is_ours=False)) is not None:
                    _remove_drafts(name)
                    _release(name, descriptor)


def _remove_drafts(lock: Path) -> None:
    for draft in lock.parent.glob(f"{glob.escape(lock.stem)}.{'[0-9a-f]' * 32}.part"):
        remove(draft)
