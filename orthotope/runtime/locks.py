"""Locks on files, which the system releases when their holder dies."""

import fcntl


def lock(descriptor: int, wait: bool) -> bool | None:
    """False if another holds it, and None on those parallel file systems that have no locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True
