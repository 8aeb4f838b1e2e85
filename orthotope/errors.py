"""Errors and warnings that name the user's line, the cause and the fix."""

from __future__ import annotations

import difflib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import FrameType
from typing import NamedTuple


class Location(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


@cache
def _is_ours(module: str | None, package: str | None) -> bool:
    # contextlib runs our context managers, and the frameworks our rules for their derivatives.
    root = str(package).partition(".")[0]
    return module in ("contextlib", "functools") or root in ("orthotope", "jax", "torch")


def user_frame() -> FrameType:
    """The innermost frame that is not Orthotope's own, nor a method made for its dataclasses."""
    frame = sys._getframe(1)
    while _is_ours(frame.f_globals.get("__name__"), frame.f_globals.get("__package__")):
        if frame.f_back is None:
            break
        frame = frame.f_back
    return frame


_blamed: ContextVar[Location | None] = ContextVar("blamed", default=None)


@contextmanager
def attributed_to(line: Location) -> Iterator[None]:
    """For a pass that makes nodes on behalf of a line which ran long ago."""
    token = _blamed.set(line)
    try:
        yield
    finally:
        _blamed.reset(token)


def is_in_pass() -> bool:
    return _blamed.get() is not None


def user_line() -> Location:
    if line := _blamed.get():
        return line
    frame = user_frame()
    return Location(frame.f_code.co_filename, frame.f_lineno)


def _message(cause: str, fix: str, at: Location) -> str:
    return f"{at.file}:{at.line}: {cause}\nFix: {fix}"


class OrthotopeError(Exception):
    """The base of every error that Orthotope raises.

    Each error is also a built-in exception, such as `ValueError` or `TypeError`.

    Attributes:
        at: The file and line of your code.
        cause: What is wrong.
        fix: What to do about it.
    """

    def __init__(self, cause: str, fix: str, at: Location | None = None) -> None:
        self.cause, self.fix, self.at = cause, fix, at or user_line()
        super().__init__(cause, fix, self.at)

    def __str__(self) -> str:
        return _message(self.cause, self.fix, self.at)


class WrongTypeError(OrthotopeError, TypeError):
    """An object or a data type cannot be used here."""


class WrongValueError(OrthotopeError, ValueError):
    """An argument has the right type, but a value that cannot be used."""


class OutOfRangeError(WrongValueError, IndexError):
    """An axis, a component or a region does not exist."""


class DoesNotFitError(WrongValueError, OverflowError):
    """A number cannot be held by the type that it must take."""


class UnknownNameError(WrongValueError, KeyError):
    """A name is not among those on offer."""

    @classmethod
    def among(cls, what: str, name: object, known: Iterable[str]) -> UnknownNameError:
        names = list(known)
        close = difflib.get_close_matches(str(name).lower(), names, n=1)
        listing = ", ".join(map(repr, names))
        fix = f"use one of {listing}." if names else f"declare a {what} first."
        if close:
            fix = f"did you mean {close[0]!r}? Otherwise {fix}"
        return cls(f"there is no {what} {name!r}.", fix)


class NoSuchAttributeError(OrthotopeError, AttributeError):
    """A value was used as if it were an array."""


class ZeroPivotError(OrthotopeError, ZeroDivisionError):
    """A tridiagonal system cannot be solved without pivoting."""


class ConvergenceError(OrthotopeError, RuntimeError):
    """A solver has found no solution, or a loop has ended with its condition still false."""


class NotFiniteError(OrthotopeError, FloatingPointError):
    """A kernel has made a NaN or an infinity."""


class TooLargeError(WrongValueError):
    """A program is past one of the compiler's limits."""


class BackendError(OrthotopeError, RuntimeError):
    """A compiler, a library or a device is missing, or has failed."""


class MissingExtraError(OrthotopeError, ModuleNotFoundError):
    """A feature needs a package that is not installed."""


class OutOfMemoryError(OrthotopeError, MemoryError):
    """The state does not fit in the memory of the host or of the device."""


class FileError(OrthotopeError, OSError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


class BadFileError(FileError, ValueError):
    """A file is damaged, or foreign, or does not fit the simulation."""


class FileInTheWayError(FileError, FileExistsError):
    """Writing would destroy a file that is not Orthotope's to replace."""


class OrthotopeWarning(UserWarning):
    """The class of Orthotope's warnings: the program runs, but probably not as you meant."""


def warn(cause: str, fix: str, at: Location | None = None) -> None:
    at = at or user_line()
    warnings.warn_explicit(_message(cause, fix, at), OrthotopeWarning, at.file, at.line)


_EXTRAS = {"matplotlib": "plot", "mpi4py": "mpi", "islpy": "isl", "hypothesis": "testing"}
_EXTRAS |= {name: name for name in ("jax", "sympy", "torch", "xarray", "zarr")}


@contextmanager
def needs_extra() -> Iterator[None]:
    """Around the imports of packages that only an extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _EXTRAS:
            raise
        extra = _EXTRAS[package]
        raise MissingExtraError(
            f"this needs {package}, which comes with Orthotope's extra [{extra}].",
            f"run `pip install {package}`, or `pip install '.[{extra}]'` in Orthotope's folder.",
        ) from None
