"""Locks on files, which the system releases when their holder dies."""

import fcntl
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def lock(descriptor: int, wait: bool) -> bool | None:
    """False if another holds it, and None on those parallel file systems that have no locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


@contextmanager
def alone_with(descriptor: int, folder: Path) -> Iterator[bool]:
    """False if the file is known to be open elsewhere. Otherwise, an `open` waits for the block.

    This takes a lease, which only Linux has, and only on local disks.
    """
    if _lease(descriptor):
        try:
            yield True
        finally:
            _lease(descriptor, keep=False)
        return
    has_leases = False
    with suppress(OSError), tempfile.TemporaryFile(dir=folder) as unseen:
        has_leases = _lease(unseen.fileno())
    yield not has_leases


def _lease(descriptor: int, keep: bool = True) -> bool:
    if sys.platform == "linux":
        with suppress(OSError):
            # The holder is told of each `open`, by default with a signal that kills.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK if keep else fcntl.F_UNLCK)
            return True
    return False
