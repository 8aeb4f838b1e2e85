"""Compiled code on disk, found by a digest of all that went into it."""

from __future__ import annotations

import atexit
import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

Build = Callable[[Path], None]


def directory() -> Path:
    """`ORTHOTOPE_CACHE`, or the user's cache, or failing those a folder for this process alone."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("ORTHOTOPE_CACHE") or os.path.join(home, "orthotope")).absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return _temporary_directory()
    return folder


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
    folder = directory()
    product, receipt = folder / f"{key}{suffix}", folder / f"{key}.sha256"
    # The receipt is also the lock, which the system releases if its holder dies.
    with open(receipt, "a+", encoding="ascii", errors="replace") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        record.seek(0)
        if not product.exists() or record.read() != _digest(product):
            with tempfile.TemporaryDirectory(dir=folder, prefix="building-") as workshop:
                draft = Path(workshop) / product.name
                build(draft)
                draft.replace(product)
            record.truncate(0)
            record.write(_digest(product))
    return product


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
