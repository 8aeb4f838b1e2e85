"""Runs the user's file, and finds its machine."""

from __future__ import annotations

import inspect
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import MissingFileError, OrthotopeError, WrongValueError
from ..machine import Machine
from .spelling import name_among

_DEFINE = "assign one at the top level, or define machine(), with no arguments, to return one."


def load_file(file: Path) -> dict[str, Any]:
    """Its global names."""
    if not file.is_file():
        raise MissingFileError(
            f"{str(file)!r} is not a file.", "name a Python file with a machine."
        )
    with _as_a_script(file):
        return runpy.run_path(str(file), run_name="__orthotope__")


def machine_among(names: dict[str, Any], name: str | None, file: Path) -> Machine:
    chosen = _only(names, file) if name is None else _named(names, name)
    if isinstance(chosen, Machine):
        return chosen
    try:
        inspect.signature(chosen).bind()
    except TypeError:
        raise WrongValueError(
            f"{name or 'machine'}() in {file} needs arguments.",
            "import it in a file of your own, and there assign the machine that it returns.",
        ) from None
    with _as_a_script(file):
        machine = chosen()
    if not isinstance(machine, Machine):
        raise WrongValueError(f"{name or 'machine'}() in {file} returns no machine.", _DEFINE)
    return machine


def _only(names: dict[str, Any], file: Path) -> Any:
    machines = {each: name for name, each in names.items() if isinstance(each, Machine)}
    if len(machines) > 1:
        raise WrongValueError(
            f"{file} defines several machines: {', '.join(machines.values())}.",
            "choose one with --machine.",
        )
    if not machines and not callable(names.get("machine")):
        raise WrongValueError(f"{file} defines no machine.", _DEFINE)
    return next(iter(machines), None) or names["machine"]


def _named(names: dict[str, Any], name: str) -> Any:
    """By the name of its variable, of a function that returns it, or its own."""
    known: dict[str, Any] = {x.name: x for x in names.values() if isinstance(x, Machine)}
    known |= {k: x for k, x in names.items() if isinstance(x, Machine) or inspect.isfunction(x)}
    return known[name_among(name, known, "machine")]


@contextmanager
def _as_a_script(file: Path) -> Iterator[None]:
    """The file can import its neighbours, and does not see the command's options."""
    if (folder := str(file.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)
    ours, sys.argv = sys.argv, [str(file)]
    try:
        yield
    except OrthotopeError:
        raise
    except SystemExit:
        raise WrongValueError(
            f"{file} exits while it is being read.",
            'put its own program under `if __name__ == "__main__":`.',
        ) from None
    except Exception as error:
        report = traceback.TracebackException.from_exception(error)
        plumbing = (__file__, runpy.run_path.__code__.co_filename)
        report.stack[:] = [frame for frame in report.stack if frame.filename not in plumbing]
        raise WrongValueError(
            f"{file} fails.\n{''.join(report.format()).rstrip()}", "correct the file."
        ) from None
    finally:
        sys.argv = ours
