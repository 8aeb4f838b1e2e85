"""Progress on the standard error: a bar on a terminal or in a notebook, and lines in a log."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_DRAW_SECONDS = 0.1
_PATIENCE = 2.0  # seconds


class Bar:
    """Shown during a `with` block, which leaves only the last text behind."""

    def __init__(
        self,
        text: str,
        total: float | None,
        done: float = 0,
        log_seconds: float = 10,
        is_watched: bool = False,
    ) -> None:
        """`is_watched` says that a terminal lies at the far end of a pipe."""
        from rich.console import Console  # slow to import
        from rich.progress import BarColumn, Progress, TextColumn

        # In a notebook Rich would need ipywidgets, so the line is redrawn there as plain text.
        self._in_notebook = Console().is_jupyter
        plain = Console(force_jupyter=False, force_terminal=False, color_system=None)
        usual = Console(stderr=True, force_terminal=is_watched or None)
        self._console = plain if self._in_notebook else usual
        self._rich = Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._rich.add_task(text, total=total, completed=int(done))
        is_drawn = self._in_notebook or self._console.is_interactive
        self._interval = _DRAW_SECONDS if is_drawn else log_seconds
        self._text, self._shown = text, time.monotonic()

    def __enter__(self) -> Bar:
        if self._console.is_interactive:
            self._rich.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._console.is_interactive:
            self._rich.stop()
        if not failure or self._in_notebook:
            self.say(self._text)

    def update(self, done: float, text: str) -> None:
        self._text = text
        if time.monotonic() - self._shown < self._interval:
            return
        self._shown = time.monotonic()
        self._rich.update(self._task, completed=done, description=text, refresh=True)
        if self._in_notebook:
            with self._console.capture() as line:
                self._console.print(self._rich)
            self.say(line.get().rstrip(), end="")
        elif not self._console.is_interactive:
            self.say(text)

    def say(self, text: str, end: str = "\n") -> None:
        """Above the bar."""
        if self._in_notebook:
            text = "\r" + text.ljust(self._console.width)
        print(text, end=end, file=sys.stderr, flush=True)


def time_left(made: int, left: int, began: float) -> str:
    seconds = left / made * (time.monotonic() - began)
    return f"{timedelta(seconds=round(min(seconds, 1e12)))} left"


@contextmanager
def counting_steps(name: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function to tell the number of steps so far."""
    out_of = "" if total is None else f"/{total}"

    def update(done: int) -> None:
        text = f"{name}: {done}{out_of} steps, {done / (time.monotonic() - began):,.2f} steps/s"
        if total is not None and 0 < done < total:
            text += f", {time_left(done, total - done, began)}"
        bar.update(done, text)

    with Bar(f"{name}: 0{out_of} steps", total) as bar:
        began = time.monotonic()
        yield update


@contextmanager
def waiting(text: str) -> Iterator[None]:
    """Shows whoever is watching that work goes on, if it takes long. A log gets nothing."""
    if not (sys.stderr and sys.stderr.isatty()) and "ipykernel" not in sys.modules:
        yield
        return
    began, is_done = time.monotonic(), threading.Event()

    def show() -> None:
        if not is_done.wait(_PATIENCE):
            with Bar(text, None) as bar:
                while not is_done.wait(_DRAW_SECONDS):
                    bar.update(0, f"{text}: {time.monotonic() - began:.0f} s")

    (watcher := threading.Thread(target=show, daemon=True)).start()
    try:
        yield
    finally:
        is_done.set()
        watcher.join()
