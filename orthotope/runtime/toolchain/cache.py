"""Compiled code on disk, found by a digest of all that went into it."""

from __future__ import annotations

import atexit
import hashlib
import math
import os
import re
import shutil
import stat
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...errors import FileError, OrthotopeError, WrongValueError
from .locks import lock

Build = Callable[[Path], None]

_LIMIT = "2 GiB"
_IN_USE = 60  # seconds, in which whoever asked for a file may not yet have loaded it
_OURS = re.compile(r"([0-9a-f]{32})\.\w+")
_RECEIPT, _WORKSHOP = ".sha256", ".building"


class Entry(NamedTuple):
    path: Path
    size: int
    used: float  # when it was last asked for


def directory() -> Path:
    """`ORTHOTOPE_CACHE`, or the user's cache, or failing those a folder for this process alone.

    What is there gets run, so in a folder that others may write to, the user has one of their own.
    """
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    named = Path(
        os.path.expanduser(os.environ.get("ORTHOTOPE_CACHE") or f"{home}/orthotope")
    ).absolute()
    with suppress(OSError):
        for folder, status in ((named, os.stat), (named / f"user-{os.geteuid()}", os.lstat)):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            found = status(folder)
            if found.st_uid == os.geteuid() and not found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                tempfile.TemporaryFile(dir=folder).close()
                return folder
    return _temporary_directory()


@cache
def _temporary_directory() -> Path:
    folder, creator = tempfile.mkdtemp(prefix="orthotope-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == creator:  # and not a forked child
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


def cached(ingredients: Iterable[str], suffix: str, build: Build) -> Path:
    """The file that `build(path)` writes for these ingredients. It is built once, and whole."""
    key = hashlib.sha256(repr(list(ingredients)).encode()).hexdigest()[:32]
    product, most = directory() / f"{key}{suffix}", limit()
    try:
        # The receipt is also the lock, which the system releases if its holder dies.
        descriptor = os.open(product.with_suffix(_RECEIPT), os.O_RDWR | os.O_CREAT, 0o600)
        with open(descriptor, "r+b", buffering=0) as receipt:
            lock(descriptor, wait=True)
            if product.exists() and receipt.read() == _digest(product):
                os.utime(product)
                return product
            _make(product, build)
            receipt.truncate(receipt.seek(0))
            receipt.write(_digest(product))
    except OrthotopeError:
        raise
    except OSError as error:
        raise FileError(
            f"the cache in {product.parent} cannot be written: {error.strerror or error}.",
            "make room, as with `orthotope cache prune`, or set ORTHOTOPE_CACHE to another disk.",
        ) from None
    prune(most, used_before=time.time() - _IN_USE)
    return product


def _make(product: Path, build: Build) -> None:
    """The compiler of a killed process may still be at work, so each has a workshop of its own."""
    shops = product.with_suffix(_WORKSHOP)
    shops.mkdir(mode=0o700, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=shops) as workshop:
            build(draft := Path(workshop) / product.name)
            draft.chmod(0o700)
            draft.replace(product)
    finally:
        with suppress(OSError):
            shops.rmdir()


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def limit() -> int:
    return parse_size(os.environ.get("ORTHOTOPE_CACHE_SIZE", "").strip() or _LIMIT)


def parse_size(text: str) -> int:
    """Bytes, from the likes of `500M` or `2 GiB`. Units are powers of 1024."""
    if not (found := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])i?)?b?\s*", text.lower())):
        raise WrongValueError(
            f"{text!r} is not a size for the cache.", "write it as 500M or 2G, for example."
        )
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))


def _files() -> dict[Entry, list[Path]]:
    """Each entry, with its receipt and what a killed build left. No other file is ever touched."""
    by_key: dict[str, dict[Path, os.stat_result]] = defaultdict(dict)
    for path in directory().iterdir():
        if found := _OURS.fullmatch(path.name):
            with suppress(FileNotFoundError):  # another process is pruning too
                by_key[found[1]][path] = path.lstat()
    return {
        Entry(
            min(files, key=lambda path: path.suffix in (_RECEIPT, _WORKSHOP)),
            sum(each.st_size for each in files.values()),
            max(each.st_mtime for each in files.values()),
        ): list(files)
        for files in by_key.values()
        if any(path.suffix == _RECEIPT for path in files)
    }


def entries() -> list[Entry]:
    """The most recently used first."""
    return sorted(_files(), key=lambda entry: -entry.used)


def prune(most_bytes: int, used_before: float = math.inf) -> list[Entry]:
    """Removes the least recently used until the rest fit, but none that is being built."""
    files, removed = _files(), []
    excess = sum(entry.size for entry in files) - most_bytes
    for entry in sorted(files, key=lambda entry: entry.used):
        if (excess <= 0 and most_bytes) or entry.used >= used_before:
            break
        with suppress(OSError), open(entry.path.with_suffix(_RECEIPT), "r+b") as receipt:
            if lock(receipt.fileno(), wait=False) is not False:
                for path in sorted(files[entry], key=lambda path: path.suffix == _RECEIPT):
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
                excess -= entry.size
                removed.append(entry)
    return removed
