"""Shows how far a run has come: a bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from .reports import say
from .stepping import Stepper

_LOG_SECONDS = 30


@contextmanager
def showing_progress(stepper: Stepper, cells: int) -> Iterator[Callable[[], None]]:
    console, first = Console(stderr=True), stepper.step
    began = logged = time.monotonic()

    def standing() -> str:
        made, total = stepper.step - first, stepper.total
        text = f"step {stepper.step}" + (f" of {total}" if total is not None else "")
        if made:
            rate = made * cells / stepper.seconds / 1e6
            text += f", {rate:{'.0f' if rate >= 100 else '.3g'}} Mcell/s"
        if made and total is not None and not stepper.finished:
            left = (total - stepper.step) / made * (time.monotonic() - began)
            text += f", {timedelta(seconds=round(min(left, 1e12)))} left"
        return text

    def update() -> None:
        nonlocal logged
        bar.update(task, completed=stepper.step, description=standing())
        if bar.disable and time.monotonic() - logged >= _LOG_SECONDS:
            logged = time.monotonic()
            say(standing())

    columns = BarColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_interactive)
    task = bar.add_task(standing(), total=stepper.total, completed=first)
    with nullcontext() if bar.disable else bar:  # an older Rich would log an empty line
        yield update
    say(standing())
