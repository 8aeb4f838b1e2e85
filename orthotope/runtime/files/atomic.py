"""Replaces a file so that a failure, or a kill, leaves what was there before."""

from __future__ import annotations

import errno
import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import FileError, WrongTypeError
from .owners import aside_of, draft_of, owning, remove


def as_path(path: object) -> Path:
    spelled = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(spelled, str) or not spelled or "\0" in spelled:
        raise WrongTypeError(f"{path!r} is not a file's path.", "pass a string or a Path.")
    return Path(os.path.expanduser(spelled))


@contextmanager
def owned(path: Path, is_folder: bool = False) -> Iterator[None]:
    """No other process or thread writes `path` during the block."""
    with writing_errors(path):
        target = Path(os.path.realpath(path))
        if target.exists() and not (target.is_dir() if is_folder else target.is_file()):
            raise OSError(errno.EINVAL, "it is a folder or a device")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "it is read-only")
        with owning(target) as turn, turn:
            yield


@contextmanager
def replacing(
    path: Path, keeps: Callable[[Path], bool] = lambda _: False, is_folder: bool = False
) -> Iterator[Path]:
    """An empty file or folder beside `path`, which takes its place if all goes well.

    An old one for which `keeps` is true then gets a numbered name.
    """
    with owned(path, is_folder):
        new = draft_of(target := Path(os.path.realpath(path)))
        try:
            new.mkdir() if is_folder else new.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, new)
            yield new
            _sync(new)
            if has_data(target) and keeps(target):
                target.rename(numbered(target))
            _exchange(new, target) if target.is_dir() else new.replace(target)
        finally:
            remove(new)


def _exchange(new: Path, target: Path) -> None:
    """No call does that for folders on every file system. See `standing` for a kill in between."""
    target.rename(aside := aside_of(target))
    try:
        new.rename(target)
    finally:
        aside.rename(new if target.exists() else target)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def has_data(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists() and path.stat().st_size > 0


def numbered(path: Path) -> Path:
    """For run.nc, the first of run.1.nc, run.2.nc and so on that is free."""
    names = (path.with_name(f"{path.stem}.{n}{path.suffix}") for n in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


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
