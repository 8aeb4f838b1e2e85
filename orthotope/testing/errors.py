"""The error that only testing raises."""

from ..errors import OrthotopeError


class CheckError(OrthotopeError, AssertionError):
    """A machine lacks a property that it was said to have."""
