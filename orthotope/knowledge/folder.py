"""The knowledge folder. No file in it is ever replaced, so writers need no lock."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..errors import FileError
from ..runtime.files.atomic import replacing, writing_errors
from .triples import Triple, turtle

_SAVED = "saved"


class File(NamedTuple):
    path: str
    content: bytes
    trouble: str | None = None  # why it cannot be read


def location() -> str:
    home = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    folder = os.path.expanduser(os.environ.get("ORTHOTOPE_KNOWLEDGE") or f"{home}/orthotope")
    return os.path.abspath(os.path.expanduser(folder))


def files() -> tuple[File, ...]:
    """Those that Orthotope saved, oldest first, and then the user's own."""
    folder = location()
    saved = map(_read_saved, _listing(os.path.join(folder, _SAVED)))
    return (*saved, *map(read, _listing(folder)))


def _listing(folder: str) -> list[str]:
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    return [f"{folder}/{name}" for name in names if name.endswith(".ttl") and name[0] != "."]


def read(path: str) -> File:
    try:
        with open(path, "rb") as file:
            return File(path, file.read())
    except OSError as error:
        return File(path, b"", error.strerror)


def _read_saved(path: str) -> File:
    """These grow in number and are seldom edited, so each is read again only if it looks new."""
    try:
        status = os.stat(path)
    except OSError:
        return read(path)
    return _read_once(path, status.st_ino, status.st_size, status.st_ctime_ns)


@cache
def _read_once(path: str, *_: int) -> File:
    return read(path)


def save(triples: Iterable[Triple]) -> Path:
    """Writes a new file, which readers see whole or not at all."""
    text, folder = turtle(triples), Path(location(), _SAVED)
    path = folder / f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{uuid.uuid4().hex}.ttl"
    try:
        with writing_errors(path):
            folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")
    except FileError as error:
        fix = "set ORTHOTOPE_KNOWLEDGE to a folder that you can write to, on a disk with room."
        raise FileError(error.cause, fix) from None
    return path
