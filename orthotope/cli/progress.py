"""Shows how far a run has come: a bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..runtime.progress import Bar, time_left
from ..runtime.team import Team
from .job import launcher_has_terminal
from .stepping import Stepper

_LOG_SECONDS = 30


@contextmanager
def showing_progress(stepper: Stepper, cells: int, team: Team) -> Iterator[Callable[[], None]]:
    if team.rank:
        yield lambda: None
        return
    first, began = stepper.step, time.monotonic()

    def standing() -> str:
        made, total = stepper.step - first, stepper.total
        text = f"step {stepper.step}" + (f" of {total}" if total is not None else "")
        if made:
            rate = made * cells / stepper.seconds / 1e6
            text += f", {rate:{'.0f' if rate >= 100 else '.3g'}} Mcell/s"
        if made and total is not None and not stepper.finished:
            text += f", {time_left(made, total - stepper.step, began)}"
        return text

    is_watched = not team.is_alone and launcher_has_terminal()
    with Bar(standing(), stepper.total, first, _LOG_SECONDS, is_watched) as bar:
        yield lambda: bar.update(stepper.step, standing())
