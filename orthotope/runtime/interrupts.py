"""Keeps Ctrl-C out of work that must not be left half done."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def interrupts_deferred() -> Iterator[list[float]]:
    """Holds Ctrl-C back until the block ends, and lists the moments at which it came."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGINT) is None:
        yield []
        return
    heard: list[float] = []
    previous = signal.signal(signal.SIGINT, lambda *_: heard.append(time.monotonic()))
    try:
        yield heard
    finally:
        signal.signal(signal.SIGINT, previous)
    if heard:
        signal.raise_signal(signal.SIGINT)


def interrupts_raise() -> bool:
    """False if the program has a handler of its own, which must decide what Ctrl-C means."""
    return signal.getsignal(signal.SIGINT) is signal.default_int_handler
