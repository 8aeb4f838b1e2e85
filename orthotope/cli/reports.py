"""Messages, warnings and errors, on the standard error."""

from __future__ import annotations

import functools
import sys
import sysconfig
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from ..errors import OrthotopeError


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def reported(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with a message and the status 1 in place of a traceback."""

    @functools.wraps(command)
    def reporting(**options: Any) -> None:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            try:
                return command(**options)
            except (OrthotopeError, MemoryError) as error:
                say(told(error))
        raise typer.Exit(1)

    return reporting


def told(error: OrthotopeError | MemoryError) -> str:
    if isinstance(error, OrthotopeError):
        return f"Error: {_placed(str(error), *error.at)}"
    return f"Error: the memory has run out. {error}\nFix: use a smaller --shape."


def _show_warning(
    message: Any, category: Any, filename: str, lineno: int, file: Any = None, line: Any = None
) -> None:
    say(f"Warning: {_placed(str(message), filename, lineno)}")


def _placed(text: str, file: str, line: int) -> str:
    """A fault in the options has no line of the user's, only one of the libraries that call us."""
    callers = Path(typer.__file__).parent.parent, sysconfig.get_path("stdlib")
    is_users = not any(Path(file).is_relative_to(folder) for folder in callers)
    return text if is_users else text.removeprefix(f"{file}:{line}: ")
