"""The errors that only testing raises."""

from ..errors import OrthotopeError


class CheckError(OrthotopeError, AssertionError):
    """A machine lacks a property that it was said to have."""


class MissingPackageError(OrthotopeError, ImportError):
    """An optional dependency is not installed."""
